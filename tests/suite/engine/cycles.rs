//! Loads that wait for each other.

use cache_core::Named;
use futures_util::FutureExt;
use tokio::sync::Barrier;

use super::ways::{caches, within};
use super::*;

/// Some round trips, and no timer.
const AT_ONCE: Duration = Duration::from_millis(90);
const ACROSS_PODS: Duration = Duration::from_secs(2).saturating_add(AT_ONCE);

/// A new name lets this many loads begin at once. A larger ring would first wait at its barrier for the next turn.
const FIRST_TURNS: usize = 2;

/// What a nested call gives when it loads for itself.
const OWN_LOAD: u64 = 100;

/// Member `n` loads key `n`. Once all are loading, each asks for the next member's key.
async fn close_ring(setup: Setup<'_>, members: &[Pod], limit: Duration) {
    let size = members.len();
    let all_loading = Arc::new(Barrier::new(size));
    let call = |place: usize| {
        let next = (place + 1) % size;
        let pod = Pod { way: members[next].way, ..members[place].clone() };
        let all_loading = Arc::clone(&all_loading);
        let load = Load::new(move || {
            let nested = pod.get(next as u64, &Load::giving(OWN_LOAD));
            let all_loading = Arc::clone(&all_loading);
            async move {
                all_loading.wait().await;
                let theirs = nested.await?;
                assert!(theirs == next as u64 || theirs == OWN_LOAD, "{theirs} is not the value of {next}");
                Ok(place as u64)
            }
        });
        members[place].spawn_get(place as u64, &load)
    };
    let calls = (0..size).map(call).collect();
    let keys = Vec::from_iter(0..size as u64);
    assert_eq!(setup.within(limit, "a cycle", values_of(calls)).await, keys);

    // The value of the call that broke the cycle was not stored, and each holder's was.
    for (key, holder) in (0..).zip(members) {
        assert_eq!(holder.get(key, &Load::giving(999)).await.unwrap(), key);
    }
}

through_each_way! { [alone, memory, redis]
    async fn a_cycle_in_one_pod_is_broken_at_once(setup) {
        for size in 1..=3 {
            let [pod] = setup.pods_with(|builder| builder.adaptive_limit(size <= FIRST_TURNS)).await;
            close_ring(setup, &vec![pod; size], AT_ONCE).await;
        }
    }
}

async fn close_rings_across_pods(setup: Setup<'_>) {
    let two = async { close_ring(setup, &setup.pods::<2>().await, ACROSS_PODS).await };
    let three = async { close_ring(setup, &setup.pods::<3>().await, ACROSS_PODS).await };
    let three_in_two_pods = async {
        let [first, second] = setup.pods().await;
        close_ring(setup, &[first.clone(), first, second], ACROSS_PODS).await;
    };
    tokio::join!(two, three, three_in_two_pods);
}

through_each_way! { [memory]
    async fn a_cycle_across_pods_is_broken_within_two_seconds(setup) {
        close_rings_across_pods(setup).await;
    }
}

on_each! { [redis, cluster]
    async fn a_cycle_across_pods_is_broken_through_a_server(fleet) {
        // The ways take turns. Together they would start a hundred pods, and on two cores some would lose their leases.
        for setup in Setup::all(&fleet) {
            close_rings_across_pods(setup).await;
        }
    }
}

through_each_way! { [alone, memory]
    async fn a_cycle_between_different_ways_in_is_broken_at_once(setup) {
        for way in Way::ALL {
            let [pod] = setup.pods().await;
            let other = Pod { way, ..pod.clone() };
            close_ring(setup, &[pod, other], AT_ONCE).await;
        }
    }

    /// The second load cannot start until the first lends it the permit.
    async fn a_cycle_through_the_queue_for_the_only_permit_is_broken_at_once(setup) {
        let [pod] = setup.pods_with(|builder| builder.max_concurrent_loads(1)).await;
        let call = |key: u64| {
            let own = pod.clone();
            let load = Load::new(move || {
                let nested = own.get(1 - key, &Load::giving(OWN_LOAD));
                async move {
                    sleep(ms(50)).await;
                    nested.await.map(|_| key)
                }
            });
            pod.spawn_get(key, &load)
        };
        let calls = vec![call(0), call(1)];
        let values = setup.within(ms(100) + AT_ONCE, "a cycle", values_of(calls)).await;
        // The second key's load falls to whichever of its two callers is polled first.
        assert!(values == [0, 1] || values == [0, OWN_LOAD], "{values:?}");
    }

    async fn loads_that_wait_for_one_slow_load_are_not_taken_for_a_cycle(setup) {
        let [first, second] = setup.pods().await;
        let origin = Origin::default();
        let slow = Load::of(&origin).slowed(secs(10));
        let mut calls = vec![second.spawn_get(0, &slow)];
        until("it loads", || origin.loads() == 1).await;
        for (pod, key, nested_key) in [(&first, 1, 0), (&first, 2, 0), (&first, 3, 1), (&second, 4, 0)] {
            let own = pod.clone();
            let slow = slow.clone();
            calls.push(pod.spawn_get(key, &Load::new(move || own.get(nested_key, &slow))));
            sleep(ms(50)).await;
        }
        assert_eq!(values_of(calls).await, [1; 5]);
        assert_eq!(origin.loads(), 1);
    }
}

/// Batch `n` loads the keys `2n` and `2n + 1`. Once all are loading, each fetches the first key of
/// the next batch, as a loader fetches its rows' parents.
async fn close_ring_of_batches(fleet: &Fleet, members: &[&Cache], policy: &Policy, limit: Duration) {
    let size = members.len() as u64;
    let all_loading = Arc::new(Barrier::new(members.len()));
    let rows = |keys: Vec<u64>| io::Result::Ok(keys.into_iter().map(|key| (key, 10 * key)));
    let call = async |(place, cache): (u64, &&Cache)| {
        let named: Named<u64, Option<u64>> = cache.named("row", policy.clone());
        let parents = named.clone();
        let parent = 2 * ((place + 1) % size);
        let all_loading = Arc::clone(&all_loading);
        let load = move |keys| {
            let parents = parents.clone();
            let all_loading = Arc::clone(&all_loading);
            async move {
                all_loading.wait().await;
                let found = parents.get_many([parent], move |keys| async move { rows(keys) }).await?;
                assert_eq!(found, [Some(10 * parent)]);
                rows(keys)
            }
            .boxed()
        };
        let found = named.get_many([2 * place, 2 * place + 1], load).await.unwrap();
        assert_eq!(found, [Some(20 * place), Some(20 * place + 10)]);
    };
    within(fleet, limit, "a cycle of batches", join_all((0..).zip(members).map(call))).await;
}

/// `pod_of` gives each batch of a ring its pod.
async fn close_rings_of_batches(fleet: Fleet, rings: &[&[usize]], limit: Duration) {
    let close = async |pod_of: &[usize], policy: Policy| {
        let pods: [Cache; 3] = caches(&fleet, |builder| builder.adaptive_limit(pod_of.len() <= FIRST_TURNS)).await;
        let members = Vec::from_iter(pod_of.iter().map(|pod| &pods[*pod]));
        close_ring_of_batches(&fleet, &members, &policy, limit).await;
    };
    let both = |ring| [close(ring, sync_for(HOUR)), close(ring, sync_for(HOUR).stale(HOUR))];
    join_all(rings.iter().copied().flat_map(both)).await;
}

const IN_ONE_POD: &[&[usize]] = &[&[0], &[0, 0], &[0, 0, 0]];
const IN_SEVERAL_PODS: &[&[usize]] = &[&[0, 1], &[0, 1, 2], &[0, 0, 1]];

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn batches_that_fetch_each_others_keys_in_one_pod_end_at_once() {
    close_rings_of_batches(Fleet::alone(), IN_ONE_POD, AT_ONCE).await;
    close_rings_of_batches(Fleet::memory(), IN_ONE_POD, AT_ONCE).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn batches_that_fetch_each_others_keys_across_pods_end_within_two_seconds() {
    close_rings_of_batches(Fleet::memory(), IN_SEVERAL_PODS, ACROSS_PODS).await;
}

on_each! { [redis, cluster, postgres, sqlite]
    async fn batches_that_fetch_each_others_keys_do_not_wait_out_their_load_limit(fleet) {
        close_rings_of_batches(fleet, &[IN_ONE_POD, IN_SEVERAL_PODS].concat(), ACROSS_PODS).await;
    }
}
