//! The server behind the proxy, and the client that calls it.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use axum::body::Body;
use axum::extract::Request;
use http::uri::{Authority, Scheme};
use http::{HeaderMap, Uri, Version, header};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

#[derive(Clone, clap::Args)]
pub struct Upstream {
    /// The server, such as `http://127.0.0.1:9000` or `https://shop.example`
    #[arg(long, value_name = "URL", value_parser = server)]
    upstream: (Scheme, Authority),
    /// PEM certificates to trust for https, in place of the system's
    #[arg(long, value_name = "FILE")]
    upstream_ca: Option<PathBuf>,
    /// Sends the upstream's own name as Host, in place of the client's
    #[arg(long)]
    rewrite_host: bool,
}

fn server(text: &str) -> anyhow::Result<(Scheme, Authority)> {
    let parts = text.trim().parse::<Uri>()?.into_parts();
    let scheme = parts.scheme.unwrap_or(Scheme::HTTP);
    ensure!([Scheme::HTTP, Scheme::HTTPS].contains(&scheme), "the proxy speaks http and https only");
    ensure!(parts.path_and_query.is_none_or(|path| path == "/"), "give no path: requests keep their own");
    Ok((scheme, parts.authority.context("expected a URL such as http://127.0.0.1:9000")?))
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|line| line.to_str().ok());
    let listed = Vec::from_iter(listed.flat_map(|line| line.split(',')).map(|name| name.trim().to_owned()));
    let always = ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];
    for name in listed.iter().map(String::as_str).chain(always) {
        headers.remove(name);
    }
}

impl Upstream {
    pub fn client(&self) -> anyhow::Result<Client<HttpsConnector<HttpConnector>, Body>> {
        let mut roots = RootCertStore::empty();
        match &self.upstream_ca {
            Some(path) => {
                let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
                roots.add_parsable_certificates(
                    certificates.with_context(|| format!("cannot read --upstream-ca {path:?}"))?,
                );
                ensure!(!roots.is_empty(), "--upstream-ca {path:?} has no PEM certificate");
            }
            None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        }
        let tls = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        let mut sockets = HttpConnector::new();
        sockets.set_nodelay(true);
        sockets.enforce_http(false);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        Ok(Client::builder(TokioExecutor::new()).build(connector.wrap_connector(sockets)))
    }

    /// Runs outside the layer, so that the key is made of exactly what goes upstream.
    pub fn address(&self, request: Request) -> http::Result<Request> {
        let (scheme, upstream) = self.upstream.clone();
        let (mut head, body) = request.into_parts();
        remove_hop_by_hop(&mut head.headers);
        if let Some(host) = if self.rewrite_host { Some(&upstream) } else { head.uri.authority() } {
            head.headers.insert(header::HOST, host.as_str().try_into()?);
        }
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        head.uri = Uri::builder().scheme(scheme).authority(upstream).path_and_query(path).build()?;
        head.version = Version::HTTP_11;
        Ok(Request::from_parts(head, body))
    }
}
