//! The series that the cache reports, apart from any release of the facade.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::observe::sources::CacheSource;
use crate::observe::stats::Counts;
use crate::observe::totals::{INVALIDATION_KINDS, STORE_ERROR_KINDS, Totals};

pub(super) const LOAD_TIME: &str = "cache_load_duration_seconds";
pub(super) const WAIT_TIME: &str = "redis_lock_wait_seconds";

/// With their descriptions.
pub(super) const HISTOGRAMS: [(&str, &str); 2] =
    [(LOAD_TIME, "How long the origin took"), (WAIT_TIME, "How long this pod waited for another's load")];

pub(super) type Labels = Vec<(&'static str, Arc<str>)>;

/// The present state of one series.
pub(super) struct Reading {
    pub series: &'static str,
    pub description: &'static str,
    pub labels: Labels,
    pub value: Value,
}

#[derive(Clone, Copy)]
pub(super) enum Value {
    /// A counter, since the process began.
    Total(u64),
    Gauge(usize),
    Seconds(f64),
}

impl Reading {
    fn new(series: &'static str, description: &'static str, value: Value) -> Self {
        Self { series, description, labels: Labels::new(), value }
    }

    fn labelled(mut self, label: &'static str, value: impl Into<Arc<str>>) -> Self {
        self.labels.push((label, value.into()));
        self
    }
}

pub(super) fn of_name(name: &Arc<str>, counts: &Counts) -> Vec<Reading> {
    let counter = |series, count, description| {
        Reading::new(series, description, Value::Total(count)).labelled("name", Arc::clone(name))
    };
    let hits = [("memory", counts.hits), ("redis", counts.redis_hits)].map(|(tier, count)| {
        counter("cache_hits_total", count, "Reads that found a value to serve, by tier").labelled("tier", tier)
    });
    let refusals = [
        ("invalidated", counts.refused_invalidated),
        ("lease_lost", counts.refused_lease_lost),
        ("past_limit", counts.refused_past_limit),
    ];
    let refusals = refusals.map(|(cause, count)| {
        counter("cache_commits_refused_total", count, "Loaded values that were not stored, by cause")
            .labelled("cause", cause)
    });
    let others = [
        ("cache_misses_total", counts.misses, "Calls that memory could not answer"),
        ("cache_stale_served_total", counts.stale_served, "Calls answered with a value past its lifetime"),
        ("cache_load_started_total", counts.loads_started, "Runs of the origin"),
        ("cache_load_coalesced_total", counts.loads_coalesced, "Calls that waited for another's load"),
        ("cache_load_failed_total", counts.loads_failed, "Loads that failed, panicked or passed their limit"),
        ("cache_timeouts_total", counts.timeouts, "Calls that stopped waiting at a time limit"),
        ("cache_rejected_total", counts.rejected, "Loads refused for an overload or an outage"),
        ("cache_bypassed_total", counts.bypassed, "Calls that went past the cache"),
        ("cache_calls_total", counts.calls(), "Reads, however they were answered"),
        ("cache_stale_hits_total", counts.stale_hits, "Calls answered at once with a stale value from memory"),
        ("cache_verified_total", counts.verified, "Hits that were compared with the origin's answer"),
        ("cache_differences_total", counts.differences, "Entries that differed from the origin, and were dropped"),
        ("cache_uncacheable_total", counts.uncacheable, "Calls answered uncached for a key or value past a limit"),
        ("cache_undecodable_total", counts.undecodable, "Values in Redis that did not decode"),
        ("cache_evictions_total", counts.evictions, "Entries that left memory to make room"),
        ("redis_lock_acquired_total", counts.leases_acquired, "Leases that this pod got"),
        ("redis_lock_contended_total", counts.leases_contended, "Times that this pod found a lease taken"),
    ];
    let others = others.map(|(series, count, description)| counter(series, count, description));
    let gauges = [
        (
            "cache_concurrency_limit",
            counts.concurrency_limit,
            "Loads that may run while the origin is overloaded, or 0",
        ),
        ("cache_loads_queued", counts.loads_queued, "Loads that wait for their turn"),
    ];
    let gauges = gauges.map(|(series, count, description)| {
        Reading::new(series, description, Value::Gauge(count as usize)).labelled("name", Arc::clone(name))
    });
    hits.into_iter().chain(refusals).chain(others).chain(gauges).collect()
}

pub(super) fn of_process(caches: &[Arc<dyn CacheSource>], totals: &Totals) -> Vec<Reading> {
    let invalidations = INVALIDATION_KINDS.into_iter().zip(&totals.invalidations).map(|(kind, count)| {
        let description = "Invalidations and marks that this pod asked for";
        Reading::new("cache_invalidations_total", description, Value::Total(count.get())).labelled("kind", kind)
    });
    let errors = STORE_ERROR_KINDS.into_iter().zip(&totals.store_errors).map(|(outcome, count)| {
        let description = "Calls to Redis that got no answer";
        Reading::new("redis_errors_total", description, Value::Total(count.get())).labelled("outcome", outcome)
    });
    let mut by_name = BTreeMap::<_, u64>::new();
    for pod in totals.slow_pods.all() {
        *by_name.entry(pod.name).or_default() += pod.writes;
    }
    let delays = by_name.into_iter().map(|(name, writes)| {
        let description = "This pod's writes that had to wait for a slow pod, by that pod's name";
        Reading::new("cache_writes_delayed_total", description, Value::Total(writes)).labelled("slow_pod", name)
    });

    let entries = caches.iter().map(|cache| cache.entries()).sum();
    let open_breakers = caches.iter().map(|cache| cache.open_breakers()).sum();
    let lag = caches.iter().filter_map(|cache| cache.lag()).max().unwrap_or_default().as_secs_f64();
    let problems = caches.iter().filter_map(|cache| cache.feed_problem()).count();
    let gauges = [
        ("cache_entries", "Entries in memory", Value::Gauge(entries)),
        ("redis_breaker_open", "Redis primaries whose circuit breaker is open", Value::Gauge(open_breakers)),
        ("cache_follow_lag_seconds", "How far this pod may be behind a followed database", Value::Seconds(lag)),
        (
            "cache_follow_problems",
            "Caches whose followed database does not log its writes properly",
            Value::Gauge(problems),
        ),
    ];
    let gauges = gauges.map(|(series, description, value)| Reading::new(series, description, value));
    invalidations.chain(errors).chain(delays).chain(gauges).collect()
}
