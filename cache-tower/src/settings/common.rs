use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Once};

use cache_core::raw::{Entries, Key, Lookup, Tags, Tally};
use cache_core::{Cache, KeyWriter, Policy};
use http::request::Parts;

use super::pauses::Pauses;
use super::sightings::Sightings;
use super::splits::{Seat, Splits};
use crate::handoff::{EngineCall, LoadFailure};
use crate::response::codec::ResponseCodec;
use crate::response::entry::{Entry, comparing, lifetime_of, weight_of};
use crate::response::limits::{Budget, Limits};
use crate::response::stored::Stored;
use crate::router;
use crate::rules::detail::Detail;
use crate::rules::fields::lines;
use crate::rules::per_request::PerRequestFields;
use crate::rules::roles::Roles;
use crate::rules::sharing::Sharing;
use crate::rules::splitting::Split;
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

/// A request's key.
pub(crate) struct RequestKey {
    pub full: Key,
    /// If the request's headers split its URI's entries: the key that it would have without them.
    unsplit: Option<Key>,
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
    pub tables: Vec<String>,
    pub per_request: PerRequestFields,
    pub limits: Limits,
    pub pauses: Arc<Pauses>,
    pub sightings: Arc<Sightings>,
    splits: Arc<Splits>,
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
            tables: Vec::new(),
            limits: Limits { max_body_bytes: DEFAULT_MAX_BODY_BYTES, budget: Budget::new(DEFAULT_MAX_BUFFERED_BYTES) },
            per_request: PerRequestFields::default(),
            pauses: Arc::default(),
            sightings: Arc::default(),
            splits: Arc::default(),
            hasher: RandomState::new(),
        }
    }

    /// Call it when the layer is put around a service, since its options are then complete.
    pub fn declare(&self) {
        self.entries.declare();
        for name in self.sharing.ignored_headers.iter().filter(|name| self.sharing.is_credential(name)) {
            self.entries.advise(&format!(
                "`ignore_header` has no effect on `{name}`, which is a credential. To cache such requests, use a \
                 `keyed` layer, or `ignore_cookies` for cookies"
            ));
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
    pub fn key(&self, request: &Parts, roles: Roles, write_more: impl FnOnce(&mut KeyWriter)) -> Option<RequestKey> {
        let mut has_key = false;
        let key = Key::new(|key| {
            has_key = self.sharing.write_key(request, key);
            target::write_key(request, roles, key);
            key.group(|key| {
                for name in &self.sharing.key_headers {
                    for value in lines(&request.headers, name) {
                        key.push(&(name.as_str(), value));
                    }
                }
            });
            write_more(key);
        });
        let key = key.filter(|_| has_key)?;
        let split = if self.sharing.may_split(roles) { self.split(request) } else { Split::new() };
        if split.is_empty() {
            return Some(RequestKey { full: key, unsplit: None });
        }
        // The `Some` keeps this component apart from those that `key_of_place` adds.
        Some(RequestKey { full: key.with(&Some(split))?, unsplit: Some(key) })
    }

    fn split<'a>(&self, request: &'a Parts) -> Split<'a> {
        self.sharing.split(request, target::path_and_query(target::full_uri(request)))
    }

    /// Call it before a request may make an entry. It fails if the request's headers would split its URI's entries
    /// too far, and gives no seat to a request that splits nothing.
    pub fn take_seat(&self, key: &RequestKey, request: &Parts) -> Result<Option<Seat>, Detail> {
        const FIRST: Place = Place::Slot(0);
        let warn = |uri, split: &Split<'_>, has_unsplit| {
            if let Some(warning) = self.splits.warning(self.entries.name(), uri, split, has_unsplit) {
                self.entries.advise(&warning);
            }
        };
        let Some(unsplit) = &key.unsplit else {
            warn(self.hash_of(&key.full, FIRST), &Split::new(), false);
            return Ok(None);
        };
        let seat = Seat { uri: self.hash_of(unsplit, FIRST), entry: self.hash_of(&key.full, FIRST) };
        let split = self.split(request);
        warn(seat.uri, &split, !matches!(self.lookup(unsplit, FIRST, |_| false), Lookup::Miss));
        if self.splits.take(seat, &split) { Ok(Some(seat)) } else { Err(Detail::Split) }
    }

    /// Keeps the seat for as long as the response can live.
    pub fn hold_seat(&self, seat: Option<Seat>, stored: &Stored) {
        if let Some(seat) = seat {
            self.splits.hold(seat, stored.lifetime.end());
        }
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
        tags = tags.with_tables(&self.tables);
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

/// No request's key ends in a component like these, so the result cannot be another request's key.
fn key_of_place(key: &Key, place: Place) -> Cow<'_, Key> {
    let longer = match place {
        Place::Slot(0) => return Cow::Borrowed(key),
        Place::Slot(slot) => key.with(&slot),
        Place::Own(digest) => key.with(&digest[..]),
    };
    Cow::Owned(longer.expect("a digest is within the limit on a component"))
}
