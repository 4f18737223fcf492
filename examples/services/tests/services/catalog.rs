use std::process::Command;

use cache_examples::grpc::shop::catalog_client::CatalogClient;
use cache_examples::grpc::shop::{ProductId, Renaming};
use futures_util::future::join_all;
use sqlx::{Connection, Executor, PgConnection};
use test_servers::{Postgres, Redis, free_port};
use tonic::transport::Endpoint;

use crate::pod::{Pod, total, until_total};

const CATALOG: &str = env!("CARGO_BIN_EXE_catalog");

#[tokio::test(flavor = "multi_thread")]
async fn four_grpc_pods_with_200_clients_each_run_one_query() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (redis, postgres) = (Redis::start(), Postgres::start());
    let pods =
        [(); 4].map(|()| Pod::start(CATALOG, &format!("--grpc --store {} --database {}", redis.url(), postgres.url())));
    let connect = |pod: &Pod| {
        let endpoint = Endpoint::from_shared(format!("http://{}", pod.address)).unwrap();
        CatalogClient::new(endpoint.origin("http://shop.example".parse().unwrap()).connect_lazy())
    };
    let mut gate = PgConnection::connect(&postgres.url()).await.unwrap();
    gate.execute("BEGIN; LOCK TABLE catalog_sales").await.unwrap();

    let clients = pods.iter().flat_map(|pod| (0..200).map(|_| connect(pod)));
    let calls = join_all(clients.map(async |mut client| client.get_product(ProductId { id: 42 }).await));
    let (answers, ()) = tokio::join!(calls, async {
        until_total(&pods, "cache_misses_total", 800.0).await;
        until_total(&pods, "redis_lock_contended_total", 3.0).await;
        gate.execute("COMMIT").await.unwrap();
    });
    assert!(answers.into_iter().all(|answer| answer.unwrap().get_ref().title == "Untitled"));
    assert_eq!(total(&pods, "catalog_queries_total").await, 1.0);

    connect(&pods[0]).rename_product(Renaming { id: 42, title: "Pen".to_owned() }).await.unwrap();
    assert_eq!(connect(&pods[0]).get_product(ProductId { id: 42 }).await.unwrap().get_ref().title, "Pen");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_put_changes_one_tenants_product() {
    for mode in ["sync-stale", "Layer"] {
        let pod = Pod::start(CATALOG, &format!("--mode {mode}"));
        let titles = async || {
            join_all(["acme", "globex"].map(async |tenant| {
                let answer = pod.send("GET /products/42", &[("x-tenant", tenant)], "").await;
                serde_json::from_str::<serde_json::Value>(answer.body()).unwrap()["title"].clone()
            }))
            .await
        };
        assert_eq!(titles().await, ["Untitled", "Untitled"]);
        let fields = [("x-tenant", "globex"), ("content-type", "application/json")];
        assert_eq!(pod.send("PUT /products/42", &fields, r#"{"title": "Pen'; --"}"#).await.status(), 204);
        assert_eq!(titles().await, ["Untitled", "Pen'; --"]);
        assert_eq!(pod.get("/metrics").await.status(), 404);
        let exposition = pod.exposition().await;
        assert!(exposition.contains("catalog_request_seconds_bucket") && !exposition.contains("globex"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_invalidates_a_tag_a_name_and_a_namespace_from_a_shell() {
    let (redis, policies) = (Redis::start(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&policies, "sync.ttl = '1 hour'").unwrap();
    let options = format!("--mode sync --store {} --policies {}", redis.url(), policies.path().display());
    let pods = [Pod::start(CATALOG, &options)];
    let invalidate = |url: &str, target: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_invalidate"));
        command.args(["--store", url, "--namespace", "catalog"]).args(target.split(' ')).output().unwrap()
    };
    pods[0].get("/products/42").await;
    for (target, queries) in [("tag product:acme:42", 2.0), ("name sync", 3.0), ("all", 4.0)] {
        let output = invalidate(&redis.url(), target);
        assert!(output.status.success(), "{output:?}");
        let reloaded = async {
            while total(&pods, "catalog_queries_total").await < queries {
                pods[0].get("/products/42").await;
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(30), reloaded).await.expect(target);
    }
    let unreachable = invalidate(&format!("redis://127.0.0.1:{}", free_port()), "all");
    assert!(!unreachable.status.success() && String::from_utf8_lossy(&unreachable.stderr).contains("not confirmed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn pods_share_values_and_invalidations_through_each_kind_of_store() {
    let (redis, postgres, directory) = (Redis::start(), Postgres::start(), tempfile::tempdir().unwrap());
    for store in [redis.url(), postgres.url(), directory.path().join("cache.db").display().to_string()] {
        let pods = [(); 2].map(|()| Pod::start(CATALOG, &format!("--store {store} --mode sync-stale")));
        // Each pod has a database of its own, so the second can get this title only from the store.
        let json = [("content-type", "application/json")];
        assert_eq!(pods[0].send("PUT /products/42", &json, r#"{"title": "Pen"}"#).await.status(), 204);
        assert!(pods[0].get("/products/42").await.body().contains("Pen"));
        assert!(pods[1].get("/products/42").await.body().contains("Pen"), "{store}");

        let mut invalidate = Command::new(env!("CARGO_BIN_EXE_invalidate"));
        assert!(invalidate.args(["--store", &store, "--namespace", "catalog", "all"]).status().unwrap().success());
        let reloaded = async { while pods[1].get("/products/42").await.body().contains("Pen") {} };
        tokio::time::timeout(std::time::Duration::from_secs(30), reloaded).await.unwrap();
    }
}
