//! Turns a live Doris table into the shortest declaration that describes it.

use super::{
    properties,
    properties::{ALLOCATION, DYNAMIC, RETENTION_COUNT},
    types,
};
use crate::schema::{AutoPartitioning, Buckets, Declaration, Definition, Dialect, KeyModel};

/// The properties that a stock frontend gives a new table, beyond [`properties::default_value`].
const STOCK: [(&str, &str); 10] = [
    ("dynamic_partition.prefix", "p"),
    ("dynamic_partition.start_day_of_month", "1"),
    ("dynamic_partition.start_day_of_week", "1"),
    ("dynamic_partition.storage_medium", "hdd"),
    ("enable_unique_key_merge_on_write", "true"),
    ("inverted_index_storage_format", "V3"),
    ("light_schema_change", "true"),
    ("row_store_page_size", "16384"),
    ("storage_format", "V2"),
    ("storage_medium", "hdd"),
];

pub fn to_declaration(live: &Definition, dialect: &dyn Dialect) -> Declaration {
    let mut table = live.clone();
    for column in &mut table.columns {
        column.nullable_by_default =
            column.auto_increment || types::is_never_null(&column.data_type.kind);
    }
    if table.model != KeyModel::Duplicate && table.bucket_key == table.key {
        table.bucket_key.clear();
    }
    if !table.is_partitioned() || dialect.manages_partitions(live) {
        table.partitions.clear();
    }
    let is_dynamic = properties::is_dynamic(&live.properties);
    let has_binlog = dialect.has_property(live, "binlog.enable", "true");
    let has_tags = properties::names_other_tags(&live.properties);
    if has_tags {
        table.replicas = None;
    }
    table.properties.retain(|key, value| {
        let is_needed = match key.as_str() {
            ALLOCATION => has_tags,
            "dynamic_partition.replication_allocation" => {
                is_dynamic && live.properties.get(ALLOCATION) != Some(value)
            }
            "dynamic_partition.buckets" => match live.buckets {
                Some(Buckets::Count(count)) => is_dynamic && count.to_string() != *value,
                _ => false,
            },
            _ if key.starts_with("dynamic_partition.") => is_dynamic,
            _ => has_binlog || !key.starts_with("binlog."),
        };
        let is_stock =
            STOCK.iter().any(|(known, stock)| known == key && stock.eq_ignore_ascii_case(value));
        is_needed && !is_stock && !dialect.lacks_property(live, key)
    });
    Declaration {
        auto_partitioning: take_auto(&mut table),
        definition: table,
        ..Default::default()
    }
}

/// Takes the properties that `partitioning.auto` can express out of the table.
fn take_auto(
    Definition { properties, partition_scheme: scheme, .. }: &mut Definition,
) -> Option<AutoPartitioning> {
    if scheme.on_write {
        let retention = properties.remove(RETENTION_COUNT).and_then(|count| count.parse().ok());
        let retention = retention.filter(|count| *count < i32::MAX.unsigned_abs());
        return Some(AutoPartitioning {
            unit: scheme.unit.clone(),
            retention,
            ..Default::default()
        });
    }
    properties.remove(DYNAMIC)?;
    let mut take = |name: &str| properties.remove(&format!("dynamic_partition.{name}"));
    Some(AutoPartitioning {
        unit: take("time_unit").map(|unit| unit.to_uppercase()),
        column: None,
        time_zone: take("time_zone"),
        precreate: take("end").and_then(|count| count.parse().ok()),
        retention: take("start").and_then(|start| start.trim_start_matches('-').parse().ok()),
    })
}
