//! What Fluss accepts in any table. What only a new table or a change must pass is in `vet`.

use super::{
    flink,
    names::{MARKER_KEY, PARTITION_SEPARATOR, REPLICATION_FACTOR},
};
use crate::{
    schema::{Bounds, Column, Declaration, Definition, Invalid, TypeKind},
    status::text,
};

const RESERVED_COLUMNS: [&str; 6] =
    ["__offset", "__timestamp", "__bucket", "_change_type", "_log_offset", "_commit_timestamp"];

/// The aggregate functions are checked here, because Fluss silently drops one that it does not
/// know.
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

/// Whether a database, table or partition value could have this name.
pub fn is_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    (1..=200).contains(&name.len()) && name.chars().all(is_allowed)
}

pub fn check_name(name: &str) -> Result<(), String> {
    if is_name(name) && !name.starts_with("__") {
        return Ok(());
    }
    Err(format!("{name:?} must be 1 to 200 letters, digits, _ or -, and not start with __"))
}

pub fn check_parts(
    Declaration { definition: table, absent, .. }: &Declaration,
) -> Result<(), Invalid> {
    let present = table.partitions.iter().map(|partition| (&partition.name, &partition.bounds));
    for (name, bounds) in
        present.chain(absent.partitions.iter().map(|name| (name, &Bounds::Unstated)))
    {
        check_partition(name, bounds, table)
            .map_err(|problem| Invalid::partition(name, problem))?;
    }
    for key in table.properties.keys() {
        check_property(key).map_err(|problem| Invalid::property(key, problem))?;
        if flink::is_position(key) {
            return Err(Invalid::property(key, "use a column with an expression"));
        }
    }
    let check = |column: &Column| {
        check_column(column, table).map_err(|problem| Invalid::column(&column.name, problem))
    };
    table.columns.iter().try_for_each(check)
}

pub fn check_partition(name: &str, bounds: &Bounds, table: &Definition) -> Result<(), String> {
    let values = name.split(PARTITION_SEPARATOR);
    let columns = table.partition_key.len();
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
    if let Some(field) = flink::field_for_option(key) {
        return Err(format!("is an option of the Flink connector that Fluss ignores; use {field}"));
    }
    let problem = match key {
        REPLICATION_FACTOR => "use spec.replicas",
        MARKER_KEY => "is the owner marker, which Tablekeeper writes",
        _ => return Ok(()),
    };
    Err(problem.into())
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

pub fn check_keys(table: &Definition) -> Result<(), Invalid> {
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
