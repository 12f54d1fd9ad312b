//! How Fluss drops old partitions: by comparing each one's time, as text, with a border.

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::{
    names::{PARTITION_SEPARATOR, makes_partitions},
    schedule::Period,
};
use crate::schema::{Definition, Dialect};

/// The property that says how many past partitions Fluss keeps.
pub const KEPT: &str = "table.auto-partition.num-retention";
/// Fluss's default for [`KEPT`].
pub const KEPT_UNLESS_SET: &str = "7";
/// The value that keeps every partition.
pub const ENDLESS: [(&str, &str); 1] = [(KEPT, "-1")];

/// Makes a new table that names no retention keep every partition, where Fluss would keep seven.
pub fn keep_all_by_default(wanted: &mut Definition, live: &Definition, dialect: &dyn Dialect) {
    for (key, never) in ENDLESS {
        let applies = live.columns.is_empty() || dialect.has_property(live, key, never);
        if applies && makes_partitions(wanted) {
            wanted.properties.entry(key.into()).or_insert(never.into());
        }
    }
}

/// Whether the table's retention may have dropped the partition with that name by `now`.
pub fn has_expired(partition: &str, table: &Definition, now: Timestamp) -> bool {
    let key = table.properties.get("table.auto-partition.key");
    let place = table.partition_key.iter().position(|column| Some(column) == key).unwrap_or(0);
    let time = partition.split(PARTITION_SEPARATOR).nth(place);
    // The coordinator's time zone is not known, so this assumes UTC+14, which is furthest ahead.
    let border = border(table, Offset::constant(14).to_datetime(now));
    makes_partitions(table) && time.zip(border).is_some_and(|(time, border)| *time < *border)
}

/// Returns the time of the oldest partition that is kept, as it appears in a partition's name.
fn border(table: &Definition, now: DateTime) -> Option<String> {
    let kept = table.properties.get(KEPT).map_or(KEPT_UNLESS_SET, |count| count.trim());
    let kept = i64::from(kept.parse::<u32>().ok()?);
    Period::of(table)?.name(now, -kept)
}
