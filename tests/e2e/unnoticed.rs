//! A table that is registered, but that the coordinator never noticed.

use serde_json::json;

use crate::scene::{Scene, assert_says};

/// Stages the table `orders`, as one that Tablekeeper created or only adopted.
/// The name must be one that no other test uses. Fluss 0.9's coordinator can miss a drop too, and then
/// answers for that name with the earlier test's table.
fn unnoticed(scene: &Scene, name: &str, created: bool) -> i64 {
    scene.table("model", json!({})).wait_ready();
    let mut marker = scene.marker_for("model", name);
    marker["created"] = json!(created);
    scene.fluss().create_unnoticed("model", name, Some(&marker))
}

#[test]
fn our_own_creation_is_made_again() {
    // From Fluss 1.0, the coordinator notices every table.
    if !testbed::Fluss::is_0_9() {
        return;
    }
    let scene = Scene::reporting();
    let id = unnoticed(&scene, "created", true);
    let orders = scene.table("created", json!({}));
    assert_says(orders.wait_for("Stalled", "NeverActivated"), "repair: Report");
    let history = orders.history();

    scene.start_repairing();
    let ready = orders.wait_ready();
    assert_ne!(ready.table_id(), id);
    assert!(history.through(&ready).iter().any(|table| table["status"]["recreating"] == id));
    orders.wait_event("Recreated");
    scene.client().write("created", 0..20);
}

#[test]
fn a_later_table_shows_the_miss_before_repair_after_has_passed() {
    // From Fluss 1.0, the coordinator notices every table.
    if !testbed::Fluss::is_0_9() {
        return;
    }
    let scene = Scene::with(json!({"timing": {"repairAfter": "1h"}}));
    let id = unnoticed(&scene, "passed", true);
    let passed = scene.table("passed", json!({}));
    passed.wait_for("Reconciling", "NoLeader");
    scene.fluss().wait_for_looks(3);
    assert_eq!(passed.get().table_id(), id);

    let later = scene.table("later", json!({})).wait_ready().table_id();
    assert!(passed.wait_ready().table_id() > later);
}

#[test]
fn an_adopted_one_is_left_to_a_restart_of_the_coordinator() {
    // From Fluss 1.0, the coordinator notices every table.
    if !testbed::Fluss::is_0_9() {
        return;
    }
    let scene = Scene::managed();
    let id = unnoticed(&scene, "adopted", false);
    let orders = scene.table("adopted", json!({}));
    assert_says(orders.wait_for("Stalled", "NeverActivated"), "restart the coordinator");

    scene.fluss().stop_server(testbed::Node::Coordinator);
    scene.fluss().start_server(testbed::Node::Coordinator);
    assert_eq!(orders.wait_ready().table_id(), id);
}

#[test]
fn without_zookeeper_it_stalls_and_is_left_to_a_restart_of_the_coordinator() {
    // From Fluss 1.0, the coordinator notices every table.
    if !testbed::Fluss::is_0_9() {
        return;
    }
    let scene = Scene::with(json!({"fluss": {"zookeeper": null}}));
    let id = unnoticed(&scene, "unproven", true);
    let unproven = scene.table("unproven", json!({}));
    let why = unproven.wait_for("Stalled", "NeverActivated");
    assert_says(&why, "the Engine has no spec.fluss.zookeeper to show that it is empty");
    assert_says(&why, "restart the coordinator");

    scene.fluss().stop_server(testbed::Node::Coordinator);
    scene.fluss().start_server(testbed::Node::Coordinator);
    assert_eq!(unproven.wait_ready().table_id(), id);
}
