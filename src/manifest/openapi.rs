//! Checks a value against the OpenAPI schema of a CRD, and suggests how to correct it.

use std::{collections::HashMap, sync::LazyLock};

use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Map, Value};

use super::{
    field::{FieldError, FieldErrors, child, item},
    guess::guess,
};
use crate::status::text;

/// The API server requires this form of a resource's name.
pub const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const ANY_SCALAR: &str = "text, a whole number or a boolean";

/// Adds to `errors` what `schema` refuses in `value`, which is the value of `field`.
pub fn check(schema: &Value, value: &Value, field: &str, errors: &mut FieldErrors) {
    let error = wrong_type(schema, value, field)
        .or_else(|| out_of_bounds(schema, value, field))
        .or_else(|| unknown_choice(schema, value, field))
        .or_else(|| wrong_form(schema, value, field));
    if let Some(error) = error {
        errors.push(error);
    } else if let Some(items) = value.as_array() {
        check_items(schema, items, field, errors);
    } else if let Some(fields) = value.as_object() {
        check_fields(schema, fields, field, errors);
    }
}

fn check_items(schema: &Value, items: &[Value], field: &str, errors: &mut FieldErrors) {
    let is_untyped = schema.get("x-kubernetes-preserve-unknown-fields").is_some();
    for (index, value) in items.iter().enumerate() {
        if let Some(schema) = schema.get("items") {
            check(schema, value, &item(field, index), errors);
        } else if is_untyped && (value.is_array() || value.is_object()) {
            // The operator refuses this later, but until then it would be kept as bulky JSON.
            errors.push(FieldError::new(&item(field, index), format!("must be {ANY_SCALAR}")));
        }
    }
}

fn check_fields(
    schema: &Value,
    fields: &Map<String, Value>,
    parent: &str,
    errors: &mut FieldErrors,
) {
    let known = schema.get("properties").and_then(Value::as_object);
    let mut guesses = Vec::new();
    for (name, value) in fields {
        if errors.is_full() {
            return;
        }
        let field = child(parent, name);
        let known_field = known.and_then(|known| known.get(name));
        if let Some(schema) = known_field.or(schema.get("additionalProperties")) {
            check(schema, value, &field, errors);
        } else if let Some(known) = known {
            let names: Vec<&str> = known.keys().map(String::as_str).collect();
            let unused = names.iter().copied().filter(|name| !fields.contains_key(*name));
            let guessed = guess(name, unused);
            guesses.extend(guessed.clone());
            let suggestion =
                guessed.unwrap_or_else(|| format!("the fields here are {}", names.join(", ")));
            errors.push(FieldError::new(&field, "is not a field").suggesting(suggestion));
        }
    }
    for name in words(schema, "required") {
        if fields.contains_key(name) {
            continue;
        }
        // A required field that was mistyped has had its error already.
        let is_mistyped = guess(name, [name]).is_some_and(|it| guesses.contains(&it));
        if !is_mistyped {
            errors.push(FieldError::new(&child(parent, name), "is required").suggesting("add it"));
        }
    }
}

/// Returns the list of words that `keyword` has in `schema`.
fn words<'a>(schema: &'a Value, keyword: &str) -> Vec<&'a str> {
    let list = schema.get(keyword).and_then(Value::as_array);
    list.into_iter().flatten().filter_map(Value::as_str).collect()
}

fn wrong_type(schema: &Value, value: &Value, field: &str) -> Option<FieldError> {
    let takes_number_or_text = schema.get("x-kubernetes-int-or-string").is_some();
    let wanted = match schema.get("type").and_then(Value::as_str) {
        Some("string") if !value.is_string() => "text",
        Some("integer") if !value.is_i64() => "a whole number",
        Some("boolean") if !value.is_boolean() => "true or false",
        Some("array") if !value.is_array() => "a list",
        Some("object") if !value.is_object() => "a mapping",
        _ if takes_number_or_text && !value.is_i64() && !value.is_string() => "a whole number",
        _ if value.is_f64() => ANY_SCALAR,
        _ => return None,
    };
    let is = |actual: &str| FieldError::new(field, format!("must be {wanted}, and is {actual}"));
    let indentation = "check the indentation and the dashes";
    Some(match value {
        Value::Null => is("empty").suggesting("remove it"),
        Value::Array(_) => is("a list").suggesting(indentation),
        Value::Object(_) => is("a mapping").suggesting(indentation),
        _ if wanted == "a list" => is(&value.to_string()).suggesting("put it in [ and ]"),
        Value::String(_) if wanted == "a mapping" => is(&value.to_string()),
        Value::String(_) => is(&value.to_string()).suggesting("write it without quotes"),
        _ if wanted == "text" || wanted == ANY_SCALAR => {
            is(&format!("read as {value}")).suggesting(format!("write \"{value}\""))
        }
        _ => is(&format!("read as {value}")),
    })
}

fn out_of_bounds(schema: &Value, value: &Value, field: &str) -> Option<FieldError> {
    let problem = match value {
        Value::String(text) => wrong_size(schema, text.chars().count(), "Length", "character"),
        Value::Array(items) => wrong_size(schema, items.len(), "Items", "item"),
        Value::Object(fields) => wrong_size(schema, fields.len(), "Properties", "field"),
        _ => out_of_range(schema, value.as_i64()?),
    };
    Some(FieldError::new(field, problem?))
}

/// The schema's keywords are `min` and `max` followed by `measure`, as in `maxItems`.
fn wrong_size(schema: &Value, size: usize, measure: &str, noun: &str) -> Option<String> {
    let bound = |end: &str| usize::try_from(schema.get(format!("{end}{measure}"))?.as_u64()?).ok();
    match (bound("min"), bound("max")) {
        (Some(least), _) if size < least => {
            Some(format!("must have at least {}", text::count(least, noun)))
        }
        (_, Some(most)) if size > most => {
            Some(format!("must have at most {}", text::count(most, noun)))
        }
        _ => None,
    }
}

fn out_of_range(schema: &Value, number: i64) -> Option<String> {
    let bound = |keyword: &str| schema.get(keyword).and_then(Value::as_i64);
    match (bound("minimum"), bound("maximum")) {
        (Some(least), _) if number < least => Some(format!("must be at least {least}")),
        (_, Some(most)) if number > most => Some(format!("must be at most {most}")),
        _ => None,
    }
}

fn unknown_choice(schema: &Value, value: &Value, field: &str) -> Option<FieldError> {
    let given = value.as_str()?;
    let choices = words(schema, "enum");
    if choices.is_empty() || choices.contains(&given) {
        return None;
    }
    let error = FieldError::new(field, format!("must be one of {}", choices.join(", ")));
    Some(FieldError { suggestion: guess(given, choices), ..error })
}

fn wrong_form(schema: &Value, value: &Value, field: &str) -> Option<FieldError> {
    let given = value.as_str()?;
    let pattern = schema.get("pattern")?.as_str()?;
    if matches(pattern, given) {
        return None;
    }
    let error = FieldError::new(field, format!("{given:?} does not have the form {pattern}"));
    let name_rule = "use lower-case letters, digits and -; a Table can give its table another name in spec.name";
    Some(match pattern {
        NAME => error.suggesting(name_rule),
        "^Auto$" => FieldError::new(field, "must be a number without quotes, or Auto"),
        _ => error,
    })
}

/// Each pattern is compiled once, because compiling takes far longer than matching.
fn matches(pattern: &str, text: &str) -> bool {
    static COMPILED: LazyLock<Mutex<HashMap<String, Option<Regex>>>> =
        LazyLock::new(Mutex::default);
    let mut compiled = COMPILED.lock();
    let regex = compiled.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok());
    regex.as_ref().is_none_or(|regex| regex.is_match(text))
}
