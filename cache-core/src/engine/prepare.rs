//! Runs the user's closures and codec on a load's value, to learn whether and how it is to be stored.

use std::any::Any;

use super::inputs::{Inputs, Late};
use super::request::{Options, Request};
use crate::remote::add_checksum;
use crate::time::{Lifetime, millis};
use crate::value::{CodecError, Kind, MAX_VALUE_BYTES};

/// What the user's options and codec make of a value.
pub(super) struct Prepared {
    pub verdict: Verdict,
    pub late: Late,
}

pub(super) enum Verdict {
    Storable(Storable),
    /// The origin has answered, but its value may not be kept.
    Unstorable,
    /// The value is an `Err` that the attribute could not see.
    Failed,
}

pub(super) struct Storable {
    pub lifetime: Lifetime,
    pub weight: usize,
    /// Empty unless it goes to the store.
    pub bytes: Vec<u8>,
}

/// The value is encoded only if its load has a lease.
pub(super) fn prepare(request: &Request, value: &dyn Any, mut inputs: Inputs, is_leased: bool) -> Prepared {
    if let Some(tags_with) = &request.options.tags_with {
        inputs.add_tags(tags_with.call(value).digests());
    }
    let late = inputs.finish(&request.id, request.tags.digests());
    Prepared { verdict: judge(request, value, &late, is_leased), late }
}

fn judge(request: &Request, value: &dyn Any, late: &Late, is_leased: bool) -> Verdict {
    let kind = request.options.value.kind_of(value);
    if kind == Kind::Err {
        return Verdict::Failed;
    }
    let Some(lifetime) = lifetime(request, value, &kind) else { return Verdict::Unstorable };
    let measured = match late.dependencies {
        Ok(_) => measure(request, value, is_leased),
        Err(cause) => Err(cause),
    };
    match measured {
        Ok((weight, bytes)) => Verdict::Storable(Storable { lifetime, weight, bytes }),
        Err(cause) => {
            request.name().note_uncacheable(cause);
            Verdict::Unstorable
        }
    }
}

fn lifetime(request: &Request, value: &dyn Any, kind: &Kind) -> Option<Lifetime> {
    let Request { options, policy, id, .. } = request;
    if options.store_if.as_ref().is_some_and(|store_if| !store_if.call(value)) {
        return None;
    }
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

/// Returns the value's weight and the bytes for the store, or why it cannot be cached.
fn measure(request: &Request, value: &dyn Any, is_leased: bool) -> Result<(usize, Vec<u8>), &'static str> {
    const DOES_NOT_ENCODE: &str = "the value does not encode";
    let options = &request.options;
    let encode = || match options.value.encode(value) {
        Ok(bytes) if bytes.len() <= MAX_VALUE_BYTES => Ok(bytes),
        Ok(_) => Err("the value is larger than 16 MiB"),
        Err(_) => Err(DOES_NOT_ENCODE),
    };
    if is_leased {
        let mut bytes = encode()?;
        let weight = weigh(options, value, Some(bytes.len())).unwrap_or(bytes.len());
        add_checksum(&mut bytes);
        return Ok((weight, bytes));
    }
    let weight = weigh(options, value, None).map_err(|_| DOES_NOT_ENCODE)?;
    // The limit also holds without a store, so that adding one does not change what is cached.
    if weight > MAX_VALUE_BYTES && request.variant.field.is_some() {
        encode()?;
    }
    Ok((weight, Vec::new()))
}

/// About how many bytes of memory the value holds.
pub(super) fn weigh(options: &Options, value: &dyn Any, encoded_length: Option<usize>) -> Result<usize, CodecError> {
    match &options.weigh {
        Some(weigh) => Ok(weigh.call(value)),
        None => options.value.weigh(value, encoded_length),
    }
}
