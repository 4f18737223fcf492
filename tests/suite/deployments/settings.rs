//! URLs and other settings.

use test_servers::Sentinel;

use super::*;

#[tokio::test]
async fn a_database_that_does_not_exist_is_a_denial() {
    let redis = Redis::start();
    assert!(denial(Cache::builder().redis(format!("{}/99", redis.url()))).await.1.contains("out of range"));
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
        (builder().redis("redis://127.0.0.1").redis_address_check_interval(ms(0)), "redis_address_check_interval"),
        (builder().redis("localhost,password=hunter2,ssl=True"), "redis"),
        (builder().redis("redis://:hunter2@127.0.0.1").redis_root_certificates("x"), "redis"),
        (builder().redis("rediss://:hunter2@127.0.0.1").redis_root_certificates("x"), "redis"),
        (builder().redis("rediss://:hunter2@127.0.0.1/#insecure"), "redis"),
        (builder().redis("redis://:hunter2@127.0.0.1").redis_dangerously_skip_verification(), "redis"),
        (builder().redis("rediss://:hunter2@127.0.0.1").redis_server_name("host:6379"), "redis"),
        (builder().redis_proxy("redis://:hunter2@127.0.0.1:port"), "redis_proxy"),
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
async fn a_parameter_chooses_the_database_in_every_kind_of_url() {
    let (group, directory) = (Sentinel::start(), tempfile::tempdir().unwrap());
    let socket = directory.path().join("redis.sock").display().to_string();
    let (primary, local) = (&group.servers[0], Redis::with(&format!("unixsocket {socket}")));
    let (url, builder) = (primary.url(), Cache::builder);
    let cases = [
        (primary, builder().redis(format!("{url}?db=1"))),
        (primary, builder().redis(format!("{url}/?DB=2&protocol=3"))),
        (primary, builder().redis(format!("127.0.0.1:{}?Database=%203", primary.port))),
        (primary, builder().redis(format!("{url}/4?db=4&database=4"))),
        (primary, builder().redis_proxy(format!("{url}?db=5"))),
        (primary, builder().redis_sentinel([group.sentinel.url()], format!("{}?db=6", Sentinel::SERVICE))),
        (&local, builder().redis(format!("redis+unix://{socket}?db=7"))),
        (&local, builder().redis(format!("unix:{socket}?DB=8"))),
    ];
    let origin = Origin::default();
    for (database, (server, builder)) in (1..).zip(cases) {
        assert_eq!(pod(&builder, &origin).await.get(7).await, database, "it got another database's value");
        let keyspace: String = server.run("INFO keyspace");
        assert!(keyspace.contains(&format!("db{database}:")) && !keyspace.contains("db0:"), "{keyspace}");
        origin.write();
    }
}

#[tokio::test]
async fn parameters_give_the_user_and_the_password_and_those_that_tune_other_clients_are_ignored() {
    let (redis, logs) = (Redis::with("user default off\nuser shop on >hunter2@& ~* &* +@all"), Logs::capture());
    for query in ["username=shop&password=hunter2@%26", "socket_timeout=5&USER=shop&Pass=hunter2%40%26&ssl=False"] {
        let pod = pod(&Cache::builder().redis(format!("{}?{query}", redis.url())), &Origin::default()).await;
        pod.named.invalidate(&7).await.unwrap();
    }
    assert_eq!([logs.count("`socket_timeout` is ignored"), logs.count("hunter2")], [1, 0]);
}

#[test]
fn a_parameter_that_cannot_be_followed_is_refused_by_name_and_no_secret_is_shown() {
    let url = |rest: &str| format!("redis://127.0.0.1{rest}");
    let single = |rest| Cache::builder().redis(url(rest));
    for (builder, expected) in [
        (single("?db=hunter2"), "`db` must be a database's number"),
        (single("?db=-1"), "`db` must be"),
        (single("?db="), "`db` must be"),
        (single("?db=1&DB=2"), "`DB` contradicts an earlier one"),
        (single("/0?db=2"), "one database in a parameter, and another"),
        (single("?tenant=hunter2"), "`tenant` is not supported"),
        (single("?keyPrefix=hunter2"), "`keyPrefix` is not supported; use `namespace`"),
        (single("?sentinelMasterId=hunter2"), "use `redis_sentinel`"),
        (single("?ssl=true&ssl_ca_certs=hunter2"), "use `redis_root_certificates`"),
        (single("?ssl_cert_reqs=required"), "`ssl_cert_reqs` is about TLS"),
        (single("?ssl=hunter2"), "`ssl` must be"),
        (single("?hunter2"), "not shown"),
        (single("?password=a&hunter2=b"), "not shown"),
        (Cache::builder().redis("redis://shop:1?hunter2=x@127.0.0.1"), "percent-encoded"),
        (Cache::builder().redis("redis://:hunter2@127.0.0.1?password=other"), "one password"),
        (Cache::builder().redis("rediss://127.0.0.1?ssl=false"), "contradicts its scheme"),
        (Cache::builder().redis("unix:///run/redis.sock?tenant=1"), "`tenant` is not supported"),
        (Cache::builder().redis_proxy(url("?tenant=1")), "`tenant` is not supported"),
        (Cache::builder().redis_cluster([url(""), url("?db=1")]), "only database 0"),
        (Cache::builder().redis_sentinel([url("?db=1")], "primary"), "a sentinel has no databases"),
        (Cache::builder().redis_sentinel([url("")], "primary?tenant=1"), "`tenant` is not supported"),
    ] {
        let error = builder.build().unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(shown.contains(expected) && !shown.contains("hunter2"), "{expected}: {shown}");
    }
}
