//! How Fluss drops old partitions: by comparing each one's time, as text, with a border.

use jiff::{Span, Timestamp, civil::DateTime, tz::Offset};

use super::names::{PARTITION_SEPARATOR, makes_partitions};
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
    let span = Span::new();
    let unit = table.properties.get("table.auto-partition.time-unit");
    let (back, format) = match &*unit.map_or("day".into(), |unit| unit.trim().to_lowercase()) {
        "hour" => (span.try_hours(kept), "%Y%m%d%H"),
        "day" => (span.try_days(kept), "%Y%m%d"),
        "month" => (span.try_months(kept), "%Y%m"),
        "quarter" => (span.try_months(3 * kept), "%Y%q"),
        "year" => (span.try_years(kept), "%Y"),
        _ => return None,
    };
    Some(now.checked_sub(back.ok()?).ok()?.strftime(format).to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{engine::fluss::dialect::FlussDialect, plan::fixtures::created};

    fn table(auto: Value) -> Definition {
        let columns =
            json!([{"name": "region", "type": "STRING"}, {"name": "day", "type": "STRING"}]);
        let partitioning = json!({"columns": ["region", "day"], "auto": auto});
        created(&json!({"columns": columns, "partitioning": partitioning}), &FlussDialect)
            .definition
    }

    #[test]
    fn a_partition_expires_only_under_a_retention_that_was_asked_for() {
        let now = "2026-03-10T00:00:00Z".parse().unwrap();
        let expired = |auto, names: [&str; 2]| {
            let table = table(auto);
            names.map(|name| has_expired(name, &table, now))
        };
        let days = ["eu$20260306", "eu$20260307"];
        let quarters = ["eu$20253", "eu$20254"];
        assert_eq!(expired(json!({"column": "day", "retention": 3}), days), [true, false]);
        assert_eq!(
            expired(json!({"column": "day", "unit": "Quarter", "retention": 1}), quarters),
            [true, false]
        );
        assert_eq!(expired(json!({"column": "day"}), ["eu$20200101", "eu$20260307"]), [false; 2]);
    }
}
