//! A dropped table's replicas are deleted, whatever is lost on the way.

use serde_json::{Value, json};
use testbed::{Action, Call, Fault, Fluss, Node, Resource, When, until};

use crate::{
    activation::notices,
    scene::{Scene, assert_says, descriptor},
};

pub fn dropping() -> Value {
    json!({"deletionPolicy": "Drop"})
}

/// Server 1 gets no StopReplica from the coordinator.
pub fn lose_stop_replica(scene: &Scene) -> Fault {
    scene.fluss().fault(When::fluss().calls(Call::StopReplica).on(1), Action::Lose)
}

#[track_caller]
fn assert_goes_with_its_files(scene: &Scene, table: &Resource, id: i64) {
    table.wait_gone();
    assert!(scene.fluss().is_clean_of(id), "{:?}", scene.fluss().files(1, id));
}

#[test]
fn a_drop_that_goes_well_needs_no_repair() {
    let scene = Scene::with(json!({"timing": {"checkInterval": "1h"}}));
    let (orders, id) = scene.filled_orders(dropping());
    orders.delete();
    assert_goes_with_its_files(&scene, &orders, id);
    assert_eq!(scene.client().describe("orders"), None);
    assert_eq!(scene.fluss().requests(When::operator().calls(Call::StopReplica)), []);
}

#[test]
fn a_lost_stop_replica_leaves_files_until_it_is_sent_again() {
    let scene = Scene::managed();
    let (orders, id) = scene.filled_orders(dropping());
    let unmanaged = scene.client().create("unmanaged", &descriptor());
    scene.client().write("unmanaged", 0..60);
    let lost = lose_stop_replica(&scene);

    scene.client().drop_table("unmanaged");
    lost.wait_for_hits(2);
    orders.delete();
    assert_goes_with_its_files(&scene, &orders, id);
    // From Fluss 1.0, this drop waits behind the first, so no server hears of it.
    let first = if Fluss::is_0_9() { "server 1 for 3 replicas" } else { "for 3 replicas" };
    assert_says(orders.wait_event("StopReplicaResent"), first);
    assert!(scene.fluss().files(0, unmanaged).is_empty());
    assert!(scene.fluss().files(1, unmanaged).contains(&"log-0".into()));
}

#[test]
fn the_ledger_outlasts_every_way_in_which_our_own_send_can_fail() {
    let scene = Scene::reporting();
    let (orders, id) = scene.filled_orders(dropping());
    let _lost = lose_stop_replica(&scene);
    orders.delete();
    orders.wait_saying("Ready", "repair: Report");

    let mut fault = None;
    for (action, cause) in [
        (Action::FailBuckets, "injected fault"),
        (Action::Cut, "lost the connection"),
        (Action::Lose, "injected fault"),
        (Action::Feign, "acknowledged StopReplica, and still holds"),
        (Action::Swallow, "slow to answer"),
    ] {
        let ours = When::operator().calls(Call::StopReplica).on(1);
        fault = Some(scene.fluss().fault(ours, action));
        scene.start_repairing();
        fault.as_ref().unwrap().wait_for_hits(1);
        let failed = orders.wait(cause, |table| {
            table.deletion_on(1)["lastError"].as_str().is_some_and(|error| error.contains(cause))
        });
        assert_eq!(failed.deletion_on(1)["state"], "DeletionIneligible");
        assert_eq!(failed.deletion_on(1)["replicas"], 3);
        assert!(!scene.fluss().is_clean_of(id));
    }
    drop(fault);
    assert_goes_with_its_files(&scene, &orders, id);
}

#[test]
fn a_drop_is_held_until_a_server_is_back_and_has_opened_its_logs() {
    let scene = Scene::managed();
    let (orders, keyed) = scene.filled_orders(dropping());
    let clicks = scene.table("clicks", json!({"deletionPolicy": "Drop", "primaryKey": null}));
    let id = clicks.wait_ready().table_id();
    scene.client().write("clicks", 0..60);
    scene.fluss().stop_server(Node::Tablet(1));
    for table in [&orders, &clicks] {
        table.delete();
        assert_says(table.wait_for("Reconciling", "DropHeld"), "server 1");
    }
    assert_eq!(scene.client().table("clicks").id, id);

    scene.engine.edit(json!({"timing": {"repairAfter": "1h"}}));
    let _lost = notices(&scene, 1, Action::Lose);
    let unopened = scene.fluss().fault(When::operator().calls(Call::Attach), Action::Lose);
    scene.fluss().start_server(Node::Tablet(1));
    unopened.wait_for_hits(6);
    assert_eq!(scene.client().table("clicks").id, id);

    drop(unopened);
    assert_goes_with_its_files(&scene, &clicks, id);
    assert!(clicks.events("FilesMayRemain").is_empty());
    // Fluss lost track of this store when its leader restarted.
    orders.wait_gone();
    assert!(scene.fluss().files(1, keyed).iter().all(|file| file.starts_with("kv-")));
    assert_says(orders.wait_event("FilesMayRemain"), "Warning: if server 1 restarted");
}

#[test]
fn a_name_waits_for_the_server_that_missed_its_drop() {
    let scene = Scene::with(json!({"timing": {"holdDrop": "1s"}}));
    let (orders, id) = scene.filled_orders(dropping());
    scene.fluss().stop_server(Node::Tablet(1));
    orders.delete();
    orders.wait_saying("Ready", "server 1 is down");
    let successor = scene.table("successor", json!({"name": "orders", "replicas": 2}));
    successor.wait_for("Reconciling", "NameInUse");

    scene.fluss().start_server(Node::Tablet(1));
    assert_goes_with_its_files(&scene, &orders, id);
    assert_ne!(successor.wait_ready().table_id(), id);
}

#[test]
fn logs_that_no_probe_shows_are_attached_and_deleted() {
    let scene = Scene::with(json!({"timing": {"holdDrop": "0s"}}));
    let (orders, id) = scene.filled_orders(json!({"deletionPolicy": "Drop", "primaryKey": null}));
    scene.fluss().stop_server(Node::Tablet(1));
    orders.delete();
    orders.wait_saying("Ready", "server 1 is down");
    scene.kill_operator();

    let mut namesake = descriptor();
    namesake["properties"] = json!({"table.replication.factor": "2"});
    scene.client().create("orders", &namesake);
    scene.client().write("orders", 100..160);
    scene.fluss().start_server(Node::Tablet(1));
    assert_eq!(scene.fluss().files(1, id), ["log-0", "log-1", "log-2"]);

    scene.start_operator();
    assert_goes_with_its_files(&scene, &orders, id);
    assert_says(orders.wait_event("FilesMayRemain"), "server 1");
    assert_eq!(scene.client().read("orders", 100..160), 60);
    assert_eq!(scene.fluss().requests(When::operator().calls(Call::Attach).on(1)).len(), 1);
}

#[test]
fn a_name_that_is_created_again_at_once_keeps_its_rows() {
    let scene = Scene::reporting();
    let (orders, id) = scene.filled_orders(dropping());
    let _lost = lose_stop_replica(&scene);
    orders.delete();
    until("the table is dropped", || scene.fluss().files(0, id).is_empty());
    let namesake = scene.client().create("orders", &descriptor());
    scene.client().write("orders", 100..160);
    let files = scene.fluss().files(1, namesake);

    scene.start_repairing();
    assert_goes_with_its_files(&scene, &orders, id);
    assert_eq!(scene.fluss().files(1, namesake), files);
    assert_eq!(scene.client().read("orders", 100..160), 60);
}

#[test]
fn a_crash_before_the_drop_or_before_its_proof_loses_nothing() {
    let scene = Scene::managed();
    let (orders, id) = scene.filled_orders(dropping());
    let _lost = lose_stop_replica(&scene);
    let dropping_is = |action| scene.fluss().fault(When::operator().calls(Call::DropTable), action);

    let before_drop = dropping_is(Action::Swallow);
    orders.delete();
    before_drop.wait_for_hits(1);
    scene.kill_operator();
    let intent = orders.get().list("ledger")[0].clone();
    assert_eq!((&intent["tableId"], &intent["droppedAt"]), (&json!(id), &Value::Null));
    assert_eq!(scene.client().table("orders").id, id);
    drop(before_drop);

    let on_its_way = dropping_is(Action::Delay);
    scene.start_operator();
    on_its_way.wait_for_hits(1);
    scene.kill_operator();
    drop(on_its_way);
    testbed::until("the drop has arrived", || scene.client().describe("orders").is_none());
    assert!(!scene.fluss().is_clean_of(id));

    scene.start_operator();
    assert_goes_with_its_files(&scene, &orders, id);
}
