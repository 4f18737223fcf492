//! The options that both layers have.

use std::borrow::Cow;
use std::sync::{Arc, Once};

use cache_core::raw::{Entries, Key, Lookup, Tags};
use cache_core::{Cache, KeyWriter, Policy};
use http::HeaderName;
use http::request::Parts;

use super::audience::Audience;
use super::exchange::{Failed, LayerJob};
use super::fields::lines;
use super::record::Limits;
use super::stored::{Entry, ResponseCodec, lifetime_of, weight_of};
use super::target;

/// Leaves room for the header fields within the engine's limit on a value.
pub(crate) const LARGEST_BODY: usize = 15 << 20;

pub(crate) type Hook<T, R> = Option<Arc<dyn Fn(&T) -> R + Send + Sync>>;

#[derive(Clone)]
pub(crate) struct Common {
    pub cache: Cache,
    pub audience: Audience,
    pub entries: Entries<Entry>,
    pub is_named: bool,
    /// Given where the layer needs a name and has none.
    pub unnamed_warning: Arc<Once>,
    pub when: Hook<Parts, bool>,
    pub key_headers: Vec<HeaderName>,
    pub limits: Limits,
}

impl Common {
    pub fn new(cache: Cache, audience: Audience, name: &str) -> Self {
        let entries = cache.raw::<Entry, ResponseCodec>(name).lifetime(lifetime_of).weigh(weight_of);
        let limits = Limits { body: 8 << 20, free: Arc::new((128 << 20).into()) };
        Self {
            cache,
            audience,
            entries,
            is_named: false,
            unnamed_warning: Arc::new(Once::new()),
            when: None,
            key_headers: Vec::new(),
            limits,
        }
    }

    pub fn declare(&self) {
        self.entries.declare();
    }

    pub fn is_on_for(&self, request: &Parts) -> bool {
        self.when.as_ref().is_none_or(|when| when(request))
    }

    /// `None` if the request has no key, or one past the limit.
    pub fn key(&self, request: &Parts, write_more: impl FnOnce(&mut KeyWriter)) -> Option<Key> {
        let mut has_key = false;
        let key = Key::new(|key| {
            has_key = self.audience.write_key(request, key);
            target::write_key(request, key);
            key.group(|key| {
                for name in &self.key_headers {
                    lines(&request.headers, name).for_each(|value| key.push(&(name.as_str(), value)));
                }
            });
            write_more(key);
        });
        key.filter(|_| has_key)
    }

    /// A key has several places, one for each variant of its response.
    #[inline]
    pub fn look(&self, key: &Key, place: u8, is_wanted: impl FnOnce(&Entry) -> bool) -> Lookup<Entry> {
        self.entries.lookup(&at_place(key, place), is_wanted)
    }

    pub fn job(&self, key: &Key, place: u8, request: &Parts, policy: &Policy, tags: Tags) -> LayerJob {
        let tags = target::uri_tags(request).fold(tags, |tags, tag| tags.with(&tag));
        let is_gone = |failed: &Failed| *failed == Failed::Gone;
        self.entries.call_evicting_on(&at_place(key, place), policy.clone().sync(), tags, is_gone)
    }
}

/// Every key has as many components, so one more makes no other key.
fn at_place(key: &Key, place: u8) -> Cow<'_, Key> {
    match place {
        0 => Cow::Borrowed(key),
        _ => Cow::Owned(key.with(&place).expect("one byte is within the limit on a component")),
    }
}

/// Gives a layer, which has `settings.common` and `new`, the methods for these options.
macro_rules! common_options {
    ($layer:ident, $default_name:literal) => {
        impl $layer<$crate::Public> {
            /// Shares each answer with everyone who sends no credentials.
            ///
            /// A request with `Authorization`, `Proxy-Authorization`, `Cookie`, `X-API-Key` or
            /// `X-Auth-Token` passes through, and neither joins nor leads a shared load.
            pub fn public(cache: cache_core::Cache) -> Self {
                Self::new($crate::shared::settings::Common::new(cache, Default::default(), $default_name))
            }

            /// Treats one more request header as a credential.
            pub fn credential_header(mut self, name: http::HeaderName) -> Self {
                self.settings.common.audience.more_credentials.push(name);
                self
            }

            /// Caches despite cookies. They are removed from each request that may be answered
            /// from the cache, so that they cannot shape a shared answer.
            pub fn ignore_cookies(mut self) -> Self {
                self.settings.common.audience.ignores_cookies = true;
                self
            }
        }

        impl $layer<$crate::Keyed> {
            /// Shares each answer with everyone who has the same key, whatever their credentials.
            /// `None` passes the request through.
            ///
            /// Take the key from what authentication has established, further out.
            pub fn keyed<K: cache_core::CacheKey>(
                cache: cache_core::Cache,
                key: impl Fn(&http::request::Parts) -> Option<K> + Send + Sync + 'static,
            ) -> Self {
                let audience = $crate::shared::audience::Audience::keyed(key);
                Self::new($crate::shared::settings::Common::new(cache, audience, $default_name))
            }

            /// Declares that a key names one user, so that answers marked `private` are cached too.
            pub fn per_user(mut self) -> Self {
                self.settings.common.audience.is_one_user = true;
                self
            }
        }

        impl<A> $layer<A> {
            #[doc = concat!("The name in keys, stats and `Cache::invalidate_name`: `", $default_name, "` by default.")]
            /// Layers that can answer one request differently need different names.
            pub fn name(mut self, name: &str) -> Self {
                let common = &mut self.settings.common;
                common.entries = common.entries.clone().renamed(name);
                common.is_named = true;
                self
            }

            /// Keeps these answers apart from those of releases with another version. A purge from
            /// either removes both.
            pub fn version(mut self, version: impl std::fmt::Display) -> Self {
                self.settings.common.entries = self.settings.common.entries.version(version);
                self
            }

            /// Caches only the requests that this accepts, for a roll-out. The others pass through.
            pub fn when(mut self, accepts: impl Fn(&http::request::Parts) -> bool + Send + Sync + 'static) -> Self {
                self.settings.common.when = Some(std::sync::Arc::new(accepts));
                self
            }

            /// Adds a request header to the key.
            pub fn key_header(mut self, name: http::HeaderName) -> Self {
                self.settings.common.key_headers.push(name);
                self
            }

            /// The largest body that is stored: 8 MiB by default, and at most 15 MiB. A larger one
            /// streams through.
            pub fn max_body_bytes(mut self, bytes: usize) -> Self {
                self.settings.common.limits.body = bytes.min($crate::shared::settings::LARGEST_BODY);
                self
            }

            /// The most that this layer and its clones buffer at once: 128 MiB by default. A body
            /// that does not fit streams through.
            pub fn max_buffered_bytes(mut self, bytes: usize) -> Self {
                self.settings.common.limits.free = std::sync::Arc::new(bytes.into());
                self
            }
        }

        impl<A> std::fmt::Debug for $layer<A> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.settings, f)
            }
        }

        impl std::fmt::Debug for Settings {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($layer)).field("name", &self.common.entries.name()).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use common_options;
