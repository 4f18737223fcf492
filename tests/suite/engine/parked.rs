//! A caller that is alive and not polled holds nothing that others need for longer than a lease.

use futures_util::{StreamExt, stream};

use super::*;

const LOAD: Duration = Duration::from_millis(50);

/// The parked call's lease, and as much again for the loads and round trips around it.
const PATIENCE: Duration = LEASE.saturating_mul(2);

/// Asks for the key in the parked caller's pod and in another, and for a second key, which needs
/// the first pod's only permit. Returns the two answers for the key.
async fn others_are_answered(setup: Setup<'_>, pods: &[Pod; 2], key: u64) -> [u64; 2] {
    let load = Load::giving(2).slowed(LOAD);
    let calls = [pods[0].get(key, &load), pods[1].get(key, &load), pods[0].get(key + 1000, &load)];
    let answers = setup.within(PATIENCE, "a call beside a parked one", join_all(calls)).await;
    let answers = Vec::from_iter(answers.into_iter().map(Result::unwrap));
    assert_eq!(answers[2], 2);
    [answers[0], answers[1]]
}

/// Parks a call after its first poll, another after its second, and so on until one ends first.
/// That covers the wait for the store's reply, the load itself and the commit.
async fn park_at_each_wait<T>(
    setup: Setup<'_>,
    call: impl AsyncFn(&Pod, u64) -> T,
    check: impl AsyncFn(&[Pod; 2], u64, T),
) {
    let pods = setup.pods_with(|builder| builder.max_concurrent_loads(1)).await;
    for polls in 1.. {
        let key = polls as u64;
        let mut parked = Caller::new(call(&pods[0], key));
        parked.poll_times(polls).await;
        if parked.has_ended() {
            assert!(polls > 1, "the call never waits, so it cannot be parked");
            return;
        }
        for answer in others_are_answered(setup, &pods, key).await {
            assert!(answer == 1 || answer == 2, "{answer} is nobody's value");
        }
        check(&pods, key, parked.resume().await).await;
    }
}

/// Whichever load won, the pods settle on one value.
async fn pods_agree(pods: &[Pod; 2], key: u64) {
    let load = Load::giving(3);
    let agree = async || pods[0].get(key, &load).await.unwrap() == pods[1].get(key, &load).await.unwrap();
    eventually("the pods agree", agree).await;
}

through_each_way! { [alone, memory, redis]
    async fn a_loop_over_buffered_calls_may_ask_for_a_key_that_is_still_in_the_buffer(setup) {
        let [pod] = setup.pods().await;
        pod.get(1, &Load::giving(1)).await.unwrap();
        let load = Load::giving(2).slowed(LOAD);
        let mut buffered = stream::iter([2, 1]).map(|key| pod.get(key, &load)).buffer_unordered(2);
        let mut answers = Vec::new();
        let whole_loop = async {
            while let Some(answer) = buffered.next().await {
                answers.push(answer.unwrap());
                answers.push(pod.get(2, &load).await.unwrap());
            }
        };
        setup.within(PATIENCE, "the loop", whole_loop).await;
        assert_eq!(answers, [1, 2, 2, 2]);
    }

    async fn a_parked_refresh_holds_up_nobody(setup) {
        let load = Load::giving(1).slowed(LOAD);
        let refresh = async |pod: &Pod, key| pod.refresh(key, &load).await;
        park_at_each_wait(setup, refresh, async |pods, key, answer| {
            assert!(matches!(answer, Ok(1 | 2)), "{answer:?}");
            pods_agree(pods, key).await;
        })
        .await;
    }

    async fn a_caller_parked_inside_its_load_still_gets_that_loads_result(setup) {
        let pods = setup.pods_with(|builder| builder.max_concurrent_loads(1)).await;
        let origin = Origin::default();
        let gate = origin.hold_next();
        let mut parked = Caller::new(pods[0].get(7, &Load::of(&origin)));
        parked.poll_until(|| origin.loads() == 1).await;
        gate.open();
        let [here, there] = others_are_answered(setup, &pods, 7).await;
        assert_eq!(parked.resume().await.unwrap(), 1);
        assert_eq!(origin.loads(), 1);
        let stored = pods[0].get(7, &Load::giving(3)).await.unwrap();
        assert!(stored == here || stored == there, "the late result replaced the one that took over");
    }

    async fn a_caller_parked_in_the_queue_for_a_permit_holds_up_nobody(setup) {
        let pods = setup.pods_with(|builder| builder.max_concurrent_loads(1)).await;
        let origin = Origin::default();
        let gate = origin.hold_next();
        let holder = pods[0].spawn_get(1, &Load::of(&origin));
        gate.reached().await;
        // Nothing public shows the queue, so the call gets the time of many round trips to join it.
        let queued_at = Instant::now() + ms(100);
        let mut parked = Caller::new(pods[0].get(7, &Load::giving(2)));
        parked.poll_until(|| Instant::now() >= queued_at).await;
        gate.open();
        assert_eq!(value_of(holder).await, 1);
        assert_eq!(others_are_answered(setup, &pods, 7).await, [2, 2]);
        assert_eq!(parked.resume().await.unwrap(), 2);
    }

    /// The parked caller is first in line, so it is the one that would be asked to take over.
    async fn a_parked_waiter_holds_up_nobody_whether_the_load_ends_or_its_caller_leaves(setup) {
        for (holding_pod, holder_leaves) in [(0, false), (0, true), (1, false), (1, true)] {
            let pods: [Pod; 2] = setup.pods_with(|builder| builder.max_concurrent_loads(1)).await;
            let origin = Origin::default();
            origin.write();
            let gate = origin.hold_next();
            let holder = pods[holding_pod].spawn_get(7, &Load::of(&origin));
            gate.reached().await;
            let mut parked = Caller::new(pods[0].get(7, &Load::giving(2)));
            parked.poll_until(|| pods[0].counts().loads_coalesced == 1).await;
            if holder_leaves {
                holder.abort();
                assert!(holder.await.unwrap_err().is_cancelled());
            }
            gate.open();
            assert_eq!(others_are_answered(setup, &pods, 7).await, [2, 2]);
            assert_eq!(parked.resume().await.unwrap(), 2);
        }
    }

    async fn a_load_that_is_slow_and_not_parked_keeps_its_key_past_its_lease(setup) {
        let [first, second] = setup.pods().await;
        let origin = Origin::default();
        let load = Load::of(&origin).slowed(LEASE * 5 / 2);
        let leader = first.spawn_get(7, &load);
        until("it loads", || origin.loads() == 1).await;
        let calls = vec![leader, first.spawn_get(7, &load), second.spawn_get(7, &load)];
        assert_eq!(values_of(calls).await, [1; 3]);
        assert_eq!(origin.loads(), 1);
    }
}

through_each_way! { [alone, memory, redis, cluster]
    async fn a_call_that_is_parked_at_any_wait_holds_up_nobody(setup) {
        let load = Load::giving(1).slowed(LOAD);
        let get = async |pod: &Pod, key| pod.get(key, &load).await;
        park_at_each_wait(setup, get, async |pods, key, answer| {
            assert!(matches!(answer, Ok(1 | 2)), "{answer:?}");
            pods_agree(pods, key).await;
        })
        .await;
    }
}

through_each_way! { [memory, redis]
    async fn a_parked_set_holds_up_nobody(setup) {
        let set = async |pod: &Pod, key| pod.set(key, 1).await;
        park_at_each_wait(setup, set, async |pods, key, outcome| {
            assert_eq!(outcome, Ok(()));
            pods_agree(pods, key).await;
        })
        .await;
    }

    async fn a_parked_invalidation_holds_up_no_call_and_no_other_invalidation(setup) {
        for by_tag in [false, true] {
            let invalidate =
                async |pod: &Pod, key| if by_tag { pod.cache.invalidate_tag("all").await } else { pod.invalidate(key).await };
            let pods: [Pod; 2] = setup.pods_with(|builder| builder.max_concurrent_loads(1)).await;
            pods[0].get(7, &Load::giving(1)).await.unwrap();
            let mut parked = Caller::new(invalidate(&pods[0], 7));
            parked.poll_times(1).await;
            others_are_answered(setup, &pods, 7).await;
            setup.within(PATIENCE, "another invalidation", invalidate(&pods[0], 7)).await.unwrap();
            assert_eq!(parked.resume().await, Ok(()));
            assert_eq!(pods[0].get(7, &Load::giving(3)).await.unwrap(), 3);
        }
    }
}

through_each_way! { [alone, memory]
    async fn a_caller_parked_inside_a_nested_load_holds_up_neither_key(setup) {
        let pods: [Pod; 2] = setup.pods_with(|builder| builder.max_concurrent_loads(1)).await;
        let origin = Origin::default();
        let gate = origin.hold_next();
        let pod = pods[0].clone();
        let inner = Load::of(&origin);
        let outer = Load::new(move || pod.get(8, &inner));
        let mut parked = Caller::new(pods[0].get(7, &outer));
        parked.poll_until(|| origin.loads() == 1).await;
        gate.open();
        others_are_answered(setup, &pods, 7).await;
        others_are_answered(setup, &pods, 8).await;
        assert_eq!(parked.resume().await.unwrap(), 1);
    }

    async fn parked_waiters_behind_a_parked_load_do_not_cost_a_lease_each(setup) {
        let pods = setup.pods().await;
        let origin = Origin::default();
        let gate = origin.hold_next();
        let mut parked = vec![Caller::new(pods[0].get(7, &Load::of(&origin)))];
        parked[0].poll_until(|| origin.loads() == 1).await;
        for waiters in 1..=10 {
            let mut waiter = Caller::new(pods[0].get(7, &Load::giving(2)));
            waiter.poll_until(|| pods[0].counts().loads_coalesced == waiters).await;
            parked.push(waiter);
        }
        gate.open();
        others_are_answered(setup, &pods, 7).await;
        for caller in parked {
            assert!(matches!(caller.resume().await, Ok(1 | 2)));
        }
    }

    async fn a_load_that_was_parked_across_an_invalidation_stores_nothing(setup) {
        let [pod, other] = setup.pods().await;
        let origin = Origin::default();
        let load = Load::of(&origin);
        let gate = origin.hold_next();
        let mut parked = Caller::new(pod.get(7, &load));
        parked.poll_until(|| origin.loads() == 1).await;
        gate.open();
        sleep(PATIENCE).await;
        origin.write();
        pod.invalidate(7).await.unwrap();
        assert_eq!(parked.resume().await.unwrap(), 1);
        assert_eq!(pod.get(7, &load).await.unwrap(), 2);
        assert_eq!(other.get(7, &load).await.unwrap(), 2);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_value_that_expired_while_its_caller_was_parked_is_not_given_to_a_later_call() {
    for polls in 1..=3 {
        let origin = Origin::default();
        let [loader, reader] = Fleet::memory().pods(&sync_for(secs(1)).lease(HOUR), &origin).await;
        loader.get(7).await;
        let mut parked = Caller::new(reader.try_get(7));
        parked.poll_times(polls).await;
        sleep(secs(2)).await;
        origin.write();
        assert_eq!(reader.get(7).await, 2, "after {polls} polls");
    }
}

#[tokio::test]
async fn a_parked_batch_does_not_keep_the_lease_of_a_key_that_it_refreshes() {
    let origin = Origin::default();
    let fleet = Fleet::redis();
    let policy = sync_for(HOUR).stale(HOUR).lease(secs(1)).load_limit(HOUR);
    let rows = fleet.cache().await.named::<u64, Option<u64>>("row", policy);
    rows.set(&1, Some(0)).await.unwrap();
    rows.mark_stale(&1).await.unwrap();
    let load = move |keys: Vec<u64>| {
        let value = origin.clone().load();
        async move { value.await.map(|value| keys.into_iter().map(move |key| (key, value))) }
    };
    let mut parked = Caller::new(rows.get_many([1, 2], load));
    parked.poll_times(1).await;
    eventually("the key is refreshed", async || rows.peek(&1).await == Ok(Some(Some(1)))).await;
    assert_eq!(parked.resume().await.unwrap(), [Some(0), Some(1)]);
}
