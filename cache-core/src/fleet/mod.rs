//! See and steer all pods of a namespace. `cachectl` is a command line over this module.
//!
//! ```
//! use cache_core::fleet::Target;
//! use cache_core::{Cache, Mode, cached};
//!
//! #[cached(ttl = "5m", name = "title")]
//! async fn title(id: u64) -> String {
//!     format!("product {id}")
//! }
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! title(42).await;
//! let fleet = Cache::global().fleet();
//! assert_eq!(fleet.survey().await?.counts()["title"].misses, 1);
//!
//! fleet.set_name_mode("title", Mode::Off).await?;
//! let answers = fleet.purge(Target::name("title")).await?;
//! assert!(answers.is_confirmed());
//! # Ok(()) }
//! ```
//!
//! Each pod looks for questions once a second, so a call takes up to that long, and twice that with a name.

mod doctor;
mod error;
mod names;
mod operations;
mod poll;
mod survey;
mod target;
mod watch;

pub use self::doctor::{Finding, Severity};
pub use self::error::FleetError;
pub use self::operations::Fleet;
pub use self::survey::{NameStatus, Pod, PodStatus, Setting, Survey};
pub use self::target::Target;
pub use self::watch::{Event, Scope, Watch};
pub use crate::observe::Statement;
