//! Finds the commonest things that Doris would refuse, before anything is sent or approved.

use jiff::civil::DateTime;

use super::{bounds, known_properties, properties, release::Release, types};
use crate::schema::{
    Column, ColumnDefault, Definition, Index, Invalid, KeyModel, PartitionDefinition, TypeKind,
};

const PARSERS: [&str; 8] =
    ["none", "english", "unicode", "chinese", "standard", "icu", "basic", "ik"];

pub fn new_table(table: &Definition, release: &Release) -> Result<(), Invalid> {
    for it in &table.columns {
        let checked =
            release.check_column(it).and_then(|()| column(it, table.key.contains(&it.name), table));
        checked.map_err(|problem| Invalid::column(&it.name, problem))?;
    }
    for it in &table.indexes {
        let checked = index(it, table).and_then(|()| release.check_index(it, table));
        checked.map_err(|problem| Invalid::item("indexes", &it.name, problem))?;
    }
    for it in &table.partitions {
        let checked = release.check_partition(it).and_then(|()| bounds::check_values(it, table));
        checked.map_err(|problem| Invalid::partition(&it.name, problem))?;
    }
    if let Some((name, other)) = bounds::first_overlap(&table.partitions) {
        return Err(Invalid::partition(name, overlap(other)));
    }
    for (key, value) in &table.properties {
        let checked = release.check_property(key, value).and_then(|()| property(key, value, table));
        checked.map_err(|problem| Invalid::property(key, problem))?;
    }
    if table.replicas.is_some() {
        release.check_replicas().map_err(|problem| Invalid::new("spec.replicas", problem))?;
    }
    if !table.cluster_key.is_empty() {
        release.check_cluster_key().map_err(|problem| Invalid::new("spec.clusterKey", problem))?;
    }
    placement(table)
}

/// Rows with one key are merged only within a bucket, so no other column may choose their place.
fn placement(table: &Definition) -> Result<(), Invalid> {
    let merges = table.model != KeyModel::Duplicate;
    for (field, names) in
        [("partitioning.columns", &table.partition_key), ("bucketKey", &table.bucket_key)]
    {
        if let Some(name) = names.iter().find(|name| merges && !table.key.contains(name)) {
            return Err(Invalid::new(
                format!("spec.{field}"),
                format!("{name:?} must be in the table's key"),
            ));
        }
    }
    let replaces =
        |it: &Column| it.aggregate.as_ref().is_some_and(|it| it.function.starts_with("replace"));
    if table.is_random && (table.model == KeyModel::Primary || table.columns.iter().any(replaces)) {
        return Err(Invalid::new(
            "spec.randomBuckets",
            "a table that replaces rows cannot have random buckets",
        ));
    }
    Ok(())
}

pub fn column(column: &Column, is_key: bool, table: &Definition) -> Result<(), String> {
    use TypeKind::*;
    let kind = &column.data_type.kind;
    let is_address = matches!(kind, Other(name) if name.starts_with("IPV"));
    let is_unordered = matches!(kind, Float | Double | String | Other(_)) || kind.is_nested();
    if is_key && is_unordered && !is_address {
        let cure = if *kind == String { "; use VARCHAR" } else { "" };
        return Err(format!("a key cannot have a column of type {}{cure}", types::spell(kind)));
    } else if column.auto_increment && *kind != BigInt {
        return Err("autoIncrement needs a BIGINT".into());
    } else if table.model == KeyModel::Aggregate && column.aggregate.is_some() == is_key {
        return Err(
            "a column needs an aggregate if, and only if, it is outside an aggregate key".into()
        );
    }
    match &column.default {
        Some(default) if !takes_default(kind, default) => {
            let (ColumnDefault::Value(text) | ColumnDefault::Function(text)) = default;
            Err(format!("the default {text:?} does not fit {}", types::spell(kind)))
        }
        _ => Ok(()),
    }
}

fn takes_default(kind: &TypeKind, default: &ColumnDefault) -> bool {
    use TypeKind::*;
    match (default, kind) {
        (ColumnDefault::Function(name), Date) => name == "CURRENT_DATE",
        (ColumnDefault::Function(name), Timestamp(most) | TimestampLtz(most)) => {
            let digits = name.chars().find_map(|c| c.to_digit(10));
            name.starts_with("CURRENT_TIMESTAMP") && digits.unwrap_or_default() <= *most
        }
        (ColumnDefault::Function(_), _) => kind.is_text(),
        (ColumnDefault::Value(text), Char(length) | VarChar(length)) => {
            text.chars().count() <= *length as usize
        }
        (ColumnDefault::Value(text), Date | Timestamp(_)) => {
            text.parse::<DateTime>().is_ok()
                || text.starts_with(|c: char| c.is_ascii_digit())
                    && text.len() != "2026-01-31".len()
        }
        (ColumnDefault::Value(text), _)
            if LargeInt.holds(kind) || matches!(kind, Float | Double | Decimal { .. }) =>
        {
            text.trim().parse::<f64>().is_ok()
        }
        _ => true,
    }
}

pub fn index(index: &Index, table: &Definition) -> Result<(), String> {
    let [name] = &index.columns[..] else {
        return Err("Doris indexes one column at a time".into());
    };
    let is_twin = |other: &&Index| {
        other.name != index.name
            && (&other.columns, &other.kind) == (&index.columns, &index.kind)
            && other.properties == index.properties
    };
    if let Some(twin) = table.indexes.iter().find(is_twin) {
        return Err(format!("index {:?} is the same", twin.name));
    }
    let parser = index.properties.get("parser").map_or("none", String::as_str);
    if !PARSERS.contains(&parser) {
        return Err(format!("Doris has no parser {parser:?}; it has {}", PARSERS.join(", ")));
    }
    let Some(kind) = table.column(name).map(|column| &column.data_type.kind) else { return Ok(()) };
    let may_hold_text = kind.is_text() || kind.is_nested() || types::is_variant(kind);
    if (index.kind == "NGRAM_BF" && !kind.is_text()) || (parser != "none" && !may_hold_text) {
        return Err(format!("it is for text, and column {name:?} is {}", types::spell(kind)));
    }
    Ok(())
}

pub fn property(key: &str, value: &str, table: &Definition) -> Result<(), String> {
    known_properties::check(key, value)?;
    let is_sequence = [properties::SEQUENCE_COLUMN, properties::SEQUENCE_TYPE].contains(&key);
    if is_sequence && table.model != KeyModel::Primary {
        return Err("needs a primaryKey".into());
    }
    let find = |name: &str| table.columns.iter().find(|column| column.name.to_lowercase() == name);
    for name in properties::columns_in(value).filter(|_| properties::names_columns(key)) {
        let kind = &find(&name).ok_or(format!("the table has no column {name:?}"))?.data_type.kind;
        let is_time =
            matches!(kind, TypeKind::Date | TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_));
        if is_sequence && !is_time && !TypeKind::LargeInt.holds(kind) {
            return Err(format!("column {name:?} must be a whole number or a time"));
        }
    }
    let is_date = |name| table.column(name).is_some_and(|it| it.data_type.kind == TypeKind::Date);
    let is_hourly = key == "dynamic_partition.time_unit" && value.eq_ignore_ascii_case("hour");
    if is_hourly && table.partition_key.iter().map(String::as_str).any(is_date) {
        return Err("a DATE cannot be partitioned by the hour".into());
    }
    Ok(())
}

pub fn new_partition(partition: &PartitionDefinition, table: &Definition) -> Result<(), String> {
    bounds::check_form(&partition.bounds, table)?;
    bounds::check_values(partition, table)?;
    bounds::overlapping(partition, &table.partitions).map_or(Ok(()), |other| Err(overlap(other)))
}

fn overlap(other: &str) -> String {
    format!("takes some of the same values as partition {other:?}")
}
