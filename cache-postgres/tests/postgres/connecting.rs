//! Passwords and each `sslmode`.

use cache_postgres::{Error, install};
use test_servers::{Postgres, free_port};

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
    ] {
        let error = error_of(&url(host, query)).await;
        assert!(error.contains(cause), "{query}: {error}");
    }
}
