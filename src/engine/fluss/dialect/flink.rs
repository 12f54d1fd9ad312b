//! Stores Flink's computed columns and watermark in custom properties, as Flink's catalog does.
//!
//! A computed column is stored under its position among all columns, and Flink cannot open a table
//! in which a position is past the last column.

use std::collections::{BTreeMap, BTreeSet};

use crate::schema::{ComputedColumn, Declaration, Definition, Watermark};

/// The properties of one column, without their `schema.<position>.` prefix.
type Fields = BTreeMap<String, String>;

/// Whether the property belongs to a computed column, and so has a position in its name.
pub fn is_position(key: &str) -> bool {
    split(key).is_some()
}

/// Whether the property is the type of an expression, which Flink records and does not read back.
pub fn is_derived(key: &str) -> bool {
    key.starts_with("schema.") && key.ends_with(".data-type")
}

/// Whether the property belongs to a computed column or a watermark.
pub fn is_part_of_schema(key: &str) -> bool {
    key.starts_with("schema.")
}

fn split(key: &str) -> Option<(usize, &str)> {
    let (position, field) = key.strip_prefix("schema.")?.split_once('.')?;
    Some((position.parse().ok()?, field))
}

/// Turns the declared computed columns and watermark into properties. A column that the `live`
/// table already has keeps its position if it can.
pub fn align(mut declared: Declaration, live: &Definition) -> Declaration {
    let wanted = &mut declared.definition;
    if let Some(Watermark { column, expression }) = declared.watermark.take() {
        let fields = [("rowtime", column), ("strategy.expr", expression)];
        wanted
            .properties
            .extend(fields.map(|(field, value)| (format!("schema.watermark.0.{field}"), value)));
    }
    let mut stored = BTreeMap::<usize, Fields>::new();
    for (key, value) in &live.properties {
        if let Some((position, field)) = split(key) {
            stored.entry(position).or_default().insert(field.into(), value.clone());
        }
    }
    let is_named = |fields: &Fields, name: &String| fields.get("name") == Some(name);
    let mut columns: Vec<(usize, Fields, bool)> =
        stored.iter().map(|(at, fields)| (*at, fields.clone(), false)).collect();
    columns.retain(|(_, fields, _)| {
        !declared.absent.columns.iter().any(|name| is_named(fields, name))
    });
    for column in std::mem::take(&mut declared.computed_columns) {
        let previous = declared
            .renames
            .iter()
            .find(|rename| rename.to == column.name)
            .map(|rename| &rename.from);
        let is_same_column = |fields: &Fields| {
            is_named(fields, &column.name) || previous.is_some_and(|name| is_named(fields, name))
        };
        match columns.iter_mut().find(|(_, fields, _)| is_same_column(fields)) {
            Some((_, known, is_declared)) => {
                known.extend(fields(column));
                *is_declared = true;
            }
            None => columns.push((column.position, fields(column), true)),
        }
    }
    columns.sort_by_key(|(position, ..)| *position);

    let added = wanted.columns.iter().filter(|column| live.column(&column.name).is_none()).count();
    let mut placed = BTreeMap::<usize, Fields>::new();
    let mut next_free = 0;
    for (earlier, (position, fields, is_declared)) in columns.into_iter().enumerate() {
        let position = position.min(live.columns.len() + added + earlier).max(next_free);
        if is_declared || stored.get(&position) != Some(&fields) {
            wanted.properties.extend(
                fields
                    .iter()
                    .map(|(field, value)| (format!("schema.{position}.{field}"), value.clone())),
            );
        }
        placed.insert(position, fields);
        next_free = position + 1;
    }
    let is_stale = |key: &&String| {
        split(key).is_some_and(|(at, field)| {
            placed.get(&at).is_none_or(|fields| !fields.contains_key(field))
        })
    };
    declared.absent.properties.extend(live.properties.keys().filter(is_stale).cloned());
    declared
}

/// Takes the computed columns and the watermark out of the properties, which reverses [`align`].
pub fn extract(mut declared: Declaration) -> Declaration {
    let properties = &mut declared.definition.properties;
    let positions: BTreeSet<usize> =
        properties.keys().filter_map(|key| Some(split(key)?.0)).collect();
    let mut take = |prefix: &str, first: &str, second: &str| {
        let [first, second] = [first, second].map(|field| format!("schema.{prefix}.{field}"));
        let both = properties.get(&first).cloned().zip(properties.get(&second).cloned())?;
        let comment = properties.remove(&format!("schema.{prefix}.comment"));
        properties.retain(|key, _| *key != first && *key != second);
        Some((both, comment))
    };
    for position in positions {
        if let Some(((name, expression), comment)) = take(&position.to_string(), "name", "expr") {
            let column = ComputedColumn { position, name, expression, data_type: None, comment };
            declared.computed_columns.push(column);
        }
    }
    let watermark = take("watermark.0", "rowtime", "strategy.expr");
    declared.watermark =
        watermark.map(|((column, expression), _)| Watermark { column, expression });
    declared
}

fn fields(column: ComputedColumn) -> Fields {
    let fields = [
        ("name", Some(column.name)),
        ("expr", Some(column.expression)),
        ("data-type", column.data_type.map(|data_type| data_type.to_string())),
        ("comment", column.comment),
    ];
    fields.into_iter().filter_map(|(field, value)| Some((field.into(), value?))).collect()
}
