//! `idle`, and the listener for what leaves memory.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use cache_core::RemovalCause::{self, Evicted, Expired, Idle, Invalidated, Replaced};
use cache_core::{Cache, CacheBuilder, Policy, block_on, cached};
use parking_lot::Mutex;

use crate::support::*;

#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<(u64, RemovalCause)>>>);

impl Heard {
    fn of(builder: CacheBuilder) -> (Self, Cache) {
        let heard = Self::default();
        let list = heard.clone();
        let builder = builder.on_removal(move |removal| {
            assert_eq!((removal.name(), removal.value::<String>()), ("item", None));
            list.0.lock().push((*removal.value().unwrap(), removal.cause()));
        });
        (heard, builder.build().unwrap())
    }

    fn take(&self) -> Vec<(u64, RemovalCause)> {
        std::mem::take(&mut self.0.lock())
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn an_entry_stays_while_it_is_read_and_leaves_when_it_is_not() {
    #[cached(ttl = "1h", idle = "16s", cache = pod, skip(pod, origin), name = "item")]
    async fn item(pod: &Cache, origin: &Origin) -> u64 {
        origin.clone().load().await.unwrap()
    }

    let ((heard, pod), origin) = (Heard::of(Cache::builder()), Origin::default());
    // The short pauses put reads at every point of the span that one note covers.
    for pause in [15_999, 300, 15_999, 999, 15_999, 1, 1_000, 15_999] {
        item(&pod, &origin).await;
        tokio::time::sleep(ms(pause)).await;
    }
    item(&pod, &origin).await;
    assert_eq!((origin.loads(), heard.take()), (1, vec![]));

    tokio::time::sleep(secs(17)).await;
    item(&pod, &origin).await;
    assert_eq!((origin.loads(), heard.take()), (2, vec![(1, Idle)]));
    tokio::time::sleep(secs(48)).await;
    assert_eq!((pod.stats().entries(), heard.take()), (0, vec![(1, Idle)]));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn an_idle_entry_comes_back_from_the_store_without_a_load() {
    let (fleet, origin) = (Fleet::memory(), Origin::default());
    let pod = fleet.pod(&sync_for(HOUR).idle(secs(10)), &origin).await;
    pod.get(7).await;
    tokio::time::sleep(secs(60)).await;
    assert_eq!(pod.cache.stats().entries(), 0);
    pod.get(7).await;
    assert_eq!((origin.loads(), pod.counts().redis_hits), (1, 1));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn each_removal_is_reported_once_with_its_cause() {
    let ((heard, cache), origin) = (Heard::of(Cache::builder().max_entries(1)), Origin::default());
    let pod = Items::new(cache, sync_for(secs(100)).refresh(secs(50)).error_ttl(secs(1)), &origin);
    let load = async |key| (pod.get(key).await, origin.write());

    load(1).await;
    load(2).await;
    assert_eq!(heard.take(), [(1, Evicted)]);
    pod.named.invalidate(&2).await.unwrap();
    assert_eq!(heard.take(), [(2, Invalidated)]);

    load(3).await;
    pod.cache.invalidate_tag("all").await.unwrap();
    tokio::time::sleep(secs(31)).await;
    assert_eq!(heard.take(), [(3, Invalidated)]);

    load(4).await;
    tokio::time::sleep(secs(60)).await;
    pod.get(4).await;
    settle().await;
    assert_eq!(heard.take(), [(4, Replaced)]);
    tokio::time::sleep(secs(131)).await;
    assert_eq!(heard.take(), [(5, Expired)]);

    origin.fail_with(std::io::ErrorKind::NotFound);
    pod.try_get(5).await.unwrap_err();
    tokio::time::sleep(secs(32)).await;
    assert_eq!((pod.cache.stats().entries(), heard.take()), (0, vec![]), "a remembered error is no value");
}

on_each! {
    [alone, redis]

    async fn a_listener_may_use_the_cache_and_may_panic(fleet) {
        let cache = Arc::new(OnceLock::<Cache>::new());
        let (own, threads) = (Arc::downgrade(&cache), Arc::new(Mutex::new(Vec::new())));
        let seen = Arc::clone(&threads);
        let builder = fleet.builder().max_entries(2).on_removal(move |_| {
            let Some(cache) = own.upgrade() else { return };
            // It takes the locks of the flights and of memory, and needs the cache's thread.
            let items = cache.get().unwrap().named::<u64, u64>("item", Policy::new(HOUR));
            (100..164).for_each(|key| block_on(items.invalidate(&key)).unwrap());
            seen.lock().push(std::thread::current().name().map(str::to_owned));
            panic!("the listener panics on purpose");
        });
        let pod = Items::new(cache.get_or_init(|| builder.build().unwrap()).clone(), sync_for(HOUR), &Origin::default());
        for key in 0..5 {
            assert_eq!(pod.get(key).await, 1);
        }
        until("all are reported", || threads.lock().len() == 3).await;
        assert!(!threads.lock().contains(&Some("cache-driver".to_owned())));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn values_do_not_pile_up_behind_a_slow_listener() {
    const VALUE_BYTES: usize = 20_000;
    const FIT: u64 = 50;
    const CALLERS: u64 = 4;
    let (redis, heard) = (test_servers::Redis::start(), Arc::new(AtomicU64::new(0)));
    let count = Arc::clone(&heard);
    let builder = Cache::builder().redis(redis.url()).store_timeout(secs(30)).max_bytes(FIT * VALUE_BYTES as u64);
    let slow = builder.on_removal(move |_| {
        std::thread::sleep(ms(20));
        count.fetch_add(1, SeqCst);
    });
    let cache = slow.build().unwrap();
    let loads = Arc::new(AtomicU64::new(0));
    let call_many = async |first: u64| {
        let (texts, loads, heard) = (cache.named::<u64, String>("text", sync_for(HOUR)), loads.clone(), heard.clone());
        let caller = async move {
            for key in (first..12 * FIT).step_by(CALLERS as usize) {
                texts.get_or_load(&key, async || std::io::Result::Ok("x".repeat(VALUE_BYTES))).await.unwrap();
                let alive = (loads.fetch_add(1, SeqCst) + 1).saturating_sub(heard.load(SeqCst));
                assert!(alive < 2 * FIT, "{alive} values are alive, and {FIT} fit");
            }
        };
        tokio::spawn(caller).await.unwrap();
    };
    futures_util::future::join_all((0..CALLERS).map(call_many)).await;
    assert!(heard.load(SeqCst) > 10 * FIT);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listener_holds_up_neither_the_waiters_nor_the_permit_of_the_load_that_evicts() {
    let (go_on, may_go_on) = std::sync::mpsc::channel::<()>();
    let may_go_on = Mutex::new(may_go_on);
    let builder = Cache::builder().max_entries(1).max_concurrent_loads(1);
    let cache =
        builder.on_removal(move |_| _ = tokio::task::block_in_place(|| may_go_on.lock().recv())).build().unwrap();
    let items = Items::new(cache, sync_for(HOUR), &Origin::default());
    items.get(1).await;
    let (leader, gate) = items.get_held(2).await;
    let waiters = items.spawn_waiters(2, 3).await;
    gate.open();
    assert_eq!(soon(values_of(waiters)).await, [1; 3]);
    let (next, gate) = soon(items.get_held(3)).await;
    drop(go_on);
    gate.open();
    assert_eq!(values_of(vec![leader, next]).await, [1; 2]);
}

#[tokio::test]
async fn an_evicted_values_panic_does_not_reach_the_caller_who_evicts_it() {
    #[derive(Debug)]
    struct Bomb;

    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("a value's drop");
        }
    }

    let cache = Cache::builder().max_entries(1).build().unwrap();
    let values = cache.named_local::<u64, Option<Arc<Bomb>>>("values", sync_for(HOUR));
    values.set(&0, Some(Arc::new(Bomb))).await.unwrap();
    for key in 1..10 {
        values.get_or_load(&key, async || std::io::Result::Ok(None)).await.unwrap();
    }
    assert!(values.peek(&0).await.unwrap().is_none());
}
