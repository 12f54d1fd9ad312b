//! The AlterJob resource, which holds a list of changes that are made to a table once.

use std::{collections::BTreeMap, time::Duration};

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    alter_job_status::{AlterJobStatus, Phase},
    annotation,
    scalar::{BucketsSpec, Scalar, Span},
    table::{ColumnSpec, IndexSpec, PartitionSpec, RollupSpec, Table},
};
use crate::schema::{Invalid, Partition, Rename, TableId};

/// The most changes that a Table puts into one job. A longer plan becomes several jobs. The CRD
/// allows one item more, because a change to properties may take two: a set and an unset.
pub const MAX_CHANGES: usize = 127;

pub const MAX_PARTITIONS_IN_CHANGE: usize = 1024;

/// The changes to make. Only approve and cancel can be edited.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tablekeeper.dev",
    version = "v1alpha1",
    kind = "AlterJob",
    doc = "Changes to a Table's table, made once.",
    namespaced,
    status = "AlterJobStatus",
    category = "tablekeeper",
    printcolumn(name = "Table", type_ = "string", json_path = ".spec.tableRef.name"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Progress", type_ = "string", json_path = ".status.progress"),
    printcolumn(name = "Digest", type_ = "string", json_path = ".status.digest"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!(has(oldSelf.cancel) && oldSelf.cancel) || (has(self.cancel) && self.cancel)",
        "message": "a cancel is final",
        "fieldPath": ".cancel",
    },
    {"rule": "has(self.timeout) ? has(oldSelf.timeout) && self.timeout == oldSelf.timeout : !has(oldSelf.timeout)", "message": "timeout is immutable", "fieldPath": ".timeout"},
]))]
pub struct AlterJobSpec {
    /// The Table, in this namespace.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "tableRef is immutable"}]))]
    pub table_ref: Named,
    /// The changes, in the order in which they are made.
    #[schemars(length(min = 1, max = MAX_CHANGES + 1))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "changes are immutable"}]))]
    pub changes: Vec<ChangeSpec>,
    /// The digest from the status, for a job that can lose data.
    #[schemars(length(max = 64))]
    pub approve: Option<String>,
    /// Stops the job. Changes that were made stay.
    #[serde(default)]
    pub cancel: bool,
    /// How long after its start the job is cancelled, such as 24h. By default never.
    pub timeout: Option<Span>,
}

/// One change.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct ChangeSpec {
    /// Adds a column.
    pub add_column: Option<NewColumn>,
    /// Drops a column.
    pub drop_column: Option<Named>,
    /// Renames a column.
    pub rename_column: Option<Rename>,
    /// Changes a column. Attributes that are not given stay as they are.
    pub modify_column: Option<ColumnSpec>,
    /// Puts the columns in this order. Name them all.
    #[schemars(length(min = 1, max = 4096), inner(length(min = 1, max = 256)))]
    pub order_columns: Option<Vec<String>>,
    /// Sets table properties.
    #[schemars(extend("maxProperties" = 4096))]
    pub set_properties: Option<BTreeMap<String, Scalar>>,
    /// Removes table properties. Straight after setProperties, the two are one change.
    #[schemars(length(max = 4096), inner(length(min = 1, max = 256)))]
    pub unset_properties: Option<Vec<String>>,
    /// Sets the table's comment.
    #[schemars(length(max = 4096))]
    pub set_comment: Option<String>,
    /// Sets the number of buckets in new partitions.
    pub set_buckets: Option<BucketsSpec>,
    /// Sets the number of replicas in all partitions.
    #[schemars(range(min = 1, max = 32_767))]
    pub set_replicas: Option<u32>,
    /// Adds a partition.
    pub add_partition: Option<PartitionSpec>,
    /// Changes the replicas or the storage of some partitions.
    pub modify_partitions: Option<PartitionChange>,
    /// Drops a partition.
    pub drop_partition: Option<Named>,
    /// Adds an index, and builds it for the rows that exist.
    pub add_index: Option<IndexSpec>,
    /// Drops an index.
    pub drop_index: Option<Named>,
    /// Adds a rollup.
    pub add_rollup: Option<RollupSpec>,
    /// Drops a rollup.
    pub drop_rollup: Option<Named>,
    /// Removes rows. Give {} for the whole table.
    pub truncate: Option<Truncation>,
    /// Brings partitions or the table back from Doris's recycle bin.
    pub recover: Option<Recovery>,
    /// Gives the table this name.
    pub rename: Option<Named>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    /// The name.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewColumn {
    #[serde(flatten)]
    pub column: ColumnSpec,
    /// Doris: whether the column joins the key.
    #[serde(default)]
    pub key: bool,
    /// Doris: the column after which the new one goes.
    #[schemars(length(min = 1, max = 256))]
    pub after: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Truncation {
    /// The partitions to empty. Leave this out to empty the whole table.
    // The CRD refuses an empty list, since a template that yields one does not mean "all".
    #[serde(default)]
    #[schemars(length(min = 1, max = 1024), inner(length(min = 1, max = 1024)))]
    pub partitions: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PartitionChange {
    /// The partitions.
    #[schemars(length(min = 1, max = MAX_PARTITIONS_IN_CHANGE), inner(length(min = 1, max = 1024)))]
    pub names: Vec<String>,
    /// Their number of replicas.
    #[schemars(range(min = 1, max = 32_767))]
    pub replicas: Option<u32>,
    /// The properties to set on them.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 16))]
    pub properties: BTreeMap<String, Scalar>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    /// The id of the table to bring back. This must be the job's only change.
    pub table_id: Option<TableId>,
    /// The partitions to bring back.
    #[serde(default)]
    #[schemars(length(min = 1, max = MAX_PARTITIONS_IN_CHANGE))]
    pub partitions: Vec<Partition>,
    /// Whether to drop the partitions that have those names now, as after a truncate. That waits for approval.
    #[serde(default)]
    pub replace: bool,
}

impl AlterJob {
    pub fn phase(&self) -> Phase {
        self.status.as_ref().and_then(|status| status.phase).unwrap_or_default()
    }

    pub fn recovers_table(&self) -> bool {
        let mut recoveries = self.spec.changes.iter().flat_map(|change| &change.recover);
        recoveries.any(|recovery| recovery.table_id.is_some())
    }

    pub fn timeout(&self) -> Result<Option<Duration>, Invalid> {
        self.spec.timeout.as_ref().map(|span| span.duration("spec.timeout")).transpose()
    }

    /// Returns the generation of `table` that this job was made from, or `None` if `table` did not
    /// make this job.
    pub fn made_from(&self, table: &Table) -> Option<i64> {
        self.owner_references()
            .iter()
            .find(|owner| Some(&owner.uid) == table.metadata.uid.as_ref())?;
        self.made_from_generation()
    }

    pub fn made_from_generation(&self) -> Option<i64> {
        self.annotations().get(annotation::TABLE_GENERATION)?.parse().ok()
    }
}
