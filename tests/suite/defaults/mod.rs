//! What a user gets who sets nothing, and makes the ordinary mistakes.

mod batches;
mod builds;
mod code;
#[cfg(feature = "paused-clock")]
mod doubt;
mod inheritance;
mod lifetimes;

use std::io;

use cache_core::{Cache, Named, Policy, cached, depends_on};
use serde::{Deserialize, Serialize};

use crate::support::*;

/// The key's value, which is `loaded` if it has to be loaded.
async fn get<V: cache_core::Value>(named: &Named<u64, V>, loaded: V) -> V {
    soon(named.get_or_load(&7, async || io::Result::Ok(loaded))).await.unwrap()
}

/// What `doctor` says about the fleet's names.
async fn advice(cache: &Cache) -> String {
    let findings = cache.fleet().doctor().await.unwrap().into_iter();
    findings.filter(|finding| finding.check == "names").map(|finding| finding.detail).collect()
}
