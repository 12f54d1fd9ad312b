//! The status of a Table. It holds counts and exceptions, never a row for each bucket.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{annotation::MAX_CHECK_LENGTH, conditions::Conditions};
use crate::schema::{
    Deletion, Origin, Parts, Past, SchemaState, ServerDeletion, ServerId, TableId,
};

/// Partition drops wait while a Table's ledger has this many entries. The CRD allows one more, so
/// that the drop of the table itself always has room.
pub const MAX_LEDGER_ENTRIES: usize = 16;

/// What Tablekeeper last saw, and what it must not forget.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TableStatus {
    /// The generation that this status describes; -1 before the first reconcile.
    pub observed_generation: i64,
    /// Ready, Reconciling, Stalled, LeadersActive, ReplicasInSync and Drifted.
    pub conditions: Conditions,
    /// The value of the annotation tablekeeper.dev/check, once the status shows a check that began
    /// after it was set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_CHECK_LENGTH))]
    pub checked: Option<String>,
    /// The id of the table that this resource stands for. No other table is ever dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table_id: Option<TableId>,
    /// What distinguishes that table from another with the same id.
    #[serde(skip_serializing_if = "Origin::is_unknown")]
    pub origin: Origin,
    /// The name of that table.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub table_name: Option<String>,
    /// What the table is doing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<SchemaState>,
    /// The AlterJob whose turn it is on this Table. Other jobs wait for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub active_job: Option<String>,
    /// The table, columns or partitions that have gone missing. The Table is stalled until that is
    /// resolved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vanished: Option<Vanished>,
    /// What the table has had, what earlier specs asked for, and which approvals have been used.
    #[serde(skip_serializing_if = "Past::is_empty")]
    pub past: Past,
    /// How many buckets there are, and how many have a proven leader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buckets: Option<BucketCount>,
    /// The servers that have answered as leader.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4096))]
    pub leaders: Vec<Leader>,
    /// The first few buckets without a proven leader.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub pending_leaders: Vec<PendingLeader>,
    /// The value for the annotation tablekeeper.dev/approve, while a change waits for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub digest: Option<String>,
    /// The id of a table that never had a leader, while that table is dropped and created again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recreating: Option<TableId>,
    /// Why the deletion of this Table will not drop its table.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub spared: Option<String>,
    /// The ledger, summed up for each server.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4096))]
    pub deletion: Vec<ServerDeletion>,
    /// Drops for which some server has yet to prove that its replicas are deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_LEDGER_ENTRIES + 1))]
    pub ledger: Vec<Deletion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Vanished {
    /// When the loss was noticed.
    #[schemars(with = "String", length(max = 64))]
    pub since: Timestamp,
    /// The value for the annotation tablekeeper.dev/forget.
    #[schemars(length(max = 64))]
    pub forget: String,
    /// The columns and partitions that have gone, in the form of past.seen. Absent if the whole
    /// table has gone.
    #[serde(default, skip_serializing_if = "Parts::is_empty")]
    #[schemars(with = "String", length(max = 262_144))]
    pub parts: Parts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BucketCount {
    /// Buckets, over all partitions.
    pub total: usize,
    /// Buckets whose leader has answered as leader or, on Doris, that have a healthy majority.
    pub active: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Leader {
    /// The server's id.
    pub server: ServerId,
    /// The address at which the server answered.
    #[schemars(length(max = 1024))]
    pub address: String,
    /// How many of the table's buckets the server leads.
    pub count: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PendingLeader {
    /// The bucket's number.
    pub bucket: i32,
    /// The bucket's partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8192))]
    pub partition: Option<String>,
    /// The server that the coordinator advertises.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerId>,
    /// Why the bucket does not count as active, in one word.
    #[schemars(length(max = 64))]
    pub reason: String,
    /// The same reason, in a sentence.
    #[schemars(length(max = 1024))]
    pub message: String,
}
