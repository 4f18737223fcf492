//! `rediss://`.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::*;

/// A private CA, and one certificate from it.
struct Certificates {
    ca: String,
    certificate: String,
    key: String,
    directory: TempDir,
}

impl Certificates {
    fn new(name: &str) -> Self {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, "test CA");
        let ca = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
        let directory = tempfile::tempdir().unwrap();
        Self { ca: ca.pem(), certificate: certificate.pem(), key: key.serialize_pem(), directory }
    }

    /// Returns a server with these and the other settings, and its URL.
    fn serve(&self, other_settings: &str) -> (Redis, String) {
        let port = free_port();
        let mut settings = format!("{other_settings}\ntls-port {port}");
        for (name, pem) in [("ca-cert", &self.ca), ("cert", &self.certificate), ("key", &self.key)] {
            let file = self.directory.path().join(name);
            std::fs::write(&file, pem).unwrap();
            settings += &format!("\ntls-{name}-file {}", file.display());
        }
        (Redis::with(&settings), format!("rediss://127.0.0.1:{port}"))
    }
}

async fn refuses_the_certificate(builder: CacheBuilder) {
    let cache = builder.build().unwrap();
    until("the certificate is refused", || format!("{:?}", cache.health()).contains("certificate")).await;
}

#[tokio::test]
async fn tls_works_with_a_private_ca_and_a_client_certificate() {
    let certificates = Certificates::new("127.0.0.1");
    let (_redis, url) = certificates.serve("");
    let builder = Cache::builder().redis(url).redis_client_certificate(&*certificates.certificate, &*certificates.key);
    exercise(builder.clone().redis_root_certificates(&*certificates.ca)).await;
    refuses_the_certificate(builder).await;
}

#[tokio::test]
async fn a_cluster_that_announces_addresses_is_verified_by_its_server_name() {
    let certificates = Certificates::new("cache.example");
    let settings = format!("tls-auth-clients no\ntls-cluster yes\ncluster-enabled yes\ncluster-port {}", free_port());
    let (node, url) = certificates.serve(&format!("{settings}\ncluster-announce-ip 127.0.0.1"));
    node.run::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    until("the Cluster is up", || node.run::<String>("CLUSTER INFO").contains("cluster_state:ok")).await;

    let builder = Cache::builder().redis_cluster([url]).redis_root_certificates(&*certificates.ca);
    exercise(builder.clone().redis_server_name("cache.example")).await;
    refuses_the_certificate(builder.clone().redis_server_name("other.example")).await;
    refuses_the_certificate(builder).await;
}

#[tokio::test]
async fn an_unknown_certificate_is_accepted_only_on_request() {
    let certificates = Certificates::new("any.example");
    let (_redis, url) = certificates.serve("tls-auth-clients no");
    let builder = Cache::builder().redis(url);
    exercise(builder.clone().redis_dangerously_skip_verification()).await;
    refuses_the_certificate(builder).await;
}

#[tokio::test]
async fn a_parameter_turns_tls_on_and_none_turns_its_check_off() {
    let certificates = Certificates::new("127.0.0.1");
    let (_redis, url) = certificates.serve("tls-auth-clients no");
    let builder = Cache::builder().redis(format!("{}?SSL=True&ssl_cert_reqs=none", url.replace("rediss:", "redis:")));
    exercise(builder.clone().redis_root_certificates(&*certificates.ca)).await;
    refuses_the_certificate(builder).await;
}
