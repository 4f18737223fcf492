//! Counters, per name.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

/// A counter that threads add to without sharing a cache line.
#[derive(Default)]
pub(crate) struct HotCounter(ThreadLocal<CachePadded<AtomicU64>>);

impl HotCounter {
    #[inline]
    pub fn increment(&self) {
        self.add(1);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        let own = self.0.get().unwrap_or_else(|| self.first_use());
        own.store(own.load(Relaxed) + amount, Relaxed);
    }

    #[cold]
    fn first_use(&self) -> &CachePadded<AtomicU64> {
        self.0.get_or_default()
    }

    fn get(&self) -> u64 {
        self.0.iter().map(|count| count.load(Relaxed)).sum()
    }
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    /// Returns the count before this one.
    pub fn increment(&self) -> u64 {
        self.0.fetch_add(1, Relaxed)
    }

    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A figure that is kept elsewhere, and filled in when the counts are read.
#[derive(Default)]
pub(crate) struct Gauge;

impl Gauge {
    fn get(&self) -> u64 {
        0
    }
}

macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident: $counter:ty,)*) => {
        #[derive(Default)]
        pub(crate) struct Counters {
            $(pub $name: $counter,)*
        }

        impl Counters {
            pub fn read(&self) -> Counts {
                Counts { $($name: self.$name.get(),)* }
            }
        }

        /// What happened under one name in this pod, since the cache was built.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
        #[non_exhaustive]
        pub struct Counts {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Counts {
            pub(crate) fn plus(self, other: &Self) -> Self {
                Self { $($name: self.$name.saturating_add(other.$name),)* }
            }

            pub(crate) fn to_list(self) -> Vec<u64> {
                vec![$(self.$name),*]
            }

            /// A list from another release may be shorter or longer.
            pub(crate) fn from_list(list: &[u64]) -> Self {
                let mut counts = list.iter().copied();
                Self { $($name: counts.next().unwrap_or(0),)* }
            }
        }
    };
}

// Pods report these as a list, so the order is part of the stored format. Add new ones at the end.
counters! {
    /// Calls answered with a fresh value from memory.
    hits: HotCounter,
    /// Calls that memory could not answer.
    misses: HotCounter,
    /// Reads of the store that found a value to serve, whichever store that is.
    redis_hits: Counter,
    /// Calls answered with a value past its lifetime.
    stale_served: HotCounter,
    /// Runs of the origin, in the background too. A batch counts once for each key.
    loads_started: HotCounter,
    /// Calls that waited for another's load, in this pod or another.
    loads_coalesced: Counter,
    /// Loads that returned an error, panicked or passed their `load_limit`.
    loads_failed: Counter,
    /// Leases that this pod got from the store.
    leases_acquired: Counter,
    /// Times that this pod wanted a lease and found it taken.
    leases_contended: Counter,
    /// Calls that stopped waiting because a time limit passed.
    timeouts: Counter,
    /// Loads that did not start because their turn did not come in time, the queue was full or the store was down.
    rejected: Counter,
    /// Calls answered uncached because the key, the value or the number of tags was past its
    /// limit, or because the value did not encode.
    uncacheable: Counter,
    /// Calls that went past the cache: it was switched off, `when` was false, the key was past its limit, or
    /// a layer passed the request through.
    bypassed: Counter,
    /// Entries that left memory to make room.
    evictions: HotCounter,
    /// Values in the store that did not decode, and were treated as misses.
    undecodable: Counter,
    /// Loaded values that were not stored because an invalidation overtook their load.
    refused_invalidated: Counter,
    /// Loaded values that were not stored because their load had lost its lease: the lease ran
    /// out, or the load's caller was not polled for that long.
    refused_lease_lost: Counter,
    /// Loaded values that were not stored because their load had passed its `load_limit`.
    refused_past_limit: Counter,
    /// Calls answered at once with a stale value from memory. They are among `stale_served` too.
    stale_hits: HotCounter,
    /// The time that all loads took together, in microseconds.
    load_micros: HotCounter,
    /// Hits that were compared with the origin's answer. Those runs of the origin are not in `loads_started`.
    verified: Counter,
    /// Entries that differed from the origin's answer, and that nothing invalidated within 3 s.
    differences: Counter,
    /// How many loads may run at present, because the origin has slowed down under them. It is 0 while there is no limit.
    concurrency_limit: Gauge,
    /// How many loads wait for their turn at present.
    loads_queued: Gauge,
}

impl Counts {
    /// Every read is one of `hits`, `stale_hits`, `misses` and `bypassed`. This is their sum.
    pub fn calls(&self) -> u64 {
        [self.stale_hits, self.misses, self.bypassed].into_iter().fold(self.hits, u64::saturating_add)
    }

    /// The share of [`calls`](Self::calls) that memory or the store answered. `None` before the first.
    pub fn hit_ratio(&self) -> Option<f64> {
        // A background refresh reads the store too, and is no call.
        let from_store = self.redis_hits.min(self.misses);
        let found = self.hits.saturating_add(self.stale_hits).saturating_add(from_store);
        (self.calls() > 0).then(|| found as f64 / self.calls() as f64)
    }
}

/// A snapshot of a cache's counters, from [`Cache::stats`](crate::Cache::stats).
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub(crate) names: BTreeMap<String, Counts>,
    pub(crate) entries: usize,
}

impl Stats {
    /// The counts of one name: all zero if it has not been used.
    pub fn of(&self, name: &str) -> Counts {
        self.names.get(name).copied().unwrap_or_default()
    }

    /// Every name that has been used, in order, with its counts.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Counts)> {
        self.names.iter().map(|(name, counts)| (name.as_str(), counts))
    }

    /// The sum over all names.
    pub fn total(&self) -> Counts {
        self.names.values().fold(Counts::default(), Counts::plus)
    }

    /// The entries in memory, including dead ones that have not been swept out yet.
    pub fn entries(&self) -> usize {
        self.entries
    }
}
