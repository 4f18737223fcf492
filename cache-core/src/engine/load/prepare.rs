//! Runs the user's closures and codec on a load's value, to learn whether and how it is to be stored.

use std::any::Any;

use crate::engine::request::description::Request;
use crate::engine::request::lifetime;
use crate::engine::tags::inputs::{Inputs, Late, UNKNOWN_READS, UNWATCHED};
use crate::local::Reason;
use crate::remote::payload;
use crate::time::Lifetime;
use crate::value::{Encoded, Kind, MAX_VALUE_BYTES, check_reads_back};

/// What the user's options and codec make of a value.
pub(crate) struct Prepared {
    pub decision: Decision,
    pub late: Late,
}

pub(crate) enum Decision {
    Storable(Storable),
    /// The origin has answered, but its value may not be kept.
    Unstorable(Reason),
    /// The value is an `Err` that the attribute could not see.
    Failed,
}

pub(crate) struct Storable {
    pub lifetime: Lifetime,
    pub weight: usize,
    /// `None` keeps it in the pod.
    pub encoded: Option<Encoded>,
}

/// The value is encoded only if its load has a lease.
pub(crate) fn prepare(request: &Request, value: &dyn Any, mut inputs: Option<Inputs>, is_leased: bool) -> Prepared {
    if let Some(tags_with) = &request.options.tags_with {
        inputs.get_or_insert_default().add_completed(request.complete(tags_with.call(value)).as_ref());
    }
    let late = inputs.map_or_else(Late::none, |inputs| inputs.finish(request));
    Prepared { decision: decide(request, value, &late, is_leased), late }
}

fn decide(request: &Request, value: &dyn Any, late: &Late, is_leased: bool) -> Decision {
    let kind = request.options.value.kind_of(value);
    if kind == Kind::Err {
        return Decision::Failed;
    }
    if request.options.store_if.as_ref().is_some_and(|store_if| !store_if.call(value)) {
        return Decision::Unstorable("store-if");
    }
    if request.has_outdated_catalogs() {
        return Decision::Unstorable("overtaken");
    }
    let Some(lifetime) = lifetime::of_loaded(request, value, &kind) else { return Decision::Unstorable("no-lifetime") };
    let measured = match late.dependencies {
        Ok(_) => measure(request, value, is_leased),
        Err(UNWATCHED) => return Decision::Unstorable("unwatched"),
        Err(UNKNOWN_READS) => return Decision::Unstorable("unknown-reads"),
        Err(cause) if late.is_private => {
            request.name().note_uncacheable(cause);
            return Decision::Unstorable("not-in-key");
        }
        Err(cause) => Err(cause),
    };
    match measured {
        Ok((weight, encoded)) => Decision::Storable(Storable { lifetime, weight, encoded }),
        Err(cause) => {
            request.name().note_uncacheable(cause);
            Decision::Unstorable("past-limit")
        }
    }
}

/// Returns the value's weight and the bytes for the store, or why it cannot be cached.
fn measure(request: &Request, value: &dyn Any, is_leased: bool) -> Result<(usize, Option<Encoded>), &'static str> {
    const DOES_NOT_ENCODE: &str = "the value does not encode";
    let options = &request.options;
    let encode = || match options.value.encode(value) {
        Ok(encoded) if encoded.bytes.len() <= MAX_VALUE_BYTES => Ok(encoded),
        Ok(_) => Err("the value is larger than 16 MiB"),
        Err(_) => Err(DOES_NOT_ENCODE),
    };
    if is_leased {
        let mut encoded = encode()?;
        let length = encoded.bytes.len();
        let weight = options.weigh(value, Some(length)).unwrap_or(length);
        let is_readable = check_readable(request, value, &encoded.bytes);
        encoded.bytes = payload::pack(encoded.bytes);
        return Ok((weight, is_readable.then_some(encoded)));
    }
    let weight = options.weigh(value, None).map_err(|_| DOES_NOT_ENCODE)?;
    // The limit also holds without a store, so that adding one does not change what is cached.
    if weight > MAX_VALUE_BYTES && request.variant.label.is_some() {
        encode()?;
    }
    Ok((weight, None))
}

/// Says whether another pod would get the same value. If not, the user is told why.
fn check_readable(request: &Request, value: &dyn Any, bytes: &[u8]) -> bool {
    let options = &request.options;
    let checked = check_reads_back(&options.value, &request.variant.outline, options.compare.as_ref(), value, bytes);
    checked.inspect_err(|cause| request.name().advise(&format!("a value stays in this pod: {cause}"))).is_ok()
}
