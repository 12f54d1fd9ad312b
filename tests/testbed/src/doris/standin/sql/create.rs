//! Parses a table's definition, and the parts of it that ALTER TABLE shares.

use super::{
    Definition,
    tokens::{Parsed, Tokens},
};
use crate::doris::standin::{
    column::{AGGREGATES, Column, Initial},
    index::Index,
    partitions::{Bounds, MAXVALUE, Partitioning},
    table::{DEFAULT_BUCKETS, Distribution, Model},
    types::Type,
};

pub fn definition(t: &mut Tokens, if_absent: bool) -> Parsed<Definition> {
    let mut columns = Vec::new();
    let mut indexes = Vec::new();
    t.list(|t| {
        match t.after("INDEX", Tokens::identifier)? {
            Some(name) => indexes.push(index(t, name)?),
            None if indexes.is_empty() => columns.push(column(t)?),
            None => return t.give_up(),
        }
        Ok(())
    })?;
    t.eat("ENGINE = OLAP");
    let models = [Model::Duplicate, Model::Unique, Model::Aggregate];
    let keys = match models.into_iter().find(|model| t.eat(model.clause())) {
        Some(model) => Some((model, t.identifiers()?)),
        None => None,
    };
    let cluster_by =
        if keys.is_some() { t.after("CLUSTER BY", Tokens::identifiers)? } else { None };
    let cluster_by = cluster_by.unwrap_or_default();
    let comment = unescape(&t.comment()?);
    let partitioning = partitioning(t)?;
    let partitions = if partitioning.is_none() || t.eat("( )") {
        Vec::new()
    } else {
        t.list(|t| t.expect("PARTITION").and_then(|()| Ok((t.identifier()?, bounds(t)?))))?
    };
    let automatic = Distribution { columns: Vec::new(), buckets: DEFAULT_BUCKETS, is_auto: true };
    Ok(Definition {
        if_absent,
        columns,
        indexes,
        keys,
        cluster_by,
        comment,
        partitioning,
        partitions,
        distribution: t.after("DISTRIBUTED BY", distribution)?.unwrap_or(automatic),
        rollups: t.after("ROLLUP", |t| t.list(rollup))?.unwrap_or_default(),
        properties: t.properties()?,
    })
}

/// Resolves backslash escapes, which Doris does only for a table's comment in CREATE TABLE. Even
/// there a doubled quote stays doubled.
fn unescape(typed: &str) -> String {
    let mut text = String::new();
    let mut characters = typed.chars();
    while let Some(character) = characters.next() {
        text.push(match (character == '\\').then(|| characters.next()).flatten() {
            Some('n') => '\n',
            Some('t') => '\t',
            Some(escaped) => escaped,
            None => character,
        });
    }
    text
}

pub fn column(t: &mut Tokens) -> Parsed<Column> {
    let start = |t: &mut Tokens| if t.sees("(") { t.enclosed(Tokens::number) } else { Ok(1) };
    Ok(Column {
        name: t.identifier()?,
        kind: column_type(t)?,
        is_key: t.eat("KEY"),
        aggregate: t.eat_any(&AGGREGATES),
        is_nullable: t.eat_any(&["NOT NULL", "NULL"]) != Some("NOT NULL"),
        auto_increment: t.after("AUTO_INCREMENT", start)?,
        default: t.after("DEFAULT", initial)?,
        on_update: t.after("ON UPDATE CURRENT_TIMESTAMP", current_timestamp)?,
        // Doris drops the backslashes, whatever they stood for.
        comment: t.comment()?.replace('\\', ""),
    })
}

fn initial(t: &mut Tokens) -> Parsed<Initial> {
    Ok(match t.eat_any(&["NULL", "CURRENT_TIMESTAMP", "CURRENT_DATE", "BITMAP_EMPTY", "PI", "E"]) {
        Some("NULL") => Initial::Null,
        Some("CURRENT_TIMESTAMP") => Initial::Function(current_timestamp(t)?),
        Some("PI") => Initial::Function(std::f64::consts::PI.to_string()),
        Some("E") => Initial::Function(std::f64::consts::E.to_string()),
        Some(function) => Initial::Function(function.into()),
        None => Initial::Literal(t.literal()?),
    })
}

fn current_timestamp(t: &mut Tokens) -> Parsed<String> {
    if !t.sees("(") {
        return Ok("CURRENT_TIMESTAMP".into());
    }
    Ok(format!("CURRENT_TIMESTAMP({})", t.enclosed(Tokens::number::<u32>)?))
}

fn column_type(t: &mut Tokens) -> Parsed<Type> {
    if let Some(container) = t.eat_any(&["ARRAY <", "MAP <", "STRUCT <"]) {
        let kind = match container {
            "ARRAY <" => Type::Array(column_type(t)?.into()),
            "MAP <" => {
                let key = column_type(t)?;
                t.expect(",")?;
                let value = column_type(t)?;
                Type::Map(key.into(), value.into())
            }
            _ => Type::Struct(t.several(|t| {
                let name = t.identifier()?.to_lowercase();
                t.expect(":")?;
                Ok((name, column_type(t)?))
            })?),
        };
        return t.expect(">").map(|()| kind);
    }
    let Some(name) = Type::NAMES.split_whitespace().find(|name| t.eat(name)) else {
        return t.give_up();
    };
    let has_sizes = !t.eat("( * )") && t.sees("(");
    Ok(Type::scalar(name, &if has_sizes { t.list(Tokens::number)? } else { Vec::new() }))
}

pub fn index(t: &mut Tokens, name: String) -> Parsed<Index> {
    Ok(Index {
        name,
        column: t.enclosed(Tokens::identifier)?,
        is_ngram: t.eat_any(&["USING NGRAM_BF", "USING INVERTED"]) == Some("USING NGRAM_BF"),
        properties: t.properties()?,
        comment: t.comment()?,
    })
}

fn partitioning(t: &mut Tokens) -> Parsed<Option<Partitioning>> {
    let Some(opening) = t.eat_any(&["AUTO PARTITION BY", "PARTITION BY"]) else { return Ok(None) };
    let Some(kind) = t.eat_any(&["RANGE", "LIST"]) else { return t.give_up() };
    let mut unit = None;
    let columns = t.list(|t| {
        if !t.eat("date_trunc (") {
            return t.identifier();
        }
        let column = t.identifier()?;
        t.expect(",")?;
        unit = Some(t.string()?);
        t.expect(")").map(|()| column)
    })?;
    let is_auto = opening.starts_with("AUTO") || unit.is_some();
    Ok(Some(Partitioning { is_list: kind == "LIST", is_auto, columns, unit }))
}

pub fn bounds(t: &mut Tokens) -> Parsed<Bounds> {
    let value = |t: &mut Tokens| if t.eat(MAXVALUE) { Ok(MAXVALUE.into()) } else { t.literal() };
    let key = |t: &mut Tokens| if t.sees("(") { t.list(value) } else { Ok(vec![value(t)?]) };
    if t.eat("VALUES LESS THAN") {
        return Ok(Bounds::Below(if t.eat(MAXVALUE) {
            vec![MAXVALUE.into()]
        } else {
            t.list(value)?
        }));
    }
    if t.eat("VALUES IN") {
        return Ok(Bounds::Among(t.list(key)?));
    }
    t.expect("VALUES [")?;
    let low = t.list(value)?;
    t.expect(",")?;
    let high = t.list(value)?;
    t.expect(")").map(|()| Bounds::Between(low, high))
}

pub fn distribution(t: &mut Tokens) -> Parsed<Distribution> {
    let columns = match t.after("HASH", Tokens::identifiers)? {
        Some(columns) => columns,
        None => t.expect("RANDOM").map(|()| Vec::new())?,
    };
    let is_auto = t.eat("BUCKETS AUTO");
    let buckets = if is_auto { None } else { t.after("BUCKETS", Tokens::number)? };
    Ok(Distribution { columns, buckets: buckets.unwrap_or(DEFAULT_BUCKETS), is_auto })
}

pub fn rollup(t: &mut Tokens) -> Parsed<(String, Vec<String>)> {
    Ok((t.identifier()?, t.identifiers()?))
}
