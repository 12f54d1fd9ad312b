//! Finds the values that YAML changes on their way to the operator, such as `NO`, `1e3` and `2026_01`.

use serde_json::Value;

use super::read::{FieldError, child, has_leading_zero, is_respelled, resolve};

/// Finds each key, and each value in a place for text, that does not arrive as it was `written`.
pub fn check(
    schema: &Value,
    value: &Value,
    written: &Value,
    field: &str,
    field_errors: &mut Vec<FieldError>,
) {
    let mut refuse = |field: &str, text: &str, value: &Value| {
        // A number with a leading zero has its flaw already.
        if !value.is_number() || !has_leading_zero(text) {
            let field_error = FieldError::new(field, format!("kubectl reads {text} as {value}"));
            field_errors.push(field_error.suggesting(format!("write {}", Value::from(text))));
        }
    };
    match written {
        Value::String(text) if is_respelled(text, value) => {
            // In a field of a known type, a null is the usual way to leave the field out.
            let is_text = schema.get("type").is_some_and(|it| it == "string") && !value.is_null();
            if is_text || schema.get("x-kubernetes-preserve-unknown-fields").is_some() {
                refuse(field, text, value);
            }
        }
        Value::Array(items) => {
            let schema = schema.get("items").unwrap_or(schema);
            let values = value.as_array().into_iter().flatten();
            for (index, (value, written)) in values.zip(items).enumerate() {
                check(schema, value, written, &format!("{field}[{index}]"), field_errors);
            }
        }
        Value::Object(fields) => {
            let any = schema.get("additionalProperties");
            let is_changed =
                |key: &&String| value.get(key).is_none() && is_respelled(key, &resolve(key));
            let (changed, kept): (Vec<_>, Vec<_>) =
                fields.iter().partition(|(key, _)| any.is_some() && is_changed(key));
            changed.into_iter().for_each(|(key, _)| refuse(field, key, &resolve(key)));
            for (name, written) in kept {
                if let Some(schema) = schema.get("properties").and_then(|it| it.get(name)).or(any) {
                    let value = value.get(name).unwrap_or(&Value::Null);
                    check(schema, value, written, &child(field, name), field_errors);
                }
            }
        }
        _ => {}
    }
}
