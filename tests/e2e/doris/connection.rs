//! Frontends, logins, TLS and tablet health.

use serde_json::json;
use testbed::{Doris, Interference, free_port};

use super::Warehouse;
use crate::scene::assert_says;

#[test]
fn a_dead_frontend_is_passed_over_and_a_wrong_login_is_retried() {
    let warehouse = Warehouse::new();
    let (username, password) = warehouse.doris.login();
    let login = |username: &str| {
        warehouse
            .kubernetes()
            .apply_secret("doris", json!({"username": username, "password": password}))
    };
    login("nobody-known");
    let endpoints = [format!("127.0.0.1:{}", free_port()), warehouse.doris.address()];
    warehouse.engine.edit(json!({"doris": {"endpoints": endpoints}}));
    let refusal = warehouse.engine.wait_for("Reconciling", "AuthenticationFailed");
    assert!(!refusal.contains("nobody-known"), "{refusal}");
    login(&username);
    warehouse.orders();
    assert_says(warehouse.engine.wait_ready().condition("Ready").message, "connected to Doris ");
}

#[test]
fn tls_checks_the_authority_and_the_name() {
    let warehouse = Warehouse::on(Doris::stand_in(), json!({}));
    let (address, authority) = warehouse.doris.tls();
    warehouse.kubernetes().apply_secret("tls", json!({"ca.crt": authority}));
    for (tls, cause) in [
        (json!({}), "UnknownIssuer"),
        (json!({"secret": "tls", "serverName": "other.test"}), "not valid for name"),
    ] {
        warehouse.engine.edit(json!({"doris": {"endpoints": [address], "tls": tls}}));
        warehouse.engine.wait_saying("Ready", cause);
    }
    warehouse.engine.edit(json!({"doris": {"tls": {"serverName": "localhost"}}}));
    warehouse.engine.wait_ready();
    warehouse.orders();
}

#[test]
fn a_table_is_ready_while_every_tablet_has_a_majority() {
    let warehouse = Warehouse::for_faults();
    let orders = warehouse.orders();
    let pair = warehouse.table("pair", json!({"replicas": 2, "buckets": 3}));
    pair.wait_ready();
    let down = warehouse.doris.stop_backend();
    orders.wait_saying("ReplicasInSync", "2 of 2 tablets in need of repair");
    assert!(orders.get().is("Ready"));
    pair.wait_for("Reconciling", "NoMajority");
    warehouse.table("late", json!({})).wait_for("Reconciling", "TooFewServers");
    drop(down);
    orders.wait_for("ReplicasInSync", "InSync");
    pair.wait_ready();
}

#[test]
fn status_is_kept_while_no_backend_is_alive() {
    let warehouse = Warehouse::on(Doris::stand_in(), json!({}));
    let orders = warehouse.orders();
    warehouse.kill_operator();
    let _down = warehouse.doris.stop_all_backends();
    warehouse.start_operator();
    orders.wait_for("Reconciling", "NoMajority");
    assert!(
        warehouse
            .engine
            .wait("counts none", |engine| engine["status"]["serverCount"] == 0)
            .is("Ready")
    );
}

#[test]
fn a_missing_replica_is_counted_without_asking_about_healthy_tables() {
    let warehouse = Warehouse::on(Doris::stand_in(), json!({}));
    let orders = warehouse.table("orders", json!({"partitioning": null, "replicas": 2}));
    orders.wait_ready();
    for name in ["healthy-1", "healthy-2"] {
        warehouse.table(name, json!({"name": name.replace('-', "_")})).wait_ready();
    }
    let _no_clones = warehouse.doris.hold_jobs();
    orders.edit(json!({"replicas": 3}));
    orders.wait_saying("ReplicasInSync", "1 of 1 tablet in need of repair");
    orders.wait_ready();
    warehouse.wait_for_more("SHOW TABLETS", 3);
    let mut asked = warehouse.doris.statements().into_iter().map(|it| it.text);
    assert!(!asked.any(|it| it.starts_with("SHOW TABLETS") && it.contains("healthy")));
}

#[test]
fn a_reply_without_end_is_cut_off_and_its_connection_closed() {
    let warehouse = Warehouse::on(Doris::stand_in(), json!({}));
    let flood = warehouse.doris.fault("SHOW FULL COLUMNS", 0, Interference::Flood);
    let orders = warehouse.table("orders", json!({}));
    orders.wait_saying("Ready", "its reply takes more than 128 MiB");
    flood.wait_for_hits(1);
    drop(flood);
    orders.wait_ready();
}
