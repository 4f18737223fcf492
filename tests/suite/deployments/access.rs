//! Passwords and rights.

use super::*;

#[tokio::test]
async fn a_password_works_and_a_wrong_one_is_reported_once_without_being_shown() {
    let (redis, logs) = (Redis::with("requirepass p@ss/word"), Logs::capture());
    let with = |password| Cache::builder().redis(format!("redis://{password}127.0.0.1:{}", redis.port));
    exercise(with(":p%40ss%2Fword@")).await;
    for (reports, password) in [(1, ":hunter2@"), (2, "")] {
        let (cache, reason) = denial(with(password)).await;
        assert!(reason.contains("user `default` has a wrong or missing password"), "{reason}");
        let error = cache.invalidate_all().await.unwrap_err();
        assert_eq!(Items::new(cache.clone(), sync_for(HOUR), &Origin::default()).get(7).await, 1);
        tokio::time::sleep(secs(1)).await;
        assert_eq!(logs.count("denies access"), reports, "{}", logs.text());
        assert!(!format!("{} {reason} {error} {cache:?}", logs.text()).contains("hunter2"));
    }
}

#[tokio::test]
async fn the_documented_rights_are_enough_and_each_missing_one_is_named() {
    check_documented_rights(Redis::start()).await;
}

#[tokio::test]
#[ignore = "needs Valkey: tests/full servers"]
async fn the_documented_rights_are_the_same_on_valkey() {
    check_documented_rights(Redis::of("valkey-server", "")).await;
}

/// The rights are read from the manual, so that it cannot drift.
async fn check_documented_rights(server: Redis) {
    let manual = include_str!("../../../docs/redis.md");
    let grant = manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    let user = || Cache::builder().namespace("shop").redis(format!("redis://shop:secret@127.0.0.1:{}/1", server.port));
    server.run::<()>(grant);
    exercise(user()).await;
    for command in grant.split(' ').filter_map(|word| word.strip_prefix('+')).filter(|command| !command.contains('|')) {
        server.run::<()>(&format!("ACL SETUSER shop -{command}"));
        let (cache, reason) = denial(user()).await;
        assert!(
            reason.to_lowercase().contains(command) && reason.contains("user `shop` lacks a right"),
            "{command}: {reason}"
        );
        server.run::<()>(grant);
        connected(&cache).await;
    }
    server.run::<()>("ACL SETUSER shop resetchannels");
    assert!(denial(user()).await.1.contains("channel"));
}

#[tokio::test]
async fn a_password_in_the_users_place_is_not_shown() {
    let redis = Redis::with("requirepass hunter2");
    let (_, reason) = denial(Cache::builder().redis(format!("redis://hunter2@127.0.0.1:{}", redis.port))).await;
    assert!(reason.contains("`redis://:password@host`") && !reason.contains("hunter2"), "{reason}");
}

/// What the first release's manual told operators to grant. No later release may need more.
const FIRST_GRANT: &str = "ACL SETUSER shop on >secret ~shop:* &shop:* +eval +evalsha +subscribe +ping +select \
    +publish +time +type +get +set +del +pttl +pexpire +hget +hmget +hset +hdel +hkeys +hstrlen";

fn as_shop(server: &Redis) -> String {
    format!("redis://shop:secret@127.0.0.1:{}", server.port)
}

fn shop() -> CacheBuilder {
    Cache::builder().namespace("shop")
}

async fn check_first_grant(server: Redis) {
    // Redis 6.2 gives a new user every channel, and then refuses a pattern.
    server.run::<()>("ACL SETUSER shop resetchannels");
    server.run::<()>(FIRST_GRANT);
    exercise(shop().redis(as_shop(&server))).await;
    exercise(shop().namespace("shop:proxied").redis_proxy(as_shop(&server))).await;
    assert_eq!(server.run::<redis::Value>("ACL LOG"), redis::Value::Array(Vec::new()));
}

#[tokio::test]
#[ignore = "needs Redis 6.2: tests/full servers"]
async fn the_rights_of_the_first_release_are_still_enough_on_the_oldest_redis() {
    check_first_grant(Redis::oldest()).await;
}

#[tokio::test]
async fn the_rights_of_the_first_release_are_still_enough() {
    check_first_grant(Redis::start()).await;

    let cluster = Cluster::start();
    for node in &cluster.nodes {
        node.run::<()>(&format!("{FIRST_GRANT} +asking +cluster|nodes"));
    }
    exercise(shop().redis_cluster([as_shop(&cluster.nodes[0])])).await;
}
