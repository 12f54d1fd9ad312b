//! Reads the servers' settings: the one that decides whether a bucket takes writes, and the lake.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    servers::Servers,
    wire::{
        Peer,
        messages::{KeyValue, SettingsRequest},
    },
};
use crate::{
    engine::{
        error::{ErrorKind, Result},
        fluss::dialect::release::Release,
    },
    schema::ServerId,
};

/// A bucket with fewer in-sync replicas than this setting asks for refuses writes.
pub const MIN_IN_SYNC: &str = "log.replica.min-in-sync-replicas-number";
const MIN_IN_SYNC_UNLESS_SET: usize = 1;
/// A server that would not tell is asked again after this long, in case a right was granted. So is
/// one of Fluss 1.0, where the setting can change at any time.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct ServerSettings(Mutex<HashMap<ServerId, Reading>>);

struct Reading {
    /// On Fluss 0.9 the setting changes only with a restart, which closes this socket.
    socket: Weak<Peer>,
    at: Instant,
    min_in_sync: Option<usize>,
}

impl ServerSettings {
    /// Reads the server's setting, unless it was read on this socket.
    pub async fn refresh(&self, server: ServerId, socket: &Arc<Peer>) -> Result<()> {
        let is_current = |reading: &Reading| {
            let is_final =
                reading.min_in_sync.is_some() && socket.capabilities.release == Release::V0_9;
            reading.socket.ptr_eq(&Arc::downgrade(socket))
                && (is_final || reading.at.elapsed() < ASK_AGAIN_AFTER)
        };
        if !self.0.lock().get(&server).is_some_and(is_current) {
            let min_in_sync = read(socket).await?;
            let reading =
                Reading { socket: Arc::downgrade(socket), at: Instant::now(), min_in_sync };
            self.0.lock().insert(server, reading);
        }
        Ok(())
    }

    /// Returns the highest setting among `servers`, or `None` if one of them would not tell.
    pub fn min_in_sync<'a>(
        &self,
        mut servers: impl Iterator<Item = &'a ServerId>,
    ) -> Option<usize> {
        let readings = self.0.lock();
        servers.try_fold(MIN_IN_SYNC_UNLESS_SET, |highest, server| {
            Some(highest.max(readings.get(server)?.min_in_sync?))
        })
    }
}

/// Returns whether the cluster has a lake, or `None` if the coordinator would not tell.
pub async fn has_lake(fluss: &Servers) -> Result<Option<bool>> {
    let settings = all(&*fluss.coordinator().await?).await?;
    let names_format = |it: &KeyValue| it.key == "datalake.format" && !it.value.is_empty();
    let turns_off =
        |it: &KeyValue| it.key == "datalake.enabled" && it.value.eq_ignore_ascii_case("false");
    Ok(settings.map(|all| all.iter().any(names_format) && !all.iter().any(turns_off)))
}

async fn read(socket: &Peer) -> Result<Option<usize>> {
    let Some(settings) = all(socket).await? else { return Ok(None) };
    Ok(match settings.iter().find(|setting| setting.key == MIN_IN_SYNC) {
        Some(setting) => setting.value.trim().parse().ok(),
        None => Some(MIN_IN_SYNC_UNLESS_SET),
    })
}

async fn all(socket: &Peer) -> Result<Option<Vec<KeyValue>>> {
    match socket.call(&SettingsRequest {}).await {
        Err(error) if error.kind == ErrorKind::NotAuthorized => Ok(None),
        reply => Ok(Some(reply?.settings)),
    }
}
