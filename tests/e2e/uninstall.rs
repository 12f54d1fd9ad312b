//! Taking Tablekeeper away drops nothing. Taking a namespace away drops what it says to.

use serde_json::json;

use crate::{
    deletion::dropping,
    scene::{Scene, assert_says, engine},
};

#[test]
fn removing_the_crds_drops_nothing() {
    let mut scene = Scene::managed();
    scene.bed.will_change_crds();
    let (orders, _) = scene.filled_orders(dropping());
    let crds = format!("{}/crds", crate::scene::PRODUCT.root);
    scene.kubernetes().kubectl(&["delete", "--timeout=2m", "-f", &crds]);
    assert_says(orders.wait_event("Retained"), "CRD is being removed");
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
fn a_table_that_went_while_the_operator_was_away_is_not_dropped() {
    let scene = Scene::managed();
    let (orders, _) = scene.filled_orders(dropping());
    scene.kill_operator();
    orders.delete();
    orders.patch(json!({"metadata": {"finalizers": null}}));
    orders.wait_gone();
    scene.start_operator();
    scene.fluss().wait_for_looks(4);
    assert_eq!(scene.client().read("orders", 0..60), 60);
}

#[test]
fn a_namespace_with_its_engine_and_tables_is_wound_up_in_order() {
    let scene = Scene::managed();
    let _controllers = scene.kubernetes().run_controllers();
    scene.kubernetes().ensure_namespace("doomed");
    let engine = scene.apply("Engine", "doomed/fluss", &engine(&scene, json!({})));
    let id = scene.table("doomed/orders", dropping()).wait_ready().table_id();
    engine.wait("holds its finalizer", |engine| engine["metadata"]["finalizers"].is_array());

    scene.kubernetes().kubectl(&["delete", "--timeout=2m", "namespace", "doomed"]);
    assert_eq!(scene.client().describe("orders"), None);
    assert!(scene.fluss().is_clean_of(id));
}
