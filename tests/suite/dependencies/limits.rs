//! How many tags an entry may have, and what they cost.

use super::*;

const MOST_TAGS: usize = 4_096;

fn numbered(range: std::ops::Range<usize>) -> impl Iterator<Item = String> {
    range.map(|number| format!("tag:{number}"))
}

/// Has `count` tags. Some come from each source, and a few from two of them.
async fn wide(cache: &Cache, count: usize) -> usize {
    let named = cache.named::<usize, usize>("wide", sync_for(HOUR)).tags(|_| numbered(0..10));
    let named = named.tags_with(|count| numbered(2_000..*count));
    let load = async move || {
        numbered(5..2_005).for_each(depends_on);
        io::Result::Ok(count)
    };
    named.get_or_load(&count, load).await.unwrap()
}

async fn heir_of_wide(cache: &Cache, count: usize) -> usize {
    let [outer, middle] = ["outer", "middle"].map(|name| cache.named::<usize, usize>(name, sync_for(HOUR).inherit()));
    let load_middle = || middle.get_or_load_borrowed(&count, async || io::Result::Ok(wide(cache, count).await));
    outer.get_or_load_borrowed(&count, load_middle).await.unwrap()
}

on_each! { [alone, redis, cluster, serverless, postgres, sqlite]
    async fn an_entry_with_the_most_tags_is_cached_and_inherited_from_and_each_tag_counts(fleet) {
        let [pod, other] = [fleet.cache().await, fleet.cache().await];
        heir_of_wide(&pod, MOST_TAGS).await;
        let loads = other.stats().total().loads_started;
        heir_of_wide(&other, MOST_TAGS).await;
        assert_eq!(other.stats().total().loads_started, loads);
        for tag in ["tag:0", "tag:1000", "tag:4095"] {
            assert!(has_tag(&other, tag, async || heir_of_wide(&other, MOST_TAGS).await).await, "{tag}");
        }
        assert!(!has_tag(&other, "tag:4096", async || heir_of_wide(&other, MOST_TAGS).await).await);
    }

    async fn past_the_limit_an_entry_and_its_heirs_are_answered_uncached_with_one_warning_each(fleet) {
        let logs = Logs::capture();
        let cache = fleet.cache().await;
        for count in [MOST_TAGS + 1, MOST_TAGS + 1, 10 * MOST_TAGS] {
            assert_eq!(heir_of_wide(&cache, count).await, count);
        }
        for name in ["wide", "middle", "outer"] {
            let counts = cache.stats().of(name);
            assert_eq!((counts.loads_started, counts.uncacheable), (3, 3), "{name}");
            assert_eq!(logs.count(&format!("only counted name=\"{name}\"")), 1, "{name}");
        }
        assert_eq!(cache.stats().entries(), 0);
    }
}

#[tokio::test]
async fn an_entry_inherits_from_at_most_as_many_keys() {
    let cache = Cache::default();
    let rows = cache.named::<u64, Option<u64>>("row", sync_for(HOUR));
    let pages = cache.named::<u64, ()>("page", sync_for(HOUR).inherit());
    for (count, is_cached) in [(4_096, true), (4_097, false)] {
        let query = |keys: Vec<u64>| async { io::Result::Ok(keys.into_iter().map(|key| (key, key))) };
        pages.get_or_load_borrowed(&count, async || rows.get_many(0..count, query).await.map(drop)).await.unwrap();
        assert_eq!(pages.peek(&count).await.unwrap().is_some(), is_cached);
    }
    rows.invalidate(&4_000).await.unwrap();
    assert_eq!(pages.peek(&4_096).await.unwrap(), None);
}

#[tokio::test]
async fn an_entry_that_cannot_follow_a_call_on_another_cache_is_answered_uncached() {
    let logs = Logs::capture();
    let inner = Cache::default().named::<u64, u64>("inner", sync_for(HOUR));
    let outer = Cache::default().named::<u64, u64>("outer", sync_for(HOUR).inherit());
    for _ in 0..2 {
        outer.get_or_load_borrowed(&7, || inner.get_or_load(&7, async || io::Result::Ok(1))).await.unwrap();
        assert_eq!(outer.peek(&7).await.unwrap(), None);
    }
    assert_eq!(logs.count("on another `Cache`"), 1);
}

#[test]
fn tags_count_against_max_bytes() {
    const MAX_BYTES: i64 = 4 << 20;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let cache = Cache::builder().max_bytes(MAX_BYTES as u64).build().unwrap();
    let named =
        cache.named::<usize, usize>("wide", sync_for(HOUR)).tags_with(|key| numbered(key * 500..(key + 1) * 500));
    let allocated = allocation_counter::measure(|| {
        for key in 0..300 {
            runtime.block_on(named.set(&key, key)).unwrap();
        }
    });
    assert!(allocated.bytes_current <= MAX_BYTES * 3 / 2, "{} bytes are held", allocated.bytes_current);
    assert!(cache.stats().entries() > 10);
}

#[tokio::test]
async fn a_redis_hit_takes_a_second_round_trip_only_with_late_tags() {
    let fleet = Fleet::redis();
    for (tags, scripts) in [(0, 1), (1, 2), (200, 2)] {
        let read = async |cache: &Cache, key: u8| {
            let named = cache.named::<(usize, u8), ()>("item", sync_for(HOUR)).tags(|_| ["early"]);
            let load = async move || {
                numbered(0..tags).for_each(depends_on);
                io::Result::Ok(())
            };
            named.get_or_load(&(tags, key), load).await.unwrap();
        };
        let [writer, reader] = [fleet.cache().await, fleet.cache().await];
        // Each script that reads an entry or its tags looks at the clock once. So does a heartbeat, now and then.
        let mut fewest = u64::MAX;
        for key in 0..6 {
            read(&writer, key).await;
            let before = fleet.server().calls(&["time"]);
            read(&reader, key).await;
            fewest = fewest.min(fleet.server().calls(&["time"]) - before);
        }
        assert_eq!((fewest, reader.stats().total().redis_hits), (scripts, 6));
    }
}
