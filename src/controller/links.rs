//! The live connection behind each Engine resource.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::kubernetes::{Key, call};
use crate::{
    api::{Endpoint, Engine, Verdict},
    driver::{self, Credentials, Network},
    model::{Note, Reason},
    repair::Observer,
};

/// Counted for each Engine, so that a dead one holds up only its own Tables.
const RECONCILES_AT_ONCE: usize = 16;

pub struct Link {
    pub observer: Observer,
    pub slots: Semaphore,
    endpoint: Endpoint,
    secret: Option<String>,
    credentials: Option<Credentials>,
}

/// A link, and the version of the Engine that it was last checked against.
struct Current {
    link: Arc<Link>,
    uid: Option<String>,
    generation: Option<i64>,
}

pub struct Links {
    network: Arc<dyn Network>,
    engines: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<Option<Current>>>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Secrets {
    Cached,
    ReadAgain,
}

impl Links {
    pub fn new(network: Arc<dyn Network>) -> Self {
        Self { network, engines: Mutex::default() }
    }

    /// The same link for as long as the address and the credentials stay the same.
    pub async fn get(
        &self,
        client: &Client,
        engine: &Engine,
        secrets: Secrets,
    ) -> Result<Arc<Link>, Verdict> {
        let (meta, spec, key) = (&engine.metadata, &engine.spec, Key::of(&engine.metadata));
        let slot = self.engines.lock().entry(key.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        let current = slot.as_ref().filter(|current| current.uid == meta.uid);
        if let Some(current) =
            current.filter(|c| secrets == Secrets::Cached && c.generation >= meta.generation)
        {
            return Ok(current.link.clone());
        }
        let (endpoint, secret, interval) =
            (spec.endpoint()?, &spec.credentials_secret, spec.timing()?.check_interval);
        let same = current
            .map(|c| &c.link)
            .filter(|link| link.endpoint == endpoint && link.secret == *secret);
        let link = match (read_credentials(client, &key.namespace, secret.as_deref()).await, same) {
            (Ok(credentials), Some(link)) if credentials == link.credentials => link.clone(),
            // A namespace's deletion may take the Secret before the Tables that need it.
            (Err(_), Some(link)) => link.clone(),
            (Err(note), None) => return Err(note.into()),
            (Ok(credentials), _) => {
                let driver = driver::open(&endpoint, credentials.clone(), self.network.clone())?;
                let (observer, slots) =
                    (Observer::start(driver, interval), Semaphore::new(RECONCILES_AT_ONCE));
                Arc::new(Link { observer, slots, endpoint, secret: secret.clone(), credentials })
            }
        };
        link.observer.set_interval(interval);
        *slot = Some(Current {
            link: link.clone(),
            uid: meta.uid.clone(),
            generation: meta.generation,
        });
        Ok(link)
    }

    pub fn forget(&self, engine: &Key) {
        self.engines.lock().remove(engine);
    }
}

async fn read_credentials(
    client: &Client,
    namespace: &str,
    secret: Option<&str>,
) -> Result<Option<Credentials>, Note> {
    let Some(name) = secret else { return Ok(None) };
    let unusable = |why: &str| {
        Reason::CredentialsUnavailable.because(format!("Secret {namespace}/{name} {why}"))
    };
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let secret = call(&format!("read Secret {namespace}/{name}"), secrets.get_opt(name)).await?;
    let mut data = secret.ok_or_else(|| unusable("does not exist"))?.data.unwrap_or_default();
    let mut text = |key: &str| {
        let bytes = data.remove(key).ok_or_else(|| unusable(&format!("has no key {key}")))?;
        String::from_utf8(bytes.0).map_err(|_| unusable(&format!("has a {key} that is not UTF-8")))
    };
    Ok(Some(Credentials { username: text("username")?, password: text("password")? }))
}
