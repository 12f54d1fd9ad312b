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

pub fn is_expression(key: &str) -> bool {
    key.starts_with("schema.") && key.ends_with(".expr")
}

/// Returns the field of a Table that stands for this option of Flink's connector. Flink stores such
/// an option as a property, beside what it stands for.
pub fn field_for_option(key: &str) -> Option<&'static str> {
    Some(match key {
        "bucket.num" => "spec.buckets",
        "bucket.key" => "spec.bucketKey",
        "auto-increment.fields" => "autoIncrement on the column",
        "connector" | "bootstrap.servers" => "spec.engineRef",
        _ if key.starts_with("fields.") => "aggregate and aggregateParameters on the column",
        _ => return None,
    })
}

fn split(key: &str) -> Option<(usize, &str)> {
    let (position, field) = key.strip_prefix("schema.")?.split_once('.')?;
    Some((position.parse().ok()?, field))
}

/// Turns the declared computed columns and watermark into properties. The columns take their
/// declared positions in an edit that adds or removes one. Otherwise they stay where `live` has them.
pub fn align(mut declared: Declaration, live: &Definition) -> Declaration {
    let wanted = &mut declared.definition;
    if let Some(Watermark { column, expression }) = declared.watermark.take() {
        let fields = [("rowtime", column), ("strategy.expr", expression)];
        wanted
            .properties
            .extend(fields.map(|(field, value)| (format!("schema.watermark.0.{field}"), value)));
    }
    if declared.absent.watermark {
        let keys = live.properties.keys().filter(|key| key.starts_with("schema.watermark."));
        declared.absent.properties.extend(keys.cloned());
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
    let absent = declared.absent.columns.iter().chain(&declared.absent.computed_columns);
    columns.retain(|(_, fields, _)| !absent.clone().any(|name| is_named(fields, name)));
    let added = wanted.columns.iter().filter(|column| live.column(&column.name).is_none()).count();
    let is_new = |it: &ComputedColumn| !stored.values().any(|fields| is_named(fields, &it.name));
    let is_reshaped =
        added > 0 || columns.len() < stored.len() || declared.computed_columns.iter().any(is_new);
    // Positions in a spec that names only some of the columns say nothing about the whole table.
    let takes_positions = is_reshaped && wanted.columns.len() == live.columns.len() + added;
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
            Some((position, known, is_declared)) => {
                if takes_positions {
                    *position = column.position;
                }
                known.extend(fields(column));
                *is_declared = true;
            }
            None => columns.push((column.position, fields(column), true)),
        }
    }
    columns.sort_by_key(|(position, ..)| *position);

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
pub fn extract(table: &Definition) -> Declaration {
    let mut declared = Declaration { definition: table.clone(), ..Declaration::default() };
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
