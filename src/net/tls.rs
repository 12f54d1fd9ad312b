//! Turns a stream into one with TLS, on rustls.

use std::{error::Error, io, sync::Arc};

use tokio_rustls::{
    TlsConnector,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::ring,
        pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    },
};

use super::network::{Certificates, Stream};

/// Fails unless the server's certificate is trusted, and is for `name`.
pub async fn connect(
    stream: Box<dyn Stream>,
    name: &str,
    certificates: &Certificates,
) -> io::Result<Box<dyn Stream>> {
    let unusable = |why| io::Error::other(format!("the certificates cannot be used: {why}"));
    let connector = TlsConnector::from(Arc::new(config(certificates).map_err(unusable)?));
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    let failed = |why| io::Error::other(format!("the TLS handshake failed: {why}"));
    Ok(Box::new(connector.connect(name, stream).await.map_err(failed)?))
}

fn config(certificates: &Certificates) -> Result<ClientConfig, Box<dyn Error>> {
    let mut roots = RootCertStore::empty();
    match &certificates.authority {
        Some(pem) => {
            for authority in CertificateDer::pem_slice_iter(pem) {
                roots.add(authority?)?;
            }
        }
        None => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
    }
    if roots.is_empty() {
        return Err("the authority's file has no certificate in PEM format".into());
    }
    #[expect(
        deprecated,
        reason = "the other connections use ring too, and ZooKeeper has no post-quantum exchange"
    )]
    let provider = ring::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let Some((chain, key)) = &certificates.client else { return Ok(builder.with_no_client_auth()) };
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
    Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?)
}
