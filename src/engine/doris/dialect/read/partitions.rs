//! Reads the clause PARTITION BY of a Doris table.

use jiff::{Timestamp, civil::DateTime};

use super::{
    super::{bounds::UTC, properties::REPLICATION_NUM},
    batch::{self, Batch},
    literals,
};
use crate::{
    schema::{
        Bounds, Definition, PartitionDefinition, PartitionScheme, TableStatement, TypeKind, series,
    },
    sql::{Cursor, Parsed, SqlError, Token},
};

const UNITS: [&str; 8] = ["SECOND", "MINUTE", "HOUR", "DAY", "WEEK", "MONTH", "QUARTER", "YEAR"];

/// Reads the clause, if there is one. It returns the batches, each with the number of partitions
/// before it, since their names depend on properties that come later.
pub fn partitioning(
    sql: &mut Cursor<'_>,
    statement: &mut TableStatement,
) -> Parsed<Vec<(usize, Batch)>> {
    let start = sql.offset();
    let table = &mut statement.declared.definition;
    if !scheme(sql, table)? {
        return Ok(Vec::new());
    } else if table.partition_scheme.unit.as_ref().is_some_and(|unit| !UNITS.contains(&&**unit)) {
        return Err(SqlError::new(
            start,
            format!("a Table holds only the units {}", UNITS.join(", ")),
        ));
    }
    for field in ["partitioning", "partitioning.columns", "partitioning.auto"] {
        statement.place_field(field, start);
    }

    let mut batches = Vec::new();
    sql.expect('(')?;
    if sql.symbol(')') {
        return Ok(batches);
    }
    sql.separated(|sql| {
        let start = sql.offset();
        let partitions = &mut statement.declared.definition.partitions;
        if sql.sees("FROM") {
            batches.push((partitions.len(), batch::read(sql)?));
        } else {
            let partition = partition(sql)?;
            partitions.push(partition.clone());
            statement.place_item("partitioning.partitions", &partition.name, start);
        }
        Ok(())
    })?;
    sql.expect(')').map(|()| batches)
}

/// Reads the clause up to its list of partitions. Returns whether there is such a clause.
pub fn scheme(sql: &mut Cursor<'_>, table: &mut Definition) -> Parsed<bool> {
    let Some(words) = sql.one_of(&["AUTO PARTITION BY", "PARTITION BY"]) else { return Ok(false) };
    let has_ranges = Some(sql.one_of(&["RANGE", "LIST"]) == Some("RANGE"));
    let mut unit = None;
    table.partition_key = sql.list(|sql| key_column(sql, &mut unit))?;
    let on_write = words.starts_with("AUTO") || unit.is_some();
    table.partition_scheme = PartitionScheme { has_ranges, on_write, unit };
    Ok(true)
}

/// Reads a column, or `date_trunc(column, 'unit')`, which also sets `unit`.
fn key_column(sql: &mut Cursor<'_>, unit: &mut Option<String>) -> Parsed<String> {
    let start = sql.offset();
    let name = sql.name("a column's name")?;
    if !sql.symbol('(') {
        return Ok(name);
    } else if !name.eq_ignore_ascii_case("date_trunc") {
        return Err(SqlError::new(start, "Doris partitions by no function but date_trunc"));
    }
    let column = sql.name("a column's name")?;
    sql.expect(',')?;
    *unit = Some(literals::raw(sql, "a unit in quotes")?.to_uppercase());
    sql.expect(')').map(|()| column)
}

fn partition(sql: &mut Cursor<'_>) -> Parsed<PartitionDefinition> {
    sql.require("PARTITION")?;
    sql.keywords("IF NOT EXISTS");
    let name = sql.name("a partition's name")?;
    let mut partition = PartitionDefinition { name, bounds: bounds(sql)?, ..Default::default() };
    let given =
        if sql.peek() == Token::Symbol('(') { literals::properties(sql)? } else { Vec::new() };
    for (at, key, value) in given {
        if key == REPLICATION_NUM {
            let count =
                value.parse().map_err(|_| SqlError::new(at, format!("{key} must be a number")));
            partition.replicas = Some(count?);
        } else {
            partition.properties.insert(key, value);
        }
    }
    Ok(partition)
}

/// Whether a list of properties comes next, which a list of values could be taken for.
fn sees_properties(mut sql: Cursor<'_>) -> bool {
    sql.symbol('(') && sql.take() != Token::End && sql.symbol('=')
}

/// Reads what follows a partition's name.
pub fn bounds(sql: &mut Cursor<'_>) -> Parsed<Bounds> {
    if sql.keywords("VALUES LESS THAN") {
        Ok(Bounds::Range { from: Vec::new(), to: upper_bound(sql)? })
    } else if sql.keywords("VALUES IN")
        || (sql.peek() == Token::Symbol('(') && !sees_properties(*sql))
    {
        Ok(Bounds::List(rows(sql)?))
    } else if sql.keywords("VALUES") {
        sql.expect('[')?;
        let from = sql.list(literals::bound)?;
        sql.expect(',')?;
        let to = upper_bound(sql)?;
        sql.expect(')').map(|()| Bounds::Range { from, to })
    } else {
        Ok(Bounds::List(Vec::new()))
    }
}

/// Returns no values for a range without an end.
fn upper_bound(sql: &mut Cursor<'_>) -> Parsed<Vec<String>> {
    let mut ahead = *sql;
    if ahead.keywords(Bounds::MAX) || ahead.list(|sql| sql.require(Bounds::MAX)).is_ok() {
        *sql = ahead;
        return Ok(Vec::new());
    }
    sql.list(literals::bound)
}

fn rows(sql: &mut Cursor<'_>) -> Parsed<Vec<Vec<String>>> {
    sql.list(|sql| {
        if sql.peek() == Token::Symbol('(') {
            sql.list(literals::bound)
        } else {
            Ok(vec![literals::bound(sql)?])
        }
    })
}

/// Adds the partitions of the batches, and spells every bound as Doris reports it.
pub fn finish(statement: &mut TableStatement, batches: Vec<(usize, Batch)>) -> Parsed<()> {
    let table = &mut statement.declared.definition;
    for (earlier, batch) in batches.into_iter().rev() {
        let partitions = batch.partitions(table)?;
        table.partitions.splice(earlier..earlier, partitions);
    }
    let kind = |name: &String| table.column(name).map(|column| column.data_type.kind.clone());
    let kinds = Vec::from_iter(table.partition_key.iter().map(kind));
    for partition in &mut table.partitions {
        let rows = match &mut partition.bounds {
            Bounds::Unstated => Vec::new(),
            Bounds::Range { from, to } => vec![from, to],
            Bounds::List(rows) => rows.iter_mut().collect(),
        };
        for (value, kind) in rows.into_iter().flat_map(|row| row.iter_mut().zip(&kinds)) {
            if let Some(plain) = kind.as_ref().and_then(|kind| plain_form(value, kind)) {
                *value = plain;
            }
        }
    }
    Ok(())
}

fn plain_form(value: &str, kind: &TypeKind) -> Option<String> {
    let time = |format| Some(series::time(value)?.strftime(format).to_string());
    let is_midnight = |time: DateTime| time == time.start_of_day();
    match kind {
        TypeKind::Date if series::time(value).is_some_and(is_midnight) => time("%Y-%m-%d"),
        TypeKind::Timestamp(_) if value.len() != "2026-01-31".len() || !value.contains('-') => {
            time("%Y-%m-%d %H:%M:%S")
        }
        TypeKind::TimestampLtz(_) => {
            let (time, offset) = value.split_at_checked(value.len().checked_sub(UTC.len())?)?;
            let moment: Timestamp = format!("{}{offset}", time.trim()).parse().ok()?;
            Some(format!("{}{UTC}", moment.strftime("%Y-%m-%d %H:%M:%S%.f")))
        }
        _ if TypeKind::LargeInt.holds(kind) => Some(value.parse::<i128>().ok()?.to_string()),
        _ => None,
    }
}
