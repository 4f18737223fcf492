//! The races between a hit, an admission, an eviction and an invalidation, on the real engine.
//!
//! shuttle runs each test under thousands of schedules. It switches threads at every lock, and at every step on the log
//! or on an entry's status. So an interleaving that needs luck on real threads comes up soon.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::thread;

use super::{
    Answer, Engine, Miss, OnOutage, Options, Parts, Permits, Request, Settings, add_late_tags, begin_read, hit,
    new_request,
};
use crate::control::agent::Introduction;
use crate::invalidation::{Tags, Trust, digest_of};
use crate::key::{CacheKey, KeyWriter};
use crate::local::{Entry, Identity, Size};
use crate::remote::{Effect, Notice};
use crate::runtime::scheduler::explore;
use crate::runtime::{Driver, preemption_point};
use crate::time::Policy;
use crate::value::{Sharing, ValueType, typed};

const SCHEDULES: usize = 2_000;

/// The log forgets this soon, and has as few stripes, so a few unrelated invalidations reach every case.
const ENTRIES_AND_REACH: u64 = 2;

/// An entry that has been read this often is in its thread's table of hot entries.
const READS_TO_BE_HOT: usize = 6;

const OWN_KEY: u8 = 0;

/// One row of a database, and its cache.
struct Row {
    engine: Arc<Engine>,
    identity: Identity,
    version: AtomicU64,
    /// The newest version whose invalidation has returned.
    invalidated: AtomicU64,
    loads: AtomicU64,
    late_tags: usize,
}

#[derive(Clone, Copy)]
enum Target {
    Key,
    Tag,
    Name,
    LateTag,
}

impl Row {
    fn new(late_tags: usize) -> Arc<Self> {
        let settings = Settings {
            on_removal: None,
            driver: Driver::Caller,
            limits: Size { entries: ENTRIES_AND_REACH, bytes: u64::MAX },
            log_reach: ENTRIES_AND_REACH,
            trust: Trust::complete(),
            permits: Permits::new(None, 0, false),
            max_background_loads: 0,
            on_outage: OnOutage::Bypass,
            confirm: Default::default(),
            inherits: None,
            release: None,
            declared_code: || unreachable!("nothing comes from a store"),
            introduction: Introduction {
                namespace: String::new(),
                pod_name: String::new(),
                is_operator: false,
                declared_names: Vec::new,
                declared_tags: Vec::new,
                declared_templates: Vec::new,
            },
        };
        Arc::new(Self {
            engine: Engine::new(settings, |_| None),
            identity: Identity::named("row"),
            version: AtomicU64::new(0),
            invalidated: AtomicU64::new(0),
            loads: AtomicU64::new(0),
            late_tags,
        })
    }

    fn request(&self, miss: Miss) -> Arc<Request> {
        let parts = Parts {
            policy: Policy::new(Duration::from_secs(3600)).stale(Duration::from_secs(3600)).sync(),
            tags: Tags::default().with("tag"),
            options: Options::new(ValueType::opaque::<u64>(), Sharing::<()>::opaque().erased),
            make_entry: Entry::of_boxed::<u64>,
        };
        new_request(miss, &self.identity, parts)
    }

    fn read(&self) {
        self.read_key(OWN_KEY);
    }

    /// Every key has the row's version as its value, and the same tags.
    fn read_key(&self, key: u8) {
        let oldest_allowed = self.invalidated.load(SeqCst);
        let found = hit::lookup(&self.engine, &self.identity, |writer: &mut KeyWriter| key.write_key(writer));
        let version = found.unwrap_or_else(|miss| block_on(self.load(miss)));
        assert!(version >= oldest_allowed, "got version {version} after version {oldest_allowed} was invalidated");
    }

    async fn load(&self, miss: Miss) -> u64 {
        let answer = match begin_read(self.request(miss)).await {
            Err(answer) => answer,
            Ok(mut run) => {
                let mut origin = |_: &mut Context<'_>| {
                    for tag in 0..self.late_tags {
                        add_late_tags(|| Tags::default().with(tag.to_string()));
                    }
                    Poll::Ready(())
                };
                assert!(poll_fn(|context| run.poll(context, &mut origin)).await.is_none());
                self.loads.fetch_add(1, SeqCst);
                let version = self.version.load(SeqCst);
                preemption_point();
                run.succeed(Box::new(version)).await
            }
        };
        let Answer::Entry(entry, _) = answer else { panic!("the origin does not fail") };
        *typed(entry.value())
    }

    fn notice(&self, target: Target, effect: Effect) -> Notice {
        let own_key = || Miss::of(&self.engine, &self.identity, |writer| OWN_KEY.write_key(writer));
        match target {
            Target::Key => self.request(own_key()).notice(effect),
            Target::Tag => Notice::Tag(digest_of("tag"), effect),
            Target::LateTag => Notice::Tag(digest_of("0"), effect),
            Target::Name => Notice::Name("row".into(), effect),
        }
    }

    fn write(&self, target: Target) {
        let version = self.version.fetch_add(1, SeqCst) + 1;
        self.engine.invalidate_here(&self.notice(target, Effect::Remove));
        self.invalidated.fetch_max(version, SeqCst);
    }

    fn invalidate_unrelated_tags(&self) {
        for tag in 0..3 * ENTRIES_AND_REACH {
            self.engine.invalidate_here(&Notice::Tag(digest_of(&format!("unrelated:{tag}")), Effect::Remove));
        }
    }

    fn on_thread(self: &Arc<Self>, run: impl FnOnce(&Self) + Send + 'static) -> thread::JoinHandle<()> {
        let row = Arc::clone(self);
        thread::spawn(move || run(&row))
    }
}

/// Two threads read and one writes, while a fourth runs `beside`.
fn race(target: Target, late_tags: usize, earlier_reads: usize, beside: fn(&Row)) {
    explore(SCHEDULES, move || {
        let row = Row::new(late_tags);
        (0..earlier_reads).for_each(|_| row.read());
        let read_twice = |row: &Row| {
            row.read();
            row.read();
        };
        let write_late = move |row: &Row| {
            // Otherwise the write, which has few steps, would nearly always come first.
            (0..thread_rng().gen_range(0..50)).for_each(|_| preemption_point());
            row.write(target);
            row.read();
        };
        let readers = [row.on_thread(read_twice), row.on_thread(read_twice)];
        for thread in readers.into_iter().chain([row.on_thread(write_late), row.on_thread(beside)]) {
            thread.join().unwrap();
        }
        row.read();
        assert!(row.engine.memory.len() as u64 <= ENTRIES_AND_REACH);
    });
}

#[test]
fn no_read_after_a_keys_invalidation_gets_the_old_value() {
    race(Target::Key, 0, 0, |_| ());
}

#[test]
fn no_read_after_a_tags_invalidation_gets_the_old_value() {
    race(Target::Tag, 0, 0, |_| ());
}

#[test]
fn no_read_after_a_names_invalidation_gets_the_old_value() {
    race(Target::Name, 0, 0, |_| ());
}

#[test]
fn no_read_after_a_late_tags_invalidation_gets_the_old_value() {
    race(Target::LateTag, 1, 0, |_| ());
    race(Target::LateTag, 6, 0, |_| ());
}

#[test]
fn no_read_after_an_invalidation_gets_the_old_value_of_a_hot_entry() {
    race(Target::Key, 0, READS_TO_BE_HOT, |_| ());
    race(Target::Tag, 0, READS_TO_BE_HOT, Row::invalidate_unrelated_tags);
}

#[test]
fn an_invalidation_that_the_log_has_forgotten_still_counts() {
    race(Target::Tag, 0, 0, Row::invalidate_unrelated_tags);
    race(Target::LateTag, 1, 0, Row::invalidate_unrelated_tags);
}

#[test]
fn a_mark_never_takes_the_place_of_a_removal() {
    explore(SCHEDULES, || {
        let row = Row::new(0);
        row.read();
        let entry =
            row.request(Miss::of(&row.engine, &row.identity, |key| OWN_KEY.write_key(key))).in_memory().unwrap();
        let mark = |row: &Row| row.engine.invalidate_here(&row.notice(Target::Tag, Effect::MarkStale));
        let checked = Arc::clone(&entry);
        let threads = [
            row.on_thread(mark),
            row.on_thread(|row| row.write(Target::Tag)),
            row.on_thread(move |_| _ = checked.is_marked()),
        ];
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert!(entry.is_invalidated());
    });
}

#[test]
fn an_entry_that_is_evicted_while_it_is_read_is_not_served_after_its_invalidation() {
    race(Target::Tag, 0, READS_TO_BE_HOT, |row| (1..4).flat_map(|key| [key; 3]).for_each(|key| row.read_key(key)));
}

#[test]
fn a_caller_that_misses_just_before_an_admission_starts_no_second_load() {
    explore(SCHEDULES, || {
        let row = Row::new(0);
        for thread in [(); 3].map(|()| row.on_thread(Row::read)) {
            thread.join().unwrap();
        }
        assert_eq!(row.loads.load(SeqCst), 1);
    });
}
