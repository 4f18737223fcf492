//! Late and inherited tags: their options, limits and races. The `engine` module runs the basic
//! claims through every way in.

mod layers;
mod limits;
mod options;
mod races;
mod templates;

use std::io;

use cache_core::{Cache, Named, cached, depends_on};

use crate::support::*;

/// An entry whose load names the tag `author` at its very end.
#[derive(Clone)]
struct Article {
    cache: Cache,
    named: Named<u64, u64>,
    origin: Origin,
}

impl Article {
    async fn new(cache: Cache, origin: &Origin) -> Self {
        connected(&cache).await;
        Self { named: cache.named("article", sync_for(HOUR)), cache, origin: origin.clone() }
    }

    async fn try_get(self) -> io::Result<u64> {
        let load = async move || {
            let value = self.origin.load().await;
            depends_on("author");
            value
        };
        self.named.get_or_load(&7, load).await
    }

    async fn get(&self) -> u64 {
        soon(self.clone().try_get()).await.unwrap()
    }

    /// Starts a call whose load has read the origin and then waits at the gate.
    async fn get_held(&self) -> (tokio::task::JoinHandle<io::Result<u64>>, Gate) {
        let gate = self.origin.hold_next();
        let call = tokio::spawn(self.clone().try_get());
        gate.reached().await;
        (call, gate)
    }
}

/// Says whether invalidating the tag makes `call` load again.
async fn has_tag<T>(cache: &Cache, tag: &str, call: impl AsyncFn() -> T) -> bool {
    call().await;
    let loads = cache.stats().total().loads_started;
    cache.invalidate_tag(tag).await.unwrap();
    call().await;
    cache.stats().total().loads_started > loads
}
