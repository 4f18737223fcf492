//! Several pods on an in-memory L2 and a paused clock, driven by a seed through calls, writes,
//! invalidations and faults. [`history`] then checks the promises on what happened.
//!
//! `MODEL_SEEDS=17..18` replays a seed, and a wider range searches further.

mod history;
mod pod;

use std::ops::Range;

use cache_core::testing::MemoryStore;
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;

use self::history::{Fault, History, Scope};
use self::pod::{KEYS, Name, Pod, World};
use crate::support::{ms, secs, soon};

const STEPS: usize = 400;

fn play(seed: u64) -> History {
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let (world, store, mut random) = (World::new(seed), MemoryStore::new(), Rng::with_seed(seed));
        let mut pods: Vec<_> = (0..3).map(|_| Pod::start(&world, &store)).collect();
        // Some seeds crowd their steps into races, and others leave time for windows to pass.
        let longest_pause = [10, 100, 1_000][random.usize(..3)];
        for _ in 0..STEPS {
            let (place, name, key) = (random.usize(..pods.len()), random.choice(Name::ALL).unwrap(), random.u8(..KEYS));
            let pod = &mut pods[place];
            match random.u8(..100) {
                0..70 => pod.call(name, key, (random.u8(..10) == 0).then(|| ms(random.u64(..50)))),
                70..85 => pod.write(key, Scope::random(&mut random, name, key)),
                85..88 => pod.mark_stale(name, key, random.bool()),
                88..93 => pod.suffer(random.choice(Fault::ALL)),
                93..96 => pod.suffer(None),
                96..98 => pod.link.set_latency(ms(random.u64(..40))),
                98 => store.flush(),
                _ => *pod = Pod::start(&world, &store),
            }
            if random.bool() {
                sleep(ms(random.u64(..longest_pause))).await;
            }
        }
        recover(&world, &mut pods).await;
        world.history()
    })
}

/// Once the faults end, no call is stuck and every key is back to one load.
async fn recover(world: &World, pods: &mut [Pod]) {
    world.calm_down();
    pods.iter_mut().for_each(|pod| pod.suffer(None));
    soon(join_all(pods.iter_mut().map(Pod::finish))).await;
    sleep(secs(60)).await;
    for (name, expected) in [(Name::Stale, 1), (Name::Awaited, 1), (Name::Local, pods.len())] {
        for key in 0..KEYS {
            let before = world.loads();
            pods.iter_mut().for_each(|pod| (0..3).for_each(|_| pod.call(name, key, None)));
            soon(join_all(pods.iter_mut().map(Pod::finish))).await;
            assert_eq!(world.loads() - before, expected, "loads of {name:?} {key} after the faults");
        }
    }
}

fn seeds() -> Range<u64> {
    let range = std::env::var("MODEL_SEEDS").unwrap_or_else(|_| "0..100".to_owned());
    let (first, end) = range.split_once("..").expect("MODEL_SEEDS is a range such as 17..18");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_seed_breaks_a_promise() {
    for seed in seeds() {
        let outcome = std::panic::catch_unwind(|| play(seed).check());
        assert!(outcome.is_ok(), "replay it with MODEL_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..30 {
        assert!(play(seed) == play(seed), "seed {seed} took another course");
    }
    assert!(play(0) != play(1));
}
