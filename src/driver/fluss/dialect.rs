//! What Fluss accepts in a table. Rules that Fluss itself enforces with a clear sentence, such as
//! those on property values, are left to it: it knows its own version.

use std::collections::BTreeMap;

use super::{catalog::PARTITION_SEPARATOR, descriptor::MARKER_KEY, types};
use crate::model::{
    AutoPartitioning, Column, DataType, Declaration, Definition, Dialect, Feature, Invalid,
    TablePath, TypeKind, text,
};

/// Properties with this prefix are Fluss's own. It stores the others without reading them.
pub const STORAGE_PREFIX: &str = "table.";
pub const REPLICATION_FACTOR: &str = "table.replication.factor";
const AUTO_PARTITIONING: &str = "table.auto-partition.enabled";
const MERGE_ENGINE: &str = "table.merge-engine";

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

    fn allows_null_keys(&self) -> bool {
        false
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
            Feature::ComputedColumn => "this release cannot declare computed columns",
            Feature::Watermark => "this release cannot declare a watermark",
            Feature::RangePartitions => "Fluss has no range partitions",
            Feature::PartitionOnWrite => {
                "on Fluss it is the writing client that makes a missing partition"
            }
            Feature::Index => "Fluss has no indexes",
            Feature::Rollup => "Fluss has no rollups",
        })
    }

    fn check_partition(&self, name: &str, rows: &[Vec<String>]) -> Result<(), String> {
        match rows {
            [] => Ok(()),
            [values] if values.join(PARTITION_SEPARATOR) == name => Ok(()),
            [values] => {
                let name = values.join(PARTITION_SEPARATOR);
                Err(format!("Fluss names a partition by its values, so this one is {name:?}"))
            }
            _ => Err("a Fluss partition has one value for each partition column".into()),
        }
    }

    fn accept(&self, path: &TablePath, mut declared: Declaration) -> Result<Declaration, Invalid> {
        check_name(&path.database).map_err(|problem| Invalid::new("spec.database", problem))?;
        check_name(&path.table).map_err(|problem| Invalid::new("spec.name", problem))?;
        check_partition_names(&declared)?;
        let table = &mut declared.definition;
        table.properties.keys().try_for_each(|key| check_property(key))?;
        table.columns.iter().try_for_each(|column| check_column(column, table))?;
        check_keys(table)?;
        for column in &mut table.columns {
            column.data_type.nullable &= !table.primary_key.contains(&column.name);
        }
        if table.columns.iter().any(|column| column.aggregate.is_some()) {
            imply(&mut table.properties, MERGE_ENGINE, "aggregation", "columns[].aggregate")?;
        }
        for (key, value) in declared.auto_partitioning.iter().flat_map(auto_partition_properties) {
            imply(&mut table.properties, key, &value, "partitioning.auto")?;
        }
        Ok(declared)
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
        by_fluss.contains(&key) || is_lake_setting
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

fn check_partition_names(declared: &Declaration) -> Result<(), Invalid> {
    let columns = declared.definition.partition_key.len();
    for name in declared.partitions.iter().chain(&declared.absent_partitions) {
        let values: Vec<&str> = name.split(PARTITION_SEPARATOR).collect();
        if values.len() != columns {
            let needed = text::count(columns, "value");
            return Err(Invalid::partition(name, format!("must be {needed}, joined by $")));
        }
        values
            .into_iter()
            .try_for_each(check_name)
            .map_err(|problem| Invalid::partition(name, problem))?;
    }
    Ok(())
}

fn check_property(key: &str) -> Result<(), Invalid> {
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
    Err(Invalid::property(key, problem))
}

fn check_column(column: &Column, table: &Definition) -> Result<(), Invalid> {
    let name = &column.name;
    let function = column.aggregate.as_ref().map(|aggregate| aggregate.function.as_str());
    let is_value = !table.primary_key.is_empty() && !table.primary_key.contains(name);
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
    Err(Invalid::column(name, problem))
}

fn check_keys(table: &Definition) -> Result<(), Invalid> {
    let Definition { primary_key, bucket_key, partition_key, .. } = table;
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
        ("table.auto-partition.num-retention", auto.retention.map(|count| count.to_string())),
    ];
    properties.into_iter().filter_map(|(key, value)| Some((key, value?)))
}

/// Sets the property that `field` stands for, unless the spec contradicts it.
fn imply(
    properties: &mut BTreeMap<String, String>,
    key: &str,
    value: &str,
    field: &str,
) -> Result<(), Invalid> {
    match properties.insert(key.into(), value.into()) {
        Some(given) if !FlussDialect.same_value(key, &given, value) => {
            Err(Invalid::property(key, format!("spec.{field} needs it to be {value:?}")))
        }
        _ => Ok(()),
    }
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
