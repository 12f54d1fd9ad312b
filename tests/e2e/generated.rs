//! Files that are made from others. `GENERATE=1 cargo test --test e2e generated` writes them anew.

use std::{env, fmt::Write, fs, process::Command};

use serde::Deserialize;
use serde_json::{Value, json};
use testbed::{RELEASE, run_helm};

use crate::scene::{PRODUCT, path};

#[track_caller]
fn assert_current(file: &str, content: &str) {
    if env::var_os("GENERATE").is_some() {
        fs::write(path(file), content).unwrap();
    }
    let is_current = fs::read_to_string(path(file)).is_ok_and(|committed| committed == content);
    assert!(is_current, "{file} is out of date; run GENERATE=1 cargo test --test e2e generated");
}

#[test]
fn they_are_current() {
    let crds = String::from_utf8(Command::new(PRODUCT.binary).arg("crds").output().unwrap().stdout)
        .unwrap();
    assert_current("crds/tablekeeper.yaml", &crds);
    assert_current("charts/tablekeeper/files/crds.yaml", &crds);
    assert_current("docs/reference.md", &reference(&crds));
    for crd in parsed(&crds) {
        let name = crd["spec"]["names"]["singular"].as_str().unwrap();
        assert_current(
            &format!("manifests/schemas/{name}_v1alpha1.json"),
            &format!("{:#}\n", editor_schema(&crd)),
        );
    }
    for folder in ["manifests/schemas", "manifests/overlays/base"] {
        assert_current(
            &format!("{folder}/kustomize.json"),
            &format!("{:#}\n", kustomize_schema(&crds)),
        );
    }
    let chart = path("charts/tablekeeper");
    let rendered =
        run_helm(&["template", RELEASE, &chart, "--namespace", RELEASE, "--kube-version=1.34.0"]);
    assert_current("manifests/base/operator.yaml", &rendered);

    let version = env!("CARGO_PKG_VERSION");
    assert!(run_helm(&["show", "chart", &chart]).contains(&format!("appVersion: {version}\n")));
}

fn parsed(crds: &str) -> impl Iterator<Item = Value> {
    serde_yaml::Deserializer::from_str(crds).map(|text| Value::deserialize(text).unwrap())
}

fn schema_of(crd: &Value) -> &Value {
    &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

/// A JSON Schema that refuses unknown fields, as kubectl does.
fn editor_schema(crd: &Value) -> Value {
    fn tighten(schema: &mut Value) {
        let Some(fields) = schema.as_object_mut() else { return };
        if fields.contains_key("x-kubernetes-int-or-string") {
            fields.insert("type".into(), json!(["integer", "string"]));
        }
        fields.retain(|keyword, _| !keyword.starts_with("x-kubernetes-") && keyword != "format");
        for (keyword, inner) in fields.iter_mut() {
            match keyword.as_str() {
                "properties" => inner.as_object_mut().unwrap().values_mut().for_each(tighten),
                "items" | "additionalProperties" => tighten(inner),
                _ => {}
            }
        }
        if fields.contains_key("properties") {
            fields.insert("additionalProperties".into(), json!(false));
        }
    }
    let mut schema = schema_of(crd).clone();
    schema["properties"]["status"] = json!({"type": "object"});
    tighten(&mut schema);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["required"] = json!(["apiVersion", "kind", "metadata", "spec"]);
    schema["properties"]["apiVersion"] = json!({"const": "tablekeeper.dev/v1alpha1"});
    schema["properties"]["kind"] = json!({"const": crd["spec"]["names"]["kind"]});
    schema["properties"]["metadata"] = json!({"type": "object"});
    schema
}

/// An OpenAPI document that says only which lists of a Table are merged by name.
fn kustomize_schema(crds: &str) -> Value {
    fn merged_lists(schema: &Value) -> Option<Value> {
        if schema["items"]["required"].as_array().is_some_and(|it| it.contains(&json!("name"))) {
            return Some(json!({
                "type": "array",
                "items": {"type": "object"},
                "x-kubernetes-patch-strategy": "merge",
                "x-kubernetes-patch-merge-key": "name",
            }));
        }
        let fields = schema["properties"].as_object()?.iter();
        let fields = serde_json::Map::from_iter(
            fields.filter_map(|(name, it)| Some((name.clone(), merged_lists(it)?))),
        );
        (!fields.is_empty()).then(|| json!({"type": "object", "properties": fields}))
    }
    let table = parsed(crds).find(|crd| crd["spec"]["names"]["kind"] == "Table").unwrap();
    json!({"definitions": {"dev.tablekeeper.v1alpha1.Table": {
        "type": "object",
        "properties": {"spec": merged_lists(&schema_of(&table)["properties"]["spec"])},
        "x-kubernetes-group-version-kind": [{"group": "tablekeeper.dev", "version": "v1alpha1", "kind": "Table"}],
    }}})
}

fn reference(crds: &str) -> String {
    let mut page = String::from("# Reference\n\nEvery field, generated from the CRDs.\n");
    for crd in parsed(crds) {
        let (kind, schema) = (&crd["spec"]["names"]["kind"], schema_of(&crd));
        let (kind, description) = (kind.as_str().unwrap(), schema["description"].as_str().unwrap());
        write!(page, "\n## {kind}\n\n{description}\n\n| Field | Type | Meaning |\n|---|---|---|\n")
            .unwrap();
        add_fields(&mut page, "", schema);
    }
    page
}

fn add_fields(page: &mut String, prefix: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&name.as_str().into()));
        let (required, meaning) = (
            if is_required { ", required" } else { "" },
            field["description"].as_str().unwrap_or_default(),
        );
        writeln!(page, "| `{prefix}{name}` | {}{required} | {meaning} |", type_of(field)).unwrap();
        // Conditions are Kubernetes' own.
        if name != "conditions" {
            add_fields(page, &format!("{prefix}{name}."), field);
            add_fields(page, &format!("{prefix}{name}[]."), &field["items"]);
        }
    }
}

fn type_of(field: &Value) -> String {
    match (field["enum"].as_array(), field["type"].as_str()) {
        (Some(choices), _) => {
            choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" / ")
        }
        (_, Some("array")) => format!("list of {}", type_of(&field["items"])),
        (_, Some("object")) if field["additionalProperties"].is_object() => "map".into(),
        (_, kind) => kind.unwrap_or("value").into(),
    }
}
