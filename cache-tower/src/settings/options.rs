//! The builder methods that the HTTP and gRPC layers both have.

/// Gives a layer the methods for the options in `CommonSettings`. The layer must have a field
/// `settings.common`, and a function `new` that takes a `CommonSettings`.
macro_rules! common_options {
    ($layer:ident, $default_name:literal, $is_same:path) => {
        impl $layer<$crate::Public> {
            /// Shares each answer with everyone who sends no credentials.
            ///
            /// A request with `Authorization`, `Proxy-Authorization`, `Cookie`, `X-API-Key` or
            /// `X-Auth-Token` passes through, and neither joins nor leads a shared load.
            ///
            /// If the layer supplies the lifetime, as with `ttl` and always for gRPC, requests share an answer only
            /// if they agree in every header that is not known to be harmless. If it does not, the headers in which
            /// gateways name a user, such as `X-Forwarded-User`, are credentials too.
            pub fn public(cache: cache_core::Cache) -> Self {
                let sharing = $crate::rules::sharing::Sharing::default();
                Self::new($crate::settings::CommonSettings::new(cache, sharing, $default_name, $is_same))
            }

            /// Treats one more request header as a credential.
            pub fn credential_header(mut self, name: http::HeaderName) -> Self {
                self.settings.common.sharing.extra_credential_headers.push(name);
                self
            }

            /// Declares that a request header makes no difference to the answer, unless the answer's `Vary` names it.
            /// Requests that differ in it then share an entry. The inner service still sees it.
            ///
            /// It has no effect on the credentials that [`public`](Self::public) lists, nor on the `X-Forwarded-`
            /// headers that say where a request was sent.
            pub fn ignore_header(mut self, name: http::HeaderName) -> Self {
                self.settings.common.sharing.ignored_headers.push(name);
                self
            }

            /// Caches despite cookies. They are removed from each request that may be answered
            /// from the cache, so that they cannot shape a shared answer.
            pub fn ignore_cookies(mut self) -> Self {
                self.settings.common.sharing.ignores_cookies = true;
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
                let sharing = $crate::rules::sharing::Sharing::keyed(key);
                Self::new($crate::settings::CommonSettings::new(cache, sharing, $default_name, $is_same))
            }

            /// Declares that a key names one user, so that answers marked `private` are cached too.
            pub fn per_user(mut self) -> Self {
                self.settings.common.sharing.is_per_user = true;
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

            /// Whatever invalidates or marks a cached call that the inner service makes, does so to the
            /// answer too. That is the default, so this is only for a cache or a policy that has turned it off.
            /// See [`Policy::inherit`](cache_core::Policy::inherit).
            pub fn inherit(mut self) -> Self {
                self.settings.common.inherit = Some(true);
                self
            }

            /// Turns [`inherit`](Self::inherit) off for this layer. An answer then stays when a cached call that it
            /// was built from is invalidated, unless it has the same tag.
            pub fn no_inherit(mut self) -> Self {
                self.settings.common.inherit = Some(false);
                self
            }

            /// Makes each answer depend on every write to these tables, as [`cache_core::depends_on_tables`] does.
            pub fn tables(mut self, tables: impl IntoIterator<Item: Into<String>>) -> Self {
                self.settings.common.tables.extend(tables.into_iter().map(Into::into));
                self
            }

            /// As [`Policy::verify`](cache_core::Policy::verify). The request of a sampled hit is also sent
            /// to the inner service, in the background.
            pub fn verify(mut self, share: f64) -> Self {
                self.settings.common.verify = Some(share);
                self
            }

            /// As [`Policy::shadow`](cache_core::Policy::shadow): every request reaches the inner service.
            pub fn shadow(mut self) -> Self {
                self.settings.common.is_shadow = true;
                self
            }

            /// Says whether two answers are the same, for [`verify`](Self::verify) and [`shadow`](Self::shadow).
            /// The cached one comes first.
            ///
            /// Without this, their statuses, types and bodies are compared. The order of a JSON object's
            /// members, or of a protobuf map's entries, does not count.
            pub fn compare(
                mut self,
                is_same: impl Fn(&http::Response<bytes::Bytes>, &http::Response<bytes::Bytes>) -> bool
                + Send
                + Sync
                + 'static,
            ) -> Self {
                let is_same = $crate::response::entry::comparing(move |cached, current| {
                    is_same(&cached.to_plain_response(), &current.to_plain_response())
                });
                self.settings.common.entries = self.settings.common.entries.compare(is_same);
                self
            }

            /// Adds a request header to the key. Its values then get entries without a warning or a limit.
            pub fn key_header(mut self, name: http::HeaderName) -> Self {
                self.settings.common.sharing.key_headers.push(name);
                self
            }

            /// Does not replay this response header. Request ids, traces, timings and rate limits under
            /// their usual names are not replayed anyway.
            pub fn per_request_header(mut self, name: http::HeaderName) -> Self {
                self.settings.common.per_request.set(name, true);
                self
            }

            /// Replays a response header that would otherwise count as being for one request.
            pub fn replay_header(mut self, name: http::HeaderName) -> Self {
                self.settings.common.per_request.set(name, false);
                self
            }

            /// Declares that the part of a path which the layer cannot see makes no difference to the answer.
            /// It is for a release of axum that this crate has no feature for.
            pub fn ignore_nesting(mut self) -> Self {
                self.settings.common.ignores_nesting = true;
                self
            }

            /// The largest body that is stored: 8 MiB by default, and at most 15 MiB. A larger one
            /// streams through.
            pub fn max_body_bytes(mut self, bytes: usize) -> Self {
                self.settings.common.limits.max_body_bytes = bytes.min($crate::settings::LARGEST_BODY);
                self
            }

            /// The most that this layer and its clones buffer at once: 128 MiB by default. That includes
            /// large bodies which only slow clients still hold. A body that does not fit streams through.
            pub fn max_buffered_bytes(mut self, bytes: usize) -> Self {
                self.settings.common.limits.budget = $crate::response::limits::Budget::new(bytes);
                self
            }
        }

        impl<A> std::fmt::Debug for $layer<A> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.settings, f)
            }
        }
    };
}
pub(crate) use common_options;
