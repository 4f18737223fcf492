//! A tag in the code and the same tag in the database.

use cache_core::{Cache, cached};
use test_servers::{Postgres, Redis};

use crate::following::patient;
use crate::support::{Pod, database, session};

#[tokio::test]
async fn a_row_is_invalidated_under_a_spelling_that_only_its_icu_collation_finds() {
    let server = database(
        "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
         CREATE TABLE towns (name text COLLATE loose); SELECT cache.watch('towns', 'town:{name}')",
    )
    .await;
    let redis = Redis::start();
    let pod = Pod::start(patient().redis(redis.url()), &server.url()).await;
    assert_eq!([pod.tagged("town:zurich", 1).await, pod.late("town:zurich", 1).await], [1, 1]);
    pod.after(&server, "INSERT INTO towns VALUES ('Zürich')").await;
    assert_eq!([pod.tagged("town:zurich", 2).await, pod.late("town:zurich", 2).await], [2, 2]);
}

#[tokio::test]
async fn a_row_is_invalidated_under_every_spelling_that_finds_it() {
    let server = database(
        "CREATE EXTENSION citext; CREATE TABLE t (name citext, code char(5), id uuid, number int, visits int);
         INSERT INTO t VALUES ('Ada', 'ab', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 7);
         SELECT cache.watch('t', 'name:{name}', 'code:{code}', 'id:{id}', 'number:{number}')",
    )
    .await;
    let redis = Redis::start();
    let pod = Pod::start(patient().redis(redis.url()), &server.url()).await;
    let found = ["name:ada", "name:ADA", "name:Ada", "code:ab   ", "id:A0EEBC999C0B4EF8BB6D6BB9BD380A11", "number:007"];
    let others = ["name:adam", "number:70"];
    for tag in found.iter().chain(&others) {
        assert_eq!([pod.tagged(tag, 1).await, pod.late(tag, 1).await], [1, 1]);
    }
    pod.after(&server, "UPDATE t SET visits = 1").await;
    for tag in found.iter().chain(&others) {
        let expected = if found.contains(tag) { 2 } else { 1 };
        assert_eq!([pod.tagged(tag, 2).await, pod.late(tag, 2).await], [expected; 2], "{tag}");
    }
}

#[tokio::test]
async fn none_and_null_have_one_tag() {
    #[cached(ttl = "1h", cache = cache, skip(cache, loaded), tags("children:{parent}"))]
    async fn children(cache: &Cache, parent: Option<u32>, loaded: u32) -> u32 {
        loaded
    }

    let server = database("CREATE TABLE nodes (parent int); SELECT cache.watch('nodes', 'children:{parent}')").await;
    let pod = Pod::start(Cache::builder(), &server.url()).await;
    let read = async |loaded| [children(&pod.cache, None, loaded).await, children(&pod.cache, Some(1), loaded).await];
    read(1).await;
    pod.after(&server, "INSERT INTO nodes VALUES (NULL)").await;
    assert_eq!(read(2).await, [2, 1]);
}

#[tokio::test]
async fn a_tag_that_has_no_form_in_utf8_holds_up_no_other() {
    let server = Postgres::start();
    for (name, encoding) in [("windows", "WIN1252"), ("ascii", "SQL_ASCII")] {
        server.run(&format!("CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0"));
        let url = format!("postgres://postgres@127.0.0.1:{}/{name}", server.port);
        cache_postgres::install(&url).await.unwrap();
        let client = session(&url).await;
        client.batch_execute("CREATE TABLE t (name text); SELECT cache.watch('t', 't:{name}')").await.unwrap();
        let pod = Pod::start(Cache::builder(), &url).await;
        assert_eq!([pod.tagged("t:é", 1).await, pod.tagged("t:other", 1).await], [1, 1]);
        client.batch_execute(r"INSERT INTO t VALUES (E'\x81'), ('é')").await.unwrap();
        pod.changes.catch_up().await.unwrap();
        assert_eq!([pod.tagged("t:é", 2).await, pod.tagged("t:other", 2).await], [2, 1], "{encoding}");
    }
}

#[tokio::test]
async fn the_doctor_lists_the_templates_and_names_what_does_not_fit_them() {
    #[cached(ttl = "1h", name = "never called", tags("comment:{id}", "projcet:{id}", "issues"))]
    async fn _comment(id: u32) -> u32 {
        id
    }

    let server = database(
        "CREATE TABLE t (id int);
         SELECT cache.watch('t', 'issue:{id}', 'comment:{id}', 'project:{id}', 'milestone:{id}')",
    )
    .await;
    let redis = Redis::start();
    let pod = Pod::start(patient().redis(redis.url()), &server.url()).await;
    for tag in ["issue:7", "issue:{id}", "milestones:secret", "issue-secret", "weather:secret"] {
        pod.late(tag, 1).await;
    }
    let unused = "on public.t: no pod has declared or made such a tag";
    assert_eq!(
        pod.doctor("templates").await,
        format!(
            "Ok `comment:{{id}}` on public.t\nOk `issue:{{id}}` on public.t\n\
             Warning `milestone:{{id}}` {unused}\nWarning `project:{{id}}` {unused}\n"
        )
    );
    let advice = pod.doctor("names").await;
    for expected in [
        "late: a tag has `{id}` in it",
        "`milestones:`; did you mean `milestone:{id}`?",
        "`issue-`; did you mean `issue:{id}`?",
        "never called: no write to the database invalidates its tag that begins with `projcet:`",
    ] {
        assert!(advice.contains(expected), "{advice}");
    }
    assert!(!["secret", "weather", "`issues`"].iter().any(|text| advice.contains(text)), "{advice}");
}
