//! Invalidation from a database's own record of writes.
//!
//! `cache-postgres` is built on this, and most programs need only that crate. To follow another log of
//! changes, implement [`Feed`] and pass it to [`follow`].
//!
//! With a shared store, one pod at a time relays the log: it invalidates the tags that it reads, and then
//! moves a cursor in the store. If the store goes back in time, so does the cursor, and what was lost is
//! read again. Every pod compares that cursor with the end of the log, which gives its lag. Without a store,
//! or while that or the relay does not work, each pod reads the log itself.

mod backlog;
mod followed;
mod follower;
mod load;
mod monitor;
mod relay;
mod sender;
mod source;
mod stamp;

pub use self::follower::{Follower, Options, follow};
pub use self::source::{ChangeSet, Feed, FeedError};
pub use crate::invalidation::{Catalog, WatchedTable};
// With these, `cache-sqlx` gives each load the tags of what its queries read. It pins this crate's exact version.
#[doc(hidden)]
pub use {
    self::load::{Load, WeakLoad},
    self::stamp::Stamp,
    crate::key::Facet,
};
