//! Passwords, URLs and each `sslmode`.

use std::sync::Arc;

use cache_core::{Cache, Credentials};
use cache_postgres::{Error, Store, follow, install};
use parking_lot::Mutex;
use test_servers::{Flow, Postgres, Proxy, free_port};

use crate::following::patient;
use crate::support::{Pod, eventually, shop, url_of};

async fn error_of(url: &str) -> String {
    let error = install(url).await.unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter"), "{error:?}");
    error.to_string()
}

#[tokio::test]
async fn a_password_works_and_is_in_no_error() {
    let mut server = Postgres::start();
    server.run("ALTER ROLE postgres PASSWORD 'hunter/2@ é'");
    server.write_file("pg_hba.conf", "host all all 127.0.0.1/32 scram-sha-256");
    server.stop();
    server.start_again();
    let port = server.port;
    install(format!("postgresql://postgres:hunter%2F2@%20é@localhost:{port}/postgres")).await.unwrap();
    install(format!("host=127.0.0.1 port={port} user=postgres password='hunter/2@ é'")).await.unwrap();

    let at = |port: u16, rest: &str| format!("postgres://postgres:hunter@127.0.0.1:{port}/postgres{rest}");
    assert!(error_of(&at(port, "")).await.contains("password authentication failed"));
    let closed = free_port();
    let error = error_of(&at(closed, "")).await;
    assert!(error.contains("refused") && error.contains(&format!(":{closed}: ")), "{error}");
    assert!(error_of(&at(port, "?sslmod=require")).await.contains("sslmod"));
    assert!(matches!(install(at(port, "?sslmode=always")).await, Err(Error::Url { .. })));
}

#[tokio::test]
async fn a_rotated_password_comes_from_a_provider_or_a_file() {
    let mut server = shop().await;
    server.run("CREATE ROLE pods SUPERUSER LOGIN PASSWORD 'first'");
    server.write_file("pg_hba.conf", "host all pods 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust");
    server.stop();
    server.start_again();
    let (url, file) = (url_of(&server, "pods"), tempfile::NamedTempFile::new().unwrap());
    let password = Arc::new(Mutex::new(""));
    let rotate = |new: &'static str| {
        *password.lock() = new;
        std::fs::write(&file, format!("other:*:*:*:wrong\n127.0.0.1:*:postgres:pods:{}\n", new.replace(':', r"\:")))
            .unwrap();
        server.run(&format!("ALTER ROLE pods PASSWORD '{new}'"));
        server.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'pods'");
    };
    let provider = {
        let password = Arc::clone(&password);
        move || std::future::ready(anyhow::Ok(Credentials::new("pods", *password.lock())))
    };
    rotate("first");
    let cache = patient().store(Store::new(&url).unwrap().credentials(provider.clone())).build().unwrap();
    let changes = follow(&cache, &url).credentials(provider).await.unwrap();
    let pods = [
        Pod::new(cache, changes),
        Pod::start(Cache::builder(), &format!("{url}?passfile={}", file.path().display())).await,
    ];

    rotate("sec:ond");
    eventually("the store is back", async || pods[0].cache.invalidate_tag("probe").await.is_ok()).await;
    for pod in &pods {
        pod.price(1, 1).await;
        server.run("UPDATE items SET price = price + 1 WHERE id = 1");
        pod.recover().await;
        assert_eq!(pod.price(1, 2).await, 2);
    }
}

#[tokio::test]
async fn the_urls_of_other_drivers_work_and_a_silent_host_is_passed_over() {
    let server = shop().await;
    for query in [
        "options=-c+search_path%3Dapp",
        "options=-c%20statement_timeout=9s",
        "target_session_attrs=primary",
        "pool=5&pgbouncer",
    ] {
        follow(&Cache::default(), format!("{}?{query}", server.url()))
            .await
            .unwrap_or_else(|error| panic!("{query}: {error}"));
    }
    let silent = Proxy::to(server.port).await;
    silent.set_all(Flow::Held);
    let url = format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres", silent.port, server.port);
    Pod::start(Cache::builder(), &url).await.after(&server, "DELETE FROM items").await;
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn each_sslmode_checks_what_libpq_checks() {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    let authority = |name: &str| {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, name);
        CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
    };
    let (ours, other) = (authority("ours"), authority("other"));
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &ours).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let files =
        [("ours", ours.pem()), ("other", other.pem()), ("cert", certificate.pem()), ("key", key.serialize_pem())];
    for (name, pem) in files {
        std::fs::write(directory.path().join(name), pem).unwrap();
    }

    let mut server = Postgres::start();
    let port = server.port;
    let url = |host: &str, query: &str| {
        let query = query.replace('~', directory.path().to_str().unwrap());
        format!("postgres://postgres@{host}:{port}/postgres?{query}")
    };
    assert!(error_of(&url("localhost", "sslmode=require")).await.contains("does not support TLS"));

    server.run("CREATE ROLE certified LOGIN");
    server.write_file("server.crt", &certificate.pem());
    server.write_file("server.key", &key.serialize_pem());
    server.write_file("root.crt", &ours.pem());
    server.write_file("postgresql.auto.conf", "ssl = on\nssl_ca_file = 'root.crt'");
    let rules = "hostssl all certified 127.0.0.1/32 trust clientcert=verify-ca\nhostssl all all 127.0.0.1/32 trust";
    server.write_file("pg_hba.conf", rules);
    server.stop();
    server.start_again();

    for (host, query) in [
        ("127.0.0.1", ""),
        ("127.0.0.1", "sslmode=require"),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=~/ours"),
        ("localhost", "sslmode=Verify-Full&sslrootcert=~/ours"),
        ("localhost", "user=certified&sslcert=~/cert&sslkey=~/key"),
        ("localhost", &format!("user=certified&sslcert=~/cert&sslkey={}", key.serialize_pem().replace('\n', "%0A"))),
    ] {
        install(url(host, query)).await.unwrap_or_else(|error| panic!("{query}: {error}"));
    }
    for (host, query, cause) in [
        ("localhost", "sslmode=disable", "no encryption"),
        ("localhost", "sslmode=require&sslrootcert=~/other", "UnknownIssuer"),
        ("localhost", "sslmode=verify-full", "UnknownIssuer"),
        ("localhost", "sslrootcert=system", "UnknownIssuer"),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=~/ours", "not valid for name"),
        ("localhost", "sslmode=verify-ca&sslrootcert=~/none", "cannot use sslrootcert"),
        ("localhost", "user=certified", "client certificate"),
        ("localhost", "sslmode=verify-ca", "needs sslrootcert"),
        ("localhost", "sslcert=~/cert&sslkey=hunter2", "cannot use sslkey"),
        ("localhost", "sslcert=~/cert&sslkey=-----BEGIN%20PRIVATE%20KEY-----%0Ahunter!", "cannot use sslkey"),
    ] {
        let error = error_of(&url(host, query)).await;
        assert!(error.contains(cause), "{query}: {error}");
    }
}
