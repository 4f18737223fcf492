use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::url::Error;

/// Without a file of root certificates, it trusts the system's.
pub(crate) fn connector(root_certificates: Option<&str>) -> Result<TlsConnector, Error> {
    let provider = CryptoProvider::get_default().cloned();
    #[cfg(feature = "tls")]
    let provider = provider.or_else(|| Some(Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider())));
    let provider = provider.ok_or_else(|| {
        Error("install a rustls `CryptoProvider` first, or turn on the feature `tls` of cache-memcached".into())
    })?;

    let certificates = match root_certificates {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| Error(format!("cannot read `cacert`: {error}")))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(certificates).0 == 0 {
        return Err(Error("no root certificate was found. Give `cacert` a PEM file".into()));
    }
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = builder.map_err(|error| Error(error.to_string()))?.with_root_certificates(roots).with_no_client_auth();
    Ok(Arc::new(config).into())
}
