//! The calls that every engine has: reading, creating, changing and dropping tables.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::Instant;

use super::error::{ErrorKind, Result};
use crate::{
    schema::{
        Change, Definition, DeletionTarget, Dialect, LiveTable, Owner, ServerId, TablePath, View,
    },
    status::StatusMessage,
};

/// The calls on an engine's catalog. Every call has a deadline, and none retries. A failure is
/// never evidence that a table is absent.
///
/// A call that changes a table reads it first, and sends nothing unless it is still the table that
/// the caller saw. [`EngineError::may_be_sent`] says whether a failed change may yet take effect.
#[async_trait]
pub trait Catalog: Send + Sync {
    /// Returns the rules of the engine's release, or of any release while it has not answered yet.
    async fn dialect(&self) -> Arc<dyn Dialect>;

    /// Returns the name of the table at `path` as the engine spells it, which may be in another
    /// letter case.
    async fn stored_name(&self, path: &TablePath) -> Result<String> {
        Ok(path.table.clone())
    }

    /// Reads the engine's version and its live servers.
    async fn cluster(&self) -> Result<Cluster>;

    /// Lists every table that the Engine's user may see.
    async fn inventory(&self) -> Result<Inventory>;

    /// Asks only whether the name is in use, which costs less than [`Self::describe`].
    async fn exists(&self, path: &TablePath) -> Result<bool>;

    /// Returns `None` only if the engine says that there is no such table.
    async fn describe(&self, path: &TablePath) -> Result<Option<LiveTable>>;

    /// Finds the views that read the table, in every database.
    async fn views_of(&self, _path: &TablePath) -> Result<Vec<View>> {
        Ok(Vec::new())
    }

    /// Checks that the cluster, as it is now, has what a new table needs beside enough servers.
    async fn shortage(&self, table: &Definition, cluster: &Cluster) -> Result<Option<Shortage>>;

    /// Creates the table with its owner marker, and its database if need be. The call is skipped if
    /// a table already has the name, or `requester` no longer asks for it.
    async fn create(
        &self,
        path: &TablePath,
        table: &Definition,
        owner: &Owner,
        requester: &mut dyn Requester,
    ) -> Result<Applied>;

    /// Replaces the owner marker of the table that was `seen`, or removes it if `owner` is `None`.
    async fn mark(&self, path: &TablePath, seen: &LiveTable, owner: Option<&Owner>) -> Result<()>;

    /// Sends one of [`Dialect::steps`].
    async fn alter(&self, path: &TablePath, seen: &LiveTable, step: &Change) -> Result<()>;

    /// Drops the table. The call is skipped unless the table has the target's id and `owner`'s
    /// marker.
    async fn drop(&self, target: &DeletionTarget, owner: &Owner) -> Result<Applied>;
}

/// Whoever asks for a creation. A creation takes several requests, and during a slow one another
/// operator may make the table, which may then be lost. So the requester is asked before each.
#[async_trait]
pub trait Requester: Send {
    async fn still_asks(&mut self) -> bool;
}

/// Whether a call changed anything. Callers announce only `Done`, so that no Event is false.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Applied {
    Done,
    Skipped,
}

/// What an engine says about itself and its servers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub version: String,
    /// The servers that the engine counts as alive, with their addresses.
    pub servers: BTreeMap<ServerId, String>,
    /// Why this release of the engine may be sent no repair, if that is so.
    pub repair_disabled_reason: Option<StatusMessage>,
    /// What the Engine's user has no right to check, and which right it would take.
    pub unchecked: Option<&'static str>,
    /// Whether that includes the list of servers, which is then empty.
    pub hides_servers: bool,
}

/// What a cluster lacks for a new table.
pub enum Shortage {
    Certain(String),
    /// The engine would not tell, or it depends on a setting that cannot be read.
    Possible(String),
}

/// The names of everything in an engine's catalog.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub tables: Vec<TablePath>,
    /// Views and other objects without stored rows. They are not among `tables`.
    pub unstored: Vec<TablePath>,
}

/// The moment before a read on which a change depends. Neither engine takes a precondition, so a
/// change is given up if too much could have happened since that read.
#[derive(Clone, Copy)]
pub struct RecentRead(Instant);

impl RecentRead {
    /// A change is sent only within this time of its read.
    const GOOD_FOR: Duration = Duration::from_secs(3);

    pub fn now() -> Self {
        Self(Instant::now())
    }

    pub fn is_recent(self) -> bool {
        self.0.elapsed() <= Self::GOOD_FOR
    }

    /// Fails if the read is too old for a change to depend on it.
    pub fn check(self) -> Result<()> {
        if self.is_recent() {
            return Ok(());
        }
        Err(ErrorKind::Busy.because("the engine took over 3s to answer the check before a change, so the change will be tried again"))
    }
}
