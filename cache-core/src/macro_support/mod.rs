//! What the expansion of `#[cached]` or `#[invalidates]` calls.

#[cfg(feature = "actix-web")]
mod actix;
mod handle;
mod owned;
mod probe;
mod shape;
mod site;
mod tags;
mod transaction;
mod write;

pub use self::handle::{Handle, PlainHandle};
pub use self::owned::{Owned, own};
pub use self::probe::{Probe, Shape, checked, probe};
pub use self::shape::*;
pub use self::site::Site;
pub use self::tags::{Each, EntryTags, WriteTags, each};
pub use self::transaction::{Asks, AsksMut, Skipped, argument, must_ask};
pub use self::write::{Output, cache_of_write, outputs, run_write};
pub use crate::engine::{Transaction, is_inheriting};
pub use crate::value::{Trace, Traits};

/// The traits that an expansion brings into scope to learn about a type.
pub mod probes {
    #[cfg(feature = "actix-web")]
    pub use super::actix::traits::*;
    pub use super::probe::traits::*;
}

/// The traits that an expansion brings into scope to learn whether an argument is in a transaction.
pub mod transaction_probes {
    pub use super::transaction::Inspects as _;
    pub use super::transaction::traits::*;
    #[cfg(feature = "diesel")]
    pub use super::transaction::with_diesel::traits::*;
    #[cfg(feature = "sqlx")]
    pub use super::transaction::with_sqlx::traits::*;
    #[cfg(feature = "sqlx-08")]
    pub use super::transaction::with_sqlx_08::traits::*;
}
