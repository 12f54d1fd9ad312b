//! One bad object holds up no other.

use std::net::TcpListener;

use serde_json::json;
use testbed::eventually;

use crate::scene::{Scene, assert_says, table};

#[test]
fn an_engine_that_never_answers_holds_up_only_its_own_tables() {
    let scene = Scene::managed();
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let bootstrap = [mute.local_addr().unwrap().to_string()];
    let engine = scene.apply("Engine", "mute", &json!({"fluss": {"bootstrap": bootstrap}}));
    let stuck = |number| {
        json!({
            "apiVersion": "tablekeeper.dev/v1alpha1",
            "kind": "Table",
            "metadata": {"name": format!("stuck-{number}")},
            "spec": table(json!({"engineRef": {"name": "mute"}})),
        })
    };
    let list =
        json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..60).map(stuck))});
    scene.kubernetes().try_apply(&list.to_string()).unwrap();

    scene.table("orders", json!({})).wait_ready();
    engine.wait_for("Reconciling", "EngineBusy");
    scene
        .kubernetes()
        .resource("Table", "default", "stuck-59")
        .wait_for("Reconciling", "EngineBusy");
}

#[test]
fn a_key_that_a_json_library_reserves_is_only_text() {
    let scene = Scene::managed();
    let keys = ["$serde_json::private::RawValue", "$serde_json::private::Number"];
    for (name, key) in ["orders", "clicks"].into_iter().zip(keys) {
        scene.table(name, json!({"properties": {key: "12"}})).wait_ready();
        assert_eq!(scene.client().table(name).descriptor["custom_properties"][key], "12");
    }

    // They are now in the first list, too.
    scene.kill_operator();
    scene.start_operator();
    scene.table("later", json!({})).wait_ready();
}

#[test]
fn an_object_from_a_later_release_stalls_alone() {
    let mut scene = Scene::managed();
    scene.bed.will_change_installation();
    let choices =
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/management/enum";
    let patch =
        json!([{"op": "add", "path": format!("{choices}/-"), "value": "Future"}]).to_string();
    scene.kubernetes().kubectl(&[
        "patch",
        "crd",
        "tables.tablekeeper.dev",
        "--type=json",
        "-p",
        &patch,
    ]);
    let future = eventually("the CRD's change is served", || {
        scene.try_apply("Table", "future", &table(json!({"management": "Future"}))).ok()
    });
    assert_says(future.wait_for("Stalled", "Undecodable"), "Future");

    // It is now in the first list, too.
    scene.kill_operator();
    scene.start_operator();
    scene.table("orders", json!({})).wait_ready();
    future.edit(json!({"management": "Full"}));
    future.wait_ready();
}
