//! Servers that are down, or too few, or back without their data.

use serde_json::{Value, json};
use testbed::{Fluss, Node::Tablet, TestEnv};

use crate::{
    cli::Shell,
    cluster_repair::{checked, cluster, filled, wait_finding},
    scene::{PRODUCT, Scene, asked_for, assert_says},
};

/// Stops the servers one by one, and starts the last of them first, with an empty disk.
pub fn return_with_an_empty_disk(scene: &Scene) {
    checked(&scene.engine);
    Fluss::SERVERS.into_iter().for_each(|server| scene.fluss().stop_server(Tablet(server)));
    scene.fluss().empty_disk(2);
    scene.fluss().start_server(Tablet(2));
}

#[test]
fn a_server_that_is_down_is_one_finding_however_many_tables_it_affects() {
    let scene = Scene::with(cluster());
    let (orders, _) = scene.filled_orders(json!({}));
    filled(&scene, "clicks", json!({}));
    filled(&scene, "single", json!({"properties": {"table.replication.factor": "1"}}));
    filled(&scene, "dropped", json!({}));
    checked(&scene.engine);
    scene.fluss().kill_server(Tablet(2));
    scene.client().drop_table("dropped");
    orders.wait_saying("ReplicasInSync", "the ISR lacks server 2; server 2 is down, so start it");

    // The command watches for as long as the symptoms would take to become findings.
    let doctor = Shell::on(&scene).run("doctor --fix --yes -o json").exits(1);
    assert!(!doctor.err.contains("It will send"), "{}", doctor.err);
    let engine = scene.engine.wait("counts the dropped table", |engine| {
        engine["status"]["findings"].to_string().contains("affects 4 tables")
    });
    let [finding] = engine.list("findings") else { panic!("{:?}", engine.list("findings")) };
    assert_eq!((&finding["kind"], &finding["server"]), (&json!("ServerDown"), &json!(2)));
    let detail = finding["detail"].as_str().unwrap();
    assert_says(detail, "server 2 has been down since at least 20");
    assert_says(detail, "a bucket has no leader in 1 table; start it again with its data");
    assert_eq!(doctor.json()["findings"], json!([finding]));
    assert_says(Shell::on(&scene).run("status").out, "ServerDown (for ");

    scene.kill_operator();
    scene.start_operator();
    assert_eq!(checked(&scene.engine).list("findings")[0]["since"], finding["since"]);
    scene.fluss().start_server(Tablet(2));
    scene.engine.wait("has no outage", |it| it["status"]["findingCounts"]["ServerDown"].is_null());
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_table_needs_a_replica_more_than_the_servers_ask_for_to_be_safe() {
    let bed = TestEnv::with_acls(PRODUCT);
    bed.fluss().restart_with("log.replica.min-in-sync-replicas-number", "3");
    let scene = Scene::on(bed, json!({}));
    let (orders, _) = scene.filled_orders(json!({}));
    let safe = scene
        .engine
        .wait_saying("SafeToRestart", "a write needs every replica in table shop.orders");
    assert_eq!((&*safe.status, &*safe.reason), ("False", "NoSpareReplica"));
    let two = scene.table("two", json!({"replicas": 2}));
    assert_says(
        two.wait_for("Stalled", "TooFewInSync"),
        "ask for 3 in-sync replicas and the table has 2",
    );

    scene.fluss().stop_server(Tablet(1));
    assert_says(orders.wait_for("Reconciling", "TooFewInSync"), "server 1 is down");
    assert!(orders.get().is("LeadersActive"));
    assert_eq!(scene.client().try_write("orders", 60..70, 3), 0);
    scene.fluss().start_server(Tablet(1));
    orders.wait_ready();
    scene.client().write("orders", 60..70);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn rows_that_an_empty_disk_has_cost_stay_a_finding_until_a_person_clears_it() {
    let scene = Scene::managed();
    scene.filled_orders(json!({}));
    filled(&scene, "clicks", json!({"schema": {"primary_key": null}, "bucket_key": []}));
    return_with_an_empty_disk(&scene);
    let finding = wait_finding(&scene.engine, "RowsLost");
    assert_says(&finding, "committed offsets went backwards");
    assert_says(&finding, "to 0 on server 2");
    assert_says(scene.engine.wait_event("RowsLost"), "Warning: ");

    scene.kill_operator();
    scene.start_operator();
    let losses = || checked(&scene.engine)["status"]["findingCounts"]["RowsLost"].clone();
    assert_eq!(losses(), 1);
    assert_says(Shell::on(&scene).run("doctor").exits(1).out, "tables shop.clicks and shop.orders");
    scene.engine.annotate("forget", asked_for(&finding, "forget"));
    assert_eq!(losses(), Value::Null);
}

#[test]
fn a_server_that_comes_back_empty_is_reported_by_an_operator_that_never_saw_its_rows() {
    let scene = Scene::managed();
    filled(&scene, "single", json!({"properties": {"table.replication.factor": "1"}}));
    let restart_both = |between: &dyn Fn()| {
        scene.kill_operator();
        scene.fluss().stop_server(Tablet(2));
        scene.start_operator();
        checked(&scene.engine);
        assert_says(wait_finding(&scene.engine, "ServerDown"), "some rows of table shop.single");
        between();
        scene.fluss().start_server(Tablet(2));
        scene.engine.wait_saying("SafeToRestart", "shop.single");
        checked(&scene.engine);
    };
    restart_both(&|| ());
    assert_eq!(scene.engine.events("ReturnedEmpty"), [""; 0]);
    restart_both(&|| scene.fluss().empty_disk(2));
    assert_says(scene.engine.wait_event("ReturnedEmpty"), "server 2 is back without a row in");
}
