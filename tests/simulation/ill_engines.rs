//! Checks that a slow or failing engine gets no extra load, and that one Table holds up no other.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    script::{Product::*, SETTLED, count, on},
    store::is_ready,
    world::World,
};

/// This delay exceeds the greatest age that the read before a change may have.
const SLOW: Duration = Duration::from_secs(4);

fn commented() -> Value {
    json!({"comment": "Sales"})
}

#[test]
fn doris_takes_changes_and_drops_however_long_its_catalog_takes_to_list() {
    on(Doris, async |harness| {
        harness.world().slow_calls = Some((r#"SHOW PROC "/dbs""#, SLOW));
        harness.world().apply_as("b", "b", commented());
        harness.pass(3 * SETTLED).await;
        assert!(is_ready(&harness.world().object("Table", "b")));
        harness.world().delete("Table", "b");
        harness.pass(3 * SETTLED).await;
        assert!(harness.world().doris.table("b").is_none());
    });
}

#[test]
fn a_statement_that_was_never_sent_is_not_taken_for_a_lost_one() {
    on(Doris, async |harness| {
        harness.world().slow_calls = Some(("SHOW CREATE TABLE", SLOW));
        let changes = json!([{"modifyColumn": {"name": "n", "type": "BIGINT"}}]);
        let job = json!({"tableRef": {"name": "b"}, "changes": changes});
        harness.world().apply("AlterJob", "job", job);
        harness.pass(15 * SETTLED).await;
        assert_eq!(count(&harness.world().calls, "ALTER"), 0);

        harness.world().slow_calls = None;
        harness.job_in("Finished").await;
        let world = harness.world();
        assert_eq!((count(&world.calls, "ALTER"), world.events("Resubmitted")), (1, 0));
    });
}

#[test]
fn slow_statements_hold_up_neither_the_scan_nor_a_cancel() {
    const SLOW_EDITS: usize = 20;
    on(Doris, async |harness| {
        harness.calls_after(|world| world.apply_many(SLOW_EDITS + 1, json!({}))).await;
        harness.world().doris.set_jobs_held(true);
        let changes = json!([{"modifyColumn": {"name": "n", "type": "BIGINT"}}]);
        let job = json!({"tableRef": {"name": "b"}, "changes": changes});
        harness.calls_after(|world| world.apply("AlterJob", "job", job)).await;

        harness.world().slow_calls = Some(("ALTER", Duration::from_secs(200)));
        harness.calls_after(|world| world.apply_many(SLOW_EDITS, commented())).await;
        let untouched = format!("t{SLOW_EDITS}");
        let drop_and_cancel = |world: &mut World| {
            world.run_sql(&untouched, &format!("DROP TABLE shop.{untouched}"));
            world.patch(&world.object("AlterJob", "job"), json!({"spec": {"cancel": true}}));
        };
        harness.expect(&untouched, "TableVanished", drop_and_cancel).await;
        assert_eq!(harness.world().object("AlterJob", "job")["status"]["phase"], "Cancelled");
    });
}

#[test]
fn a_failing_coordinator_is_not_asked_about_each_table_by_itself() {
    const TABLES: usize = 64;
    on(Fluss, async |harness| {
        let small = json!({"buckets": 1, "replicas": 1});
        harness.calls_after(|world| world.apply_many(TABLES, small)).await;
        harness.world().fluss.is_failing = true;
        // After this wait, each Table has met the failure, and has backed off.
        harness.pass(15 * SETTLED).await;
        let calls = harness.calls_after(|_| ()).await;
        // A single scan that split its batch down to each table would make this many calls.
        assert!(count(&calls, "Metadata") < 2 * TABLES - 1, "{}", count(&calls, "Metadata"));
    });
}

#[test]
fn an_edit_of_ten_thousand_partitions_lets_another_table_go_in_between() {
    on(Fluss, async |harness| {
        harness.calls_after(|world| world.apply_first_spec("a")).await;
        let partitions = Vec::from_iter((1..=10_000).map(|it| json!({"name": format!("p{it}")})));
        harness.world().apply_as("b", "b", json!({"partitioning": {"partitions": partitions}}));
        harness.until("it has begun", |world| world.fluss.tables["b"].partitions.len() > 1).await;
        harness.world().apply_as("a", "a", json!({"properties": {"team": "sales"}}));
        harness.until("the other is done", |world| is_ready(&world.object("Table", "a"))).await;
        assert!(harness.world().fluss.tables["b"].partitions.len() < 200);
    });
}
