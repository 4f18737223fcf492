//! A loaded value that the cache refuses to store is counted, with the cause.

use cache_core::Counts;

use super::ways::{REJECTED, caches};
use super::*;

#[derive(Debug, Default, PartialEq)]
struct Refusals {
    invalidated: u64,
    lease_lost: u64,
    past_limit: u64,
}

impl Refusals {
    fn of(counts: Counts) -> Self {
        Self {
            invalidated: counts.refused_invalidated,
            lease_lost: counts.refused_lease_lost,
            past_limit: counts.refused_past_limit,
        }
    }
}

/// A caller may be answered before the store has replied to its commit, so this waits for a count.
async fn first_refusal(counts: impl Fn() -> Counts) -> Refusals {
    until("a refusal is counted", || Refusals::of(counts()) != Refusals::default()).await;
    Refusals::of(counts())
}

through_each_way! { [alone, memory, redis]
    async fn a_load_that_an_invalidation_overtakes_is_counted_as_invalidated(setup) {
        for (invalidating_pod, by_tag) in [(0, false), (0, true), (1, false), (1, true)] {
            let pods: [Pod; 2] = setup.pods().await;
            let origin = Origin::default();
            let gate = origin.hold_next();
            let call = pods[0].spawn_get(7, &Load::of(&origin));
            gate.reached().await;
            let sender = &pods[invalidating_pod];
            if by_tag { sender.cache.invalidate_tag("all").await } else { sender.invalidate(7).await }.unwrap();
            let items = |pod: &Pod| Items::new(pod.cache.clone(), sync_for(HOUR), &origin);
            items(&pods[0]).hear(&items(sender)).await;
            gate.open();
            assert_eq!(value_of(call).await, 1);
            assert_eq!(first_refusal(|| pods[0].counts()).await, Refusals { invalidated: 1, ..Refusals::default() });
        }
    }

    async fn a_value_that_is_stored_or_that_store_if_rejects_is_no_refusal_and_nor_is_an_error(setup) {
        let [pod] = setup.pods().await;
        assert_eq!(pod.get(1, &Load::giving(1)).await.unwrap(), 1);
        assert_eq!(pod.get(2, &Load::giving(REJECTED)).await.unwrap(), REJECTED);
        pod.get(3, &Load::new(async || Err(io::Error::other("the origin is down")))).await.unwrap_err();
        soon(pod.cache.shutdown()).await;
        assert_eq!(pod.counts().loads_started, 3);
        assert_eq!(Refusals::of(pod.counts()), Refusals::default());
    }
}

on_each! { [alone, memory, redis, postgres, sqlite]
    async fn a_load_whose_caller_was_parked_for_a_lease_is_counted_as_a_lost_lease(fleet) {
        // A borrowed load cannot go on without its caller.
        let setup = Setup { fleet: &fleet, way: Way::Borrowed, has_stale: false };
        let [pod] = setup.pods().await;
        let origin = Origin::default();
        let gate = origin.hold_next();
        let mut parked = Caller::new(pod.get(7, &Load::of(&origin)));
        parked.poll_until(|| origin.loads() == 1).await;
        gate.open();
        let successor = setup.within(secs(10), "a call beside a parked one", pod.get(7, &Load::giving(2))).await;
        assert_eq!(successor.unwrap(), 2);
        assert_eq!(parked.resume().await.unwrap(), 1);
        assert_eq!(first_refusal(|| pod.counts()).await, Refusals { lease_lost: 1, ..Refusals::default() });
    }

    async fn a_load_that_ends_after_its_limit_is_counted_as_past_the_limit(fleet) {
        let [cache] = caches(&fleet, |builder| builder).await;
        let pod = Items::new(cache, sync_for(HOUR).load_limit(ms(500)), &Origin::default());
        let (call, gate) = pod.get_held(7).await;
        until("the limit passes", || pod.counts().loads_failed == 1).await;
        gate.open();
        assert_eq!(value_of(call).await, 1);
        assert_eq!(first_refusal(|| pod.counts()).await, Refusals { past_limit: 1, ..Refusals::default() });
    }
}

#[tokio::test]
async fn a_load_whose_lease_ran_out_in_redis_is_counted_as_a_lost_lease() {
    let fleet = Fleet::redis();
    let [stalled, successor] = fleet.pods(&sync_for(HOUR).lease(HOUR), &Origin::default()).await;
    let (call, gate) = stalled.get_held(7).await;
    let lease = fleet.server().keys("*:lock").remove(0);
    fleet.server().run::<()>(&format!("PEXPIRE {lease} 0"));
    successor.get(7).await;
    gate.open();
    assert_eq!(value_of(call).await, 1);
    assert_eq!(first_refusal(|| stalled.counts()).await, Refusals { lease_lost: 1, ..Refusals::default() });
}
