//! Frontends, logins, TLS and tablet health.

use serde_json::json;
use testbed::{Doris, Interference, free_port};

use super::{Warehouse, columns};
use crate::scene::{asked_for, assert_says};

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

#[test]
fn a_failover_is_waited_out() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let refusal = "errCode = 2, detailMessage = The statement has been forwarded to master FE(127.0.0.1) \
                   and failed to execute because Master FE is not ready. You may need to check FE's status";
    let failover = warehouse.doris.fault("MODIFY COLUMN", 0, Interference::Refuse(refusal));
    orders.edit(json!({"columns": columns(json!([{"name": "n", "type": "BIGINT"}]))}));
    failover.wait_for_hits(2);
    drop(failover);
    orders.wait_ready();
    assert_eq!((warehouse.ran("MODIFY COLUMN"), warehouse.kubernetes().jobs().len()), (1, 1));
}

#[test]
fn without_admin_a_table_is_created_changed_and_dropped_by_its_id() {
    let warehouse = Warehouse::new();
    warehouse.doris.sql("DROP USER IF EXISTS shopkeeper");
    warehouse.doris.sql("CREATE USER shopkeeper IDENTIFIED BY 'example'");
    warehouse.doris.sql("GRANT SELECT_PRIV, LOAD_PRIV, ALTER_PRIV, CREATE_PRIV, DROP_PRIV ON internal.shop.* TO shopkeeper");
    warehouse
        .kubernetes()
        .apply_secret("doris", json!({"username": "shopkeeper", "password": "example"}));
    warehouse.engine.wait_saying("Ready", "that needs ADMIN_PRIV");

    let orders = warehouse.table("orders", json!({"deletionPolicy": "Drop"}));
    let ready = orders.wait_ready();
    assert_eq!(Some(ready.table_id()), warehouse.doris.table_id("orders"));
    assert_says(ready.condition("ReplicasInSync").message, "needs ADMIN_PRIV");
    orders.edit(json!({"columns": columns(json!([{"name": "n", "type": "BIGINT"}, {"name": "note", "absent": true}]))}));
    orders.annotate(
        "approve",
        asked_for(&orders.wait_for("Reconciling", "AwaitingApproval"), "approve"),
    );
    orders.wait_ready();
    assert_eq!(warehouse.cells("DESC shop.orders", "Type"), ["date", "bigint", "bigint"]);

    // A copy has the name and the marker, and only its id tells it from the original.
    let copy = warehouse.show_create("orders").replace("TABLE `orders`", "TABLE shop.copy");
    warehouse.doris.sql(&copy);
    warehouse.doris.sql("ALTER TABLE shop.orders REPLACE WITH TABLE copy");
    orders.wait_for("Stalled", "TableReplaced");
    orders.delete();
    orders.wait_gone();
    assert_eq!(warehouse.ran("DROP TABLE"), 0);

    let other = warehouse.table("other", json!({"deletionPolicy": "Drop"}));
    other.wait_ready();
    other.delete();
    other.wait_gone();
    assert_eq!(warehouse.doris.table_id("other"), None);
    warehouse.doris.sql("DROP USER shopkeeper");
}

#[test]
fn a_partition_that_someone_has_given_fewer_replicas_gets_them_back() {
    let warehouse = Warehouse::new();
    warehouse.orders();
    warehouse
        .doris
        .sql(r#"ALTER TABLE shop.orders MODIFY PARTITION old SET ("replication_num" = "1")"#);
    let counts = || warehouse.cells("SHOW PARTITIONS FROM shop.orders", "ReplicationNum");
    testbed::until("every partition has three", || counts() == ["3", "3"]);
}

#[test]
fn more_replicas_wait_for_a_backend_that_is_down_but_not_for_one_that_does_not_exist() {
    let warehouse = Warehouse::for_faults();
    let orders = warehouse.table("orders", json!({"replicas": 1}));
    orders.wait_ready();
    let down = warehouse.doris.stop_backend();
    orders.edit(json!({"replicas": 3}));
    warehouse.wait_for_more("replication_num", 2);
    drop(down);
    orders.wait_ready();
    orders.edit(json!({"replicas": 4}));
    assert_says(orders.wait_for("Stalled", "JobFailed"), "ask for fewer replicas");
}

#[test]
fn a_backend_that_comes_back_just_after_a_refusal_fails_no_job() {
    let warehouse = Warehouse::new();
    let orders = warehouse.table("orders", json!({"replicas": 1}));
    orders.wait_ready();
    let shortage = Interference::Refuse("Failed to find enough host in all backends. need: 3");
    let later = warehouse.doris.fault("replication_num", 1, Interference::Delay);
    let first = warehouse.doris.fault("replication_num", 0, shortage);
    orders.edit(json!({"replicas": 3}));
    first.wait_for_hits(1);
    drop((first, later));
    orders.wait_ready();
}
