//! Several pods on an in-memory store and a paused clock, driven by a seed through calls, writes,
//! invalidations and some mix of [`Troubles`]. Then [`history`] checks what the calls were given,
//! and [`waits`] how long they took. [`situations`] checks that the seeds met what they are meant to.
//!
//! `MODEL_SEEDS=17..18` replays a seed, and a wider range searches further.

mod history;
mod loads;
mod marks;
mod names;
mod pod;
mod races;
mod runtimes;
mod scopes;
mod service;
mod situations;
mod waits;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;

use cache_core::Cache;
use cache_core::testing::MemoryStore;
use fastrand::Rng;

use self::history::{Fault, History};
use self::names::{KEYS, Name};
use self::pod::{Manner, Pod};
use self::runtimes::Runtimes;
use self::scopes::Target;
use self::service::Request;
use self::situations::Situation;
use self::world::World;
use crate::support::{ms, secs};

const STEPS: usize = 240;
const USUAL_SEEDS: Range<u64> = 0..128;

/// What a run has besides calls and writes. Each trouble earns a call more time, so a run with few
/// of them has the tightest bound. They are the seed's low bits: 32 seeds in a row have every mix.
#[derive(Clone, Copy, Debug)]
struct Troubles {
    /// Links that fail, pods that crash, callers that leave and loads that pass their limit.
    faults: bool,
    parked_callers: bool,
    idle_runtime: bool,
    cycles: bool,
    storms: bool,
}

impl Troubles {
    fn of(seed: u64) -> Self {
        let bit = |place: u32| (seed >> place) & 1 == 1;
        Self { faults: bit(0), parked_callers: bit(1), idle_runtime: bit(2), cycles: bit(3), storms: bit(4) }
    }
}

/// The names that a run calls, from the seed's next two bits. The fewer they are, the more often calls meet.
fn names_of(seed: u64) -> Vec<Name> {
    let early = [Name::Stale, Name::Awaited, Name::Unsynced, Name::Local, Name::Outer];
    let late = [Name::Late, Name::Late, Name::LateLocal, Name::Valued];
    let heirs = [Name::Section, Name::Section, Name::Page, Name::Page];
    let mut names = match (seed >> 5) % 4 {
        0 => early.to_vec(),
        1 => late.to_vec(),
        2 => heirs.to_vec(),
        _ => [&early[..], &late, &heirs].concat(),
    };
    if Troubles::of(seed).cycles {
        names.push(Name::Cyclic);
    }
    names
}

struct Run {
    troubles: Troubles,
    names: Vec<Name>,
    random: Rng,
    world: World,
    store: MemoryStore,
    pods: Vec<Pod>,
    /// The caches of crashed pods, cut off for good. A cache stops when its last reference goes, and the thread that
    /// publishes metrics takes one now and then. If they were dropped, real time would decide when they stop.
    crashed: Vec<Cache>,
    /// Last, so that it outlives the tasks of the pods.
    runtimes: Runtimes,
}

impl Run {
    fn new(seed: u64) -> Self {
        fastrand::seed(seed);
        let troubles = Troubles::of(seed);
        let runtimes = Runtimes::new();
        let world = World::new(seed, runtimes.busy().clone(), troubles.faults);
        let store = MemoryStore::new();
        let pods = (0..3).map(|_| Pod::start(&world, &store)).collect();
        Self {
            troubles,
            names: names_of(seed),
            random: Rng::with_seed(seed),
            world,
            store,
            pods,
            crashed: Vec::new(),
            runtimes,
        }
    }

    fn step(&mut self) {
        let Troubles { faults, idle_runtime, storms, .. } = self.troubles;
        let place = self.random_place();
        let name = *self.random.choice(&self.names).unwrap();
        let key = self.random.u8(..KEYS);
        let target = self.target(name, key);
        let pod = &mut self.pods[place];
        match self.random.u8(..200) {
            0..28 => pod.write(key, target.invalidation(&mut self.random)),
            28..36 => pod.write(key, target.mark(&mut self.random)),
            36..40 => pod.set_latency(ms(self.random.u64(..if faults { 40 } else { 4 }))),
            40..50 if faults => pod.suffer(self.random.choice(Fault::ALL)),
            50..56 if faults => pod.suffer(None),
            56..58 if faults => {
                self.store.flush();
                let now = self.world.now();
                self.world.state().history.flushes.push(now);
                self.world.note_instant_setback();
            }
            58..60 if faults => {
                self.crashed.push(pod.cache());
                *pod = Pod::start(&self.world, &self.store);
            }
            60..64 if idle_runtime => self.drive_idle_runtime(),
            64 if storms => pod.storm(key, target.invalidation_for_storm(&mut self.random)),
            65..95 => self.race(place, name, key),
            _ => self.call(place, name, key),
        }
    }

    fn random_place(&mut self) -> usize {
        self.random.usize(..self.pods.len())
    }

    fn target(&mut self, name: Name, key: u8) -> Target {
        Target::within(&mut self.random, name, key, self.world.version(key))
    }

    fn pause(&mut self, longest: u64) {
        self.runtimes.pass(ms(self.random.u64(..longest)));
    }

    fn call(&mut self, place: usize, name: Name, key: u8) {
        let random = &mut self.random;
        // An outer load asks for one key, so it has no batch.
        let is_batch = name.inner(key, 0).is_none() && random.u8(..5) == 0;
        let request =
            if is_batch { Request::Batch(name, vec![key, (key + 1) % KEYS]) } else { Request::One(name, key) };
        let manner = match random.u8(..100) {
            0..10 if self.troubles.faults => Manner::Leaves { after: ms(random.u64(..50)) },
            10..14 if self.troubles.parked_callers => {
                let after = ms([0, random.u64(..10), random.u64(..100)][random.usize(..3)]);
                Manner::Parks { after, pause: random.bool().then(|| ms(random.u64(..5_000))) }
            }
            14..18 if self.troubles.idle_runtime => Manner::OnIdleRuntime(self.runtimes.idle().clone()),
            _ => Manner::Polled,
        };
        self.pods[place].call(request, manner);
    }

    fn drive_idle_runtime(&mut self) {
        self.runtimes.drive_idle();
        self.world.note_idle_tasks(self.runtimes.idle().metrics().num_alive_tasks());
    }

    /// Ends the faults, and gives the calls that are polled far longer than they may take, while
    /// those that are parked stay so. Only then is everyone polled again.
    fn wind_down(&mut self) {
        self.world.calm_down();
        for pod in &mut self.pods {
            pod.suffer(None);
        }
        self.runtimes.pass(secs(200));
        self.world.resume_parked_callers();
        self.finish_calls();
    }

    fn finish_calls(&mut self) {
        for _ in 0..3_000 {
            self.drive_idle_runtime();
            if self.pods.iter_mut().all(Pod::is_done) {
                return;
            }
            self.runtimes.pass(ms(20));
        }
        panic!("a call is stuck, though every caller is polled");
    }

    /// Once the troubles end, every key is back to one load.
    fn check_recovery(&mut self) {
        // What is left on the idle runtime, such as a refresh, ends first. Then every value expires.
        for _ in 0..100 {
            self.runtimes.pass(ms(100));
            self.drive_idle_runtime();
        }
        self.runtimes.pass(secs(60));
        for name in [Name::Stale, Name::Awaited, Name::Local, Name::Late, Name::Page] {
            let expected = if name.is_local() { self.pods.len() } else { 1 };
            for key in 0..KEYS {
                let before = self.world.loads_of(name, key);
                for pod in &mut self.pods {
                    for _ in 0..3 {
                        pod.call(Request::One(name, key), Manner::Polled);
                    }
                }
                self.finish_calls();
                let loads = self.world.loads_of(name, key) - before;
                assert_eq!(loads, expected, "loads of {name:?} {key} after the troubles");
            }
        }
    }
}

fn play(seed: u64) -> History {
    let mut run = Run::new(seed);
    // Some seeds crowd their steps into races, and others leave time for windows to pass.
    let longest_pause = [10, 100, 1_000][run.random.usize(..3)];
    for _ in 0..STEPS {
        run.step();
        if run.random.bool() {
            run.pause(longest_pause);
        }
    }
    run.wind_down();
    run.check_recovery();
    run.world.history()
}

/// Returns how many calls were answered, and what they met.
fn play_and_check(seed: u64) -> (usize, BTreeSet<Situation>) {
    let history = play(seed);
    history.check();
    (history.reads.len(), Situation::all_in(&history))
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("MODEL_SEEDS") else { return USUAL_SEEDS };
    let (first, end) = range.split_once("..").expect("MODEL_SEEDS is a range such as 17..18");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_seed_breaks_a_promise() {
    let mut broken = Vec::new();
    let mut unmet = Situation::all();
    let mut all_calls = 0;
    for seed in seeds() {
        match std::panic::catch_unwind(|| play_and_check(seed)) {
            Ok((calls, met)) => {
                all_calls += calls;
                unmet.retain(|situation| !met.contains(situation));
            }
            Err(_) => broken.push(seed),
        }
    }
    println!("{all_calls} calls were checked");
    if let Some(first) = broken.first() {
        let troubles = Troubles::of(*first);
        panic!("{broken:?} break a promise. Replay the first with MODEL_SEEDS={first}..{}: {troubles:?}", first + 1);
    }
    if seeds() == USUAL_SEEDS {
        assert!(unmet.is_empty(), "no seed has {unmet:?}");
    }
}

/// This fails if the cache uses tokio's `watch`, or a `select!` that is not `biased`. Both draw their
/// order from a generator that no seed reaches.
#[test]
fn a_seed_replays_exactly() {
    // Each trouble alone and all of them together, and each set of names in turn.
    for seed in [1, 2 + 32, 4 + 64, 8 + 96, 16, 31 + 32, 31 + 64, 31 + 96] {
        assert!(play(seed) == play(seed), "seed {seed} took another course");
    }
    assert!(play(0) != play(128));
}
