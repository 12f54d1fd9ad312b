//! What the API server would refuse in a manifest, told offline from the same CRDs.

use std::{collections::HashMap, sync::LazyLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_cel::{CompiledSchema, Validator, compile_schema};
use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Value, json};

use super::{
    read::{Document, FieldError, child},
    spelling,
};
use crate::{api::crds, status::text};

const NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
const QUOTE_IT: &str = "put it in quotes";

/// By kind.
pub struct Admission(HashMap<String, (Value, CompiledSchema)>, Validator);

impl Admission {
    pub fn new() -> Self {
        let entry = |crd: &Value| {
            let mut schema = crd.pointer("/spec/versions/0/schema/openAPIV3Schema")?.clone();
            let rules = compile_schema(&schema);
            let mut metadata = json!(schemars::schema_for!(ObjectMeta));
            let name = json!({"type": "string", "maxLength": 253, "pattern": NAME});
            *metadata.pointer_mut("/properties/name")? = name;
            metadata.as_object_mut()?.insert("required".into(), json!(["name"]));
            let given = [
                ("metadata", metadata),
                ("apiVersion", json!({})),
                ("kind", json!({})),
                ("status", json!({})),
            ];
            schema
                .get_mut("properties")?
                .as_object_mut()?
                .extend(given.map(|(name, it)| (name.into(), it)));
            schema.as_object_mut()?.insert("required".into(), json!(["metadata", "spec"]));
            Some((crd.pointer("/spec/names/kind")?.as_str()?.into(), (schema, rules)))
        };
        Self(crds().iter().filter_map(entry).collect(), Validator::new())
    }

    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// What kubectl would send otherwise than it was written.
    pub fn misreadings(&self, kind: &str, document: &Document) -> Vec<FieldError> {
        let mut field_errors = document.field_errors.clone();
        if let Some((schema, _)) = self.0.get(kind) {
            spelling::check(schema, &document.value, &document.written, "", &mut field_errors);
        }
        field_errors
    }

    pub fn field_errors(&self, kind: &str, manifest: &Value) -> Vec<FieldError> {
        let Some((schema, rules)) = self.0.get(kind) else { return Vec::new() };
        let mut field_errors = Vec::new();
        check(schema, manifest, "", &mut field_errors);
        if field_errors.is_empty()
            && let Err(errors) = self.1.validate_compiled(rules, manifest, None)
        {
            field_errors.extend(
                errors.into_vec().into_iter().map(|it| FieldError::new(&it.field_path, it.message)),
            );
        }
        field_errors
    }
}

/// "did you mean ...?", if one of `choices` is near enough.
pub fn guess<'a>(given: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let likeness =
        |choice: &str| strsim::jaro_winkler(&given.to_lowercase(), &choice.to_lowercase());
    let best = choices.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.filter(|best| likeness(best) > 0.8).map(|best| format!("did you mean {best}?"))
}

fn check(schema: &Value, value: &Value, field: &str, field_errors: &mut Vec<FieldError>) {
    if let Some(field_error) =
        wrong_type(schema, value, field).or_else(|| out_of_bounds(schema, value, field))
    {
        return field_errors.push(field_error);
    }
    if let Some((items, schema)) = value.as_array().zip(schema.get("items")) {
        for (index, item) in items.iter().enumerate() {
            check(schema, item, &format!("{field}[{index}]"), field_errors);
        }
    }
    let Some(fields) = value.as_object() else { return };
    let known = schema.get("properties").and_then(Value::as_object);
    let mut meant = Vec::new();
    for (name, value) in fields {
        match (
            known.and_then(|known| known.get(name)).or(schema.get("additionalProperties")),
            known,
        ) {
            (Some(schema), _) => check(schema, value, &child(field, name), field_errors),
            (None, Some(known)) => {
                let unused = known.keys().filter(|name| !fields.contains_key(*name));
                let all = || {
                    format!(
                        "the fields here are {}",
                        Vec::from_iter(known.keys().cloned()).join(", ")
                    )
                };
                let suggestion =
                    guess(name, unused.map(String::as_str)).inspect(|it| meant.push(it.clone()));
                field_errors.push(
                    FieldError::new(&child(field, name), "is not a field")
                        .suggesting(suggestion.unwrap_or_else(all)),
                );
            }
            (None, None) => {}
        }
    }
    for name in words(schema, "required").filter(|name| !fields.contains_key(*name)) {
        if guess(name, [name]).is_none_or(|it| !meant.contains(&it)) {
            field_errors
                .push(FieldError::new(&child(field, name), "is required").suggesting("add it"));
        }
    }
}

fn words<'a>(schema: &'a Value, keyword: &str) -> impl Iterator<Item = &'a str> + Clone {
    schema.get(keyword).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

fn wrong_type(schema: &Value, value: &Value, field: &str) -> Option<FieldError> {
    let (wanted, fits) = match schema.get("type").and_then(Value::as_str) {
        Some("string") => ("text", value.is_string()),
        Some("integer") => ("a whole number", value.is_i64()),
        Some("boolean") => ("true or false", value.is_boolean()),
        Some("array") => ("a list", value.is_array()),
        Some("object") => ("a mapping", value.is_object()),
        _ if schema.get("x-kubernetes-int-or-string").is_some() => {
            ("a whole number", value.is_i64() || value.is_string())
        }
        _ => ("text, a whole number or a boolean", !value.is_f64()),
    };
    let (actual, suggestion) = match value {
        _ if fits => return None,
        Value::Null => ("empty".into(), "remove it"),
        Value::Array(_) => ("a list".into(), "check the indentation and the dashes"),
        Value::Object(_) => ("a mapping".into(), "check the indentation and the dashes"),
        _ if wanted == "a list" => (value.to_string(), "put it in [ and ]"),
        Value::String(_) => (value.to_string(), "write it without quotes"),
        _ => (format!("read as {value}"), QUOTE_IT),
    };
    let field_error = FieldError::new(field, format!("must be {wanted}, and is {actual}"));
    let is_apt = suggestion != QUOTE_IT || wanted.starts_with("text");
    Some(if is_apt && suggestion == QUOTE_IT {
        field_error.suggesting(format!("write \"{value}\""))
    } else if is_apt && (wanted != "a mapping" || !value.is_string()) {
        field_error.suggesting(suggestion)
    } else {
        field_error
    })
}

fn out_of_bounds(schema: &Value, value: &Value, field: &str) -> Option<FieldError> {
    let count = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
    let (size, least, most, noun) = match value {
        Value::String(text) => {
            (count(text.chars().count()), "minLength", "maxLength", Some("character"))
        }
        Value::Array(items) => (count(items.len()), "minItems", "maxItems", Some("item")),
        Value::Object(fields) => {
            (count(fields.len()), "minProperties", "maxProperties", Some("field"))
        }
        _ => (value.as_i64()?, "minimum", "maximum", None),
    };
    let bound = |keyword: &str| schema.get(keyword).and_then(Value::as_i64);
    let under = bound(least).filter(|bound| size < *bound).map(|bound| ("least", bound));
    if let Some((end, bound)) =
        under.or(bound(most).filter(|bound| size > *bound).map(|bound| ("most", bound)))
    {
        return Some(FieldError::new(
            field,
            match noun {
                Some(noun) => format!("must have at {end} {}", text::count(bound as usize, noun)),
                None => format!("must be at {end} {bound}"),
            },
        ));
    }
    let (given, choices) = (value.as_str()?, words(schema, "enum"));
    if choices.clone().count() > 0 && choices.clone().all(|choice| choice != given) {
        let field_error = FieldError::new(
            field,
            format!("must be one of {}", Vec::from_iter(choices.clone()).join(", ")),
        );
        return Some(FieldError { suggestion: guess(given, choices), ..field_error });
    }
    let pattern = schema.get("pattern")?.as_str().filter(|pattern| !matches(pattern, given))?;
    let field_error = FieldError::new(field, format!("{given:?} does not have the form {pattern}"));
    let name_rule = "use lower-case letters, digits and -; a Table can give its table another name in spec.name";
    Some(match pattern {
        NAME => field_error.suggesting(name_rule),
        "^Auto$" => FieldError::new(field, "must be a number without quotes, or Auto"),
        _ => field_error,
    })
}

fn matches(pattern: &str, text: &str) -> bool {
    static COMPILED: LazyLock<Mutex<HashMap<String, Option<Regex>>>> =
        LazyLock::new(Mutex::default);
    let mut compiled = COMPILED.lock();
    let regex = compiled.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok());
    regex.as_ref().is_none_or(|regex| regex.is_match(text))
}
