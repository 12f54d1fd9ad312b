//! `plan` tells what the operator then does.

use serde_json::{Value, json};

use super::{Shell, assert_snapshot};
use crate::{
    doris::{self, Warehouse},
    scene::{self, Scene, assert_says},
};

pub fn manifest(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "tablekeeper.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn statements(plan: &Value) -> Vec<&str> {
    plan["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["statement"].as_str().unwrap())
        .collect()
}

#[test]
fn doris_runs_the_statements_that_were_planned_under_the_digest_that_was_shown() {
    let warehouse = Warehouse::new();
    let shell = Shell::on(&warehouse);
    shell.write("orders.yaml", manifest("Table", "orders", doris::table(json!({}))).to_string());
    let creation = shell.run("plan -f orders.yaml -o json").exits(1).json();
    let orders = warehouse.orders();
    let marker = regex::Regex::new(r#" COMMENT .\[tablekeeper[^\]]*\]."#).unwrap();
    assert_eq!(
        [marker.replace(warehouse.doris.changes().last().unwrap(), "")],
        *statements(&creation["plans"][0])
    );
    assert_eq!(shell.run("plan -f orders.yaml").exits(0).out, "No changes to 1 table.\n");

    let changes = json!([{"name": "n", "type": "BIGINT"}, {"name": "note", "absent": true}, {"name": "coupon", "type": "VARCHAR(16)"}]);
    let mut edited =
        manifest("Table", "orders", doris::table(json!({"columns": doris::columns(changes)})));
    shell.write("orders.yaml", edited.to_string());
    assert_snapshot("plan.txt", &shell.run("plan -f orders.yaml").exits(1).out);
    assert_snapshot("plan.md", &shell.run("plan -f orders.yaml -o markdown").exits(1).out);
    let plan = shell.run("plan -f orders.yaml -o json").json()["plans"][0].take();
    assert_eq!(
        Shell::at_doris(&warehouse).feed("plan -f - -o json", edited.to_string()).json()["plans"]
            [0],
        plan
    );

    let sent = warehouse.doris.changes().len();
    edited["metadata"]["annotations"] = json!({"tablekeeper.dev/approve": plan["digest"]});
    assert_says(shell.feed("plan -f -", edited.to_string()).out, "is already approved");
    warehouse.kubernetes().try_apply(&edited.to_string()).unwrap();
    orders.wait_ready();
    assert_eq!(warehouse.doris.changes()[sent..], *statements(&plan));
    shell.run("plan -f orders.yaml").exits(0);

    let job = manifest(
        "AlterJob",
        "empty",
        json!({"tableRef": {"name": "orders"}, "changes": [{"truncate": {}}]}),
    );
    let planned = shell.feed("plan -f - -o json", job.to_string()).exits(1).json();
    assert_eq!(
        warehouse.job("empty", job["spec"]["changes"].clone()).approve(),
        planned["plans"][0]["digest"]
    );
}

#[test]
fn on_fluss_it_shows_changes_drift_and_refusals_and_sends_nothing() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({"properties": {"team": "a", "api.token": "old"}}));
    orders.wait_ready();
    scene.client().add_column("orders", "extra");
    let (shell, sent) = (Shell::on(&scene), scene.fluss().operator_changes());
    let table = |name, changes| manifest("Table", name, scene::table(changes)).to_string();
    let columns = json!([{"name": "id", "type": "BIGINT"}, {"name": "note", "type": "STRING"}, {"name": "@all ```", "type": "INT"}]);
    let edit = json!({"columns": columns, "properties": {"team": "b", "api.token": "new"}});
    shell.write(
        "a.yaml",
        [table("orders", edit.clone()), table("clicks", json!({}))].join("\n---\n"),
    );
    assert_snapshot("plan-fluss.txt", &shell.run("plan -f a.yaml").exits(1).out);
    assert_says(shell.run("plan -f a.yaml -o markdown").out, "````diff");
    let refusal = |name, changes| shell.feed("plan -f -", table(name, changes)).exits(2).out;
    assert_says(refusal("rival", json!({"name": "orders"})), "belongs to Table default/orders");
    assert_snapshot("plan-successor.txt", &refusal("orders", json!({"buckets": 4})));
    let in_the_middle = json!([columns[0], columns[2], columns[1]]);
    assert_says(refusal("orders", json!({"columns": in_the_middle})), "move it to the end");
    assert_says(refusal("new", json!({"replicas": 4})), "the cluster has 3 live servers");
    let in_lake = json!({"properties": {"table.datalake.enabled": true}});
    assert_says(refusal("new", in_lake.clone()), "which has no lake");
    assert_says(refusal("orders", in_lake), "while the cluster had no lake");
    assert_says(
        shell.feed("plan -f -", table("orders", json!({"database": "b"}))).exits(2).out,
        "immutable",
    );
    assert_says(
        shell.feed("plan -f -", table("orders", json!({"buckets": "Auto"}))).exits(2).err,
        "<stdin>:1: spec.buckets",
    );
    assert_eq!(scene.fluss().operator_changes(), sent);

    let plan = shell.feed("plan -f - -o json", table("orders", edit.clone())).exits(1).json();
    orders.edit(edit);
    orders.wait_ready();
    let job = scene.kubernetes().jobs().remove(0).get();
    assert_eq!(statements(&job["status"]), statements(&plan["plans"][0]));
}

#[test]
fn the_digest_for_a_partition_that_has_come_back_works_as_the_first_did() {
    let scene = Scene::managed();
    let (orders, _) = crate::partitions::two_regions(&scene);
    let mut spec = orders.get()["spec"].clone();
    spec["partitioning"]["partitions"] = json!([{"name": "eu"}, {"name": "us", "absent": true}]);
    orders.edit(spec.clone());
    let file = manifest("Table", "orders", spec).to_string();
    for is_last in [false, true] {
        orders.wait_for("Reconciling", "AwaitingApproval");
        let plan = Shell::on(&scene).feed("plan -f - -o json", &file).exits(1).json();
        orders.annotate("approve", plan["plans"][0]["digest"].as_str().unwrap());
        orders.wait_ready();
        assert_eq!(scene.client().table("orders").partitions, ["eu"]);
        if !is_last {
            scene.client().add_partition("orders", "us");
        }
    }
}

#[test]
fn a_table_that_is_being_deleted_is_refused_as_that() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let shell = Shell::on(&warehouse);
    shell.write("orders.yaml", manifest("Table", "orders", doris::table(json!({}))).to_string());
    orders.patch(json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    orders.delete();
    assert_says(shell.run("plan -f orders.yaml").exits(2).out, "the Table is being deleted");
    orders.patch(json!({"metadata": {"finalizers": null}}));
}
