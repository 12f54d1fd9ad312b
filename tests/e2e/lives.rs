//! ZooKeeper is emptied, or the cluster is built anew. Absence is no evidence of a drop.

use serde_json::{Value, json};
use testbed::{Call, DATABASE, Fluss, TestEnv, When, until};

use crate::{
    cluster_repair::{checked, cluster, wait_finding},
    deletion::{dropping, lose_stop_replica},
    scene::{PRODUCT, Scene, asked_for, assert_says, descriptor},
};

#[test]
#[ignore = "`cargo slow` runs it"]
fn replicas_outlast_an_empty_zookeeper_and_serve_once_it_is_restored() {
    let scene = Scene::on(TestEnv::with_acls(PRODUCT), cluster());
    let (orders, id) = scene.filled_orders(json!({}));
    checked(&scene.engine);

    let backup = scene.fluss().empty_zookeeper();
    assert_says(orders.wait_for("Stalled", "TableVanished"), "restore that");
    assert_says(wait_finding(&scene.engine, "ReplicasRemain"), "nothing shows that it was dropped");
    scene.fluss().wait_for_looks(20);
    assert_eq!(scene.fluss().requests(When::operator().calls(Call::StopReplica)), []);
    assert!(!checked(&scene.engine).is("SafeToRestart"));

    scene.fluss().restore_zookeeper(&backup);
    assert_eq!(orders.wait_ready().table_id(), id);
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_deletion_from_another_life_spares_a_hidden_table_with_its_id() {
    let (bed, (username, password)) = (TestEnv::with_acls(PRODUCT), Fluss::LOGIN);
    bed.fluss().client.grant(username, "ours");
    bed.kubernetes().apply_secret("login", json!({"username": username, "password": password}));
    let fluss = json!({"bootstrap": [bed.fluss().secure_address()], "zookeeper": null});
    let changes = json!({"credentialsSecret": "login", "fluss": fluss, "repair": "Report"});
    let scene = Scene::on(bed, changes);
    let orders = scene.table("orders", json!({"database": "ours", "deletionPolicy": "Drop"}));
    let id = orders.wait_ready().table_id();
    let lost = lose_stop_replica(&scene);
    orders.delete();
    orders.wait("has an open deletion", |it| it.deletion_on(1)["state"] == "DeletionIneligible");
    scene.kill_operator();
    drop(lost);

    scene.fluss().rebuild();
    scene.client().grant(username, "ours");
    assert_eq!(scene.client().create("theirs", &descriptor()), id);
    scene.client().write("theirs", 0..60);
    scene.start_repairing();
    scene.start_operator();
    orders.wait_gone();
    assert_says(orders.wait_event("DeletionObsolete"), "Warning: a deletion is closed");
    assert_eq!(scene.client().read("theirs", 0..60), 60);
    assert!(Fluss::SERVERS.iter().all(|server| !scene.fluss().files(*server, id).is_empty()));
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_strangers_table_with_the_old_name_and_id_is_neither_marked_nor_dropped() {
    let scene = Scene::on(TestEnv::with_acls(PRODUCT), json!({}));
    let orders = scene.table("orders", dropping());
    let id = orders.wait_ready().table_id();
    scene.fluss().rebuild();
    assert_eq!(scene.client().create("orders", &descriptor()), id);
    assert_says(orders.wait_for("Stalled", "TableReplaced"), "a rebuilt or restored cluster");

    orders.delete();
    orders.wait_gone();
    assert_eq!(scene.client().table("orders").marker(), None::<Value>);
}

#[test]
fn without_zookeeper_our_own_drop_is_finished_and_anothers_waits_for_approval() {
    let scene = Scene::with(json!({"repair": "Cluster", "fluss": {"zookeeper": null}}));
    let (orders, ours) = scene.filled_orders(dropping());
    let theirs = scene.client().create("theirs", &descriptor());
    scene.client().write("theirs", 0..60);
    checked(&scene.engine);
    let _lost = lose_stop_replica(&scene);
    scene.client().drop_table("theirs");
    orders.delete();
    orders.wait_gone();
    assert!(scene.fluss().is_clean_of(ours));

    let finding = wait_finding(&scene.engine, "ReplicasRemain");
    assert_says(&finding, &format!("table {DATABASE}.theirs"));
    assert!(!scene.fluss().is_clean_of(theirs));
    scene.engine.annotate("approve", asked_for(&finding, "approve"));
    until("the replicas are deleted", || scene.fluss().is_clean_of(theirs));
}
