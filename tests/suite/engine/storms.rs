//! Invalidations that come faster than loads end.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use super::*;

const LOAD: Duration = Duration::from_millis(200);

/// Two loads, and the round trips between them.
const PATIENCE: Duration = Duration::from_millis(2 * 200 + 100);

/// The longest that a new name holds back a burst of loads.
const TURN: Duration = Duration::from_millis(400);

const MOST_SHARED_LOADS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Target {
    Key,
    Tag,
    Name,
}

/// One row that is written and invalidated over and over.
#[derive(Default)]
struct Row {
    version: AtomicU64,
    /// The newest version whose invalidation has returned.
    invalidated: AtomicU64,
}

impl Row {
    async fn write_for_ever(&self, pod: &Pod, target: Target, period: Duration) {
        loop {
            let version = self.version.fetch_add(1, SeqCst) + 1;
            match target {
                Target::Key => pod.invalidate(7).await.unwrap(),
                Target::Tag => pod.cache.invalidate_tag("all").await.unwrap(),
                Target::Name => pod.cache.invalidate_name(pod.name()).await.unwrap(),
            }
            self.invalidated.store(version, SeqCst);
            sleep(period).await;
        }
    }

    /// A load of the row, and the most of them that have run at once.
    fn watched_load(self: &Arc<Self>) -> (Load, Arc<AtomicUsize>) {
        let peak = Arc::new(AtomicUsize::new(0));
        let shared = Arc::new((Arc::clone(self), Arc::clone(&peak), Arc::new(())));
        let load = Load::new(move || {
            let shared = Arc::clone(&shared);
            async move {
                let (row, peak, running) = &*shared;
                let _this_one = Arc::downgrade(running);
                peak.fetch_max(Arc::weak_count(running), SeqCst);
                let version = row.version.load(SeqCst);
                sleep(LOAD).await;
                Ok(version)
            }
        });
        (load, peak)
    }
}

/// Each of three pods gets a call every 35 ms for a second. The first pod invalidates until the
/// last call has ended, so no call can wait for the storm to pass.
async fn weather(setup: Setup<'_>, target: Target, period: Duration, is_adaptive: bool) {
    let pods: [Pod; 3] = setup.pods_with(|builder| builder.adaptive_limit(is_adaptive)).await;
    let patience = if is_adaptive { PATIENCE + TURN } else { PATIENCE };
    let row = Arc::<Row>::default();
    let calls_in = async |place: usize| {
        let (load, peak) = row.watched_load();
        let call = async |number: u32| {
            sleep(ms(35) * number).await;
            let oldest_allowed = if place == 0 { row.invalidated.load(SeqCst) } else { 0 };
            let what = format!("a call while its {target:?} is invalidated every {period:?}");
            let version = setup.within(patience, &what, pods[place].get(7, &load)).await.unwrap();
            assert!(version >= oldest_allowed, "got {version} after {oldest_allowed} was written");
        };
        join_all((0..30).map(call)).await;
        assert!(peak.load(SeqCst) <= MOST_SHARED_LOADS, "{peak:?} loads ran at once in a pod");
    };
    tokio::select! {
        () = row.write_for_ever(&pods[0], target, period) => {}
        _ = join_all((0..3).map(calls_in)) => {}
    }
}

through_each_way! { [alone, memory]
    async fn nobody_waits_for_more_than_two_loads_however_fast_invalidations_come(setup) {
        for target in [Target::Key, Target::Tag, Target::Name] {
            for period in [ms(100), ms(10)] {
                weather(setup, target, period, false).await;
                weather(setup, target, period, true).await;
            }
        }
    }

    async fn past_four_loads_of_a_key_callers_wait_for_one_to_end_and_share_a_new_one(setup) {
        let [pod] = setup.pods_with(|builder| builder.adaptive_limit(false)).await;
        let origin = Origin::default();
        let load = Load::of(&origin);
        let gate = origin.hold_all();
        let mut calls = Vec::new();
        for _ in 0..10 {
            calls.push(pod.spawn_get(7, &load));
            sleep(ms(50)).await;
            origin.write();
            pod.invalidate(7).await.unwrap();
        }
        assert_eq!(origin.running(), MOST_SHARED_LOADS);
        gate.open();
        assert_eq!(values_of(calls).await, [1, 2, 3, 4, 11, 11, 11, 11, 11, 11]);
        assert_eq!(origin.loads(), MOST_SHARED_LOADS + 1);
    }

    async fn those_who_waited_before_an_invalidation_need_no_second_load_in_their_pod(setup) {
        let [pod] = setup.pods().await;
        let origin = Origin::default();
        let load = Load::of(&origin);
        let gate = origin.hold_next();
        let calls = Vec::from_iter((0..5).map(|_| pod.spawn_get(7, &load)));
        until("all wait", || origin.loads() == 1 && pod.counts().loads_coalesced == 4).await;
        origin.write();
        pod.invalidate(7).await.unwrap();
        gate.open();
        assert_eq!(values_of(calls).await, [1; 5]);
        assert_eq!(pod.get(7, &load).await.unwrap(), 2);
    }
}

through_each_way! { [redis, cluster]
    async fn calls_end_and_loads_are_capped_while_a_storm_goes_on(setup) {
        for (target, period) in [(Target::Key, ms(100)), (Target::Tag, ms(100)), (Target::Key, ms(10))] {
            weather(setup, target, period, true).await;
        }
    }
}

through_each_way! { [memory, redis, cluster]
    /// If one of them waited for the other instead, the next invalidation would cost it a third load.
    async fn pods_that_waited_for_a_load_that_was_invalidated_load_side_by_side(setup) {
        for by_tag in [false, true] {
            let [holder, second, third] = setup.pods().await;
            let origin = Origin::default();
            let load = Load::of(&origin);
            let first_gate = origin.hold_next();
            let later_gate = origin.hold_all();
            let held = holder.spawn_get(7, &load);
            first_gate.reached().await;
            let waiters = vec![second.spawn_get(7, &load), third.spawn_get(7, &load)];
            until("both wait", || second.counts().loads_coalesced + third.counts().loads_coalesced == 2).await;
            origin.write();
            if by_tag { holder.cache.invalidate_tag("all").await } else { holder.invalidate(7).await }.unwrap();
            first_gate.open();
            assert_eq!(value_of(held).await, 1);
            setup.within(secs(1), "starting both loads", until("both load", || origin.running() == 2)).await;
            holder.invalidate(7).await.unwrap();
            later_gate.open();
            assert_eq!(values_of(waiters).await, [2, 2]);
            assert_eq!(origin.loads(), 3);
        }
    }
}
