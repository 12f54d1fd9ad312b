//! What Fluss accepts in a table. Rules that Fluss itself enforces with a clear sentence, such as
//! those on property values, are left to it: it knows its own version.

use jiff::Timestamp;

use super::{
    alter, catalog::PARTITION_SEPARATOR, descriptor::MARKER_KEY, flink, restate, retention, types,
};
use crate::model::{
    AutoPartitioning, Bounds, Change, Column, DataType, Declaration, Definition, DeletionTarget,
    Dialect, Effect, Feature, Invalid, Part, PartitionDefinition, TablePath, TypeKind, imply, text,
};

/// Properties with this prefix are Fluss's own. It stores the others without reading them.
pub const STORAGE_PREFIX: &str = "table.";
pub const REPLICATION_FACTOR: &str = "table.replication.factor";
pub const AUTO_PARTITIONING: &str = "table.auto-partition.enabled";
pub const MERGE_ENGINE: &str = "table.merge-engine";

const RESERVED_COLUMNS: [&str; 6] =
    ["__offset", "__timestamp", "__bucket", "_change_type", "_log_offset", "_commit_timestamp"];

/// Fluss drops a function that it does not know without a word.
const AGGREGATES: [&str; 14] = [
    "sum",
    "product",
    "max",
    "min",
    "last_value",
    "last_value_ignore_nulls",
    "first_value",
    "first_value_ignore_nulls",
    "listagg",
    "string_agg",
    "bool_and",
    "bool_or",
    "rbm32",
    "rbm64",
];

pub struct FlussDialect;

impl Dialect for FlussDialect {
    fn parse_type(&self, spelling: &str) -> Result<DataType, String> {
        types::parse(spelling)
    }

    fn spell(&self, kind: &TypeKind) -> String {
        kind.to_string()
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
            Feature::OnUpdate => "Fluss has no on-update functions",
            Feature::NullableKey => "a column in the primary key cannot be nullable",
            Feature::GrowingKey => "Fluss cannot change a key",
            Feature::Narrowing => "Fluss cannot change a column",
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
        check_name(&path.database).map_err(|problem| Invalid::new("spec.database", problem))?;
        check_name(&path.table).map_err(|problem| Invalid::new("spec.name", problem))?;
        check_parts(&declared)?;
        let table = &mut declared.definition;
        check_keys(table)?;
        for column in table.columns.iter_mut().filter(|column| table.key.contains(&column.name)) {
            (column.data_type.nullable, column.nullable_by_default) = (false, false);
        }
        if table.columns.iter().any(|column| column.aggregate.is_some()) {
            imply(self, table, (MERGE_ENGINE, "aggregation"), "columns[].aggregate")?;
        }
        for (key, value) in declared.auto_partitioning.iter().flat_map(auto_partition_properties) {
            imply(self, table, (key, &value), "partitioning.auto")?;
        }
        Ok(declared)
    }

    fn align(&self, mut declared: Declaration, live: &Definition) -> Declaration {
        retention::keep_all_by_default(&mut declared.definition, live);
        flink::align(declared, live)
    }

    fn restate(&self, live: &Definition) -> Declaration {
        restate::restate(live)
    }

    fn creation(&self, path: &TablePath, table: &Definition) -> Result<String, String> {
        Ok(alter::creation(path, table))
    }

    fn default_value(&self, key: &str) -> Option<&'static str> {
        (key == retention::KEPT).then_some(retention::KEPT_UNLESS_SET)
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
        alter::effect(path, step, table)
    }

    fn recovery(&self, _: &DeletionTarget) -> Option<String> {
        None
    }

    fn way_back(&self, _: &TablePath, _: Option<&Part>) -> String {
        "Fluss cannot undo a drop, but if ZooKeeper lost it, restore that before any server restarts".into()
    }

    fn same_value(&self, key: &str, a: &str, b: &str) -> bool {
        let names_something =
            [".key", ".ver-column", ".time-zone"].iter().any(|end| key.ends_with(end));
        if !key.starts_with(STORAGE_PREFIX) || names_something {
            return a == b;
        }
        a.trim().eq_ignore_ascii_case(b.trim())
            || nanoseconds(a).is_some_and(|a| Some(a) == nanoseconds(b))
    }

    fn is_implicit(&self, key: &str) -> bool {
        let by_fluss = [
            "table.kv.format-version",
            "table.delete.behavior",
            "table.datalake.format",
            "table.auto-partition.num-precreate",
        ];
        // The cluster's lake settings are merged into every read of a lake table.
        let is_lake_setting =
            key.strip_prefix("table.datalake.").is_some_and(|rest| rest.contains('.'));
        by_fluss.contains(&key) || is_lake_setting || flink::is_derived(key)
    }

    fn names_columns(&self, _: &str) -> bool {
        false
    }

    fn manages_partitions(&self, table: &Definition) -> bool {
        table.properties.get(AUTO_PARTITIONING).is_some_and(|on| on.eq_ignore_ascii_case("true"))
    }
}

/// Whether a database, table or partition value could have this name.
pub fn is_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    (1..=200).contains(&name.len()) && name.chars().all(is_allowed)
}

fn check_name(name: &str) -> Result<(), String> {
    if is_name(name) && !name.starts_with("__") {
        return Ok(());
    }
    Err(format!("{name:?} must be 1 to 200 letters, digits, _ or -, and not start with __"))
}

fn check_parts(Declaration { definition: table, absent, .. }: &Declaration) -> Result<(), Invalid> {
    let present = table.partitions.iter().map(|partition| (&partition.name, &partition.bounds));
    for (name, bounds) in
        present.chain(absent.partitions.iter().map(|name| (name, &Bounds::Unstated)))
    {
        check_partition(name, bounds, table)
            .map_err(|problem| Invalid::partition(name, problem))?;
    }
    for key in table.properties.keys() {
        let positional = flink::is_position(key).then(|| "use a column with an expression".into());
        check_property(key)
            .err()
            .or(positional)
            .map_or(Ok(()), |problem| Err(Invalid::property(key, problem)))?;
    }
    let check = |column: &Column| {
        check_column(column, table).map_err(|problem| Invalid::column(&column.name, problem))
    };
    table.columns.iter().try_for_each(check)
}

pub fn check_partition(name: &str, bounds: &Bounds, table: &Definition) -> Result<(), String> {
    let (values, columns) = (name.split(PARTITION_SEPARATOR), table.partition_key.len());
    let stated = match bounds {
        Bounds::Unstated => name.into(),
        Bounds::List(rows) if rows.len() == 1 => rows.concat().join(PARTITION_SEPARATOR),
        _ => return Err("a Fluss partition has one value for each partition column".into()),
    };
    if stated != name {
        return Err(format!("Fluss names a partition by its values, so this one is {stated:?}"));
    } else if values.clone().count() != columns {
        return Err(format!("must be {}, joined by $", text::count(columns, "value")));
    }
    values.into_iter().try_for_each(check_name)
}

pub fn check_property(key: &str) -> Result<(), String> {
    let for_flink = |field: &str| {
        format!("is an option of the Flink connector that Fluss ignores; use {field}")
    };
    let problem = match key {
        "bucket.num" => for_flink("spec.buckets"),
        "bucket.key" => for_flink("spec.bucketKey"),
        "auto-increment.fields" => for_flink("autoIncrement on the column"),
        "connector" | "bootstrap.servers" => for_flink("spec.engineRef"),
        _ if key.starts_with("fields.") => {
            for_flink("aggregate and aggregateParameters on the column")
        }
        REPLICATION_FACTOR => "use spec.replicas".into(),
        MARKER_KEY => "is the owner marker, which Tablekeeper writes".into(),
        _ => return Ok(()),
    };
    Err(problem)
}

pub fn check_column(column: &Column, table: &Definition) -> Result<(), String> {
    let name = &column.name;
    let function = column.aggregate.as_ref().map(|aggregate| aggregate.function.as_str());
    let is_value = !table.key.is_empty() && !table.key.contains(name);
    let problem = if RESERVED_COLUMNS.contains(&name.as_str()) {
        "Fluss reserves this name".into()
    } else if name.trim().is_empty() {
        "the name is blank".into()
    } else if let Some(unknown) = function.filter(|function| !AGGREGATES.contains(function)) {
        format!("Fluss has no aggregate {unknown:?}; it has {}", AGGREGATES.join(", "))
    } else if (function.is_some() || column.auto_increment) && !is_value {
        "aggregate and autoIncrement need a table with a primaryKey, and a column outside it".into()
    } else if column.auto_increment
        && !matches!(column.data_type.kind, TypeKind::Int | TypeKind::BigInt)
    {
        "autoIncrement needs INT or BIGINT".into()
    } else {
        return Ok(());
    };
    Err(problem)
}

fn check_keys(table: &Definition) -> Result<(), Invalid> {
    let Definition { key: primary_key, bucket_key, partition_key, .. } = table;
    for (field, key) in [
        ("spec.primaryKey", primary_key),
        ("spec.bucketKey", bucket_key),
        ("spec.partitioning.columns", partition_key),
    ] {
        for name in key {
            let kind = table.column(name).map(|column| &column.data_type.kind);
            if let Some(kind) = kind.filter(|kind| kind.is_nested()) {
                return Err(Invalid::new(
                    field,
                    format!("{name:?} is {kind}, which cannot be a key"),
                ));
            }
            if !primary_key.is_empty() && !primary_key.contains(name) {
                return Err(Invalid::new(field, format!("{name:?} must be in spec.primaryKey")));
            }
        }
    }
    if let Some(name) = bucket_key.iter().find(|name| partition_key.contains(name)) {
        return Err(Invalid::new("spec.bucketKey", format!("{name:?} is also a partition column")));
    }
    if !primary_key.is_empty() && primary_key.len() == partition_key.len() {
        return Err(Invalid::new(
            "spec.primaryKey",
            "needs a column besides the partition columns",
        ));
    }
    Ok(())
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

/// A duration as Fluss reads it: a whole number and one unit, which defaults to milliseconds.
fn nanoseconds(duration: &str) -> Option<u128> {
    const SECOND: u128 = 1_000_000_000;
    let duration = duration.trim().to_lowercase();
    let unit = duration.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: u128 = duration.strip_suffix(unit)?.parse().ok()?;
    count.checked_mul(match unit.trim() {
        "d" | "day" | "days" => 86_400 * SECOND,
        "h" | "hour" | "hours" => 3600 * SECOND,
        "m" | "min" | "minute" | "minutes" => 60 * SECOND,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => SECOND / 1000,
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
