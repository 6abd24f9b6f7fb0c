//! The server's TLS settings.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::error::{Result, invalid, refuse};
use crate::settings::Settings;

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| invalid(format_args!("cannot read the certificates in {path:?}: {cause}")))?;
    if found.is_empty() {
        refuse!("{path:?} holds no certificate in PEM form");
    }
    Ok(found)
}

pub fn acceptor(settings: &Settings) -> Result<Option<TlsAcceptor>> {
    let (certificate, key) = match (&settings.tls_cert, &settings.tls_key, &settings.tls_client_ca) {
        (Some(certificate), Some(key), _) => (certificate, key),
        (None, None, None) => return Ok(None),
        _ => refuse!("TLS needs both --tls-cert and --tls-key"),
    };
    let provider = crate::crypto::provider();
    let clients = match &settings.tls_client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(path)?);
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone())
                .build()
                .map_err(|cause| invalid(cause).context(format_args!("{path:?}")))?
        }
    };
    let secret = PrivateKeyDer::from_pem_file(key)
        .map_err(|cause| invalid(format_args!("cannot read an unencrypted PEM key from {key:?}: {cause}")))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(invalid)?
        .with_client_cert_verifier(clients)
        .with_single_cert(certificates(certificate)?, secret)
        .map_err(|cause| invalid(format_args!("{certificate:?} and {key:?} do not make a TLS identity: {cause}")))?;
    // gRPC clients insist on `h2`.
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Some(Arc::new(config).into()))
}
