//! Deleting must finish, whatever went first or was taken away, and drop only what is allowed.

use std::fs;

use serde_json::json;
use testbed::{Doris, Interference};

use crate::{deletion::dropping, doris::Warehouse, scene::assert_says};

#[test]
fn once_access_is_revoked_nothing_is_dropped_or_changed() {
    let warehouse = Warehouse::new();
    let grant = |databases| json!({"access": [{"namespaces": ["team-a"], "databases": [databases], "allowDrop": true}]});
    warehouse.engine.edit(grant("shop"));
    let spec = json!({"engineRef": {"namespace": "default"}, "deletionPolicy": "Drop"});
    let orders = warehouse.table("team-a/orders", spec);
    let id = orders.wait_ready().table_id();
    let job = warehouse.job("team-a/empty", json!([{"truncate": {}}]));
    let digest = job.wait_phase("AwaitingApproval")["status"]["digest"].clone();
    let sent = warehouse.doris.changes();

    warehouse.engine.edit(grant("other"));
    orders.wait_for("Stalled", "AccessDenied");
    job.edit(json!({"approve": digest}));
    job.wait_for("Stalled", "AccessDenied");
    orders.delete();
    orders.wait_gone();
    orders.wait_event("Retained");
    assert_eq!((warehouse.doris.table_id("orders"), warehouse.doris.changes()), (Some(id), sent));
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_namespace_that_holds_engine_secret_and_tables_goes_with_its_drops_done() {
    for (name, values) in [
        ("doomed-a", "namespaces=null"),
        ("doomed-b", "namespaces={doomed-b},rbac.outlastNamespaces=true"),
    ] {
        let mut warehouse = Warehouse::new();
        warehouse.kill_operator();
        warehouse.kubernetes().ensure_namespace(name);
        warehouse.bed.install(&[values]);
        warehouse.start_operator();
        let (kubernetes, (username, password)) = (warehouse.kubernetes(), warehouse.doris.login());
        let _controllers = kubernetes.run_controllers();
        kubernetes.apply_secret(
            &format!("{name}/doris"),
            json!({"username": username, "password": password}),
        );
        let engine =
            warehouse.apply("Engine", &format!("{name}/doris"), &warehouse.engine.get()["spec"]);
        warehouse.table(&format!("{name}/orders"), dropping()).wait_ready();
        engine.wait("holds its finalizer", |engine| engine["metadata"]["finalizers"].is_array());

        kubernetes.kubectl(&["delete", "--timeout=2m", "namespace", name]);
        assert_eq!(warehouse.doris.table_id("orders"), None);
    }
}

#[test]
fn a_drop_needs_neither_the_secret_nor_a_valid_spec_and_no_secret_is_shown() {
    let warehouse = Warehouse::on(Doris::stand_in(), json!({}));
    let orders = warehouse.table("orders", dropping());
    orders.wait_ready();
    warehouse.kubernetes().kubectl(&["delete", "secret", "doris"]);
    orders.edit(json!({"comment": "\\"}));
    orders.wait_for("Stalled", "InvalidSpec");
    warehouse.wait_for_more("SHOW BACKENDS", 2);
    orders.delete();
    orders.wait_gone();
    assert_eq!(warehouse.doris.table_id("orders"), None);

    warehouse
        .kubernetes()
        .apply_secret("doris", json!({"username": "hidden-user", "password": "hidden-word"}));
    warehouse.engine.wait_event("AuthenticationFailed");
    let shown = warehouse.kubernetes().kubectl(&["get", "tablekeeper,events", "-o=yaml"]);
    let shown = shown + &fs::read_to_string(warehouse.operator_log()).unwrap();
    assert!(!shown.contains("hidden-") && !shown.contains(&warehouse.doris.login().1));
}

#[test]
fn a_drop_that_the_engine_forbids_is_given_up_with_a_warning() {
    let warehouse = Warehouse::on(Doris::start(), json!({"timing": {"releaseAfter": "2s"}}));
    let orders = warehouse.table("orders", dropping());
    let id = orders.wait_ready().table_id();
    let _forbidden = warehouse.doris.fault("DROP TABLE", 0, Interference::Refuse("Access denied"));
    orders.delete();
    orders.wait_gone();
    assert_says(warehouse.engine.wait_event("Abandoned"), &format!("(id {id}) was not dropped"));
}
