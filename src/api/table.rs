//! The Table resource, which declares one table in an Engine.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ConditionType,
    scalar::{BucketsSpec, Scalar, Tuple},
    table_status::TableStatus,
};
use crate::{
    schema::{Part, PartitionDefinition, Parts, TablePath, series, series::Series},
    status::{Reason, StatusMessage},
};

/// What the table must be. Whatever it does not name is left alone.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tablekeeper.dev",
    version = "v1alpha1",
    kind = "Table",
    doc = "A table in an Engine.",
    namespaced,
    status = "TableStatus",
    category = "tablekeeper",
    printcolumn(name = "Engine", type_ = "string", json_path = ".spec.engineRef.name"),
    printcolumn(name = "Database", type_ = "string", json_path = ".spec.database"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.state"),
    printcolumn(name = "Active", type_ = "integer", json_path = ".status.buckets.active"),
    printcolumn(name = "Buckets", type_ = "integer", json_path = ".status.buckets.total"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Id", type_ = "integer", json_path = ".status.tableId", priority = 1),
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
        "rule": "[has(self.primaryKey), has(self.duplicateKey), has(self.aggregateKey)].filter(set, set).size() <= 1",
        "message": "set only one of primaryKey, duplicateKey and aggregateKey",
    },
    {
        "rule": "has(self.columns) || (has(self.management) && self.management != 'Full')",
        "message": "required unless management is Adopt or Observe",
        "fieldPath": ".columns",
    },
    {
        "rule": "!(has(self.management) && self.management == 'Observe' && has(self.deletionPolicy) && self.deletionPolicy == 'Drop')",
        "message": "cannot be Drop when management is Observe",
        "fieldPath": ".deletionPolicy",
    },
]))]
pub struct TableSpec {
    /// The Engine that holds the table. It cannot be changed.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "engineRef is immutable"}]))]
    pub engine_ref: EngineRef,
    /// The database. It is created if missing, never dropped, and cannot be changed.
    #[schemars(length(min = 1, max = 256))]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "database is immutable"}]))]
    pub database: String,
    /// The table's name in the engine. Defaults to metadata.name.
    #[schemars(length(min = 1, max = 256))]
    pub name: Option<String>,
    /// The table's comment.
    #[schemars(length(max = 4096))]
    pub comment: Option<String>,
    /// The columns, in the order in which a new table gets them.
    #[serde(default)]
    #[schemars(length(min = 1, max = 4096))]
    pub columns: Vec<ColumnSpec>,
    /// The columns that identify a row. Without a key, a Fluss table is a log table.
    #[serde(default)]
    pub primary_key: ColumnList,
    /// Doris: the sort key of a table that keeps every row.
    #[serde(default)]
    pub duplicate_key: ColumnList,
    /// Doris: the key of a table that aggregates its other columns.
    #[serde(default)]
    pub aggregate_key: ColumnList,
    /// Doris: the sort order of a primary-key table.
    #[serde(default)]
    pub cluster_key: ColumnList,
    /// The columns that choose a row's bucket. Defaults to the engine's choice.
    #[serde(default)]
    pub bucket_key: ColumnList,
    /// Doris: sends each row to any bucket. That is the default for a table that merges no rows.
    #[serde(default)]
    pub random_buckets: bool,
    /// Buckets in the table, or in each partition. Doris also takes Auto.
    pub buckets: Option<BucketsSpec>,
    /// Copies of each bucket. Defaults to the engine's setting.
    #[schemars(range(min = 1, max = 32_767))]
    pub replicas: Option<u32>,
    /// How the table is split into partitions.
    pub partitioning: Option<Partitioning>,
    /// Fluss: the event-time watermark that Flink applies.
    pub watermark: Option<WatermarkSpec>,
    /// Doris: secondary indexes.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub indexes: Vec<IndexSpec>,
    /// Doris: rollups.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub rollups: Vec<RollupSpec>,
    /// The engine's table properties: strings, integers or booleans.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 512))]
    pub properties: BTreeMap<String, Scalar>,
    /// Properties that must not be set.
    #[serde(default)]
    #[schemars(length(max = 512), inner(length(min = 1, max = 256)))]
    pub unset_properties: Vec<String>,
    /// Full (the default) creates the table or adopts it. Adopt never creates it. Observe sends no
    /// DDL and writes no owner marker, but reports faults and repairs them.
    #[serde(default)]
    pub management: Management,
    /// What deleting this resource does to the table: Retain (the default) or Drop.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Stops DDL, drops and repairs. The status is still updated.
    #[serde(default)]
    pub suspend: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Management {
    #[default]
    Full,
    Adopt,
    Observe,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Drop,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EngineRef {
    /// The Engine's name.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The Engine's namespace, if it is not the Table's. The Engine must grant access.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ColumnList(
    #[schemars(length(max = 256), inner(length(min = 1, max = 256)))] pub Vec<String>,
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.type) || has(self.expression) || (has(self.absent) && self.absent)",
    "message": "required unless the column is absent or has an expression",
    "fieldPath": ".type",
}]))]
pub struct ColumnSpec {
    /// The column's name.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// The type, as the engine's SQL spells it. For Fluss that is Flink SQL.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 16_384))]
    pub data_type: Option<String>,
    /// A new column is nullable by default, except in a Fluss primary key.
    pub nullable: Option<bool>,
    /// The column's comment.
    #[schemars(length(max = 4096))]
    pub comment: Option<String>,
    /// The function that merges values written under one key, such as sum.
    #[schemars(length(min = 1, max = 64))]
    pub aggregate: Option<String>,
    /// The function's parameters, such as listagg's delimiter.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 16))]
    pub aggregate_parameters: BTreeMap<String, Scalar>,
    /// Whether the engine numbers new rows in this column.
    #[serde(default)]
    pub auto_increment: bool,
    /// Doris: the first of those numbers. Defaults to 1.
    #[schemars(with = "Option<i64>", range(min = 0))]
    pub auto_increment_start: Option<u64>,
    /// Doris: the value that the column gets when a row gives none.
    pub default: Option<DefaultSpec>,
    /// Doris: the function that sets the column when its row changes.
    #[schemars(length(min = 1, max = 64))]
    pub on_update: Option<String>,
    /// Doris: the expression by which the column is worked out from others, and stored.
    #[schemars(length(min = 1, max = 4096))]
    pub generated_as: Option<String>,
    /// Fluss: the expression of a column that Flink computes.
    #[schemars(length(min = 1, max = 4096))]
    pub expression: Option<String>,
    /// The name that the column had before.
    #[schemars(length(min = 1, max = 256))]
    pub previous_name: Option<String>,
    /// Whether the column must not exist.
    #[serde(default)]
    pub absent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct DefaultSpec {
    /// A literal.
    pub value: Option<Scalar>,
    /// A function, such as CURRENT_TIMESTAMP.
    #[schemars(length(min = 1, max = 64))]
    pub function: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Partitioning {
    /// The columns that choose a row's partition.
    #[schemars(length(min = 1, max = 32), inner(length(min = 1, max = 256)))]
    pub columns: Vec<String>,
    /// Whether partitions hold listed values or ranges. Fluss has only List.
    #[serde(rename = "type")]
    pub kind: Option<PartitionKind>,
    /// Makes the engine create partitions by itself.
    pub auto: Option<AutoPartitions>,
    /// Partitions that must exist, or must not. Others are left alone.
    #[serde(default)]
    #[schemars(length(max = 10_000))]
    pub partitions: Vec<PartitionSpec>,
    /// Doris: series of range partitions that must exist. An entry of partitions overrides the one with its name.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub series: Vec<SeriesSpec>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SeriesSpec {
    /// Where the first partition starts.
    pub from: Scalar,
    /// Where the last partition ends, exclusive.
    pub to: Scalar,
    /// How many numbers or units one partition spans. Defaults to 1.
    #[schemars(range(min = 1))]
    pub interval: Option<u32>,
    /// Hour, Day, Week, Month or Year. Without it, the bounds are numbers.
    pub unit: Option<TimeUnit>,
    /// What each partition's name begins with. Defaults to p_.
    #[schemars(length(min = 1, max = 32))]
    pub prefix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PartitionKind {
    List,
    Range,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AutoPartitions {
    /// The time that one partition spans. Defaults to Day. Fluss has no Week, and only onWrite has Second and Minute.
    pub unit: Option<TimeUnit>,
    /// The partition column that holds the time, if there are several.
    #[schemars(length(min = 1, max = 256))]
    pub column: Option<String>,
    /// The zone in which a unit begins, such as Europe/Berlin.
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
    /// How many partitions to make ahead of time.
    #[schemars(range(max = 10_000))]
    pub precreate: Option<u32>,
    /// For how many past units the engine keeps partitions. Under onWrite, it is their number instead. Without it, a new table keeps all.
    #[schemars(range(max = 1_000_000))]
    pub retention: Option<u32>,
    /// Doris: make a partition when its first row is written.
    #[serde(default)]
    pub on_write: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum TimeUnit {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PartitionSpec {
    /// The partition's name. On Fluss it is the partition's values, joined by $.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
    /// Doris: where a range starts. With several columns, a list.
    pub from: Option<Tuple>,
    /// Doris: where a range ends, exclusive, or MAXVALUE.
    pub to: Option<Tuple>,
    /// The values of a list partition. With several columns, each is a list. On Doris a value may be null.
    #[serde(default, rename = "in")]
    #[schemars(length(max = 1024))]
    pub values: Vec<Tuple>,
    /// Doris: whether this list partition takes the values that no other has.
    #[serde(default)]
    pub default: bool,
    /// Doris: the partition's own number of buckets.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub buckets: Option<u32>,
    /// Doris: the partition's own number of replicas.
    #[schemars(range(min = 1, max = 32_767))]
    pub replicas: Option<u32>,
    /// Doris: the partition's own properties, such as storage_medium.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 16))]
    pub properties: BTreeMap<String, Scalar>,
    /// Whether the partition must not exist. Dropping it waits for approval.
    #[serde(default)]
    pub absent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WatermarkSpec {
    /// The column that holds event time.
    #[schemars(length(min = 1, max = 256))]
    pub column: String,
    /// The Flink SQL expression that gives the watermark.
    #[schemars(length(min = 1, max = 4096))]
    pub expression: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IndexSpec {
    /// The index's name.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// The columns that the index covers.
    #[serde(default)]
    pub columns: ColumnList,
    /// INVERTED (the default), NGRAM_BF or ANN.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 64))]
    pub kind: Option<String>,
    /// The index's properties.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 64))]
    pub properties: BTreeMap<String, Scalar>,
    /// The index's comment.
    #[schemars(length(max = 4096))]
    pub comment: Option<String>,
    /// Whether the index must not exist.
    #[serde(default)]
    pub absent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RollupSpec {
    /// The rollup's name.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// The rollup's columns, in order.
    #[serde(default)]
    #[schemars(length(max = 4096), inner(length(min = 1, max = 256)))]
    pub columns: Vec<String>,
    /// The leading columns by which the rollup of a table with a duplicateKey is sorted.
    #[serde(default)]
    pub key: ColumnList,
    /// Whether the rollup must not exist.
    #[serde(default)]
    pub absent: bool,
}

impl TimeUnit {
    pub fn word(self) -> String {
        format!("{self:?}").to_uppercase()
    }
}

impl Partitioning {
    /// Returns the partitions that the series stand for, but for those that are also listed.
    pub fn partitions_of_series(&self) -> Result<Vec<PartitionDefinition>, String> {
        let mut all = Vec::new();
        for SeriesSpec { from, to, interval, unit, prefix } in &self.series {
            let series = Series {
                from: from.text()?,
                to: to.text()?,
                step: interval.unwrap_or(1),
                unit: unit.map(TimeUnit::word),
                prefix: prefix.clone().unwrap_or(series::PREFIX.into()),
            };
            let room = series::MAX_PARTITIONS.saturating_sub(self.partitions.len() + all.len());
            all.extend(series.partitions(room)?);
        }
        if !all.is_empty() {
            let listed: HashSet<&String> = self.partitions.iter().map(|it| &it.name).collect();
            all.retain(|partition| !listed.contains(&partition.name));
        }
        Ok(all)
    }
}

impl Table {
    /// Returns the database and table name that the spec asks for.
    pub fn path(&self) -> TablePath {
        TablePath {
            database: self.spec.database.clone(),
            table: self.spec.name.clone().unwrap_or_else(|| self.name_any()),
        }
    }

    /// Returns the name that the table has now. After an edit of `spec.name`, this differs from
    /// [`Self::path`] until the table has been renamed.
    pub fn current_path(&self) -> TablePath {
        match self.status.as_ref().and_then(|status| status.table_name.clone()) {
            Some(name) => TablePath { table: name, ..self.path() },
            None => self.path(),
        }
    }

    /// The condition Stalled, if it is true.
    pub fn stall(&self) -> Option<&Condition> {
        let stalled = self.status.as_ref()?.conditions.get(ConditionType::Stalled);
        stalled.filter(|condition| condition.status == "True")
    }

    /// Returns the stored columns and the partitions that the spec names, including those that it
    /// names as absent or by a previous name.
    pub fn named_parts(&self) -> Parts {
        let stored = self.spec.columns.iter().filter(|column| column.expression.is_none());
        let columns = stored.flat_map(|it| [&it.name].into_iter().chain(&it.previous_name));
        columns.cloned().map(Part::Column).collect::<Parts>().union(&self.named_partitions())
    }

    pub fn named_partitions(&self) -> Parts {
        let partitions = self.spec.partitioning.iter().flat_map(|it| &it.partitions);
        let series = self.spec.partitioning.iter().flat_map(Partitioning::partitions_of_series);
        let names = partitions.map(|it| it.name.clone()).chain(series.flatten().map(|it| it.name));
        names.map(Part::Partition).collect()
    }

    pub fn engine_namespace(&self) -> &str {
        let named = self.spec.engine_ref.namespace.as_deref();
        named.or(self.metadata.namespace.as_deref()).unwrap_or_default()
    }

    /// Returns why nothing may be changed, if the Table itself is suspended.
    pub fn suspension(&self) -> Option<StatusMessage> {
        self.spec.suspend.then(|| Reason::Suspended.because("the Table is suspended"))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(|value| value.trim())
    }
}
