//! What differs from one Doris cluster to another: its release, its mode and its settings.

use std::{fmt, time::Duration};

use super::{properties, types};
use crate::schema::{
    Change, Column, ColumnDefault, Definition, Index, KeyModel, PartitionDefinition, TypeKind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

const V3: Version = Version(3, 0, 0);
const V3_1: Version = Version(3, 1, 0);
const V4: Version = Version(4, 0, 0);

/// No release before these has the property.
const NEW_PROPERTIES: [(&str, Version); 7] = [
    ("enable_unique_key_skip_bitmap_column", V3),
    ("file_cache_ttl_seconds", V3),
    (properties::RETENTION_COUNT, V4),
    (properties::ROW_STORE_COLUMNS, V3),
    ("storage_dict_page_size", Version(2, 1, 9)),
    ("storage_page_size", Version(2, 1, 9)),
    ("variant_enable_flatten_nested", V3),
];

/// In cloud mode Doris drops or overwrites these without an error.
const NOT_IN_CLOUD: [&str; 7] = [
    "dynamic_partition.replication_allocation",
    "dynamic_partition.storage_medium",
    "min_load_replica_num",
    properties::ALLOCATION,
    "storage_cooldown_time",
    "storage_medium",
    "storage_policy",
];

/// How a cluster treats the letter case of table names, by `lower_case_table_names`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameCase {
    Exact,
    Lower,
    /// A name is stored as it is given, and found in any case.
    Kept,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    /// A build of master has no version, and is taken to have every feature.
    pub version: Option<Version>,
    /// Whether storage and compute are apart.
    pub is_cloud: bool,
    pub name_case: NameCase,
    /// These are the values that a new table gets, if the cluster's settings could be read.
    pub compression: Option<&'static str>,
    pub index_format: Option<&'static str>,
    /// How long the recycle bin keeps an entry, if that could be read.
    pub recycle_time: Option<Duration>,
}

impl Default for Release {
    fn default() -> Self {
        Self::ANY
    }
}

impl Release {
    /// This stands for a cluster that has not been asked.
    pub const ANY: Self = Self {
        version: None,
        is_cloud: false,
        name_case: NameCase::Exact,
        compression: None,
        index_format: None,
        recycle_time: None,
    };

    fn is_before(&self, other: Version) -> bool {
        self.version.is_some_and(|version| version < other)
    }

    pub fn is_2_1(&self) -> bool {
        self.is_before(V3)
    }

    pub fn default_compression(&self) -> &'static str {
        self.compression.unwrap_or(if self.is_before(Version(4, 0, 3)) { "lz4f" } else { "zstd" })
    }

    pub fn default_index_format(&self) -> &'static str {
        let by_version = [(V3, "v1"), (V4, "v2")].into_iter().find(|it| self.is_before(it.0));
        self.index_format.or(by_version.map(|it| it.1)).unwrap_or("v3")
    }

    pub fn cluster_key_clause(&self) -> &'static str {
        if self.version >= Some(Version(4, 1, 0)) { "ORDER BY" } else { "CLUSTER BY" }
    }

    pub fn recycles_truncated_rows(&self) -> bool {
        !self.is_before(V4)
    }

    pub fn is_same_name(&self, a: &str, b: &str) -> bool {
        a == b || (self.name_case != NameCase::Exact && a.to_lowercase() == b.to_lowercase())
    }

    fn refuse_if(&self, is_lacking: bool, what: impl fmt::Display) -> Result<(), String> {
        if is_lacking { Err(format!("{self} {what}")) } else { Ok(()) }
    }

    pub fn check_cluster_key(&self) -> Result<(), String> {
        self.refuse_if(self.is_2_1(), "has no cluster keys")
    }

    pub fn check_replicas(&self) -> Result<(), String> {
        self.refuse_if(self.is_cloud, "keeps rows in shared storage, and has no replicas to set")
    }

    pub fn check_column(&self, column: &Column) -> Result<(), String> {
        let kind = &column.data_type.kind;
        self.refuse_if(self.is_2_1() && column.generated_as.is_some(), "has no generated columns")?;
        let has_schema = types::is_variant(kind) && kind.to_string() != "VARIANT";
        self.refuse_if(self.is_before(V3_1) && has_schema, "takes no schema for a VARIANT")?;
        let has_zone = types::spell(kind).contains("TIMESTAMPTZ(");
        self.refuse_if(self.is_before(V4) && has_zone, "has no TIMESTAMPTZ")
    }

    pub fn check_index(&self, index: &Index, table: &Definition) -> Result<(), String> {
        self.refuse_if(self.is_before(V4) && index.kind == "ANN", "has no ANN indexes")?;
        let parser = index.properties.get("parser").map_or("none", String::as_str);
        let is_old = ["none", "english", "unicode", "chinese", "standard"].contains(&parser);
        self.refuse_if(self.is_2_1() && !is_old, format!("has no parser {parser:?}"))?;
        let format = table.properties.get(properties::INDEX_FORMAT).map(String::as_str);
        let is_first_format =
            format.unwrap_or(self.default_index_format()).eq_ignore_ascii_case("v1");
        self.refuse_if(
            is_first_format && types::is_on_variant(index, table),
            format!(
                "indexes a VARIANT only in a table that is created with {} V2",
                properties::INDEX_FORMAT
            ),
        )
    }

    pub fn check_property(&self, key: &str, value: &str) -> Result<(), String> {
        let is_new = NEW_PROPERTIES.iter().any(|it| it.0 == key && self.is_before(it.1));
        self.refuse_if(is_new, format!("has no property {key}"))?;
        let is_heavy = key == properties::LIGHT_CHANGE && !value.eq_ignore_ascii_case("true");
        self.refuse_if(
            self.is_cloud && (NOT_IN_CLOUD.contains(&key) || is_heavy),
            format!("ignores {key}"),
        )
    }

    pub fn check_partition(&self, partition: &PartitionDefinition) -> Result<(), String> {
        partition.replicas.map_or(Ok(()), |_| self.check_replicas())?;
        partition.properties.iter().try_for_each(|(key, value)| self.check_property(key, value))
    }

    /// Refuses a step that needs what this cluster lacks. In 2.1, ALTER takes less than CREATE.
    pub fn check_step(&self, step: &Change, table: &Definition) -> Result<(), String> {
        let refuse_on_2_1 =
            |is_lacking: bool, what| self.refuse_if(self.is_2_1() && is_lacking, what);
        let check_altered = |column: &Column| {
            let is_today = column.default == Some(ColumnDefault::Function("CURRENT_DATE".into()));
            refuse_on_2_1(is_today, "takes the default CURRENT_DATE only when a table is created")?;
            refuse_on_2_1(
                column.on_update.is_some(),
                "takes onUpdate only when a table is created",
            )?;
            self.check_column(column)
        };
        match step {
            Change::AddColumn { column, .. } => check_altered(column),
            Change::ModifyColumn(column) => {
                let Some(live) = table.column(&column.name) else { return Ok(()) };
                let wanted = column.over(live);
                if wanted.data_type == live.data_type {
                    return Ok(());
                }
                let kind: &TypeKind = &wanted.data_type.kind;
                refuse_on_2_1(
                    kind.is_nested() && *kind != live.data_type.kind,
                    "cannot change a nested type",
                )?;
                check_altered(&wanted)
            }
            Change::Properties { set, unset } => {
                set.iter().try_for_each(|(key, value)| self.check_property(key, value))?;
                set.keys().chain(unset).try_for_each(|key| self.check_settable(key))
            }
            Change::SetReplicas(_)
            | Change::SetPartitionReplicas(_)
            | Change::ModifyPartitions { .. } => self.check_replicas(),
            Change::AddPartition(partition) => self.check_partition(partition),
            Change::AddIndex(index) => self.check_index(index, table),
            Change::AddRollup(_) => refuse_on_2_1(
                table.model == KeyModel::Primary && properties::merges_on_write(&table.properties),
                "has no rollups for a table that merges on write",
            ),
            _ => Ok(()),
        }
    }

    fn check_settable(&self, key: &str) -> Result<(), String> {
        let in_2_1 = ["storage_medium", properties::ROW_STORE];
        let in_cloud =
            ["enable_single_replica_compaction", "is_being_synced", "skip_write_index_on_load"];
        let is_fixed =
            (self.is_2_1() && in_2_1.contains(&key)) || (self.is_cloud && in_cloud.contains(&key));
        self.refuse_if(is_fixed, format!("takes {key} only when a table is created"))
    }
}

impl Version {
    /// Reads the start of a text such as `2.1.8-rc01`. A build of master says 0.0.0.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['.', '-', ' ']).map(|number| number.parse().ok());
        let version = Self(numbers.next()??, numbers.next()??, numbers.next()??);
        (version.0 > 0).then_some(version)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version =
            self.version.map(|Version(major, minor, patch)| format!(" {major}.{minor}.{patch}"));
        let mode = if self.is_cloud { " in cloud mode" } else { "" };
        write!(f, "Doris{}{mode}", version.unwrap_or_default())
    }
}
