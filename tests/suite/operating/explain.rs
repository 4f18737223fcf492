use cache_core::{Cache, Mode, cached, depends_on};

use crate::support::*;

on_each! { [memory, redis, cluster, serverless, postgres, sqlite]
    async fn it_says_where_an_entry_is_and_who_loads_it(fleet) {
        let origin = Origin::default();
        let policy = sync_for(HOUR).stale(HOUR);
        let loader = Items::new(fleet.builder().pod_name("web-1").build().unwrap(), policy.clone(), &origin);
        connected(&loader.cache).await;
        // Only a process that has one listed cache can be named.
        let other = Items::new(fleet.builder().operator().build().unwrap(), policy, &origin);
        connected(&other.cache).await;
        let absent = other.named.explain(&7).await;
        assert_eq!((absent.memory, absent.store, absent.lease, absent.mode), (None, None, None, Mode::On));
        assert_eq!(absent.tags, ["all", "item:7"]);

        let (call, gate) = loader.get_held(7).await;
        assert!(loader.named.explain(&7).await.lease.unwrap().is_this_pod);
        let holder = async || other.named.explain(&7).await.lease.unwrap();
        eventually("the holder is listed", async || holder().await.pod.as_deref() == Some("web-1")).await;
        assert!(!holder().await.is_this_pod);
        gate.open();
        value_of(call).await;

        let remote = other.named.explain(&7).await;
        let stored = remote.store.unwrap();
        assert!(remote.memory.is_none() && remote.lease.is_none(), "{remote}");
        assert!(stored.age < secs(60) && stored.fresh_for > HOUR - secs(60) && stored.stale_for > HOUR, "{remote}");
        assert!(loader.named.explain(&7).await.memory.is_some());
        assert_eq!((origin.loads(), other.counts().calls()), (1, 0));

        other.cache.invalidate_tag("item:7").await.unwrap();
        assert_eq!(other.named.explain(&7).await.store, None);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn it_says_why_the_last_call_missed_and_why_a_value_was_not_stored() {
    let origin = Origin::default();
    let pod = Items::new(Cache::builder().max_entries(8).build().unwrap(), sync_for(secs(10)), &origin);
    let miss = async || {
        pod.get(1).await;
        pod.named.explain(&1).await.last_miss.unwrap().reason
    };
    assert_eq!(miss().await, "absent");
    tokio::time::sleep(secs(11)).await;
    assert_eq!(miss().await, "expired");
    pod.named.invalidate(&1).await.unwrap();
    assert_eq!(miss().await, "invalidated");
    pod.cache.invalidate_tag("all").await.unwrap();
    assert_eq!(miss().await, "invalidated");
    for key in (100..200).flat_map(|key| [key; 3]) {
        pod.get(key).await;
    }
    assert_eq!(miss().await, "evicted");

    let (call, gate) = pod.get_held(2).await;
    pod.named.invalidate(&2).await.unwrap();
    gate.open();
    value_of(call).await;
    assert_eq!(pod.named.explain(&2).await.last_unstored.unwrap().reason, "overtaken");
    let picky = pod.clone().with(|named| named.store_if(|_| false));
    picky.get(3).await;
    assert_eq!(picky.named.explain(&3).await.last_unstored.unwrap().reason, "store-if");
}

#[cached(ttl = "1h", name = "byline", tags("article:{id}"), handle = byline_cache)]
async fn byline(id: u64) -> String {
    depends_on("author:3");
    format!("by the author of {id}")
}

#[tokio::test]
async fn a_functions_handle_explains_early_and_late_tags() {
    let cache = Cache::default();
    cache.scope(byline(5)).await;
    let explanation = cache.scope(async { byline_cache(5).explain().await }).await;
    assert!(explanation.has_tag("article:5") && explanation.has_tag("author:3") && !explanation.has_tag("author:4"));
    let text = explanation.to_string();
    assert!(text.starts_with("byline ") && text.contains("fresh for") && text.contains("last miss: absent"), "{text}");
}
