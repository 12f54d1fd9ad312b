//! The status of an Engine: its servers, its findings, its drains, its last evictions and its
//! ledger.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{annotation::MAX_CHECK_LENGTH, conditions::Conditions, repair::Repair};
use crate::{
    schema::{Deletion, ServerId},
    status::Reason,
};

/// The most entries in an Engine's ledger. While there is no room, Tables keep their own entries
/// and their finalizers.
pub const MAX_DELETIONS: usize = 256;

/// What Tablekeeper last saw of the cluster, and the deletions that it has yet to finish.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EngineStatus {
    /// The generation that this status describes; -1 before the first reconcile.
    pub observed_generation: i64,
    /// Ready, Reconciling, Stalled and SafeToRestart. When they are asked for, also RolledOut,
    /// Evictable, Drained and Rebalanced.
    pub conditions: Conditions,
    /// The engine and its version, as closely as it can be told.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub version: Option<String>,
    /// The repair policy in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// How many servers are alive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_count: Option<usize>,
    /// The servers that are alive.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4096))]
    pub servers: Vec<Server>,
    /// The first few faults that are not being repaired.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub findings: Vec<Finding>,
    /// How many findings there are of each kind.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 256))]
    pub finding_counts: BTreeMap<String, usize>,
    /// The value of the annotation tablekeeper.dev/check, once the status shows a check that began
    /// after it was set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_CHECK_LENGTH))]
    pub checked: Option<String>,
    /// The last eviction in a rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_eviction: Option<Eviction>,
    /// The last eviction of a coordinator to clear a finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coordinator_eviction: Option<Eviction>,
    /// The servers that are being drained, or have been.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub drains: Vec<Drain>,
    /// The rebalance that Tablekeeper has started, until the cluster has settled after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebalance: Option<Rebalance>,
    /// The value of the annotation tablekeeper.dev/rebalance, once its rebalance is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_CHECK_LENGTH))]
    pub rebalanced: Option<String>,
    /// Deletions taken over from Tables.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_DELETIONS))]
    pub deletions: Vec<Deletion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    /// The server's id.
    pub id: ServerId,
    /// Where clients reach the server.
    #[schemars(length(max = 1024))]
    pub address: String,
    /// Whether the cluster can spare this server. That can be so while it cannot spare every one.
    #[serde(default)]
    pub safe_to_restart: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    /// The server's id.
    pub server: ServerId,
    /// How many replicas are still assigned to the server.
    pub replicas: usize,
    /// Whether Tablekeeper has tagged the server as offline, and so removes that tag again.
    pub has_our_tag: bool,
    /// Whether no assignment names the server, and it has said that it holds nothing.
    pub is_empty: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rebalance {
    /// When the rebalance was asked of Fluss.
    #[schemars(with = "String", length(max = 64))]
    pub since: Timestamp,
    /// Fluss's id for the rebalance, once the coordinator has listed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub id: Option<String>,
    /// The id of the rebalance before it. Any other id shows that the request has taken effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub previous: Option<String>,
    /// The servers that it is to empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub servers: Vec<ServerId>,
    /// The value of the annotation tablekeeper.dev/rebalance that it answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = MAX_CHECK_LENGTH))]
    pub request: Option<String>,
    /// How many buckets have been moved. One whose move has failed is not counted.
    pub moved: usize,
    /// How many buckets are in the plan.
    pub planned: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The kind of fault, in one word.
    #[schemars(length(max = 64))]
    pub kind: String,
    /// The table, as database.name. Empty if the fault affects many, or the name is no longer
    /// known.
    #[schemars(length(max = 1024))]
    pub table: String,
    /// What is wrong, and what a person can do.
    #[schemars(length(max = 1024))]
    pub detail: String,
    /// The server that is down, in a finding of the kind ServerDown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerId>,
    /// When Tablekeeper first reported the fault, or first saw the server down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 64))]
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Eviction {
    /// The pod's name.
    #[schemars(length(max = 300))]
    pub pod: String,
    /// The pod's UID.
    #[schemars(length(max = 128))]
    pub uid: String,
    /// When the eviction was requested.
    #[schemars(with = "String", length(max = 64))]
    pub at: Timestamp,
    /// The fault that the restart was to clear, or its digest. The same restart is not tried twice
    /// in a row.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub cures: Option<String>,
}

impl Finding {
    /// Whether the finding tells of lost rows. It then stays until a person clears it.
    pub fn is_loss(&self) -> bool {
        self.kind == Reason::RowsLost.to_string()
    }

    /// What the finding is about, which stays the same while its detail changes.
    pub fn subject(&self) -> (&str, &str, Option<ServerId>) {
        (&self.kind, &self.table, self.server)
    }
}
