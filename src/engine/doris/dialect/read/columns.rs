//! Reads the columns and indexes of a Doris table.

use std::{collections::BTreeMap, f64::consts};

use super::{
    super::{create::AGGREGATES, expression, types},
    literals,
};
use crate::{
    schema::{Aggregate, Column, ColumnDefault, DataType, Index, TableStatement},
    sql::{Cursor, Parsed, Token},
};

pub fn columns_and_indexes(sql: &mut Cursor<'_>, statement: &mut TableStatement) -> Parsed<()> {
    sql.list(|sql| {
        let start = sql.offset();
        let table = &mut statement.declared.definition;
        // Doris allows a comma after the last item.
        if sql.peek() == Token::Symbol(')') && !table.columns.is_empty() {
            return Ok(());
        }
        let (list, name) = if sql.keywords("INDEX") {
            let index = index(sql)?;
            table.indexes.push(index.clone());
            ("indexes", index.name)
        } else {
            let column = column(sql)?;
            table.columns.push(column.clone());
            ("columns", column.name)
        };
        statement.place_item(list, &name, start);
        Ok(())
    })?;
    Ok(())
}

fn column(sql: &mut Cursor<'_>) -> Parsed<Column> {
    let name = sql.name("a column's name")?;
    let mut column = Column::new(name, DataType { kind: types::read(sql)?, nullable: true });
    // The word KEY adds nothing to the key that Doris takes from the table's own clause.
    sql.keywords("KEY");
    loop {
        if sql.one_of(&["AS", "GENERATED ALWAYS AS"]).is_some() {
            column.generated_as = Some(expression::read(sql)?);
        } else if let Some(function) = sql.one_of(&AGGREGATES) {
            let function = function.to_lowercase();
            column.aggregate = Some(Aggregate { function, parameters: BTreeMap::new() });
        } else if let Some(words) = sql.one_of(&["NULL", "NOT NULL"]) {
            column.data_type.nullable = words == "NULL";
        } else if sql.keywords("AUTO_INCREMENT") {
            column.auto_increment = true;
            column.first_number = first_number(sql)?;
        } else if sql.keywords("DEFAULT") {
            column.default = default(sql, &column)?;
        } else if sql.keywords("ON UPDATE") {
            column.on_update = Some(time_function(sql)?);
        } else if sql.sees("COMMENT") {
            column.comment = literals::comment(sql)?;
        } else {
            break;
        }
    }
    column.nullable_by_default =
        column.auto_increment || types::is_never_null(&column.data_type.kind);
    Ok(column)
}

fn first_number(sql: &mut Cursor<'_>) -> Parsed<Option<u64>> {
    if !sql.symbol('(') {
        return Ok(None);
    }
    let first = sql.read("the first number", |token| match token {
        Token::Number(digits) => digits.parse().ok(),
        _ => None,
    })?;
    sql.expect(')').map(|()| Some(first).filter(|first| *first != 1))
}

fn default(sql: &mut Cursor<'_>, column: &Column) -> Parsed<Option<ColumnDefault>> {
    // Doris gives a column these two defaults unasked.
    if sql.one_of(&["NULL", "BITMAP_EMPTY"]).is_some() {
        return Ok(None);
    }
    for (constant, value) in [("PI", consts::PI), ("E", consts::E)] {
        if sql.keywords(constant) {
            return Ok(Some(ColumnDefault::Value(value.to_string())));
        }
    }
    if matches!(sql.peek(), Token::Word(_)) {
        return Ok(Some(ColumnDefault::Function(time_function(sql)?)));
    }
    let value = literals::value(sql, "a default")?;
    // SHOW CREATE TABLE puts a function in quotes too.
    let is_function =
        !column.data_type.kind.is_text() && value.to_uppercase().starts_with("CURRENT_");
    Ok(Some(if is_function {
        ColumnDefault::Function(value.to_uppercase())
    } else {
        ColumnDefault::Value(value)
    }))
}

fn time_function(sql: &mut Cursor<'_>) -> Parsed<String> {
    let function = sql.one_of(&["CURRENT_TIMESTAMP", "CURRENT_DATE"]);
    let function =
        function.ok_or_else(|| sql.expected("a value in quotes, or CURRENT_TIMESTAMP,"))?;
    Ok(match sql.argument("precision", 0..=6, 0)? {
        0 => function.into(),
        precision => format!("{function}({precision})"),
    })
}

fn index(sql: &mut Cursor<'_>) -> Parsed<Index> {
    sql.keywords("IF NOT EXISTS");
    let name = sql.name("an index's name")?;
    let columns = sql.column_names()?;
    let kind = if sql.keywords("USING") { sql.word("a type of index")? } else { "INVERTED" };
    let given = if sql.keywords("PROPERTIES") { literals::properties(sql)? } else { Vec::new() };
    let properties = given.into_iter().map(|(_, key, value)| (key, value)).collect();
    let comment = literals::comment(sql)?;
    Ok(Index { name, columns, kind: kind.to_uppercase(), properties, comment })
}
