//! Builds the CustomResourceDefinitions, in the form in which the API server stores them.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{alter_job::AlterJob, engine::Engine, table::Table};

pub fn crds() -> [Value; 3] {
    let mut crds = [json!(Engine::crd()), json!(Table::crd()), json!(AlterJob::crd())];
    for crd in &mut crds {
        if let Some(root) = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema") {
            tidy(root);
        }
        let status = "/spec/versions/0/schema/openAPIV3Schema/properties/status";
        if let Some(Value::Object(status)) = crd.pointer_mut(status) {
            // Without this default, Flux and Helm take a resource that was never reconciled for a
            // ready one.
            status.insert("default".into(), json!({"observedGeneration": -1}));
            // The status has one writer. Otherwise the API server records an owner for each of its
            // fields, which is over a quarter of its work in every later write.
            status.insert("x-kubernetes-map-type".into(), json!("atomic"));
        }
        // Deleting a CRD deletes every resource of its kind, so no tool may do so in passing.
        if let Some(Value::Object(metadata)) = crd.get_mut("metadata") {
            let keep = json!({
                "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
                "helm.sh/resource-policy": "keep",
                "kustomize.toolkit.fluxcd.io/prune": "disabled",
            });
            metadata.insert("annotations".into(), keep);
        }
        // The server drops empty lists, and GitOps tools would see that as a difference.
        if let Some(Value::Object(names)) = crd.pointer_mut("/spec/names") {
            names.retain(|_, value| *value != json!([]));
        }
    }
    crds
}

/// Removes what the derive adds for Rust's sake. Without `nullable` the server reads
/// `field: null` as no field, and without `default` it stores only what was applied.
fn tidy(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    schema.remove("default");
    schema.remove("nullable");
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if matches!(schema.get("format").and_then(Value::as_str), Some("uint32" | "uint")) {
        schema.insert("format".into(), json!("int64"));
    }
    for bound in ["minimum", "maximum", "multipleOf"] {
        if let Some(number) = schema.get(bound).and_then(Value::as_f64) {
            schema.insert(bound.into(), json!(number as i64));
        }
    }
    for (keyword, inner) in schema {
        match (keyword.as_str(), &mut *inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(tidy),
            ("items" | "additionalProperties", inner) => tidy(inner),
            _ => {}
        }
        // The only such list holds a partition's values, among which null stands for NULL.
        if keyword == "items"
            && let Value::Object(items) = inner
            && items.contains_key("x-kubernetes-preserve-unknown-fields")
        {
            items.insert("nullable".into(), json!(true));
        }
    }
}
