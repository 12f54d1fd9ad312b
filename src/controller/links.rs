//! The live connection behind each Engine resource.

use std::{collections::HashMap, sync::Arc};

use kube::Client;
use parking_lot::Mutex;

use super::{kubernetes::Key, secrets};
use crate::{
    api::{Endpoint, Engine, Verdict},
    driver::{self, Network, Secrets},
    repair::Observer,
};

pub struct Link {
    pub observer: Observer,
    /// The Engine's, when this was opened.
    pub generation: Option<i64>,
    endpoint: Endpoint,
    secret: Option<String>,
    secrets: Secrets,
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
pub enum Freshness {
    Cached,
    ReadAgain,
}

impl Links {
    pub fn new(network: Arc<dyn Network>) -> Self {
        Self { network, engines: Mutex::default() }
    }

    /// The same link for as long as the address and the secrets stay the same.
    pub async fn get(
        &self,
        client: &Client,
        engine: &Engine,
        freshness: Freshness,
    ) -> Result<Arc<Link>, Verdict> {
        let (meta, spec, key) = (&engine.metadata, &engine.spec, Key::of(&engine.metadata));
        let slot = self.engines.lock().entry(key.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        let current = slot.as_ref().filter(|current| current.uid == meta.uid);
        if let Some(current) =
            current.filter(|c| freshness == Freshness::Cached && c.generation >= meta.generation)
        {
            return Ok(current.link.clone());
        }
        let (endpoint, secret, interval) =
            (spec.endpoint()?, &spec.credentials_secret, spec.timing()?.check_interval);
        let same = current
            .map(|c| &c.link)
            .filter(|link| link.endpoint == endpoint && link.secret == *secret);
        let link = match (secrets::read(client, engine).await, same) {
            (Ok(secrets), Some(link)) if secrets == link.secrets => link.clone(),
            // A namespace's deletion may take the Secret before the Tables that need it.
            (Err(_), Some(link)) => link.clone(),
            (Err(note), None) => return Err(note.into()),
            (Ok(secrets), _) => {
                let driver = driver::open(&endpoint, secrets.clone(), self.network.clone());
                let observer = Observer::start(driver, interval);
                let (generation, secret) = (meta.generation, secret.clone());
                Arc::new(Link { observer, generation, endpoint, secret, secrets })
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
