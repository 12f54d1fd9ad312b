//! An authority, and a certificate from it for localhost. They are made once.

use std::{path::PathBuf, sync::LazyLock};

use crate::{
    process::{output, scratch_directory},
    tools::tools,
};

/// The directory with `ca.crt`, `tls.crt` and `tls.key`.
pub static CERTIFICATES: LazyLock<PathBuf> = LazyLock::new(|| {
    const COMMON: &str =
        "req -x509 -config /dev/null -days 2 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let directory = scratch_directory();
    for arguments in [
        "-subj /CN=testbed -keyout ca.key -out ca.crt -addext basicConstraints=critical,CA:TRUE",
        "-subj /CN=localhost -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
         -addext subjectAltName=DNS:localhost",
    ] {
        let mut openssl = tools().command("openssl", &directory);
        output(openssl.args(COMMON.split(' ')).args(arguments.split(' '))).expect("a certificate");
    }
    directory
});
