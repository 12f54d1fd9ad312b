//! Finds the unquoted text that YAML changes on its way to the operator, such as `NO` or `1e3`.
//!
//! The schema tells where text is expected. Elsewhere `no` and `1_000` mean what their writer meant.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    document::{Content, Entry, Node},
    field::{FieldError, FieldErrors, child, item},
    scalar,
};

/// Adds an error for each key, and each value in a place for text, that kubectl would change.
pub fn check(schema: &Value, node: Node<'_>, field: &str, errors: &mut FieldErrors) {
    match node.content() {
        Content::Scalar(..) => check_value(schema, node, field, errors),
        Content::List => {
            let schema = schema.get("items").unwrap_or(schema);
            for (index, node) in node.children().enumerate() {
                // Among a partition's values, this spelling alone is taken to mean NULL.
                if node.plain_text() != Some("null") {
                    check(schema, node, &item(field, index), errors);
                }
            }
        }
        Content::Mapping => check_mapping(schema, node, field, errors),
    }
}

fn check_value(schema: &Value, node: Node<'_>, field: &str, errors: &mut FieldErrors) {
    let Some(text) = node.plain_text() else { return };
    let takes_any_type = schema.get("x-kubernetes-preserve-unknown-fields").is_some();
    let takes_text = schema.get("type").is_some_and(|name| name == "string");
    // In a field of a known type, a null is the usual way to leave the field out.
    if takes_any_type || (takes_text && !scalar::resolve(text).is_null()) {
        refuse_if_changed(text, field, errors);
    }
}

fn check_mapping(schema: &Value, node: Node<'_>, field: &str, errors: &mut FieldErrors) {
    let any_field = schema.get("additionalProperties");
    refuse_commas(schema, node, field, errors);
    // The entries are taken last first, so that one that a merge overrides can be passed over.
    let mut seen = HashSet::new();
    for entry in node.entries().into_iter().rev() {
        let name = entry.key.name();
        if !seen.insert(name.clone()) {
            continue;
        }
        // A key that is read as null has had its error during the conversion to JSON.
        if let Some(text) = entry.key.plain_text()
            && any_field.is_some()
            && !scalar::resolve(text).is_null()
        {
            refuse_if_changed(text, field, errors);
        }
        let known_field = schema.get("properties").and_then(|fields| fields.get(&*name));
        if let Some(schema) = known_field.or(any_field) {
            check(schema, entry.value, &child(field, &name), errors);
        }
    }
}

/// Inside braces, a comma ends a value that has no quotes. What follows it becomes a key without a
/// value, which the API server would drop in silence.
fn refuse_commas(schema: &Value, node: Node<'_>, field: &str, errors: &mut FieldErrors) {
    let is_rest = |before: &Entry<'_>, entry: &Entry<'_>| {
        entry.value.plain_text().is_some_and(|text| scalar::resolve(text).is_null())
            && entry.key.line() == before.key.line()
            && schema.get("properties").and_then(|known| known.get(entry.key.text())).is_none()
    };
    for pieces in node.entries().chunk_by(is_rest) {
        if let [first, rest @ ..] = pieces
            && let Some(start) = first.value.plain_text().filter(|_| !rest.is_empty())
        {
            let whole =
                Vec::from_iter([start].into_iter().chain(rest.iter().map(|it| it.key.text())));
            let error = FieldError::new(
                &child(field, &first.key.name()),
                "ends at its comma, since it is inside braces",
            );
            errors.push(error.suggesting(format!("write \"{}\"", whole.join(","))));
        }
    }
}

fn refuse_if_changed(text: &str, field: &str, errors: &mut FieldErrors) {
    // A number with a leading zero has had its error during the conversion to JSON.
    if scalar::is_changed(text) && !scalar::has_leading_zero(text) {
        let problem = format!("kubectl reads {text} as {}", scalar::resolve(text));
        errors.push(FieldError::new(field, problem).suggesting(format!("write \"{text}\"")));
    }
}
