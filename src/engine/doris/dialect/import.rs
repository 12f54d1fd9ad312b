//! Turns a live Doris table into the shortest declaration that describes it.

use super::{
    properties,
    properties::{
        ALLOCATION, DYNAMIC, DYNAMIC_ALLOCATION, INDEX_FORMAT, LIGHT_CHANGE, RETENTION_COUNT, START,
    },
    release::Release,
    storage, types,
};
use crate::schema::{AutoPartitioning, Buckets, Declaration, Definition, Dialect, KeyModel};

/// A stock frontend gives a new table these properties, although they are no defaults.
const STOCK: [(&str, &str); 4] = [
    ("dynamic_partition.prefix", "p"),
    ("enable_unique_key_merge_on_write", "true"),
    (LIGHT_CHANGE, "true"),
    ("storage_format", "V2"),
];

/// The highest `retention` and `precreate` that a Table takes.
const MOST_KEPT: u32 = 1_000_000;
const MOST_AHEAD: u32 = 10_000;

pub fn to_declaration(live: &Definition, dialect: &dyn Dialect, release: &Release) -> Declaration {
    let mut table = live.clone();
    for column in &mut table.columns {
        column.nullable_by_default =
            column.auto_increment || types::is_never_null(&column.data_type.kind);
    }
    if table.model != KeyModel::Duplicate && table.bucket_key == table.key {
        table.bucket_key.clear();
    }
    table.is_random = live.bucket_key.is_empty() && live.model != KeyModel::Duplicate;
    table.partitions = storage::to_declare(live);
    if table.model != KeyModel::Duplicate {
        table.rollups.iter_mut().for_each(|rollup| rollup.key.clear());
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
            DYNAMIC_ALLOCATION => {
                is_dynamic && live.properties.get(ALLOCATION).is_some_and(|it| it != value)
            }
            INDEX_FORMAT => !value.eq_ignore_ascii_case(release.default_index_format()),
            properties::ROW_STORE => !live.properties.contains_key(properties::ROW_STORE_COLUMNS),
            "storage_vault_id" => false,
            "dynamic_partition.buckets" => match live.buckets {
                Some(Buckets::Count(count)) => is_dynamic && count.to_string() != *value,
                _ => false,
            },
            _ if key.starts_with("dynamic_partition.") => is_dynamic,
            _ => has_binlog || !key.starts_with("binlog."),
        };
        let is_stock =
            STOCK.iter().any(|(known, stock)| known == key && stock.eq_ignore_ascii_case(value));
        // Doris holds to a medium only if it was given, so this one counts even with its default.
        let is_given = key == "dynamic_partition.storage_medium";
        is_needed && !is_stock && (is_given || !dialect.lacks_property(live, key))
    });
    if !live.properties.contains_key(LIGHT_CHANGE) {
        table.properties.insert(LIGHT_CHANGE.into(), "false".into());
    }
    Declaration {
        auto_partitioning: take_auto(&mut table),
        definition: table,
        ..Default::default()
    }
}

/// Takes the properties that `partitioning.auto` can express out of the table. A value that its
/// field cannot hold stays a property.
pub fn take_auto(
    Definition { properties, partition_scheme: scheme, partition_key, .. }: &mut Definition,
) -> Option<AutoPartitioning> {
    let is_dynamic = properties::is_dynamic(properties) && !partition_key.is_empty();
    let mut take_count = |key: &str, sign: &str, most: u32| {
        let count = properties.get(key)?.strip_prefix(sign)?.parse().ok();
        count.filter(|count| *count <= most).inspect(|_| _ = properties.remove(key))
    };
    if scheme.on_write {
        let retention = take_count(RETENTION_COUNT, "", MOST_KEPT);
        return Some(AutoPartitioning {
            unit: scheme.unit.clone(),
            retention,
            ..Default::default()
        });
    } else if !is_dynamic {
        return None;
    }
    let precreate = take_count("dynamic_partition.end", "", MOST_AHEAD);
    let retention = take_count(START, "-", MOST_KEPT);
    properties.remove(DYNAMIC);
    Some(AutoPartitioning {
        unit: properties.remove("dynamic_partition.time_unit").map(|unit| unit.to_uppercase()),
        column: None,
        time_zone: properties.remove("dynamic_partition.time_zone"),
        precreate,
        retention,
    })
}
