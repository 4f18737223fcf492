//! For how long a response may be served, by RFC 9111 section 4.2 and RFC 5861.

use cache_core::raw::{Lifetime, Millis, Terms};
use http::header::{self, HeaderMap};
use http::response;

use super::cache_control::{CacheControl, delta_seconds};
use super::date::date;
use super::detail::Detail;
use super::duration::TEN_YEARS;
use super::fields::members;
use super::storing::{check_storable, is_cacheable_by_default};

/// How long a response is kept once it can no longer be served. Its validators or its `Vary` are
/// still of use in that time.
const RETENTION: Millis = 5 * 60 * 1000;

/// How often one request checks whether a URI that is not being shared has become shareable.
const PROBE_INTERVAL: Millis = 1_000;

/// What the layer's options add to a response's own directives.
pub(crate) struct LayerOptions {
    pub terms: Terms,
    /// The layer's lifetime for this response, with its jitter.
    pub ttl: Option<Millis>,
    /// Whether `ttl` also replaces a lifetime that the response gives.
    pub overrides_ttl: bool,
    pub is_per_user: bool,
    /// The longest lifetime that may be guessed from `Last-Modified`.
    pub max_heuristic: Option<Millis>,
    pub stale_if_unreachable: Millis,
}

/// When a response's head arrived.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    /// The time on the wall clock.
    pub at: Millis,
    /// The time since the request was sent.
    pub delay: Millis,
}

#[derive(Clone, Copy)]
pub(crate) struct Freshness {
    age: Millis,
    /// How much longer the response is fresh. It is negative if the response is already stale.
    fresh_for: Millis,
    /// Whether the response gave its own lifetime, or what one is guessed from. Such a lifetime counts from when the response
    /// was made, and the layer's counts from when it arrived.
    is_explicit: bool,
    refresh_after: Option<Millis>,
    stale_while_revalidate: Millis,
    stale_if_error: Millis,
    stale_if_unreachable: Millis,
    has_validator: bool,
}

impl Freshness {
    /// Fails if the response may not be stored, or if storing it would be of no use.
    pub fn of(
        head: &response::Parts,
        control: &CacheControl,
        layer: &LayerOptions,
        arrival: Arrival,
    ) -> Result<Self, Detail> {
        check_storable(head, control, layer.is_per_user)?;
        let headers = &head.headers;
        let is_cacheable_by_default = is_cacheable_by_default(head.status);
        let age = initial_age(headers, arrival);

        let is_overridden = layer.overrides_ttl && is_cacheable_by_default;
        let explicit = if is_overridden { None } else { explicit_lifetime(headers, control, arrival) };
        let is_not_found = matches!(head.status.as_u16(), 404 | 410);
        let negative_ttl = if is_not_found && explicit.is_none() { layer.terms.negative_ttl } else { None };
        let may_guess = !is_overridden && negative_ttl.is_none() && (is_cacheable_by_default || control.public);
        let max_heuristic = layer.max_heuristic.filter(|_| may_guess);
        let explicit = explicit.or_else(|| heuristic_lifetime(headers, arrival, max_heuristic?));
        if explicit.is_none() && !is_cacheable_by_default {
            return Err(Detail::Status);
        }
        let fresh_for = if control.no_cache {
            0
        } else if let Some(lifetime) = explicit {
            (lifetime - age).clamp(-TEN_YEARS, TEN_YEARS)
        } else {
            negative_ttl.or(layer.ttl).ok_or(Detail::NoLifetime)?
        };

        let stale_window = |from_response: Option<Millis>, from_layer: Millis| {
            if control.no_cache || control.must_revalidate {
                return 0;
            }
            match from_response {
                Some(window) => window.min(TEN_YEARS),
                // `s-maxage` implies `proxy-revalidate`, and a `negative_ttl` is the whole lifetime.
                None if control.s_maxage.is_some() || negative_ttl.is_some() => 0,
                None => from_layer,
            }
        };
        let freshness = Self {
            age,
            fresh_for,
            is_explicit: explicit.is_some(),
            refresh_after: if negative_ttl.is_some() { None } else { layer.terms.refresh },
            stale_while_revalidate: stale_window(control.stale_while_revalidate, layer.terms.stale),
            stale_if_error: stale_window(control.stale_if_error, layer.terms.stale_if_error),
            stale_if_unreachable: if control.allows_stale() { layer.stale_if_unreachable } else { 0 },
            has_validator: headers.contains_key(header::ETAG) || headers.contains_key(header::LAST_MODIFIED),
        };
        if freshness.is_servable() {
            return Ok(freshness);
        }
        // It cannot be served as it is, but a 304 may confirm it, or it may replace an error.
        let is_useful = freshness.has_validator || fresh_for + freshness.stale_if_error > 0;
        (is_useful && !head.status.is_server_error()).then_some(freshness).ok_or(Detail::Expired)
    }

    pub fn is_explicit(self) -> bool {
        self.is_explicit
    }

    /// Whether it may be served without validating it first.
    fn is_servable(self) -> bool {
        self.fresh_for + self.stale_while_revalidate > 0
    }

    /// The freshness that is left after the body has taken this long to arrive.
    pub fn after(mut self, elapsed: Millis) -> Self {
        self.age += elapsed;
        if self.is_explicit {
            self.fresh_for -= elapsed;
        }
        self
    }

    /// Returns `None` if the response can be served without validation. Otherwise every use must be
    /// validated, and this is the age below which the response may be served if validation fails.
    pub fn age_limit_if_validation_fails(self) -> Option<Millis> {
        if self.is_servable() {
            None
        } else if self.stale_if_error > 0 {
            Some(self.age + self.fresh_for + self.stale_if_error)
        } else {
            Some(0)
        }
    }

    /// The same times in the engine's terms.
    pub fn lifetime(self, has_variants: bool) -> Lifetime {
        let stale_if_error_end = self.fresh_for + self.stale_if_error;
        if !self.is_servable() {
            let mut lifetime = probing_lifetime(stale_if_error_end.max(RETENTION));
            lifetime.age = self.age;
            return lifetime;
        }
        let mut lifetime = Lifetime::fresh_for(self.fresh_for);
        lifetime.age = self.age;
        lifetime.refresh_at = self.refresh_after.map_or(self.fresh_for, |after| after.min(self.fresh_for));
        lifetime.stale_until = self.fresh_for + self.stale_while_revalidate;
        lifetime.stale_if_error_until = stale_if_error_end;
        if self.has_validator || has_variants {
            lifetime.kept_until = lifetime.end() + RETENTION;
        }
        if self.stale_if_unreachable > 0 {
            lifetime.kept_until = lifetime.kept_until.max(self.fresh_for + self.stale_if_unreachable);
        }
        lifetime
    }
}

/// The lifetime of an entry that sends each caller to the inner service.
///
/// The engine treats the entry as fresh throughout, so nobody waits for a load. It is also due for a
/// refresh often, so that one request finds out whether the response has become shareable.
pub(crate) fn probing_lifetime(length: Millis) -> Lifetime {
    let mut lifetime = Lifetime::fresh_for(length);
    lifetime.refresh_at = PROBE_INTERVAL;
    lifetime
}

fn initial_age(headers: &HeaderMap, arrival: Arrival) -> Millis {
    let age_field = members(headers, header::AGE).next().and_then(delta_seconds);
    let stated = age_field.unwrap_or(0) + arrival.delay;
    // A date has no fraction of a second, so the response may be up to 999 ms younger than it says.
    let apparent = date(headers, header::DATE).map_or(0, |date| arrival.at - date - 999);
    stated.max(apparent).clamp(0, TEN_YEARS)
}

fn explicit_lifetime(headers: &HeaderMap, control: &CacheControl, arrival: Arrival) -> Option<Millis> {
    if let Some(lifetime) = control.s_maxage.or(control.max_age) {
        return Some(lifetime);
    }
    if control.is_targeted || !headers.contains_key(header::EXPIRES) {
        return None;
    }
    // An invalid `Expires` means that the response has already expired.
    let Some(expires) = date(headers, header::EXPIRES) else { return Some(-TEN_YEARS) };
    let sent = date(headers, header::DATE).unwrap_or(arrival.at);
    Some(expires - sent)
}

/// A tenth of the time for which the resource had not changed, as RFC 9111 section 4.2.2 suggests.
fn heuristic_lifetime(headers: &HeaderMap, arrival: Arrival, limit: Millis) -> Option<Millis> {
    let sent = date(headers, header::DATE).unwrap_or(arrival.at);
    let unchanged_for = sent - date(headers, header::LAST_MODIFIED)?;
    Some((unchanged_for / 10).clamp(0, limit))
}
