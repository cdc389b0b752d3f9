//! The TLS connector for `sslmode=verify-full`.

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio_postgres_rustls::MakeRustlsConnect;
use whitewater_client::{Error, Result};

/// Trusts the certificates in the PEM file `roots`, or those of the `system`.
pub(super) fn connector(roots: &str) -> Result<MakeRustlsConnect> {
    let certificates = match roots {
        "system" => Ok(rustls_native_certs::load_native_certs().certs),
        path => CertificateDer::pem_file_iter(path).and_then(Iterator::collect),
    };
    let certificates =
        certificates.map_err(|cause| Error::invalid(format!("cannot read {roots}: {cause}")))?;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    if store.is_empty() {
        return Err(Error::invalid(format!(
            "`sslrootcert={roots}` has no certificate"
        )));
    }
    let builder = ClientConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| Error::invalid("the TLS settings").with_source(cause))?;
    let mut config = builder.with_root_certificates(store).with_no_client_auth();
    // PostgreSQL requires this with `sslnegotiation=direct`.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}
