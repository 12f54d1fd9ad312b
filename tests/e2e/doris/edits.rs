//! A Table's edit becomes an AlterJob, and can be reverted.

use serde_json::{Value, json};
use testbed::Resource;

use super::{Warehouse, columns, table};
use crate::scene::assert_says;

/// Applies the whole spec anew, as GitOps would, and gives SHOW CREATE TABLE once it is Ready.
#[track_caller]
fn sync(warehouse: &Warehouse, changes: Value) -> String {
    let ready = warehouse.apply("Table", "orders", &table(changes)).wait_ready();
    warehouse.show_create(ready["status"]["tableName"].as_str().unwrap())
}

#[track_caller]
fn approve(orders: &Resource) -> String {
    orders.wait_for("Reconciling", "AwaitingApproval");
    let digest = orders.get()["status"]["digest"].as_str().unwrap().to_owned();
    orders.annotate("approve", &digest);
    orders.wait_ready();
    digest
}

#[test]
fn one_edit_makes_every_safe_change_and_its_revert_loses_nothing() {
    let warehouse = Warehouse::new();
    let id = warehouse.orders().get().table_id();
    let text = sync(
        &warehouse,
        json!({
            "name": "sales",
            "comment": "Sales",
            "columns": columns(json!([
                {"name": "shop", "type": "INT"},
                {"name": "memo", "type": "VARCHAR(64)", "previousName": "note"},
                {"name": "n", "type": "BIGINT", "comment": "count"},
                {"name": "tier", "type": "INT", "nullable": false, "default": {"value": 1}},
            ])),
            "duplicateKey": ["day", "id", "shop"],
            "partitioning": {"partitions": [{"name": "old", "to": "2026-01-01"}, {"name": "next", "to": "2028-01-01"}]},
            "indexes": [{"name": "by_memo", "columns": ["memo"]}],
            "rollups": [{"name": "by_id", "columns": ["id", "n"]}],
            "properties": {"group_commit_interval_ms": 2000, "disable_auto_compaction": true},
            "buckets": 2,
        }),
    );
    for phrase in [
        "DUPLICATE KEY(`day`, `id`, `shop`)",
        "`memo` varchar(64)",
        "`n` bigint NULL COMMENT \"count\"",
        "INDEX by_memo",
        "COMMENT 'Sales [tablekeeper.dev/owner ",
        "PARTITION next",
        "BUCKETS 2",
        r#""group_commit_interval_ms" = "2000""#,
    ] {
        assert_says(&text, phrase);
    }
    assert_eq!(warehouse.ran("BUILD INDEX `by_memo`"), 1);
    let jobs = warehouse.kubernetes().jobs();
    assert_eq!(jobs.len(), 1);
    assert_says(
        jobs[0].get()["status"]["steps"].to_string(),
        "existing partitions keep their buckets",
    );

    let text = sync(&warehouse, json!({}));
    for phrase in [
        "`note` varchar(64)",
        "`n` bigint",
        "`shop` int",
        "`tier` int",
        "PARTITION next",
        "BUCKETS 1",
    ] {
        assert_says(&text, phrase);
    }
    assert_eq!(warehouse.doris.table_id("orders"), Some(id));
    assert_eq!(warehouse.ran("DROP"), 0);
}

#[test]
fn a_change_of_replicas_reaches_existing_partitions() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    orders.edit(json!({"replicas": 2}));
    approve(&orders);
    assert_says(warehouse.show_create("orders"), "tag.location.default: 2");
    assert_eq!(warehouse.cells("SHOW PARTITIONS FROM shop.orders", "ReplicationNum"), ["2", "2"]);
}

#[test]
fn what_is_absent_goes_once_it_is_approved_and_an_old_approval_covers_nothing_new() {
    let warehouse = Warehouse::new();
    let derived = |absent| json!([{"name": "by_n", "columns": ["n", "id"], "absent": absent}]);
    sync(
        &warehouse,
        json!({"rollups": derived(false), "indexes": [{"name": "i", "columns": ["note"]}]}),
    );
    let removal = json!({
        "columns": columns(json!([{"name": "n", "absent": true}])),
        "partitioning": {"partitions": [{"name": "old", "absent": true}]},
        "rollups": derived(true),
        "indexes": [{"name": "i", "absent": true}],
    });
    let orders = warehouse.table("orders", removal);
    orders.wait_for("Reconciling", "AwaitingApproval");
    assert_eq!(warehouse.ran("DROP"), 0);
    let digest = approve(&orders);
    assert_eq!(warehouse.ran("DROP"), 4);

    warehouse.doris.sql("ALTER TABLE shop.orders ADD COLUMN n INT");
    orders.wait_for("Reconciling", "AwaitingApproval");
    assert_ne!(orders.get()["status"]["digest"], digest);
}

#[test]
fn narrowing_needs_approval_but_a_column_that_another_widened_is_only_reported() {
    let warehouse = Warehouse::new();
    let price = |kind: &str| json!({"columns": columns(json!([{"name": "price", "type": kind}]))});
    sync(&warehouse, price("DECIMAL(12,2)"));
    let orders = warehouse.table("orders", price("DECIMAL(10,2)"));
    approve(&orders);
    assert_says(warehouse.show_create("orders"), "decimal(10,2)");

    warehouse.doris.sql("ALTER TABLE shop.orders MODIFY COLUMN price DECIMAL(16,2)");
    orders.wait_saying("Drifted", "DECIMAL(16,2), which is wider");
    orders.wait_ready();
    assert_eq!(warehouse.ran("MODIFY COLUMN"), 1);
}

#[test]
fn shortening_retention_needs_approval_and_lengthening_does_not() {
    let warehouse = Warehouse::new();
    let keeping =
        |days: u32| json!({"partitioning": {"partitions": null, "auto": {"retention": days}}});
    sync(&warehouse, keeping(7));
    assert_says(sync(&warehouse, keeping(30)), r#""dynamic_partition.start" = "-30""#);
    approve(&warehouse.table("orders", keeping(3)));
    assert_says(warehouse.show_create("orders"), r#""dynamic_partition.start" = "-3""#);
}

#[test]
fn an_edit_with_one_impossible_part_changes_nothing() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let edit = json!([{"name": "extra", "type": "INT"}, {"name": "n", "type": "DATE"}]);
    orders.edit(json!({"columns": columns(edit)}));
    assert_says(
        orders.wait_for("Stalled", "SpecDiffers"),
        r#"column "n": Doris cannot change INT to DATE"#,
    );
    assert_eq!((warehouse.ran("ALTER"), warehouse.kubernetes().jobs().len()), (0, 0));
}

#[test]
fn a_newer_edit_cancels_a_job_that_has_not_started_and_history_is_short() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    orders.edit(json!({"columns": columns(json!([{"name": "n", "absent": true}]))}));
    orders.wait_for("Reconciling", "AwaitingApproval");
    let job = warehouse.kubernetes().jobs().remove(0);
    sync(&warehouse, json!({}));
    assert_eq!(job.wait_phase("Cancelled").condition("Stalled").reason, "Superseded");

    for number in 0..7 {
        sync(&warehouse, json!({"comment": format!("edit {number}")}));
    }
    job.wait_gone();
    testbed::until("five jobs are kept", || warehouse.kubernetes().jobs().len() == 5);
}

#[test]
fn a_cancelled_job_is_not_made_again_until_it_is_deleted() {
    let warehouse = Warehouse::for_faults();
    let orders = warehouse.orders();
    let held = warehouse.doris.hold_jobs();
    let edit = json!([{"name": "note", "type": "VARCHAR(64)"}, {"name": "n", "type": "BIGINT"}, {"name": "z", "type": "INT"}]);
    orders.edit(json!({"columns": columns(edit)}));
    orders.wait("has a job", |table| table["status"]["activeJob"].is_string());
    let job = warehouse.kubernetes().jobs().remove(0);
    job.wait("runs its second step", |job| {
        job.list("steps").get(1).is_some_and(|step| step["state"] == "Running")
    });
    job.edit(json!({"cancel": true}));
    assert_says(orders.wait_for("Stalled", "Cancelled"), "after step 1 had run");
    drop(held);
    warehouse.wait_for_more("tablet_health", 4);
    assert_eq!(warehouse.kubernetes().jobs().len(), 1);

    job.delete();
    orders.wait_ready();
    assert_says(warehouse.show_create("orders"), "`n` bigint");
}

#[test]
fn an_index_or_a_rollup_that_differs_is_made_anew() {
    let warehouse = Warehouse::new();
    let on = |column: &str| json!({"indexes": [{"name": "i", "columns": [column]}], "rollups": [{"name": "r", "columns": [column, "id"]}]});
    sync(&warehouse, on("n"));
    approve(&warehouse.table("orders", on("note")));
    assert_says(warehouse.show_create("orders"), "INDEX i (`note`)");
    assert_eq!(warehouse.ran("ADD ROLLUP `r` (`note`, `id`)"), 1);
}

#[test]
fn a_table_that_is_being_restored_is_not_touched() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let set_state = |state| {
        warehouse
            .doris
            .sql(&format!(r#"ADMIN SET TABLE shop.orders STATUS PROPERTIES ("state" = "{state}")"#))
    };
    set_state("RESTORE");
    orders.edit(json!({"comment": "new"}));
    assert_says(orders.wait_for("Reconciling", "TableBusy"), "being restored");
    assert_eq!((warehouse.ran("ALTER"), warehouse.ran("ADMIN")), (0, 0));
    set_state("NORMAL");
    orders.wait_ready();
}

#[test]
fn a_revert_stops_the_steps_that_have_not_begun_even_if_they_are_approved() {
    let warehouse = Warehouse::for_faults();
    let orders = warehouse.orders();
    let held = warehouse.doris.hold_jobs();
    orders.edit(json!({"columns": columns(json!([{"name": "n", "type": "BIGINT"}, {"name": "note", "absent": true}]))}));
    orders.wait_for("Reconciling", "AwaitingApproval");
    let job = warehouse.kubernetes().jobs().remove(0);
    job.approve();
    job.wait("runs its first step", |job| job.list("steps")[0]["state"] == "Running");
    warehouse.table("orders", json!({}));
    drop(held);
    assert_eq!(job.wait_phase("Cancelled").condition("Stalled").reason, "Superseded");
    orders.wait_ready();
    assert_eq!(warehouse.ran("DROP"), 0);
}

#[test]
fn more_replicas_than_backends_fail_the_job_and_free_the_table() {
    let warehouse = Warehouse::new();
    let orders = warehouse.table("orders", json!({"partitioning": null}));
    orders.wait_ready();
    orders.edit(json!({"replicas": 9}));
    assert_says(orders.wait_for("Stalled", "JobFailed"), "available backend");
    sync(&warehouse, json!({"partitioning": null}));
}
