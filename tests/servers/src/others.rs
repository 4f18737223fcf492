//! Keeps `tests/run` to Redis and PostgreSQL. A test that needs any other program is ignored there, with
//! that reason, and `tests/full servers` runs it.

/// Defines an async test that is named after the kind of server it runs on, and ignored unless that is one Redis or PostgreSQL.
#[macro_export]
macro_rules! test_on {
    (cluster, $body:expr) => {
        $crate::test_on!(#[ignore = "starts several servers: tests/full servers"] cluster, $body);
    };
    (serverless, $body:expr) => {
        $crate::test_on!(#[ignore = "starts several servers: tests/full servers"] serverless, $body);
    };
    (enterprise, $body:expr) => {
        $crate::test_on!(#[ignore = "starts several servers: tests/full servers"] enterprise, $body);
    };
    (valkey, $body:expr) => {
        $crate::test_on!(#[ignore = "needs Valkey: tests/full servers"] valkey, $body);
    };
    (oldest_redis, $body:expr) => {
        $crate::test_on!(#[ignore = "needs Redis 6.2: tests/full servers"] oldest_redis, $body);
    };
    (haproxy, $body:expr) => {
        $crate::test_on!(#[ignore = "needs HAProxy: tests/full servers"] haproxy, $body);
    };
    (pgbouncer, $body:expr) => {
        $crate::test_on!(#[ignore = "needs PgBouncer: tests/full servers"] pgbouncer, $body);
    };
    ($(#[$ignore:meta])? $kind:ident, $body:expr) => {
        #[tokio::test]
        $(#[$ignore])?
        async fn $kind() {
            $body
        }
    };
}

/// Fails under `tests/run`, so that a test which lacks its `ignore` fails on a machine that has the program too.
pub(crate) fn assert_allowed(program: &str) {
    assert!(
        std::env::var_os("ONLY_REDIS_AND_POSTGRES").is_none(),
        "tests/run does not install {program}. Give this test #[ignore = \"needs {program}: tests/full servers\"]"
    );
}
