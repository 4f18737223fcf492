//! Each step of a commit with late tags, with the race that needs it.

use cache_core::testing::MemoryStore;
use test_servers::{Flow, Proxy};

use super::*;

#[tokio::test]
async fn a_commit_waits_for_a_notice_that_is_on_its_way() {
    let fleet = Fleet::redis();
    let origin = Origin::default();
    let proxy = Proxy::to(fleet.server().port).await;
    let slow = Article::new(fleet.builder().redis(proxy.url()).build().unwrap(), &origin).await;
    let writer = Article::new(fleet.cache().await, &origin).await;

    let (overtaken, gate) = slow.get_held().await;
    proxy.set_messages(Flow::Held);
    origin.write();
    writer.cache.invalidate_tag("author").await.unwrap();
    gate.open();
    until("the commit has made the tag's version", || !fleet.server().keys("*:tag").is_empty()).await;
    // Whatever the pod sent along with that has been answered after one more round trip.
    let _lock = slow.cache.lock("any", HOUR).acquire(HOUR).await.unwrap();
    proxy.set_messages(Flow::Open);

    assert_eq!(value_of(overtaken).await, 1);
    assert_eq!(writer.get().await, 2);
}

#[tokio::test]
async fn a_load_during_which_notices_were_lost_is_not_stored() {
    for is_back_before_the_commit in [true, false] {
        let store = MemoryStore::new();
        let link = store.link();
        let origin = Origin::default();
        let deaf = Article::new(Cache::builder().memory(&link).build().unwrap(), &origin).await;
        let writer = Article::new(Cache::builder().memory(&store.link()).build().unwrap(), &origin).await;

        let (overtaken, gate) = deaf.get_held().await;
        link.cut_subscription(true);
        origin.write();
        writer.cache.invalidate_tag("author").await.unwrap();
        link.cut_subscription(!is_back_before_the_commit);
        gate.open();
        assert_eq!(value_of(overtaken).await, 1);

        link.cut_subscription(false);
        assert_eq!(writer.get().await, 2);
        hear(&deaf.cache, &writer.cache).await;
        assert_eq!(deaf.get().await, 2);
    }
}

#[tokio::test]
async fn an_invalidation_is_not_forgotten_behind_a_hundred_thousand_others() {
    let article = Article::new(Cache::default(), &Origin::default()).await;
    let (overtaken, gate) = article.get_held().await;
    article.origin.write();
    article.cache.invalidate_tag("author").await.unwrap();
    article.cache.invalidate_tags((0..100_000).map(|number| number.to_string())).await.unwrap();
    gate.open();
    assert_eq!(value_of(overtaken).await, 1);
    assert_eq!([article.get().await, article.get().await], [2, 2]);
    assert_eq!(article.origin.loads(), 2);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_pod_does_not_read_back_an_entry_whose_late_tag_it_still_owes() {
    let link = MemoryStore::new().link();
    let article = Article::new(Cache::builder().memory(&link).build().unwrap(), &Origin::default()).await;
    article.get().await;
    article.origin.write();
    link.set_down(true);
    assert!(article.cache.invalidate_tag("author").await.is_err());
    // The retry now sleeps, so the next read comes first.
    settle().await;
    link.set_down(false);
    assert_eq!(article.get().await, 2);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_load_does_not_commit_while_the_pods_own_invalidation_is_unanswered() {
    let store = MemoryStore::new();
    let link = store.link();
    let origin = Origin::default();
    let pages = |link| {
        let cache = Cache::builder().memory(link).inherit(true).build().unwrap();
        [cache.named::<u64, u64>("outer", sync_for(HOUR)), cache.named("inner", sync_for(HOUR))]
    };
    let read = async |[outer, inner]: [Named<u64, u64>; 2], pause| {
        let origin = origin.clone();
        let load = async move || {
            let value = inner.get_or_load(&7, || origin.load()).await;
            tokio::time::sleep(pause).await;
            value
        };
        outer.get_or_load(&7, load).await.unwrap()
    };
    let pod = pages(&link);
    pod[1].set(&7, 1).await.unwrap();

    // The invalidation reaches the store after 1 s, and is answered after 2 s. The outer load reads
    // the old inner value before that, and ends in between.
    origin.write();
    link.set_latency(secs(1));
    let invalidation = pod[1].invalidate(&7);
    let overtaken = async {
        settle().await;
        link.set_latency(ms(0));
        read(pod.clone(), ms(1_500)).await
    };
    let (invalidated, old) = tokio::join!(invalidation, overtaken);
    assert_eq!((invalidated.ok(), old), (Some(()), 1));
    assert_eq!(read(pages(&store.link()), ms(0)).await, 2);
}

#[tokio::test]
async fn late_tags_are_checked_while_redis_is_down() {
    let link = MemoryStore::new().link();
    let article = Article::new(Cache::builder().memory(&link).build().unwrap(), &Origin::default()).await;
    link.set_down(true);
    let (overtaken, gate) = article.get_held().await;
    article.origin.write();
    assert!(article.cache.invalidate_tag("author").await.is_err());
    gate.open();
    assert_eq!(value_of(overtaken).await, 1);
    assert_eq!([article.get().await, article.get().await], [2, 2]);
    assert_eq!(article.origin.loads(), 2);
}

#[tokio::test]
async fn an_entry_is_invalid_once_redis_has_evicted_what_it_cites_or_its_header_is_damaged() {
    let fleet = Fleet::redis();
    let redis = fleet.server();
    let origin = Origin::default();
    let on_new_pod = async || Article::new(fleet.cache().await, &origin).await.get().await;
    on_new_pod().await;

    origin.write();
    redis.run::<()>(&format!("DEL {}", redis.keys("*:tag")[0]));
    assert_eq!(on_new_pod().await, 2);

    origin.write();
    let value = &redis.keys("*:value")[0];
    let field = redis.run::<Vec<String>>(&format!("HKEYS {value}")).into_iter().find(|field| field.starts_with("d:2:"));
    redis.run::<()>(&format!("HSET {value} {} garbage", field.unwrap()));
    assert_eq!([on_new_pod().await, on_new_pod().await], [3, 3]);
    assert_eq!(origin.loads(), 3);
}

on_each! { [redis, cluster, serverless, postgres, sqlite]
    async fn twenty_pods_load_once_after_a_late_tag_is_invalidated(fleet) {
        let origin = Origin::default();
        let mut pods = Vec::new();
        for _ in 0..20 {
            pods.push(Article::new(fleet.cache().await, &origin).await);
        }
        pods[0].get().await;
        origin.write();
        pods[0].cache.invalidate_tag("author").await.unwrap();

        let (leader, gate) = pods[0].get_held().await;
        let waiters = Vec::from_iter(pods[1..].iter().map(|pod| tokio::spawn(pod.clone().try_get())));
        until("all wait", || pods[1..].iter().all(|pod| pod.cache.stats().total().leases_contended == 1)).await;
        gate.open();
        assert_eq!((value_of(leader).await, values_of(waiters).await, origin.loads()), (2, vec![2; 19], 2));
    }
}

#[tokio::test]
async fn a_call_that_has_discarded_one_load_does_not_wait_for_another_pods() {
    let fleet = Fleet::redis();
    let origin = Origin::default();
    let ours = Article::new(fleet.cache().await, &origin).await;
    let theirs = Article::new(fleet.cache().await, &origin).await;
    let (_overtaken, gate) = ours.get_held().await;
    origin.write();
    ours.cache.invalidate_tag("author").await.unwrap();
    let late = tokio::spawn(ours.clone().try_get());
    until("the late call waits", || ours.cache.stats().total().loads_coalesced == 1).await;

    // The lease goes to a load of the other pod, which never ends.
    fleet.server().run::<()>(&format!("DEL {}", fleet.server().keys("*:lock")[0]));
    let _endless = theirs.get_held().await;
    gate.open();
    assert_eq!(value_of(late).await, 2);
}
