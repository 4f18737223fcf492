//! A pod forgets old invalidations. That must neither bring back an old value nor cost a sound one.

use std::io;

use cache_core::{Cache, Named};

use crate::support::*;

/// Twice as many as a pod is sure to remember, which is more than it ever does.
async fn invalidate_many_other_tags(cache: &Cache) {
    cache.invalidate_tags((0..2 * 65_536).map(|number| format!("other:{number}"))).await.unwrap();
}

fn items(cache: &Cache) -> Named<u64, u64> {
    cache.named("item", sync_for(HOUR)).tags(|key| [format!("item:{key}")])
}

#[tokio::test]
async fn entries_that_nobody_reads_meanwhile_keep_their_state() {
    const KEYS: u64 = 1_000;
    let cache = Cache::builder().build().unwrap();
    let items = items(&cache);
    let read_all = async |version: u64| {
        let mut versions = Vec::new();
        for key in 0..KEYS {
            versions.push(items.get_or_load(&key, async move || io::Result::Ok(version)).await.unwrap());
        }
        versions
    };
    read_all(0).await;
    cache.invalidate_tags((1..KEYS).step_by(2).map(|key| format!("item:{key}"))).await.unwrap();
    invalidate_many_other_tags(&cache).await;
    assert_eq!(cache.stats().entries() as u64, KEYS / 2);
    assert_eq!(read_all(1).await, Vec::from_iter((0..KEYS).map(|key| key % 2)));
}

#[tokio::test]
async fn a_long_load_is_stored_unless_its_own_tag_was_invalidated() {
    for is_invalidated in [false, true] {
        let cache = Cache::builder().build().unwrap();
        let items = items(&cache);
        let long_load = async move || {
            if is_invalidated {
                cache.invalidate_tag("item:7").await.unwrap();
            }
            invalidate_many_other_tags(&cache).await;
            io::Result::Ok(1)
        };
        assert_eq!(items.get_or_load(&7, long_load).await.unwrap(), 1);
        let next = items.get_or_load(&7, async || io::Result::Ok(2)).await.unwrap();
        assert_eq!(next, if is_invalidated { 2 } else { 1 });
    }
}
