use std::sync::Arc;

use cache_core::{Cache, cached};
use futures_util::FutureExt;

use crate::support::*;

#[cached(sync, ttl = "1h", jitter = "15s", stale = "15m", cache = cache, skip(cache), tags("product:{tenant}:{id}"))]
async fn product(cache: &Cache, tenant: &str, id: u64) -> anyhow::Result<Arc<String>> {
    Ok(Arc::new(format!("{tenant} {id}")))
}

on_each! { [alone, redis, postgres, sqlite]
    async fn a_hit_allocates_nothing_and_never_yields(fleet) {
        let cache = fleet.cache().await;
        let named = cache.named::<String, u64>("plain", sync_for(HOUR)).tags(|key| [key.clone()]);
        let plain = || named.get_or_load("key", || async { anyhow::Ok(1) });
        // A thread makes its table of hot entries once, for the first entry that it reads this often.
        for _ in 0..5 {
            product(&cache, "acme", 42).await.unwrap();
            plain().await.unwrap();
        }
        let allocations = allocation_counter::measure(|| {
            for _ in 0..1000 {
                assert_eq!(*product(&cache, "acme", 42).now_or_never().unwrap().unwrap(), "acme 42");
                assert_eq!(plain().now_or_never().unwrap().unwrap(), 1);
            }
        });
        assert_eq!(allocations.count_total, 0);
        assert!(allocation_counter::measure(|| _ = product(&cache, "acme", 43).now_or_never()).count_total > 0);
    }
}
