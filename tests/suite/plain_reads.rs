//! Reads of Redis that need no script. Only the script asks for a value's length, so that shows which way a read took.

use std::ops::Range;

use cache_core::fleet::Target;
use cache_core::{Cache, Named, Policy};
use test_servers::{Flow, Proxy};

use crate::support::*;

/// After these, a pod expects the next read to be a hit too.
const RUN_OF_HITS: Range<u64> = 100..108;

fn scripted_hits(fleet: &Fleet) -> u64 {
    fleet.server().calls(&["hstrlen"])
}

/// A pod that has just read a run of values which `writer` stored.
async fn expecting_hits(fleet: &Fleet, writer: &Items, origin: &Origin) -> Items {
    let reader = fleet.pod(&sync_for(HOUR), origin).await;
    for key in RUN_OF_HITS {
        writer.get(key).await;
        reader.get(key).await;
    }
    reader
}

on_each! { [redis, oldest_redis, valkey]
    async fn after_a_run_of_hits_a_read_takes_no_script_until_one_misses(fleet) {
        let origin = Origin::default();
        let writer = fleet.pod(&sync_for(HOUR), &origin).await;
        let reader = expecting_hits(&fleet, &writer, &origin).await;
        writer.get(1).await;
        writer.get(2).await;
        origin.write();

        let before = scripted_hits(&fleet);
        assert_eq!((reader.get(1).await, scripted_hits(&fleet)), (1, before));
        assert_eq!(reader.get(3).await, 2);
        assert_eq!((reader.get(2).await, scripted_hits(&fleet)), (1, before + 1));
    }
}

#[tokio::test]
async fn a_plain_read_serves_nothing_that_was_invalidated_marked_or_damaged() {
    for change in ["key", "tag", "name", "marked key", "marked tag", "marked name", "marked all", "foreign type"] {
        let (fleet, origin) = (Fleet::redis(), Origin::default());
        let writer = fleet.pod(&sync_for(HOUR), &origin).await;
        writer.get(7).await;
        let value_key = fleet.server().keys("*:value").remove(0);
        let reader = expecting_hits(&fleet, &writer, &origin).await;
        origin.write();

        let operator = writer.cache.fleet().timeout(secs(20));
        match change {
            "key" => writer.named.invalidate(&7).await.unwrap(),
            "tag" => writer.cache.invalidate_tag("item:7").await.unwrap(),
            "name" => writer.named.invalidate_all().await.unwrap(),
            "marked key" => writer.named.mark_stale(&7).await.unwrap(),
            "marked tag" => writer.cache.mark_tag_stale("all").await.unwrap(),
            "marked name" => drop(operator.mark_stale(Target::name("item")).await.unwrap()),
            "marked all" => drop(operator.mark_stale(Target::all()).await.unwrap()),
            _ => fleet.server().run(&format!("SET {value_key} text")),
        }
        assert_eq!(reader.get(7).await, 2, "{change}");
    }
}

#[tokio::test]
async fn a_short_run_of_hits_earns_one_plain_read_at_a_time() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let (writer, proxy) = (fleet.pod(&sync_for(HOUR), &origin).await, Proxy::to(fleet.server().port).await);
    let reader = Items::new(fleet.builder().redis(proxy.url()).build().unwrap(), sync_for(HOUR), &origin);
    for key in RUN_OF_HITS.chain(0..10) {
        writer.get(key).await;
    }
    for key in RUN_OF_HITS {
        reader.get(key).await;
    }

    let before = scripted_hits(&fleet);
    proxy.set_replies(Flow::Held);
    let calls = Vec::from_iter((0..10).map(|key| reader.spawn_get(key)));
    until("the others have run the script", || scripted_hits(&fleet) >= before + 9).await;
    proxy.set_replies(Flow::Open);
    assert_eq!((values_of(calls).await, scripted_hits(&fleet)), (vec![1; 10], before + 9));
}

#[tokio::test]
async fn a_plain_read_that_gets_no_reply_is_an_outage() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let writer = fleet.pod(&sync_for(HOUR), &origin).await;
    let reader = Items::new(fleet.builder().store_timeout(secs(1)).build().unwrap(), sync_for(HOUR), &origin);
    for key in RUN_OF_HITS {
        writer.get(key).await;
        reader.get(key).await;
    }
    writer.get(1).await;
    origin.write();

    fleet.server().process.pause();
    assert_eq!(reader.get(1).await, 2, "the pod loads for itself");
}

/// The value of key 20 is large, and the others are small.
async fn length(pod: &Cache, key: u64) -> usize {
    let text = noise(if key == 20 { 100_000 } else { 10 });
    texts(pod).get_or_load(&key, || async { std::io::Result::Ok(text) }).await.unwrap().len()
}

fn texts(pod: &Cache) -> Named<u64, String> {
    pod.named("text", Policy::new(HOUR)).tags(|key| [format!("text:{key}")])
}

#[tokio::test]
async fn a_large_value_counts_as_shown_even_if_it_was_invalidated() {
    let fleet = Fleet::redis();
    let (writer, reader) = (fleet.cache().await, fleet.cache().await);
    for key in 0..50 {
        length(&writer, key).await;
    }
    for key in 0..20 {
        length(&reader, key).await;
    }
    writer.invalidate_tag("text:20").await.unwrap();
    assert_eq!(texts(&reader).peek(&20).await.unwrap(), None);

    let before = scripted_hits(&fleet);
    for key in 21..50 {
        length(&reader, key).await;
    }
    assert_eq!(scripted_hits(&fleet) - before, 29);
}

#[tokio::test]
async fn a_name_that_has_shown_a_large_value_is_always_read_with_the_script() {
    let fleet = Fleet::redis();
    let (writer, reader) = (fleet.cache().await, fleet.cache().await);
    for key in 0..50 {
        length(&writer, key).await;
    }
    for key in 0..20 {
        length(&reader, key).await;
    }
    let before = scripted_hits(&fleet);
    assert_eq!((length(&reader, 20).await, scripted_hits(&fleet)), (100_000, before));
    for key in 21..50 {
        length(&reader, key).await;
    }
    assert_eq!((scripted_hits(&fleet) - before, reader.stats().total().loads_started), (29, 0));
}
