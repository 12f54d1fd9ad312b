//! `release` drops nothing, with or without an operator.

use serde_json::json;

use super::Shell;
use crate::{
    deletion::{dropping, lose_stop_replica},
    doris::Warehouse,
    scene::{Scene, assert_says},
};

#[test]
fn a_running_operator_takes_nothing_back_and_anothers_marker_stays() {
    let scene = Scene::managed();
    let (shell, (orders, id)) = (Shell::on(&scene), scene.filled_orders(dropping()));
    scene.table("rival", json!({"name": "orders"})).wait_for("Stalled", "Conflict");
    shell.run("release orders").exits(2);
    shell.run("release rival --yes").exits(0);
    assert_eq!(scene.client().table("orders").marker().unwrap()["name"], "orders");

    shell.run("release orders --yes").exits(0);
    scene.fluss().wait_for_looks(10);
    assert_eq!(scene.client().table("orders").marker(), None);
    assert!(orders.get()["metadata"]["finalizers"].is_null());
    orders.delete();
    orders.wait_gone();
    assert_eq!(scene.client().table("orders").id, id);
}

#[test]
fn an_open_deletion_needs_force() {
    let scene = Scene::reporting();
    let (shell, (orders, _)) = (Shell::on(&scene), scene.filled_orders(dropping()));
    let _lost = lose_stop_replica(&scene);
    orders.delete();
    orders
        .wait("waits for server 1", |table| table.deletion_on(1)["state"] == "DeletionIneligible");
    scene.kill_operator();
    assert_says(shell.run("release --all --yes").exits(2).err, "3 replicas on server 1");
    shell.run("release --all --yes --force").exits(0);
    assert!(orders.try_get().is_none());
}

#[test]
fn doris_after_an_uninstall_no_finalizer_is_left_and_the_comment_is_as_it_was() {
    let warehouse = Warehouse::new();
    let orders = warehouse.table("orders", json!({"deletionPolicy": "Drop", "comment": "ours"}));
    let id = orders.wait_ready().table_id();
    warehouse.job("empty", json!([{"truncate": {}}])).wait_phase("AwaitingApproval");
    warehouse.kill_operator();
    orders.delete();
    Shell::on(&warehouse).run("release -A --yes").exits(0);
    warehouse.kubernetes().kubectl(&["delete", "tablekeeper", "--all", "--timeout=30s"]);
    assert_eq!(warehouse.doris.table_id("orders"), Some(id));
    assert_says(warehouse.show_create("orders"), "COMMENT 'ours'\n");
}
