//! A deletion that takes too long passes to the Engine, and is never forgotten in silence.

use serde_json::json;
use testbed::{Action, When};

use crate::{
    deletion::{dropping, lose_stop_replica},
    scene::{Scene, assert_says},
};

#[test]
fn the_engine_finishes_an_overdue_deletion() {
    let scene = Scene::with(json!({"repair": "Report", "timing": {"releaseAfter": "2s"}}));
    let (orders, id) = scene.filled_orders(dropping());
    let _lost = lose_stop_replica(&scene);
    orders.delete();
    orders.wait_gone();
    assert_says(orders.wait_event("HandedOver"), "3 replicas on server 1");
    assert_eq!(scene.engine.get().list("deletions")[0]["tableId"], id);

    scene.kill_operator();
    scene.start_repairing();
    scene.start_operator();
    scene.engine.wait("owes nothing", |engine| {
        engine.list("deletions").is_empty() && engine["metadata"]["finalizers"].is_null()
    });
    assert!(scene.fluss().is_clean_of(id));
}

#[test]
fn a_deleted_engine_names_what_it_leaves() {
    let scene = Scene::with(json!({"repair": "Report", "timing": {"releaseAfter": "2s"}}));
    let (orders, id) = scene.filled_orders(dropping());
    let _lost = lose_stop_replica(&scene);
    orders.delete();
    orders.wait_gone();
    scene.engine.delete();
    scene.engine.wait_gone();
    let warning = scene.engine.wait_event("Abandoned");
    assert_says(warning, &format!("(id {id}) may still have 3 replicas on server 1"));
}

#[test]
fn a_table_whose_engine_stays_unreachable_is_released_with_a_warning() {
    let scene = Scene::with(json!({"timing": {"releaseAfter": "2s"}}));
    let orders = scene.table("orders", dropping());
    let id = orders.wait_ready().table_id();
    let _cut = scene.fluss().fault(When::operator(), Action::Cut);
    orders.delete();
    orders.wait_gone();
    assert_says(orders.wait_event("Retained"), "Warning: table shop.orders is not dropped");
    assert_eq!(scene.client().table("orders").id, id);
}
