//! Reads an Engine's Secrets, which are always in its own namespace.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, ResourceExt};

use super::runtime::client::call;
use crate::{
    api::Engine,
    net::{Certificates, Credentials, Secrets},
    status::{Reason, StatusMessage},
};

pub async fn read(client: &Client, engine: &Engine) -> Result<Secrets, StatusMessage> {
    let namespace = engine.namespace().unwrap_or_default();
    let mut secrets = Secrets::default();
    let zookeeper = engine.spec.fluss.as_ref().and_then(|fluss| fluss.zookeeper.as_ref());
    if let Some(name) = &engine.spec.credentials_secret {
        secrets.credentials = Some(Keys::read(client, &namespace, name).await?.login()?);
    }
    if let Some(name) = zookeeper.and_then(|it| it.credentials_secret.as_ref()) {
        secrets.zookeeper_credentials = Some(Keys::read(client, &namespace, name).await?.login()?);
    }
    let of_doris = engine.spec.doris.as_ref().and_then(|doris| doris.tls.as_ref());
    let tls = of_doris.or(zookeeper.and_then(|it| it.tls.as_ref()));
    if let Some(name) = tls.and_then(|tls| tls.secret.as_ref()) {
        let keys = Keys::read(client, &namespace, name).await?;
        let client = match keys.get("tls.crt") {
            Some(chain) => Some((chain, keys.required("tls.key")?)),
            None => None,
        };
        let authority =
            if client.is_some() { keys.get("ca.crt") } else { Some(keys.required("ca.crt")?) };
        secrets.certificates = Some(Certificates { authority, client });
    }
    Ok(secrets)
}

/// The contents of one Secret, with its name for messages.
struct Keys {
    secret: String,
    data: BTreeMap<String, ByteString>,
}

impl Keys {
    async fn read(client: &Client, namespace: &str, name: &str) -> Result<Self, StatusMessage> {
        let keys = Self { secret: format!("Secret {namespace}/{name}"), data: BTreeMap::new() };
        let api = Api::<Secret>::namespaced(client.clone(), namespace);
        let found = call(&format!("read {}", keys.secret), api.get_opt(name)).await?;
        let secret = found.ok_or_else(|| keys.unusable("does not exist; create it"))?;
        Ok(Self { data: secret.data.unwrap_or_default(), ..keys })
    }

    fn login(&self) -> Result<Credentials, StatusMessage> {
        Ok(Credentials { username: self.text("username")?, password: self.text("password")? })
    }

    fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.data.get(key).map(|bytes| bytes.0.clone())
    }

    fn required(&self, key: &str) -> Result<Vec<u8>, StatusMessage> {
        self.get(key).ok_or_else(|| self.unusable(&format!("has no key {key}; add one")))
    }

    fn text(&self, key: &str) -> Result<String, StatusMessage> {
        String::from_utf8(self.required(key)?)
            .map_err(|_| self.unusable(&format!("has a {key} that is not UTF-8")))
    }

    fn unusable(&self, why: &str) -> StatusMessage {
        Reason::CredentialsUnavailable.because(format!("{} {why}", self.secret))
    }
}
