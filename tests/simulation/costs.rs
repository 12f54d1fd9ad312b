//! Counts what a creation, an edit and a drop cost in writes and calls, when nothing goes wrong.

use serde_json::{Value, json};

use super::{
    harness::Harness,
    script::{Product::*, SETTLED, count, on},
    specs::put,
    store::is_ready,
    world::World,
};

impl Harness {
    /// Works like [`Self::calls_after`], for an action that leaves every Table Ready.
    async fn calls_for(&mut self, action: impl FnOnce(&mut World)) -> Vec<String> {
        let calls = self.calls_after(action).await;
        assert!(self.world().store.list("Table").all(is_ready));
        calls
    }
}

fn api_writes(calls: &[String]) -> Vec<&String> {
    let is_write =
        |call: &&String| ["POST ", "PATCH ", "DELETE "].iter().any(|verb| call.starts_with(verb));
    calls.iter().filter(is_write).collect()
}

/// Fails if the table is read again after the status is written. A reconcile always reads its table
/// in a way that the scan does not.
#[track_caller]
fn assert_no_second_reconcile(calls: &[String]) {
    let reads = |calls| count(calls, "GetTableInfo") + count(calls, "SHOW FULL COLUMNS");
    let report = calls.iter().position(|call| call == "PATCH tables/a/status").unwrap();
    let (before, after) = calls.split_at(report);
    assert!(reads(before) > 0 && reads(after) == 0, "{calls:#?}");
}

#[test]
fn a_creation_takes_three_writes_and_one_reconcile() {
    for (product, policy) in
        [(Fluss, "Drop"), (Fluss, "Retain"), (Doris, "Drop"), (Doris, "Retain")]
    {
        on(product, async |harness| {
            let mut spec = harness.world().first_spec("a");
            spec["deletionPolicy"] = policy.into();
            let calls = harness.calls_for(|world| world.apply("Table", "a", spec)).await;
            assert_eq!(
                api_writes(&calls),
                ["PATCH tables/a", "POST events", "PATCH tables/a/status"]
            );
            assert_no_second_reconcile(&calls);
        });
    }
}

#[test]
fn an_edit_that_is_safe_to_repeat_takes_four_writes_and_one_reconcile() {
    let add_column: fn(&mut Value) =
        |spec| put(&mut spec["columns"], json!({"name": "more", "type": "INT"}));
    let edits: [(_, fn(&mut Value)); 6] = [
        (Fluss, |spec| spec["properties"] = json!({"team": "sales"})),
        (Fluss, add_column),
        (Doris, |spec| spec["properties"] = json!({"disable_auto_compaction": "true"})),
        (Doris, |spec| spec["comment"] = "Sales".into()),
        (Doris, |spec| spec["columns"][2]["comment"] = "Count".into()),
        (Doris, add_column),
    ];
    for (product, edit) in edits {
        on(product, async |harness| {
            let mut spec = harness.world().first_spec("a");
            harness.calls_for(|world| world.apply("Table", "a", spec.clone())).await;
            edit(&mut spec);
            let calls = harness.calls_for(|world| world.apply("Table", "a", spec)).await;
            assert_eq!(api_writes(&calls).len(), 4, "{calls:#?}");
            assert_eq!(
                harness.world().store.list("AlterJob").next().unwrap()["status"]["phase"],
                "Finished"
            );
            assert_no_second_reconcile(&calls);
        });
    }
}

#[test]
fn a_drop_takes_three_writes() {
    for product in [Fluss, Doris] {
        on(product, async |harness| {
            harness.calls_for(|world| world.apply_first_spec("a")).await;
            let calls = harness.calls_for(|world| world.delete("Table", "a")).await;
            assert_eq!(api_writes(&calls).len(), 3, "{calls:#?}");
            assert!(harness.world().object("Table", "a").is_null());
        });
    }
}

#[test]
fn drops_share_all_but_six_of_their_calls_to_fluss() {
    const DROPS: usize = 100;
    on(Fluss, async |harness| {
        harness.calls_for(|world| world.apply_many(DROPS, json!({}))).await;
        let calls = harness
            .calls_for(|world| (0..DROPS).for_each(|it| world.delete("Table", &format!("t{it}"))))
            .await;
        assert_eq!(harness.world().store.list("Table").count(), 1);
        let own = count(&calls, "GetTableInfo") + count(&calls, "DropTable");
        assert!(own <= 6 * DROPS, "{own}");
        let to_one_server = calls.iter().filter(|call| call.ends_with("Tablet(0)")).count();
        // A lone drop asks each server three times: for its leaders, its open logs and the proof.
        assert!(to_one_server < 3 * DROPS / 2, "{to_one_server}");
    });
}

#[test]
fn creating_doris_tables_lists_their_database_no_more_often_than_resting_does() {
    on(Doris, async |harness| {
        let lists = |calls: &[String]| {
            calls
                .iter()
                .filter(|it| it.starts_with("SHOW PROC") && !it.contains("index_schema"))
                .count()
        };
        let at_rest = lists(&harness.calls_for(|_| ()).await);
        let creating = lists(&harness.calls_for(|world| world.apply_many(50, json!({}))).await);
        assert!(creating <= at_rest + 10, "{creating} beside {at_rest}");
    });
}

#[test]
fn an_edit_of_many_partitions_reads_the_table_a_few_times_for_each_job() {
    on(Fluss, async |harness| {
        let mut spec = harness.world().first_spec("b");
        for number in 0..100 {
            put(&mut spec["partitioning"]["partitions"], json!({"name": format!("new{number}")}));
        }
        let calls = harness.calls_for(|world| world.apply("Table", "b", spec)).await;
        assert_eq!(count(&calls, "CreatePartition"), 100);
        assert!(count(&calls, "read to Coordinator") < 100, "{calls:#?}");
        assert!(api_writes(&calls).len() <= 6, "{:#?}", api_writes(&calls));
    });
}

#[test]
fn deletions_that_cannot_finish_reach_the_engine_together_and_keep_their_names() {
    const DROPS: usize = 60;
    on(Fluss, async |harness| {
        harness.world().apply_engine(json!({"timing": {"holdDrop": "0s", "releaseAfter": "10s"}}));
        harness.calls_for(|world| world.apply_many(DROPS, json!({}))).await;
        harness.world().fluss.stop_server(2);
        harness.pass(SETTLED).await;
        harness.world().calls.clear();
        (0..DROPS).for_each(|it| harness.world().delete("Table", &format!("t{it}")));
        assert!(harness.wait(SETTLED, |world| world.store.list("Table").count() == 1).await);
        let engine = harness.world().object("Engine", "engine");
        assert_eq!(engine["status"]["deletions"].as_array().unwrap().len(), DROPS);
        let writes = count(&harness.world().calls, "PATCH engines");
        assert!(writes < DROPS, "{writes}");

        harness.world().apply_many(1, json!({}));
        harness.pass(SETTLED).await;
        assert_eq!(harness.world().reason("t0"), "NameInUse");
    });
}
