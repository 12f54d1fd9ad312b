//! The table properties that Doris has: what each takes, its default, and whether it can change.

use crate::status::text;

pub const COMPRESSIONS: [&str; 8] =
    ["default_compression", "lz4", "lz4f", "lz4hc", "no_compression", "snappy", "zlib", "zstd"];
pub const INDEX_FORMATS: [&str; 4] = ["default", "v1", "v2", "v3"];

#[derive(Clone, Copy)]
enum Takes {
    Boolean,
    Number,
    OneOf(&'static [&'static str]),
    Text,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Fixed,
    Settable,
}

use Life::{Fixed, Settable};
use Takes::{Boolean, Number, OneOf, Text};

const MEDIUM: Takes = OneOf(&["hdd", "ssd"]);

/// The default is the value of a property that SHOW CREATE TABLE leaves out, or that is unset.
#[rustfmt::skip]
const KNOWN: &[(&str, Takes, Life, Option<&str>)] = &[
    ("binlog.enable", Boolean, Settable, Some("false")),
    ("binlog.max_bytes", Number, Settable, Some("9223372036854775807")),
    ("binlog.max_history_nums", Number, Settable, Some("9223372036854775807")),
    ("binlog.ttl_seconds", Number, Settable, Some("86400")),
    ("bloom_filter_columns", Text, Settable, Some("")),
    ("colocate_with", Text, Settable, Some("")),
    ("compaction_policy", OneOf(&["size_based", "time_series"]), Settable, Some("size_based")),
    ("compression", OneOf(&COMPRESSIONS), Fixed, None),
    ("disable_auto_compaction", Boolean, Settable, Some("false")),
    ("dynamic_partition.buckets", Number, Settable, None),
    ("dynamic_partition.create_history_partition", Boolean, Settable, Some("false")),
    ("dynamic_partition.enable", Boolean, Settable, Some("false")),
    ("dynamic_partition.end", Number, Settable, None),
    ("dynamic_partition.history_partition_num", Number, Settable, Some("-1")),
    ("dynamic_partition.hot_partition_num", Number, Settable, Some("0")),
    ("dynamic_partition.prefix", Text, Settable, None),
    ("dynamic_partition.replication_allocation", Text, Settable, None),
    ("dynamic_partition.reserved_history_periods", Text, Settable, Some("NULL")),
    ("dynamic_partition.start", Number, Settable, Some("-2147483648")),
    ("dynamic_partition.start_day_of_month", Number, Settable, Some("1")),
    ("dynamic_partition.start_day_of_week", Number, Settable, Some("1")),
    ("dynamic_partition.storage_medium", MEDIUM, Settable, Some("hdd")),
    ("dynamic_partition.storage_policy", Text, Settable, Some("")),
    ("dynamic_partition.time_unit", OneOf(&["hour", "day", "week", "month", "year"]), Settable, None),
    ("dynamic_partition.time_zone", Text, Settable, None),
    ("enable_duplicate_without_keys_by_default", Boolean, Fixed, Some("false")),
    ("enable_mow_light_delete", Boolean, Settable, Some("false")),
    ("enable_single_replica_compaction", Boolean, Settable, Some("false")),
    ("enable_unique_key_merge_on_write", Boolean, Fixed, None),
    ("enable_unique_key_skip_bitmap_column", Boolean, Fixed, Some("false")),
    ("estimate_partition_size", Text, Fixed, Some("")),
    ("file_cache_ttl_seconds", Number, Settable, Some("0")),
    ("function_column.sequence_col", Text, Fixed, None),
    ("function_column.sequence_type", Text, Fixed, None),
    ("group_commit_data_bytes", Number, Settable, Some("134217728")),
    ("group_commit_interval_ms", Number, Settable, Some("10000")),
    ("in_memory", OneOf(&["false"]), Settable, Some("false")),
    ("inverted_index_storage_format", OneOf(&INDEX_FORMATS), Fixed, None),
    ("is_being_synced", Boolean, Settable, Some("false")),
    ("light_schema_change", Boolean, Fixed, Some("false")),
    ("min_load_replica_num", Number, Settable, Some("-1")),
    ("partition.retention_count", Number, Settable, Some("2147483647")),
    ("replication_allocation", Text, Settable, None),
    ("replication_num", Number, Settable, None),
    ("row_store_columns", Text, Settable, Some("")),
    ("row_store_page_size", Number, Fixed, Some("16384")),
    ("skip_write_index_on_load", OneOf(&["false"]), Settable, Some("false")),
    ("storage_dict_page_size", Number, Fixed, Some("262144")),
    ("storage_format", Text, Fixed, None),
    ("storage_medium", MEDIUM, Settable, Some("hdd")),
    ("storage_page_size", Number, Fixed, Some("65536")),
    ("storage_policy", Text, Settable, Some("")),
    ("storage_vault_id", Text, Fixed, None),
    ("storage_vault_name", Text, Fixed, None),
    ("store_row_column", Boolean, Settable, Some("false")),
    ("time_series_compaction_empty_rowsets_threshold", Number, Settable, Some("5")),
    ("time_series_compaction_file_count_threshold", Number, Settable, None),
    ("time_series_compaction_goal_size_mbytes", Number, Settable, Some("1024")),
    ("time_series_compaction_level_threshold", Number, Settable, Some("1")),
    ("time_series_compaction_time_threshold_seconds", Number, Settable, Some("3600")),
    ("variant_enable_flatten_nested", Boolean, Fixed, Some("false")),
];

fn find(key: &str) -> Option<&'static (&'static str, Takes, Life, Option<&'static str>)> {
    KNOWN.iter().find(|(known, ..)| *known == key)
}

pub fn default_value(key: &str) -> Option<&'static str> {
    find(key).and_then(|(.., default)| *default)
}

pub fn is_fixed(key: &str) -> bool {
    key.starts_with("sequence_mapping.") || find(key).is_some_and(|(_, _, life, _)| *life == Fixed)
}

/// Checks a property that is about to be set. A later release may have more properties, so an
/// unknown one is refused only if it looks like a slip.
pub fn check(key: &str, value: &str) -> Result<(), String> {
    let Some((_, takes, ..)) = find(key) else {
        let nearest = text::nearest(key, KNOWN.iter().map(|(known, ..)| *known));
        return match nearest.filter(|known| strsim::damerau_levenshtein(known, key) <= 2) {
            Some(known) => Err(format!("Doris has no such property; did you mean {known}?")),
            None => Ok(()),
        };
    };
    let is_one_of = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value));
    let wanted = match takes {
        Boolean if !is_one_of(&["true", "false"]) => "true or false".into(),
        Number if value.parse::<i64>().is_err() => "a whole number".into(),
        OneOf(words) if !is_one_of(words) => format!("one of {}", words.join(", ")),
        _ => return Ok(()),
    };
    Err(format!("{value:?} must be {wanted}"))
}
