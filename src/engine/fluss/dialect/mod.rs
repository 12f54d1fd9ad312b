//! Fluss's rules for tables: its types, what it accepts and what it can change. They need no
//! connection.

mod alter;
mod cautions;
mod expression;
mod flink;
mod flink_words;
mod import;
mod losses;
pub mod names;
mod properties;
mod read;
pub mod release;
pub mod retention;
pub mod schedule;
mod successor;
mod types;
pub mod validate;
mod vet;
mod write;

use jiff::Timestamp;

use self::{
    names::{AUTO_PARTITIONING, MERGE_ENGINE, STORAGE_PREFIX, makes_partitions},
    release::Release,
    schedule::nanoseconds,
};
use crate::{
    schema::{
        AutoPartitioning, Change, DataType, Declaration, Definition, Dialect, Effect, Feature,
        Instruction, Invalid, Part, PartitionDefinition, Succession, TableId, TablePath,
        TableStatement, TypeKind, imply,
    },
    sql::{Cursor, Parsed, Syntax},
};

/// The rules of one release. Without one, it accepts what any release accepts.
pub struct FlussDialect(pub Option<Release>);

impl FlussDialect {
    pub const ANY: Self = Self(None);
}

impl Dialect for FlussDialect {
    fn parse_type(&self, spelling: &str) -> Result<DataType, String> {
        types::parse(spelling)
    }

    fn spell(&self, kind: &TypeKind) -> String {
        kind.to_string()
    }

    fn syntax(&self) -> Syntax {
        Syntax::Flink
    }

    fn read_table(&self, sql: &mut Cursor<'_>) -> Parsed<TableStatement> {
        read::table(sql)
    }

    fn other_engine(&self, sql: Cursor<'_>) -> Option<String> {
        read::other_connector(sql)
    }

    fn trim_copy(&self, table: &mut Declaration) {
        table.definition.comment = None;
        table.computed_columns.iter_mut().for_each(|column| column.comment = None);
    }

    fn refusal(&self, feature: Feature) -> Option<&'static str> {
        Some(match feature {
            Feature::DuplicateKey => {
                "Fluss has no duplicate key; a table without a key keeps every row"
            }
            Feature::AggregateKey => {
                "Fluss has no aggregate key; use primaryKey with aggregate columns"
            }
            Feature::ClusterKey => "Fluss has no cluster key",
            Feature::AutoBuckets => "Fluss has no Auto; give a number, or leave it out",
            Feature::ColumnDefault => "Fluss has no column defaults",
            Feature::FirstNumber => "Fluss numbers rows from 1",
            Feature::OnUpdate => "Fluss has no on-update functions",
            Feature::NullableKey => "a column in the primary key cannot be nullable",
            Feature::GrowingKey => "Fluss cannot change a key",
            Feature::Narrowing => "Fluss cannot change a column",
            Feature::Reordering => "Fluss cannot move a column",
            Feature::GeneratedColumn => "Fluss stores no generated column; use expression",
            Feature::RandomBuckets => "on Fluss, leave out bucketKey instead",
            Feature::PartitionStorage => "on Fluss a partition has only a name and values",
            Feature::ComputedColumn | Feature::Watermark => return None,
            Feature::RangePartitions => "Fluss has no range partitions",
            Feature::PartitionOnWrite => {
                "on Fluss it is the writing client that makes a missing partition"
            }
            Feature::Index => "Fluss has no indexes",
            Feature::Rollup => "Fluss has no rollups",
        })
    }

    fn accept(&self, path: &TablePath, mut declared: Declaration) -> Result<Declaration, Invalid> {
        validate::check_name(&path.database)
            .map_err(|problem| Invalid::new("spec.database", problem))?;
        validate::check_name(&path.table).map_err(|problem| Invalid::new("spec.name", problem))?;
        validate::check_parts(&declared)?;
        let table = &mut declared.definition;
        validate::check_keys(table)?;
        for column in table.columns.iter_mut().filter(|column| table.key.contains(&column.name)) {
            column.data_type.nullable = false;
            column.nullable_by_default = false;
        }
        if table.columns.iter().any(|column| column.aggregate.is_some()) {
            imply(self, table, (MERGE_ENGINE, "aggregation"), "columns[].aggregate")?;
        }
        for (key, value) in declared.auto_partitioning.iter().flat_map(auto_partition_properties) {
            imply(self, table, (key, &value), "partitioning.auto")?;
        }
        Ok(declared)
    }

    fn vet(&self, declared: &Declaration, live: &Definition) -> Result<(), Invalid> {
        vet::vet(declared, live, self.0)
    }

    fn align(&self, mut declared: Declaration, live: &Definition) -> Declaration {
        retention::keep_all_by_default(&mut declared.definition, live);
        retention::precreate_none(&mut declared.definition, live);
        flink::align(declared, live)
    }

    fn with_expressions(&self, live: &Definition) -> Declaration {
        flink::extract(live)
    }

    fn to_declaration(&self, live: &Definition) -> Declaration {
        import::to_declaration(live, self)
    }

    fn creation(&self, path: &TablePath, table: &Definition) -> Result<String, String> {
        Ok(write::creation(path, table))
    }

    fn cautions(&self, table: &Definition) -> Vec<String> {
        cautions::of_creation(table, self.0)
    }

    fn puts_key_first(&self) -> bool {
        false
    }

    fn default_value(&self, key: &str) -> Option<&'static str> {
        properties::default_value(key)
    }

    fn endless_retention(&self) -> &'static [(&'static str, &'static str)] {
        &retention::ENDLESS
    }

    fn has_expired(
        &self,
        partition: &PartitionDefinition,
        table: &Definition,
        now: Timestamp,
    ) -> bool {
        retention::has_expired(&partition.name, table, now)
    }

    fn steps(&self, change: Change, _: &Definition) -> Vec<Change> {
        vec![change]
    }

    fn assess(
        &self,
        path: &TablePath,
        step: &Change,
        table: &Definition,
    ) -> Result<Effect, String> {
        alter::effect(path, step, table, self.0)
    }

    fn move_to_successor(&self, succession: &Succession<'_>) -> Vec<Instruction> {
        successor::instructions(succession)
    }

    fn recovery(&self, _: &TablePath, _: TableId) -> Option<String> {
        None
    }

    fn left_by_drop(&self, table: &Definition) -> Option<String> {
        losses::left_in_lake(table).map(|lake| {
            format!("its copy in {lake} stays, and may keep the name from being used again until you drop it there")
        })
    }

    fn recovery_advice(&self, _: &TablePath, _: Option<&Part>) -> String {
        "Fluss cannot undo a drop, but if ZooKeeper lost it, restore that before any server restarts".into()
    }

    fn same_value(&self, key: &str, a: &str, b: &str) -> bool {
        let names_something =
            [".key", ".ver-column", ".time-zone"].iter().any(|end| key.ends_with(end));
        if flink::is_expression(key) {
            return expression::is_same(a, b);
        } else if !key.starts_with(STORAGE_PREFIX) || names_something {
            return a == b;
        } else if key == retention::KEPT && self.0.is_none_or(|it| it == Release::V0_9) {
            return a.trim() == b.trim() || (retention::is_endless(a) && retention::is_endless(b));
        }
        a.trim().eq_ignore_ascii_case(b.trim())
            || nanoseconds(a).is_some_and(|a| Some(a) == nanoseconds(b))
    }

    fn is_implicit(&self, key: &str) -> bool {
        let by_fluss = [
            "table.kv.format-version",
            "table.delete.behavior",
            names::LAKE_FORMAT,
            names::STANDBY,
            "table.auto-partition.num-precreate",
        ];
        // The cluster's lake settings are merged into every read of a lake table.
        let is_lake_setting =
            key.strip_prefix("table.datalake.").is_some_and(|rest| rest.contains('.'));
        by_fluss.contains(&key)
            || is_lake_setting
            || flink::is_derived(key)
            || flink::field_for_option(key).is_some()
    }

    fn is_label(&self, key: &str) -> bool {
        !key.starts_with(STORAGE_PREFIX) && !flink::is_part_of_schema(key)
    }

    fn holds_expression(&self, key: &str) -> bool {
        flink::is_part_of_schema(key)
    }

    fn names_columns(&self, _: &str) -> bool {
        false
    }

    fn manages_partitions(&self, table: &Definition) -> bool {
        makes_partitions(table)
    }
}

fn auto_partition_properties(
    auto: &AutoPartitioning,
) -> impl Iterator<Item = (&'static str, String)> + use<> {
    let properties = [
        (AUTO_PARTITIONING, Some("true".into())),
        ("table.auto-partition.time-unit", auto.unit.clone()),
        ("table.auto-partition.key", auto.column.clone()),
        ("table.auto-partition.time-zone", auto.time_zone.clone()),
        ("table.auto-partition.num-precreate", auto.precreate.map(|count| count.to_string())),
        (retention::KEPT, auto.retention.map(|count| count.to_string())),
    ];
    properties.into_iter().filter_map(|(key, value)| Some((key, value?)))
}

#[cfg(test)]
mod tests;
