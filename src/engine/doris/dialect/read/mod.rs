//! Reads Doris's CREATE TABLE, whether a person or SHOW CREATE TABLE has written it.

mod batch;
mod columns;
mod literals;
pub mod partitions;
mod settings;

use std::collections::HashMap;

use super::marker;
use crate::{
    schema::{Buckets, Definition, KeyModel, Rollup, TableStatement},
    sql::{Cursor, Parsed, Token},
};

pub fn table(sql: &mut Cursor<'_>) -> Parsed<TableStatement> {
    let mut statement = TableStatement::default();
    columns::columns_and_indexes(sql, &mut statement)?;
    if sql.keywords("ENGINE") {
        sql.expect('=')?;
        sql.name("an engine")?;
    }
    keys(sql, &mut statement)?;
    statement.place_field("comment", sql.offset());
    let comment = literals::comment(sql)?;
    statement.declared.definition.comment = comment.and_then(|text| marker::without_marker(&text));
    let batches = partitions::partitioning(sql, &mut statement)?;
    placement(sql, &mut statement)?;
    statement.place_field("rollups", sql.offset());
    if sql.keywords("ROLLUP") {
        statement.declared.definition.rollups = sql.list(rollup)?;
    }
    if sql.keywords("PROPERTIES") {
        for (at, key, value) in literals::properties(sql)? {
            statement.place_item("properties", &key, at);
            statement.declared.definition.properties.insert(key, value);
        }
    }
    respell_columns(&mut statement.declared.definition);
    partitions::finish(&mut statement, batches)?;
    settings::take(&mut statement)?;
    Ok(statement)
}

/// Finds a clause `ENGINE = ...` that names something other than Doris's own storage.
pub fn other_engine(mut sql: Cursor<'_>) -> Option<String> {
    while !sql.is_at_end_of_statement() {
        if sql.take() == Token::Symbol(')') && sql.keywords("ENGINE") && sql.symbol('=') {
            let engine =
                sql.name("an engine").ok().filter(|it| !it.eq_ignore_ascii_case("olap"))?;
            return Some(format!("its engine is {engine:?}"));
        }
    }
    None
}

pub fn keys(sql: &mut Cursor<'_>, statement: &mut TableStatement) -> Parsed<()> {
    let start = sql.offset();
    let table = &mut statement.declared.definition;
    let stated = sql.one_of(&["UNIQUE KEY", "AGGREGATE KEY", "DUPLICATE KEY"]);
    let has_aggregates = table.columns.iter().any(|column| column.aggregate.is_some());
    let (model, field) = match stated {
        Some("UNIQUE KEY") => (KeyModel::Primary, "primaryKey"),
        Some("AGGREGATE KEY") => (KeyModel::Aggregate, "aggregateKey"),
        None if has_aggregates => (KeyModel::Aggregate, "aggregateKey"),
        _ => (KeyModel::Duplicate, "duplicateKey"),
    };
    table.model = model;
    if stated.is_some() {
        table.key = sql.column_names()?;
    } else if has_aggregates {
        let leading = table.columns.iter().take_while(|column| column.aggregate.is_none());
        table.key = leading.map(|column| column.name.clone()).collect();
    }
    let cluster_key = sql.offset();
    if sql.one_of(&["CLUSTER BY", "ORDER BY"]).is_some() {
        table.cluster_key = sql.column_names()?;
    }
    statement.place_field(field, start);
    statement.place_field("clusterKey", cluster_key);
    Ok(())
}

/// Reads what follows DISTRIBUTED BY.
pub fn distribution(sql: &mut Cursor<'_>, table: &mut Definition) -> Parsed<()> {
    if !sql.keywords("RANDOM") {
        sql.require("HASH")?;
        table.bucket_key = sql.column_names()?;
    }
    if sql.keywords("BUCKETS AUTO") {
        table.buckets = Some(Buckets::Auto);
    } else if sql.keywords("BUCKETS") {
        let count = sql.number("number of buckets", 1..=i32::MAX.unsigned_abs())?;
        table.buckets = Some(Buckets::Count(count));
    }
    Ok(())
}

/// Reads the clause DISTRIBUTED BY, or gives the table what Doris does without it.
fn placement(sql: &mut Cursor<'_>, statement: &mut TableStatement) -> Parsed<()> {
    statement.place_field("bucketKey", sql.offset());
    let table = &mut statement.declared.definition;
    if sql.keywords("DISTRIBUTED BY") {
        distribution(sql, table)?;
    } else if sql.sees("PROPERTIES") || sql.sees("ROLLUP") || sql.is_at_end_of_statement() {
        table.buckets = Some(Buckets::Auto);
    } else {
        return Ok(());
    }
    table.is_random = table.bucket_key.is_empty() && table.model != KeyModel::Duplicate;
    Ok(())
}

fn rollup(sql: &mut Cursor<'_>) -> Parsed<Rollup> {
    let name = sql.name("a rollup's name")?;
    let columns = sql.column_names()?;
    let key = if sql.keywords("DUPLICATE KEY") { sql.column_names()? } else { Vec::new() };
    sql.refuse("PROPERTIES", "a Table cannot hold a rollup's properties")?;
    Ok(Rollup { name, columns, key })
}

/// Doris ignores the letter case of a column's name, and a Table does not.
pub fn respell_columns(table: &mut Definition) {
    let spellings: HashMap<String, String> =
        table.columns.iter().map(|it| (it.name.to_lowercase(), it.name.clone())).collect();
    for name in table.column_lists().flatten() {
        if let Some(spelling) = spellings.get(&name.to_lowercase()) {
            name.clone_from(spelling);
        }
    }
}
