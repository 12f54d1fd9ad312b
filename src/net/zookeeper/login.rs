//! Answers ZooKeeper's challenge by SASL/DIGEST-MD5 (RFC 2831), its only login with a password that
//! does not send the password.

use std::io;

use md5::{Digest, Md5};

use crate::net::network::Credentials;

/// Every ZooKeeper server uses these two names.
const REALM: &str = "zk-sasl-md5";
const SERVICE: &str = "zookeeper/zk-sasl-md5";

pub fn response(challenge: &[u8], login: &Credentials) -> io::Result<String> {
    let challenge = String::from_utf8_lossy(challenge);
    let nonce =
        challenge.split(',').find_map(|part| part.strip_prefix("nonce=\"")?.strip_suffix('"'));
    let nonce = nonce.ok_or_else(|| io::Error::other("it offers no login with a password"))?;
    let ours = format!("{:032x}", fastrand::u128(..));
    let proof = proof(login, [REALM, SERVICE], nonce, &ours);
    let user = login.username.replace('\\', r"\\").replace('"', r#"\""#);
    Ok(format!(
        r#"charset=utf-8,username="{user}",realm="{REALM}",nonce="{nonce}",nc=00000001,cnonce="{ours}",digest-uri="{SERVICE}",response={proof},qop=auth"#
    ))
}

fn proof(login: &Credentials, [realm, service]: [&str; 2], nonce: &str, ours: &str) -> String {
    let Credentials { username, password } = login;
    let secret = Md5::digest(format!("{username}:{realm}:{password}"));
    let session =
        Md5::new().chain_update(secret).chain_update(format!(":{nonce}:{ours}")).finalize();
    let request = Md5::digest(format!("AUTHENTICATE:{service}"));
    format!("{:x}", Md5::digest(format!("{session:x}:{nonce}:00000001:{ours}:auth:{request:x}")))
}
