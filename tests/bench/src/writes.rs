//! What it costs a write to wait for every pod. The pods are in this process, each with its own thread and connections.

use std::sync::Arc;
use std::time::Instant;

use cache_core::{Cache, CacheBuilder, Confirm};
use test_servers::{Postgres, Redis, wait_for};
use tokio::task::JoinSet;
use tokio_postgres::Client;

use crate::harness::{RUNTIME, compare, on_worker, session, summary};

const ROUNDS: usize = 9;
const WRITERS: usize = 64;

pub fn run(redis: &Redis) {
    for size in [2, 8, 32] {
        let pods = fleet(size, || Cache::builder().redis(redis.url()));
        compare(
            &format!("an invalidation with {size} pods on Redis, µs"),
            ROUNDS,
            &mut || alone(&pods[0], Confirm::Fleet, 300),
            &mut [("`Confirm::Store`", &mut || alone(&pods[0], Confirm::Store, 300))],
        );
        for (place, writing) in [("one pod", &pods[..1]), ("all pods", &pods[..])] {
            compare(
                &format!("the same with {WRITERS} writers in {place}, µs between answers"),
                ROUNDS,
                &mut || together(writing, Confirm::Fleet),
                &mut [("`Confirm::Store`", &mut || together(writing, Confirm::Store))],
            );
        }
        stop(&pods);
    }

    let server = Postgres::start();
    let pods = fleet(8, || Cache::builder().store(cache_postgres::Store::new(server.url()).unwrap()));
    compare(
        "an invalidation with 8 pods on PostgreSQL, µs",
        5,
        &mut || alone(&pods[0], Confirm::Fleet, 20),
        &mut [("`Confirm::Store`", &mut || alone(&pods[0], Confirm::Store, 20))],
    );
    stop(&pods);
    let pods = fleet(8, || Cache::builder().store(cache_postgres::Store::new(server.url()).unwrap().listen()));
    compare(
        "the same with `listen`",
        5,
        &mut || alone(&pods[0], Confirm::Fleet, 20),
        &mut [("`Confirm::Store`", &mut || alone(&pods[0], Confirm::Store, 20))],
    );
    stop(&pods);

    server.run(cache_postgres::FOLLOW_SQL);
    server.run("CREATE TABLE items AS SELECT 0 AS id, 0 AS price; SELECT cache.watch('items', 'item:{id}')");
    let pods = fleet(8, || Cache::builder().redis(redis.url()));
    for pod in &pods {
        RUNTIME.block_on(cache_postgres::follow(pod, server.url()).into_future()).unwrap();
    }
    let client = Arc::new(session(&server.url()));
    // The first pod is the relay.
    compare(
        "`catch_up` after a commit, with 8 pods on Redis, µs",
        ROUNDS,
        &mut || on_worker(catch_ups(pods[7].clone(), Arc::clone(&client))),
        &mut [("an invalidation", &mut || alone(&pods[7], Confirm::Fleet, 100))],
    );
    stop(&pods);
}

fn fleet(size: usize, builder: impl Fn() -> CacheBuilder) -> Vec<Cache> {
    let pods = Vec::from_iter((0..size).map(|_| builder().build().unwrap()));
    wait_for("the pods to connect", || pods.iter().all(|pod| pod.health().is_ready()));
    pods
}

fn stop(pods: &[Cache]) {
    pods.iter().for_each(|pod| RUNTIME.block_on(pod.shutdown()));
}

/// The median time of one call, in microseconds.
fn alone(pod: &Cache, confirm: Confirm, calls: usize) -> f64 {
    let pod = pod.clone();
    on_worker(confirm.scope(async move {
        let mut times = Vec::new();
        for number in 0..calls {
            let began = Instant::now();
            pod.invalidate_tag(format!("product:{number}")).await.unwrap();
            times.push(began.elapsed().as_secs_f64() * 1e6);
        }
        summary(times).0
    }))
}

/// Microseconds between two answers.
fn together(pods: &[Cache], confirm: Confirm) -> f64 {
    const CALLS: usize = 50;
    let pods = pods.to_vec();
    on_worker(async move {
        let (began, mut writers) = (Instant::now(), JoinSet::new());
        for (writer, pod) in pods.iter().cycle().take(WRITERS).cloned().enumerate() {
            writers.spawn(confirm.scope(async move {
                for number in 0..CALLS {
                    pod.invalidate_tag(format!("product:{writer}:{number}")).await.unwrap();
                }
            }));
        }
        writers.join_all().await;
        began.elapsed().as_secs_f64() * 1e6 / (WRITERS * CALLS) as f64
    })
}

async fn catch_ups(pod: Cache, client: Arc<Client>) -> f64 {
    let mut times = Vec::new();
    for _ in 0..100 {
        client.batch_execute("UPDATE items SET price = price + 1").await.unwrap();
        let began = Instant::now();
        pod.catch_up().await.unwrap();
        times.push(began.elapsed().as_secs_f64() * 1e6);
    }
    summary(times).0
}
