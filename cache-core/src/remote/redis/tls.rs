//! TLS for `rediss://`.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::settings::Tls;

const NO_PROVIDER: &str = "install a rustls `CryptoProvider` first, or turn on the `tls` feature of cache-core";

pub(super) struct Connector {
    roots: Option<Vec<CertificateDer<'static>>>,
    identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
    server_name: Option<ServerName<'static>>,
    skips_verification: bool,
    /// Made for the first connection, so that a crypto provider which the program installs at startup
    /// takes precedence.
    config: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Connector {
    /// The error says what is wrong with the settings.
    pub fn new(tls: &Tls) -> Result<Self, &'static str> {
        if !cfg!(feature = "tls") && CryptoProvider::get_default().is_none() {
            return Err(NO_PROVIDER);
        }
        let mut connector = Self {
            roots: None,
            identity: None,
            server_name: None,
            skips_verification: tls.skips_verification,
            config: OnceLock::new(),
        };
        if let Some(pem) = &tls.root_certificates {
            connector.roots = Some(certificates(pem).ok_or("the root certificates are not PEM")?);
        }
        if let Some((chain, key)) = &tls.identity {
            let chain = certificates(chain).ok_or("the client certificate is not PEM")?;
            let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "the client's private key is not PEM")?;
            connector.identity = Some((chain, key));
        }
        if let Some(name) = &tls.server_name {
            let name = ServerName::try_from(name.trim().to_owned());
            connector.server_name = Some(name.map_err(|_| "the TLS server name must be a host name, with no port")?);
        }
        Ok(connector)
    }

    pub async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let config = self.config.get_or_init(|| self.build_config().map(Arc::new));
        let config = config.clone().map_err(io::Error::other)?;
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
        };
        TlsConnector::from(config).connect(name, socket).await
    }

    fn build_config(&self) -> Result<ClientConfig, rustls::Error> {
        #[cfg(feature = "tls")]
        let _already_installed = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let provider = CryptoProvider::get_default().ok_or(rustls::Error::General(NO_PROVIDER.into()))?;
        let builder =
            ClientConfig::builder_with_provider(Arc::clone(provider)).with_safe_default_protocol_versions()?;
        let builder = if self.skips_verification {
            let verifier = AnyCertificate(provider.signature_verification_algorithms);
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
        } else {
            let mut store = RootCertStore::empty();
            let roots = self.roots.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs);
            store.add_parsable_certificates(roots);
            builder.with_root_certificates(store)
        };
        match &self.identity {
            Some((chain, key)) => builder.with_client_auth_cert(chain.clone(), key.clone_key()),
            None => Ok(builder.with_no_client_auth()),
        }
    }
}

fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    all.ok().filter(|all| !all.is_empty())
}

/// Checks that the server has its certificate's key, and nothing about the certificate.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
