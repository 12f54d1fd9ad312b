//! Fluss with ACLs, and ZooKeeper with TLS and a login.

use serde_json::json;
use testbed::{Action, Call, Fluss, TestEnv, When};

use crate::{
    cli::Shell,
    cluster_repair::filled,
    scene::{PRODUCT, Scene, assert_says},
};

#[test]
fn the_documented_rights_are_enough_for_both_repairs_and_for_partitions() {
    let scene = Scene::logged_in(TestEnv::with_acls(PRODUCT), json!({}));
    scene.engine.wait_ready();
    // One broken connection loses both, and the server then denies that it knows the table.
    let lose = |call| scene.fluss().fault(When::fluss().calls(call).on(1), Action::Lose);
    let lost = [Call::Notify, Call::UpdateMetadata].map(lose);
    let orders = scene.table("orders", json!({"deletionPolicy": "Drop"}));
    let id = orders.wait_ready().table_id();
    assert_says(orders.wait_event("LeaderResent"), "idle leader");
    drop(lost);
    scene.client().write("orders", 0..60);
    scene.engine.wait_for("SafeToRestart", "ProvenSafe");

    let _lost = lose(Call::StopReplica);
    orders.delete();
    orders.wait_gone();
    assert!(scene.fluss().is_clean_of(id));

    let regions = scene.table(
        "regions",
        json!({
            "columns": [{"name": "id", "type": "BIGINT"}, {"name": "region", "type": "STRING"}],
            "primaryKey": ["id", "region"],
            "partitioning": {"columns": ["region"], "partitions": [{"name": "eu"}]},
        }),
    );
    let id = regions.wait_ready().table_id();
    regions.edit(json!({"partitioning": {"partitions": [{"name": "eu", "absent": true}]}}));
    crate::scene::approve(&regions);
    regions.wait_event("ReplicasDeleted");
    assert!(scene.fluss().is_clean_of(id));
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn rights_on_one_table_are_enough_to_import_it_and_zookeeper_can_ask_for_tls_and_a_login() {
    let scene = Scene::on(TestEnv::with_acls(PRODUCT), json!({}));
    let (user, password) = Fluss::LOGIN;
    for name in ["orders", "others"] {
        filled(&scene, name, json!({}));
    }
    scene.client().allow(user, "shop.orders", &["DESCRIBE"]);
    let shell = Shell::new().with("TABLEKEEPER_PASSWORD", password);
    let import = |table| {
        shell.run(&format!(
            "import {table} --user {user} --fluss {}",
            scene.fluss().secure_address()
        ))
    };
    assert_says(import("shop.orders").exits(0).out, "primaryKey: [id]");
    assert_says(import("shop.others").exits(2).err, "no authorization");

    let zookeeper = scene.fluss().secure_zookeeper();
    let reach = |changes, outcome| {
        scene.engine.edit(json!({"fluss": {"zookeeper": changes}}));
        scene.engine.wait_saying("Ready", outcome)
    };
    let secret = |name, keys| scene.kubernetes().apply_secret(name, keys);
    secret("zk-tls", zookeeper.certificates);
    secret("zk-login", json!({"username": "reader", "password": "wrong"}));
    reach(json!({"connect": zookeeper.address}), "check whether it needs TLS");
    reach(json!({"tls": {"serverName": "localhost"}}), "UnknownIssuer");
    reach(json!({"tls": {"secret": "zk-tls", "serverName": "other"}}), "not valid for name");
    reach(json!({"tls": {"serverName": "localhost"}}), "do not let this user read");
    reach(json!({"credentialsSecret": "zk-login"}), "refused the login");
    secret("zk-login", zookeeper.login);
    scene.engine.wait_ready();
    let _lost = scene.fluss().fault(When::fluss().calls(Call::Notify).on(1), Action::Lose);
    let clicks = scene.table("clicks", json!({}));
    clicks.wait_ready();
    clicks.wait_event("LeaderResent");
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_missing_right_is_not_taken_for_a_server_that_is_down() {
    let scene = Scene::logged_in(TestEnv::with_acls(PRODUCT), json!({}));
    let orders = scene.table("orders", json!({"database": "ungranted"}));
    orders.wait_saying("Ready", "grant the Engine's user READ");
    scene.engine.wait_saying("SafeToRestart", "no authorization");
}
