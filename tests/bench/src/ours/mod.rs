//! Our side of every row. It is written once, in `release.rs`, and compiled against both this tree
//! and the last release.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{Request, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use test_servers::Redis;
use tower::Service;

#[path = "."]
mod main {
    use {cache_core as toolkit, cache_tower as layers};

    const NAME: &str = "main";

    pub mod release;
}

#[path = "."]
#[allow(clippy::duplicate_mod, reason = "the same code is measured on both releases")]
mod released {
    use {released_core as toolkit, released_tower as layers};

    const NAME: &str = super::RELEASED;

    pub mod release;
}

pub type Main = cache_core::Cache;
pub type Released = released_core::Cache;

/// The release's name in the tables.
pub const RELEASED: &str = "0.1.0";

pub trait Value: Clone + Send + Sync + Serialize + DeserializeOwned + 'static {}

impl<V: Clone + Send + Sync + Serialize + DeserializeOwned + 'static> Value for V {}

/// A cache of either release, as far as the rows use it.
pub trait Ours: Clone + Send + Sync + 'static {
    const NAME: &str;

    /// With no store.
    fn alone(max_entries: u64) -> Self;

    /// With no store, and bounded only by its count of entries.
    fn alone_with_any_size(max_entries: u64) -> Self;

    /// A pod that has connected. Each release has a namespace of its own.
    fn pod(redis: &Redis) -> Self;

    /// Makes it the cache of [`by_id`](Self::by_id) and [`by_tenant`](Self::by_tenant).
    fn make_global(&self);

    fn by_id(id: u64) -> impl Future<Output = u64>;

    fn by_tenant(tenant: &str, id: u64) -> impl Future<Output = u64>;

    /// An annotated function, for the rows that need a cache of their own.
    fn through<V: Value>(
        &self,
        id: u64,
        origin: impl Future<Output = V> + Send + 'static,
    ) -> impl Future<Output = V> + Send;

    /// A way to ask for one key of this name, whose load takes `load`.
    fn one_key(&self, name: &str, ttl: Duration, stale: Duration, load: Duration) -> impl AsyncFn();

    /// The handler behind the HTTP layer.
    fn behind_layer<F>(
        &self,
        name: &str,
        handler: fn(Request<Body>) -> F,
    ) -> impl Service<
        Request<Body>,
        Response = Response<impl HttpBody<Error: std::fmt::Debug> + Unpin>,
        Error = Infallible,
    > + Clone
    + Sync
    where
        F: Future<Output = Result<Response<Body>, Infallible>> + Send + 'static;

    fn invalidate(&self, tag: String) -> impl Future<Output = ()>;

    fn stop(&self) -> impl Future<Output = ()>;

    fn misses(&self) -> u64;

    fn loads(&self, name: &str) -> u64;

    fn entries(&self) -> u64;
}
