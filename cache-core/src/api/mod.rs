//! What programs call: the cache and its builder, `Named`, batches, late tags, writes, locks and warming.

mod batch;
mod blocking;
mod builder;
mod cache;
mod declared;
mod global;
mod health;
mod late_tags;
mod lock;
mod named;
mod warm;
mod write;
mod write_task;

pub use self::blocking::{CallersRuntime, block_on};
pub use self::builder::CacheBuilder;
pub use self::cache::Cache;
pub(crate) use self::declared::CLOSURE;
pub use self::declared::{Declaration, Declared};
pub use self::health::Health;
pub use self::late_tags::{LoadContext, depends_on, depends_on_tables, spawn};
pub use self::lock::{Lock, LockGuard};
pub use self::named::Named;
pub use self::warm::{KeepWarm, WarmError, WarmReport, keep_warm, warm};
pub(crate) use self::write::digests_of;
