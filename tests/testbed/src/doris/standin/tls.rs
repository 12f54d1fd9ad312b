//! The stand-in's settings for TLS.

use std::{
    fs,
    sync::{Arc, LazyLock},
};

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::certificates::CERTIFICATES;

/// The server's settings, and the PEM of its certificate's issuer.
pub static IDENTITY: LazyLock<(Arc<ServerConfig>, String)> = LazyLock::new(|| {
    let directory = &*CERTIFICATES;
    let chain = CertificateDer::from_pem_file(directory.join("tls.crt")).expect("a certificate");
    let key = PrivateKeyDer::from_pem_file(directory.join("tls.key")).expect("a key");
    #[expect(
        deprecated,
        reason = "ring has no post-quantum exchange, which loopback does not need"
    )]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(vec![chain], key))
        .expect("TLS settings");
    (config.into(), fs::read_to_string(directory.join("ca.crt")).expect("the issuer"))
});
