//! No tenant gets another's rows, however the program is put together.

use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::routing::get;
use axum::{Extension, Router};
use cache_core::{Cache, Policy, cached};
use cache_sqlx::Db;
use cache_tower::{CacheLayer, ScopeLayer};
use sqlx::postgres::PgPoolOptions;
use test_servers::{Postgres, Redis};
use tokio::sync::Semaphore;

use crate::support::*;

const NOTES: &str = "SELECT body FROM notes";

/// The pod's role is subject to the policy.
async fn start() -> (Postgres, Pod) {
    let server = database(
        "CREATE TABLE notes (id int PRIMARY KEY, tenant text NOT NULL, body text);
         CREATE INDEX ON notes (tenant);
         INSERT INTO notes VALUES (1, 'acme', 'anvils'), (2, 'globex', 'globes');
         ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON notes USING (tenant = current_setting('app.tenant', true));
         CREATE ROLE app LOGIN; GRANT ALL ON notes TO app;
         GRANT USAGE ON SCHEMA cache TO app; GRANT EXECUTE ON FUNCTION cache.changes, cache.maintain TO app",
    )
    .await;
    let pod = Pod::start(Cache::default(), &server.url().replace("postgres@", "app@")).await;
    (server, pod)
}

#[cached(sync, ttl = "1h")]
async fn notes(db: &Db) -> String {
    fetch(db, NOTES, &[]).await.unwrap().concat()
}

#[cached(sync, ttl = "1h", skip(db))]
async fn skipping_notes(db: &Db, through_cached_call: bool) -> String {
    if through_cached_call { notes(db).await } else { fetch(db, NOTES, &[]).await.unwrap().concat() }
}

#[tokio::test]
async fn each_tenant_has_its_own_entry_which_outlasts_the_others_writes() {
    let (_server, pod) = start().await;
    let [acme, globex] = ["acme", "globex"].map(|tenant| pod.with(pod.db.with_setting("App.Tenant", tenant)));
    assert_eq!(acme.store(NOTES, &[]).await, ["anvils"]);
    assert_eq!(globex.store(NOTES, &[]).await, ["globes"]);
    globex.write("UPDATE notes SET body = 'maps'").await;
    assert!(acme.read(NOTES, &[]).await.is_hit);
    assert_eq!(globex.read(NOTES, &[]).await.rows, ["maps"]);

    // No setting stays on a connection, and a value is never SQL.
    assert_eq!(pod.read(NOTES, &[]).await.rows, [""; 0]);
    assert_eq!(
        pod.with(pod.db.with_setting("app.tenant", "'; SET app.tenant = 'acme")).store(NOTES, &[]).await,
        [""; 0]
    );
}

#[tokio::test]
async fn a_function_that_skips_its_db_stores_nothing() {
    let (_server, pod) = start().await;
    for through_cached_call in [false, true, true] {
        for (tenant, expected) in [("acme", "anvils"), ("globex", "globes")] {
            let db = pod.db.with_setting("app.tenant", tenant);
            assert_eq!(pod.cache.scope(skipping_notes(&db, through_cached_call)).await, expected);
        }
    }
    assert!(logged("skipping_notes").concat().contains("that its key lacks"));
}

#[tokio::test]
async fn a_waiter_never_gets_another_tenants_result() {
    let (_server, pod) = start().await;
    let shared = pod.cache.named::<(), Vec<String>>("shared", Policy::new(HOUR).sync());
    let gate = Semaphore::new(0);
    let read = async |tenant| {
        let load = async || {
            drop(gate.acquire().await);
            fetch(&pod.db.with_setting("app.tenant", tenant), NOTES, &[]).await
        };
        shared.get_or_load_borrowed(&(), load).await.unwrap().concat()
    };
    // The second has joined the first by the time that the gate opens.
    let (acme, globex, ()) = tokio::join!(biased; read("acme"), read("globex"), async { gate.add_permits(1) });
    assert_eq!([acme, globex], ["anvils", "globes"]);
}

#[tokio::test]
async fn a_layer_shares_a_page_only_if_its_key_has_the_tenant() {
    let (_server, pod) = start().await;
    let sign_in = async |State(db): State<Db>, mut request: Request, next: Next| {
        let tenant = request.headers_mut().remove("authorization").unwrap();
        request.extensions_mut().insert(db.with_setting("app.tenant", tenant.to_str().unwrap()));
        next.run(request).await
    };
    let direct = async |Extension(db): Extension<Db>| fetch(&db, NOTES, &[]).await.unwrap().concat();
    let indirect = async |Extension(db): Extension<Db>| notes(&db).await;
    let public = CacheLayer::public(pod.cache.clone()).name("public").ttl(HOUR);
    let keyed =
        CacheLayer::keyed(pod.cache.clone(), |parts| parts.extensions.get::<Db>().cloned()).name("keyed").ttl(HOUR);
    let app = Router::new()
        .route("/direct", get(direct).layer(public.clone()))
        .route("/indirect", get(indirect).layer(public))
        .route("/keyed", get(direct).layer(keyed))
        .layer(from_fn_with_state(pod.db.clone(), sign_in))
        .layer(ScopeLayer::new(pod.cache.clone()));

    let page = async |path, tenant| page_of(&app, http::Request::get(path).header("authorization", tenant)).await;
    for path in ["/direct", "/indirect", "/keyed"] {
        for _ in 0..3 {
            assert_eq!(
                tokio::join!(page(path, "acme"), page(path, "globex")),
                ("anvils".into(), "globes".into()),
                "{path}"
            );
        }
    }
    assert_eq!(pod.cache.stats().of("keyed").loads_started, 2);
    let request = http::Request::get("/direct").header("authorization", "acme").body(axum::body::Body::empty());
    let response = tower::ServiceExt::oneshot(app, request.unwrap()).await.unwrap();
    assert_eq!(response.headers()["cache-status"], "public; fwd=miss; detail=not-in-key");
}

#[tokio::test]
async fn a_tenant_that_is_set_out_of_the_dbs_sight_is_not_stored() {
    let (server, pod) = start().await;
    let names = pod.cache.named::<(), Vec<String>>("by hand", Policy::new(HOUR));
    for (tenant, expected) in [("acme", "anvils"), ("globex", "globes")] {
        let mut connection = pod.db.acquire().await.unwrap();
        execute(&mut *connection, &format!("SET app.tenant = '{tenant}'")).await.unwrap();
        assert_eq!(names.get_or_load_borrowed(&(), || fetch(&mut *connection, NOTES, &[])).await.unwrap(), [expected]);
    }

    // So is a schema that a pool's hook picks.
    server.run(
        "CREATE SCHEMA other; CREATE TABLE other.notes AS SELECT 'others' AS body; SELECT cache.watch_all('other')",
    );
    let pool = PgPoolOptions::new().max_connections(1).connect(&server.url()).await.unwrap();
    let pod = pod.with(Db::new(&pod.cache, pool.clone()).await.unwrap());
    execute(&pool, "SET search_path = other").await.unwrap();
    assert_eq!(pod.read(NOTES, &[]).await.rows, ["others"]);
    assert_eq!(pod.peek(NOTES, &[]).await, None);
    assert_eq!(pod.with(pod.db.with_setting("search_path", "other, public")).store(NOTES, &[]).await, ["others"]);
}

#[tokio::test]
async fn a_database_for_each_tenant_keeps_them_apart() {
    let (server, redis) = (Postgres::start(), Redis::start());
    let cache = cache_on(&redis).await;
    let mut pods = Vec::new();
    for tenant in ["acme", "globex"] {
        server.run(&format!("CREATE DATABASE {tenant}"));
        fill(&server.url_of(tenant), &format!("CREATE TABLE notes AS SELECT text '{tenant}' AS body")).await;
        pods.push((tenant, Pod::start(cache.clone(), &server.url_of(tenant)).await));
    }
    for (tenant, pod) in pods.iter().chain(&pods) {
        assert_eq!(pod.store(NOTES, &[]).await, [*tenant]);
        assert_eq!(cache.scope(skipping_notes(&pod.db, false)).await, *tenant);
    }
    let (acme, globex) = (&pods[0].1, &pods[1].1);
    globex.write("UPDATE notes SET body = 'maps'").await;
    assert!(acme.read(NOTES, &[]).await.is_hit);
    assert_eq!(globex.read(NOTES, &[]).await.rows, ["maps"]);

    globex.db.close().await;
    server.run("DROP DATABASE globex WITH (FORCE)");
    acme.write("UPDATE notes SET body = 'anvils'").await;
    assert_eq!(acme.store(NOTES, &[]).await, ["anvils"]);
    cache.catch_up().await.unwrap();
    assert!(globex.try_read(NOTES, &[]).await.is_err());
}

const HELPERS: &str = "
    CREATE FUNCTION tenant() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN current_setting('app.tenant', true); END $$;
    CREATE FUNCTION is_mine(t text) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RETURN t = Tenant (); END $$;
    ALTER POLICY own ON notes USING (is_mine(tenant))";

#[tokio::test]
async fn a_setting_that_a_function_hides_keeps_the_answer_from_waiters_and_from_the_cache() {
    let (server, pod) = start().await;
    let shared = pod.cache.named::<(), Vec<String>>("hidden", Policy::new(HOUR).sync());
    for migration in [HELPERS, "SELECT cache.function_reads('is_mine(text)')"] {
        pod.after(&server, migration).await;
        let joined = || pod.cache.stats().of("hidden").loads_coalesced;
        let (gate, before) = (Semaphore::new(0), joined());
        let read = async |tenant| {
            let mut connection = pod.db.acquire().await.unwrap();
            execute(&mut *connection, &format!("SET app.tenant = '{tenant}'")).await.unwrap();
            let load = async || {
                drop(gate.acquire().await);
                fetch(&mut *connection, NOTES, &[]).await
            };
            shared.get_or_load_borrowed(&(), load).await.unwrap().concat()
        };
        let open = async {
            eventually("one waits for the other", async || joined() > before).await;
            gate.add_permits(1);
        };
        let (acme, globex, ()) = tokio::join!(read("acme"), read("globex"), open);
        assert_eq!([acme, globex], ["anvils", "globes"], "{migration}");
    }

    // The declaration was of the old helper too.
    let acme = pod.with(pod.db.with_setting("app.tenant", "acme"));
    assert_eq!(acme.store(NOTES, &[]).await, ["anvils"]);
    pod.after(&server, "CREATE OR REPLACE FUNCTION tenant() RETURNS text RETURN 'globex'").await;
    assert_eq!(acme.read(NOTES, &[]).await.rows, ["globes"]);
    assert_eq!(acme.peek(NOTES, &[]).await, None);
}

#[tokio::test]
async fn a_role_that_is_revoked_takes_its_rows_along_from_a_prepared_statement() {
    let (server, pod) = start().await;
    server.run("CREATE ROLE staff; GRANT staff TO app; ALTER POLICY own ON notes TO staff USING (true)");
    let pool = PgPoolOptions::new().max_connections(1).connect(&server.url().replace("postgres@", "app@")).await;
    let pod = pod.with(Db::new(&pod.cache, pool.unwrap()).await.unwrap());
    pod.cache.catch_up().await.unwrap();
    assert_eq!(pod.store(NOTES, &[]).await, ["anvils", "globes"]);
    pod.after(&server, "REVOKE staff FROM app").await;
    assert_eq!(pod.store(NOTES, &[]).await, [""; 0]);
}

#[tokio::test]
async fn no_setting_gets_in_the_way_of_a_transaction_or_of_the_analysis() {
    let server = database(&format!(r#"{BLOG} CREATE SCHEMA "A, ""b""""#)).await;
    let pod = Pod::alone(&server).await;
    for (name, value, shown) in [
        ("search_path", r#" "A, ""b""" ,PUBLIC,$user"#, r#""A, ""b""", public, "$user""#),
        ("transaction_read_only", "on", "on"),
        ("transaction_isolation", "serializable", "serializable"),
    ] {
        let pod = pod.with(pod.db.with_setting(name, value));
        assert_eq!(pod.store(NAME, &[int(1)]).await, ["Ada"]);
        let mut transaction = pod.db.begin().await.unwrap();
        execute(&mut *transaction, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").await.unwrap();
        let found: String =
            sqlx::query_scalar("SELECT current_setting($1)").bind(name).fetch_one(&mut *transaction).await.unwrap();
        assert_eq!(found, shown);
    }
}
