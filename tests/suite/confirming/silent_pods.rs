//! What a writer waits for, and for how long, on a paused clock.

use std::io;
use std::time::Duration;

use cache_core::testing::{MemoryLink, MemoryStore};
use cache_core::{Cache, CacheBuilder, Confirm};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use crate::support::*;

struct Pair {
    store: MemoryStore,
    origin: Origin,
    writer: Items,
    /// It has item 7 in memory.
    reader: Items,
    link: MemoryLink,
}

impl Pair {
    async fn new() -> Self {
        Self::with(Cache::builder()).await
    }

    async fn with(writer: CacheBuilder) -> Self {
        let (store, origin) = (MemoryStore::new(), Origin::default());
        let link = store.link();
        let pod = |builder: CacheBuilder| Items::new(builder.build().unwrap(), sync_for(HOUR).stale(HOUR), &origin);
        let (writer, reader) =
            (pod(writer.memory(&store.link())), pod(Cache::builder().pod_name("slow").memory(&link)));
        sleep(secs(5)).await;
        assert_eq!(reader.get(7).await, 1);
        Self { store, origin, writer, reader, link }
    }

    /// Returns how long the invalidation took.
    async fn write(&self) -> Duration {
        self.origin.write();
        timed(self.writer.named.invalidate(&7)).await
    }
}

async fn timed<T, E: std::fmt::Debug>(write: impl Future<Output = Result<T, E>>) -> Duration {
    let began = Instant::now();
    write.await.unwrap();
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn every_way_to_write_waits_for_a_pod_whose_notices_are_late() {
    for way in 0..9 {
        let Pair { origin, writer, reader, link, .. } = Pair::new().await;
        let Items { cache, named, .. } = &writer;
        link.hold_notices(true);
        let version = origin.write();
        let write = async {
            match way {
                0 => named.invalidate(&7).await.unwrap(),
                1 => named.invalidate_all().await.unwrap(),
                2 => named.set(&7, version).await.unwrap(),
                3 => _ = named.refresh(&7, async || io::Result::Ok(version)).await.unwrap(),
                4 => _ = named.refresh(&7, async || Err(io::Error::other("down"))).await.unwrap_err(),
                5 => cache.invalidate_tag("all").await.unwrap(),
                6 => cache.invalidate_tags(["all", "other"]).await.unwrap(),
                7 => cache.invalidate_after(["all"], async {}).await,
                _ => cache.invalidate_all().await.unwrap(),
            }
            assert_eq!(reader.get(7).await, version, "way {way}");
        };
        let deliver = async {
            sleep(ms(if way == 4 { 40 } else { 300 })).await;
            link.hold_notices(false);
        };
        let took = timed(async { io::Result::Ok(tokio::join!(write, deliver)) }).await;
        assert!(took < ms(500), "way {way} took {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_mark_no_pod_takes_the_value_for_fresh() {
    let pair = Pair::new().await;
    pair.link.hold_notices(true);
    pair.origin.write();
    pair.writer.cache.mark_tag_stale("all").await.unwrap();
    assert_eq!((pair.reader.get(7).await, pair.reader.counts().stale_served), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_call_after_the_write_does_not_join_an_older_load() {
    let pair = Pair::new().await;
    pair.link.hold_notices(true);
    sleep(secs(3)).await;
    let (older, gate) = pair.reader.get_held(8).await;
    pair.origin.write();
    assert_eq!(timed(pair.writer.named.invalidate(&8)).await, Duration::ZERO);
    let later = pair.reader.spawn_get(8);
    settle().await;
    gate.open();
    assert_eq!((value_of(older).await, value_of(later).await), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_silent_pod_delays_writes_once_and_then_asks_the_store_for_each_call() {
    let pair = Pair::new().await;
    pair.link.hold_notices(true);
    let first = join_all((0..20).map(|_| pair.write())).await;
    assert!(first.iter().all(|took| (secs(1)..secs(3)).contains(took)), "{first:?}");
    for version in 22..25 {
        pair.reader.get(7).await;
        assert_eq!((pair.write().await, pair.reader.get(7).await), (Duration::ZERO, version));
    }

    pair.link.hold_notices(false);
    settle().await;
    pair.reader.get(7).await;
    let hits = pair.reader.counts().hits;
    assert_eq!((pair.reader.get(7).await, pair.reader.counts().hits), (24, hits + 1));
    let pods = pair.writer.cache.fleet().survey().await.unwrap().pods;
    let delays =
        Vec::from_iter(pods.iter().filter(|pod| pod.delayed_writes > 0).map(|it| (it.label(), it.delayed_writes)));
    assert_eq!(delays, [("slow", 20)]);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_waits_for_a_silent_pod_does_not_hold_up_its_keys_readers() {
    let pair = Pair::new().await;
    pair.link.hold_notices(true);
    let refresh = timed(pair.writer.named.refresh(&7, async || io::Result::Ok(70)));
    let read = async {
        settle().await;
        timed(pair.writer.try_get(7)).await
    };
    let (refreshing, reading) = tokio::join!(refresh, read);
    assert!(refreshing > secs(1) && reading < ms(100), "{refreshing:?} {reading:?}");
    assert_eq!((pair.writer.get(7).await, pair.reader.get(7).await), (70, 70));
}

#[tokio::test(start_paused = true)]
async fn a_closed_connection_is_no_proof_that_a_pod_has_ended() {
    let pair = Pair::new().await;
    pair.link.cut_subscription(true);
    pair.write().await;
    assert_eq!(pair.reader.get(7).await, 2);
}

#[tokio::test(start_paused = true)]
async fn an_operator_and_a_pod_that_starts_or_shuts_down_delay_nothing() {
    let pair = Pair::new().await;
    let start = |builder: CacheBuilder| builder.memory(&pair.store.link()).build().unwrap();
    let closing = start(Cache::builder());
    assert_eq!(pair.write().await, Duration::ZERO);
    settle().await;
    closing.shutdown().await;
    assert_eq!(pair.write().await, Duration::ZERO);

    let link = pair.store.link();
    let _operator = Cache::builder().operator().memory(&link).build().unwrap();
    sleep(secs(3)).await;
    link.set_down(true);
    assert_eq!(pair.write().await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_writer_waits_out_a_roster_that_was_lost() {
    for is_writer_new in [false, true] {
        let pair = Pair::new().await;
        if is_writer_new {
            pair.link.hold_notices(true)
        } else {
            pair.link.cut_subscription(true)
        }
        pair.store.flush();
        let writer = if is_writer_new {
            Cache::builder().memory(&pair.store.link()).build().unwrap()
        } else {
            pair.writer.cache
        };
        pair.origin.write();
        assert!(timed(writer.invalidate_tag("all")).await < secs(3));
        assert_eq!(pair.reader.get(7).await, 2, "a new writer: {is_writer_new}");
    }
}

#[tokio::test(start_paused = true)]
async fn confirm_store_waits_for_no_pod_and_a_scope_overrides_the_cache() {
    let pair = Pair::new().await;
    pair.link.hold_notices(true);
    let through_a_task = pair.writer.cache.invalidate_after(["all"], async { io::Result::Ok(()) });
    assert_eq!(
        Confirm::Store.scope(pair.write()).await + timed(Confirm::Store.scope(through_a_task)).await,
        Duration::ZERO
    );
    assert_eq!(pair.reader.get(7).await, 1);

    let pair = Pair::with(Cache::builder().confirm(Confirm::Store)).await;
    pair.link.hold_notices(true);
    assert_eq!((pair.write().await, pair.reader.get(7).await), (Duration::ZERO, 1));
    Confirm::Fleet.scope(pair.write()).await;
    assert_eq!(pair.reader.get(7).await, 3);
}
