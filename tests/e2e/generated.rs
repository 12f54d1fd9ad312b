//! Files that are made from others. `GENERATE=1 cargo test --test e2e generated` writes them anew.

use std::{env, fmt::Write, fs, process::Command};

use serde::Deserialize;
use serde_json::Value;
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
    let chart = path("charts/tablekeeper");
    let rendered =
        run_helm(&["template", RELEASE, &chart, "--namespace", RELEASE, "--kube-version=1.34.0"]);
    assert_current("manifests/base/operator.yaml", &rendered);

    let version = env!("CARGO_PKG_VERSION");
    assert!(run_helm(&["show", "chart", &chart]).contains(&format!("appVersion: {version}\n")));
}

fn reference(crds: &str) -> String {
    let mut page = String::from("# Reference\n\nEvery field, generated from the CRDs.\n");
    for crd in
        serde_yaml::Deserializer::from_str(crds).map(|text| Value::deserialize(text).unwrap())
    {
        let (kind, schema) = (
            &crd["spec"]["names"]["kind"],
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
        );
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
