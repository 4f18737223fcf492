//! Tokens that expire, and passwords that are rotated.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use cache_core::Credentials;
use parking_lot::Mutex;

use super::*;

#[tokio::test]
async fn tokens_are_renewed_on_open_connections_with_no_gap_and_no_failed_call() {
    let service = Hosted::start(Rules::ELASTICACHE_SERVERLESS);
    let new_token = service.token_source();
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&asked);
    let builder = Cache::builder().redis_proxy(service.url()).redis_credentials(move || {
        counter.fetch_add(1, SeqCst);
        // The service allows more than is claimed, so that a busy machine still renews in time.
        let credentials = Credentials::new("shop", new_token(secs(4))).valid_for(secs(1));
        async { io::Result::Ok(credentials) }
    });
    let origin = Origin::default();
    let writer = pod(&builder, &origin).await;
    let reader = pod(&builder, &origin).await;
    // It is loaded again after any gap. The large value opens the connection for bulk.
    let local = reader.cache.named_local::<u64, ()>("local", sync_for(HOUR));
    local.set(&1, ()).await.unwrap();
    let large = writer.cache.named::<u64, String>("large", sync_for(HOUR));
    large.set(&1, crate::support::noise(100_000)).await.unwrap();

    while asked.load(SeqCst) < 2 * 14 {
        let written = origin.write();
        writer.cache.invalidate_tag("all").await.unwrap();
        eventually("the other pod follows", async || reader.get(7).await == written).await;
    }
    assert_eq!(service.expired_connections(), 0);
    assert_eq!(local.peek(&1).await, Ok(Some(())));
    assert_eq!(reader.counts().leases_acquired, reader.counts().loads_started);
}

#[tokio::test]
async fn a_rotated_password_is_fetched_when_redis_denies_the_old_one() {
    let redis = Redis::with("user shop on >first-secret ~* &* +@all");
    let logs = Logs::capture();
    let vault = Arc::new(Mutex::new("first-secret"));
    let provider = Arc::clone(&vault);
    let builder = Cache::builder().redis(redis.url()).redis_credentials(move || {
        let credentials = Credentials::new("shop", *provider.lock()).valid_for(HOUR);
        async { io::Result::Ok(credentials) }
    });
    let pod = pod(&builder, &Origin::default()).await;

    redis.run::<()>("ACL SETUSER shop resetpass >second-secret");
    redis.run::<()>("CLIENT KILL USER shop");
    until("it says why", || format!("{:?}", pod.cache.health()).contains("wrong or missing password")).await;
    assert!(pod.cache.health().is_ready());
    assert_eq!(pod.get(7).await, 1);

    *vault.lock() = "second-secret";
    connected(&pod.cache).await;
    pod.named.invalidate(&7).await.unwrap();
    let shown = format!("{} {builder:?} {:?} {:?}", logs.text(), pod.cache, Credentials::new("shop", "a-secret"));
    assert!(!shown.contains("secret"), "{shown}");
}

#[tokio::test]
async fn a_password_in_the_url_that_expires_is_an_outage_and_leaves_the_pod_ready() {
    let service = Hosted::start(Rules::UPSTASH);
    let token = service.token_source()(HOUR);
    let builder = Cache::builder().redis(format!("redis://:{token}@127.0.0.1:{}", service.port));
    let running = pod(&builder, &Origin::default()).await;

    service.expire_tokens();
    until("it says why", || format!("{:?}", running.cache.health()).contains("wrong or missing password")).await;
    assert!(matches!(running.cache.health().connection(), Connection::Unreachable { .. }));
    assert!(running.cache.health().is_ready());
    denial(builder).await;
}

#[tokio::test]
async fn a_provider_that_fails_or_panics_is_reported_and_asked_again() {
    let redis = Redis::with("requirepass a-secret");
    let logs = Logs::capture();
    let calls = AtomicUsize::new(0);
    let builder = Cache::builder().redis(redis.url()).redis_credentials(move || {
        let call = calls.fetch_add(1, SeqCst);
        async move {
            match call {
                0 => Err("the vault is sealed"),
                1 => panic!("on purpose"),
                _ => Ok(Credentials::new("default", "a-secret")),
            }
        }
    });
    let pod = Items::new(builder.build().unwrap(), sync_for(HOUR), &Origin::default());
    assert_eq!(pod.get(7).await, 1);
    connected(&pod.cache).await;
    assert_eq!(logs.count("the vault is sealed"), 1);
}

#[tokio::test]
async fn a_pod_whose_provider_has_never_worked_is_not_ready() {
    let redis = Redis::start();
    let builder = Cache::builder().redis(redis.url()).redis_credentials(async || Err("no such role"));
    assert!(denial(builder).await.1.contains("provider"));
}
