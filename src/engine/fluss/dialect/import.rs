//! Turns a Fluss table into the shortest declaration that describes it.

use super::{
    flink,
    names::{AUTO_PARTITIONING, MERGE_ENGINE, STANDBY, makes_partitions},
    retention::{KEPT, KEPT_UNLESS_SET, is_endless},
};
use crate::schema::{AutoPartitioning, Declaration, Definition, Dialect};

/// It names no partition, since writers make those and scripts expire them.
pub fn to_declaration(live: &Definition, dialect: &dyn Dialect) -> Declaration {
    let mut declared = flink::extract(live);
    declared.definition.partitions.clear();
    shorten(&mut declared);
    declared.definition.properties.retain(|key, value| match key.as_str() {
        // Fluss itself sets this property to IGNORE on a table with a merge engine.
        "table.delete.behavior" => {
            !(live.properties.contains_key(MERGE_ENGINE) && value.eq_ignore_ascii_case("ignore"))
        }
        // Fluss itself sets this property only to 0.
        "table.auto-partition.num-precreate" => value != "0",
        STANDBY => value.eq_ignore_ascii_case("false"),
        _ => !dialect.is_implicit(key),
    });
    declared
}

/// Leaves out what a Table implies, and moves properties into the fields that stand for them.
pub fn shorten(declared: &mut Declaration) {
    let table = &mut declared.definition;
    let default_bucket_key = table.key.iter().filter(|name| !table.partition_key.contains(name));
    if default_bucket_key.eq(&table.bucket_key) {
        table.bucket_key.clear();
    }
    for column in table.columns.iter_mut().filter(|column| table.key.contains(&column.name)) {
        column.nullable_by_default = true;
    }
    if table.columns.iter().any(|column| column.aggregate.is_some()) {
        table.properties.remove(MERGE_ENGINE);
    }
    if makes_partitions(table) && table.is_partitioned() {
        declared.auto_partitioning = Some(take_auto(table));
    }
}

/// A value that its field cannot hold stays a property.
fn take_auto(Definition { properties, .. }: &mut Definition) -> AutoPartitioning {
    const UNITS: [&str; 5] = ["HOUR", "DAY", "MONTH", "QUARTER", "YEAR"];
    properties.remove(AUTO_PARTITIONING);
    // A Table that names no retention keeps every partition, where Fluss keeps seven.
    if is_endless(properties.entry(KEPT.into()).or_insert(KEPT_UNLESS_SET.into())) {
        properties.remove(KEPT);
    }
    properties.entry("table.auto-partition.time-unit".into()).or_insert("DAY".into());
    let mut take = |name: &str, fits: fn(&str) -> bool| {
        let key = format!("table.auto-partition.{name}");
        properties.get(&key).is_some_and(|value| fits(value)).then(|| properties.remove(&key))?
    };
    let is_count = |value: &str| value.parse::<u32>().is_ok_and(|count| count <= 10_000);
    let is_unit = |value: &str| UNITS.contains(&&*value.to_uppercase());
    AutoPartitioning {
        unit: take("time-unit", is_unit).map(|unit| unit.to_uppercase()),
        column: take("key", |_| true),
        time_zone: take("time-zone", |_| true),
        precreate: take("num-precreate", is_count).and_then(|count| count.parse().ok()),
        retention: take("num-retention", is_count).and_then(|count| count.parse().ok()),
    }
}
