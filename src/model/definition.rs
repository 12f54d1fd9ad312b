//! What a table is made of, whether declared or live.

use std::collections::BTreeMap;

use super::{DataType, TablePath};

/// The shape of a table. In a declared one, what is empty or `None` is left to the engine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Definition {
    pub comment: Option<String>,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    pub bucket_key: Vec<String>,
    pub partition_key: Vec<String>,
    pub buckets: Option<u32>,
    pub replicas: Option<u32>,
    pub properties: BTreeMap<String, String>,
}

impl Definition {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    pub comment: Option<String>,
    pub aggregate: Option<Aggregate>,
    pub auto_increment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Aggregate {
    /// In lower case.
    pub function: String,
    pub parameters: BTreeMap<String, String>,
}

/// Partitions that the engine makes and expires by the calendar.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AutoPartitioning {
    /// In upper case.
    pub unit: Option<String>,
    pub column: Option<String>,
    pub time_zone: Option<String>,
    pub precreate: Option<u32>,
    pub retention: Option<u32>,
}

/// A Table's spec after validation: what must exist, and what must not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    pub definition: Definition,
    pub auto_partitioning: Option<AutoPartitioning>,
    pub partitions: Vec<String>,
    pub absent_partitions: Vec<String>,
    /// Columns marked absent, and the previous names of renamed ones.
    pub absent_columns: Vec<String>,
    pub absent_properties: Vec<String>,
}

/// Parts of the Table resource that not every engine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    DuplicateKey,
    AggregateKey,
    ClusterKey,
    AutoBuckets,
    ColumnDefault,
    OnUpdate,
    ComputedColumn,
    Watermark,
    RangePartitions,
    PartitionOnWrite,
    Index,
    Rollup,
}

/// Why a spec cannot be used, in one sentence that starts with the field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    pub fn column(name: &str, problem: impl Into<String>) -> Self {
        Self::new(format!("spec.columns[{}]", name.escape_debug()), problem)
    }

    pub fn partition(name: &str, problem: impl Into<String>) -> Self {
        Self::new(format!("spec.partitioning.partitions[{}]", name.escape_debug()), problem)
    }

    pub fn property(key: &str, problem: impl Into<String>) -> Self {
        Self::new(format!("spec.properties[{}]", key.escape_debug()), problem)
    }
}

/// One engine's rules for tables. It needs no connection.
pub trait Dialect: Send + Sync {
    fn parse_type(&self, spelling: &str) -> Result<DataType, String>;

    fn allows_null_keys(&self) -> bool;

    /// Why `feature` cannot be used, if it cannot.
    fn refusal(&self, feature: Feature) -> Option<&'static str>;

    /// Checks a list partition's name against the rows of values declared for it.
    fn check_partition(&self, name: &str, rows: &[Vec<String>]) -> Result<(), String>;

    /// Refuses what the engine would refuse or mishandle, and puts the rest in the form in which
    /// the engine reports it back.
    fn accept(&self, path: &TablePath, declared: Declaration) -> Result<Declaration, Invalid>;

    /// Whether two spellings of a property's value mean the same.
    fn same_value(&self, key: &str, a: &str, b: &str) -> bool;

    /// Whether the engine sets this property unasked.
    fn is_implicit(&self, key: &str) -> bool;

    /// Whether the engine itself makes and drops this table's partitions.
    fn manages_partitions(&self, table: &Definition) -> bool;
}
