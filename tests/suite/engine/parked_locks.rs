//! A caller that is parked on its way to a lock keeps it from nobody.

use super::ways::{caches, within};
use super::*;

/// The holder lets go while the first in line is parked, at each of its waits in turn.
async fn a_parked_waiter_is_passed_over(fleet: Fleet) {
    for (holding_pod, polls) in [(0, 1), (1, 1), (1, 2)] {
        let pods: [Cache; 2] = caches(&fleet, |builder| builder).await;
        let held = pods[holding_pod].lock("job", LEASE).acquire(HOUR).await.unwrap();
        let lock = pods[0].lock("job", LEASE);
        let mut parked = Caller::new(lock.acquire(HOUR));
        // A waiter need not be woken before the lock is free, so its later polls may never come.
        _ = tokio::time::timeout(ms(100), parked.poll_times(polls)).await;
        held.release().await.unwrap();

        let there = within(&fleet, 2 * LEASE, "another pod's turn", pods[1].lock("job", LEASE).acquire(HOUR)).await;
        there.unwrap().release().await.unwrap();
        let here = within(&fleet, 2 * LEASE, "this pod's turn", lock.acquire(HOUR)).await.unwrap();

        // What was meant for the parked caller has gone to another, so it must wait again.
        let waited_at = Instant::now() + ms(100);
        parked.poll_until(|| Instant::now() >= waited_at).await;
        here.release().await.unwrap();
        assert!(parked.resume().await.unwrap().is_held());
    }
}

/// The lock is free, so the store grants it to a caller that never reads the reply.
async fn a_caller_parked_before_the_reply_loses_the_lock(fleet: Fleet) {
    let pods: [Cache; 2] = caches(&fleet, |builder| builder).await;
    let lock = pods[0].lock("job", LEASE);
    let mut parked = Caller::new(lock.acquire(HOUR));
    parked.poll_times(1).await;
    if parked.has_ended() {
        // The reply can be there within the first poll. The caller then holds the lock by right.
        drop(parked);
    }
    for pod in &pods {
        let guard = within(&fleet, 2 * LEASE, "the next turn", pod.lock("job", LEASE).acquire(HOUR)).await;
        guard.unwrap().release().await.unwrap();
    }
}

async fn a_parked_release_frees_the_lock(fleet: Fleet) {
    let pods: [Cache; 2] = caches(&fleet, |builder| builder).await;
    let guard = pods[0].lock("job", LEASE).acquire(HOUR).await.unwrap();
    let mut parked = Caller::new(guard.release());
    parked.poll_times(1).await;
    for pod in &pods {
        let guard = within(&fleet, 2 * LEASE, "the next turn", pod.lock("job", LEASE).acquire(HOUR)).await;
        guard.unwrap().release().await.unwrap();
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_parked_waiter_is_passed_over_with_no_store() {
    a_parked_waiter_is_passed_over(Fleet::alone()).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_parked_waiter_is_passed_over_in_memory() {
    a_parked_waiter_is_passed_over(Fleet::memory()).await;
}

#[tokio::test]
async fn a_parked_waiter_is_passed_over_in_redis() {
    a_parked_waiter_is_passed_over(Fleet::redis()).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_caller_parked_before_the_reply_loses_the_lock_in_memory() {
    a_caller_parked_before_the_reply_loses_the_lock(Fleet::memory()).await;
}

#[tokio::test]
async fn a_caller_parked_before_the_reply_loses_the_lock_in_redis() {
    a_caller_parked_before_the_reply_loses_the_lock(Fleet::redis()).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_parked_release_frees_the_lock_in_memory() {
    a_parked_release_frees_the_lock(Fleet::memory()).await;
}

#[tokio::test]
async fn a_parked_release_frees_the_lock_in_redis() {
    a_parked_release_frees_the_lock(Fleet::redis()).await;
}
