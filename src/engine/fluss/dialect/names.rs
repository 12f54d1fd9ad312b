//! The names of properties, and the other fixed text, that Fluss's dialect and client share.

use crate::schema::Definition;

/// Properties with this prefix are Fluss's own. It stores the others without reading them.
pub const STORAGE_PREFIX: &str = "table.";
pub const REPLICATION_FACTOR: &str = "table.replication.factor";
pub const AUTO_PARTITIONING: &str = "table.auto-partition.enabled";
pub const IN_LAKE: &str = "table.datalake.enabled";
/// Fluss gives a table this property if the cluster has a lake when the table is created.
pub const LAKE_FORMAT: &str = "table.datalake.format";
pub const KEEPS_HISTORY: &str = "table.datalake.historical-partition.enabled";
/// Fluss keeps a partition of this name while [`KEEPS_HISTORY`] is on.
pub const HISTORICAL_PARTITION: &str = "__historical__";
pub const TTL: &str = "table.log.ttl";
pub const TIME_FORMAT: &str = "table.auto-partition.time-format";
pub const PRECREATED: &str = "table.auto-partition.num-precreate";
/// From 1.0, Fluss turns this on for each new table with a primary key.
pub const STANDBY: &str = "table.kv.standby-replica.enabled";
pub const MERGE_ENGINE: &str = "table.merge-engine";

/// The custom property that holds the owner marker.
pub const MARKER_KEY: &str = "tablekeeper.dev/owner";

/// The text that joins a partition's values into its name.
pub const PARTITION_SEPARATOR: &str = "$";

/// Whether Fluss itself makes the table's partitions.
pub fn makes_partitions(table: &Definition) -> bool {
    table.properties.get(AUTO_PARTITIONING).is_some_and(|on| on.eq_ignore_ascii_case("true"))
}

/// Whether the table's rows are copied to a lake.
pub fn is_in_lake(table: &Definition) -> bool {
    table.properties.get(IN_LAKE).is_some_and(|on| on.eq_ignore_ascii_case("true"))
}
