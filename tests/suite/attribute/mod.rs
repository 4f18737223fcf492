//! `#[cached]`, under a user's strictest lints.
#![deny(clippy::pedantic, clippy::future_not_send, unused_qualifications)]
#![cfg_attr(feature = "paused-clock", deny(unused))]
#![allow(clippy::wildcard_imports, reason = "the tests' own")]

mod database;
mod errors;
mod futures;
mod handlers;
mod handles;
mod options;
mod places;
mod typed_errors;

use cache_core::{Cache, cached};

use crate::support::*;

/// The origin's number of loads, this one included.
async fn run(origin: &Origin) -> usize {
    origin.clone().load().await.unwrap();
    origin.loads()
}

/// Compiles only for a future that can move between threads.
fn send<F: Future + Send>(future: F) -> F {
    future
}

/// For a test on a paused clock, whose sweeps would free other tests' entries in the global cache.
fn own() -> Cache {
    thread_local!(static OWN: Cache = Cache::default());
    OWN.with(Cache::clone)
}
