//! Finds, in a manifest, the field that the operator's validation has refused.

use serde_json::Value;

use super::{
    field::{FieldError, child, item},
    guess::guess,
};
use crate::schema::Invalid;

/// A mistyped type is compared with these, which are the commonest types of either engine.
const TYPES: &str = "BOOLEAN TINYINT SMALLINT INT BIGINT FLOAT DOUBLE DECIMAL CHAR VARCHAR STRING BINARY \
    BYTES DATE TIME TIMESTAMP TIMESTAMP_LTZ DATETIME JSON ARRAY MAP";

/// Turns the operator's refusal into an error whose field can be found in the file.
pub fn locate(invalid: &Invalid, manifest: &Value) -> FieldError {
    let field = with_index(&invalid.field, manifest).unwrap_or_else(|| invalid.field.clone());
    let error = FieldError::new(&field, &invalid.problem);
    FieldError { suggestion: suggestion(&invalid.problem, manifest), ..error }
}

/// Guesses the type or the column that was meant, if `problem` is about an unknown one.
fn suggestion(problem: &str, manifest: &Value) -> Option<String> {
    if let Some((_, rest)) = problem.split_once("has no type \"") {
        let given = rest.split('"').next()?;
        return guess(given, TYPES.split(' ').filter(|known| !known.eq_ignore_ascii_case(given)));
    }
    let given = problem.strip_suffix("\" is not in spec.columns")?.trim_start_matches('"');
    let columns = manifest.pointer("/spec/columns")?.as_array()?;
    guess(given, columns.iter().filter_map(|column| column.get("name")?.as_str()))
}

/// The operator calls an item by its name, as in `spec.columns[total]`. This returns the field
/// with the item's index, as in `spec.columns[1]`.
fn with_index(field: &str, manifest: &Value) -> Option<String> {
    let (parent, rest) = field.split_once('[')?;
    let collection = manifest.pointer(&format!("/{}", parent.replace('.', "/")))?;
    // A field such as `spec.columns[].default` means the first column that has a default.
    if let Some(detail) = rest.strip_prefix("].") {
        let index = collection.as_array()?.iter().position(|it| it.get(detail).is_some())?;
        return Some(child(&item(parent, index), detail));
    }
    let escaped_name = rest.strip_suffix(']')?;
    let is_wanted = |name: &str| name.escape_debug().eq(escaped_name.chars());
    if let Some(fields) = collection.as_object() {
        return Some(child(parent, fields.keys().find(|key| is_wanted(key))?));
    }
    let has_name = |it: &Value| it.get("name").and_then(Value::as_str).is_some_and(is_wanted);
    Some(item(parent, collection.as_array()?.iter().position(has_name)?))
}

/// Does the reverse of [`locate`] for the field of an error, and drops what is below the item.
pub fn by_name(field: &str, manifest: &Value) -> String {
    if let Some(key) = field.strip_prefix("spec.properties.") {
        return Invalid::property(key, "").field;
    }
    let named = || {
        let (list, rest) = field.strip_prefix("spec.")?.split_once('[')?;
        let pointer = format!("/spec/{}/{}/name", list.replace('.', "/"), rest.split_once(']')?.0);
        Some(Invalid::item(list, manifest.pointer(&pointer)?.as_str()?, "").field)
    };
    named().unwrap_or_else(|| field.into())
}
