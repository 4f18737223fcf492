//! How a flight ends.

use std::sync::Arc;

use crate::local::{Entry, Reason};
use crate::time::Millis;
use crate::value::Failure;

pub(crate) enum Outcome {
    /// The store had this value.
    Found(Arc<Entry>),
    /// The store did not answer, and memory has this value, which may have missed an invalidation.
    Unconfirmed(Arc<Entry>),
    /// A load gave this value, and it was stored.
    Stored(Arc<Entry>),
    /// A load gave this value, which is only for the callers that waited.
    Unstored(Arc<Entry>, Reason),
    /// The load failed or could not start. An old value may stand in.
    Failed(Failure),
    /// The origin says that the thing is gone, so no old value may stand in.
    Gone(Failure),
    /// A background load is not needed, because another pod runs one.
    LeftToAnotherPod,
    /// A background load is not allowed for this long, because earlier ones failed.
    BackedOff(Millis),
    /// The load passed its `load_limit`.
    PastLimit,
    /// Those who had to take the next step were not polled for a whole lease.
    Unattended,
    /// Those who had to take the next step have left.
    Abandoned,
}
