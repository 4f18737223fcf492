//! No pod stays in doubt for more than 10 s, and an outage causes no errors for that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use cache_core::feed::{self, ChangeSet, Feed, FeedError};
use cache_core::testing::{MemoryLink, MemoryStore};
use cache_core::{CacheBuilder, OnOutage};
use tokio::time::{Instant, sleep};

use super::*;

/// A pod that has key 7 with the value 1, and is then cut off while the origin moves on to 2.
async fn cut_off(builder: CacheBuilder, policy: Policy) -> (Items, Origin, MemoryLink) {
    let (link, origin) = (MemoryStore::new().link(), Origin::default());
    let pod = Items::new(builder.memory(&link).build().unwrap(), policy, &origin);
    pod.get(7).await;
    link.set_down(true);
    origin.write();
    (pod, origin, link)
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_cut_off_loads_each_entry_again_every_ten_seconds() {
    for policy in [sync_for(HOUR), sync_for(secs(1)).stale(HOUR), sync_for(HOUR).local(), Policy::new(HOUR)] {
        let (pod, origin, _link) = cut_off(Cache::builder(), policy.clone()).await;
        sleep(secs(10)).await;
        assert_eq!(pod.named.peek(&7).await, Ok(None), "{policy:?}");
        assert_eq!([pod.get(7).await, origin.write(), pod.get(7).await], [2, 3, 2], "{policy:?}");
        sleep(secs(10)).await;
        assert_eq!((pod.get(7).await, origin.loads()), (3, 3), "{policy:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn until_then_it_serves_from_memory() {
    let (pod, origin, _link) = cut_off(Cache::builder(), sync_for(HOUR)).await;
    sleep(secs(9)).await;
    assert_eq!((pod.get(7).await, origin.loads()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_fails_gives_the_unconfirmed_value_and_later_calls_do_not_try_for_a_while() {
    let (pod, origin, _link) = cut_off(Cache::builder(), sync_for(secs(60))).await;
    origin.fail_with(io::ErrorKind::Other);
    sleep(secs(10)).await;
    for _ in 0..450 {
        assert_eq!(pod.get(7).await, 1);
        sleep(ms(100)).await;
    }
    // After pauses of 1, 2, 4, 8, 10 and 10 s, and the first load.
    assert_eq!(origin.loads(), 8);
    sleep(secs(5)).await;
    assert!(pod.try_get(7).await.is_err(), "its own windows have ended");
}

#[tokio::test(start_paused = true)]
async fn a_load_that_is_refused_gives_the_unconfirmed_value() {
    let (pod, origin, _link) = cut_off(Cache::builder().on_outage(OnOutage::Reject), sync_for(HOUR)).await;
    sleep(secs(10)).await;
    assert_eq!((pod.get(7).await, origin.loads()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn callers_wait_a_second_for_a_slow_load_which_then_replaces_the_value() {
    let (pod, origin, _link) = cut_off(Cache::builder(), sync_for(HOUR)).await;
    sleep(secs(10)).await;
    let began = Instant::now();
    let (leader, gate) = pod.get_held(7).await;
    let waiters = pod.spawn_waiters(7, 5).await;
    assert_eq!((value_of(leader).await, values_of(waiters).await, pod.get(7).await), (1, vec![1; 5], 1));
    assert_eq!(began.elapsed().as_millis() / 100, 10);
    gate.open();
    settle().await;
    assert_eq!((pod.get(7).await, origin.loads()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_that_borrows_is_given_longer_each_time() {
    let (pod, origin, _link) = cut_off(Cache::builder(), sync_for(HOUR)).await;
    let mut answers = Vec::new();
    for _ in 0..3 {
        sleep(secs(10)).await;
        let slow = async || {
            sleep(secs(3)).await;
            origin.clone().load().await
        };
        let began = Instant::now();
        answers.push((pod.named.get_or_load_borrowed(&7, slow).await.unwrap(), began.elapsed().as_secs()));
    }
    assert_eq!(answers, [(1, 1), (1, 2), (2, 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_the_user_sets_is_hard_and_may_be_longer() {
    let (pod, origin, _link) = cut_off(Cache::builder().max_disconnected(secs(30)), sync_for(HOUR)).await;
    sleep(secs(25)).await;
    assert_eq!(pod.get(7).await, 1);
    sleep(secs(5)).await;
    origin.fail_with(io::ErrorKind::Other);
    assert!(pod.try_get(7).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn only_a_function_that_nothing_can_invalidate_is_exempt() {
    #[cached(ttl = "1h", skip(n))]
    async fn plain(n: u8) -> u8 {
        n
    }

    #[cached(ttl = "1h", skip(n))]
    async fn with_late_tag(n: u8) -> u8 {
        depends_on("late");
        n
    }

    #[cached(ttl = "1h", skip(n), name = "with handle", handle = _entry)]
    async fn with_handle(n: u8) -> u8 {
        n
    }

    #[cached(ttl = "1h", skip(n))]
    async fn above(which: u8, n: u8) -> u8 {
        match which {
            0 => plain(n).await,
            1 => with_late_tag(n).await,
            _ => with_handle(n).await,
        }
    }

    let link = MemoryStore::new().link();
    let cache = Cache::builder().memory(&link).build().unwrap();
    let ask = async |n| [above(0, n).await, above(1, n).await, above(2, n).await, plain(n).await];
    cache.scope(ask(1)).await;
    link.set_down(true);
    sleep(secs(11)).await;
    assert_eq!(cache.scope(ask(2)).await, [1, 2, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_built_from_an_unconfirmed_one_does_not_last_longer_for_that() {
    let (pod, origin, _link) = cut_off(Cache::builder(), sync_for(HOUR)).await;
    let outer = pod.cache.named::<u64, u64>("outer", sync_for(HOUR));
    let get = async || outer.get_or_load_borrowed(&7, || pod.try_get(7)).await.unwrap();
    sleep(secs(9)).await;
    assert_eq!(get().await, 1);
    origin.fail_with(io::ErrorKind::Other);
    sleep(secs(1)).await;
    assert_eq!([get().await, get().await, pod.cache.stats().of("outer").loads_started], [1, 1, 2]);
    origin.fail_with(None);
    sleep(secs(2)).await;
    assert_eq!(get().await, 2);
}

/// A log in which nothing happens, and which can become unreadable.
#[derive(Clone, Default)]
struct Log(Arc<AtomicBool>);

impl Feed for Log {
    type Position = u8;

    fn id(&self) -> &str {
        "log"
    }

    async fn changes(&self, since: Option<&u8>) -> Result<ChangeSet<u8>, FeedError> {
        let mut changes = ChangeSet::new(self.latest(since).await?);
        if since.is_none() {
            changes.invalidate_all("there is no position");
        }
        Ok(changes)
    }

    async fn latest(&self, _: Option<&u8>) -> Result<u8, FeedError> {
        if self.0.load(SeqCst) { Err("the log is unreadable".into()) } else { Ok(0) }
    }

    fn covers(&self, _: &u8, _: &u8) -> bool {
        true
    }
}

/// In real time, since a feed is followed on a thread of its own.
#[tokio::test]
async fn a_pod_that_cannot_read_its_log_doubts_tagged_values_in_memory_and_in_the_store() {
    let (fleet, origin, log) = (Fleet::redis(), Origin::default(), Log::default());
    let [pod, other] = fleet.pods(&sync_for(HOUR), &origin).await;
    let follower = feed::follow(&pod.cache, log.clone(), feed::Options::default()).unwrap();
    follower.catch_up().await.unwrap();
    let untagged = pod.cache.named("untagged", sync_for(HOUR));
    assert_eq!([pod.get(1).await, other.get(2).await, other.get(3).await, get(&untagged, 1).await], [1; 4]);
    log.0.store(true, SeqCst);
    origin.write();
    until("it is 10 s behind", || pod.cache.health().lag() > Some(secs(10))).await;

    assert_eq!(pod.named.peek(&2).await, Ok(None));
    assert_eq!([pod.get(1).await, pod.get(2).await, get(&untagged, 2).await], [2, 2, 1]);
    assert_eq!([origin.write(), pod.get(1).await], [3, 2], "what it has loaded is good for 10 s");
    origin.fail_with(io::ErrorKind::Other);
    assert_eq!((pod.get(3).await, pod.counts().loads_failed), (1, 1));
}
