//! What the `metrics` feature adds. Without it, these calls do nothing.

#[cfg(feature = "metrics")]
mod facade;

#[cfg(feature = "metrics")]
pub use self::facade::publish_metrics;
#[cfg(feature = "metrics")]
pub(crate) use self::facade::{Timings, watch_engine, watch_name};
#[cfg(not(feature = "metrics"))]
pub(crate) use self::silent::{Timings, watch_engine, watch_name};
use crate::l2::{Outage, OutageKind};
use crate::notice::Notice;
use crate::stats::Counter;

type ByOutcome<const N: usize> = [(&'static str, Counter); N];

static INVALIDATIONS: ByOutcome<4> =
    [("key", Counter::new()), ("tag", Counter::new()), ("name", Counter::new()), ("namespace", Counter::new())];

static REDIS_ERRORS: ByOutcome<3> =
    [("not_sent", Counter::new()), ("no_reply", Counter::new()), ("refused", Counter::new())];

pub(crate) fn count_invalidation(notice: &Notice) {
    let [key, tag, name, namespace] = &INVALIDATIONS;
    let (_, counter) = match notice {
        Notice::Key(..) => key,
        Notice::Tag(..) => tag,
        Notice::Name(_) => name,
        Notice::Namespace => namespace,
    };
    counter.increment();
}

pub(crate) fn count_redis_error(outage: &Outage) {
    let [not_sent, no_reply, refused] = &REDIS_ERRORS;
    let (_, counter) = match outage.kind {
        OutageKind::NotSent => not_sent,
        OutageKind::NoReply => no_reply,
        OutageKind::Refused => refused,
    };
    counter.increment();
}

#[cfg(not(feature = "metrics"))]
mod silent {
    use std::sync::Arc;

    use tokio::time::Instant;

    use crate::engine::Engine;
    use crate::names::Name;

    pub(crate) struct Timings;

    impl Timings {
        pub fn of(_: &Arc<str>) -> Self {
            Self
        }

        pub fn record_load(&self, _: Instant) {}

        pub fn record_wait(&self, _: Instant) {}
    }

    pub(crate) fn watch_engine(_: &Arc<Engine>) {}

    pub(crate) fn watch_name(_: &Arc<Name>) {}
}
