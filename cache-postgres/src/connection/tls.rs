//! TLS as libpq's `sslmode` defines it.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::server::{Mode, TlsSettings};
use crate::error::Error;

pub(super) fn client_config(settings: &TlsSettings) -> Result<ClientConfig, Error> {
    let provider = provider()?;
    let verifier = Verifier {
        roots: (settings.mode >= Mode::VerifyCa).then(|| roots(settings)).transpose()?,
        checks_name: settings.mode == Mode::VerifyFull,
        algorithms: provider.signature_verification_algorithms,
    };
    let versions = if settings.needs_latest_version { &[&TLS13][..] } else { rustls::DEFAULT_VERSIONS };
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions);
    let builder = builder.map_err(|error| Error::url(error.to_string()))?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (&settings.certificate, &settings.key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            let chain = certificates("sslcert", certificate)?;
            // The parser's error may quote the key.
            let key = PrivateKeyDer::from_pem_slice(&pem_of("sslkey", key)?);
            let key = key.map_err(|_| unreadable("sslkey", "it has no PEM key that is whole and not encrypted"))?;
            builder.with_client_auth_cert(chain, key).map_err(|error| unreadable("sslkey", error))?
        }
        _ => return Err(Error::url("sslcert and sslkey go together")),
    };
    // `sslnegotiation=direct` needs it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

fn provider() -> Result<Arc<CryptoProvider>, Error> {
    let provider = CryptoProvider::get_default().cloned();
    #[cfg(feature = "tls")]
    let provider = provider.or_else(|| Some(Arc::new(rustls::crypto::aws_lc_rs::default_provider())));
    provider.ok_or_else(|| {
        Error::url("install a rustls `CryptoProvider` first, or turn on the feature `tls` of cache-postgres")
    })
}

fn roots(settings: &TlsSettings) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.root_certificates {
        Some(path) => certificates("sslrootcert", path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    Ok(roots)
}

fn certificates(setting: &str, value: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all = CertificateDer::pem_slice_iter(&pem_of(setting, value)?).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| unreadable(setting, "it has no PEM certificate"))
}

/// Like sqlx, this takes the PEM text in place of a path.
fn pem_of(setting: &str, value: &str) -> Result<Vec<u8>, Error> {
    if value.contains("-----BEGIN") {
        // A variable is often set with `\n` for its line breaks.
        return Ok(value.replace(r"\n", "\n").trim().into());
    }
    std::fs::read(value).map_err(|error| unreadable(setting, format_args!("its file cannot be read: {error}")))
}

/// It does not show the value, which may be a key.
fn unreadable(setting: &str, cause: impl std::fmt::Display) -> Error {
    Error::url(format!("cannot use {setting}: {cause}"))
}

/// Always checks that the server has its certificate's key. The mode says what else.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
