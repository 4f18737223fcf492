use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Once};

use cache_core::raw::{Entries, Key, Lookup, Tags, Tally};
use cache_core::{Cache, KeyWriter, Policy};
use http::HeaderName;
use http::request::Parts;

use super::pauses::Pauses;
use crate::handoff::{EngineCall, LoadFailure};
use crate::response::codec::ResponseCodec;
use crate::response::entry::{Entry, comparing, lifetime_of, weight_of};
use crate::response::limits::{Budget, Limits};
use crate::response::stored::Stored;
use crate::router;
use crate::rules::fields::lines;
use crate::rules::per_request::PerRequestFields;
use crate::rules::sharing::Sharing;
use crate::target;

/// This leaves room for the header fields within the engine's limit on a value.
pub(crate) const LARGEST_BODY: usize = 15 << 20;

const DEFAULT_MAX_BODY_BYTES: usize = 8 << 20;
const DEFAULT_MAX_BUFFERED_BYTES: usize = 128 << 20;

/// A closure that the user may give as an option.
pub(crate) type Hook<T, R> = Option<Arc<dyn Fn(&T) -> R + Send + Sync>>;

/// Which of a key's entries is meant. There is one for each variant of its response.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// One of a fixed number, which any variant may take.
    Slot(u8),
    /// The place of the one variant with this digest.
    Own([u8; 32]),
}

#[derive(Clone)]
pub(crate) struct CommonSettings {
    pub cache: Cache,
    pub sharing: Sharing,
    pub entries: Entries<Entry>,
    /// Whether the user has given the layer a name.
    pub is_named: bool,
    /// A gRPC layer that needs a name and has none warns about it once.
    #[cfg(feature = "tonic")]
    pub unnamed_warning: Arc<Once>,
    nested_warning: Arc<Once>,
    pub ignores_nesting: bool,
    pub when: Hook<Parts, bool>,
    /// `None` leaves it to the policy and the cache.
    pub inherit: Option<bool>,
    /// `None` leaves it to the policy.
    pub verify: Option<f64>,
    pub is_shadow: bool,
    pub key_headers: Vec<HeaderName>,
    pub per_request: PerRequestFields,
    pub limits: Limits,
    pub pauses: Arc<Pauses>,
    hasher: RandomState,
}

impl CommonSettings {
    pub fn new(cache: Cache, sharing: Sharing, name: &str, is_same: fn(&Stored, &Stored) -> bool) -> Self {
        let entries = cache
            .raw::<Entry, ResponseCodec>(name)
            .lifetime(lifetime_of)
            .weigh(weight_of)
            .compare(comparing(is_same))
            .error_ttl_if(LoadFailure::is_lasting);
        Self {
            cache,
            sharing,
            entries,
            is_named: false,
            #[cfg(feature = "tonic")]
            unnamed_warning: Arc::new(Once::new()),
            nested_warning: Arc::new(Once::new()),
            ignores_nesting: false,
            when: None,
            inherit: None,
            verify: None,
            is_shadow: false,
            key_headers: Vec::new(),
            limits: Limits { max_body_bytes: DEFAULT_MAX_BODY_BYTES, budget: Budget::new(DEFAULT_MAX_BUFFERED_BYTES) },
            per_request: PerRequestFields::default(),
            pauses: Arc::default(),
            hasher: RandomState::new(),
        }
    }

    pub fn is_enabled_for(&self, request: &Parts) -> bool {
        self.when.as_ref().is_none_or(|when| when(request))
    }

    /// If not, two requests with different paths could get the same key.
    #[inline]
    pub fn sees_whole_path(&self, request: &Parts) -> bool {
        let is_whole = self.ignores_nesting || !router::hides_prefix(request);
        if !is_whole {
            self.warn_of_nesting();
        }
        is_whole
    }

    #[cold]
    pub fn warn_of_nesting(&self) {
        self.nested_warning.call_once(|| {
            tracing::warn!(
                "a cache layer cannot see where its axum router is nested, so it passes requests through: \
                 turn on the feature `axum` of cache-tower for axum 0.8, or `axum-07` for 0.7"
            );
        });
    }

    /// Stands for an entry within this layer and pod.
    pub fn hash_of(&self, key: &Key, place: Place) -> u64 {
        self.hasher.hash_one((self.entries.name(), key, place))
    }

    /// Builds a request's key, which `write_more` ends with the protocol's own components. Returns
    /// `None` if the request has no key, or if the key is too long.
    pub fn key(&self, request: &Parts, write_more: impl FnOnce(&mut KeyWriter)) -> Option<Key> {
        let mut has_key = false;
        let key = Key::new(|key| {
            has_key = self.sharing.write_key(request, key);
            target::write_key(request, key);
            key.group(|key| {
                for name in &self.key_headers {
                    for value in lines(&request.headers, name) {
                        key.push(&(name.as_str(), value));
                    }
                }
            });
            write_more(key);
        });
        if has_key { key } else { None }
    }

    /// Looks in this pod's memory, and counts nothing.
    #[inline]
    pub fn lookup(&self, key: &Key, place: Place, is_wanted: impl FnOnce(&Entry) -> bool) -> Lookup<Entry> {
        self.entries.lookup_uncounted(&key_of_place(key, place), is_wanted)
    }

    /// The call adds to the request's `tally`, if it has one.
    pub fn engine_call(
        &self,
        (key, place): (&Key, Place),
        request: &Parts,
        policy: &Policy,
        mut tags: Tags,
        tally: Option<&Tally>,
    ) -> EngineCall {
        for tag in target::uri_tags(request) {
            tags = tags.with(&tag);
        }
        let evicts = |failure: &LoadFailure| matches!(failure, LoadFailure::StoredIsObsolete);
        let counted = tally.map(|tally| self.entries.counted_in(tally));
        let entries = counted.as_ref().unwrap_or(&self.entries);
        entries.call_evicting_on(&key_of_place(key, place), self.with_layer_options(policy), tags, evicts)
    }

    fn with_layer_options(&self, policy: &Policy) -> Policy {
        let mut policy = match self.inherit {
            Some(true) => policy.clone().inherit(),
            Some(false) => policy.clone().no_inherit(),
            None => policy.clone(),
        };
        if let Some(share) = self.verify {
            policy = policy.verify(share);
        }
        if self.is_shadow {
            policy = policy.shadow();
        }
        policy.sync()
    }
}

/// All requests' keys have the same number of components. So a key with one more component cannot
/// be another request's key.
fn key_of_place(key: &Key, place: Place) -> Cow<'_, Key> {
    let longer = match place {
        Place::Slot(0) => return Cow::Borrowed(key),
        Place::Slot(slot) => key.with(&slot),
        Place::Own(digest) => key.with(&digest[..]),
    };
    Cow::Owned(longer.expect("a digest is within the limit on a component"))
}
