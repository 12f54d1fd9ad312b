//! Checks a resource against the CEL rules of its CRD.

use kube_cel::{CompiledSchema, Validator, compile_schema};
use serde_json::{Map, Value};

use super::field::{FieldError, FieldErrors};

pub struct Rules {
    schema: CompiledSchema,
    validator: Validator,
}

impl Rules {
    pub fn new(schema: &Value) -> Self {
        Self { schema: compile_schema(schema), validator: Validator::new() }
    }

    pub fn check(&self, manifest: &Value, errors: &mut FieldErrors) {
        let needed = needed_part(&self.schema, manifest);
        if let Err(failures) = self.validator.validate_compiled(&self.schema, &needed, None) {
            for failure in failures {
                errors.push(FieldError::new(&failure.field_path, failure.message));
            }
        }
    }
}

/// Copies `value` without the fields that no rule names or applies to. The validator copies its
/// input twice at every level, which for 10,000 partitions would take hundreds of megabytes.
fn needed_part(schema: &CompiledSchema, value: &Value) -> Value {
    if let Some(fields) = value.as_object()
        && !schema.properties.is_empty()
    {
        let mut needed = Map::new();
        for (name, value) in fields {
            if own_rules(schema).any(|rule| rule.contains(name)) {
                needed.insert(name.clone(), value.clone());
            } else if let Some(schema) = schema.properties.get(name)
                && has_rules(schema)
            {
                needed.insert(name.clone(), needed_part(schema, value));
            }
        }
        return Value::Object(needed);
    }
    if let Some(items) = value.as_array()
        && let Some(item_schema) = &schema.items
        && own_rules(schema).next().is_none()
    {
        return items.iter().map(|item| needed_part(item_schema, item)).collect();
    }
    value.clone()
}

/// Returns the text of the rules for this very field. A rule that needs the stored resource is left
/// out, because the validator skips it too.
fn own_rules(schema: &CompiledSchema) -> impl Iterator<Item = &str> {
    let rules = schema.validations.iter().flatten();
    let offline = rules.filter(|it| !it.is_transition_rule || it.rule.optional_old_self.is_some());
    offline.map(|it| it.rule.rule.as_str())
}

/// Says whether this field or any below it has a rule.
fn has_rules(schema: &CompiledSchema) -> bool {
    let mut below = (schema.properties.values())
        .chain(schema.items.as_deref())
        .chain(schema.additional_properties.as_deref())
        .chain([&schema.all_of, &schema.one_of, &schema.any_of].into_iter().flatten());
    !schema.validations.is_empty() || below.any(has_rules)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_sees_all_of_each_field_that_it_names_or_applies_to() {
        let object = |fields: Value| json!({"type": "object", "properties": fields});
        let mut item = object(json!({"size": {"type": "integer"}, "note": {"type": "string"}}));
        item["x-kubernetes-validations"] = json!([{"rule": "self.size > 0"}]);
        let list = json!({"type": "array", "items": item});
        let mut schema = object(json!({"named": list, "ruled": list, "other": {"type": "string"}}));
        schema["x-kubernetes-validations"] = json!([{"rule": "self.named[0].note == 'a'"}]);
        let items = json!([{"size": 1, "note": "a"}]);
        let manifest = json!({"named": items, "ruled": items, "other": "b"});
        let needed = needed_part(&compile_schema(&schema), &manifest);
        assert_eq!(needed, json!({"named": items, "ruled": [{"size": 1}]}));
    }
}
