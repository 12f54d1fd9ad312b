//! Reads Flink's CREATE TABLE, as Fluss's catalog would store it.

use std::collections::BTreeMap;

use super::{
    expression, import,
    names::{MARKER_KEY, MERGE_ENGINE, REPLICATION_FACTOR},
    types,
};
use crate::{
    schema::{Aggregate, Buckets, Column, ComputedColumn, KeyModel, TableStatement, Watermark},
    sql::{Cursor, Parsed, SqlError, Token},
};

pub fn table(sql: &mut Cursor<'_>) -> Parsed<TableStatement> {
    let mut statement = TableStatement::default();
    sql.list(|sql| element(sql, &mut statement))?;
    statement.declared.definition.comment = comment(sql)?;
    sql.refuse(
        "DISTRIBUTED",
        "Fluss's catalog ignores this clause; use bucket.num and bucket.key",
    )?;
    statement.place_field("partitioning.columns", sql.offset());
    if sql.keywords("PARTITIONED BY") {
        statement.declared.definition.partition_key = sql.column_names()?;
    }
    if sql.keywords("WITH") {
        for (at, key, value) in options(sql)? {
            statement.place_item("properties", &key, at);
            statement.declared.definition.properties.insert(key, value);
        }
    }
    take_layout(&mut statement)?;
    take_aggregates(&mut statement)?;
    statement.declared.definition.properties.remove(MARKER_KEY);
    for key in ["connector", "bootstrap.servers"] {
        statement.leave_out_property(key, "the Engine says where the table is");
    }
    import::shorten(&mut statement.declared);
    Ok(statement)
}

/// Finds an option `connector` that names something other than Fluss.
pub fn other_connector(mut sql: Cursor<'_>) -> Option<String> {
    while !sql.is_at_end_of_statement() {
        if sql.take() == Token::Quoted('\'', "connector") && sql.symbol('=') {
            let connector = sql.string("a value").ok().filter(|name| name != "fluss")?;
            return Some(format!("it uses the connector {connector:?}"));
        }
    }
    None
}

fn options(sql: &mut Cursor<'_>) -> Parsed<Vec<(usize, String, String)>> {
    let mut ahead = *sql;
    if ahead.symbol('(') && ahead.symbol(')') {
        *sql = ahead;
        return Ok(Vec::new());
    }
    sql.list(|sql| {
        let at = sql.offset();
        let key = sql.string("an option's name in apostrophes")?;
        sql.expect('=')?;
        Ok((at, key, sql.string("a value in apostrophes")?))
    })
}

fn comment(sql: &mut Cursor<'_>) -> Parsed<Option<String>> {
    sql.keywords("COMMENT").then(|| sql.string("a comment in apostrophes")).transpose()
}

fn element(sql: &mut Cursor<'_>, statement: &mut TableStatement) -> Parsed<()> {
    let start = sql.offset();
    if sql.keywords("WATERMARK FOR") {
        let column = sql.name("a column's name")?;
        sql.require("AS")?;
        let watermark = Watermark { column, expression: expression::read(sql)? };
        statement.place_field("watermark", start);
        return match statement.declared.watermark.replace(watermark) {
            None => Ok(()),
            Some(_) => Err(SqlError::new(start, "a table has only one watermark")),
        };
    }
    if primary_key_begins(sql)? {
        let key = sql.column_names()?;
        return set_key(sql, statement, key, start);
    }
    let name = sql.name("a column's name")?;
    statement.place_item("columns", &name, start);
    let declared = &mut statement.declared;
    if sql.keywords("AS") {
        declared.computed_columns.push(ComputedColumn {
            position: declared.definition.columns.len() + declared.computed_columns.len(),
            name,
            expression: expression::read(sql)?,
            data_type: None,
            comment: comment(sql)?,
        });
        return Ok(());
    }
    let at = sql.offset();
    let written = types::read(sql)?;
    let column = Column::new(name.clone(), types::as_flink_passes_it(written.clone()));
    if column.data_type != written {
        let what =
            format!("a part of the type of column {name:?}: Flink makes it {}", column.data_type);
        statement.left_out.push((at, what));
    }
    sql.refuse("METADATA", "Fluss has no metadata columns")?;
    if primary_key_begins(sql)? {
        set_key(sql, statement, vec![name], start)?;
    }
    statement.declared.definition.columns.push(Column { comment: comment(sql)?, ..column });
    Ok(())
}

/// Takes the words PRIMARY KEY, and any name of the constraint, which Fluss does not keep.
fn primary_key_begins(sql: &mut Cursor<'_>) -> Parsed<bool> {
    let is_named = sql.keywords("CONSTRAINT");
    if is_named {
        sql.name("the constraint's name")?;
    }
    sql.refuse("UNIQUE", "Fluss has no unique constraints, only a primary key")?;
    if is_named {
        sql.require("PRIMARY KEY").map(|()| true)
    } else {
        Ok(sql.keywords("PRIMARY KEY"))
    }
}

fn set_key(
    sql: &mut Cursor<'_>,
    statement: &mut TableStatement,
    key: Vec<String>,
    start: usize,
) -> Parsed<()> {
    sql.keywords("NOT ENFORCED");
    statement.place_field("primaryKey", start);
    let table = &mut statement.declared.definition;
    if table.model == KeyModel::Primary {
        return Err(SqlError::new(start, "a table has only one primary key"));
    }
    table.model = KeyModel::Primary;
    table.key = key;
    Ok(())
}

/// Takes an option out of the properties, and returns it with its place.
fn take_option(statement: &mut TableStatement, key: &str) -> Option<(usize, String)> {
    let value = statement.declared.definition.properties.remove(key)?;
    Some((statement.place_of_property(key), value))
}

fn take_count(statement: &mut TableStatement, key: &str) -> Parsed<Option<u32>> {
    let Some((at, value)) = take_option(statement, key) else { return Ok(None) };
    let count = value.parse().ok().filter(|count| *count > 0);
    count.map(Some).ok_or_else(|| SqlError::new(at, format!("{key} must be a number above 0")))
}

/// Turns the options that have fields of their own in a Table into those.
fn take_layout(statement: &mut TableStatement) -> Parsed<()> {
    let names = |list: &str| Vec::from_iter(list.split(',').map(|name| name.trim().to_owned()));
    statement.declared.definition.buckets =
        take_count(statement, "bucket.num")?.map(Buckets::Count);
    statement.declared.definition.replicas = take_count(statement, REPLICATION_FACTOR)?;
    if let Some((at, key)) = take_option(statement, "bucket.key") {
        statement.place_field("bucketKey", at);
        statement.declared.definition.bucket_key = names(&key);
    }
    if let Some((at, list)) = take_option(statement, "auto-increment.fields") {
        for name in names(&list) {
            stored_column(statement, &name, at)?.auto_increment = true;
        }
    }
    Ok(())
}

fn stored_column<'a>(
    statement: &'a mut TableStatement,
    name: &str,
    at: usize,
) -> Parsed<&'a mut Column> {
    let column = statement.declared.definition.columns.iter_mut().find(|it| it.name == name);
    column.ok_or_else(|| SqlError::new(at, format!("the table has no stored column {name:?}")))
}

/// Turns the options `fields.<column>.agg` and `fields.<column>.<function>.<parameter>` into
/// aggregates.
fn take_aggregates(statement: &mut TableStatement) -> Parsed<()> {
    let properties = &statement.declared.definition.properties;
    let merges =
        properties.get(MERGE_ENGINE).is_some_and(|it| it.eq_ignore_ascii_case("aggregation"));
    let column = |key: &String| Some(key.strip_prefix("fields.")?.strip_suffix(".agg")?.to_owned());
    for name in Vec::from_iter(properties.keys().filter_map(column)) {
        let Some((at, function)) = take_option(statement, &format!("fields.{name}.agg")) else {
            continue;
        };
        if !merges {
            let problem =
                format!("Fluss ignores an aggregate unless {MERGE_ENGINE} is aggregation");
            return Err(SqlError::new(at, problem));
        }
        let function = function.to_lowercase();
        let prefix = format!("fields.{name}.{function}.");
        let properties = &mut statement.declared.definition.properties;
        let given = properties.extract_if(.., |key, _| key.starts_with(&prefix));
        let parameters: BTreeMap<_, _> =
            given.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect();
        stored_column(statement, &name, at)?.aggregate = Some(Aggregate { function, parameters });
    }
    Ok(())
}
