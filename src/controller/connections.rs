//! Keeps one connection open for each Engine, and replaces it when the Engine's address or Secrets
//! change.

use std::{collections::HashMap, sync::Arc};

use kube::Client;
use parking_lot::Mutex;

use super::{runtime::Key, secrets};
use crate::{
    api::{Endpoint, Engine},
    engine::Driver,
    liveness::Liveness,
    net::{Network, Secrets},
    status::{Outcome, StatusMessage},
};

pub struct EngineConnection {
    pub driver: Driver,
    /// The Engine's generation when this was opened.
    pub generation: Option<i64>,
    endpoint: Endpoint,
    secret_name: Option<String>,
    secrets: Secrets,
}

pub struct Connections {
    network: Arc<dyn Network>,
    liveness: Liveness,
    engines: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<Option<Current>>>>>,
}

/// A connection, and the version of the Engine that it was last checked against.
struct Current {
    connection: Arc<EngineConnection>,
    uid: Option<String>,
    generation: Option<i64>,
}

/// A connection whose Secrets have just been read again.
pub struct Checked {
    pub connection: Arc<EngineConnection>,
    /// This says why the Secrets could not be read. The connection then goes on with the values
    /// that were read earlier.
    pub secret_failure: Option<StatusMessage>,
}

impl Connections {
    pub fn new(network: Arc<dyn Network>, liveness: Liveness) -> Self {
        Self { network, liveness, engines: Mutex::default() }
    }

    /// Returns the Engine's connection. It reads the Secrets only if the Engine is new or has been
    /// edited.
    pub async fn get(
        &self,
        client: &Client,
        engine: &Engine,
    ) -> Result<Arc<EngineConnection>, Outcome> {
        let slot = self.slot(engine);
        let mut slot = slot.lock().await;
        let meta = &engine.metadata;
        match slot.as_ref() {
            Some(current) if current.uid == meta.uid && current.generation >= meta.generation => {
                Ok(current.connection.clone())
            }
            _ => Ok(self.update(client, engine, &mut slot).await?.connection),
        }
    }

    /// Reads the Engine's Secrets again, and returns its connection. The connection is kept unless
    /// the Secrets or the address have changed.
    pub async fn check(&self, client: &Client, engine: &Engine) -> Result<Checked, Outcome> {
        self.update(client, engine, &mut *self.slot(engine).lock().await).await
    }

    pub fn forget(&self, engine: &Key) {
        self.engines.lock().remove(engine);
    }

    fn slot(&self, engine: &Engine) -> Arc<tokio::sync::Mutex<Option<Current>>> {
        self.engines.lock().entry(Key::of(&engine.metadata)).or_default().clone()
    }

    async fn update(
        &self,
        client: &Client,
        engine: &Engine,
        slot: &mut Option<Current>,
    ) -> Result<Checked, Outcome> {
        let Engine { metadata, spec, .. } = engine;
        let endpoint = spec.endpoint()?;
        let interval = spec.timing()?.check_interval;
        let open =
            slot.as_ref().filter(|it| it.uid == metadata.uid).map(|it| it.connection.clone());
        let open =
            open.filter(|it| it.endpoint == endpoint && it.secret_name == spec.credentials_secret);
        let mut secret_failure = None;
        let connection = match (secrets::read(client, engine).await, open) {
            (Ok(secrets), Some(open)) if secrets == open.secrets => open,
            // The deletion of a namespace may remove the Secret before the Tables that need it to
            // drop their tables, so the open connection is kept.
            (Err(why), Some(open)) => {
                secret_failure = Some(why);
                open
            }
            (Err(why), None) => return Err(why.into()),
            (Ok(secrets), _) => Arc::new(EngineConnection {
                driver: Driver::open(
                    &endpoint,
                    secrets.clone(),
                    self.network.clone(),
                    interval,
                    &self.liveness,
                ),
                generation: metadata.generation,
                endpoint,
                secret_name: spec.credentials_secret.clone(),
                secrets,
            }),
        };
        connection.driver.set_scan_interval(interval);
        *slot = Some(Current {
            connection: connection.clone(),
            uid: metadata.uid.clone(),
            generation: metadata.generation,
        });
        Ok(Checked { connection, secret_failure })
    }
}
