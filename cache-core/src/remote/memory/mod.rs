//! The shared store in memory, with faults that a test can switch on.
//!
//! The files depend one way: a [`link`] opens a [`client`] for each cache. The client calls the
//! [`server`], which runs the operation on a [`table`] and passes its messages to each [`subscriber`].
//! Client and subscriber obey the link's [`faults`].

mod client;
mod faults;
mod link;
mod server;
mod subscriber;
mod table;

pub use self::link::{MemoryLink, MemoryStore};
