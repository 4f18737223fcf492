//! The races between a hit, an admission and an invalidation, on the real engine.
//!
//! shuttle runs each test under thousands of schedules. It switches threads at every lock and at
//! every step on a fence, so an interleaving that needs luck on real threads comes up soon.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::Duration;

use shuttle::future::block_on;
use shuttle::thread;

use super::{
    Answer, Begun, Engine, InlineLoad, Introduction, Miss, OnOutage, Options, Permits, Request, Settings,
    add_late_tags, begin_read, hit,
};
use crate::invalidation::{Tags, Trust, digest_of};
use crate::local::{Identity, Limits};
use crate::remote::{Effect, Notice};
use crate::runtime::scheduler::explore;
use crate::runtime::{Driver, preemption_point};
use crate::time::Policy;
use crate::value::{Sharing, ValueType, typed};

const SCHEDULES: usize = 3_000;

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
            limits: Limits { entries: 8, bytes: u64::MAX },
            trust: Trust::complete(),
            permits: Permits::new(None, 0),
            max_background_loads: 0,
            on_outage: OnOutage::Bypass,
            inherits: None,
            release: None,
            declared_code: || unreachable!("nothing comes from a store"),
            introduction: Introduction {
                namespace: String::new(),
                pod_name: String::new(),
                is_operator: false,
                declared_names: Vec::new,
                declared_tags: Vec::new,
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
        let policy = Policy::new(Duration::from_secs(3600)).sync();
        let options = Options::new(ValueType::opaque::<u64>(), Sharing::<()>::opaque().erased);
        Request::new(miss, &self.identity, policy, Tags::default().with("tag"), options)
    }

    fn read(&self) {
        let oldest_allowed = self.invalidated.load(SeqCst);
        let version =
            hit::lookup(&self.engine, &self.identity, |_| ()).unwrap_or_else(|miss| block_on(self.load(miss)));
        assert!(version >= oldest_allowed, "got version {version} after version {oldest_allowed} was invalidated");
    }

    async fn load(&self, miss: Miss) -> u64 {
        let answer = match begin_read(self.request(miss)).await {
            Begun::Answered(answer) => answer,
            Begun::Load(mut load) => {
                let mut origin = |_: &mut Context<'_>| {
                    for tag in 0..self.late_tags {
                        add_late_tags(|| Tags::default().with(tag.to_string()));
                    }
                    Poll::Ready(())
                };
                poll_fn(|context| InlineLoad::poll(Some(&mut load), context, &mut origin)).await;
                self.loads.fetch_add(1, SeqCst);
                let version = self.version.load(SeqCst);
                preemption_point();
                load.succeed(Box::new(version)).await
            }
            Begun::RunUncached => panic!("the call is cacheable"),
        };
        let Answer::Entry(entry, _) = answer else { panic!("the origin does not fail") };
        *typed(entry.value())
    }

    fn write(&self, target: Target) {
        let version = self.version.fetch_add(1, SeqCst) + 1;
        let notice = match target {
            Target::Key => self.request(Miss::of(&self.engine, &self.identity, |_| ())).notice(Effect::Remove),
            Target::Tag => Notice::Tag(digest_of("tag"), Effect::Remove),
            Target::LateTag => Notice::Tag(digest_of("0"), Effect::Remove),
            Target::Name => Notice::Name("row".into(), Effect::Remove),
        };
        self.engine.apply(&notice, None);
        self.invalidated.fetch_max(version, SeqCst);
    }

    fn on_thread(self: &Arc<Self>, run: impl FnOnce(&Self) + Send + 'static) -> thread::JoinHandle<()> {
        let row = Arc::clone(self);
        thread::spawn(move || run(&row))
    }
}

fn race_reads_with_a_write(target: Target, late_tags: usize) {
    explore(SCHEDULES, move || {
        let row = Row::new(late_tags);
        let read_twice = |row: &Row| {
            row.read();
            row.read();
        };
        let write_late = move |row: &Row| {
            // Otherwise the write, which has few steps, would nearly always come first.
            for _ in 0..shuttle::rand::Rng::gen_range(&mut shuttle::rand::thread_rng(), 0..50) {
                preemption_point();
            }
            row.write(target);
            row.read();
        };
        for thread in [row.on_thread(read_twice), row.on_thread(read_twice), row.on_thread(write_late)] {
            thread.join().unwrap();
        }
        row.read();
    });
}

#[test]
fn no_read_after_a_keys_invalidation_gets_the_old_value() {
    race_reads_with_a_write(Target::Key, 0);
}

#[test]
fn no_read_after_a_tags_invalidation_gets_the_old_value() {
    race_reads_with_a_write(Target::Tag, 0);
}

#[test]
fn no_read_after_a_names_invalidation_gets_the_old_value() {
    race_reads_with_a_write(Target::Name, 0);
}

#[test]
fn no_read_after_a_late_tags_invalidation_gets_the_old_value() {
    race_reads_with_a_write(Target::LateTag, 1);
}

#[test]
fn no_read_after_an_invalidation_gets_the_old_value_of_an_entry_with_an_alarm() {
    race_reads_with_a_write(Target::LateTag, 6);
    race_reads_with_a_write(Target::Tag, 6);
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
