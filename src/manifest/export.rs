//! Turns a [`Declaration`] back into a Table's spec.

use serde_json::{Value, json};

use crate::{
    api::{column_spec, index_spec, partition_spec, remove_blanks, rollup_spec},
    schema::{Buckets, Column, Declaration, Definition, Dialect, KeyModel},
};

/// Returns the spec without `engineRef`, `database` and `name`, which the caller knows.
pub fn spec(declared: &Declaration, dialect: &dyn Dialect) -> Value {
    let table = &declared.definition;
    let column = |column: &Column| {
        let nullable_by_default = column.nullable_by_default || column.data_type.nullable;
        column_spec(&Column { nullable_by_default, ..column.clone() }, dialect)
    };
    let mut columns: Vec<Value> = table.columns.iter().map(column).collect();
    for computed in &declared.computed_columns {
        let spec = json!({
            "name": computed.name,
            "type": computed.data_type.as_ref().map(ToString::to_string),
            "expression": computed.expression,
            "comment": computed.comment,
        });
        columns.insert(computed.position.min(columns.len()), spec);
    }
    let key = |model| (table.model == model).then_some(&table.key);
    let rollups = table.rollups.iter().map(rollup_spec);
    let mut spec = json!({
        "comment": table.comment.as_ref().filter(|text| !text.is_empty()),
        "columns": columns,
        "primaryKey": key(KeyModel::Primary),
        "duplicateKey": key(KeyModel::Duplicate),
        "aggregateKey": key(KeyModel::Aggregate),
        "clusterKey": table.cluster_key,
        "bucketKey": table.bucket_key,
        "randomBuckets": table.is_random.then_some(true),
        "buckets": table.buckets.map(|buckets| match buckets {
            Buckets::Count(count) => json!(count),
            Buckets::Auto => json!("Auto"),
        }),
        "replicas": table.replicas,
        "partitioning": table.is_partitioned().then(|| partitioning(declared)),
        "watermark": declared.watermark.as_ref().map(|it| json!({"column": it.column, "expression": it.expression})),
        "indexes": Vec::from_iter(table.indexes.iter().map(index_spec)),
        "rollups": Vec::from_iter(rollups),
        "properties": table.properties,
    });
    remove_blanks(&mut spec);
    spec
}

fn partitioning(Declaration { definition, auto_partitioning, .. }: &Declaration) -> Value {
    let Definition { partition_key, partition_scheme: scheme, partitions, .. } = definition;
    let capitalised = |unit: &String| {
        unit.chars().take(1).chain(unit.to_lowercase().chars().skip(1)).collect::<String>()
    };
    let auto = auto_partitioning.as_ref().map(|auto| {
        json!({
            "unit": auto.unit.as_ref().map(capitalised),
            "column": auto.column,
            "timeZone": auto.time_zone,
            "precreate": auto.precreate,
            "retention": auto.retention,
            "onWrite": scheme.on_write.then_some(true),
        })
    });
    let kind = scheme.has_ranges.map(|has_ranges| if has_ranges { "Range" } else { "List" });
    json!({
        "columns": partition_key,
        "type": kind.filter(|_| auto.is_none() && partitions.is_empty()),
        "auto": auto,
        "partitions": Vec::from_iter(partitions.iter().map(partition_spec)),
    })
}
