//! Turns a live Fluss table into the shortest declaration that describes it.

use super::{
    flink,
    names::{AUTO_PARTITIONING, MERGE_ENGINE, makes_partitions},
    retention::KEPT_UNLESS_SET,
};
use crate::schema::{AutoPartitioning, Declaration, Definition, Dialect};

pub fn to_declaration(live: &Definition, dialect: &dyn Dialect) -> Declaration {
    let mut declared =
        flink::extract(Declaration { definition: live.clone(), ..Default::default() });
    let table = &mut declared.definition;
    let default_bucket_key = table.key.iter().filter(|name| !table.partition_key.contains(name));
    if default_bucket_key.eq(&table.bucket_key) {
        table.bucket_key.clear();
    }
    for column in table.columns.iter_mut().filter(|column| table.key.contains(&column.name)) {
        column.nullable_by_default = true;
    }
    if makes_partitions(live) {
        table.partitions.clear();
        table.properties.remove(AUTO_PARTITIONING);
        let mut take =
            |name: &str| table.properties.remove(&format!("table.auto-partition.{name}"));
        declared.auto_partitioning = Some(AutoPartitioning {
            unit: Some(take("time-unit").map_or("DAY".into(), |unit| unit.trim().to_uppercase())),
            column: take("key"),
            time_zone: take("time-zone"),
            precreate: take("num-precreate").and_then(|count| count.trim().parse().ok()),
            retention: take("num-retention")
                .as_deref()
                .unwrap_or(KEPT_UNLESS_SET)
                .trim()
                .parse()
                .ok(),
        });
    }
    let has_aggregates = table.columns.iter().any(|column| column.aggregate.is_some());
    table.properties.retain(|key, value| match key.as_str() {
        MERGE_ENGINE => !has_aggregates,
        // Fluss itself sets this property to IGNORE on a table with a merge engine.
        "table.delete.behavior" => {
            !(live.properties.contains_key(MERGE_ENGINE) && value.eq_ignore_ascii_case("ignore"))
        }
        _ => !dialect.is_implicit(key),
    });
    declared
}
