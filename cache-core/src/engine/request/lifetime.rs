//! How long a value lives in this pod.

use std::any::Any;

use super::description::Request;
use crate::key::Digest;
use crate::time::{Lifetime, Millis, Policy, millis};
use crate::value::Kind;

/// A `ttl_with` that counts down to a moment often does so in whole seconds.
const COUNTDOWN_TOLERANCE: Millis = 1_500;

/// For a value that a load has just given. `None` if it is not to be stored.
pub(crate) fn of_loaded(request: &Request, value: &dyn Any, kind: &Kind) -> Option<Lifetime> {
    let Request { options, policy, id, .. } = request;
    let lifetime = if let Some(lifetime) = &options.lifetime {
        lifetime.call(value)
    } else if let Some(ttl) = policy.negative_ttl.filter(|_| *kind == Kind::None) {
        Lifetime::exactly(ttl)
    } else if let Some(ttl_with) = &options.ttl_with {
        let ttl = Some(millis(ttl_with.call(value))).filter(|ttl| *ttl > 0)?;
        policy.lifetime(ttl, &id.digest)
    } else {
        policy.lifetime(policy.ttl, &id.digest)
    };
    (lifetime.end() > 0).then_some(lifetime)
}

/// For a value that brings its own lifetime, as a response does. A reader cannot work that out again, so it is told
/// which durations went into it.
pub(crate) fn terms_to_store(request: &Request) -> Option<u64> {
    let Policy { ttl, jitter, stale, stale_if_error, negative_ttl, .. } = request.policy;
    let bytes = || [ttl, jitter, stale, stale_if_error, negative_ttl.unwrap_or(-1)].map(Millis::to_le_bytes);
    request.options.lifetime.is_some().then(|| Digest::of(&[bytes().as_flattened()]).as_number())
}

/// What remains for a value from the store. Its writer may have had longer durations, and then this pod's apply.
pub(crate) fn of_stored(request: &Request, value: &dyn Any, stored: Lifetime, terms: Option<u64>) -> Lifetime {
    let Request { options, policy, id, .. } = request;
    let under_policy = |ttl| {
        // The writer may have drawn any jitter, but a key's own is the same for all.
        let jitter = if policy.random_jitter { policy.jitter } else { policy.jitter_for(&id.digest) };
        policy.lifetime_with_jitter(ttl, jitter)
    };
    let own = if options.lifetime.is_some() {
        if terms.is_none() || terms == terms_to_store(request) {
            return stored;
        }
        under_policy(policy.negative_ttl.map_or(policy.ttl, |ttl| ttl.min(policy.ttl)))
    } else if let Some(ttl) = policy.negative_ttl.filter(|_| options.value.kind_of(value) == Kind::None) {
        Lifetime::exactly(ttl)
    } else if let Some(ttl_with) = &options.ttl_with {
        let ttl = millis(ttl_with.call(value));
        // For a token that ends at a fixed time, the closure gives what is left, and not the whole lifetime.
        let counts_down =
            (-COUNTDOWN_TOLERANCE..=policy.jitter + COUNTDOWN_TOLERANCE).contains(&(stored.fresh.max(0) - ttl));
        under_policy(if counts_down { ttl - stored.born } else { ttl })
    } else {
        under_policy(policy.ttl)
    };
    stored.within(own)
}
