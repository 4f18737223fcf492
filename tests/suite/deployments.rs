//! Redis as people run it.

use cache_core::{Cache, CacheBuilder, Connection, Error};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use test_servers::{Cluster, Redis, Sentinel, free_port};

use crate::support::*;

async fn pod(builder: &CacheBuilder, origin: &Origin) -> Items {
    let cache = builder.clone().redis_timeout(secs(10)).build().unwrap();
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
async fn a_database_that_does_not_exist_is_a_denial() {
    let redis = Redis::start();
    assert!(denial(Cache::builder().redis(format!("{}/99", redis.url()))).await.1.contains("out of range"));
}

#[tokio::test]
async fn valkey_works() {
    let valkey = Redis::of("valkey-server", "");
    exercise(Cache::builder().redis(valkey.url())).await;
}

#[tokio::test]
async fn urls_work_as_people_type_them() {
    let redis = Redis::start();
    for url in [
        "127.0.0.1:PORT",
        " redis://127.0.0.1:PORT/ \n",
        "REDIS://localhost:PORT/0",
        "redis://127.0.0.1:PORT?protocol=resp3",
    ] {
        let pod = pod(&Cache::builder().redis(url.replace("PORT", &redis.port.to_string())), &Origin::default()).await;
        pod.named.invalidate(&7).await.unwrap();
    }
}

#[test]
fn a_bad_setting_is_named_and_no_password_is_shown() {
    let builder = Cache::builder;
    for (builder, expected) in [
        (builder().redis("http://:hunter2@127.0.0.1"), "redis"),
        (builder().redis("redis://:hunter2@127.0.0.1:port"), "redis"),
        (builder().redis("redis://:hunter2@127.0.0.1/one"), "redis"),
        (builder().redis(""), "redis"),
        (builder().redis("redis://:hunter2@127.0.0.1").redis_root_certificates("x"), "redis"),
        (builder().redis("rediss://:hunter2@127.0.0.1").redis_root_certificates("x"), "redis"),
        (builder().redis("rediss://:hunter2@127.0.0.1/#insecure"), "redis"),
        (builder().redis_cluster([""; 0]), "redis_cluster"),
        (builder().redis_cluster(["redis://127.0.0.1/3"]), "redis_cluster"),
        (builder().redis_sentinel([""; 0], "primary"), "redis_sentinel"),
        (builder().namespace("a{b}"), "namespace"),
        (builder().namespace(""), "namespace"),
        (builder().max_entries(0), "max_entries"),
        (builder().max_concurrent_loads(0), "max_concurrent_loads"),
    ] {
        let shown = format!("{builder:?}");
        let error = builder.build().unwrap_err();
        assert!(matches!(error, Error::Config { setting, .. } if setting == expected), "{error}");
        assert!(!format!("{shown} {error} {error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn databases_share_neither_values_nor_notices() {
    let (redis, origin) = (Redis::start(), Origin::default());
    let on = |database| Cache::builder().redis(format!("{}/{database}", redis.url()));
    let third = pod(&on(3), &origin).await;
    third.get(7).await;
    exercise(on(2)).await;
    assert_eq!((third.get(7).await, third.counts().hits, redis.keys("*")), (1, 1, vec![]));
}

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

/// The rights are read from the manual, so that it cannot drift.
#[tokio::test]
async fn the_documented_rights_are_enough_and_each_missing_one_is_named() {
    let manual = include_str!("../../docs/redis.md");
    let grant = manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    for server in [Redis::start(), Redis::of("valkey-server", "")] {
        let user =
            || Cache::builder().namespace("shop").redis(format!("redis://shop:secret@127.0.0.1:{}/1", server.port));
        server.run::<()>(grant);
        exercise(user()).await;
        for command in
            grant.split(' ').filter_map(|word| word.strip_prefix('+')).filter(|command| !command.contains('|'))
        {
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
}

#[tokio::test]
async fn tls_works_with_a_private_ca_and_a_client_certificate() {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(DnType::CommonName, "test CA");
    let (ca, key) =
        (CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap(), KeyPair::generate().unwrap());
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    let (directory, port) = (tempfile::tempdir().unwrap(), free_port());
    let mut settings = format!("tls-port {port}");
    for (name, pem) in [("ca-cert", ca.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())] {
        std::fs::write(directory.path().join(name), pem).unwrap();
        settings += &format!("\ntls-{name}-file {}", directory.path().join(name).display());
    }
    let _redis = Redis::with(&settings);
    let builder = Cache::builder()
        .redis(format!("rediss://127.0.0.1:{port}"))
        .redis_client_certificate(certificate.pem(), key.serialize_pem());
    exercise(builder.clone().redis_root_certificates(ca.pem())).await;

    let distrustful = builder.build().unwrap();
    until("the certificate is refused", || format!("{:?}", distrustful.health()).contains("certificate")).await;
}

#[tokio::test]
async fn pods_follow_a_sentinel_failover() {
    let (group, origin) = (Sentinel::start(), Origin::default());
    let sentinels = [format!("redis://127.0.0.1:{}", free_port()), group.sentinel.url()];
    let builder = Cache::builder().redis_sentinel(sentinels.clone(), Sentinel::SERVICE);
    exercise(Cache::builder().redis_sentinel(sentinels, format!("redis://{}/4", Sentinel::SERVICE))).await;
    let (a, b) = (pod(&builder, &origin).await, pod(&builder, &origin).await);
    b.get(7).await;
    group.fail_over();
    let new_primary = &group.servers[group.primary()];
    until("both move", || new_primary.run::<Vec<String>>("PUBSUB CHANNELS *:pod:*").len() == 2).await;
    connected(&a.cache).await;
    origin.write();
    a.named.invalidate(&7).await.unwrap();
    eventually("the other pod follows", async || b.get(7).await == 2).await;

    let lost = Cache::builder().redis_sentinel([group.sentinel.url()], "typo").build().unwrap();
    until("it says why", || format!("{:?}", lost.health()).contains("knows no primary called `typo`")).await;
}

#[tokio::test]
async fn a_cluster_works_from_one_seed_and_survives_a_failover() {
    let (mut cluster, origin) = (Cluster::start(), Origin::default());
    let replica = cluster.add_replica_of(0);
    let builder = Cache::builder().redis_cluster([cluster.nodes[0].url()]);
    exercise(builder.clone()).await;
    let (a, b) = (pod(&builder, &origin).await, pod(&builder, &origin).await);
    cluster.nodes[0].process.kill();
    until("the replica takes over", || {
        cluster.nodes[replica].run::<String>("INFO replication").contains("role:master")
    })
    .await;
    until("both move", || cluster.nodes[replica].run::<Vec<String>>("PUBSUB CHANNELS *:pod:*").len() == 2).await;
    connected(&a.cache).await;
    connected(&b.cache).await;
    for key in 0..30 {
        assert_eq!([a.get(key).await, b.get(key).await], [1; 2]);
    }
    assert_eq!(origin.loads(), 30);

    let mistaken = Cache::builder().redis(cluster.nodes[1].url()).build().unwrap();
    until("it says why", || format!("{:?}", mistaken.health()).contains("use `redis_cluster`")).await;
}

#[tokio::test]
async fn a_frozen_shard_opens_only_its_own_breaker() {
    let (cluster, origin) = (Cluster::start(), Origin::default());
    let deadline = secs(2);
    let cache = Cache::builder().redis_cluster(cluster.urls()).redis_timeout(deadline).build().unwrap();
    let pod = Items::new(cache, sync_for(HOUR), &origin).with(|named| named.tags(|_| [""; 0]));
    connected(&pod.cache).await;
    cluster.nodes[1].process.pause();
    values_of((0..60).map(|key| pod.spawn_get(key)).collect()).await;
    let on_healthy_shards = pod.counts().leases_acquired;
    assert!((25..55).contains(&on_healthy_shards), "{on_healthy_shards}");
    let later_calls = values_of((100..160).map(|key| pod.spawn_get(key)).collect());
    tokio::time::timeout(deadline, later_calls).await.expect("no call waits for the frozen shard again");
    let on_healthy_shards = pod.counts().leases_acquired - on_healthy_shards;
    assert!((25..55).contains(&on_healthy_shards), "{on_healthy_shards}");
    cluster.nodes[1].process.resume();
    connected(&pod.cache).await;
}

#[tokio::test]
async fn resharding_to_a_new_node_gives_no_error_and_no_wrong_value() {
    let (mut cluster, origin) = (Cluster::start(), Origin::default());
    let builder = Cache::builder().redis_cluster(cluster.urls());
    let (a, b) = (pod(&builder, &origin).await, pod(&builder, &origin).await);
    a.get(7).await;
    let spare = cluster.add_node();
    let mut homes: Vec<(u16, usize)> = Vec::new();
    for (index, node) in cluster.nodes.iter().enumerate() {
        homes.extend(
            node.keys("*")
                .iter()
                .filter(|key| !key.ends_with(":generation"))
                .map(|key| (node.run(&format!("CLUSTER KEYSLOT {key}")), index)),
        );
    }
    homes.sort_unstable();
    homes.dedup();
    assert_eq!(homes.len(), 3, "the entry's slot and those of its two tags");

    let mover = std::thread::spawn(move || {
        for round in 0..4 {
            for &(slot, home) in &homes {
                let (from, to) = if round % 2 == 0 { (home, spare) } else { (spare, home) };
                cluster.move_slot(slot, from, to, || std::thread::sleep(ms(30)));
                std::thread::sleep(ms(100));
            }
        }
        cluster
    });
    while !mover.is_finished() {
        let written = origin.write();
        if written % 2 == 0 { a.named.invalidate(&7).await } else { a.cache.invalidate_tag("item:7").await }.unwrap();
        assert_eq!(a.get(7).await, written);
        eventually("the other pod follows", async || b.get(7).await == written).await;
    }
    let cluster = mover.join().unwrap();
    let errors: String = cluster.nodes.iter().map(|node| node.run::<String>("INFO errorstats")).collect();
    assert!(errors.contains("errorstat_ASK") && !errors.contains("CROSSSLOT"), "{errors}");
}
