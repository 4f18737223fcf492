//! Redis as people run it.

mod access;
mod clock;
mod cluster;
mod credentials;
mod failover;
mod hosted;
mod mixed;
pub mod rewinds;
mod settings;
mod tls;

use cache_core::{Cache, CacheBuilder, Connection, Error};
use test_servers::{Cluster, Hosted, Redis, Rules, free_port};

use crate::support::*;

async fn pod(builder: &CacheBuilder, origin: &Origin) -> Items {
    let cache = builder.clone().store_timeout(secs(10)).build().unwrap();
    connected(&cache).await;
    Items::new(cache, sync_for(HOUR).stale(HOUR), origin)
}

/// Takes two pods through every script.
async fn exercise(builder: CacheBuilder) {
    let origin = Origin::default();
    let (a, b) = (pod(&builder, &origin).await, pod(&builder, &origin).await);
    let (leader, gate) = a.get_held(7).await;
    let waiters = b.spawn_waiters(7, 2).await;
    gate.open();
    assert_eq!((value_of(leader).await, values_of(waiters).await, origin.loads()), (1, vec![1; 2], 1));
    for step in 0..6 {
        let written = origin.write();
        let changed = match step {
            0 => a.named.invalidate(&7).await,
            1 => a.named.mark_stale(&7).await,
            2 => a.cache.invalidate_tag("all").await,
            3 => a.cache.mark_tag_stale("all").await,
            4 => a.named.invalidate_all().await,
            _ => a.cache.invalidate_all().await,
        };
        changed.unwrap();
        eventually("the other pod follows", async || b.get(7).await == written).await;
    }
    a.cache.lock("job", ms(900)).block(HOUR, || tokio::time::sleep(ms(400))).await.unwrap();
    assert_eq!([a.cache.health().connection(), b.cache.health().connection()], [&Connection::Connected; 2]);
    a.cache.invalidate_all().await.unwrap();
}

async fn denial(builder: CacheBuilder) -> (Cache, String) {
    let cache = builder.build().unwrap();
    until("it is denied", || matches!(cache.health().connection(), Connection::Denied { .. })).await;
    assert!(!cache.health().is_ready());
    let reason = format!("{:?}", cache.health());
    (cache, reason)
}

#[tokio::test]
#[ignore = "needs Valkey: tests/full servers"]
async fn valkey_works() {
    let valkey = Redis::of("valkey-server", "");
    exercise(Cache::builder().redis(valkey.url())).await;
}

#[tokio::test]
#[ignore = "needs Redis 6.2: tests/full servers"]
async fn redis_6_2_works() {
    let redis = Redis::oldest();
    exercise(Cache::builder().redis(redis.url())).await;
}
