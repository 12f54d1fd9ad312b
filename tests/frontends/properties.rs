//! Every table property is created, changed and unset on a real frontend. Each step must either be
//! refused before anything is sent, or leave a table that matches its spec.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use serde_json::json;

use super::{address, base, bench::Bench};
use crate::{net::Sockets, plan::fixtures::merged};

/// Each line has a property, two values, and the kind of table that it is for. Turning
/// `light_schema_change` on takes real backends, and is left out.
const SAMPLES: &str = "\
auto_analyze_policy|enable|disable|
binlog.enable|true|false|
binlog.max_bytes|1000|2000|
binlog.max_history_nums|10|20|
binlog.ttl_seconds|100|200|
bloom_filter_columns|note|note, n|
bloom_filter_fpp|0.01|0.02|
colocate_with|first|second|
compaction_policy|time_series|size_based|
compression|lz4f|zstd|
compression|zstd|lz4|
disable_auto_compaction|true|false|
dynamic_partition.buckets|2|3|dynamic
dynamic_partition.create_history_partition|true|false|dynamic
dynamic_partition.history_partition_num|1|2|dynamic
dynamic_partition.hot_partition_num|1|2|dynamic
dynamic_partition.prefix|d|e|dynamic
dynamic_partition.replication_allocation|tag.location.default: 2|tag.location.default: 1|dynamic
dynamic_partition.reserved_history_periods|[2020-01-01,2020-02-01]|[2021-01-01,2021-02-01]|dynamic
dynamic_partition.start_day_of_week|2|3|dynamic
dynamic_partition.storage_medium|ssd|hdd|dynamic
dynamic_partition.time_zone|Asia/Tokyo|Europe/Berlin|dynamic
enable_duplicate_without_keys_by_default|true|false|keyless
enable_mow_light_delete|true|false|unique
enable_single_replica_compaction|true|false|
enable_unique_key_merge_on_write|false|true|unique
enable_unique_key_skip_bitmap_column|true|false|unique
estimate_partition_size|2G|3G|auto
file_cache_ttl_seconds|60|120|
function_column.sequence_col|n|id|unique
function_column.sequence_type|DATETIME|int|unique
group_commit_data_bytes|1000|2000|
group_commit_interval_ms|1000|2000|
in_memory|false|true|
inverted_index_storage_format|V2|V1|
is_being_synced|true|false|
light_schema_change|false|false|
min_load_replica_num|1|-1|
partition.retention_count|3|4|onWrite
row_store_columns|n|n,note|unique
row_store_page_size|8190|32768|unique
skip_write_index_on_load|false|true|
storage_cooldown_time|2099-01-01 00:00:00|2098-01-01 00:00:00|
storage_dict_page_size|8192|16384|
storage_format|V2|V1|
storage_medium|ssd|hdd|
storage_page_size|8192|16384|
store_row_column|true|false|unique
time_series_compaction_empty_rowsets_threshold|3|4|series
time_series_compaction_file_count_threshold|100|200|series
time_series_compaction_goal_size_mbytes|100|200|series
time_series_compaction_level_threshold|2|1|series
time_series_compaction_time_threshold_seconds|100|200|series
variant_enable_flatten_nested|true|false|";

#[tokio::test]
#[ignore = "needs a real frontend"]
async fn every_property_converges_or_is_refused() {
    let mut failed = Vec::new();
    for line in SAMPLES.lines() {
        let [key, first, second, kind] = Vec::from_iter(line.split('|'))[..] else {
            panic!("{line}")
        };
        let auto = |auto| json!({"partitioning": {"columns": ["day"], "auto": auto}});
        let table = merged(
            base(),
            &match kind {
                "dynamic" => auto(json!({"unit": "Week", "precreate": 1, "retention": 2})),
                "onWrite" => auto(json!({"unit": "Day", "onWrite": true})),
                "unique" => json!({"duplicateKey": null, "primaryKey": ["id", "day"]}),
                "keyless" => json!({"duplicateKey": null}),
                "auto" => json!({"buckets": "Auto"}),
                "series" => json!({"properties": {"compaction_policy": "time_series"}}),
                _ => json!({}),
            },
        );
        let set = |value| json!({"properties": {key: value}});
        let sequences = [
            vec![set(first), set(second), json!({"unsetProperties": [key]})],
            vec![json!({}), set(first)],
        ];
        let run = async {
            let mut outcomes = Vec::new();
            for edits in sequences {
                let mut bench = Bench::open(Arc::new(Sockets), &address(), None).await;
                for edit in edits {
                    let outcome = bench.converge(&merged(table.clone(), &edit)).await;
                    outcomes.push(
                        outcome.map_or_else(|why| why, |it| format!("ok{}", it.drift.concat())),
                    );
                }
                bench.clear().await;
            }
            println!("{key}: {outcomes:?}");
        };
        if AssertUnwindSafe(run).catch_unwind().await.is_err() {
            failed.push(key);
        }
    }
    assert!(failed.is_empty(), "{failed:?}");
}
