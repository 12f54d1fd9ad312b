//! Whose table it is, and what its Table may do with it.

use serde_json::json;
use testbed::TestEnv;

use crate::{
    deletion::dropping,
    scene::{PRODUCT, Scene, assert_says, descriptor, merged, table},
};

#[test]
fn adopt_waits_for_the_table_then_marks_it_and_keeps_its_rows() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({"management": "Adopt", "columns": null}));
    orders.wait_for("Reconciling", "TableNotFound");
    scene.assert_fluss_untouched();

    let id = scene.client().create("orders", &descriptor());
    scene.client().write("orders", 0..20);
    assert_eq!(orders.wait_ready().table_id(), id);
    orders.wait_event("Adopted");
    let marker = scene.client().table("orders").marker().unwrap();
    assert_eq!((&marker["name"], &marker["created"]), (&json!("orders"), &json!(false)));
    assert_eq!(scene.client().read("orders", 0..20), 20);
}

#[test]
fn observe_reports_and_writes_no_marker() {
    let scene = Scene::managed();
    let id = scene.client().create("orders", &descriptor());
    let ready = scene.table("orders", json!({"management": "Observe"})).wait_ready();
    assert_eq!(ready.table_id(), id);
    assert_eq!(ready["status"]["buckets"]["active"], 3);
    scene.assert_fluss_untouched();
}

#[test]
fn a_table_that_takes_no_marker_is_watched_but_never_dropped() {
    // Fluss 1.0 refuses the column that makes a table take no change.
    if !testbed::Fluss::is_0_9() {
        return;
    }
    let scene = Scene::managed();
    let id = scene.client().create("orders", &descriptor());
    scene.client().add_column("orders", "__offset");
    let orders = scene.table("orders", json!({"deletionPolicy": "Drop"}));
    orders.annotate("take-over", true);
    assert_says(orders.wait_ready().condition("Drifted").message, "no owner marker");

    orders.delete();
    orders.wait_gone();
    assert_says(orders.wait_event("Retained"), "owner marker");
    assert_eq!(scene.client().table("orders").id, id);
}

#[test]
fn a_second_table_conflicts_and_takes_over_only_once_the_first_is_gone() {
    let scene = Scene::managed();
    let (first, id) = scene.filled_orders(json!({}));
    let rival = json!({"name": "orders", "deletionPolicy": "Drop"});

    let second = scene.table("second", rival.clone());
    assert_says(second.wait_for("Stalled", "Conflict"), "Table default/orders");
    second.delete();
    second.wait_gone();

    let third = scene.table("third", rival);
    third.annotate("take-over", true);
    third.wait_saying("Stalled", "cannot be taken while that exists");
    first.delete();
    third.annotate("poke", "reconcile again");
    assert_eq!(third.wait_ready().table_id(), id);
    assert_eq!(scene.client().table("orders").marker().unwrap()["name"], "third");
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
fn a_retained_table_returns_to_a_table_of_its_name_but_not_of_another_installation() {
    let scene = Scene::managed();
    let (orders, id) = scene.filled_orders(json!({}));
    assert!(orders.get()["metadata"]["finalizers"].is_null());
    orders.delete();
    assert_eq!(scene.table("orders", json!({})).wait_ready().table_id(), id);

    scene.kill_operator();
    let _standby = scene.another_operator(&["--installation", "standby"]);
    let uid =
        scene.kubernetes().kubectl(&["get", "ns", "kube-system", "-o=jsonpath={.metadata.uid}"]);
    assert_says(orders.wait_for("Stalled", "Conflict"), &format!("take-over={uid}"));
    scene.engine.annotate("take-over", uid);
    assert_eq!(orders.wait_ready().table_id(), id);
    assert_eq!(scene.client().table("orders").marker().unwrap()["installation"], "standby");
}

#[test]
fn a_second_kubernetes_cluster_with_default_flags_does_not_drop_the_firsts_table() {
    let (first, second) = (Scene::managed(), TestEnv::lease(PRODUCT));
    let (_, id) = first.filled_orders(dropping());
    second.start_operator();
    second.apply("Engine", "fluss", &first.engine.get()["spec"]);
    let namesake = second.apply("Table", "orders", &table(dropping()));
    namesake.wait_for("Stalled", "Conflict");
    namesake.delete();
    namesake.wait_gone();
    assert_eq!(first.client().table("orders").id, id);
}

#[test]
fn a_table_that_is_not_what_the_spec_says_is_neither_marked_nor_dropped() {
    let scene = Scene::managed();
    let id = scene.client().create("orders", &descriptor());
    let only_id = json!([{"name": "id", "type": "BIGINT"}]);
    let other_type = json!([{"name": "id", "type": "BIGINT"}, {"name": "note", "type": "INT"}]);
    for (columns, reason) in [(other_type, "SpecDiffers"), (only_id, "Conflict")] {
        let orders = scene.table("orders", merged(dropping(), json!({"columns": columns})));
        orders.wait_for("Stalled", reason);
        orders.delete();
        orders.wait_gone();
    }
    scene.assert_fluss_untouched();
    assert_eq!(scene.client().table("orders").id, id);
}

#[test]
fn a_resource_that_is_renamed_keeps_its_rows() {
    let scene = Scene::managed();
    let (old, id) = scene.filled_orders(dropping());
    let new = scene.table("new", merged(dropping(), json!({"name": "orders"})));
    old.delete();
    assert_says(old.wait_for("Reconciling", "DropHeld"), "since Table default/new names it");

    new.annotate("take-over", true);
    assert_eq!(new.wait_ready().table_id(), id);
    old.wait_gone();
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
fn a_vanished_table_is_not_created_again_until_its_id_is_forgotten() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({}));
    let id = orders.wait_ready().table_id();
    scene.client().drop_table("orders");
    assert_says(orders.wait_for("Stalled", "TableVanished"), &format!("forget={id}"));
    assert_eq!(scene.client().describe("orders"), None);

    orders.annotate("forget", id);
    assert_ne!(orders.wait_ready().table_id(), id);
}

#[test]
fn a_replaced_table_is_never_dropped() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({"deletionPolicy": "Drop"}));
    orders.wait_ready();
    scene.kill_operator();
    // The copy has our marker, as a restored one would.
    let copy = scene.client().table("orders").descriptor;
    scene.client().drop_table("orders");
    let id = scene.client().create("orders", &copy);
    scene.start_operator();
    orders.wait_for("Stalled", "TableReplaced");

    orders.delete();
    orders.wait_gone();
    assert_says(orders.wait_event("Retained"), "not the table with id");
    assert_eq!(scene.client().table("orders").id, id);
}

#[test]
fn suspension_stops_creation_and_drops() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({"suspend": true, "deletionPolicy": "Drop"}));
    assert_says(orders.wait_for("Reconciling", "Suspended"), "the Table");
    scene.assert_fluss_untouched();
    orders.edit(json!({"suspend": false}));
    let id = orders.wait_ready().table_id();

    scene.engine.edit(json!({"suspend": true}));
    scene.engine.wait_saying("Ready", "suspended");
    orders.delete();
    assert_says(orders.wait_for("Reconciling", "Suspended"), "the Engine");
    assert_eq!(scene.client().table("orders").id, id);
    scene.engine.edit(json!({"suspend": false}));
    orders.wait_gone();
    assert_eq!(scene.client().describe("orders"), None);
}
