//! Table properties: their defaults, their spellings, and how they are sent.

use std::collections::{BTreeMap, BTreeSet};

use super::types;
use crate::schema::{Change, Definition};

type Properties = BTreeMap<String, String>;

pub const REPLICATION_NUM: &str = "replication_num";
pub const ALLOCATION: &str = "replication_allocation";
pub const DYNAMIC: &str = "dynamic_partition.enable";
pub const RETENTION_COUNT: &str = "partition.retention_count";
pub const START: &str = "dynamic_partition.start";
pub const DYNAMIC_PREFIX: &str = "dynamic_partition.";

/// Returns the value that a stock frontend uses for a property that is not set. SHOW CREATE TABLE
/// leaves many such properties out.
pub fn default_value(key: &str) -> Option<&'static str> {
    Some(match key {
        "bloom_filter_columns"
        | "colocate_with"
        | "storage_policy"
        | "row_store_columns"
        | "estimate_partition_size"
        | "dynamic_partition.storage_policy" => "",
        DYNAMIC
        | "binlog.enable"
        | "disable_auto_compaction"
        | "dynamic_partition.create_history_partition"
        | "enable_mow_light_delete"
        | "enable_single_replica_compaction"
        | "enable_unique_key_skip_bitmap_column"
        | "enable_duplicate_without_keys_by_default"
        | "in_memory"
        | "is_being_synced"
        | "light_schema_change"
        | "skip_write_index_on_load"
        | "store_row_column"
        | "variant_enable_flatten_nested" => "false",
        "min_load_replica_num" | "dynamic_partition.history_partition_num" => "-1",
        "compaction_policy" => "size_based",
        "compression" => "zstd",
        "dynamic_partition.hot_partition_num" => "0",
        "dynamic_partition.reserved_history_periods" => "NULL",
        START => "-2147483648",
        RETENTION_COUNT => "2147483647",
        "group_commit_data_bytes" => "134217728",
        "group_commit_interval_ms" => "10000",
        "storage_dict_page_size" => "262144",
        "storage_page_size" => "65536",
        _ => return None,
    })
}

/// Whether Doris may add this property to a table by itself.
pub fn is_implicit(key: &str) -> bool {
    let by_doris = [
        ALLOCATION,
        "enable_unique_key_merge_on_write",
        "inverted_index_storage_format",
        "light_schema_change",
        "row_store_page_size",
        "storage_format",
        "storage_medium",
    ];
    // Doris fills in these properties around the one that turns their feature on.
    let is_detail = [DYNAMIC_PREFIX, "time_series_compaction_", "binlog."]
        .iter()
        .any(|start| key.starts_with(start));
    by_doris.contains(&key) || (is_detail && !key.ends_with(".enable") && !key.ends_with(".start"))
}

/// Returns why a Table cannot declare this property beside `all` the others, or `None` if it can.
pub fn refusal(key: &str, all: &Properties) -> Option<&'static str> {
    let is_hidden = match key {
        REPLICATION_NUM | "dynamic_partition.replication_num" => return Some("use spec.replicas"),
        "bloom_filter_fpp" | "auto_analyze_policy" | "storage_cooldown_time" => true,
        _ => is_idle(key, all),
    };
    is_hidden.then_some("Doris would not report it on this table, so it cannot be kept")
}

/// Whether the property has no effect beside `all` the others.
pub fn is_idle(key: &str, all: &Properties) -> bool {
    let lacks = |key: &str, value: &str| {
        all.get(key).is_none_or(|actual| !actual.eq_ignore_ascii_case(value))
    };
    match key {
        "storage_format" => !lacks(key, "default"),
        "dynamic_partition.start_day_of_week" => lacks("dynamic_partition.time_unit", "week"),
        "dynamic_partition.start_day_of_month" => lacks("dynamic_partition.time_unit", "month"),
        _ => {
            key.starts_with("time_series_compaction_") && lacks("compaction_policy", "time_series")
        }
    }
}

pub fn names_columns(key: &str) -> bool {
    ["bloom_filter_columns", "row_store_columns", "function_column.sequence_col"].contains(&key)
}

pub fn same_value(key: &str, a: &str, b: &str) -> bool {
    let items = |value: &str| -> BTreeSet<String> {
        value.split(',').map(|item| item.replace(' ', "").to_lowercase()).collect()
    };
    let names_something =
        ["colocate_with", "storage_policy", ".prefix"].iter().any(|end| key.ends_with(end));
    match key {
        "function_column.sequence_type" => types::parse(a).is_ok_and(|a| Ok(a) == types::parse(b)),
        _ if names_something => a == b,
        _ => items(a) == items(b),
    }
}

/// Returns the number of replicas, summed over the tags of `replication_allocation`.
pub fn replicas(properties: &Properties) -> Option<u32> {
    let counts = properties
        .get(ALLOCATION)?
        .split(',')
        .map(|tag| tag.rsplit_once(':')?.1.trim().parse::<u16>().ok());
    counts.map(|count| count.map(u32::from)).sum()
}

/// Whether the replicas are placed by any tag other than the default one.
pub fn names_other_tags(properties: &Properties) -> bool {
    let mut tags = properties.get(ALLOCATION).into_iter().flat_map(|tags| tags.split(','));
    tags.any(|tag| !tag.trim().starts_with("tag.location.default:"))
}

pub fn is_dynamic(properties: &Properties) -> bool {
    properties.get(DYNAMIC).is_some_and(|on| on.eq_ignore_ascii_case("true"))
}

/// Splits a change of properties into statements. Doris takes one property in a statement, or all
/// of those for dynamic partitions or for the binlog.
pub fn statements(set: Properties, unset: Vec<String>) -> Vec<Change> {
    let group = |key: &str| {
        [DYNAMIC_PREFIX, "binlog."]
            .into_iter()
            .find(|start| key.starts_with(start))
            .unwrap_or(key)
            .to_owned()
    };
    let mut groups = BTreeMap::<String, (Properties, Vec<String>)>::new();
    for (key, value) in set {
        groups.entry(group(&key)).or_default().0.insert(key, value);
    }
    for key in unset {
        groups.entry(group(&key)).or_default().1.push(key);
    }
    groups.into_values().map(|(set, unset)| Change::Properties { set, unset }).collect()
}

/// Returns `given` with the properties that dynamic partitions need in order to start, unless the
/// `live` table has them.
pub fn completed(given: &Properties, live: &Properties) -> Properties {
    let needs = [("time_unit", "DAY"), ("end", "2"), ("prefix", "p")];
    let needs =
        needs.into_iter().map(|(key, value)| (format!("{DYNAMIC_PREFIX}{key}"), value.into()));
    needs
        .filter(|(key, _)| is_dynamic(given) && !live.contains_key(key))
        .chain(given.clone())
        .collect()
}

/// Returns the properties to put in a SET clause. Doris cannot unset a property, so an unset one is
/// sent with its default.
pub fn to_send(
    set: &Properties,
    unset: &[String],
    table: &Definition,
) -> Result<Properties, String> {
    const FIXED: [&str; 6] = [
        "compression",
        "enable_unique_key_merge_on_write",
        "function_column.sequence_col",
        "function_column.sequence_type",
        "inverted_index_storage_format",
        "storage_page_size",
    ];
    let mut given = completed(set, &table.properties);
    for key in unset {
        let value = default_value(key).ok_or("Doris cannot unset it; give it a value")?;
        given.insert(key.clone(), value.into());
    }
    if given.keys().any(|key| FIXED.contains(&key.as_str())) {
        return Err("Doris takes it only when a table is created".into());
    }
    // Without a `start`, Doris would have to make history partitions without end, and refuses the
    // change. So the old `start` becomes their number.
    let live =
        |name: &str| table.properties.get(&format!("{DYNAMIC_PREFIX}{name}")).map(String::as_str);
    if given.get(START).map(String::as_str) == default_value(START)
        && live("create_history_partition") == Some("true")
        && live("history_partition_num").is_none_or(|count| count == "-1")
        && let Some(start) = live("start")
    {
        let key = format!("{DYNAMIC_PREFIX}history_partition_num");
        given.entry(key).or_insert(start.trim_start_matches('-').into());
    }
    if let Some(tags) = given.remove(ALLOCATION) {
        let prefix = if table.is_partitioned() { "default." } else { "" };
        given.insert(format!("{prefix}{ALLOCATION}"), tags);
    }
    Ok(given)
}
