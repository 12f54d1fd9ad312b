//! The two ways in which Doris drops old partitions: dynamic partitions' `start`, by the calendar,
//! and `partition.retention_count`, by their number.

use std::collections::BTreeMap;

use jiff::{Span, Timestamp, civil::DateTime, tz::Offset};

use super::properties::{DYNAMIC_PREFIX, RETENTION_COUNT, START, is_dynamic, same_value};
use crate::schema::{Bounds, Definition, PartitionDefinition};

type Properties = BTreeMap<String, String>;

const UNIT: &str = "dynamic_partition.time_unit";

/// The values that keep every partition. They are needed because Doris cannot unset either
/// property.
pub const ENDLESS: [(&str, &str); 2] = [(START, "-2147483648"), (RETENTION_COUNT, "2147483647")];

/// Reads a property as a number. Java reads digits of any script, so Doris may accept a value that
/// cannot be read here, and such a value counts as the `worst`.
fn number(properties: &Properties, key: &str, worst: i64) -> Option<i64> {
    properties.get(key).map(|text| text.trim().parse().unwrap_or(worst))
}

/// Whether Doris's partition scheduler acts on the table. It does not while another cluster syncs
/// to the table.
pub fn is_scheduled(properties: &Properties) -> bool {
    properties.get("is_being_synced").is_none_or(|on| !on.eq_ignore_ascii_case("true"))
}

/// Returns the first period that is kept, counted from the present one, or `None` if all are kept.
fn start(properties: &Properties) -> Option<i64> {
    number(properties, START, i64::MAX).filter(|start| *start > i32::MIN.into())
}

fn kept_count(properties: &Properties) -> Option<i64> {
    number(properties, RETENTION_COUNT, 0).filter(|count| (0..i32::MAX.into()).contains(count))
}

/// Returns what is lost by setting the `given` properties, if anything.
pub fn loss(given: &Properties, live: &Properties) -> Option<String> {
    let after: Properties = live.clone().into_iter().chain(given.clone()).collect();
    let periods =
        |it: &Properties| if is_dynamic(it) && is_scheduled(it) { start(it) } else { None };
    let count = |it: &Properties| if is_scheduled(it) { kept_count(it) } else { None };
    let changes = |name: &&str| {
        let key = format!("{DYNAMIC_PREFIX}{name}");
        given
            .get(&key)
            .is_some_and(|new| live.get(&key).is_none_or(|old| !same_value(&key, old, new)))
    };
    let changes_periods =
        ["time_unit", "start_day_of_week", "start_day_of_month"].iter().any(changes);
    let moves_border =
        changes_periods || ["time_zone", "reserved_history_periods"].iter().any(changes);
    let unit = after.get(UNIT).map_or("day".into(), |unit| unit.to_lowercase());

    let by_calendar = periods(&after)
        .filter(|start| moves_border || periods(live).is_none_or(|old| *start > old))
        .map(|start| {
            format!(
                "Doris will drop every partition from before the last {} {unit}s",
                start.unsigned_abs()
            )
        });
    let by_count = count(&after)
        .filter(|new| count(live).is_none_or(|old| *new < old))
        .map(|count| format!("Doris will drop all but the newest {count} past partitions"));
    // Doris does not make a partition for a new period that overlaps an old partition.
    let gap = (changes_periods && is_dynamic(&after) && live.contains_key(UNIT)).then(|| {
        format!(
            "rows for the time between the last partition and the next whole {unit} will have no \
             partition"
        )
    });
    let losses: Vec<String> = [by_calendar, by_count, gap].into_iter().flatten().collect();
    (!losses.is_empty()).then(|| losses.join(", and "))
}

/// Returns what is lost by adding a partition, if the table may already have as many as it keeps.
pub fn loss_by_adding(table: &Definition) -> Option<String> {
    let count = kept_count(&table.properties)?;
    (i64::try_from(table.partitions.len()).is_ok_and(|present| present >= count))
        .then(|| format!("Doris keeps {count} past partitions, and drops the oldest for one more"))
}

/// Whether the table's retention may have dropped this partition by `now`.
pub fn has_expired(partition: &PartitionDefinition, table: &Definition, now: Timestamp) -> bool {
    // The frontend's time zone is not known, so this assumes UTC+14, which is furthest ahead.
    let now = Offset::constant(14).to_datetime(now);
    let Some(ended) = end(partition).filter(|end| *end <= now) else { return false };
    let newer = table.partitions.iter().filter_map(end).filter(|end| ended < *end && *end <= now);
    let is_outnumbered = |count| i64::try_from(newer.count()).is_ok_and(|newer| newer >= count);
    border(&table.properties, now).is_some_and(|border| ended <= border)
        || kept_count(&table.properties).is_some_and(is_outnumbered)
}

fn end(partition: &PartitionDefinition) -> Option<DateTime> {
    let Bounds::Range { to, .. } = &partition.bounds else { return None };
    to.first()?.parse().ok()
}

/// Returns a time within the oldest period that is kept.
fn border(properties: &Properties, now: DateTime) -> Option<DateTime> {
    let periods = start(properties)?;
    let span = Span::new();
    let back = match &*properties.get(UNIT)?.to_lowercase() {
        "hour" => span.try_hours(periods),
        "day" => span.try_days(periods),
        "week" => span.try_weeks(periods),
        "month" => span.try_months(periods),
        "year" => span.try_years(periods),
        _ => return None,
    };
    now.checked_add(back.ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(pairs: &str) -> Properties {
        let pair = |pair: &str| {
            pair.split_once('=').map(|(k, v)| (k.replace('~', DYNAMIC_PREFIX), v.to_owned()))
        };
        pairs.split(' ').filter_map(pair).collect()
    }

    #[test]
    fn whatever_starts_or_shortens_retention_or_leaves_a_gap_is_a_loss() {
        let week = "~enable=true ~start=-7 ~time_unit=DAY";
        let synced = &format!("{week} is_being_synced=true");
        for (live, given, is_loss) in [
            ("", "~enable=true ~time_unit=DAY", false),
            ("", "~enable=true ~start=-7", true),
            ("~enable=false ~start=-7", "~enable=true", true),
            (week, "~start=-30", false),
            (week, "~start=-2147483648", false),
            (week, "~start=-3", true),
            (week, "~time_unit=HOUR", true),
            (week, "~start_day_of_month=20", true),
            (week, "~start=-１", true),
            (week, "~enable=false", false),
            (week, "~end=9 ~time_unit=day", false),
            (synced, "is_being_synced=false", true),
            ("~enable=true ~time_unit=DAY", "~time_unit=MONTH", true),
            ("", "partition.retention_count=9", true),
            ("partition.retention_count=3", "partition.retention_count=9", false),
        ] {
            assert_eq!(loss(&of(given), &of(live)).is_some(), is_loss, "{live} + {given}");
        }
    }

    #[test]
    fn a_partition_expires_by_the_calendar_or_by_newer_ones() {
        let ending = |to: &str| PartitionDefinition {
            bounds: Bounds::Range { from: Vec::new(), to: vec![to.into()] },
            ..PartitionDefinition::default()
        };
        let partitions = ["2026-03-01", "2026-03-05 00:00:00", "2027-01-01"].map(ending).to_vec();
        for (properties, to, is_expired) in [
            ("", "2020-01-01", false),
            ("~start=-7 ~time_unit=DAY", "2026-03-03", true),
            ("~start=-7 ~time_unit=DAY", "20260303", true),
            ("~start=-7 ~time_unit=DAY", "2026-03-04", false),
            ("~start=-2147483648 ~time_unit=DAY", "2020-01-01", false),
            ("partition.retention_count=2", "2026-02-01", true),
            ("partition.retention_count=2", "2026-03-02", false),
        ] {
            let table = Definition {
                properties: of(properties),
                partitions: partitions.clone(),
                ..Definition::default()
            };
            let now = "2026-03-10T00:00:00Z".parse().unwrap();
            assert_eq!(has_expired(&ending(to), &table, now), is_expired, "{to}");
        }
    }
}
