//! Works out whether a table with dynamic partitions has the partition for a given moment, and
//! which statements add it.

use jiff::{
    Span, Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};

use super::{
    properties::{DYNAMIC_PREFIX, is_dynamic},
    quote,
    quote::Quoted,
    retention::is_scheduled,
};
use crate::{
    clock,
    schema::{Bounds, Buckets, Definition, TablePath},
};

/// Whether the rows of one moment have a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// The scheduler does not make this table's partitions, or their column is of a type that is
    /// not known here.
    NotScheduled,
    /// The rows have a partition, and so do all later ones before this time.
    Until(Timestamp),
    Missing(Gap),
}

/// The part of the present period that no partition covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub from: String,
    pub to: String,
    /// A name for the new partition that the table does not use.
    name: String,
    /// The clause that gives the new partition the buckets of a dynamic one, if the table's own
    /// differ.
    distribution: String,
}

/// How the partition column writes a time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Notation {
    Date,
    DateTime,
    /// A day as a number, such as 20260301.
    Number,
}

/// A value of the partition column as a number that sorts as the value does, such as
/// 20260301093000. A bound need not be a real time: a number such as 99999999 is allowed.
type Position = i128;

/// Finds a time zone by a name that Doris prints. Doris takes `CST` to be China's.
pub fn time_zone(name: &str) -> Option<TimeZone> {
    let offset = name.strip_prefix("UTC").or(name.strip_prefix("GMT")).unwrap_or(name);
    clock::named_zone(if name == "CST" { "Asia/Shanghai" } else { name })
        .or_else(|| clock::offset_zone(offset))
}

/// Judges a table whose partition column has the type `column_type`. The error says which setting
/// cannot be read.
pub fn coverage(table: &Definition, column_type: &str, now: Timestamp) -> Result<Coverage, String> {
    let has_scheduler = is_dynamic(&table.properties) && is_scheduled(&table.properties);
    // With AUTO PARTITION, a row makes its own partition.
    let needs_scheduler = has_scheduler && !table.partition_scheme.on_write;
    let Some(notation) = Notation::of(column_type).filter(|_| needs_scheduler) else {
        return Ok(Coverage::NotScheduled);
    };
    let zone = setting(table, "time_zone");
    let zone = time_zone(zone).ok_or_else(|| format!("the time zone {zone:?} is not known"))?;
    let local = zone.to_datetime(now);
    let unreadable = || "the period of the dynamic partitions cannot be read".to_owned();
    let (start, end, name_format) = period(table, local).ok_or_else(unreadable)?;

    let place = |time| notation.position(&notation.write(time)).ok_or_else(unreadable);
    let present = place(local)?;
    let mut from = (place(start)?, notation.write(start));
    let mut to = (place(end)?, notation.write(end));
    for partition in &table.partitions {
        let Bounds::Range { from: low, to: high } = &partition.bounds else { continue };
        let bound = |values: &[String], endless: Position| match values.first() {
            None => Ok((endless, String::new())),
            Some(text) => notation
                .position(text)
                .map(|position| (position, text.clone()))
                .ok_or_else(|| format!("the bound {text:?} cannot be read")),
        };
        let (low, high) = (bound(low, Position::MIN)?, bound(high, Position::MAX)?);
        if high.0 <= present {
            from = from.max(high);
        } else if present < low.0 {
            to = to.min(low);
        } else {
            let last = if high.0 < place(end)? { high.1.parse().unwrap_or(local) } else { end };
            return Ok(Coverage::Until(zone.to_timestamp(last).unwrap_or(now)));
        }
    }
    let name = format!("{}{}", setting(table, "prefix"), start.strftime(name_format));
    let name = unused_name(table, name);
    Ok(Coverage::Missing(Gap { from: from.1, to: to.1, name, distribution: distribution(table)? }))
}

impl Gap {
    /// Returns the statements that add the partition. Doris takes none by hand while dynamic
    /// partitions are on.
    pub fn statements(&self, path: &TablePath) -> Quoted {
        let alter = format!("ALTER TABLE {}", quote::table(path)?);
        let switch = |on: bool| format!(r#"{alter} SET ("{DYNAMIC_PREFIX}enable" = "{on}");"#);
        Ok(format!(
            "{} {alter} ADD PARTITION {} VALUES [({}), ({})){}; {}",
            switch(false),
            quote::name(&self.name)?,
            quote::value(&self.from)?,
            quote::value(&self.to)?,
            self.distribution,
            switch(true)
        ))
    }
}

impl Notation {
    fn of(column_type: &str) -> Option<Self> {
        match column_type.to_lowercase().split('(').next()? {
            "date" | "datev2" => Some(Self::Date),
            "datetime" | "datetimev2" => Some(Self::DateTime),
            "int" | "bigint" | "largeint" => Some(Self::Number),
            _ => None,
        }
    }

    fn write(self, time: DateTime) -> String {
        let format = match self {
            Self::Date => "%Y-%m-%d",
            Self::DateTime => "%Y-%m-%d %H:%M:%S",
            Self::Number => "%Y%m%d",
        };
        time.strftime(format).to_string()
    }

    fn position(self, text: &str) -> Option<Position> {
        if self == Self::Number {
            return text.parse().ok();
        }
        let digits: String = text.chars().filter(char::is_ascii_digit).collect();
        format!("{digits:0<14.14}").parse().ok().filter(|_| !digits.is_empty())
    }
}

fn setting<'a>(table: &'a Definition, name: &str) -> &'a str {
    table.properties.get(&format!("{DYNAMIC_PREFIX}{name}")).map_or("", String::as_str)
}

/// Returns the start and the end of the period that `now` is in, and the format of its name.
fn period(table: &Definition, now: DateTime) -> Option<(DateTime, DateTime, &'static str)> {
    let today = now.date();
    let first_day = |of: &str| setting(table, of).parse::<i8>().unwrap_or(1);
    let one = Span::new();
    let (start, length, name_format) = match &*setting(table, "time_unit").to_uppercase() {
        "HOUR" => (today.at(now.hour(), 0, 0, 0), one.hours(1), "%Y%m%d%H"),
        "DAY" => (today.into(), one.days(1), "%Y%m%d"),
        "WEEK" => {
            let weekday = i64::from(today.weekday().to_monday_one_offset());
            let days = (weekday - i64::from(first_day("start_day_of_week"))).rem_euclid(7);
            (today.checked_sub(one.days(days)).ok()?.into(), one.weeks(1), "%Y%m%d")
        }
        "MONTH" => {
            let day = Date::new(today.year(), today.month(), first_day("start_day_of_month"));
            let day = day.ok()?;
            let start = day.checked_sub(one.months(i64::from(day > today))).ok()?;
            (start.into(), one.months(1), "%Y%m")
        }
        "YEAR" => (today.first_of_year().into(), one.years(1), "%Y"),
        _ => return None,
    };
    Some((start, start.checked_add(length).ok()?, name_format))
}

fn unused_name(table: &Definition, mut name: String) -> String {
    while table.partitions.iter().any(|partition| partition.name.eq_ignore_ascii_case(&name)) {
        name += "_rest";
    }
    name
}

fn distribution(table: &Definition) -> Quoted {
    let dynamic: Option<u32> = setting(table, "buckets").parse().ok();
    Ok(match (table.buckets, dynamic) {
        (Some(Buckets::Count(own)), Some(count)) if own != count => {
            let by = if table.bucket_key.is_empty() {
                "RANDOM".into()
            } else {
                format!("HASH {}", quote::names(&table.bucket_key)?)
            };
            format!(" DISTRIBUTED BY {by} BUCKETS {count}")
        }
        _ => String::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::PartitionDefinition;

    /// A Tuesday, on which it is already Wednesday in China.
    const NOW: &str = "2026-03-10T17:30:00Z";

    fn table(settings: &str, ranges: &[(&str, &str)]) -> Definition {
        let settings = format!("enable=true prefix=p time_zone=Etc/UTC {settings}");
        let pairs = settings.split(' ').filter_map(|pair| pair.split_once('='));
        let values = |text: &str| Vec::from_iter((!text.is_empty()).then(|| text.to_owned()));
        let partition = |(from, to): &(&str, &str)| PartitionDefinition {
            name: "p202603".into(),
            bounds: Bounds::Range { from: values(from), to: values(to) },
            ..PartitionDefinition::default()
        };
        Definition {
            properties: pairs.map(|(k, v)| (format!("{DYNAMIC_PREFIX}{k}"), v.into())).collect(),
            partitions: ranges.iter().map(partition).collect(),
            ..Definition::default()
        }
    }

    fn judge(table: &Definition, column_type: &str) -> String {
        match coverage(table, column_type, NOW.parse().unwrap()) {
            Ok(Coverage::Missing(Gap { from, to, name, .. })) => format!("{name} {from}..{to}"),
            Ok(Coverage::Until(time)) => format!("until {time}"),
            Ok(Coverage::NotScheduled) => "not scheduled".into(),
            Err(why) => why,
        }
    }

    #[test]
    fn the_missing_partition_is_the_present_period_in_the_table_s_own_terms() {
        for (settings, column_type, gap) in [
            ("time_unit=DAY", "date", "p20260310 2026-03-10..2026-03-11"),
            ("time_unit=DAY time_zone=GMT+08:00", "int", "p20260311 20260311..20260312"),
            (
                "time_unit=hour",
                "datetime(3)",
                "p2026031017 2026-03-10 17:00:00..2026-03-10 18:00:00",
            ),
            ("time_unit=WEEK start_day_of_week=3", "date", "p20260304 2026-03-04..2026-03-11"),
            ("time_unit=MONTH start_day_of_month=20", "date", "p202602 2026-02-20..2026-03-20"),
            ("time_unit=YEAR", "date", "p2026 2026-01-01..2027-01-01"),
        ] {
            assert_eq!(judge(&table(settings, &[]), column_type), gap);
        }
    }

    #[test]
    fn the_present_is_that_of_the_table_s_time_zone() {
        let wednesday = [("2026-03-11", "2026-03-12")];
        let within = |zone| judge(&table(&format!("time_unit=DAY {zone}"), &wednesday), "date");
        assert_eq!(within("time_zone=Asia/Shanghai"), "until 2026-03-11T16:00:00Z");
        assert_eq!(within("time_zone=CST"), "until 2026-03-11T16:00:00Z");
        assert_eq!(within(""), "p20260310 2026-03-10..2026-03-11");
        assert_eq!(within("time_zone=Mars"), r#"the time zone "Mars" is not known"#);
    }

    #[test]
    fn any_range_can_cover_the_present_and_a_new_one_overlaps_none() {
        let monthly = |ranges, column_type| judge(&table("time_unit=MONTH", ranges), column_type);
        assert_eq!(monthly(&[("0000-01-01", "")], "date"), "until 2026-04-01T00:00:00Z");
        assert_eq!(monthly(&[("-2147483648", "20260312")], "int"), "until 2026-03-12T00:00:00Z");
        let around = [("2026-03-01", "2026-03-10"), ("2026-03-20", "2026-05-01")];
        assert_eq!(monthly(&around, "date"), "p202603_rest 2026-03-10..2026-03-20");
    }

    #[test]
    fn a_table_that_does_not_depend_on_the_scheduler_lacks_nothing() {
        let mut on_write = table("time_unit=DAY", &[]);
        on_write.partition_scheme.on_write = true;
        let mut synced = table("time_unit=DAY", &[]);
        synced.properties.insert("is_being_synced".into(), "true".into());
        for table in [on_write, synced, table("time_unit=DAY enable=false", &[])] {
            assert_eq!(judge(&table, "date"), "not scheduled");
        }
    }
}
