//! Copies the counters to the `metrics` facade.
//!
//! A thread publishes totals, so a hit pays nothing and a late recorder misses no count.

use std::collections::BTreeMap;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use metrics::{Histogram, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::sources::{CacheSource, NameSource};
use super::stats::Counts;
use super::totals::{INVALIDATIONS, STORE_ERRORS};

const INTERVAL: Duration = Duration::from_millis(250);

static WATCHED: Mutex<Watched> = Mutex::new(Watched { engines: Vec::new(), names: Vec::new(), ended: BTreeMap::new() });

/// Every cache in the process. Series have no label for the cache, so they hold sums.
struct Watched {
    engines: Vec<Weak<dyn CacheSource>>,
    names: Vec<Arc<dyn NameSource>>,
    /// The counts of dropped caches, which keep totals from falling.
    ended: BTreeMap<Arc<str>, Counts>,
}

pub(crate) fn watch_cache(cache: Weak<dyn CacheSource>) {
    static PUBLISHER: Once = Once::new();
    WATCHED.lock().engines.push(cache);
    PUBLISHER.call_once(|| {
        let publisher = std::thread::Builder::new().name("cache-metrics".into()).spawn(|| {
            loop {
                publish_metrics();
                std::thread::sleep(INTERVAL);
            }
        });
        if let Err(error) = publisher {
            tracing::error!(%error, "the thread that publishes the cache's metrics did not start");
        }
    });
}

pub(crate) fn watch_name(name: Arc<dyn NameSource>) {
    WATCHED.lock().names.push(name);
}

/// Brings the `metrics` recorder up to date with every cache in the process.
///
/// A thread does this every 250 ms. Call it where a reading must be exact: in a test, or before a
/// short program exits.
pub fn publish_metrics() {
    // Or an older reading could overwrite a newer one.
    static PUBLISHING: Mutex<()> = Mutex::new(());
    let _publishing = PUBLISHING.lock();
    let (engines, names, mut totals) = {
        let Watched { engines, names, ended } = &mut *WATCHED.lock();
        for name in names.extract_if(.., |name| Arc::strong_count(name) == 1) {
            add(ended, &*name);
        }
        engines.retain(|engine| engine.strong_count() > 0);
        (engines.clone(), names.clone(), ended.clone())
    };
    for name in &names {
        add(&mut totals, &**name);
        name.attach_to_recorder();
    }
    totals.iter().for_each(|(name, counts)| publish_counts(name, counts));
    publish_shared(&Vec::from_iter(engines.iter().filter_map(Weak::upgrade)));
}

fn add(totals: &mut BTreeMap<Arc<str>, Counts>, name: &dyn NameSource) {
    let total = totals.entry(Arc::clone(name.name())).or_default();
    *total = total.plus(&name.counts());
}

fn publish_counts(name: &Arc<str>, counts: &Counts) {
    describe_counter!("cache_hits_total", "Reads that found a value to serve, by tier");
    for (tier, count) in [("memory", counts.hits), ("redis", counts.redis_hits)] {
        counter!("cache_hits_total", "name" => Arc::clone(name), "tier" => tier).absolute(count);
    }
    describe_counter!("cache_commits_refused_total", "Loaded values that were not stored, by cause");
    for (cause, count) in [
        ("invalidated", counts.refused_invalidated),
        ("lease_lost", counts.refused_lease_lost),
        ("past_limit", counts.refused_past_limit),
    ] {
        counter!("cache_commits_refused_total", "name" => Arc::clone(name), "cause" => cause).absolute(count);
    }
    for (series, count, description) in [
        ("cache_misses_total", counts.misses, "Calls that memory could not answer"),
        ("cache_stale_served_total", counts.stale_served, "Calls answered with a value past its lifetime"),
        ("cache_load_started_total", counts.loads_started, "Runs of the origin"),
        ("cache_load_coalesced_total", counts.loads_coalesced, "Calls that waited for another's load"),
        ("cache_load_failed_total", counts.loads_failed, "Loads that failed, panicked or passed their limit"),
        ("cache_timeouts_total", counts.timeouts, "Calls that stopped waiting at a time limit"),
        ("cache_rejected_total", counts.rejected, "Loads refused for a full queue or an outage"),
        ("cache_bypassed_total", counts.bypassed, "Calls answered uncached while switched off"),
        ("cache_uncacheable_total", counts.uncacheable, "Calls answered uncached for a key or value past a limit"),
        ("cache_undecodable_total", counts.undecodable, "Values in Redis that did not decode"),
        ("cache_evictions_total", counts.evictions, "Entries that left memory to make room"),
        ("redis_lock_acquired_total", counts.leases_acquired, "Leases that this pod got"),
        ("redis_lock_contended_total", counts.leases_contended, "Times that this pod found a lease taken"),
    ] {
        describe_counter!(series, description);
        counter!(series, "name" => Arc::clone(name)).absolute(count);
    }
}

fn publish_shared(engines: &[Arc<dyn CacheSource>]) {
    describe_histogram!(LOAD_TIME, Unit::Seconds, "How long the origin took");
    describe_histogram!(WAIT_TIME, Unit::Seconds, "How long this pod waited for another's load");
    describe_counter!("cache_invalidations_total", "Invalidations and marks that this pod asked for");
    for (kind, count) in [
        ("key", &INVALIDATIONS.key),
        ("tag", &INVALIDATIONS.tag),
        ("name", &INVALIDATIONS.name),
        ("namespace", &INVALIDATIONS.namespace),
    ] {
        counter!("cache_invalidations_total", "kind" => kind).absolute(count.get());
    }
    describe_counter!("redis_errors_total", "Calls to Redis that got no answer");
    for (outcome, count) in
        [("not_sent", &STORE_ERRORS.not_sent), ("no_reply", &STORE_ERRORS.no_reply), ("refused", &STORE_ERRORS.refused)]
    {
        counter!("redis_errors_total", "outcome" => outcome).absolute(count.get());
    }
    describe_gauge!("cache_entries", "Entries in memory");
    gauge!("cache_entries").set(engines.iter().map(|engine| engine.entries()).sum::<usize>() as f64);
    describe_gauge!("redis_breaker_open", "Redis primaries whose circuit breaker is open");
    let open: usize = engines.iter().map(|engine| engine.open_breakers()).sum();
    gauge!("redis_breaker_open").set(open as f64);
}

const LOAD_TIME: &str = "cache_load_duration_seconds";
const WAIT_TIME: &str = "redis_lock_wait_seconds";

pub(crate) struct Timings(RwLock<Histograms>);

struct Histograms {
    load: Histogram,
    wait: Histogram,
}

impl Histograms {
    fn of(name: &Arc<str>) -> Self {
        let [load, wait] = [LOAD_TIME, WAIT_TIME].map(|series| histogram!(series, "name" => Arc::clone(name)));
        Self { load, wait }
    }
}

impl Timings {
    pub fn of(name: &Arc<str>) -> Self {
        Self(RwLock::new(Histograms::of(name)))
    }

    /// Takes new histograms from the recorder that is installed now.
    pub fn attach(&self, name: &Arc<str>) {
        let histograms = Histograms::of(name);
        *self.0.write() = histograms;
    }

    pub fn record_load(&self, began: Instant) {
        self.0.read().load.record(began.elapsed());
    }

    pub fn record_wait(&self, began: Instant) {
        self.0.read().wait.record(began.elapsed());
    }
}
