//! How Fluss drops old partitions: by comparing each one's time, as text, with a border.

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::{
    names::{PARTITION_SEPARATOR, PRECREATED, makes_partitions},
    schedule::Naming,
};
use crate::{schema::Definition, status::text};

/// The property that says for how many past periods Fluss keeps partitions.
pub const KEPT: &str = "table.auto-partition.num-retention";
/// Fluss's default for [`KEPT`].
pub const KEPT_UNLESS_SET: &str = "7";
/// The value that keeps every partition. A negative one does too, but Fluss 1.0 then refuses a new
/// partition for any time that has begun. This one reaches back, in any unit, to a year of five
/// digits. Java writes that with a sign, so the border sorts before every name.
const FOR_EVER: &str = "200000000";
pub const ENDLESS: [(&str, &str); 1] = [(KEPT, FOR_EVER)];

/// Whether this value of [`KEPT`] keeps every partition.
pub fn is_endless(value: &str) -> bool {
    value.trim() == FOR_EVER || is_negative(value)
}

pub fn is_negative(value: &str) -> bool {
    value.trim().parse().is_ok_and(|count: i64| count < 0)
}

/// Makes a table that begins to make partitions, and names no retention, keep every partition. Fluss
/// would keep seven.
pub fn keep_all_by_default(wanted: &mut Definition, live: &Definition) {
    let applies = live.properties.get(KEPT).map_or(!makes_partitions(live), |it| is_endless(it));
    if applies && makes_partitions(wanted) {
        wanted.properties.entry(KEPT.into()).or_insert(FOR_EVER.into());
    }
}

/// Fluss makes no partitions ahead for several partition columns, and says so by itself only when
/// it creates the table.
pub fn precreate_none(wanted: &mut Definition, live: &Definition) {
    if live.partition_key.len() > 1 && makes_partitions(wanted) && !makes_partitions(live) {
        wanted.properties.entry(PRECREATED.into()).or_insert("0".into());
    }
}

/// Returns for how many past periods Fluss keeps partitions, or `None` if it drops none.
pub fn kept(table: &Definition) -> Option<u32> {
    let kept = table.properties.get(KEPT).map_or(KEPT_UNLESS_SET, |count| count.trim());
    kept.parse().ok().filter(|_| makes_partitions(table) && !is_endless(kept))
}

/// Names the partitions that Fluss drops if it keeps `count` periods. It goes by their times, and not
/// by their number.
pub fn dropped(table: &Definition, count: u32) -> String {
    let unit = table.properties.get("table.auto-partition.time-unit").map_or("day", String::as_str);
    let periods = text::count(count as usize, &unit.to_lowercase());
    format!("every partition from before the last {periods}")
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
