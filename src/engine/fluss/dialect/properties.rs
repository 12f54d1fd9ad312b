//! Fluss's own table properties, and the values that each takes.

use super::{
    names::{AUTO_PARTITIONING, MERGE_ENGINE, STORAGE_PREFIX, TIME_FORMAT, TTL, makes_partitions},
    release::Release,
    retention, schedule,
};
use crate::{
    schema::{Definition, Invalid, TypeKind},
    status::text,
};

/// Fluss only stores this property, but Flink cannot read a table that has a wrong one.
pub const STARTUP_MODE: &str = "scan.startup.mode";
const VERSION_COLUMN: &str = "table.merge-engine.versioned.ver-column";

#[derive(Clone, Copy)]
enum Takes {
    Boolean,
    Count(i64, i64),
    Duration,
    OneOf(&'static [&'static str]),
    TimeZone,
    Text,
}

const INT: i64 = i32::MAX as i64;

/// The keys are without [`STORAGE_PREFIX`].
const IN_0_9: &[(&str, Takes)] = &[
    ("auto-increment.cache-size", Takes::Count(1, i64::MAX)),
    ("auto-partition.enabled", Takes::Boolean),
    ("auto-partition.key", Takes::Text),
    ("auto-partition.num-precreate", Takes::Count(-INT, INT)),
    ("auto-partition.num-retention", Takes::Count(-INT, INT)),
    ("auto-partition.time-unit", Takes::OneOf(&["HOUR", "DAY", "MONTH", "QUARTER", "YEAR"])),
    ("auto-partition.time-zone", Takes::TimeZone),
    ("changelog.image", Takes::OneOf(&["FULL", "WAL"])),
    ("datalake.auto-compaction", Takes::Boolean),
    ("datalake.auto-expire-snapshot", Takes::Boolean),
    ("datalake.enabled", Takes::Boolean),
    ("datalake.format", Takes::OneOf(&["paimon", "iceberg", "lance", "hudi"])),
    ("datalake.freshness", Takes::Duration),
    ("delete.behavior", Takes::OneOf(&["ALLOW", "IGNORE", "DISABLE"])),
    ("kv.format", Takes::OneOf(&["COMPACTED", "INDEXED"])),
    ("kv.format-version", Takes::Count(1, 2)),
    ("log.arrow.compression.type", Takes::OneOf(&["NONE", "LZ4_FRAME", "ZSTD"])),
    ("log.arrow.compression.zstd.level", Takes::Count(1, 22)),
    ("log.format", Takes::OneOf(&["ARROW", "INDEXED", "COMPACTED"])),
    ("log.tiered.local-segments", Takes::Count(1, INT)),
    ("log.ttl", Takes::Duration),
    ("merge-engine", Takes::OneOf(&["FIRST_ROW", "VERSIONED", "AGGREGATION"])),
    ("merge-engine.versioned.ver-column", Takes::Text),
    ("replication.factor", Takes::Count(1, INT)),
];

const FROM_1_0: &[(&str, Takes)] = &[
    ("kv.standby-replica.enabled", Takes::Boolean),
    ("auto-partition.time-format", Takes::Text),
    ("datalake.historical-partition.enabled", Takes::Boolean),
    ("log.local-ttl", Takes::Duration),
    ("statistics.columns", Takes::Text),
];

fn known() -> impl Iterator<Item = &'static (&'static str, Takes)> {
    IN_0_9.iter().chain(FROM_1_0)
}

fn takes(short_key: &str) -> Option<Takes> {
    known().find(|(known, _)| *known == short_key).map(|(_, takes)| *takes)
}

pub fn default_value(key: &str) -> Option<&'static str> {
    match key {
        retention::KEPT => Some(retention::KEPT_UNLESS_SET),
        TTL => Some("7d"),
        "table.auto-partition.time-unit" => Some("DAY"),
        _ => None,
    }
}

/// Checks a property that is about to be set.
pub fn check(key: &str, value: &str, release: Option<Release>) -> Result<(), String> {
    if key == STARTUP_MODE {
        return check_value(Takes::OneOf(&["full", "earliest", "latest", "timestamp"]), value);
    }
    let Some(short_key) = key.strip_prefix(STORAGE_PREFIX) else {
        let lower = key.to_lowercase();
        let meant = lower.strip_prefix(STORAGE_PREFIX).unwrap_or(&lower);
        return match takes(meant) {
            Some(_) => {
                Err(format!("Fluss would store this and ignore it; did you mean table.{meant}?"))
            }
            None => Ok(()),
        };
    };
    let Some(takes) = takes(short_key) else {
        let nearest = text::nearest(short_key, known().map(|(known, _)| *known));
        let guess = nearest.map(|known| format!("; did you mean table.{known}?"));
        return Err(format!("Fluss has no such property{}", guess.unwrap_or_default()));
    };
    if release == Some(Release::V0_9) && FROM_1_0.iter().any(|(key, _)| *key == short_key) {
        return Err("Fluss has this property only from 1.0, and this is 0.9".into());
    }
    if key == retention::KEPT && retention::is_negative(value) && release > Some(Release::V0_9) {
        return Err(
            "Fluss 1.0 would refuse new partitions for today; leave it out to keep all".into()
        );
    }
    check_value(takes, value)
}

fn check_value(takes: Takes, value: &str) -> Result<(), String> {
    let is_one_of = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value));
    let wanted = match takes {
        Takes::Boolean if !is_one_of(&["true", "false"]) => "true or false".into(),
        Takes::Count(least, most)
            if !value.parse().is_ok_and(|it| (least..=most).contains(&it)) =>
        {
            format!("a whole number from {least} to {most}")
        }
        Takes::Duration if schedule::nanoseconds(value).is_none() => {
            "a whole number with one of the units d, h, min, s and ms, such as 28d".into()
        }
        Takes::OneOf(words) if !is_one_of(words) => format!("one of {}", words.join(", ")),
        Takes::TimeZone if schedule::time_zone(value).is_none() => {
            "a zone such as Europe/Berlin or GMT+05:30, since Fluss takes any other for UTC".into()
        }
        _ => return Ok(()),
    };
    Err(format!("{value:?} must be {wanted}"))
}

/// Checks that the properties of a new table go with each other, and with its keys.
pub fn check_together(table: &Definition) -> Result<(), Invalid> {
    let get = |key: &str| table.properties.get(key).map(|value| value.to_uppercase());
    let is = |key: &str, value: &str| get(key).as_deref() == Some(value);
    let refuse = |key: &str, problem: &str| Err(Invalid::property(key, problem));
    for key in [MERGE_ENGINE, "table.delete.behavior"] {
        if table.key.is_empty() && get(key).is_some() {
            return refuse(key, "needs a primaryKey");
        }
    }
    if is(MERGE_ENGINE, "VERSIONED") {
        check_version_column(table)?;
    }
    let cannot_delete = is(MERGE_ENGINE, "VERSIONED") || is(MERGE_ENGINE, "FIRST_ROW");
    if cannot_delete && is("table.delete.behavior", "ALLOW") {
        return refuse("table.delete.behavior", "this merge engine takes only IGNORE or DISABLE");
    } else if is(MERGE_ENGINE, "AGGREGATION") && is("table.changelog.image", "WAL") {
        return refuse("table.changelog.image", "aggregates need FULL");
    } else if !table.key.is_empty()
        && is("table.log.format", "INDEXED")
        && !is("table.kv.format", "INDEXED")
    {
        return refuse("table.log.format", "a table with a primaryKey takes ARROW or COMPACTED");
    }
    check_local_ttl(table)?;
    check_statistics(table)?;
    if makes_partitions(table) { check_auto_partitions(table) } else { Ok(()) }
}

pub fn check_local_ttl(table: &Definition) -> Result<(), Invalid> {
    const LOCAL_TTL: &str = "table.log.local-ttl";
    let span = |key: &str| {
        let value = table.properties.get(key).map(String::as_str).or(default_value(key))?;
        schedule::nanoseconds(value).filter(|span| *span > 0)
    };
    if span(LOCAL_TTL).zip(span(TTL)).is_some_and(|(local, whole)| local > whole) {
        return Err(Invalid::property(LOCAL_TTL, format!("must not be longer than {TTL}")));
    }
    Ok(())
}

pub fn check_statistics(table: &Definition) -> Result<(), Invalid> {
    const STATISTICS: &str = "table.statistics.columns";
    let names = table.properties.get(STATISTICS).map_or("", String::as_str).split(',');
    let names = Vec::from_iter(names.map(str::trim).filter(|name| !name.is_empty()));
    let problem = match names.iter().find(|name| **name != "*" && table.column(name).is_none()) {
        _ if !names.is_empty() && !table.key.is_empty() => {
            "is only for a table without a primaryKey".into()
        }
        Some(name) => format!("the table has no column {name:?}"),
        None => return Ok(()),
    };
    Err(Invalid::property(STATISTICS, problem))
}

fn check_version_column(table: &Definition) -> Result<(), Invalid> {
    use TypeKind::{BigInt, Int, Timestamp, TimestampLtz};
    let Some(name) = table.properties.get(VERSION_COLUMN) else {
        let problem = format!("a versioned table needs the property {VERSION_COLUMN}");
        return Err(Invalid::property(MERGE_ENGINE, problem));
    };
    let problem = match table.column(name).map(|column| &column.data_type.kind) {
        Some(Int | BigInt | Timestamp(_) | TimestampLtz(_)) => return Ok(()),
        Some(kind) => {
            format!("{name:?} is {kind}, and a version must be INT, BIGINT or a timestamp")
        }
        None => format!("{name:?} is not in spec.columns"),
    };
    Err(Invalid::property(VERSION_COLUMN, problem))
}

fn check_auto_partitions(table: &Definition) -> Result<(), Invalid> {
    let get = |name: &str| table.properties.get(&format!("table.auto-partition.{name}"));
    let problem = match table.partition_key.len() {
        0 => return Err(Invalid::property(AUTO_PARTITIONING, "needs spec.partitioning")),
        1 => return Ok(()),
        _ if !get("key").is_some_and(|key| table.partition_key.contains(key)) => {
            "with several partition columns, auto.column must name the one that holds the time"
        }
        _ if get("num-precreate")
            .is_some_and(|count| count.parse().is_ok_and(|it: i64| it > 0)) =>
        {
            "with several partition columns, Fluss cannot make partitions ahead of time"
        }
        _ => return Ok(()),
    };
    Err(Invalid::new("spec.partitioning", problem))
}

/// From 1.0, Fluss names a partition of a DATE column only as it writes a date.
pub fn check_date_partitions(table: &Definition) -> Result<(), Invalid> {
    let get = |key: &str| table.properties.get(key).map(String::as_str);
    let name = get("table.auto-partition.key").or(table.partition_key.first().map(String::as_str));
    let is_date = name
        .and_then(|name| table.column(name))
        .is_some_and(|it| it.data_type.kind == TypeKind::Date);
    let is_daily =
        get("table.auto-partition.time-unit").is_none_or(|it| it.eq_ignore_ascii_case("DAY"));
    if !makes_partitions(table) || !is_date || (is_daily && get(TIME_FORMAT) == Some("yyyy-MM-dd"))
    {
        return Ok(());
    }
    let problem = format!(
        "automatic partitions of a DATE column need the unit Day, and the property {TIME_FORMAT}: yyyy-MM-dd"
    );
    Err(Invalid::new("spec.partitioning", problem))
}
