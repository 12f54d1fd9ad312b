//! Finds, in a manifest, the field that the operator's validation has refused.

use serde_json::Value;

use super::{admission::guess, read::FieldError};
use crate::schema::Invalid;

/// Those of either engine that people most often mean.
const TYPES: &str = "BOOLEAN TINYINT SMALLINT INT BIGINT FLOAT DOUBLE DECIMAL CHAR VARCHAR STRING BINARY \
    BYTES DATE TIME TIMESTAMP TIMESTAMP_LTZ DATETIME JSON ARRAY MAP";

/// The operator names a list's item, as in `spec.columns[total]`, and a [`FieldError`] counts it.
pub fn locate(Invalid { field, problem }: &Invalid, manifest: &Value) -> FieldError {
    let unknown_type =
        problem.split_once("has no type \"").and_then(|(_, rest)| rest.split('"').next());
    let unknown_column =
        problem.strip_suffix("\" is not in spec.columns").map(|name| name.trim_start_matches('"'));
    let columns = manifest.pointer("/spec/columns").and_then(Value::as_array).into_iter().flatten();
    let suggestion = match (unknown_type, unknown_column) {
        (Some(given), _) => {
            guess(given, TYPES.split(' ').filter(|known| !known.eq_ignore_ascii_case(given)))
        }
        (_, Some(given)) => guess(given, columns.filter_map(|column| column.get("name")?.as_str())),
        _ => None,
    };
    FieldError {
        field: counted(field, manifest).unwrap_or(field.clone()),
        problem: problem.clone(),
        suggestion,
    }
}

fn counted(field: &str, manifest: &Value) -> Option<String> {
    let (list, rest) = field.split_once('[')?;
    let items = manifest.pointer(&format!("/{}", list.replace('.', "/")))?;
    // As in `spec.columns[].default`, which is the first column that has one.
    if let Some(detail) = rest.strip_prefix("].") {
        let index = items.as_array()?.iter().position(|item| item.get(detail).is_some())?;
        return Some(format!("{list}[{index}].{detail}"));
    }
    let is_named = |name: &str| Some(&*name.escape_debug().to_string()) == rest.strip_suffix(']');
    match items {
        Value::Object(fields) => {
            Some(format!("{list}.{}", fields.keys().find(|key| is_named(key))?))
        }
        _ => {
            let is_it =
                |item: &Value| item.get("name").and_then(Value::as_str).is_some_and(is_named);
            Some(format!("{list}[{}]", items.as_array()?.iter().position(is_it)?))
        }
    }
}
