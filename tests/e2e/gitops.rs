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

/// In Lua 5.1, with nothing but `obj` and `ipairs`.
fn health(resource: &Resource) -> String {
    let script = fs::read_to_string(path("manifests/gitops/argocd/health.lua")).unwrap();
    run_lua(&format!(
        "local check = function()\n{script}\nend\n\
         local health = setfenv(check, {{obj = {}, ipairs = ipairs}})()\n\
         assert(#health.message > 0) io.write(health.status)",
        lua(&resource.get())
    ))
}

#[test]
fn argo_cd_reads_the_statuses_that_the_operator_writes() {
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
    assert_eq!([&truncate, &orders].map(health), ["Suspended"; 2]);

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
