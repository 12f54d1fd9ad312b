//! Converts a part of a document to the JSON that the API server gets from kubectl.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::{
    document::{Content, Node, Style},
    field::{FieldError, FieldErrors, child, item},
    scalar,
};

/// Converts `node`, which is the value of `field`. Adds to `errors` what kubectl would refuse, and
/// what it would drop or change without a word in a field of any type.
pub fn convert(node: Node<'_>, field: &str, errors: &mut FieldErrors) -> Value {
    match node.content() {
        Content::Scalar(Style::Plain, text) => convert_plain(text, field, errors),
        Content::Scalar(Style::Quoted, text) => text.into(),
        Content::Scalar(Style::Binary, text) => {
            let error = FieldError::new(field, "has the tag !!binary, which is not supported");
            errors.push(error.suggesting("write the text itself"));
            text.into()
        }
        Content::List => {
            let items = node.children().enumerate();
            items.map(|(index, node)| convert(node, &item(field, index), errors)).collect()
        }
        Content::Mapping => convert_mapping(node, field, errors),
    }
}

fn convert_plain(text: &str, field: &str, errors: &mut FieldErrors) -> Value {
    let value = scalar::resolve(text);
    if value.is_number() && scalar::has_leading_zero(text) {
        let error = FieldError::new(field, format!("kubectl reads {text} as the number {value}"));
        errors.push(error.suggesting(format!("write \"{text}\", or remove the leading zero")));
    } else if scalar::is_not_finite(text) {
        let error = FieldError::new(field, format!("kubectl cannot send {text} as a number"));
        errors.push(error.suggesting(format!("write \"{text}\"")));
    }
    value
}

fn convert_mapping(node: Node<'_>, parent: &str, errors: &mut FieldErrors) -> Value {
    let mut fields = Map::new();
    // A merge may override a field, so only a repeat within one mapping is an error.
    let mut first_keys = HashMap::new();
    for entry in node.entries() {
        if let Some(error) = unusable_key(entry.key, parent) {
            errors.push(error);
            continue;
        }
        // A key is converted only for its errors, such as a leading zero.
        convert(entry.key, parent, errors);
        let name = entry.key.name();
        let field = child(parent, &name);
        let first = first_keys.entry((entry.mapping, name.clone())).or_insert(entry.key);
        if first.index != entry.key.index {
            let problem = format!("is given twice, first on line {}", first.line());
            errors.push(FieldError::new(&field, problem).suggesting("remove one"));
        }
        fields.insert(name.into_owned(), convert(entry.value, &field, errors));
    }
    // The API server reads a null as no field.
    fields.retain(|_, value| !value.is_null());
    Value::Object(fields)
}

fn unusable_key(key: Node<'_>, parent: &str) -> Option<FieldError> {
    match key.content() {
        Content::List | Content::Mapping => {
            let error = FieldError::new(parent, "has a list or a mapping as a key");
            Some(error.suggesting("put a value that begins with { or [ in quotes"))
        }
        Content::Scalar(Style::Plain, text) if scalar::resolve(text).is_null() => {
            let error = FieldError::new(parent, "has a key that kubectl reads as null");
            Some(error.suggesting(format!("write \"{text}\"")))
        }
        _ if key.is_merge_key() => {
            Some(FieldError::new(&child(parent, "<<"), "must be a mapping or a list of mappings"))
        }
        Content::Scalar(..) => None,
    }
}
