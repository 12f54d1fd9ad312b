//! The one trait through which the layers above reach an engine.

mod fluss;
mod network;
mod redial;
mod turns;

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;

pub use network::{Network, Sockets};
#[cfg(test)]
pub use {
    fluss::messages,
    network::{Node, Stream, ZooKeeper},
};

use crate::{
    api::Endpoint,
    decide::resend::{Outcome, Suspect},
    model::{
        Cluster, Definition, DeletionTarget, Dialect, Fate, Invalid, LiveTable, Note, Owner,
        ServerId, Sighting, TablePath,
    },
};

/// `Reason::EngineRefused` means that the same call would fail again. Any other failure may pass.
pub type Result<T> = std::result::Result<T, Note>;

/// Every call has a deadline, and none retries. A failure is never evidence of absence, and a call
/// that timed out may still take effect.
///
/// A call that changes something reads the live engine first, and does nothing if the table is no
/// longer the one that the caller saw.
#[async_trait]
pub trait Driver: Send + Sync {
    fn dialect(&self) -> &'static dyn Dialect;

    async fn cluster(&self) -> Result<Cluster>;

    /// Why the records that leader repairs need cannot be read, if so.
    async fn check_records(&self) -> Result<()>;

    /// `None` only if the engine says that there is no such table.
    async fn describe(&self, path: &TablePath) -> Result<Option<LiveTable>>;

    /// Asks every replica of every table, in a few calls for each server. One result for each path.
    async fn survey(&self, paths: &[TablePath]) -> Vec<Result<Sighting>>;

    /// Creates the table with its marker, and its database, unless they exist.
    async fn create(&self, path: &TablePath, table: &Definition, owner: &Owner) -> Result<()>;

    /// Replaces the marker that was `seen`.
    async fn mark(&self, path: &TablePath, seen: &LiveTable, owner: &Owner) -> Result<()>;

    async fn create_partitions(
        &self,
        path: &TablePath,
        seen: &LiveTable,
        names: &[String],
    ) -> Result<()>;

    /// Drops whatever of `target` exists under its ids and carries `owner`'s marker.
    async fn drop(&self, target: &DeletionTarget, owner: &Owner) -> Result<()>;

    async fn fate(&self, target: &DeletionTarget) -> Result<Fate>;

    /// How many of `target`'s replicas `server` holds.
    async fn held(&self, server: ServerId, target: &DeletionTarget) -> Result<u32>;

    /// Deletes `target`'s replicas on `server`, once no live table is found to have their ids.
    async fn purge(&self, server: ServerId, target: &DeletionTarget) -> Result<Purged>;

    /// Re-sends the leader notices that are missing and safe. One outcome for each suspect.
    /// A server that was stuck within the last `quiet` is left alone.
    async fn resend(
        &self,
        path: &TablePath,
        seen: &Sighting,
        suspects: &[Suspect],
        quiet: Duration,
    ) -> Vec<Outcome>;

    /// Whether it is proven that none of the table's buckets has ever had a leader.
    async fn never_led(&self, path: &TablePath, seen: &Sighting) -> Result<bool>;

    /// Drops `owner`'s table if that still holds.
    async fn discard(&self, path: &TablePath, seen: &Sighting, owner: &Owner) -> Result<()>;
}

/// What a purge found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Purged {
    /// Replicas that the server held.
    pub held: usize,
    /// Logs with rows that it had on disk without holding them.
    pub hidden: usize,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// Makes no connection until the first call.
pub fn open(
    endpoint: &Endpoint,
    credentials: Option<Credentials>,
    network: Arc<dyn Network>,
) -> std::result::Result<Arc<dyn Driver>, Invalid> {
    match endpoint {
        Endpoint::Fluss(spec) => Ok(Arc::new(fluss::Fluss::new(spec, credentials, network))),
        Endpoint::Doris(_) => Err(Invalid::new("spec.doris", "this release has no Doris driver")),
    }
}
