//! An engine that cannot be used is retried, and the status says why.

use std::fs;

use serde_json::json;
use testbed::{Action, Call, Fluss, Node, When, free_port};

use crate::scene::{Scene, assert_says};

#[test]
fn an_unreachable_engine_is_retried() {
    let scene = Scene::managed();
    let cut = scene.fluss().fault(When::operator(), Action::Cut);
    let orders = scene.table("orders", json!({}));
    let address = scene.fluss().address(Node::Coordinator);
    assert_says(scene.engine.wait_for("Reconciling", "EngineUnreachable"), &address);
    orders.wait_for("Reconciling", "EngineUnreachable");
    drop(cut);
    orders.wait_ready();
    scene.engine.wait_ready();
}

#[test]
fn a_table_waits_for_its_engine() {
    let scene = Scene::managed();
    let orders = scene.table("orders", json!({"engineRef": {"name": "later"}}));
    assert_says(orders.wait_for("Reconciling", "EngineNotFound"), "default/later");
    scene.apply("Engine", "later", &crate::scene::engine(&scene, json!({})));
    orders.wait_ready();
}

#[test]
fn a_wrong_password_is_retried_and_a_secret_that_goes_is_warned_of() {
    let scene = Scene::with(json!({"credentialsSecret": "missing"}));
    assert_says(scene.engine.wait_for("Reconciling", "CredentialsUnavailable"), "default/missing");

    let (username, password) = Fluss::LOGIN;
    let set_password = |password: &str| {
        scene
            .kubernetes()
            .apply_secret("login", json!({"username": username, "password": password}));
    };
    set_password("not-the-password");
    let secure = json!({"bootstrap": [scene.fluss().secure_address()]});
    scene.engine.edit(json!({"credentialsSecret": "login", "fluss": secure}));
    let orders = scene.table("orders", json!({}));
    scene.engine.wait_for("Reconciling", "AuthenticationFailed");
    orders.wait_for("Reconciling", "AuthenticationFailed");

    set_password(password);
    orders.wait_for("ReplicasInSync", "InSync");

    // The login that was read goes on working, but the next start would fail.
    scene.kubernetes().kubectl(&["delete", "secret", "login"]);
    scene.engine.wait_saying("Ready", "the login that was read earlier is used");
    let has_warning =
        |event: &String| event.starts_with("Warning") && event.contains("read earlier");
    testbed::until("it warns", || {
        scene.engine.events("CredentialsUnavailable").iter().any(has_warning)
    });
    scene.table("later", json!({})).wait_ready();
    let log = fs::read_to_string(scene.operator_log()).unwrap();
    assert!(!log.contains(password) && !log.contains("not-the-password"));
}

#[test]
fn too_few_servers_is_retried_until_there_are_enough() {
    let scene = Scene::managed();
    scene.fluss().stop_server(Node::Tablet(2));
    let orders = scene.table("orders", json!({}));
    assert_says(orders.wait_for("Reconciling", "TooFewServers"), "Replication factor: 3");
    scene.fluss().start_server(Node::Tablet(2));
    orders.wait_ready();
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_coordinator_that_moves_is_found_again() {
    let scene = Scene::managed();
    let dead = format!("127.0.0.1:{}", free_port());
    let tablet = scene.fluss().address(Node::Tablet(0));
    scene.engine.edit(json!({"fluss": {"bootstrap": [dead, tablet]}}));
    scene.table("before", json!({})).wait_ready();

    scene.fluss().move_coordinator();
    scene.table("after", json!({})).wait_for("ReplicasInSync", "InSync");
}

#[test]
fn without_its_zookeeper_leaders_are_checked_but_not_repaired() {
    let scene = Scene::with(json!({"fluss": {"zookeeper": null}}));
    let _lost = scene.fluss().fault(When::fluss().calls(Call::Notify).on(1), Action::Lose);
    let orders = scene.table("orders", json!({}));
    let held = orders.wait_held("NoZooKeeper");
    assert_eq!(held["status"]["buckets"], json!({"total": 3, "active": 2}));
    assert_eq!(held.condition("ReplicasInSync").status, "Unknown");

    let mut elsewhere = scene.fluss().spec();
    elsewhere["zookeeper"]["root"] = json!("/another");
    scene.engine.edit(json!({"fluss": elsewhere}));
    orders.wait_held("ZooKeeperUnavailable");
    scene.engine.wait_saying("Ready", "/another does not name this cluster's coordinator");
    assert_eq!(scene.fluss().requests(When::operator().calls(Call::Notify)), []);
}

/// Only the servers' list of calls is that of a later release.
#[test]
fn an_unknown_version_gets_ddl_and_probes_but_no_control_message() {
    let scene =
        Scene::with(json!({"fluss": {"bootstrap": [format!("127.0.0.1:{}", free_port())]}}));
    scene.fluss().pose_as_newer_release();
    scene.engine.edit(json!({"fluss": scene.fluss().spec()}));
    scene.engine.wait_saying("Ready", "control messages that Tablekeeper does not know");
    let (orders, id) = scene.filled_orders(json!({"deletionPolicy": "Drop"}));

    let lose = |call| scene.fluss().fault(When::fluss().calls(call).on(1), Action::Lose);
    let _lost = [lose(Call::Notify), lose(Call::StopReplica)];
    scene.table("clicks", json!({})).wait_held("UnknownVersion");
    orders.delete();
    orders.wait_saying("Ready", "or upgrade Tablekeeper");
    assert!(!scene.fluss().is_clean_of(id));
    for call in [Call::Notify, Call::Attach, Call::StopReplica, Call::EpochProbe] {
        assert_eq!(scene.fluss().requests(When::operator().calls(call)), []);
    }
}

#[test]
fn a_short_name_that_is_not_found_gets_the_qualified_one() {
    // No DNS label is this long, so the lookup fails without a query.
    let host = "a".repeat(64);
    let (address, advice) = (format!("{host}:9124"), format!("{host}.<its namespace>.svc"));
    let scene = Scene::with(json!({"fluss": {"zookeeper": {"connect": address}}}));
    let fluss = scene.apply("Engine", "short", &json!({"fluss": {"bootstrap": [address]}}));
    let doris = scene.apply("Engine", "doris", &json!({"doris": {"endpoints": [address]}}));
    for engine in [&scene.engine, &fluss, &doris] {
        engine.wait("advises", |it| it["status"]["conditions"].to_string().contains(&advice));
    }
}
