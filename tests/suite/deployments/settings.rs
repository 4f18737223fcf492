//! URLs and other settings.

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
async fn a_parameter_in_the_url_is_ignored_with_a_warning() {
    let redis = Redis::start();
    let logs = Logs::capture();
    let url = format!("{}?db=2&password=hunter2&ssl_cert_reqs=none", redis.url());
    pod(&Cache::builder().redis(url), &Origin::default()).await.get(7).await;

    assert_eq!(redis.keys("*:value").len(), 1, "it is in database 0, as for release 0.1.0");
    assert_eq!(logs.count("`db` is ignored; to use that database, end the URL in `/2`"), 1);
    assert_eq!([logs.count("`password` is ignored"), logs.count("`ssl_cert_reqs` is ignored")], [1, 1]);
    assert_eq!(logs.count("hunter2"), 0);
}
