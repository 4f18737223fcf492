//! The plain API.

use std::any::{Any, TypeId, type_name};
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use super::batch;
use crate::engine::{Engine, Miss, hit, note_bypass};
use crate::error::Error;
use crate::explain::Explanation;
use crate::invalidation::{Tag, Tags};
use crate::key::CacheKey;
use crate::local::Identity;
use crate::raw::hooks::Hooks;
use crate::raw::{Call, Served};
use crate::remote::{Effect, Notice};
use crate::time::Policy;
use crate::value::{Fault, Hook, Sharing, Value, ValueType};

type Closure<T, R> = Option<Arc<dyn Fn(&T) -> R + Send + Sync>>;

/// A typed, named part of a cache, from [`Cache::named`](crate::Cache::named). Clones share its entries.
///
/// A loader's error type must take the cache's own errors through `From`, as anyhow's, `io::Error`
/// and boxed errors do. The caller whose load failed gets that error. Those who waited for it get
/// [`Error::Load`] with its text, or a clone after [`clone_errors`](Self::clone_errors).
///
/// ```
/// use std::time::Duration;
/// use cache_core::{Cache, Policy};
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// let cache = Cache::builder().build()?;
/// let prices = cache
///     .named::<u64, u32>("price", Policy::new(Duration::from_secs(45)).sync())
///     .tags(|id| [format!("product:{id}")]);
///
/// assert_eq!(prices.get_or_load(&42, || async { anyhow::Ok(1999) }).await?, 1999);
/// cache.invalidate_tag("product:42").await?;
/// assert_eq!(prices.peek(&42).await?, None);
/// # Ok(()) }
/// ```
#[must_use]
pub struct Named<K, V> {
    engine: Arc<Engine>,
    identity: Identity,
    policy: Policy,
    hooks: Hooks<V, ()>,
    tags: Closure<K, Tags>,
    tables: Vec<String>,
    /// With the error type that it takes.
    evict_on: Option<(TypeId, Hook<bool>)>,
    fallback: Closure<Error, V>,
    /// A `Sharing<E>` for the error type that is cloned.
    cloned_errors: Option<Arc<dyn Any + Send + Sync>>,
}

impl<K: CacheKey, V: Value> Named<K, V> {
    pub(crate) fn new(engine: &Arc<Engine>, name: &str, policy: Policy, value: ValueType) -> Self {
        let identity = Identity::named(name);
        engine.names.declare(&identity);
        engine.names.code.expect(&identity, &value);
        Self {
            engine: Arc::clone(engine),
            identity,
            policy,
            hooks: Hooks::new(value, Sharing::opaque()),
            tags: None,
            tables: Vec::new(),
            evict_on: None,
            fallback: None,
            cloned_errors: None,
        }
    }

    /// Keeps these values apart from those of releases with another version. An invalidation from
    /// either removes both.
    ///
    /// A change to the value's type does that by itself. The cache cannot see the loader, so raise the version when
    /// that changes what a value means.
    pub fn version(self, version: impl Display) -> Self {
        let identity = self.identity.versioned(&version.to_string());
        self.engine.names.code.withdraw(&self.identity, &self.hooks.options.value);
        self.engine.names.code.expect(&identity, &self.hooks.options.value);
        Self { identity, ..self }
    }

    /// Gives each entry tags, from its key.
    pub fn tags<I: IntoIterator<Item: Tag>>(self, tags: impl Fn(&K) -> I + Send + Sync + 'static) -> Self {
        Self { tags: Some(Arc::new(move |key| tags(key).into_iter().collect())), ..self }
    }

    /// Makes each entry depend on every write to these tables, as [`depends_on_tables`](crate::depends_on_tables) does.
    pub fn tables(mut self, tables: impl IntoIterator<Item: Into<String>>) -> Self {
        self.tables.extend(tables.into_iter().map(Into::into));
        self
    }

    /// Gives each entry further tags, from its value. That includes a value from [`set`](Self::set), and
    /// each one of a batch. The result cannot borrow from the value, so `collect` an iterator over it.
    pub fn tags_with<I: IntoIterator<Item: Tag>>(self, tags: impl Fn(&V) -> I + Send + Sync + 'static) -> Self {
        Self { hooks: self.hooks.tags_with(move |value| tags(value).into_iter().collect()), ..self }
    }

    /// Adds [`Policy::inherit`] to its policy.
    pub fn inherit(self) -> Self {
        Self { policy: self.policy.inherit(), ..self }
    }

    /// Takes each value's lifetime from the value, in place of `ttl`. Zero is not stored.
    pub fn ttl_with(self, ttl: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        Self { hooks: self.hooks.ttl_with(ttl), ..self }
    }

    /// Stores only the values that this accepts. Another goes to the callers that waited for it, and
    /// the old value is invalidated.
    pub fn store_if(self, accepts: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        Self { hooks: self.hooks.store_if(accepts), ..self }
    }

    /// Says how many bytes of memory a value holds, which count against the cache's `max_bytes`.
    /// Without this a value is weighed through serde or its codec, or else counts as its `size_of`.
    pub fn weigh(self, bytes: impl Fn(&V) -> usize + Send + Sync + 'static) -> Self {
        Self { hooks: self.hooks.weigh(bytes), ..self }
    }

    /// Says whether two values are the same, for [`Policy::verify`] and shadow mode. The cached one comes first.
    ///
    /// Without this, values compare by what serde writes, in which the order of maps and sets does not count.
    ///
    /// It also decides whether a value goes to the store: the value must be the same as what other pods would decode.
    pub fn compare(self, is_same: impl Fn(&V, &V) -> bool + Send + Sync + 'static) -> Self {
        Self { hooks: self.hooks.compare(is_same), ..self }
    }

    /// Picks the errors of type `E` that are definite answers, such as "deleted". One of those
    /// invalidates the old value on every pod, and no stale window hides it.
    ///
    /// `E` is the loader's own error type, and not one inside it. A loader with another is logged.
    pub fn evict_on<E: Any>(self, is_definite: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        Self { evict_on: Some((TypeId::of::<E>(), Hook::new(is_definite))), ..self }
    }

    /// Gives an unstored stand-in when a read would end in an error of the cache's own, such as a
    /// timeout. A loader's error stays an error.
    pub fn fallback(self, stand_in: impl Fn(&Error) -> V + Send + Sync + 'static) -> Self {
        Self { fallback: Some(Arc::new(stand_in)), ..self }
    }

    /// Gives the callers that waited for a failed load a clone of its error.
    ///
    /// `E` is the loader's own error type, and not one inside it. A loader with another is logged.
    pub fn clone_errors<E: Clone + Send + 'static>(self) -> Self {
        Self { cloned_errors: Some(Arc::new(Sharing::<E>::cloned())), ..self }
    }

    /// Adds [`Policy::sync`] to its policy.
    pub fn sync(self) -> Self {
        Self { policy: self.policy.sync(), ..self }
    }

    /// Returns the key's value, and calls `load` if there is none to serve.
    ///
    /// The load may outlive this call, so it owns what it uses. For one that borrows, see
    /// [`get_or_load_borrowed`](Self::get_or_load_borrowed).
    ///
    /// # Errors
    ///
    /// The loader's error, or an [`Error`] converted to its type.
    pub async fn get_or_load<Q, E, F>(&self, key: &Q, load: impl FnOnce() -> F + Send + 'static) -> Result<V, E>
    where
        Q: CacheKey + ToOwned<Owned = K> + ?Sized,
        E: From<Error> + Display + Send + 'static,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        let call = match self.lookup(key) {
            Ok(hit) => return Ok(hit),
            Err(miss) => self.call(miss, key, self.hooks_for()),
        };
        let answer = call.get_owned(None, || async { load().await }).await;
        self.finish(call.restore(answer))
    }

    /// Like [`get_or_load`](Self::get_or_load), for a load that borrows.
    ///
    /// Such a load runs on its caller's task and ends with the call. So this call never starts a
    /// background refresh: in the stale window it loads, and a `timeout` drops its load.
    ///
    /// # Errors
    ///
    /// The loader's error, or an [`Error`] converted to its type.
    pub async fn get_or_load_borrowed<Q, E, F>(&self, key: &Q, load: impl FnOnce() -> F) -> Result<V, E>
    where
        Q: CacheKey + ToOwned<Owned = K> + ?Sized,
        E: From<Error> + Display + 'static,
        F: Future<Output = Result<V, E>>,
    {
        let call = match self.lookup(key) {
            Ok(hit) => return Ok(hit),
            Err(miss) => self.call(miss, key, self.hooks_for()),
        };
        // Boxed, so that a hit does not carry the state of a miss.
        self.finish(Box::pin(call.get_borrowed(|| async { load().await })).await)
    }

    /// Invalidates the key on every pod, then loads it and stores the result.
    ///
    /// # Errors
    ///
    /// The loader's error, or those of [`invalidate`](Self::invalidate), in which case nothing is loaded.
    pub async fn refresh<Q, E, F>(&self, key: &Q, load: impl FnOnce() -> F) -> Result<V, E>
    where
        Q: CacheKey + ToOwned<Owned = K> + ?Sized,
        E: From<Error> + Display + 'static,
        F: Future<Output = Result<V, E>>,
    {
        let call = self.call(self.address(key), key, self.hooks_for());
        match call.refresh(|| async { load().await }).await {
            Ok(served) => Ok(served.value),
            Err(Fault::Origin(error)) => Err(error),
            Err(Fault::Cache(error)) => Err(error.into()),
        }
    }

    /// Returns the fresh or stale value, from memory or Redis, and never loads.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if memory has no value and Redis does not answer.
    pub async fn peek<Q: CacheKey + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Result<Option<V>, Error> {
        Ok(self.entry(key).peek().await?.map(|served| served.value))
    }

    /// Says where the key's entry is and what last happened to it. It loads nothing.
    pub async fn explain<Q: CacheKey + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Explanation {
        self.entry(key).explain().await
    }

    /// Counts a call that you answer without the cache, so that the hit ratio stays true. `reason` is a word for the log.
    pub fn count_bypass(&self, reason: &'static str) {
        note_bypass(&self.engine.names.declare(&self.identity), reason);
    }

    /// Invalidates the key on every pod, then stores this value.
    ///
    /// # Errors
    ///
    /// Those of [`invalidate`](Self::invalidate), in which case the value is not stored.
    pub async fn set<Q: CacheKey + ToOwned<Owned = K> + ?Sized>(&self, key: &Q, value: V) -> Result<(), Error> {
        self.entry(key).set(value).await
    }

    /// Removes the key's value on every pod. No load that began earlier can store its result.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate_tag`](crate::Cache::invalidate_tag).
    pub async fn invalidate<Q: CacheKey + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Result<(), Error> {
        self.entry(key).invalidate().await
    }

    /// Ends the value's lifetime on every pod. It is then served for its stale window while it
    /// refreshes in the background.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate_tag`](crate::Cache::invalidate_tag).
    pub async fn mark_stale<Q: CacheKey + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Result<(), Error> {
        self.entry(key).mark_stale().await
    }

    /// Invalidates every entry under this name, on every pod.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate_tag`](crate::Cache::invalidate_tag).
    pub async fn invalidate_all(&self) -> Result<(), Error> {
        self.engine.invalidate(Notice::Name(Arc::clone(&self.identity.name), Effect::Remove)).await
    }

    #[inline(always)]
    fn lookup(&self, key: &(impl CacheKey + ?Sized)) -> Result<V, Miss> {
        if self.policy.shadow {
            return Err(self.address(key));
        }
        hit::lookup(&self.engine, &self.identity, |writer| writer.push(key))
    }

    fn address(&self, key: &(impl CacheKey + ?Sized)) -> Miss {
        Miss::of(&self.engine, &self.identity, |writer| writer.push(key))
    }

    /// For what runs no loader.
    fn entry<Q: CacheKey + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Call<V, ()> {
        self.call(self.address(key), key, self.hooks.clone())
    }

    fn call<E: 'static>(&self, miss: Miss, key: &(impl ToOwned<Owned = K> + ?Sized), hooks: Hooks<V, E>) -> Call<V, E> {
        let tags: Tags = self.tags.as_ref().map(|tags| tags(&key.to_owned())).unwrap_or_default();
        Call::new(miss, &self.identity, self.policy.clone(), tags.with_tables(&self.tables), hooks)
    }

    fn hooks_for<E: Display + 'static>(&self) -> Hooks<V, E> {
        let mut hooks = self.hooks.with_error(self.sharing());
        match &self.evict_on {
            Some((error_type, test)) if *error_type == TypeId::of::<E>() => hooks.options.evict_on = Some(test.clone()),
            Some(_) => self.warn_of_other_error_type("evict_on", type_name::<E>()),
            None => {}
        }
        hooks
    }

    fn sharing<E: Display + 'static>(&self) -> Sharing<E> {
        let Some(given) = &self.cloned_errors else { return Sharing::described() };
        given.downcast_ref().copied().unwrap_or_else(|| {
            self.warn_of_other_error_type("clone_errors", type_name::<E>());
            Sharing::described()
        })
    }

    fn warn_of_other_error_type(&self, option: &str, error_type: &str) {
        let name = &*self.identity.name;
        if self.engine.names.get(name).is_some_and(|name| name.warnings.is_due()) {
            tracing::warn!(name, "`{option}` has no effect: it is not for the loader's error type, `{error_type}`");
        }
    }

    fn finish<E: From<Error>>(&self, answer: Result<Served<V>, Fault<E>>) -> Result<V, E> {
        answer.map(|served| served.value).or_else(|fault| fault.settle(self.fallback.as_deref(), E::from))
    }
}

impl<K: CacheKey + Clone + Send + Sync + 'static, V: Value> Named<K, Option<V>> {
    /// Returns each key's value, in the order of `keys`, and calls `load` with those that have
    /// none to serve. A key that `load` leaves out is cached as `None`.
    ///
    /// Each key is treated as by [`get_or_load`](Self::get_or_load), whose entries these are. With
    /// `sync`, a key that someone else is loading, here or in another pod, is waited for, and is in
    /// a further call of `load` only if that load gives no value. Stale keys are served at once and
    /// go along in the same call. `evict_on` does not apply: leave a deleted key out.
    ///
    /// The batch takes one permit, and its Redis commands are pipelined, 1,024 at a time.
    ///
    /// ```
    /// use std::time::Duration;
    /// use cache_core::{Cache, Policy};
    ///
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// let prices = Cache::default().named::<u64, Option<u64>>("price", Policy::new(Duration::from_secs(45)).sync());
    /// let query = |ids: Vec<u64>| async { anyhow::Ok(ids.into_iter().filter(|id| *id != 2).map(|id| (id, id * 100))) };
    /// assert_eq!(prices.get_many([1, 2, 3], query).await?, [Some(100), None, Some(300)]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If any key has no value: the loader's error, or an [`Error`] converted to its type. The
    /// values that were loaded are stored all the same. A key that encodes to more than 4 MiB is
    /// refused with [`Error::Config`], and nothing is loaded.
    pub async fn get_many<E, F, Found>(
        &self,
        keys: impl IntoIterator<Item = K>,
        load: impl Fn(Vec<K>) -> F + Send + Sync + 'static,
    ) -> Result<Vec<Option<V>>, E>
    where
        E: From<Error> + Display + Send + 'static,
        F: Future<Output = Result<Found, E>> + Send + 'static,
        Found: IntoIterator<Item = (K, V)>,
    {
        let mut batch = batch::Calls::new(&self.engine, &self.policy, load, self.sharing());
        for key in keys {
            match self.lookup(&key) {
                Ok(hit) => batch.add_hit(hit),
                // One error fails many flights, so they carry it in the form that waiters get.
                Err(miss) => {
                    batch.add_miss(key, |key| self.call(miss, key, self.hooks.with_error(Sharing::unchanged())))?
                }
            }
        }
        batch.run(|answer| self.finish(answer)).await
    }
}

impl<K, V> Clone for Named<K, V> {
    fn clone(&self) -> Self {
        Self {
            engine: Arc::clone(&self.engine),
            identity: self.identity.clone(),
            policy: self.policy.clone(),
            hooks: self.hooks.clone(),
            tags: self.tags.clone(),
            tables: self.tables.clone(),
            evict_on: self.evict_on.clone(),
            fallback: self.fallback.clone(),
            cloned_errors: self.cloned_errors.clone(),
        }
    }
}

impl<K, V> fmt::Debug for Named<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Named").field("name", &self.identity.name).field("policy", &self.policy).finish_non_exhaustive()
    }
}
