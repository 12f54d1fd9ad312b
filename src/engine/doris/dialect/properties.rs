//! How table properties depend on each other, how they are compared, and how they are sent.

use std::collections::{BTreeMap, BTreeSet};

use super::{known_properties, known_properties::default_value, types};
use crate::schema::{Change, Definition};

type Properties = BTreeMap<String, String>;

pub const REPLICATION_NUM: &str = "replication_num";
pub const ALLOCATION: &str = "replication_allocation";
pub const DYNAMIC: &str = "dynamic_partition.enable";
pub const RETENTION_COUNT: &str = "partition.retention_count";
pub const START: &str = "dynamic_partition.start";
pub const DYNAMIC_PREFIX: &str = "dynamic_partition.";
pub const DYNAMIC_ALLOCATION: &str = "dynamic_partition.replication_allocation";
pub const COMPRESSION: &str = "compression";
pub const INDEX_FORMAT: &str = "inverted_index_storage_format";
pub const LIGHT_CHANGE: &str = "light_schema_change";
pub const COLOCATION: &str = "colocate_with";
pub const MIN_LOAD: &str = "min_load_replica_num";
pub const ROW_STORE: &str = "store_row_column";
pub const ROW_STORE_COLUMNS: &str = "row_store_columns";
pub const SEQUENCE_COLUMN: &str = "function_column.sequence_col";
pub const SEQUENCE_TYPE: &str = "function_column.sequence_type";

/// Whether Doris may add this property to a table by itself.
pub fn is_implicit(key: &str) -> bool {
    let by_doris = [
        ALLOCATION,
        "enable_unique_key_merge_on_write",
        INDEX_FORMAT,
        LIGHT_CHANGE,
        "row_store_page_size",
        "storage_format",
        "storage_medium",
        "storage_vault_id",
        "storage_vault_name",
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
        "auto_analyze_policy"
        | "bloom_filter_fpp"
        | "distribution_type"
        | "storage_cooldown_time" => true,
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
        "storage_format" | INDEX_FORMAT => !lacks(key, "default"),
        COMPRESSION => !lacks(key, "default_compression"),
        "dynamic_partition.start_day_of_week" => lacks("dynamic_partition.time_unit", "week"),
        "dynamic_partition.start_day_of_month" => lacks("dynamic_partition.time_unit", "month"),
        _ => {
            key.starts_with("time_series_compaction_") && lacks("compaction_policy", "time_series")
        }
    }
}

/// Doris takes these properties on any table, and shows them only where they have an effect.
pub fn why_unreported(key: &str, live: &Properties) -> Option<&'static str> {
    let (sign, why) = match key {
        "file_cache_ttl_seconds" => (key, "the cluster is not in cloud mode"),
        "enable_mow_light_delete" => (key, "the table does not merge on write"),
        "row_store_page_size" => (key, "the table has no row store"),
        _ if key.starts_with("binlog.") => {
            ("binlog.enable", "the cluster's enable_feature_binlog is off")
        }
        _ => return None,
    };
    (!live.contains_key(sign)).then_some(why)
}

pub fn names_columns(key: &str) -> bool {
    ["bloom_filter_columns", ROW_STORE_COLUMNS, SEQUENCE_COLUMN].contains(&key)
}

/// Returns the columns that a property names, in lower case.
pub fn columns_in(value: &str) -> impl Iterator<Item = String> {
    let names = value.split(',').map(|name| name.trim().to_lowercase());
    names.filter(|name| !name.is_empty())
}

/// Whether a table with a primary key and these properties merges its rows as they are written.
pub fn merges_on_write(properties: &Properties) -> bool {
    properties
        .get("enable_unique_key_merge_on_write")
        .is_none_or(|on| on.eq_ignore_ascii_case("true"))
}

pub fn allocation(replicas: u32) -> String {
    format!("tag.location.default: {replicas}")
}

pub fn same_value(key: &str, a: &str, b: &str) -> bool {
    let items = |value: &str| -> BTreeSet<String> {
        value.split(',').map(|item| item.replace(' ', "").to_lowercase()).collect()
    };
    // Doris rounds the size of a page up to whole blocks.
    let pages = |value: &str| value.parse().ok().map(|bytes: u64| bytes.div_ceil(4096));
    let names_something =
        [COLOCATION, "storage_policy", ".prefix"].iter().any(|end| key.ends_with(end));
    match key {
        _ if key.ends_with("_page_size") => pages(a) == pages(b),
        SEQUENCE_TYPE => types::parse(a).is_ok_and(|a| Ok(a) == types::parse(b)),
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
pub fn statements(mut set: Properties, mut unset: Vec<String>) -> Vec<Change> {
    // The statement for the row store's columns also turns it on, and the other turns all of it off.
    if set.get(ROW_STORE_COLUMNS).is_some_and(|columns| !columns.is_empty()) {
        set.remove(ROW_STORE);
    } else if unset.iter().any(|key| key == ROW_STORE) || set.contains_key(ROW_STORE) {
        unset.retain(|key| key != ROW_STORE_COLUMNS);
    }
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
    let mut given = completed(set, &table.properties);
    for key in unset {
        check_change(key, default_value(key).unwrap_or_default(), &table.properties)?;
        let value = default_value(key).ok_or("Doris cannot unset it; give it a value")?;
        given.insert(key.clone(), value.into());
    }
    for (key, value) in &given {
        check_change(key, value, &table.properties)?;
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
    // Here alone Doris takes the medium only in upper case.
    given.entry("storage_medium".into()).and_modify(|medium| medium.make_ascii_uppercase());
    if let Some(tags) = given.remove(ALLOCATION) {
        let prefix = if table.is_partitioned() { "default." } else { "" };
        given.insert(format!("{prefix}{ALLOCATION}"), tags);
    }
    Ok(given)
}

fn check_change(key: &str, value: &str, live: &Properties) -> Result<(), String> {
    let can_be_added = match key {
        LIGHT_CHANGE => value.eq_ignore_ascii_case("true"),
        SEQUENCE_TYPE => !live.contains_key(SEQUENCE_TYPE) && !live.contains_key(SEQUENCE_COLUMN),
        _ => false,
    };
    let turns_row_store_off = key == ROW_STORE && !value.eq_ignore_ascii_case("true");
    if key == SEQUENCE_COLUMN && !live.contains_key(key) {
        Err(format!(
            "Doris takes it only when a table is created, but can add {SEQUENCE_TYPE} later"
        ))
    } else if key == SEQUENCE_TYPE && !can_be_added {
        Err("Doris cannot change or remove a table's sequence".into())
    } else if known_properties::is_fixed(key) && !can_be_added {
        Err("Doris takes it only when a table is created".into())
    } else if turns_row_store_off || (key == ROW_STORE_COLUMNS && value.is_empty()) {
        Err("Doris cannot turn a row store off, but it can list other columns".into())
    } else {
        why_unreported(key, live)
            .map_or(Ok(()), |why| Err(format!("it has no effect, since {why}")))
    }
}
