//! A pod's client for any [`Store`](super::store::Store). Such a store cannot publish, so notices go through a log
//! in it, which every pod polls.
//!
//! - The [`client`] runs the [`records`](super::records) protocol, and announces and concludes each invalidation.
//! - The [`publisher`] appends to the [`log`], with a [`turn`] if it needs one, and the [`subscriber`] reads it at its [`pace`].
//! - The subscriber keeps a [`history`] of the log. With the [`timeline`], that shows a store which has gone back in time.
//! - A roll call goes through the log too, and the pods leave their [`answers`] in the store.
//! - Every call goes through the [`breaker`], which has the deadline and knows whether the store is up.

mod answers;
mod breaker;
mod client;
mod history;
mod log;
mod namespaces;
mod pace;
mod publisher;
mod subscriber;
mod timeline;
mod turn;

pub(crate) use self::breaker::AnyStore;
pub(crate) use self::client::Client;
