//! The trait through which each engine states its rules for tables, and the error for a spec that
//! breaks them.

use jiff::Timestamp;

use super::{
    change::{Change, Effect},
    data_type::{DataType, TypeKind},
    definition::{Declaration, Definition, PartitionDefinition},
    ids::TablePath,
    ledger::DeletionTarget,
    parts::Part,
};
use crate::status::{Outcome, Reason};

/// One engine's rules for types, properties and statements. A dialect needs no connection, so it
/// also works offline.
pub trait Dialect: Send + Sync {
    fn parse_type(&self, spelling: &str) -> Result<DataType, String>;

    /// Spells a type so that [`Self::parse_type`] reads it back.
    fn spell(&self, kind: &TypeKind) -> String;

    /// Returns why the engine cannot use `feature`, or `None` if it can.
    fn refusal(&self, feature: Feature) -> Option<&'static str>;

    /// Refuses what the engine would refuse or mishandle, and puts the rest in the form in which
    /// the engine reports it back.
    fn accept(&self, path: &TablePath, declared: Declaration) -> Result<Declaration, Invalid>;

    /// Adjusts whatever in `declared` depends on the `live` table, so that the two can be compared.
    fn align(&self, declared: Declaration, live: &Definition) -> Declaration;

    /// Returns the shortest declaration that `live` matches. It leaves out what the engine sets by
    /// itself.
    fn to_declaration(&self, live: &Definition) -> Declaration;

    /// Returns the statement that creates `table`, without its owner marker.
    fn creation(&self, path: &TablePath, table: &Definition) -> Result<String, String>;

    /// Whether two spellings of a property's value mean the same.
    fn same_value(&self, key: &str, a: &str, b: &str) -> bool;

    /// Returns the value that a property has when it is not set, for the properties where that
    /// matters.
    fn default_value(&self, key: &str) -> Option<&'static str>;

    /// Whether the engine sets this property unasked.
    fn is_implicit(&self, key: &str) -> bool;

    /// Whether the engine only stores the property for its clients, and never reads it.
    fn is_label(&self, _key: &str) -> bool {
        false
    }

    /// Whether the property lists columns, and the engine renames them there too.
    fn names_columns(&self, key: &str) -> bool;

    /// Whether the engine itself makes this table's partitions.
    fn manages_partitions(&self, table: &Definition) -> bool;

    /// Returns the properties that make the engine drop old partitions, each with the value that
    /// means "never".
    fn endless_retention(&self) -> &'static [(&'static str, &'static str)];

    /// Whether the partition is too old for the table's retention to keep.
    fn has_expired(
        &self,
        partition: &PartitionDefinition,
        table: &Definition,
        now: Timestamp,
    ) -> bool;

    /// Splits a change into changes of one statement each. It looks at nothing that a statement
    /// can alter, so a job that is resumed gets the same steps.
    fn steps(&self, change: Change, table: &Definition) -> Vec<Change>;

    /// Returns what one of those steps would do to `table`, or why it cannot be done.
    fn assess(&self, path: &TablePath, step: &Change, table: &Definition)
    -> Result<Effect, String>;

    /// Tells a person how to undo a drop, if there is a way.
    fn recovery(&self, target: &DeletionTarget) -> Option<String>;

    /// Tells a person how to get back a part that someone else has removed, or the whole table if
    /// `part` is `None`.
    fn recovery_advice(&self, path: &TablePath, part: Option<&Part>) -> String;

    fn has_property(&self, table: &Definition, key: &str, value: &str) -> bool {
        let actual = table.properties.get(key).map(String::as_str).or(self.default_value(key));
        actual.is_some_and(|actual| self.same_value(key, actual, value))
    }

    /// Whether the property is unset or has its default value.
    fn lacks_property(&self, table: &Definition, key: &str) -> bool {
        !table.properties.contains_key(key)
            || self.default_value(key).is_some_and(|value| self.has_property(table, key, value))
    }
}

/// A feature that not every engine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    DuplicateKey,
    AggregateKey,
    ClusterKey,
    NullableKey,
    GrowingKey,
    AutoBuckets,
    ColumnDefault,
    OnUpdate,
    Narrowing,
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

    /// Reports a problem with the item `name` in a list or map of the spec.
    pub fn item(list: &str, name: &str, problem: impl Into<String>) -> Self {
        Self::new(format!("spec.{list}[{}]", name.escape_debug()), problem)
    }

    pub fn column(name: &str, problem: impl Into<String>) -> Self {
        Self::item("columns", name, problem)
    }

    pub fn partition(name: &str, problem: impl Into<String>) -> Self {
        Self::item("partitioning.partitions", name, problem)
    }

    pub fn property(key: &str, problem: impl Into<String>) -> Self {
        Self::item("properties", key, problem)
    }
}

impl From<Invalid> for Outcome {
    fn from(invalid: Invalid) -> Self {
        Self::Stalled(Reason::InvalidSpec.because(invalid))
    }
}

/// Sets the property that `field` of the spec stands for. It fails if the spec also gives that
/// property another value.
pub fn imply(
    dialect: &dyn Dialect,
    table: &mut Definition,
    (key, value): (&str, &str),
    field: &str,
) -> Result<(), Invalid> {
    match table.properties.insert(key.into(), value.into()) {
        Some(given) if !dialect.same_value(key, &given, value) => {
            Err(Invalid::property(key, format!("spec.{field} needs it to be {value:?}")))
        }
        _ => Ok(()),
    }
}
