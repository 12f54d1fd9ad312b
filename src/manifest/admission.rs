//! Says what the API server would refuse in a manifest, offline and from the same CRDs.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::{cel::Rules, field::FieldErrors, openapi, resource::Resource, spelling};
use crate::api::crds;

pub struct Admission {
    kinds: BTreeMap<String, Checks>,
}

/// These are the checks for one kind of resource.
struct Checks {
    schema: Value,
    rules: Rules,
}

impl Admission {
    pub fn new() -> Self {
        let kind_and_checks = |crd: &Value| {
            let kind = crd.pointer("/spec/names/kind")?.as_str()?;
            let schema = crd.pointer("/spec/versions/0/schema/openAPIV3Schema")?;
            let checks = Checks { schema: with_common_fields(schema)?, rules: Rules::new(schema) };
            Some((kind.to_owned(), checks))
        };
        Self { kinds: crds().iter().filter_map(kind_and_checks).collect() }
    }

    pub fn kinds(&self) -> impl Iterator<Item = &str> {
        self.kinds.keys().map(String::as_str)
    }

    /// Adds to `errors` the unquoted text that kubectl would send as something else.
    pub fn check_spelling(&self, kind: &str, resource: &Resource, errors: &mut FieldErrors) {
        if let Some(checks) = self.kinds.get(kind) {
            spelling::check(&checks.schema, resource.node(), "", errors);
        }
    }

    /// Returns what the schema refuses or, if that is nothing, what the CEL rules refuse.
    pub fn field_errors(&self, kind: &str, manifest: &Value) -> FieldErrors {
        let mut errors = FieldErrors::default();
        if let Some(checks) = self.kinds.get(kind) {
            openapi::check(&checks.schema, manifest, "", &mut errors);
            if errors.is_empty() {
                checks.rules.check(manifest, &mut errors);
            }
        }
        errors
    }
}

/// Adds the fields that every resource has. A CRD leaves those to the API server.
fn with_common_fields(schema: &Value) -> Option<Value> {
    let mut metadata = json!(schemars::schema_for!(ObjectMeta));
    *metadata.pointer_mut("/properties/name")? =
        json!({"type": "string", "maxLength": 253, "pattern": openapi::NAME});
    metadata.as_object_mut()?.insert("required".into(), json!(["name"]));

    let mut schema = schema.clone();
    schema.as_object_mut()?.insert("required".into(), json!(["metadata", "spec"]));
    let fields = schema.get_mut("properties")?.as_object_mut()?;
    fields.insert("metadata".into(), metadata);
    for unchecked in ["apiVersion", "kind", "status"] {
        fields.insert(unchecked.into(), json!({}));
    }
    Some(schema)
}
