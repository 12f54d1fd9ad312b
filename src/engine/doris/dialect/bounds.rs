//! The values that go into a Doris partition: how they are written, ordered, and kept apart.

use std::{cmp::Ordering, collections::HashMap};

use jiff::civil::DateTime;

use crate::schema::{Bounds, Definition, PartitionDefinition, TypeKind};

/// Doris reports the bounds of a TIMESTAMPTZ with this offset.
pub const UTC: &str = "+00:00";

/// Requires each bound in the form in which Doris reports it. Doris takes many spellings of a
/// number or a time, and any other would read back as a difference.
pub fn check_form(bounds: &Bounds, table: &Definition) -> Result<(), String> {
    let rows = match bounds {
        Bounds::Unstated => Vec::new(),
        Bounds::Range { from, to } => vec![from, to],
        Bounds::List(rows) => rows.iter().collect(),
    };
    for (value, name) in rows.into_iter().flat_map(|row| row.iter().zip(&table.partition_key)) {
        if value == Bounds::NULL || (value == Bounds::MAX && matches!(bounds, Bounds::Range { .. }))
        {
            continue;
        }
        let shape = value
            .trim_end_matches(UTC)
            .split('.')
            .next()
            .unwrap_or_default()
            .replace(|c: char| c.is_ascii_digit(), "0");
        let (is_plain, form) = match table.column(name).map(|column| &column.data_type.kind) {
            Some(TypeKind::Date) => (shape == "0000-00-00", "2026-01-31"),
            Some(TypeKind::Timestamp(_)) => {
                (["0000-00-00", "0000-00-00 00:00:00"].contains(&&*shape), "2026-01-31 12:00:00")
            }
            Some(TypeKind::TimestampLtz(_)) => (
                shape == "0000-00-00 00:00:00" && value.ends_with(UTC),
                "2026-01-31 12:00:00+00:00",
            ),
            Some(kind) if TypeKind::LargeInt.holds(kind) => {
                (value.parse::<i128>().is_ok_and(|n| n.to_string() == *value), "42")
            }
            _ => continue,
        };
        if !is_plain {
            return Err(format!("write {value:?} in the form {form}"));
        }
    }
    Ok(())
}

/// A value of a range partition, in an order that is Doris's own.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Point<'a> {
    Null,
    Number(i128),
    Time(&'a str),
    Highest,
}

fn point(value: &str) -> Point<'_> {
    match value {
        Bounds::NULL => Point::Null,
        Bounds::MAX => Point::Highest,
        _ => value.parse().map(Point::Number).unwrap_or_else(|_| {
            let time = value.trim_end_matches(UTC);
            let time = if time.contains('.') { time.trim_end_matches('0') } else { time };
            Point::Time(time.trim_end_matches('.').trim_end_matches(" 00:00:00"))
        }),
    }
}

/// Compares two ends of ranges, as far as both go. An empty one is above all others.
fn compare(a: &[String], b: &[String]) -> Ordering {
    let by_values = a.iter().zip(b).map(|(a, b)| point(a).cmp(&point(b))).find(|it| it.is_ne());
    by_values.unwrap_or(a.is_empty().cmp(&b.is_empty()))
}

/// Puts ranges in their order. One without a start begins where the one before it ends, and neither
/// a person nor kustomize need list them so.
pub fn sort(partitions: &mut [PartitionDefinition]) {
    fn key(partition: &PartitionDefinition) -> (bool, Vec<Point<'_>>) {
        let Bounds::Range { to, .. } = &partition.bounds else { return (true, Vec::new()) };
        (to.is_empty(), to.iter().map(|value| point(value)).collect())
    }
    partitions.sort_by(|a, b| key(a).cmp(&key(b)));
}

/// Refuses a partition that can hold no row.
pub fn check_values(partition: &PartitionDefinition, table: &Definition) -> Result<(), String> {
    let has_no_lowest = |name: &String| {
        let kind = table.column(name).map(|column| &column.data_type.kind);
        kind.is_some_and(|kind| kind.is_text() || *kind == TypeKind::Boolean)
    };
    let rows = match &partition.bounds {
        Bounds::Unstated => Vec::new(),
        Bounds::Range { from, to }
            if !from.is_empty() && compare(from, to).is_gt() || (!to.is_empty() && from == to) =>
        {
            return Err("its range ends before it starts".into());
        }
        Bounds::Range { from, to } => vec![from, to],
        Bounds::List(rows) if rows.is_empty() && table.partition_key.iter().any(has_no_lowest) => {
            return Err("Doris has a default partition only for whole numbers and times".into());
        }
        Bounds::List(rows) if rows.iter().any(|row| row.len() != table.partition_key.len()) => {
            return Err("needs one value for each partition column".into());
        }
        Bounds::List(rows) => rows.iter().collect(),
    };
    for (value, name) in rows.into_iter().flat_map(|row| row.iter().zip(&table.partition_key)) {
        let Some(column) = table.column(name) else { continue };
        let is_time = matches!(column.data_type.kind, TypeKind::Date | TypeKind::Timestamp(_));
        if is_time && matches!(point(value), Point::Time(_)) && value.parse::<DateTime>().is_err() {
            return Err(format!("the calendar has no {value}"));
        } else if value == Bounds::NULL && !column.data_type.nullable {
            return Err(format!("has null for column {name:?}, which is NOT NULL"));
        }
    }
    Ok(())
}

/// Returns a partition among `others` that takes some of the same values as `new`.
pub fn overlapping<'a>(
    new: &PartitionDefinition,
    others: &'a [PartitionDefinition],
) -> Option<&'a String> {
    let overlaps = |other: &&PartitionDefinition| match (&new.bounds, &other.bounds) {
        (Bounds::Range { from, to }, Bounds::Range { from: other_from, to: other_to }) => {
            let is_below = |start: &[String], end| !start.is_empty() && compare(start, end).is_lt();
            // A range without a start is known only to have the values just below its end.
            let ends_within =
                |end, (start, other_end)| is_below(start, end) && compare(end, other_end).is_le();
            to == other_to
                || ends_within(to, (other_from, other_to))
                || ends_within(other_to, (from, to))
        }
        (Bounds::List(rows), Bounds::List(taken)) => rows.iter().any(|row| taken.contains(row)),
        _ => false,
    };
    others.iter().filter(|other| other.name != new.name).find(overlaps).map(|other| &other.name)
}

/// Returns two of a new table's sorted partitions that take some of the same values.
pub fn first_overlap(partitions: &[PartitionDefinition]) -> Option<(&String, &String)> {
    let mut holders = HashMap::new();
    let mut previous: &[PartitionDefinition] = &[];
    for partition in partitions {
        let earlier = match &partition.bounds {
            Bounds::List(rows) => rows.iter().find_map(|row| holders.insert(row, &partition.name)),
            _ => overlapping(partition, previous),
        };
        if let Some(earlier) = earlier {
            return Some((&partition.name, earlier));
        }
        previous = std::slice::from_ref(partition);
    }
    None
}
