//! The traits through which the layers above reach an engine.

mod doris;
mod fluss;
mod mysql;
mod network;
mod redial;
mod scanner;
mod together;
mod turns;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
pub use network::{Certificates, Credentials, Network, Secrets, Sockets};
pub use together::Together;
use tokio::time::Instant;
pub use turns::{Turn, Turns};
#[cfg(test)]
pub use {
    fluss::{Peer, code, messages},
    network::{Node, Row, Sql, SqlError, SqlTarget, Stream, ZooKeeper},
};

pub use self::{doris::DorisDialect, fluss::FlussDialect};
use crate::{
    api::Endpoint,
    decide::{
        orphan::Look,
        resend::{Outcome, Suspect},
    },
    model::{
        AssignmentId, BucketId, Change, Cluster, Definition, DeletionTarget, Dialect, EngineJob,
        Fate, Ground, Inventory, LiveTable, Note, Owner, Reason, ServerId, Sighting, Stray,
        TableId, TablePath,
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

    /// `None` if the engine's replicas need no help.
    fn replicas(&self) -> Option<&dyn Replicas>;

    /// `None` if every change is over when its call returns.
    fn jobs(&self) -> Option<&dyn Jobs>;

    async fn cluster(&self) -> Result<Cluster>;

    /// Every table that this user may see.
    async fn inventory(&self) -> Result<Inventory>;

    /// `None` only if the engine says that there is no such table.
    async fn describe(&self, path: &TablePath) -> Result<Option<LiveTable>>;

    /// Checks the health of many tables in a few calls. One result for each path.
    async fn survey(&self, paths: &[TablePath]) -> Vec<Result<Sighting>>;

    /// Creates the table with its marker, and its database, unless they exist.
    async fn create(&self, path: &TablePath, table: &Definition, owner: &Owner) -> Result<()>;

    /// Replaces the marker that was `seen`, or removes it.
    async fn mark(&self, path: &TablePath, seen: &LiveTable, owner: Option<&Owner>) -> Result<()>;

    /// Sends one of [`Dialect::steps`]. `Reason::TableBusy` means that it was not run.
    async fn alter(&self, path: &TablePath, seen: &LiveTable, step: &Change) -> Result<()>;

    /// Drops the table if it has that id, no other partitions, and `owner`'s marker.
    async fn drop(&self, target: &DeletionTarget, owner: &Owner) -> Result<()>;
}

/// For an engine whose coordinator tells its servers of a drop or an election only once.
#[async_trait]
pub trait Replicas: Send + Sync {
    /// Why the records that leader repairs need cannot be read, if so.
    async fn check_records(&self) -> Result<()>;

    /// A survey that also gives each table, in no more calls. That may lag behind [`Driver::describe`].
    async fn glance(&self, paths: &[TablePath]) -> Vec<Result<(LiveTable, Sighting)>>;

    /// Whether each server's answers and each record are still as in that sighting. It shows
    /// neither a change to the definition nor a new partition.
    async fn confirm(&self, sightings: &[&Sighting]) -> Vec<bool>;

    /// What each of these assignments stands for. One that has gone is left out.
    async fn explain(&self, ids: &[AssignmentId]) -> Result<BTreeMap<AssignmentId, Stray>>;

    /// Whether `server` has held all of its `in_sync` replicas since it last started.
    async fn has_recovered(&self, server: ServerId, in_sync: &[BucketId]) -> Result<bool>;

    /// Notes whom those replicas follow, so that a notice lost after a restart can be re-sent.
    async fn prepare_restart(&self, server: ServerId, in_sync: &[BucketId]) -> Result<()>;

    /// When the database was created, which stands for this life of the cluster. It is the one such
    /// fact that a user with rights on one database may read. `None` if there is no such database.
    async fn database_created_at(&self, database: &str) -> Result<Option<Timestamp>>;

    async fn fate(&self, target: &DeletionTarget) -> Result<Fate>;

    /// How many of `target`'s replicas `server` holds.
    async fn held(&self, server: ServerId, target: &DeletionTarget) -> Result<u32>;

    /// Whether `server` has these logs of the live `target` open, after opening them if it `may`.
    async fn open_logs(
        &self,
        server: ServerId,
        target: &DeletionTarget,
        buckets: &[BucketId],
        may: bool,
    ) -> Result<bool>;

    /// Deletes `target`'s replicas on `server`. It fails with `Reason::DeletionObsolete` if a live
    /// table has their ids, and with `Reason::DropUnproven` if `ground` does not cover them.
    async fn purge(
        &self,
        server: ServerId,
        target: &DeletionTarget,
        ground: Ground,
    ) -> Result<Purged>;

    /// Re-sends the leader notices that are missing and safe. One outcome for each suspect.
    /// A server that was stuck within the last `quiet` is left alone.
    async fn resend(
        &self,
        path: &TablePath,
        seen: &Sighting,
        suspects: &[Suspect],
        quiet: Duration,
    ) -> Vec<Outcome>;

    /// What [`Self::resend`] would do, as far as that can be told without changing anything.
    async fn examine(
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

/// For an engine that runs some changes as jobs of its own. Their ids only grow.
#[async_trait]
pub trait Jobs: Send + Sync {
    /// The id that any job for this step will exceed.
    async fn newest(&self, path: &TablePath, step: &Change) -> Result<i64>;

    /// The first job with an id above `after` that this step could have begun.
    async fn find(&self, path: &TablePath, step: &Change, after: i64) -> Result<Option<EngineJob>>;

    /// Cancels that job if it is the one that has `id`, and is still live.
    async fn cancel(&self, path: &TablePath, step: &Change, after: i64, id: i64) -> Result<()>;

    /// Whether some connection's statement to change the table has yet to return.
    async fn is_changing(&self, path: &TablePath) -> Result<bool>;

    /// Fails unless every job in the database could be seen.
    async fn look(&self, database: &str) -> Result<Look>;

    /// What [`Self::reset`] sends.
    fn reset_statement(&self, path: &TablePath) -> Result<String>;

    /// Returns the table to normal, if a second look also shows an orphan.
    async fn reset(&self, path: &TablePath, id: TableId) -> Result<()>;
}

/// What a purge found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Purged {
    /// Replicas that the server held.
    pub held: usize,
    /// Logs with rows that it had on disk without holding them.
    pub hidden: usize,
}

/// Makes no connection until the first call.
pub fn open(endpoint: &Endpoint, secrets: Secrets, network: Arc<dyn Network>) -> Arc<dyn Driver> {
    match endpoint {
        Endpoint::Fluss(spec) => Arc::new(fluss::Fluss::new(spec, secrets.credentials, network)),
        Endpoint::Doris(spec) => Arc::new(doris::Doris::new(spec, secrets, network)),
    }
}

/// The moment before a read on which a call without a precondition depends.
#[derive(Clone, Copy)]
pub struct ReadAt(Instant);

impl ReadAt {
    const GOOD_FOR: Duration = Duration::from_secs(3);

    pub fn now() -> Self {
        Self(Instant::now())
    }

    pub fn check(self) -> Result<()> {
        if self.0.elapsed() <= Self::GOOD_FOR {
            return Ok(());
        }
        Err(Reason::EngineBusy.because("the read before the change took too long to be trusted"))
    }
}

fn has_changed() -> Note {
    Reason::TableBusy.because("the table has changed since it was read")
}
