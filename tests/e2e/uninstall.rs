//! Taking Tablekeeper away drops nothing.

use serde_json::json;

use crate::{
    deletion::dropping,
    scene::{Scene, assert_says},
};

#[test]
fn removing_the_crds_drops_nothing() {
    let mut scene = Scene::managed();
    scene.bed.will_change_installation();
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
