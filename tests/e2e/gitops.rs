//! What Argo CD and Flux see and do.

use std::fs;

use serde_json::{Value, json};
use testbed::{Resource, run_lua};

use crate::{
    doris::{Warehouse, columns},
    scene::path,
};

fn lua(value: &Value) -> String {
    let table = |items: Vec<String>| format!("{{{}}}", items.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, value)| format!("[ {key:?} ]={}", lua(value))).collect())
        }
        Value::String(text) => format!("[====[{text}]====]"),
        other => other.to_string(),
    }
}

/// What Argo CD shows. For a Table or a job, Flux's expressions must say the same.
fn health(resource: &Resource) -> String {
    let object = resource.get();
    let in_argo = argo_health(&object);
    if object["kind"] != "Engine" {
        assert_eq!(flux_health(&object), in_argo);
    }
    in_argo
}

/// Flux tries the expressions in this order, with the object's fields as variables.
fn flux_health(object: &Value) -> &'static str {
    let text = fs::read_to_string(path("manifests/gitops/flux/kustomizations.yaml")).unwrap();
    let kustomization: Value = serde_yaml::from_str(text.split("\n---").next().unwrap()).unwrap();
    let checks = kustomization["spec"]["healthCheckExprs"].as_array().unwrap();
    let check = checks.iter().find(|check| check["kind"] == object["kind"]).unwrap();
    let holds = |name: &str| {
        let rule = check[name]
            .as_str()
            .unwrap()
            .replace("status.", "self.status.")
            .replace("metadata.", "self.meta.");
        let text_map = json!({"type": "object", "additionalProperties": {"type": "string"}});
        let meta = json!({"type": "object", "properties": {"annotations": text_map}});
        let schema = json!({"type": "object", "properties": {"meta": meta}, "x-kubernetes-validations": [{"rule": rule, "message": "false"}]});
        let object = json!({"status": object["status"], "meta": object["metadata"]});
        let failure = kube_cel::Validator::new().validate(&schema, &object, None).err();
        failure.into_iter().flatten().inspect(|it| assert_eq!(it.message, "false")).count() == 0
    };
    let states = [("inProgress", "Progressing"), ("failed", "Degraded"), ("current", "Healthy")];
    states.into_iter().find(|(name, _)| holds(name)).map_or("Progressing", |(_, state)| state)
}

/// In Lua 5.1, with nothing but `obj` and `ipairs`.
fn argo_health(object: &Value) -> String {
    let script = fs::read_to_string(path("manifests/gitops/argocd/health.lua")).unwrap();
    run_lua(&format!(
        "local check = function()\n{script}\nend\n\
         local health = setfenv(check, {{obj = {}, ipairs = ipairs}})()\n\
         assert(#health.message > 0) io.write(health.status)",
        lua(object)
    ))
}

#[test]
fn argo_cd_and_flux_read_the_statuses_that_the_operator_writes() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let add = |name: &str, kind: &str| {
        warehouse.job(name, json!([{"addColumn": {"name": name, "type": kind}}]))
    };
    let (finished, failed) = (add("good", "INT"), add("bad", "UUID"));
    finished.wait_phase("Finished");
    failed.wait_phase("Failed");
    warehouse.engine.wait_ready();
    orders.wait_ready();
    assert_eq!(
        [&warehouse.engine, &orders, &finished, &failed].map(health),
        ["Healthy", "Healthy", "Healthy", "Degraded"]
    );

    let truncate = warehouse.job("empty", json!([{"truncate": {}}]));
    truncate.wait_phase("AwaitingApproval");
    orders.edit(json!({"columns": columns(json!([{"name": "n", "absent": true}]))}));
    orders.wait_for("Reconciling", "AwaitingApproval");
    assert_eq!([&truncate, &orders].map(health), ["Degraded"; 2]);
    warehouse.kill_operator();
    orders.annotate("approve", orders.get()["status"]["digest"].as_str().unwrap());
    assert_eq!(health(&orders), "Progressing");
    warehouse.start_operator();
    orders.wait_ready();
    assert_eq!(health(&orders), "Healthy");

    orders.edit(json!({"comment": "\\"}));
    orders.wait_for("Stalled", "InvalidSpec");
    assert_eq!(health(&orders), "Degraded");
    warehouse.engine.edit(json!({"credentialsSecret": "missing"}));
    warehouse.engine.wait_for("Reconciling", "CredentialsUnavailable");
    assert_eq!(health(&warehouse.engine), "Progressing");

    warehouse.kill_operator();
    orders.edit(json!({"comment": null}));
    assert_eq!([&orders, &warehouse.table("new", json!({}))].map(health), ["Progressing"; 2]);
}

#[test]
fn the_argo_cd_component_adds_a_check_for_each_kind() {
    let bed = testbed::TestEnv::lease(crate::scene::PRODUCT);
    let script = format!(
        "mkdir -p overlay && cp -r '{}' overlay/ && cd overlay
         echo '{{apiVersion: v1, kind: ConfigMap, metadata: {{name: argocd-cm}}}}' > cm.yaml
         echo '{{resources: [cm.yaml], components: [argocd]}}' > kustomization.yaml
         kubectl kustomize .",
        path("manifests/gitops/argocd")
    );
    assert_eq!(
        bed.kubernetes()
            .run_script(&script)
            .matches("resource.customizations.health.tablekeeper.dev_")
            .count(),
        3
    );
    bed.kubernetes().kubectl(&[
        "apply",
        "--dry-run=server",
        "-f",
        &path("manifests/gitops/table.yaml"),
    ]);
}

#[test]
fn a_foreground_prune_of_a_table_makes_no_new_job() {
    let warehouse = Warehouse::new();
    let _controllers = warehouse.kubernetes().run_controllers();
    let orders = warehouse.orders();
    orders.edit(json!({"columns": columns(json!([{"name": "n", "absent": true}]))}));
    orders.wait_for("Reconciling", "AwaitingApproval");
    let creations = || {
        warehouse
            .kubernetes()
            .operator_writes()
            .iter()
            .filter(|write| write.contains("create") && write.contains("alterjobs"))
            .count()
    };
    let before = creations();
    warehouse.kubernetes().kubectl(&[
        "delete",
        "table",
        "orders",
        "--cascade=foreground",
        "--timeout=2m",
    ]);
    testbed::until("its job is collected", || warehouse.kubernetes().jobs().is_empty());
    assert_eq!(creations(), before);
}

#[test]
fn the_pull_request_workflow_posts_the_plan_and_fails_only_on_a_refusal() {
    let warehouse = Warehouse::new();
    warehouse.apply("Engine", "warehouse", &warehouse.engine.get()["spec"]);
    let workflow = fs::read_to_string(path("manifests/gitops/github/plan.yaml")).unwrap();
    let workflow: Value = serde_yaml::from_str(&workflow).unwrap();
    let step = workflow["jobs"]["plan"]["steps"][2]["run"].as_str().unwrap();
    let run = |edit: &str| {
        warehouse.kubernetes().run_script(&format!(
            "cd '{}' && cp -r '{}' new && sed -i.old '{edit}' new/base/sales.yaml
             tablekeeper() {{ '{}' \"$@\"; }}
             gh() {{ echo \"posted: $(head -n 1 plan.md)\"; }}
             OVERLAY=base
             ({step}) || echo failed",
            testbed::scratch_directory().display(),
            path("manifests/overlays"),
            crate::scene::PRODUCT.binary,
        ))
    };
    assert!(run("").ends_with("posted: ### Plan: 1 to create.\n"));
    assert!(run("s/replicas: 3/replicas: 9/").ends_with("posted: ### Plan: 1 refused.\nfailed\n"));
}
