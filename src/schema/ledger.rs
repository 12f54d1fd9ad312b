//! The deletion ledger, which lists what was dropped and which servers have yet to prove that they
//! deleted their replicas.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ids::{AssignmentId, BucketId, Partition, ServerId, TableId, TablePath},
    origin::Origin,
};
use crate::status::text;

/// One drop. It is recorded before the drop is sent, and kept until every server has deleted its
/// replicas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Deletion {
    #[serde(flatten)]
    pub target: DeletionTarget,
    /// When the entry was first written.
    #[schemars(with = "String", length(max = 64))]
    pub since: Timestamp,
    /// Whether Tablekeeper went on to send the drop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_sent: bool,
    /// When the table or partitions were seen to be gone from the catalog. Absent until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 64))]
    pub dropped_at: Option<Timestamp>,
    /// The servers that were assigned replicas.
    #[serde(default)]
    #[schemars(length(max = 4096))]
    pub servers: Vec<ServerDeletion>,
}

/// A table, or some of its partitions, by id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeletionTarget {
    #[serde(flatten)]
    pub path: TablePath,
    /// The id that the table had.
    pub table_id: TableId,
    /// What distinguishes the table from another with the same id.
    #[serde(default, skip_serializing_if = "Origin::is_unknown")]
    pub origin: Origin,
    /// When the table's database was created. A cluster that reports another time is not the one
    /// that held the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 64))]
    pub database_created_at: Option<Timestamp>,
    /// False if only the listed partitions are dropped.
    pub whole_table: bool,
    /// The partitions that are dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 10_000))]
    pub partitions: Vec<Partition>,
    /// Buckets in the table, or in each partition.
    #[schemars(range(min = 0, max = 1_000_000))]
    pub buckets: i32,
}

/// How far one server has come with a deletion.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerDeletion {
    /// The server's id.
    pub server: ServerId,
    /// How many replicas the server has not yet proven deleted.
    pub replicas: u32,
    /// Where the deletion stands on this server.
    pub state: DeletionState,
    /// Why the last attempt did not finish.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub last_error: Option<String>,
    /// Whether the server has been unreachable since the drop. If so, it may keep files that it no
    /// longer reports.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_away: bool,
}

// The states are ordered so that the greatest of several is the one most worth showing.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum DeletionState {
    DeletionSuccessful,
    Online,
    Offline,
    DeletionStarted,
    DeletionIneligible,
}

impl Deletion {
    /// Returns the servers that have not yet proven that their replicas are deleted.
    pub fn unproven(&self) -> impl Iterator<Item = &ServerDeletion> {
        let is_open = |row: &&ServerDeletion| row.state != DeletionState::DeletionSuccessful;
        self.servers.iter().filter(is_open)
    }

    pub fn is_proven(&self) -> bool {
        self.dropped_at.is_some() && self.unproven().next().is_none()
    }

    /// Describes what could be left in the engine if this entry were given up now.
    pub fn remains(&self) -> String {
        if self.dropped_at.is_none() {
            return format!("{} may not have been dropped", self.target);
        }
        let mut said = BTreeSet::new();
        let rows = self.unproven().map(|row| {
            let replicas = match row.replicas {
                0 => "replicas".into(),
                count => text::count(count as usize, "replica"),
            };
            // An error that several servers share is mentioned only once.
            let cause = row.last_error.as_ref().filter(|error| said.insert(*error));
            let cause = cause.map(|error| format!(" ({error})"));
            format!("{replicas} on server {}{}", row.server, cause.unwrap_or_default())
        });
        format!("{} may still have {}", self.target, text::list(rows))
    }
}

impl DeletionTarget {
    pub fn assignments(&self) -> impl Iterator<Item = AssignmentId> {
        let partitions = self.partitions.iter().map(|it| AssignmentId::Partition(it.id));
        partitions.chain(self.whole_table.then_some(AssignmentId::Table(self.table_id)))
    }

    /// Returns every bucket of the target that a server could hold a replica of.
    pub fn bucket_ids(&self) -> impl Iterator<Item = BucketId> + Send {
        let unpartitioned = (self.whole_table && self.partitions.is_empty()).then_some(None);
        let partitions = self.partitions.iter().map(|partition| Some(partition.id));
        partitions.chain(unpartitioned).flat_map(move |partition| {
            (0..self.buckets).map(move |number| BucketId {
                table: self.table_id,
                partition,
                number,
            })
        })
    }
}

impl fmt::Display for DeletionTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.whole_table {
            let names = self.partitions.iter().map(|partition| &partition.name);
            write!(f, "{} of ", text::named("partition", names))?;
        }
        if self.path.is_known() {
            write!(f, "table {} (id {})", self.path, self.table_id)
        } else {
            write!(f, "the table with id {}", self.table_id)
        }
    }
}
