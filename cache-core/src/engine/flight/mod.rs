//! One attempt to get a key's value, shared by the callers in this pod that wait for it.
//!
//! No caller owns a flight. Talk with the store runs on the driver. Each step that needs the user's code, which is
//! decoding and the load, goes to whichever caller is polled first. The [`machine`] says which step is next, the
//! [`shared`] state adds what those steps hand to each other, and the [`table`] has the flights of a shard.

pub(crate) mod machine;
pub(crate) mod messages;
pub(crate) mod outcome;
pub(crate) mod plan;
pub(crate) mod shared;
pub(crate) mod table;
