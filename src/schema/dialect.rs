//! The trait through which each engine states its rules for tables.

use jiff::Timestamp;

use super::{
    change::{Change, Effect},
    data_type::{DataType, TypeKind},
    definition::{Declaration, Definition, PartitionDefinition},
    ids::{TableId, TablePath},
    invalid::Invalid,
    parts::Part,
    statement::TableStatement,
    successor::{Instruction, Succession},
};
use crate::sql::{Cursor, Parsed, Syntax};

/// One engine's rules for types, properties and statements. A dialect needs no connection, so it
/// also works offline.
pub trait Dialect: Send + Sync {
    fn parse_type(&self, spelling: &str) -> Result<DataType, String>;

    /// Spells a type so that [`Self::parse_type`] reads it back.
    fn spell(&self, kind: &TypeKind) -> String;

    fn syntax(&self) -> Syntax;

    /// Reads a CREATE TABLE statement from the parenthesis that follows the table's name. It fails
    /// on any clause that a Table cannot hold.
    fn read_table(&self, sql: &mut Cursor<'_>) -> Parsed<TableStatement>;

    /// Returns why the statement at `sql` makes no table in this engine, such as one for Kafka.
    fn other_engine(&self, sql: Cursor<'_>) -> Option<String>;

    /// Takes out of `table` what CREATE TABLE LIKE does not copy.
    fn trim_copy(&self, table: &mut Declaration);

    /// Returns why the engine cannot use `feature`, or `None` if it can.
    fn refusal(&self, feature: Feature) -> Option<&'static str>;

    /// Refuses what the engine would refuse or mishandle, and puts the rest in the form in which
    /// the engine reports it back.
    fn accept(&self, path: &TablePath, declared: Declaration) -> Result<Declaration, Invalid>;

    /// Refuses what the engine would refuse only when it is sent, or would store although clients
    /// cannot use it. What the `live` table already has is not judged, so no Table that works is
    /// stalled. For a new table, `live` is empty.
    fn vet(&self, _declared: &Declaration, _live: &Definition) -> Result<(), Invalid> {
        Ok(())
    }

    /// Adjusts whatever in `declared` depends on the `live` table, so that the two can be compared.
    fn align(&self, declared: Declaration, live: &Definition) -> Declaration;

    /// Returns `live` with the computed columns and the watermark that it has.
    fn with_expressions(&self, live: &Definition) -> Declaration {
        Declaration { definition: live.clone(), ..Declaration::default() }
    }

    /// Returns the shortest declaration that `live` matches. It leaves out what the engine sets by
    /// itself.
    fn to_declaration(&self, live: &Definition) -> Declaration;

    /// Returns the statement that creates `table`, without its owner marker.
    fn creation(&self, path: &TablePath, table: &Definition) -> Result<String, String>;

    /// Returns how many of the table's partitions that statement makes. The rest are added later.
    fn partitions_at_creation(&self, _table: &Definition) -> usize {
        0
    }

    /// Returns what a reviewer should know before `table` is created.
    fn cautions(&self, _table: &Definition) -> Vec<String> {
        Vec::new()
    }

    /// Whether the engine puts the key's columns first, wherever the spec has them.
    fn puts_key_first(&self) -> bool;

    /// Whether the engine takes these two for the name of one table.
    fn is_same_name(&self, a: &str, b: &str) -> bool {
        a == b
    }

    /// Whether two spellings of a property's value mean the same.
    fn same_value(&self, key: &str, a: &str, b: &str) -> bool;

    /// Returns the value that a property has when it is not set, for the properties where that
    /// matters.
    fn default_value(&self, key: &str) -> Option<&'static str>;

    /// Whether the engine sets this property unasked.
    fn is_implicit(&self, key: &str) -> bool;

    /// Returns why the `live` table does not show the property whatever its value, if that is so.
    fn why_unreported(&self, _key: &str, _live: &Definition) -> Option<&'static str> {
        None
    }

    /// Whether the engine only stores the property for its clients, and never reads it.
    fn is_label(&self, _key: &str) -> bool {
        false
    }

    /// Whether the property is a part of a computed column or of the watermark.
    fn holds_expression(&self, _key: &str) -> bool {
        false
    }

    /// Whether the property lists columns, and the engine renames them there too.
    fn names_columns(&self, key: &str) -> bool;

    /// Whether the engine itself makes this table's partitions.
    fn manages_partitions(&self, table: &Definition) -> bool;

    /// Whether it makes them by a schedule that must be paused while one is added or dropped.
    fn has_schedule(&self, _table: &Definition) -> bool {
        false
    }

    /// Returns the changes that give the `live` partitions their declared replicas and storage.
    fn partition_changes(&self, _declared: &Definition, _live: &Definition) -> Vec<Change> {
        Vec::new()
    }

    /// Takes out of a declared partition the settings that have run out by `now`.
    fn allow_for_time(&self, _partition: &mut PartitionDefinition, _exists: bool, _now: Timestamp) {
    }

    /// Moves the changes that the engine takes only before or only after others of the same edit.
    fn reorder(&self, _changes: &mut Vec<Change>, _table: &Definition) {}

    /// Whether the engine can build the table's index of that name for the rows that exist.
    fn can_build(&self, _index: &str, _table: &Definition) -> bool {
        true
    }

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

    /// Tells a person how to move from a table to its successor, once both exist.
    fn move_to_successor(&self, succession: &Succession<'_>) -> Vec<Instruction>;

    /// Tells a person how to undo a drop, if there is a way.
    fn recovery(&self, path: &TablePath, id: TableId) -> Option<String>;

    /// Says what outlasts a drop of the table, if anything does.
    fn left_by_drop(&self, _table: &Definition) -> Option<String> {
        None
    }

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
    FirstNumber,
    OnUpdate,
    Narrowing,
    Reordering,
    GeneratedColumn,
    RandomBuckets,
    PartitionStorage,
    ComputedColumn,
    Watermark,
    RangePartitions,
    PartitionOnWrite,
    Index,
    Rollup,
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
