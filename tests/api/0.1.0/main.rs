//! A program that was written for release 0.1.0, and uses everything in that release's API listing,
//! every option of the attribute, and both derives.
//!
//! It stands for users' code, so it is never edited to follow the library. If it stops building or
//! passing, the library has broken its promise.

#![allow(deprecated, reason = "a later release may deprecate what this one offered")]

mod attribute;
mod cache;
mod keys;
mod layers;
mod named;
mod traits;

use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(30);

/// Waits for a state that the cache brings about in the background.
async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    assert!(tokio::time::timeout(PATIENCE, wait).await.is_ok(), "gave up waiting until {what}");
}
