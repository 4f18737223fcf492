//! `get_many`.

use std::io;
use std::sync::Arc;

use cache_core::{Cache, Error, Named, Policy};
use futures_util::future::join_all;
use parking_lot::Mutex;
use test_servers::{Flow, Proxy, Redis};
use tokio::task::JoinHandle;
#[cfg(feature = "paused-clock")]
use tokio::time::advance;

use crate::support::*;

/// Row `id` holds `id` plus 1,000 times the origin's number. Row 13 does not exist.
#[derive(Clone, Default)]
struct Table {
    origin: Origin,
    queries: Arc<Mutex<Vec<Vec<u64>>>>,
}

impl Table {
    async fn query(self, mut ids: Vec<u64>) -> io::Result<Vec<(u64, u64)>> {
        ids.sort_unstable();
        self.queries.lock().push(ids.clone());
        let number = self.origin.load().await?;
        Ok(ids.into_iter().filter(|id| *id != 13).map(|id| (id, number * 1000 + id)).collect())
    }

    fn take_queries(&self) -> Vec<Vec<u64>> {
        std::mem::take(&mut self.queries.lock())
    }
}

#[derive(Clone)]
struct Rows {
    cache: Cache,
    named: Named<u64, Option<u64>>,
    table: Table,
}

type Call = JoinHandle<io::Result<Vec<Option<u64>>>>;

impl Rows {
    fn new(cache: Cache, policy: Policy, table: &Table) -> Self {
        Self { named: cache.named("row", policy).tags(|id| [format!("row:{id}")]), cache, table: table.clone() }
    }

    fn spawn(&self, ids: impl IntoIterator<Item = u64>) -> Call {
        let (Self { named, table, .. }, ids) = (self.clone(), Vec::from_iter(ids));
        tokio::spawn(async move { named.get_many(ids, move |ids| table.clone().query(ids)).await })
    }

    async fn get(&self, ids: impl IntoIterator<Item = u64>) -> Vec<u64> {
        rows_of(self.spawn(ids)).await
    }

    async fn held(&self, ids: impl IntoIterator<Item = u64>) -> (Call, Gate) {
        let gate = self.table.origin.hold_next();
        let call = self.spawn(ids);
        gate.reached().await;
        (call, gate)
    }

    async fn until_waiting(&self, count: u64) {
        until("they wait", || self.cache.stats().of("row").loads_coalesced == count).await;
    }
}

/// An absent row is 0.
async fn rows_of(call: Call) -> Vec<u64> {
    soon(call).await.unwrap().unwrap().into_iter().map(Option::unwrap_or_default).collect()
}

fn inline_and_detached() -> [Policy; 2] {
    [sync_for(HOUR), sync_for(HOUR).stale(HOUR)]
}

on_each! { [alone, memory, redis, cluster, serverless, postgres, sqlite]
    async fn one_query_has_just_the_missing_keys_and_absent_ones_are_cached(fleet) {
        for policy in inline_and_detached() {
            let table = Table::default();
            let a = Rows::new(fleet.cache().await, policy.clone(), &table);
            let b = Rows::new(fleet.cache().await, policy, &table);
            a.cache.invalidate_all().await.unwrap();
            assert_eq!(a.get([2, 13, 1, 2]).await, [1002, 0, 1001, 1002]);
            assert_eq!(b.get([1, 3, 13, 4]).await, [1001, 1003, 0, 1004]);
            assert!(b.get([]).await.is_empty());
            assert_eq!(a.named.peek(&4).await.unwrap(), Some(Some(1004)));
            assert_eq!(table.take_queries(), [vec![1, 2, 13], vec![3, 4]]);
        }
    }

    async fn a_batch_joins_single_and_batch_loads_and_is_joined_by_them(fleet) {
        let table = Table::default();
        let a = Rows::new(fleet.cache().await, sync_for(HOUR), &table);
        let b = Rows::new(fleet.cache().await, sync_for(HOUR), &table);
        let single = |rows: &Rows, id: u64, gate: Gate| {
            let named = rows.named.clone();
            let load = || async move { gate.pass().await; io::Result::Ok(Some(7)) };
            tokio::spawn(async move { named.get_or_load(&id, load).await.unwrap() })
        };
        let single_gate = Gate::default();
        let first = single(&a, 1, single_gate.clone());
        single_gate.reached().await;
        let (second, batch_gate) = a.held([2, 3]).await;
        let (third, own_gate) = b.held([1, 2, 4, 5]).await;
        let last = single(&b, 5, Gate::default());
        b.until_waiting(3).await;

        [single_gate, batch_gate, own_gate].iter().for_each(Gate::open);
        assert_eq!((rows_of(second).await, rows_of(third).await), (vec![1002, 1003], vec![7, 1002, 1004, 1005]));
        assert_eq!((first.await.unwrap(), soon(last).await.unwrap()), (Some(7), Some(1005)));
        assert_eq!(table.take_queries(), [[2, 3], [4, 5]]);
    }

    async fn an_invalidation_overtakes_one_key_of_a_slow_batch(fleet) {
        let table = Table::default();
        let pod = Rows::new(fleet.cache().await, sync_for(HOUR), &table);
        let (slow, gate) = pod.held([1, 2, 3]).await;
        table.origin.write();
        pod.named.invalidate(&1).await.unwrap();
        pod.cache.invalidate_tag("row:2").await.unwrap();
        gate.open();
        rows_of(slow).await;
        let other = Rows::new(fleet.cache().await, sync_for(HOUR), &table);
        assert_eq!(other.get([1, 2, 3]).await, [2001, 2002, 1003]);
        assert_eq!(pod.get([1, 2, 3]).await, [2001, 2002, 1003]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn overlapping_batches_neither_deadlock_nor_load_a_key_twice() {
    let (fleet, mut random) = (Fleet::redis(), fastrand::Rng::with_seed(6));
    for (policy, cap) in inline_and_detached().into_iter().flat_map(|policy| [(policy.clone(), 1), (policy, 64)]) {
        let (table, namespace) = (Table::default(), format!("run{}", random.u32(..)));
        let pod = || fleet.builder().namespace(&namespace).max_concurrent_loads(cap).build().unwrap();
        let pods = [(); 3].map(|()| Rows::new(pod(), policy.clone(), &table));
        let batches = Vec::from_iter((0..30).map(|_| Vec::from_iter((0..20).map(|_| random.u64(100..200)))));
        let calls = batches.iter().zip(pods.iter().cycle()).map(|(ids, pod)| pod.get(ids.clone()));
        for (ids, rows) in batches.iter().zip(join_all(calls).await) {
            assert_eq!(rows, Vec::from_iter(ids.iter().map(|id| 1000 + id)));
        }
        let (mut loaded, mut wanted) = (table.take_queries().concat(), batches.concat());
        loaded.sort_unstable();
        wanted.sort_unstable();
        wanted.dedup();
        assert_eq!(loaded, wanted);
    }
}

#[tokio::test]
async fn every_key_is_asked_for_and_committed_before_any_reply_comes() {
    let (redis, table) = (Redis::start(), Table::default());
    let proxy = Proxy::to(redis.port).await;
    let cache = Cache::builder().redis(proxy.url()).store_timeout(secs(20)).build().unwrap();
    let pod = Rows::new(cache, sync_for(HOUR).lease(secs(60)), &table);
    pod.get([0]).await;
    let count = |suffix: &str| redis.keys(&format!("*{suffix}")).len();

    proxy.set_replies(Flow::Held);
    let gate = table.origin.hold_next();
    let call = pod.spawn(1..=1000);
    until("one round trip takes every lease", || count(":lock") == 1000).await;
    proxy.set_replies(Flow::Open);
    gate.reached().await;
    proxy.set_replies(Flow::Held);
    gate.open();
    until("a second stores every value", || count(":value") == 1001).await;
    proxy.set_replies(Flow::Open);
    assert_eq!((rows_of(call).await.len(), table.take_queries().len()), (1000, 2));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn stale_keys_are_served_at_once_and_refresh_in_one_query_on_one_permit() {
    let (table, builder) = (Table::default(), Fleet::memory().builder());
    let cache = builder.max_concurrent_loads(1).max_queued_loads(1).max_background_loads(1).build().unwrap();
    let pod = Rows::new(cache, sync_for(secs(10)).stale(HOUR), &table);
    let (first, gate) = pod.held(0..100).await;
    let queued = pod.spawn(100..200);
    settle().await;
    assert_eq!(table.origin.loads(), 1);
    gate.open();
    join_all([first, queued].map(rows_of)).await;

    advance(secs(11)).await;
    table.origin.write();
    assert_eq!(pod.get(0..200).await[199], 1199);
    settle().await;
    assert_eq!(pod.get(0..200).await[199], 2199);
    assert_eq!(table.take_queries(), [0..100, 100..200, 0..200].map(Vec::from_iter));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_failure_or_a_panic_reaches_the_caller_and_its_waiters_and_a_cancelled_batch_hands_over() {
    let table = Table::default();
    let pod = Rows::new(Cache::default(), sync_for(HOUR), &table);
    let race = async |waiting| {
        let (leader, gate) = pod.held([1, 2, 3]).await;
        let waiter = pod.spawn([2, 3]);
        pod.until_waiting(waiting).await;
        (leader, gate, waiter)
    };

    let (leader, gate, waiter) = race(2).await;
    table.origin.fail_with(io::ErrorKind::ConnectionReset);
    gate.open();
    assert_eq!(leader.await.unwrap().unwrap_err().to_string(), "the origin is down");
    let shared = waiter.await.unwrap().unwrap_err();
    assert_eq!(shared.kind(), io::ErrorKind::ConnectionReset);
    assert_eq!(shared.to_string(), "the shared load failed: the origin is down");
    table.origin.fail_with(None);

    let (leader, gate, waiter) = race(4).await;
    gate.panic();
    assert!(leader.await.unwrap_err().is_panic());
    assert_eq!(cache_error(&waiter.await.unwrap().unwrap_err()), &Error::Panicked);

    let (leader, _gate, waiter) = race(6).await;
    leader.abort();
    assert_eq!(rows_of(waiter).await, [1002, 1003]);
    assert_eq!(table.take_queries()[3..], [[2, 3]]);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_loader_may_read_the_cache_even_for_a_key_of_its_own_batch() {
    let cache = Cache::builder().max_concurrent_loads(1).build().unwrap();
    let named = cache.named::<u64, Option<u64>>("row", sync_for(HOUR));
    let inner = named.clone();
    let load = move |ids: Vec<u64>| {
        let inner = inner.clone();
        async move {
            let doubled = |ids: Vec<u64>| async { io::Result::Ok(ids.into_iter().map(|id| (id, id * 2))) };
            let sum = inner.get_many([1, 2, 3, 9], doubled).await?.into_iter().flatten().sum::<u64>();
            io::Result::Ok(ids.into_iter().map(move |id| (id, sum)))
        }
    };
    assert_eq!(soon(named.get_many([1, 2, 3], load)).await.unwrap(), [Some(30); 3]);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_batch_makes_one_query_in_an_outage_and_while_switched_off() {
    let (link, table) = (cache_core::testing::MemoryStore::new().link(), Table::default());
    let pod = Rows::new(Cache::builder().memory(&link).build().unwrap(), sync_for(HOUR), &table);
    link.set_down(true);
    assert_eq!(pod.get([1, 2]).await, [1001, 1002]);
    pod.cache.set_enabled(false);
    assert_eq!(pod.get([1, 2]).await, [1001, 1002]);
    assert_eq!(table.take_queries(), [[1, 2], [1, 2]]);
}
