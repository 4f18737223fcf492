use std::borrow::Cow;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Once};

use cache_core::raw::{Entries, Key, Lookup, Tags};
use cache_core::{Cache, KeyWriter, Policy};
use http::HeaderName;
use http::request::Parts;

use crate::handoff::{EngineCall, LoadFailure};
use crate::response::codec::ResponseCodec;
use crate::response::entry::{Entry, lifetime_of, weight_of};
use crate::response::limits::Limits;
use crate::rules::fields::lines;
use crate::rules::sharing::Sharing;
use crate::target;

/// This leaves room for the header fields within the engine's limit on a value.
pub(crate) const LARGEST_BODY: usize = 15 << 20;

const DEFAULT_MAX_BODY_BYTES: usize = 8 << 20;
const DEFAULT_MAX_BUFFERED_BYTES: usize = 128 << 20;

/// A closure that the user may give as an option.
pub(crate) type Hook<T, R> = Option<Arc<dyn Fn(&T) -> R + Send + Sync>>;

#[derive(Clone)]
pub(crate) struct CommonSettings {
    pub cache: Cache,
    pub sharing: Sharing,
    pub entries: Entries<Entry>,
    /// Whether the user has given the layer a name.
    pub is_named: bool,
    /// A layer that needs a name and has none warns about it once.
    pub unnamed_warning: Arc<Once>,
    pub when: Hook<Parts, bool>,
    /// `None` leaves it to the policy and the cache.
    pub inherit: Option<bool>,
    pub key_headers: Vec<HeaderName>,
    pub limits: Limits,
}

impl CommonSettings {
    pub fn new(cache: Cache, sharing: Sharing, name: &str) -> Self {
        let entries = cache.raw::<Entry, ResponseCodec>(name).lifetime(lifetime_of).weigh(weight_of);
        let free_bytes = Arc::new(AtomicUsize::new(DEFAULT_MAX_BUFFERED_BYTES));
        Self {
            cache,
            sharing,
            entries,
            is_named: false,
            unnamed_warning: Arc::new(Once::new()),
            when: None,
            inherit: None,
            key_headers: Vec::new(),
            limits: Limits { max_body_bytes: DEFAULT_MAX_BODY_BYTES, free_bytes },
        }
    }

    pub fn is_enabled_for(&self, request: &Parts) -> bool {
        self.when.as_ref().is_none_or(|when| when(request))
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

    /// Looks in this pod's memory. A key has several slots, one for each variant of its response.
    #[inline]
    pub fn lookup(&self, key: &Key, slot: u8, is_wanted: impl FnOnce(&Entry) -> bool) -> Lookup<Entry> {
        self.entries.lookup(&slot_key(key, slot), is_wanted)
    }

    pub fn engine_call(&self, key: &Key, slot: u8, request: &Parts, policy: &Policy, mut tags: Tags) -> EngineCall {
        for tag in target::uri_tags(request) {
            tags = tags.with(&tag);
        }
        let evicts = |failure: &LoadFailure| *failure == LoadFailure::StoredIsObsolete;
        let policy = match self.inherit {
            Some(true) => policy.clone().inherit(),
            Some(false) => policy.clone().no_inherit(),
            None => policy.clone(),
        };
        self.entries.call_evicting_on(&slot_key(key, slot), policy.sync(), tags, evicts)
    }
}

/// All requests' keys have the same number of components. So a key with one more component cannot
/// be another request's key.
fn slot_key(key: &Key, slot: u8) -> Cow<'_, Key> {
    match slot {
        0 => Cow::Borrowed(key),
        _ => Cow::Owned(key.with(&slot).expect("one byte is within the limit on a component")),
    }
}
