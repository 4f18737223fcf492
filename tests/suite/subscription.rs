//! What a pod does about notices that are lost, late or repeated.

use std::io;

use cache_core::testing::{MemoryLink, MemoryStore};
use cache_core::{Cache, CacheBuilder, Confirm, Connection};
use test_servers::{Flow, Proxy};
use tokio::time::sleep;

use crate::support::*;

/// Two pods, the second behind a link that can be made to fail.
fn pair(origin: &Origin, second: CacheBuilder) -> (Items, Items, MemoryLink) {
    let store = MemoryStore::new();
    let link = store.link();
    let pod = |builder: CacheBuilder| Items::new(builder.build().unwrap(), sync_for(HOUR), origin);
    (pod(Cache::builder().memory(&store.link())), pod(second.memory(&link)), link)
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn after_a_gap_each_entry_is_checked_and_those_that_stand_cost_no_load() {
    let origin = Origin::default();
    let (a, b, link) = pair(&origin, Cache::builder());
    assert_eq!([b.get(7).await, b.get(8).await], [1; 2]);
    link.cut_subscription(true);
    origin.write();
    a.named.invalidate(&7).await.unwrap();
    link.cut_subscription(false);
    settle().await;
    assert_eq!((b.get(7).await, b.get(8).await, origin.loads()), (2, 1, 3));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_pod_that_hears_nothing_but_reaches_redis_follows_within_three_seconds() {
    for has_ever_subscribed in [true, false] {
        let origin = Origin::default();
        let (a, b, link) = pair(&origin, Cache::builder());
        link.cut_subscription(!has_ever_subscribed);
        b.get(7).await;
        link.hold_notices(true);
        origin.write();
        a.cache.invalidate_tag("all").await.unwrap();
        sleep(secs(3)).await;
        assert_eq!(b.get(7).await, 2);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_pod_that_is_cut_off_serves_its_memory_for_at_most_max_disconnected() {
    for (limit, at_last) in [(HOUR, 1), (secs(30), 2)] {
        let origin = Origin::default();
        let (_, b, link) = pair(&origin, Cache::builder().max_disconnected(limit));
        b.get(7).await;
        link.set_down(true);
        origin.write();
        sleep(secs(28)).await;
        assert_eq!(b.get(7).await, 1);
        sleep(secs(3)).await;
        assert_eq!(b.get(7).await, at_last);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn an_entry_that_missed_its_check_is_not_revived_by_a_later_outage() {
    let origin = Origin::default();
    let (a, b, link) = pair(&origin, Cache::builder());
    b.get(7).await;
    link.set_down(true);
    origin.write();
    a.named.invalidate(&7).await.unwrap();
    link.set_down(false);
    sleep(secs(60)).await;
    link.set_down(true);
    assert_eq!(b.get(7).await, 2);
}

#[tokio::test]
async fn the_heartbeat_notices_a_subscription_that_is_open_but_silent() {
    for fault in [Flow::Held, Flow::Cut] {
        let (fleet, origin) = (Fleet::redis(), Origin::default());
        let (a, proxy) = (fleet.pod(&sync_for(HOUR), &origin).await, Proxy::to(fleet.server().port).await);
        let b = Items::new(fleet.builder().redis(proxy.url()).build().unwrap(), sync_for(HOUR), &origin);
        assert_eq!([b.get(7).await, b.get(8).await], [1; 2]);
        proxy.set_messages(fault);
        until("it is noticed", || matches!(b.cache.health().connection(), Connection::Unreachable { .. })).await;
        origin.write();
        a.named.invalidate(&7).await.unwrap();
        proxy.set_messages(Flow::Open);
        connected(&b.cache).await;
        assert_eq!([b.get(7).await, b.get(8).await], [2, 1]);
    }
}

#[tokio::test]
async fn an_outer_entry_is_not_built_from_an_inner_value_whose_notice_is_on_its_way() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let (a, proxy) = (fleet.pod(&sync_for(HOUR), &origin).await, Proxy::to(fleet.server().port).await);
    let b = Items::new(fleet.builder().redis(proxy.url()).build().unwrap(), sync_for(HOUR), &origin);
    let page = |pod: &Items| pod.cache.named::<u64, u64>("page", sync_for(HOUR).no_inherit()).tags(|_| ["all"]);
    b.get(7).await;
    proxy.set_messages(Flow::Held);
    origin.write();
    a.cache.invalidate_tag("all").await.unwrap();
    let (outer, inner) = (page(&b), b.clone());
    let built = tokio::spawn(async move { outer.get_or_load(&7, async move || inner.try_get(7).await).await });
    until("the outer load runs", || b.cache.stats().of("page").loads_started == 1).await;
    proxy.set_messages(Flow::Open);
    assert_eq!((value_of(built).await, page(&a).peek(&7).await), (2, Ok(Some(2))));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_nested_call_that_cannot_catch_up_reads_redis() {
    let origin = Origin::default();
    let (a, b, link) = pair(&origin, Cache::builder());
    b.get(7).await;
    link.hold_notices(true);
    origin.write();
    a.cache.invalidate_tag("all").await.unwrap();
    let page = b.cache.named::<u64, u64>("page", sync_for(HOUR));
    assert_eq!(page.get_or_load_borrowed(&7, || b.try_get(7)).await.map_err(|error: io::Error| error.kind()), Ok(2));
}

#[tokio::test]
async fn a_repeated_or_unreadable_notice_costs_a_read_and_no_load() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let ([a, b], mut listener) = (fleet.pods(&sync_for(HOUR), &origin).await, fleet.server().connect().unwrap());
    let mut listener = listener.as_pubsub();
    listener.psubscribe("*:notices").unwrap();
    a.named.invalidate(&7).await.unwrap();
    a.cache.invalidate_tag("all").await.unwrap();
    a.cache.invalidate_all().await.unwrap();
    b.hear(&a).await;
    b.get(7).await;

    let recorded = [(); 3].map(|()| listener.get_message().unwrap());
    let channel = recorded[0].get_channel_name();
    let hostile: [&[u8]; 4] = [b"", b"\xff\xfe", b"1 0 remove key", &[b'9'; 1 << 20]];
    for (reads, text) in (1..).zip(recorded.iter().map(redis::Msg::get_payload_bytes).chain(hostile)) {
        redis::cmd("PUBLISH").arg(channel).arg(text).exec(&mut fleet.server().connect().unwrap()).unwrap();
        eventually("the copy is checked", async || b.get(7).await == 1 && b.counts().redis_hits == reads).await;
    }
    assert_eq!(origin.loads(), 1);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_caller_that_joins_a_load_late_is_not_rescued_with_a_value_that_it_cannot_believe() {
    let (origin, store) = (Origin::default(), MemoryStore::new());
    let (link, policy) = (store.link(), sync_for(secs(1)).stale_if_error(HOUR));
    let [a, b] = [&store.link(), &link]
        .map(|link| Items::new(Cache::builder().memory(link).build().unwrap(), policy.clone(), &origin));
    b.get(7).await;
    link.hold_notices(true);
    Confirm::Store.scope(a.named.invalidate(&7)).await.unwrap();
    sleep(secs(2)).await;
    let (leader, gate) = b.get_held(7).await;
    sleep(secs(2)).await;
    let late = b.spawn_get(7);
    settle().await;
    origin.fail_with(io::ErrorKind::Other);
    gate.open();
    assert_eq!((value_of(leader).await, late.await.unwrap().ok()), (1, None));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_remembered_error_is_forgotten_after_a_gap() {
    let origin = Origin::default();
    let link = MemoryStore::new().link();
    let pod = Items::new(Cache::builder().memory(&link).build().unwrap(), sync_for(HOUR).error_ttl(HOUR), &origin);
    origin.fail_with(io::ErrorKind::NotFound);
    assert!(pod.try_get(7).await.is_err());
    origin.fail_with(None);
    assert!(pod.try_get(7).await.is_err());

    link.cut_subscription(true);
    settle().await;
    link.cut_subscription(false);
    settle().await;
    assert_eq!(pod.get(7).await, 1);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn an_entry_that_inherits_in_an_outage_is_served_no_longer_than_its_inner_one() {
    let origin = Origin::default();
    let (_, pod, link) = pair(&origin, Cache::builder().max_disconnected(secs(30)).inherit(true));
    let page = pod.cache.named::<u64, u64>("page", sync_for(HOUR));
    let get_page = async || page.get_or_load_borrowed(&7, || pod.try_get(7)).await.unwrap();
    pod.get(7).await;
    link.set_down(true);
    origin.write();
    sleep(secs(25)).await;
    assert_eq!(get_page().await, 1);
    sleep(secs(6)).await;
    assert_eq!(get_page().await, 2);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn an_entry_that_is_built_from_another_callers_error_is_as_old_as_that_load() {
    let origin = Origin::default();
    let (_, pod, link) = pair(&origin, Cache::builder().max_disconnected(secs(30)).inherit(true));
    let page = pod.cache.named::<u64, bool>("page", sync_for(HOUR));
    let build_page = || async { io::Result::Ok(pod.try_get(7).await.is_ok()) };
    let page_has_item = async || page.get_or_load_borrowed(&7, build_page).await.unwrap();
    settle().await;
    link.set_down(true);

    // The item's load begins now, and fails once the page has joined it 20 s later.
    origin.fail_with(io::ErrorKind::NotFound);
    let gate = origin.hold_next();
    let end_load = async {
        settle().await;
        gate.open();
    };
    let join_late = async {
        sleep(secs(20)).await;
        tokio::join!(page_has_item(), end_load).0
    };
    let (_, has_item) = tokio::join!(pod.try_get(7), join_late);
    assert_eq!((has_item, origin.loads()), (false, 1));

    origin.fail_with(None);
    sleep(secs(9)).await;
    assert!(!page_has_item().await);
    sleep(secs(2)).await;
    assert!(page_has_item().await);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn an_outer_entry_is_not_built_from_a_value_read_while_the_pods_own_invalidation_travels() {
    let origin = Origin::default();
    let (other, pod, link) = pair(&origin, Cache::builder());
    let page = |pod: &Items| pod.cache.named::<u64, u64>("page", sync_for(HOUR)).tags(|_| ["all"]);
    pod.get(7).await;
    origin.write();
    // The invalidation reaches the store after 1 s, and is answered after 2 s.
    link.set_latency(secs(1));
    let build_page = async {
        settle().await;
        link.set_latency(ms(0));
        assert_eq!(pod.get(7).await, 1);
        sleep(ms(1_500)).await;
        page(&pod).get_or_load_borrowed(&7, || pod.try_get(7)).await.unwrap();
    };
    tokio::join!(pod.cache.invalidate_tag("all"), build_page).0.unwrap();
    assert_eq!(page(&other).peek(&7).await, Ok(Some(2)));
}
