use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::CacheBuilder;
use super::declared::Declaration;
use super::health::Health;
use super::lock::Lock;
use super::named::Named;
use crate::engine::Engine;
use crate::error::Error;
use crate::invalidation::{Tag, digest_of};
use crate::key::CacheKey;
use crate::local::Mode;
use crate::observe::{CacheSource, Stats};
use crate::raw::Entries;
use crate::remote::{Connection, Effect, Notice};
use crate::time::{Overrides, Policy, Share};
use crate::value::{Codec, Value, ValueType};

/// One pod's cache: its memory, its loads and its link to Redis. Clones share it.
///
/// It must be used inside a tokio runtime that has timers and I/O enabled.
///
/// ```
/// use cache_core::Cache;
///
/// # fn main() -> Result<(), cache_core::Error> {
/// let cache = Cache::builder().max_entries(500_000).max_concurrent_loads(32).build()?;
/// cache.install()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cache {
    pub(crate) engine: Arc<Engine>,
}

impl Cache {
    /// Starts from the defaults: memory only, for 100,000 entries.
    pub fn builder() -> CacheBuilder {
        CacheBuilder::default()
    }

    /// A typed part of the cache, whose values go to Redis through serde.
    pub fn named<K: CacheKey, V: Value + Serialize + DeserializeOwned>(
        &self,
        name: &str,
        policy: Policy,
    ) -> Named<K, V> {
        Named::new(&self.engine, name, policy, ValueType::serde::<V>())
    }

    /// A typed part of the cache, whose values go to Redis through codec `C`.
    pub fn named_with_codec<K: CacheKey, V: Value, C: Codec<V>>(&self, name: &str, policy: Policy) -> Named<K, V> {
        Named::new(&self.engine, name, policy, ValueType::with_codec::<V, C>())
    }

    /// A typed part of the cache, whose values never leave the pod and so need no serde. Give it
    /// a [`weigh`](Named::weigh) if they hold much memory.
    pub fn named_local<K: CacheKey, V: Value>(&self, name: &str, policy: Policy) -> Named<K, V> {
        Named::new(&self.engine, name, policy, ValueType::opaque::<V>())
    }

    /// The entries under a name, for an integration that needs more than [`Named`]. See [`raw`](crate::raw).
    pub fn raw<V: Value, C: Codec<V>>(&self, name: &str) -> Entries<V> {
        Entries::new(&self.engine, name, ValueType::with_codec::<V, C>())
    }

    /// A lock that a holder which dies keeps for at most `lease`, which is at least 100 ms.
    pub fn lock(&self, name: &str, lease: Duration) -> Lock {
        Lock::new(&self.engine, name, lease)
    }

    /// Invalidates every entry that carries the tag. When it returns, no pod that can reach the store serves one of them.
    /// [`Confirm`](crate::Confirm) can make it return sooner.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if Redis does not confirm. This pod has dropped its copies all the
    /// same, and keeps trying, but other pods may serve theirs meanwhile.
    pub fn invalidate_tag<T: Tag>(&self, tag: T) -> impl Future<Output = Result<(), Error>> + Send + use<'_, T> {
        self.engine.invalidate(Notice::Tag(digest_of(&tag), Effect::Remove))
    }

    /// Invalidates several tags, in a few round trips however many they are. One that fails does not keep the others from being tried.
    ///
    /// # Errors
    ///
    /// As [`invalidate_tag`](Self::invalidate_tag), if any is not confirmed.
    pub fn invalidate_tags<I: IntoIterator<Item: Tag>>(
        &self,
        tags: I,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'_, I> {
        self.engine.invalidate_all(tags.into_iter().map(|tag| Notice::Tag(digest_of(&tag), Effect::Remove)).collect())
    }

    /// Ends the lifetime of every entry that carries the tag, on every pod. Each is then served
    /// for its stale window while it refreshes in the background.
    ///
    /// # Errors
    ///
    /// As [`invalidate_tag`](Self::invalidate_tag).
    pub fn mark_tag_stale<T: Tag>(&self, tag: T) -> impl Future<Output = Result<(), Error>> + Send + use<'_, T> {
        self.engine.invalidate(Notice::Tag(digest_of(&tag), Effect::MarkStale))
    }

    /// Invalidates every entry of one function, layer or [`Named`], in every version, on every pod.
    /// A function without a `name` goes by its full path, such as `shop::products::title`.
    ///
    /// # Errors
    ///
    /// As [`invalidate_tag`](Self::invalidate_tag).
    pub async fn invalidate_name(&self, name: &str) -> Result<(), Error> {
        let is_its_end = |path: &String| path.strip_suffix(name).is_some_and(|start| start.ends_with("::"));
        if self.engine.names.get(name).is_none()
            && let Some(path) = Declaration::all().map(Declaration::name).find(is_its_end)
        {
            tracing::warn!(name, "nothing in this pod has the name that is invalidated; a function goes by `{path}`");
        }
        self.engine.invalidate(Notice::Name(name.into(), Effect::Remove)).await
    }

    /// Invalidates every entry in the namespace, on every pod.
    ///
    /// # Errors
    ///
    /// As [`invalidate_tag`](Self::invalidate_tag).
    pub async fn invalidate_all(&self) -> Result<(), Error> {
        self.engine.invalidate(Notice::Namespace(Effect::Remove)).await
    }

    /// Returns once every pod has applied all that was committed before the call, to any database that this cache
    /// [follows](crate::feed). If it follows none, it returns at once.
    ///
    /// # Errors
    ///
    /// As [`Follower::catch_up`](crate::feed::Follower::catch_up).
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.engine.catch_up(&self.engine.trust.lag().checks()).await
    }

    /// As [`catch_up`](Self::catch_up), for a write that has been committed and so must not fail. It logs a failure, and
    /// then waits only half a second until it succeeds again.
    pub async fn catch_up_after_write(&self) {
        self.engine.catch_up_after_write(&self.engine.trust.lag().checks()).await;
    }

    /// Switches caching off or on, in this pod. While it is off every call runs its origin, and
    /// nothing is read or stored. Invalidations still apply, so switching back on serves nothing old.
    pub fn set_enabled(&self, is_enabled: bool) {
        self.set_mode(None, is_enabled);
    }

    /// As [`set_enabled`](Self::set_enabled), for one function, layer or [`Named`]. A name is
    /// cached while both switches are on.
    pub fn set_name_enabled(&self, name: &str, is_enabled: bool) {
        self.warn_if_unknown(name);
        self.set_mode(Some(name), is_enabled);
    }

    fn set_mode(&self, name: Option<&str>, is_enabled: bool) {
        let mode = if is_enabled { Mode::On } else { Mode::Off };
        self.engine.names.control(|controls| controls.own.change(name, |switch| switch.mode = mode));
    }

    /// Sets [`Policy::verify`] for one function, layer or [`Named`], in this pod. `None` goes back to its policy.
    ///
    /// An origin that borrows cannot run in the background, so a caller whose hit is checked waits for it. That
    /// is any function without `verify`, `stale`, `refresh` or a timeout in its attribute.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if the share is not from 0 to 1.
    pub fn set_name_verify(&self, name: &str, share: Option<f64>) -> Result<(), Error> {
        let share = share.map(Share::exactly).transpose().map_err(|reason| Error::config("set_name_verify", reason))?;
        self.warn_if_unknown(name);
        self.engine.names.control(|controls| controls.own.change(Some(name), |switch| switch.verify = share));
        Ok(())
    }

    /// Replaces this pod's overrides. They apply to loads from now on, and where they are shorter, to values
    /// that come from the store. Values in memory keep their deadlines. A name that no function, layer or [`Named`] has so far is logged as a warning.
    ///
    /// # Errors
    ///
    /// [`Error::Config`] if one turns on a window or a time limit that the function's attribute
    /// lacks. Nothing changes then.
    pub fn set_overrides(&self, overrides: Overrides) -> Result<(), Error> {
        for function in Declaration::all() {
            overrides.check_attribute(&function.name(), |option| function.has_option(option))?;
        }
        for name in overrides.0.keys() {
            self.warn_if_unknown(name);
        }
        self.engine.names.control(|controls| controls.overrides = overrides);
        Ok(())
    }

    /// No error, since a layer or a [`Named`] may take the name later.
    fn warn_if_unknown(&self, name: &str) {
        if self.engine.names.get(name).is_none() && !Declaration::all().any(|function| function.name() == name) {
            tracing::warn!(name, "a setting is for a name that no cached function, layer or `Named` has so far");
        }
    }

    /// This pod's counters, per name.
    pub fn stats(&self) -> Stats {
        Stats { names: self.engine.names.counts(), entries: self.engine.memory.len() }
    }

    /// The state of the link to Redis. It sends nothing, so a readiness probe can call it freely.
    pub fn health(&self) -> Health {
        let connection = match self.engine.remote() {
            _ if self.engine.tasks.stop.is_cancelled() => Connection::ShutDown,
            Some(remote) => remote.connection(),
            None => Connection::NotConfigured,
        };
        let engine = &self.engine;
        Health {
            connection,
            on_outage: engine.on_outage,
            has_positions: engine.trust.lag().has_positions(),
            lag: engine.lag(),
            follow_problem: engine.feed_problem(),
        }
    }

    /// Waits for the running [`invalidates`](crate::invalidates) functions, for at most 60 s. Then it frees
    /// this pod's leases and locks, drops its background loads, tries its unsent invalidations once more,
    /// and closes its connections. That waits at most 15 s for Redis. Later calls work as in an outage.
    pub async fn shutdown(&self) {
        self.engine.shutdown().await;
    }
}

/// Memory only, for 100,000 entries.
impl Default for Cache {
    fn default() -> Self {
        Self::builder().build().expect("the default settings are valid")
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("entries", &self.engine.memory.len()).finish_non_exhaustive()
    }
}
