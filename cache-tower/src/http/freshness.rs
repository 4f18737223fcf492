//! Whether a response may be stored, and for how long: RFC 9111 sections 3 and 4.2.

use cache_core::raw::{Lifetime, Millis, Terms};
use http::header::{self, HeaderMap};
use http::{StatusCode, response};

use super::date::date;
use crate::shared::control::{Control, seconds};
use crate::shared::fields::members;
use crate::shared::stored::marker_lifetime;
use crate::shared::time::TEN_YEARS;

/// How long past its windows a response is kept for its validators or its `Vary`.
const KEPT: Millis = 5 * 60 * 1000;

/// What the layer adds to a response's own directives.
pub(super) struct Rules {
    pub terms: Terms,
    /// The layer's lifetime for this response, with its jitter.
    pub ttl: Option<Millis>,
    pub overrides: bool,
    pub is_for_one_user: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Arrival {
    /// On the wall clock.
    pub at: Millis,
    /// Since the request was sent.
    pub delay: Millis,
}

#[derive(Clone, Copy)]
pub(super) struct Freshness {
    age: Millis,
    /// How much longer it is fresh.
    left: Millis,
    /// Whether the response gave the lifetime, which then counts from its birth, not its arrival.
    pub is_explicit: bool,
    refresh: Option<Millis>,
    stale: Millis,
    if_error: Millis,
    has_validator: bool,
}

pub(super) fn is_cacheable_by_default(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501)
}

fn may_store(head: &response::Parts, control: &Control, rules: &Rules) -> bool {
    // Partial, or about one request's preconditions, size, rate or network.
    let is_answer = !matches!(head.status.as_u16(), ..200 | 206 | 304 | 412 | 416 | 428 | 429 | 431 | 511);
    let is_allowed = if control.must_understand { head.status.canonical_reason().is_some() } else { !control.no_store };
    is_answer
        && is_allowed
        && (rules.is_for_one_user || !control.private)
        && !head.headers.contains_key(header::SET_COOKIE)
}

fn initial_age(headers: &HeaderMap, arrival: Arrival) -> Millis {
    let stated = members(headers, header::AGE).next().and_then(seconds).map_or(0, |age| age + arrival.delay);
    // A date drops the fraction of its second.
    let apparent = date(headers, header::DATE).map_or(0, |date| arrival.at - date - 999);
    stated.max(apparent).clamp(0, TEN_YEARS)
}

fn explicit_lifetime(headers: &HeaderMap, control: &Control, arrival: Arrival) -> Option<Millis> {
    let until_expires = || {
        let sent = date(headers, header::DATE).unwrap_or(arrival.at);
        date(headers, header::EXPIRES).map_or(-TEN_YEARS, |expires| expires - sent)
    };
    control.s_maxage.or(control.max_age).or_else(|| headers.contains_key(header::EXPIRES).then(until_expires))
}

impl Freshness {
    /// `None` if the response may not be stored, or would be of no use.
    pub fn of(head: &response::Parts, control: &Control, rules: &Rules, arrival: Arrival) -> Option<Self> {
        let (headers, terms, is_default) = (&head.headers, &rules.terms, is_cacheable_by_default(head.status));
        may_store(head, control, rules).then_some(())?;
        let age = initial_age(headers, arrival);
        let explicit = explicit_lifetime(headers, control, arrival).filter(|_| !(rules.overrides && is_default));
        let negative = terms.negative_ttl.filter(|_| explicit.is_none() && matches!(head.status.as_u16(), 404 | 410));
        let left = match explicit {
            _ if control.no_cache && (is_default || explicit.is_some()) => 0,
            Some(lifetime) => (lifetime - age).clamp(-TEN_YEARS, TEN_YEARS),
            None => negative.or(rules.ttl).filter(|_| is_default)?,
        };

        let window = |own: Option<Millis>, layers: Millis| match own {
            _ if control.no_cache || control.must_revalidate => 0,
            Some(own) => own.min(TEN_YEARS),
            None if control.s_maxage.is_some() || negative.is_some() => 0,
            None => layers,
        };
        let freshness = Self {
            age,
            left,
            is_explicit: explicit.is_some(),
            refresh: terms.refresh.filter(|_| negative.is_none()),
            stale: window(control.stale_while_revalidate, terms.stale),
            if_error: window(control.stale_if_error, terms.stale_if_error),
            has_validator: headers.contains_key(header::ETAG) || headers.contains_key(header::LAST_MODIFIED),
        };
        let can_be_validated = freshness.has_validator || left + freshness.if_error > 0;
        (freshness.is_servable() || (can_be_validated && !head.status.is_server_error())).then_some(freshness)
    }

    fn is_servable(self) -> bool {
        self.left + self.stale > 0
    }

    /// After its body has taken this long.
    pub fn later(self, by: Millis) -> Self {
        Self { age: self.age + by, left: self.left - if self.is_explicit { by } else { 0 }, ..self }
    }

    /// If every use must be validated: the age below which it may stand in for an error.
    pub fn validated(self) -> Option<Millis> {
        (!self.is_servable()).then(|| if self.if_error > 0 { self.age + self.left + self.if_error } else { 0 })
    }

    pub fn lifetime(self, varies: bool) -> Lifetime {
        let if_error = self.left + self.if_error;
        if !self.is_servable() {
            let mut lifetime = marker_lifetime(if_error.max(KEPT));
            lifetime.age = self.age;
            return lifetime;
        }
        let mut lifetime = Lifetime::fresh_for(self.left);
        lifetime.age = self.age;
        lifetime.refresh = self.refresh.map_or(self.left, |after| after.min(self.left));
        lifetime.stale = self.left + self.stale;
        lifetime.stale_if_error = if_error;
        if self.has_validator || varies {
            lifetime.kept = lifetime.end() + KEPT;
        }
        lifetime
    }
}
