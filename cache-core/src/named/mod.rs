//! The plain API.

mod batch;

use std::any::{Any, type_name};
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use crate::codec::Encoding;
use crate::engine::{Answer, Hooks, Job, Loader, Miss, Value};
use crate::failure::{Fault, Sharing};
use crate::names::Identity;
use crate::tag::Tags;
use crate::{Cache, CacheKey, Error, Policy, Tag};

type Hook<T, R> = Option<Arc<dyn Fn(&T) -> R + Send + Sync>>;

type Test<E> = Arc<dyn Fn(&E) -> bool + Send + Sync>;

/// A typed, named part of a cache, from [`Cache::named`]. Clones share its entries.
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
    cache: Cache,
    identity: Identity,
    policy: Policy,
    hooks: Hooks<V, ()>,
    tags: Hook<K, Tags>,
    /// A `Test<E>` for the error type that can evict.
    evict_on: Option<Arc<dyn Any + Send + Sync>>,
    fallback: Hook<Error, V>,
    /// A `Sharing<E>` for the error type that is cloned.
    cloned_errors: Option<Arc<dyn Any + Send + Sync>>,
}

impl<K: CacheKey, V: Value> Named<K, V> {
    pub(crate) fn new(cache: &Cache, name: &str, policy: Policy, encoding: Option<Encoding<V>>) -> Self {
        let identity = Identity::new(name, "", false);
        cache.engine.names.declare(&identity);
        Self {
            cache: cache.clone(),
            identity,
            policy,
            hooks: Hooks::new(encoding, Sharing::opaque()),
            tags: None,
            evict_on: None,
            fallback: None,
            cloned_errors: None,
        }
    }

    /// Keeps these values apart from those of releases with another version. An invalidation from
    /// either removes both.
    pub fn version(self, version: impl Display) -> Self {
        Self { identity: self.identity.versioned(&version.to_string()), ..self }
    }

    /// Gives each entry up to 64 tags, from its key.
    pub fn tags<I: IntoIterator<Item: Tag>>(self, tags: impl Fn(&K) -> I + Send + Sync + 'static) -> Self {
        Self { tags: Some(Arc::new(move |key| tags(key).into_iter().collect())), ..self }
    }

    /// Takes each value's lifetime from the value, in place of `ttl`. Zero is not stored.
    pub fn ttl_with(mut self, ttl: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        self.hooks.ttl_with = Some(Arc::new(ttl));
        self
    }

    /// Stores only the values that this accepts. Others go to the callers that waited for them.
    pub fn store_if(mut self, accepts: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.store_if = Some(Arc::new(accepts));
        self
    }

    /// Picks the errors of type `E` that are definite answers, such as "deleted". One of those
    /// invalidates the old value on every pod, and no stale window hides it.
    ///
    /// `E` is the loader's own error type, and not one inside it. A loader with another is logged.
    pub fn evict_on<E: Any>(self, is_definite: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        let test: Test<E> = Arc::new(is_definite);
        Self { evict_on: Some(Arc::new(test)), ..self }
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

    #[doc(hidden)]
    pub fn __sync(self) -> Self {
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
        let job = match self.cache.engine.lookup::<V>(&self.identity, |writer| writer.push(key)) {
            Ok(hit) => return Ok(hit),
            Err(miss) => self.job(miss, key, self.hooks_for()),
        };
        self.finish(job.get(Loader::detachable(|| async { load().await })).await)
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
        let job = match self.cache.engine.lookup::<V>(&self.identity, |writer| writer.push(key)) {
            Ok(hit) => return Ok(hit),
            Err(miss) => self.job(miss, key, self.hooks_for()),
        };
        self.finish(job.get(Loader::inline(|| async { load().await })).await)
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
        let job = self.job(self.address(key), key, self.hooks_for());
        match job.refresh(async { load().await }).await {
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
        self.entry(key).peek().await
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
    /// As [`Cache::invalidate_tag`].
    pub async fn invalidate<Q: CacheKey + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Result<(), Error> {
        self.entry(key).invalidate().await
    }

    /// Ends the value's lifetime on every pod. It is then served for its stale window while it
    /// refreshes in the background.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate_tag`].
    pub async fn mark_stale<Q: CacheKey + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Result<(), Error> {
        self.entry(key).mark_stale().await
    }

    /// Invalidates every entry under this name, on every pod.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate_tag`].
    pub async fn invalidate_all(&self) -> Result<(), Error> {
        self.cache.invalidate_name(&self.identity.name).await
    }

    fn address(&self, key: &(impl CacheKey + ?Sized)) -> Miss {
        self.cache.engine.address(&self.identity, |writer| writer.push(key))
    }

    fn entry<Q: CacheKey + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Arc<Job<V, ()>> {
        self.job(self.address(key), key, self.hooks.clone())
    }

    fn job<E>(&self, miss: Miss, key: &(impl ToOwned<Owned = K> + ?Sized), hooks: Hooks<V, E>) -> Arc<Job<V, E>> {
        miss.into_job(&self.identity, self.policy.clone(), self.tags_of(key), hooks)
    }

    fn tags_of(&self, key: &(impl ToOwned<Owned = K> + ?Sized)) -> Tags {
        self.tags.as_ref().map(|tags| tags(&key.to_owned())).unwrap_or_default()
    }

    fn hooks_for<E: Display + 'static>(&self) -> Hooks<V, E> {
        let evict_on = self.for_error_type::<E, Test<E>>("evict_on", self.evict_on.as_deref());
        Hooks { evict_on, ..self.hooks_with(self.sharing()) }
    }

    fn hooks_with<E>(&self, sharing: Sharing<E>) -> Hooks<V, E> {
        let (ttl_with, store_if) = (self.hooks.ttl_with.clone(), self.hooks.store_if.clone());
        Hooks { ttl_with, store_if, ..Hooks::new(self.hooks.encoding, sharing) }
    }

    fn sharing<E: Display + 'static>(&self) -> Sharing<E> {
        self.for_error_type::<E, _>("clone_errors", self.cloned_errors.as_deref()).unwrap_or_else(Sharing::described)
    }

    fn for_error_type<E, T: Any + Clone>(&self, option: &str, given: Option<&(dyn Any + Send + Sync)>) -> Option<T> {
        let fitting = given?.downcast_ref().cloned();
        let name = &*self.identity.name;
        if fitting.is_none() && self.cache.engine.names.get(name).is_some_and(|name| name.warnings.is_due()) {
            tracing::warn!(
                name,
                "`{option}` has no effect: it is not for the loader's error type, `{}`",
                type_name::<E>()
            );
        }
        fitting
    }

    fn finish<E: From<Error>>(&self, answer: Answer<V, E>) -> Result<V, E> {
        answer.map(|served| served.value).or_else(|fault| fault.settle(self.fallback.as_deref(), E::from))
    }
}

impl<K, V> Clone for Named<K, V> {
    fn clone(&self) -> Self {
        Self {
            cache: self.cache.clone(),
            identity: self.identity.clone(),
            policy: self.policy.clone(),
            hooks: self.hooks.clone(),
            tags: self.tags.clone(),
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
