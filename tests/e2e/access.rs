//! An Engine decides which other namespaces may use it.

use serde_json::json;

use crate::scene::{Scene, assert_says};

#[test]
fn another_namespace_needs_a_grant_and_another_to_drop() {
    let scene = Scene::managed();
    let orders = scene.table("team-a/orders", json!({"engineRef": {"namespace": "default"}}));
    orders.wait_for("Stalled", "AccessDenied");
    scene.assert_fluss_untouched();

    scene.engine.edit(json!({"access": [{"namespaces": ["team-*"], "databases": ["sh*"]}]}));
    let id = orders.wait_ready().table_id();

    orders.edit(json!({"deletionPolicy": "Drop"}));
    assert_says(orders.wait_for("Stalled", "AccessDenied"), "allowDrop");
    orders.delete();
    orders.wait_gone();
    assert_eq!(scene.client().table("orders").id, id);
}
