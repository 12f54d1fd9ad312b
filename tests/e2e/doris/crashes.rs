//! A crash neither repeats nor skips a statement, and no state outlives its job.

use serde_json::json;
use testbed::{Doris, Interference};

use super::{Warehouse, columns, heavy_change};
use crate::scene::assert_says;

fn crash_at_every_statement(interference: fn() -> Interference) {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let steps = [
        (json!({"addColumn": {"name": "a", "type": "INT"}}), &["ADD COLUMN"][..]),
        (json!({"renameColumn": {"from": "a", "to": "b"}}), &["RENAME COLUMN"]),
        (json!({"modifyColumn": {"name": "b", "type": "BIGINT"}}), &["MODIFY COLUMN"]),
        (json!({"addIndex": {"name": "i", "columns": ["note"]}}), &["ADD INDEX", "BUILD INDEX `"]),
        (json!({"addRollup": {"name": "r", "columns": ["id", "n"]}}), &["ADD ROLLUP"]),
        (json!({"setProperties": {"group_commit_interval_ms": 2000}}), &["` SET ("]),
        (json!({"addPartition": {"name": "p", "to": "2030-01-01"}}), &["ADD PARTITION"]),
        (json!({"truncate": {}}), &["TRUNCATE"]),
        (json!({"dropPartition": {"name": "p"}}), &["DROP PARTITION"]),
        (json!({"dropRollup": {"name": "r"}}), &["DROP ROLLUP"]),
        (json!({"dropIndex": {"name": "i"}}), &["DROP INDEX"]),
        (json!({"dropColumn": {"name": "b"}}), &["DROP COLUMN"]),
    ];
    let statements: Vec<&str> =
        steps.iter().flat_map(|(_, statements)| *statements).copied().chain(["RENAME `"]).collect();
    let mut faults = statements
        .iter()
        .map(|text| warehouse.doris.fault(text, 0, interference()))
        .collect::<Vec<_>>()
        .into_iter();
    let mut crash = || {
        let fault = faults.next().unwrap();
        fault.wait_for_hits(1);
        warehouse.kill_operator();
        drop(fault);
        warehouse.start_operator();
    };

    let job = warehouse.job("all", steps.iter().map(|(change, _)| change.clone()).collect());
    job.approve();
    statements.iter().skip(1).for_each(|_| crash());
    job.wait_phase("Finished");
    orders.edit(json!({"name": "sales"}));
    crash();
    assert_eq!(orders.wait_ready()["status"]["tableName"], "sales");

    let delivered = warehouse.doris.statements().into_iter().filter(|sent| sent.was_delivered);
    let delivered: Vec<String> = delivered.map(|sent| sent.text).collect();
    for text in statements {
        assert_eq!(delivered.iter().filter(|sent| sent.contains(text)).count(), 1, "{text}");
    }
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_crash_before_each_statement_skips_none() {
    crash_at_every_statement(|| Interference::LoseRequest);
}

#[test]
#[ignore = "`cargo slow` runs it"]
fn a_crash_after_each_statement_repeats_none() {
    crash_at_every_statement(|| Interference::LoseReply);
}

#[test]
fn a_truncate_that_still_runs_after_a_crash_is_waited_for() {
    let warehouse = Warehouse::on(Doris::stand_in(), json!({}));
    warehouse.orders();
    let slow = warehouse.doris.fault("TRUNCATE", 0, Interference::Slow);
    let job = warehouse.job("empty", json!([{"truncate": {}}]));
    job.approve();
    slow.wait_for_hits(1);
    warehouse.kill_operator();
    warehouse.start_operator();
    warehouse.wait_for_more("PROCESSLIST", 10);
    assert_eq!(slow.hits(), 1);
    drop(slow);
    job.wait_phase("Finished");
}

#[test]
fn a_truncate_whose_outcome_cannot_be_known_is_not_sent_again() {
    let warehouse = Warehouse::new();
    warehouse.orders();
    let lost = warehouse.doris.fault("TRUNCATE", 0, Interference::LoseRequest);
    let job = warehouse.job("empty", json!([{"truncate": {}}]));
    job.approve();
    lost.wait_for_hits(1);
    warehouse.kill_operator();
    drop(lost);
    warehouse.doris.sql("TRUNCATE TABLE shop.orders PARTITION (old)");
    warehouse.start_operator();
    job.wait_for("Stalled", "OutcomeUnknown");
    assert_eq!(warehouse.ran("TRUNCATE"), 0);
}

#[test]
fn a_job_lost_to_a_master_restart_is_submitted_again() {
    let warehouse = Warehouse::for_faults();
    warehouse.orders();
    let down = warehouse.doris.stop_backend();
    let job = warehouse.job("widen", heavy_change());
    job.wait_phase("WaitingStable");
    warehouse.doris.restart_master();
    drop(down);
    job.wait_phase("Finished");
    assert_says(job.wait_event("Resubmitted"), "lost to a restart");
    assert_says(warehouse.show_create("orders"), "`n` bigint");
}

#[test]
fn a_job_whose_engine_job_vanished_is_submitted_again() {
    let warehouse = Warehouse::new();
    let id = warehouse.orders().get().table_id();
    warehouse.kill_operator();
    let job = warehouse.job("widen", heavy_change());
    let then = "2026-01-01T00:00:00Z";
    let step = json!({"state": "Running", "sentAt": then, "afterJobId": 1, "engineJobId": 2, "attempts": 1});
    job.restore_status(
        &json!({"phase": "Running", "tableId": id, "startedAt": then, "steps": [step]}),
    );
    warehouse.start_operator();
    job.wait_phase("Finished");
    assert_says(job.wait_event("Resubmitted"), "no longer lists job 2");
    assert_eq!(warehouse.ran("MODIFY COLUMN"), 1);
}

#[test]
fn a_lock_or_a_state_without_its_job_is_cleared() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    warehouse
        .job("done", json!([{"addColumn": {"name": "extra", "type": "INT"}}]))
        .wait_phase("Finished");
    for (job, evidence) in [
        (json!("gone"), "gone does not exist"),
        (json!("done"), "done is Finished"),
        (json!(null), "state Rollup"),
    ] {
        warehouse.kill_operator();
        orders.restore_status(&json!({"activeJob": job, "state": "Rollup"}));
        warehouse.start_operator();
        orders.wait("is free", |table| {
            table["status"]["activeJob"].is_null() && table["status"]["state"] == "Normal"
        });
        testbed::until(evidence, || orders.events("StateCleared").concat().contains(evidence));
    }
    orders.edit(json!({"columns": columns(json!([{"name": "more", "type": "INT"}]))}));
    orders.wait_ready();
}

#[test]
fn a_job_does_not_outlive_its_table() {
    let warehouse = Warehouse::new();
    let orders = warehouse.orders();
    let job = warehouse.job("empty", json!([{"truncate": {}}]));
    job.wait_phase("AwaitingApproval");
    orders.delete();
    assert_eq!(job.wait_phase("Failed").condition("Stalled").reason, "TableGone");
    job.wait_event("TableGone");
}
