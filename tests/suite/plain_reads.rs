//! Reads of Redis that need no script. Only the script asks for a value's length, so that shows which way a read took.

use std::ops::Range;

use cache_core::fleet::Target;
use cache_core::{Cache, Policy};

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

#[tokio::test]
async fn after_a_run_of_hits_a_read_takes_no_script_until_one_misses() {
    for fleet in [Fleet::redis(), Fleet::oldest_redis(), Fleet::valkey()] {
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
async fn a_name_that_has_shown_a_large_value_is_always_read_with_the_script() {
    async fn length(pod: &Cache, key: u64) -> usize {
        let text = "x".repeat(if key == 20 { 100_000 } else { 10 });
        let texts = pod.named::<u64, String>("text", Policy::new(HOUR));
        texts.get_or_load(&key, || async { std::io::Result::Ok(text) }).await.unwrap().len()
    }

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
