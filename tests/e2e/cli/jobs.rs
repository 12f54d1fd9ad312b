//! `approve`, `cancel`, and `wait` for a job.

use serde_json::json;

use super::{Shell, assert_snapshot};
use crate::{
    doris::{Warehouse, columns},
    scene::assert_says,
};

#[test]
fn doris_jobs_are_shown_before_they_are_approved_and_can_be_cancelled() {
    let warehouse = Warehouse::new();
    let (shell, orders) = (Shell::on(&warehouse), warehouse.orders());
    orders.edit(json!({"columns": columns(json!([{"name": "n", "absent": true}]))}));
    orders.wait_for("Reconciling", "AwaitingApproval");
    assert_snapshot("status-doris.txt", &shell.run("status orders").out);
    let unasked = shell.run("approve table/orders").exits(2);
    assert_snapshot("approve.txt", &unasked.out);
    assert_says(unasked.err, "pass --yes");
    assert_says(
        shell.run("approve table/orders --digest d00000000000").exits(2).err,
        "nothing was approved",
    );
    assert_eq!(warehouse.ran("DROP COLUMN"), 0);

    assert_says(shell.run("approve orders").exits(2).err, "to name the Table, write table/orders");
    shell.run("approve table/orders --yes").exits(0);
    shell.run("wait orders").exits(0);
    assert_eq!(warehouse.ran("DROP COLUMN"), 1);
    assert_says(shell.run("cancel table/orders").exits(2).err, "has no open job");

    warehouse.job("empty", json!([{"truncate": {}}])).wait_phase("AwaitingApproval");
    shell.run("cancel empty").exits(0);
    assert_says(shell.run("wait job/empty").exits(1).out, "spec.cancel is set");
    assert_says(shell.run("approve empty --yes").exits(2).err, "is Cancelled");

    warehouse.job("add", json!([{"addColumn": {"name": "a", "type": "INT"}}]));
    assert_says(shell.run("wait alterjob/add").exits(0).out, "every change is made");
    assert_says(shell.run("cancel add").exits(2).err, "already Finished");
    assert_eq!(warehouse.ran("TRUNCATE"), 0);
}

#[test]
fn a_command_that_is_offered_reaches_the_same_job_in_another_namespace() {
    let warehouse = Warehouse::new();
    let shell = Shell::on(&warehouse);
    warehouse.orders();
    warehouse.job("empty", json!([{"truncate": {}}])).wait_phase("AwaitingApproval");
    let mut config: serde_json::Value = serde_yaml::from_str(
        &std::fs::read_to_string(warehouse.kubernetes().kubeconfig()).unwrap(),
    )
    .unwrap();
    config["contexts"][0]["context"]["namespace"] = "elsewhere".into();
    shell.write("other", config.to_string());
    let said = shell.run("approve empty --yes -n default --kubeconfig other").exits(0).out;
    let offered = said.trim().rsplit_once("tablekeeper ").unwrap().1;
    assert_eq!(offered, "wait job/empty --namespace default --kubeconfig other");
    shell.run(offered).exits(0);
}
