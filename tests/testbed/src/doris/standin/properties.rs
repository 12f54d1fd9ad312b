//! Models table properties: which exist, which can be set later, and how they read back.

use super::{
    Outcome,
    cluster::Site,
    dynamic, require,
    sql::Properties,
    table::{Model, Table},
};

const RETENTION: &str = "partition.retention_count";
const MERGE_ON_WRITE: &str = "enable_unique_key_merge_on_write";

#[derive(PartialEq)]
enum Life {
    Fixed,
    Settable,
}
use Life::{Fixed, Settable};

/// The properties in the order shown, with their defaults. One that is empty is not shown.
const KNOWN: [(&str, &str, Life); 25] = [
    ("min_load_replica_num", "-1", Settable),
    ("bloom_filter_columns", "", Fixed),
    ("is_being_synced", "false", Settable),
    ("colocate_with", "", Settable),
    (RETENTION, "", Settable),
    ("storage_medium", "hdd", Settable),
    ("storage_format", "V2", Fixed),
    ("inverted_index_storage_format", "V3", Fixed),
    ("compression", "ZSTD", Fixed),
    (MERGE_ON_WRITE, "true", Fixed),
    ("light_schema_change", "true", Settable),
    ("function_column.sequence_col", "", Fixed),
    ("store_row_column", "false", Fixed),
    ("row_store_page_size", "16384", Fixed),
    ("compaction_policy", "size_based", Settable),
    ("time_series_compaction_goal_size_mbytes", "1024", Settable),
    ("time_series_compaction_file_count_threshold", "2000", Settable),
    ("time_series_compaction_time_threshold_seconds", "3600", Settable),
    ("time_series_compaction_empty_rowsets_threshold", "5", Settable),
    ("time_series_compaction_level_threshold", "1", Settable),
    ("disable_auto_compaction", "false", Settable),
    ("enable_single_replica_compaction", "false", Settable),
    ("group_commit_interval_ms", "10000", Settable),
    ("group_commit_data_bytes", "134217728", Settable),
    ("enable_mow_light_delete", "false", Settable),
];

pub fn allocation(replicas: usize) -> String {
    format!("tag.location.default: {replicas}")
}

/// The number of replicas, if this is one of the two properties that give it.
pub fn replication(key: &str, value: &str) -> Option<Outcome<usize>> {
    let count = match (key, value.split_once(':')) {
        ("replication_num", _) => value,
        ("replication_allocation", Some((tag, count))) if tag.trim() == "tag.location.default" => {
            count
        }
        ("replication_allocation", _) => return Some(Err(no_backend_for(value))),
        _ => return None,
    };
    let count = count.trim().parse().ok().filter(|count| (1..=32767).contains(count));
    Some(count.ok_or("Replication num should between 1 and 32767".into()))
}

fn no_backend_for(wish: &str) -> String {
    format!(
        "Failed to find enough backend, please check the replication num,replication tag and \
         storage medium and avail capacity of backends or maybe all be on same host. {wish}"
    )
}

impl Table {
    fn property(&self, key: &str) -> &str {
        let default = KNOWN.iter().find(|known| known.0 == key).map_or("", |known| known.1);
        self.properties.get(key).map_or(default, String::as_str)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.property(key) == "true"
    }

    /// Takes the properties of CREATE TABLE.
    pub fn adopt(&mut self, properties: &Properties) -> Outcome {
        let mut dynamic = Properties::new();
        let mut unknown = Vec::new();
        for (key, value) in properties {
            if let Some(count) = replication(key, value) {
                self.replication = count?;
            } else if key == "bloom_filter_columns" {
                self.schema.bloom_filter = self.bloom_filter(value)?;
            } else if key.starts_with(dynamic::PREFIX) {
                dynamic.insert(key.clone(), value.clone());
            } else if KNOWN.iter().any(|known| known.0 == key) {
                self.store(key, value)?;
            } else if !key.starts_with("binlog.") {
                unknown.push(format!("{key}={value}"));
            }
        }
        require!(unknown.is_empty(), "Unknown properties: {{{}}}", unknown.join(", "));
        if !dynamic.is_empty() {
            self.check_first_dynamic_settings(&dynamic)?;
            self.set_dynamic(&dynamic)?;
        }
        Ok(())
    }

    /// Runs ALTER TABLE SET.
    pub fn set(&mut self, database: &str, properties: &Properties, site: &Site) -> Outcome {
        let all_start = |prefix| properties.keys().all(|key| key.starts_with(prefix));
        require!(!all_start("binlog."), "Binlog feature is not enabled");
        if all_start(dynamic::PREFIX) {
            require!(
                self.has_dynamic_settings()
                    || self.check_first_dynamic_settings(properties).is_ok(),
                "Table {database}.{} is not a dynamic partition table. Use command `HELP ALTER \
                 TABLE` to see how to change a normal table to a dynamic partition table.",
                self.name
            );
            self.dynamic_changed = Some(site.now);
            return self.set_dynamic(properties);
        }
        require!(
            properties.len() == 1,
            "Can only set one table property(without dynamic partition && binlog) at a time"
        );
        properties.iter().try_for_each(|(key, value)| self.set_one(key, value, site))
    }

    fn set_one(&mut self, key: &str, value: &str, site: &Site) -> Outcome {
        if let Some(count) = key.strip_prefix("default.").and_then(|key| replication(key, value)) {
            self.replication = count?;
        } else if let Some(count) = replication(key, value) {
            require!(
                self.partitioning.is_none(),
                "This is a partitioned table, you should specify partitions with MODIFY PARTITION \
                 clause. If you want to set default replication number, please use \
                 'default.replication_num' instead of 'replication_num' to escape misleading."
            );
            self.replication = site.place(count?)?.len();
            self.partitions[0].replication = self.replication;
            self.partitions[0].changed = site.now;
        } else {
            require!(key != MERGE_ON_WRITE, "Can not change UNIQUE KEY to Merge-On-Write mode");
            let is_settable = KNOWN.iter().any(|known| known.0 == key && known.2 == Settable);
            require!(is_settable, "Unknown table property: [{key}]");
            self.store(key, value)?;
        }
        Ok(())
    }

    fn store(&mut self, key: &str, value: &str) -> Outcome {
        let mut stored = value.to_owned();
        match key {
            "compression" => {
                stored.make_ascii_uppercase();
                let kinds = ["NO_COMPRESSION", "LZ4", "LZ4F", "LZ4HC", "ZLIB", "ZSTD", "SNAPPY"];
                require!(kinds.contains(&stored.as_str()), "unknown compression type: {value}");
            }
            "storage_medium" if !value.eq_ignore_ascii_case("hdd") => {
                return Err(no_backend_for(value));
            }
            RETENTION => {
                require!(
                    self.partitioning.as_ref().is_some_and(|by| by.is_auto && !by.is_list),
                    "Only AUTO RANGE PARTITION table could set {RETENTION}"
                );
            }
            _ if ["true", "false", "hdd"].contains(&self.property(key)) => {
                stored.make_ascii_lowercase();
            }
            _ => {}
        }
        self.properties.insert(key.into(), stored);
        Ok(())
    }

    /// Returns the properties as SHOW CREATE TABLE lists them.
    pub fn shown_properties(&self) -> Vec<(String, String)> {
        let mut shown = vec![("replication_allocation".into(), allocation(self.replication))];
        for (key, default, _) in KNOWN {
            let value = match key {
                "bloom_filter_columns" => {
                    Vec::from_iter(self.schema.bloom_filter.clone()).join(", ")
                }
                _ => self.property(key).into(),
            };
            let is_shown = match key {
                "compression" => value != default,
                MERGE_ON_WRITE => self.model == Model::Unique,
                "enable_mow_light_delete" => self.merges_on_write(),
                "light_schema_change" => self.is_on(key),
                "store_row_column" | "row_store_page_size" => self.is_on("store_row_column"),
                _ if key == "compaction_policy" || key.starts_with("time_series") => {
                    self.property("compaction_policy") == "time_series"
                }
                _ => !value.is_empty(),
            };
            if key == RETENTION {
                shown.extend(self.shown_dynamic_settings());
            }
            shown.extend(is_shown.then(|| (key.into(), value)));
        }
        shown
    }
}
