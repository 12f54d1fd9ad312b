//! AlterJobs that people write.

use serde_json::json;

use super::{Warehouse, heavy_change};
use crate::scene::assert_says;

#[test]
fn a_job_may_come_before_its_table_and_shows_its_progress() {
    let warehouse = Warehouse::for_faults();
    let job = warehouse.job("widen", heavy_change());
    job.wait_for("Reconciling", "TableNotFound");
    let held = warehouse.doris.hold_jobs();
    let orders = warehouse.table("orders", json!({}));
    let running = job.wait("the engine counts", |job| job["status"]["progress"] == "0/1 (0/6)");
    let step = &running.list("steps")[0];
    assert_eq!(step["statement"], "ALTER TABLE `shop`.`orders` MODIFY COLUMN `n` BIGINT NULL");
    assert_eq!(
        [step["engineJobId"].to_string()][..],
        warehouse.cells("SHOW ALTER TABLE COLUMN FROM shop", "JobId")
    );
    let locked = orders.wait("mirrors the job", |table| table["status"]["state"] == "SchemaChange");
    assert_eq!(locked["status"]["activeJob"], "widen");

    drop(held);
    let finished = job.wait_phase("Finished");
    assert!(finished.is("Ready") && finished["status"]["finishedAt"].is_string());
    let free = orders.wait("is free", |table| table["status"]["activeJob"].is_null());
    assert_eq!(free["status"]["state"], "Normal");
    for resource in [job, orders] {
        resource.wait("holds no finalizer", |object| object["metadata"]["finalizers"].is_null());
    }
}

#[test]
fn jobs_queue_oldest_first_and_one_that_awaits_approval_holds_up_none() {
    let warehouse = Warehouse::for_faults();
    warehouse.orders();
    warehouse.job("a-truncate", json!([{"truncate": {}}])).wait_phase("AwaitingApproval");
    let held = warehouse.doris.hold_jobs();
    warehouse.job("b-widen", heavy_change()).wait_phase("Running");
    let queued = ["c", "d", "e"].map(|name| {
        let job = warehouse.job(name, json!([{"addColumn": {"name": name, "type": "INT"}}]));
        assert_says(job.wait_for("Reconciling", "Queued"), "b-widen");
        job
    });
    drop(held);
    queued.iter().for_each(|job| _ = job.wait_phase("Finished"));
    assert_eq!(
        warehouse.cells("SHOW FULL COLUMNS FROM shop.orders", "Field")[4..],
        ["c", "d", "e"]
    );
}

#[test]
fn a_job_that_is_created_again_does_not_truncate_again() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let before = warehouse.partition_ids();
    let changes = json!([{"addColumn": {"name": "extra", "type": "INT"}}, {"truncate": {"partitions": ["old"]}}]);
    let job = warehouse.job("empty", changes.clone());
    let digest = job.approve();
    job.wait_phase("Finished");
    let after = warehouse.partition_ids();
    assert!(after[0] != before[0] && after[1] == before[1]);

    job.delete();
    job.wait_gone();
    orders.annotate("approve", &digest);
    let spec = json!({"tableRef": {"name": "orders"}, "changes": changes, "approve": digest});
    let again = warehouse.apply("AlterJob", "empty", &spec).wait_phase("AwaitingApproval");
    assert_eq!(again.list("steps")[0]["state"], "Skipped");
    assert_eq!(warehouse.partition_ids(), after);
}

#[test]
fn deleting_a_running_job_or_its_table_cancels_it_first() {
    let warehouse = Warehouse::for_faults();
    let orders = warehouse.table("orders", json!({"deletionPolicy": "Drop"}));
    orders.wait_ready();
    let _held = warehouse.doris.hold_jobs();
    let running = |name, changes| {
        let job = warehouse.job(name, changes);
        job.wait("runs", |job| job.list("steps").iter().any(|step| step["state"] == "Running"));
        job
    };
    for (name, changes) in [
        ("widen", heavy_change()),
        ("rollup", json!([{"addRollup": {"name": "r", "columns": ["id", "n"]}}])),
        ("index", json!([{"addIndex": {"name": "i", "columns": ["note"]}}])),
    ] {
        let job = running(name, changes);
        job.delete();
        job.wait_gone();
        assert_eq!(warehouse.doris.state("orders"), "NORMAL");
    }
    assert_eq!(warehouse.ran("CANCEL"), 3);

    let job = running("last", heavy_change());
    orders.delete();
    orders.wait_gone();
    job.wait_phase("Cancelled");
    assert_eq!(warehouse.doris.table_id("orders"), None);
}

#[test]
fn a_job_that_contradicts_its_table_is_refused_with_the_edit_to_make() {
    let warehouse = Warehouse::new();
    warehouse.orders();
    for (name, change, edit) in [
        ("drop", json!({"dropColumn": {"name": "n"}}), "absent: true"),
        ("column", json!({"renameColumn": {"from": "n", "to": "m"}}), "previousName"),
        ("table", json!({"rename": {"name": "sales"}}), "spec.name"),
        ("replicas", json!({"setReplicas": 1}), "the replica count"),
    ] {
        assert_says(
            warehouse.job(name, json!([change])).wait_for("Stalled", "ContradictsTable"),
            edit,
        );
    }
    assert_eq!(warehouse.ran("ALTER"), 0);
}

#[test]
fn a_refused_statement_fails_the_job_and_says_which_steps_ran() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let changes = json!([
        {"addColumn": {"name": "first", "type": "INT"}},
        {"setProperties": {"owner": "me"}},
        {"addColumn": {"name": "last", "type": "INT"}},
    ]);
    let failed = warehouse.job("partly", changes).wait_phase("Failed");
    assert_eq!(
        failed.condition("Stalled").message,
        "after step 1 had run: Doris says: Unknown table property: [owner]"
    );
    let states: Vec<_> = failed.list("steps").iter().map(|step| &step["state"]).collect();
    assert_eq!(states, ["Done", "Failed", "Pending"]);
    assert_eq!(orders.wait_ready()["status"]["state"], "Normal");
}

#[test]
fn losing_data_needs_the_right_to_drop() {
    let warehouse = Warehouse::new();
    warehouse.engine.edit(json!({"access": [{"namespaces": ["team-a"], "databases": ["shop"]}]}));
    warehouse.table("team-a/orders", json!({"engineRef": {"namespace": "default"}})).wait_ready();
    let job = warehouse.job("team-a/empty", json!([{"truncate": {}}]));
    assert_says(job.wait_for("Stalled", "AccessDenied"), "allowDrop");
    job.edit(json!({"approve": job.get()["status"]["digest"]}));
    job.wait_for("Stalled", "AccessDenied");
    assert_eq!(warehouse.ran("TRUNCATE"), 0);
}

#[test]
fn a_job_list_that_a_wrong_reset_has_broken_holds_up_no_job() {
    let warehouse = Warehouse::on(testbed::Doris::stand_in(), json!({}));
    warehouse.orders();
    let held = warehouse.doris.hold_jobs();
    warehouse.doris.sql("ALTER TABLE shop.orders MODIFY COLUMN n BIGINT");
    let states = || warehouse.doris.try_sql("SHOW ALTER TABLE COLUMN FROM shop");
    testbed::until("it runs", || states().unwrap()[0]["State"].as_deref() == Some("RUNNING"));
    warehouse.doris.sql(r#"ADMIN SET TABLE shop.orders STATUS PROPERTIES ("state" = "NORMAL")"#);
    drop(held);
    testbed::until("the list is broken", || states().is_err());
    warehouse.job("widen", heavy_change()).wait_phase("Finished");
    assert_says(warehouse.show_create("orders"), "`n` bigint");
}
