//! The protocol of the Lua scripts, written once for every [`Store`](super::store::Store).
//!
//! Each operation reads records, works out their next state, and swaps that in. If another pod was quicker, it
//! starts over. The lockstep test holds the Lua to the same answers.
//!
//! - [`operations`] has the steps of each operation.
//! - [`entry`] is the record of one key, with its values and its lease. [`locks`] adds the queue of a lock.
//! - [`versions`] has the records of tags, keys and names.
//! - [`roster`] lists the pods that a writer waits for.
//! - [`slot`] turns records into bytes, and [`layout`] gives them keys.
//!
//! The records are MessagePack with field names, so renaming a field or a variant changes the stored format.

mod entry;
mod layout;
mod locks;
mod operations;
mod roster;
mod slot;
mod versions;

pub(crate) use self::entry::Waiters;
pub(crate) use self::layout::{Layout, MAX_NAMESPACE_BYTES};
pub(crate) use self::operations::{Operations, Wake};
pub(crate) use self::roster::Registrar;
pub(crate) use self::slot::{Attempts, Records, Slot, time_of};
pub(crate) use self::versions::namespace_version;
