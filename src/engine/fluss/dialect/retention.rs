//! How Fluss drops old partitions: by comparing each one's time, as text, with a border.

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::{
    names::{PARTITION_SEPARATOR, PRECREATED, makes_partitions},
    schedule::Naming,
};
use crate::schema::{Definition, Dialect};

/// The property that says how many past partitions Fluss keeps.
pub const KEPT: &str = "table.auto-partition.num-retention";
/// Fluss's default for [`KEPT`].
pub const KEPT_UNLESS_SET: &str = "7";
/// The value that keeps every partition.
pub const ENDLESS: [(&str, &str); 1] = [(KEPT, "-1")];

/// Makes a table that begins to make partitions, and names no retention, keep every partition. Fluss
/// would keep seven.
pub fn keep_all_by_default(wanted: &mut Definition, live: &Definition, dialect: &dyn Dialect) {
    for (key, never) in ENDLESS {
        let is_new = !makes_partitions(live) && !live.properties.contains_key(key);
        let applies = is_new || dialect.has_property(live, key, never);
        if applies && makes_partitions(wanted) {
            wanted.properties.entry(key.into()).or_insert(never.into());
        }
    }
}

/// Fluss makes no partitions ahead for several partition columns, and says so by itself only when
/// it creates the table.
pub fn precreate_none(wanted: &mut Definition, live: &Definition) {
    if live.partition_key.len() > 1 && makes_partitions(wanted) && !makes_partitions(live) {
        wanted.properties.entry(PRECREATED.into()).or_insert("0".into());
    }
}

/// Returns how many past partitions Fluss keeps, or `None` if it drops none.
pub fn kept(table: &Definition) -> Option<u32> {
    let kept = table.properties.get(KEPT).map_or(KEPT_UNLESS_SET, |count| count.trim());
    kept.parse().ok().filter(|_| makes_partitions(table))
}

/// Whether the table's retention may have dropped the partition with that name by `now`.
pub fn has_expired(partition: &str, table: &Definition, now: Timestamp) -> bool {
    let key = table.properties.get("table.auto-partition.key");
    let place = table.partition_key.iter().position(|column| Some(column) == key).unwrap_or(0);
    let time = partition.split(PARTITION_SEPARATOR).nth(place);
    // The coordinator's time zone is not known, so this assumes UTC+14, which is furthest ahead.
    let border = border(table, Offset::constant(14).to_datetime(now));
    time.zip(border).is_some_and(|(time, border)| *time < *border)
}

/// Returns the time of the oldest partition that is kept, as it appears in a partition's name.
fn border(table: &Definition, now: DateTime) -> Option<String> {
    Naming::of(table)?.name(now, -i64::from(kept(table)?))
}
