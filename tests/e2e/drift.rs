//! A Table owns only what its spec names.

use serde_json::json;

use crate::scene::{Scene, assert_says};

#[test]
fn what_the_spec_does_not_name_is_reported_and_left_alone() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({}));
    orders.wait_ready();
    let sent = scene.fluss().operator_changes();

    scene.client().set_property("orders", "fields.note.length", "10");
    orders.annotate("check", 1);
    assert!(!orders.wait("is checked", |table| table["status"]["checked"] == "1").is("Drifted"));
    scene.client().add_column("orders", "coupon");
    let drifted = orders.wait_saying("Drifted", r#"column "coupon" is not in the spec"#);
    assert_eq!(drifted.status, "True");
    orders.wait_ready();
    assert_eq!(scene.fluss().operator_changes(), sent);
}

#[test]
fn a_spec_that_the_table_contradicts_stalls_until_it_is_reverted() {
    let scene = Scene::managed();
    let (orders, id) = scene.filled_orders(json!({}));
    let sent = scene.fluss().operator_changes();

    orders.edit(json!({"buckets": 6}));
    assert_says(
        orders.wait_for("Stalled", "SpecDiffers"),
        "the bucket count: Fluss cannot change it",
    );
    orders.edit(json!({"buckets": 3, "name": "renamed"}));
    assert_says(orders.wait_for("Stalled", "SpecDiffers"), "cannot rename");
    orders.edit(json!({"name": null}));
    assert_eq!(orders.wait_ready().table_id(), id);
    assert_eq!(scene.fluss().operator_changes(), sent);
}
