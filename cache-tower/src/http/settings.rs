use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cache_core::raw::{Millis, Tags, Terms};
use cache_core::{Error, Policy};
use http::{HeaderMap, Response, request, response};
use tokio::sync::Semaphore;

use super::cache_status::CacheStatus;
use super::query::IgnoredParameters;
use super::reloads::Reloads;
use super::tags::RouteTags;
use super::write::MAX_DETACHED;
use crate::response::stored::Stored;
use crate::rules::cache_control::CacheControl;
use crate::rules::duration::millis;
use crate::rules::freshness::LayerOptions;
use crate::rules::targeted::cdn_cache_control;
use crate::settings::{CommonSettings, Hook, Sightings};

/// What the layer's methods set, and its services read.
#[derive(Clone)]
pub(super) struct Settings {
    pub common: CommonSettings,
    pub cache_status: CacheStatus,
    pub policy: Policy,
    /// Whether the user has set a `ttl`, which may be zero.
    pub has_ttl: bool,
    pub has_negative_ttl: bool,
    pub is_local: bool,
    /// Whether the layer is inside an axum router, which may be nested and see only the end of a path.
    pub is_in_axum_router: bool,
    pub overrides_ttl: bool,
    pub assumes_https: bool,
    pub honors_client_no_cache: bool,
    pub ignored_parameters: IgnoredParameters,
    pub passes_ignored_parameters: bool,
    pub ignores_origin: bool,
    pub is_cdn: bool,
    pub generates_etags: bool,
    pub max_heuristic: Option<Millis>,
    pub stale_if_unreachable: Millis,
    pub takes_response_tags: bool,
    pub hides_tag_headers: bool,
    pub route_tags: RouteTags,
    /// The keys whose responses have turned out to fit in the cache, from the answer to a range.
    pub short_enough: Arc<Sightings>,
    pub reloads: Arc<Reloads>,
    pub detached_writes: Arc<Semaphore>,
    pub tags: Hook<request::Parts, Tags>,
    pub ttl_with: Hook<response::Parts, Duration>,
    pub store_if: Hook<response::Parts, bool>,
    pub fallback: Hook<Error, Response<Bytes>>,
}

impl Settings {
    pub fn new(common: CommonSettings) -> Self {
        Self {
            common,
            cache_status: CacheStatus::default(),
            policy: Policy::new(Duration::ZERO),
            has_ttl: false,
            has_negative_ttl: false,
            is_local: false,
            is_in_axum_router: false,
            overrides_ttl: false,
            assumes_https: false,
            honors_client_no_cache: false,
            ignored_parameters: IgnoredParameters::default(),
            passes_ignored_parameters: false,
            ignores_origin: false,
            is_cdn: false,
            generates_etags: false,
            max_heuristic: None,
            stale_if_unreachable: 0,
            takes_response_tags: false,
            hides_tag_headers: false,
            route_tags: RouteTags::new(),
            short_enough: Arc::default(),
            reloads: Arc::default(),
            detached_writes: Arc::new(Semaphore::new(MAX_DETACHED)),
            tags: None,
            ttl_with: None,
            store_if: None,
            fallback: None,
        }
    }

    /// Whether the layer may store a response that gives no lifetime itself.
    pub fn supplies_lifetime(&self) -> bool {
        self.has_ttl || self.has_negative_ttl || self.ttl_with.is_some() || self.max_heuristic.is_some()
    }

    /// The tags that the user's closure gives a request.
    pub fn own_tags(&self, request: &request::Parts) -> Tags {
        self.tags.as_ref().map_or_else(Tags::default, |tags_of| tags_of(request))
    }

    /// The directives of a response that are meant for this cache.
    pub fn control_of(&self, response: &HeaderMap) -> CacheControl {
        let targeted = if self.is_cdn { cdn_cache_control(response) } else { None };
        targeted.unwrap_or_else(|| CacheControl::parse(response))
    }

    /// Whether a response that has been stale for this long may be served while the inner service cannot be reached.
    pub fn serves_if_unreachable(&self, stored: &Stored, stale_for: Millis) -> bool {
        stale_for.max(0) < self.stale_if_unreachable && self.control_of(&stored.headers).allows_stale()
    }

    /// What these settings add to one response's own directives.
    pub fn options_for(&self, head: &response::Parts, terms: Terms) -> LayerOptions {
        let ttl = match &self.ttl_with {
            Some(ttl_with) => millis(ttl_with(head)),
            None => terms.ttl,
        };
        let ttl = if ttl > 0 {
            Some(ttl + terms.jitter)
        } else if self.has_ttl && self.ttl_with.is_none() {
            Some(0)
        } else {
            None
        };
        LayerOptions {
            terms,
            ttl,
            overrides_ttl: self.overrides_ttl,
            is_per_user: self.common.sharing.is_per_user,
            max_heuristic: self.max_heuristic,
            stale_if_unreachable: self.stale_if_unreachable,
        }
    }
}

/// Users know the settings as the layer, so they are printed under its name.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheLayer").field("name", &self.common.entries.name()).finish_non_exhaustive()
    }
}
