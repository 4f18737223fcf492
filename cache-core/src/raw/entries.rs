use std::any::{Any, TypeId};
use std::fmt::{self, Display};
use std::sync::{Arc, OnceLock};

use super::call::Call;
use super::hooks::Hooks;
use super::key::Key;
use super::lifetime::Lifetime;
use super::served::Served;
use super::tally::Tally;
use crate::engine::{Engine, Miss, Source, hit, is_inheriting, note_bypass, note_stale_hit};
use crate::invalidation::Tags;
use crate::local::{Entry, Identity, Name};
use crate::time::{Policy, Tick, Window};
use crate::value::{Hook, Sharing, Value, ValueType};

/// The entries under one name, from [`Cache::raw`](crate::Cache::raw). Clones share them.
#[must_use]
pub struct Entries<V> {
    engine: Arc<Engine>,
    identity: Identity,
    hooks: Hooks<V, ()>,
    /// Found on first use, so that a name which is replaced gets no counters.
    counted: OnceLock<Arc<Name>>,
}

/// What memory has for a key. Treat a variant that you do not know as a [`Miss`](Self::Miss).
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub enum Lookup<V> {
    /// A value that may be served as it is.
    Hit(Served<V>),
    /// A value that the caller did not want. It may have missed an invalidation, so use it to decide
    /// what to do next, and never as an answer.
    #[non_exhaustive]
    Unwanted {
        /// The value.
        value: V,
        /// Whether a [`Call`] would now load a new one.
        is_due: bool,
    },
    /// Memory alone cannot answer. Make a [`Call`].
    Miss,
}

impl<V: Value> Entries<V> {
    pub(crate) fn new(engine: &Arc<Engine>, name: &str, value: ValueType) -> Self {
        let identity = Identity::named(name);
        let hooks = Hooks::new(value, Sharing::opaque());
        Self { engine: Arc::clone(engine), identity, hooks, counted: OnceLock::new() }
    }

    /// The name in keys, stats and [`Cache::invalidate_name`](crate::Cache::invalidate_name).
    pub fn name(&self) -> &str {
        self.identity.name()
    }

    /// The same settings under another name.
    #[doc(hidden)]
    pub fn renamed(self, name: &str) -> Self {
        Self { identity: self.identity.renamed(name), counted: OnceLock::new(), ..self }
    }

    /// As [`Named::version`](crate::Named::version).
    pub fn version(self, version: impl Display) -> Self {
        self.engine.names.code.withdraw(&self.identity, &self.hooks.options.value);
        Self { identity: self.identity.versioned(&version.to_string()), counted: OnceLock::new(), ..self }
    }

    /// Takes each value's windows from the value, in place of the policy's.
    pub fn lifetime(mut self, lifetime: impl Fn(&V) -> Lifetime + Send + Sync + 'static) -> Self {
        self.hooks.options.lifetime = Some(Hook::new(move |value: &V| lifetime(value).windows()));
        self
    }

    /// As [`Named::weigh`](crate::Named::weigh).
    pub fn weigh(self, bytes: impl Fn(&V) -> usize + Send + Sync + 'static) -> Self {
        Self { hooks: self.hooks.weigh(bytes), ..self }
    }

    /// As [`Named::compare`](crate::Named::compare).
    pub fn compare(self, is_same: impl Fn(&V, &V) -> bool + Send + Sync + 'static) -> Self {
        Self { hooks: self.hooks.compare(is_same), ..self }
    }

    /// Of the errors of type `E`, the policy's `error_ttl` remembers only those that this accepts.
    pub fn error_ttl_if<E: Any>(mut self, accepts: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        self.hooks.options.error_ttl_if = Some((TypeId::of::<E>(), Hook::new(accepts)));
        self
    }

    /// Makes the name known to the cache, so that it has counters before its first call.
    #[doc(hidden)]
    pub fn declare(&self) {
        self.counted();
    }

    #[inline]
    fn counted(&self) -> &Arc<Name> {
        self.counted.get_or_init(|| {
            self.engine.names.code.expect(&self.identity, &self.hooks.options.value);
            self.engine.names.declare(&self.identity)
        })
    }

    /// For a request that [`lookup_uncounted`](Self::lookup_uncounted) alone does not answer.
    #[doc(hidden)]
    pub fn tally(&self) -> Tally {
        Tally::new(Arc::clone(self.counted()))
    }

    /// Counts a request that is answered with a value from [`lookup_uncounted`](Self::lookup_uncounted).
    #[inline]
    #[doc(hidden)]
    pub fn count_hit<T>(&self, served: &Served<T>) {
        let name = self.counted();
        if served.is_stale { note_stale_hit(name, || None) } else { name.counters.hits.increment() }
    }

    /// Counts a request that goes past the cache. `reason` is a word for the log.
    #[doc(hidden)]
    pub fn count_bypass(&self, reason: &'static str) {
        note_bypass(self.counted(), reason);
    }

    /// Tells the user what costs these entries their hits, and how to mend it. Each text is logged once as a warning,
    /// and [`doctor`](crate::fleet::Fleet::doctor) shows it. A name keeps its first 8 texts, of up to 400 characters.
    #[doc(hidden)]
    pub fn advise(&self, advice: &str) {
        self.counted().advise(advice);
    }

    /// Reads memory, without an allocation, and counts a hit. `is_wanted` says whether the value would do.
    #[inline]
    pub fn lookup(&self, key: &Key, is_wanted: impl FnOnce(&V) -> bool) -> Lookup<V> {
        let found = self.lookup_uncounted(key, is_wanted);
        if let Lookup::Hit(served) = &found {
            self.count_hit(served);
        }
        found
    }

    /// As [`lookup`](Self::lookup), but counts nothing. It is for when a hit may still turn out not to answer.
    #[inline]
    #[doc(hidden)]
    pub fn lookup_uncounted(&self, key: &Key, is_wanted: impl FnOnce(&V) -> bool) -> Lookup<V> {
        let read = |entry: &Entry, value: &V| {
            if is_wanted(value) {
                let (now, is_stale) = hit::check(&self.engine, entry)?;
                return Some(Lookup::Hit(Served::with_staleness(value.clone(), entry, now, Source::Memory, is_stale)));
            }
            // A load that inherits learns the key and its tags only from a call.
            if is_inheriting() {
                return None;
            }
            let now = Tick::now();
            let window = entry.window(now);
            let is_due = window > Window::Fresh && entry.may_refresh(now);
            (window < Window::Expired).then(|| Lookup::Unwanted { value: value.clone(), is_due })
        };
        self.engine.memory.find(key.under(&self.identity), read).flatten().unwrap_or(Lookup::Miss)
    }

    /// Prepares a call for a key, whose origin fails with an `E`. Those who wait for a failed load
    /// get a clone of its error.
    pub fn call<E: Clone + Send + 'static>(&self, key: &Key, policy: Policy, tags: Tags) -> Call<V, E> {
        self.call_with(key, policy, tags, self.hooks.with_error(Sharing::cloned()))
    }

    /// As [`call`](Self::call), with the errors that [`Named::evict_on`](crate::Named::evict_on) describes.
    pub fn call_evicting_on<E: Clone + Send + 'static>(
        &self,
        key: &Key,
        policy: Policy,
        tags: Tags,
        is_definite: impl Fn(&E) -> bool + Send + Sync + 'static,
    ) -> Call<V, E> {
        self.call_with(key, policy, tags, self.hooks.with_error(Sharing::cloned()).evict_on(is_definite))
    }

    /// The same entries, whose calls add to `tally`, and are not counted by themselves.
    #[doc(hidden)]
    pub fn counted_in(&self, tally: &Tally) -> Self {
        let mut entries = self.clone();
        entries.hooks.options.account = Some(Arc::clone(&tally.account));
        entries
    }

    fn call_with<E: 'static>(&self, key: &Key, policy: Policy, tags: Tags, hooks: Hooks<V, E>) -> Call<V, E> {
        let miss = Miss::new(&self.engine, Some(key.under(&self.identity).to_owned()));
        Call::new(miss, &self.identity, policy, tags, hooks)
    }
}

impl<V> Clone for Entries<V> {
    fn clone(&self) -> Self {
        Self {
            engine: Arc::clone(&self.engine),
            identity: self.identity.clone(),
            hooks: self.hooks.clone(),
            counted: self.counted.clone(),
        }
    }
}

impl<V> fmt::Debug for Entries<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entries").field("name", &self.identity.name()).finish_non_exhaustive()
    }
}
