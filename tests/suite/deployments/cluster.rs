//! Redis Cluster.

use super::*;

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
    until("both move", || cluster.nodes[replica].run::<Vec<String>>("PUBSUB CHANNELS *:pod:0*").len() == 2).await;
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
    let cache = Cache::builder().redis_cluster(cluster.urls()).store_timeout(deadline).build().unwrap();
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
                .filter(|key| !key.ends_with(":generation") && !key.contains(":control:"))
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

#[tokio::test]
async fn nodes_are_dialled_as_the_cluster_prefers() {
    let cluster = Cluster::start();
    for node in &cluster.nodes {
        node.run::<()>("CONFIG SET cluster-announce-hostname localhost");
    }
    let knows_names = |node: &Redis| node.run::<String>("CLUSTER NODES").matches("localhost").count() == 3;
    until("all know the names", || cluster.nodes.iter().all(knows_names)).await;

    for (preferred, seed, dialled) in [
        ("ip", "localhost", "127.0.0.1"),
        ("hostname", "127.0.0.1", "localhost"),
        ("unknown-endpoint", "127.0.0.1", "127.0.0.1"),
        ("unknown-endpoint", "localhost", "localhost"),
    ] {
        for node in &cluster.nodes {
            node.run::<()>(&format!("CONFIG SET cluster-preferred-endpoint-type {preferred}"));
        }
        let builder = Cache::builder().redis_cluster([format!("redis://{seed}:{}", cluster.nodes[0].port)]);
        let pod = pod(&builder, &Origin::default()).await;
        // A failure shows the address that was dialled.
        cluster.nodes[1].run::<()>("ACL SETUSER default -evalsha");
        let expected = format!("{dialled}:{}", cluster.nodes[1].port);
        until(&expected, || format!("{:?}", pod.cache.health()).contains(&expected)).await;
        cluster.nodes[1].run::<()>("ACL SETUSER default +evalsha");
    }
}

#[tokio::test]
async fn a_tag_that_is_marked_while_its_slot_moves_stays_and_its_notice_is_heard() {
    let cluster = Cluster::start();
    let origin = Origin::default();
    let builder = Cache::builder().redis_cluster(cluster.urls());
    let writer = builder.clone().store_timeout(secs(1)).build().unwrap();
    let reader = pod(&builder, &origin).await.with(|named| named.tags(|_| ["all"]));
    reader.get(7).await;
    connected(&writer).await;

    let home = cluster.nodes.iter().position(|node| !node.keys("*:tag").is_empty()).unwrap();
    let tag = cluster.nodes[home].keys("*:tag").remove(0);
    let slot: u16 = cluster.nodes[home].run(&format!("CLUSTER KEYSLOT {tag}"));
    let target = (home + 1) % 3;
    cluster.nodes[target].run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", cluster.id(home)));
    cluster.nodes[home].run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", cluster.id(target)));

    for round in 1..=2 {
        let written = origin.write();
        writer.mark_tag_stale("all").await.unwrap();
        assert_eq!(cluster.nodes[home].keys("*:tag"), [&*tag]);
        eventually("the other pod refreshes", async || reader.get(7).await == written).await;
        assert!(reader.counts().stale_served >= round);
    }
}
