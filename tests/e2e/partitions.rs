//! Declared and automatic partitions.

use serde_json::{Value, json};
use testbed::{Acks, Action, Call, Node, Resource, When};

use crate::{cli::assert_round_trip, deletion::lose_stop_replica, scene::Scene};

pub fn by_region(partitioning: Value) -> Value {
    json!({
        "columns": [
            {"name": "id", "type": "BIGINT"},
            {"name": "region", "type": "STRING"},
            {"name": "note", "type": "STRING"},
        ],
        "primaryKey": ["id", "region"],
        "partitioning": crate::scene::merged(json!({"columns": ["region"]}), partitioning),
    })
}

/// A Table with rows in the partitions eu and us, and its id.
pub fn two_regions(scene: &Scene) -> (Resource, i64) {
    let orders =
        scene.table("orders", by_region(json!({"partitions": [{"name": "eu"}, {"name": "us"}]})));
    let ready = orders.wait_ready();
    assert_eq!(ready["status"]["buckets"], json!({"total": 6, "active": 6}));
    for region in ["eu", "us"] {
        scene.client().write_to("orders", Some(region), 0..30, Acks::All);
    }
    (orders, ready.table_id())
}

/// Gives the digest that would approve it.
fn ask_to_drop_us(orders: &Resource) -> String {
    let partitions = json!([{"name": "eu"}, {"name": "us", "absent": true}]);
    orders.edit(json!({"partitioning": {"partitions": partitions}}));
    orders.wait_for("Reconciling", "AwaitingApproval");
    orders.get()["status"]["digest"].as_str().unwrap().into()
}

fn has_logs_of_us(scene: &Scene, id: i64) -> bool {
    scene.fluss().files(1, id).iter().any(|file| file.starts_with("us-") && file.contains("/log-"))
}

#[test]
fn a_partition_is_dropped_only_with_approval_and_proven_gone() {
    let scene = Scene::managed();
    let (orders, id) = two_regions(&scene);
    let _lost = lose_stop_replica(&scene);
    orders.annotate("approve", "000000000000");
    let digest = ask_to_drop_us(&orders);
    assert_eq!(scene.client().table("orders").partitions, ["eu", "us"]);
    assert!(has_logs_of_us(&scene, id));

    orders.annotate("approve", &digest);
    orders.wait_event("ReplicasDeleted");
    assert!(!has_logs_of_us(&scene, id));
    assert_eq!(scene.client().table("orders").partitions, ["eu"]);
    assert_eq!(scene.client().read_from("orders", Some("eu"), 0..30), 30);
    orders.wait("holds no finalizer", |table| table["metadata"]["finalizers"].is_null());

    // The approval is still there, and does not cover a new partition of that name.
    scene.client().write_to("orders", Some("us"), 0..30, Acks::All);
    orders.wait_for("Reconciling", "AwaitingApproval");
    let again = orders.get()["status"]["digest"].as_str().unwrap().to_owned();
    assert_ne!(again, digest);
    orders.annotate("approve", again);
    testbed::until("it is dropped again", || scene.client().table("orders").partitions == ["eu"]);
}

#[test]
fn a_partition_dropped_while_a_server_is_down_leaves_no_log_there() {
    let scene = Scene::with(json!({"timing": {"holdDrop": "0s"}}));
    let (orders, id) = two_regions(&scene);
    scene.fluss().stop_server(Node::Tablet(1));
    orders.annotate("approve", ask_to_drop_us(&orders));
    orders
        .wait("waits for server 1", |table| table.deletion_on(1)["state"] == "DeletionIneligible");
    assert!(has_logs_of_us(&scene, id));

    scene.fluss().start_server(Node::Tablet(1));
    orders.wait_event("ReplicasDeleted");
    assert!(!has_logs_of_us(&scene, id));
    assert_eq!(scene.client().read_from("orders", Some("eu"), 0..30), 30);
}

#[test]
fn a_partition_that_the_spec_stops_naming_stays() {
    let scene = Scene::managed();
    let (orders, _) = two_regions(&scene);
    orders.edit(json!({"partitioning": {"partitions": [{"name": "eu"}, {"name": "asia"}]}}));
    assert_eq!(orders.wait_ready().condition("Drifted").status, "False");
    assert_eq!(scene.client().table("orders").partitions, ["asia", "eu", "us"]);
}

#[test]
fn automatic_partitions_are_healed_and_dropped_with_their_table() {
    let scene = Scene::managed();
    let _unsent = scene.fluss().fault(When::fluss().calls(Call::Notify).on(1), Action::Lose);
    let mut spec = by_region(json!({"auto": {"unit": "Year", "precreate": 2, "timeZone": "UTC"}}));
    spec["deletionPolicy"] = json!("Drop");
    let orders = scene.table("orders", spec);
    let ready = orders.wait("both serve", |table| table["status"]["buckets"]["active"] == 6);
    assert_eq!(ready.condition("Drifted").status, "False");
    assert_eq!(scene.client().table("orders").partitions.len(), 2);
    orders.wait_event("LeaderResent");

    let _lost = lose_stop_replica(&scene);
    orders.delete();
    orders.wait_gone();
    assert!(scene.fluss().is_clean_of(ready.table_id()));
}

#[test]
fn declared_and_automatic_partitions_are_imported() {
    let scene = Scene::managed();
    two_regions(&scene);
    let auto = json!({"unit": "Year", "precreate": 1, "retention": 3, "timeZone": "UTC"});
    scene.table("yearly", by_region(json!({"auto": auto}))).wait_ready();
    let mut by_two =
        by_region(json!({"columns": ["region", "note"], "partitions": [{"name": "eu$1"}]}));
    by_two["primaryKey"] = json!(["id", "region", "note"]);
    scene.table("pairs", by_two).wait_ready();
    assert_round_trip(&scene, "fluss");
}
