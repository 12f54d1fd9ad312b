//! When Fluss is meant to make a table's partitions, and to copy its rows to the lake.

use std::{collections::BTreeSet, time::Duration};

use jiff::{
    Span, Timestamp,
    civil::DateTime,
    tz::{Offset, TimeZone},
};

use super::names::{IN_LAKE, TIME_FORMAT, makes_partitions};
use crate::{clock, schema::Definition};

/// The period that one automatic partition covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Period {
    Hour,
    Day,
    Month,
    Quarter,
    Year,
}

/// How a table's automatic partitions are named.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Naming {
    period: Period,
    /// The table's time format, in the terms of `strftime`.
    format: String,
}

/// The rule by which Fluss makes a table's partitions ahead of their time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PartitionSchedule {
    pub column: String,
    naming: Naming,
    time_zone: Option<String>,
    /// How many partitions Fluss keeps ready, counted from the present one.
    ready: u16,
}

impl Naming {
    /// Returns `None` if the table has a unit or a time format that is not understood here.
    pub fn of(table: &Definition) -> Option<Self> {
        let period = Period::of(table)?;
        let format = table.properties.get(TIME_FORMAT).map_or(period.pattern(), String::as_str);
        Some(Self { period, format: strftime_format(format)? })
    }

    /// Returns the name of the partition that lies `periods` after the one for `time`.
    pub fn name(&self, time: DateTime, periods: i64) -> Option<String> {
        let span = Span::new();
        let span = match self.period {
            Period::Hour => span.try_hours(periods),
            Period::Day => span.try_days(periods),
            Period::Month => span.try_months(periods),
            Period::Quarter => span.try_months(3 * periods),
            Period::Year => span.try_years(periods),
        };
        Some(time.checked_add(span.ok()?).ok()?.strftime(&self.format).to_string())
    }
}

/// Translates one of Java's patterns, as far as Fluss takes them for the names of partitions.
fn strftime_format(mut pattern: &str) -> Option<String> {
    const FIELDS: [(&str, &str); 9] = [
        ("yyyy", "%Y"),
        ("uuuu", "%Y"),
        ("QQ", "0%q"),
        ("Q", "%q"),
        ("MM", "%m"),
        ("dd", "%d"),
        ("HH", "%H"),
        ("-", "-"),
        ("_", "_"),
    ];
    let mut format = String::new();
    while !pattern.is_empty() {
        let (text, rest) = match pattern.strip_prefix('\'') {
            Some(quoted) => quoted.split_once('\'').filter(|(text, _)| !text.contains('%'))?,
            None => {
                FIELDS.iter().find_map(|(java, ours)| Some((*ours, pattern.strip_prefix(java)?)))?
            }
        };
        format += text;
        pattern = rest;
    }
    Some(format)
}

impl Period {
    fn of(table: &Definition) -> Option<Self> {
        let unit = table.properties.get("table.auto-partition.time-unit");
        Some(match &*unit.map_or("day".into(), |unit| unit.trim().to_lowercase()) {
            "hour" => Self::Hour,
            "day" => Self::Day,
            "month" => Self::Month,
            "quarter" => Self::Quarter,
            "year" => Self::Year,
            _ => return None,
        })
    }

    fn pattern(self) -> &'static str {
        match self {
            Self::Hour => "yyyyMMddHH",
            Self::Day => "yyyyMMdd",
            Self::Month => "yyyyMM",
            Self::Quarter => "yyyyQ",
            Self::Year => "yyyy",
        }
    }

    fn longest(self) -> Duration {
        Duration::from_hours(match self {
            Self::Hour => 1,
            Self::Day => 25,
            Self::Month => 31 * 24,
            Self::Quarter => 92 * 24,
            Self::Year => 366 * 24,
        })
    }
}

impl PartitionSchedule {
    /// Returns `None` unless Fluss makes this table's partitions ahead. It never does that for a
    /// table with several partition columns.
    pub fn of(table: &Definition) -> Option<Self> {
        let [column] = &table.partition_key[..] else { return None };
        let property = |key: &str| table.properties.get(key).map(|value| value.trim());
        let ready = property("table.auto-partition.num-precreate").unwrap_or("2").parse().ok()?;
        (makes_partitions(table) && ready > 0).then_some(Self {
            column: column.clone(),
            naming: Naming::of(table)?,
            time_zone: property("table.auto-partition.time-zone").map(String::from),
            ready,
        })
    }

    /// Returns the name of the partition for `now`. Without a time zone of its own, the table has
    /// the coordinator's, which no call reveals. This then assumes UTC.
    pub fn current(&self, now: Timestamp) -> Option<String> {
        self.naming.name(self.zone().unwrap_or(TimeZone::UTC).to_datetime(now), 0)
    }

    /// Whether [`Self::current`] is the partition that rows need now or within the day, in whichever
    /// time zone the coordinator is.
    pub fn is_current_certain(&self) -> bool {
        self.zone().is_some() || self.naming.period != Period::Hour
    }

    /// Whether the table has no time zone of its own, and `names` are those that a coordinator in
    /// some time zone would have made by `now`.
    pub fn fits_another_zone(&self, names: &BTreeSet<&str>, now: Timestamp) -> bool {
        // Fluss makes the partition for a coming day up to 23 hours late.
        let may_be_late = self.naming.period == Period::Day && self.ready > 1;
        let is_complete = |hours: i64| {
            let local = Offset::UTC.to_datetime(now).saturating_add(Span::new().hours(hours));
            let has = |ahead| self.naming.name(local, ahead).is_some_and(|it| names.contains(&*it));
            (0..self.ready.into()).all(has)
        };
        self.zone().is_none() && (if may_be_late { -35 } else { -12 }..=14).any(is_complete)
    }

    /// Whether a coordinator that is at work can have made its last partition that long ago. It
    /// makes one in each period, and looks every ten minutes.
    pub fn is_recent(&self, age: Duration) -> bool {
        age < self.naming.period.longest() + Duration::from_mins(20)
    }

    fn zone(&self) -> Option<TimeZone> {
        time_zone(self.time_zone.as_deref()?)
    }
}

/// Finds a time zone by its name, or by an offset such as `GMT+08:00`. Fluss takes most other text,
/// `UTC+08:00` and `+08:00` too, for UTC. It guesses at abbreviations, so that `CST` is Chicago's.
pub fn time_zone(name: &str) -> Option<TimeZone> {
    clock::named_zone(name).or_else(|| clock::offset_zone(name.strip_prefix("GMT")?))
}

/// Returns how far the lake may lag behind the table, or `None` if the table has no copy there.
pub fn lake_freshness(table: &Definition) -> Option<Duration> {
    table.properties.get(IN_LAKE).filter(|on| on.eq_ignore_ascii_case("true"))?;
    freshness(table)
}

/// Returns the time between two rounds of tiering, whether or not that is on.
pub fn freshness(table: &Definition) -> Option<Duration> {
    let freshness = table.properties.get("table.datalake.freshness").map_or("3min", String::as_str);
    Some(Duration::from_nanos(nanoseconds(freshness)?.try_into().ok()?))
}

/// Parses a duration as Fluss does: a whole number and one unit, which defaults to milliseconds.
pub fn nanoseconds(duration: &str) -> Option<u128> {
    const SECOND: u128 = 1_000_000_000;
    let duration = duration.trim().to_lowercase();
    let unit = duration.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: u128 = duration.strip_suffix(unit)?.parse().ok()?;
    count.checked_mul(match unit.trim() {
        "d" | "day" | "days" => 86_400 * SECOND,
        "h" | "hour" | "hours" => 3600 * SECOND,
        "m" | "min" | "minute" | "minutes" => 60 * SECOND,
        "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => SECOND / 1000,
        "µs" | "micro" | "micros" | "microsecond" | "microseconds" => 1000,
        "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => 1,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: &str = "2026-03-10T00:30:00Z";

    fn schedule(unit: &str, zone: Option<&str>) -> PartitionSchedule {
        let given = [("enabled", Some("true")), ("time-unit", Some(unit)), ("time-zone", zone)];
        let property = |(key, value): (&str, Option<&str>)| {
            Some((format!("table.auto-partition.{key}"), value?.to_owned()))
        };
        let properties = given.into_iter().filter_map(property).collect();
        let table =
            Definition { partition_key: vec!["dt".into()], properties, ..Definition::default() };
        PartitionSchedule::of(&table).unwrap()
    }

    #[test]
    fn the_current_partition_follows_the_tables_time_zone() {
        for (unit, zone, name) in [
            ("DAY", None, "20260310"),
            ("day", Some("America/Los_Angeles"), "20260309"),
            ("HOUR", Some("Asia/Shanghai"), "2026031008"),
            ("HOUR", Some("GMT+05:30"), "2026031006"),
            ("HOUR", Some("GMT+8"), "2026031008"),
            ("HOUR", Some("GMT-0130"), "2026030923"),
            ("QUARTER", Some("UTC"), "20261"),
        ] {
            assert_eq!(schedule(unit, zone).current(NOW.parse().unwrap()).unwrap(), name);
        }
    }

    #[test]
    fn a_time_format_names_the_partitions_unless_it_is_not_understood() {
        let name = |pattern| {
            Some(NOW.parse::<Timestamp>().unwrap().strftime(&strftime_format(pattern)?).to_string())
        };
        assert_eq!(name("yyyy-MM-dd").unwrap(), "2026-03-10");
        assert_eq!(name("'y'yyyy_'Q'Q").unwrap(), "y2026_Q1");
        assert_eq!([name("yy"), name("yyyy'%'"), name("yyyy'x")], [None, None, None]);
    }

    #[test]
    fn a_time_zone_that_fluss_does_not_know_counts_as_none() {
        for zone in ["UTC+08:00", "+08:00", "asia/shanghai", "EST5", "GMT+", "GMT+é8", "CST"] {
            let schedule = schedule("HOUR", Some(zone));
            assert_eq!(schedule.current(NOW.parse().unwrap()).unwrap(), "2026031000", "{zone}");
            assert!(!schedule.is_current_certain(), "{zone}");
        }
    }

    #[test]
    fn only_a_table_without_a_time_zone_may_be_on_another_clock() {
        let fits = |unit, zone, names: &[&str]| {
            schedule(unit, zone)
                .fits_another_zone(&names.iter().copied().collect(), NOW.parse().unwrap())
        };
        assert!(fits("HOUR", None, &["2026031008", "2026031009"]));
        assert!(fits("DAY", None, &["20260308", "20260309"]));
        assert!(!fits("DAY", Some("UTC"), &["20260308", "20260309"]));
        assert!(!fits("DAY", None, &["20260309", "20260311"]));
        assert!(!fits("DAY", None, &["20260306", "20260307"]));
    }
}
