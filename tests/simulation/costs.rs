//! What a creation, an edit and a drop cost in writes and calls, when nothing goes wrong.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    harness::{Harness, play},
    specs::put,
    store::is_ready,
    world::World,
};

const SETTLED: Duration = Duration::from_secs(20);

/// Runs `script` once the Engine is Ready and holds its finalizer, as it does beside other Tables.
fn on(is_doris: bool, script: impl AsyncFnOnce(&mut Harness)) {
    let run = play(0, async |harness| {
        harness.world().is_doris = is_doris;
        harness.world().apply_engine(json!({}));
        harness.world().apply_first_spec("b");
        harness.start_operator();
        // Each action falls between two scans, which could otherwise catch it half done.
        harness.pass(SETTLED + Duration::from_secs(2)).await;
        script(harness).await;
    });
    run.must_pass();
}

impl Harness {
    /// The operator's calls between `action` and the time when all is quiet again.
    async fn calls_for(&mut self, action: impl FnOnce(&mut World)) -> Vec<String> {
        self.world().calls.clear();
        action(&mut self.world());
        self.pass(SETTLED).await;
        assert!(self.world().store.list("Table").all(is_ready));
        self.world().calls.clone()
    }
}

fn api_writes(calls: &[String]) -> Vec<&String> {
    let is_write =
        |call: &&String| ["POST ", "PATCH ", "DELETE "].iter().any(|verb| call.starts_with(verb));
    calls.iter().filter(is_write).collect()
}

fn count(calls: &[String], start: &str) -> usize {
    calls.iter().filter(|call| call.starts_with(start)).count()
}

fn many(world: &mut World, count: usize) {
    for name in (0..count).map(|number| format!("t{number}")) {
        let mut spec = world.first_spec("a");
        spec["name"] = name.clone().into();
        world.apply("Table", &name, spec);
    }
}

#[test]
fn a_creation_takes_three_writes() {
    for (is_doris, policy) in [(false, "Drop"), (false, "Retain"), (true, "Drop"), (true, "Retain")]
    {
        on(is_doris, async |harness| {
            let mut spec = harness.world().first_spec("a");
            spec["deletionPolicy"] = policy.into();
            let calls = harness.calls_for(|world| world.apply("Table", "a", spec)).await;
            assert_eq!(
                api_writes(&calls),
                ["PATCH tables/a", "POST events", "PATCH tables/a/status"]
            );
        });
    }
}

#[test]
fn an_edit_that_is_safe_to_repeat_takes_four_writes_and_one_reconcile() {
    let add_column: fn(&mut Value) =
        |spec| put(&mut spec["columns"], json!({"name": "more", "type": "INT"}));
    let edits: [(bool, fn(&mut Value)); 5] = [
        (false, |spec| spec["properties"] = json!({"team": "sales"})),
        (false, add_column),
        (true, |spec| spec["properties"] = json!({"disable_auto_compaction": "true"})),
        (true, |spec| spec["comment"] = "Sales".into()),
        (true, add_column),
    ];
    for (is_doris, edit) in edits {
        on(is_doris, async |harness| {
            let mut spec = harness.world().first_spec("a");
            harness.calls_for(|world| world.apply("Table", "a", spec.clone())).await;
            edit(&mut spec);
            let calls = harness.calls_for(|world| world.apply("Table", "a", spec)).await;
            assert_eq!(api_writes(&calls).len(), 4, "{calls:#?}");
            assert_eq!(
                harness.world().store.list("AlterJob").next().unwrap()["status"]["phase"],
                "Finished"
            );
            // The table is read for the plan, for the job, just before the change, and for the result.
            let reads = if is_doris {
                count(&calls, "SHOW FULL COLUMNS") + 1
            } else {
                count(&calls, "GetTableInfo")
            };
            assert_eq!(reads, 4, "{calls:#?}");
        });
    }
}

#[test]
fn a_drop_takes_three_writes() {
    for is_doris in [false, true] {
        on(is_doris, async |harness| {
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
    on(false, async |harness| {
        harness.calls_for(|world| many(world, DROPS)).await;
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
    on(true, async |harness| {
        let lists = |calls: &[String]| {
            calls
                .iter()
                .filter(|it| it.starts_with("SHOW PROC") && !it.contains("index_schema"))
                .count()
        };
        let at_rest = lists(&harness.calls_for(|_| ()).await);
        let creating = lists(&harness.calls_for(|world| many(world, 50)).await);
        assert!(creating <= at_rest + 10, "{creating} beside {at_rest}");
    });
}

#[test]
fn an_edit_of_many_partitions_reads_the_table_a_few_times_for_each_job() {
    on(false, async |harness| {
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
    const DROPS: usize = 200;
    on(false, async |harness| {
        harness.world().apply_engine(json!({"timing": {"holdDrop": "0s", "releaseAfter": "10s"}}));
        harness.calls_for(|world| many(world, DROPS)).await;
        harness.world().fluss.stop_server(2);
        harness.pass(SETTLED).await;
        harness.world().calls.clear();
        (0..DROPS).for_each(|it| harness.world().delete("Table", &format!("t{it}")));
        assert!(harness.wait(SETTLED, |world| world.store.list("Table").count() == 1).await);
        let engine = harness.world().object("Engine", "engine");
        assert_eq!(engine["status"]["deletions"].as_array().unwrap().len(), DROPS);
        let writes = count(&harness.world().calls, "PATCH engines");
        assert!(writes < DROPS, "{writes}");

        many(&mut harness.world(), 1);
        harness.pass(SETTLED).await;
        assert_eq!(
            harness.world().object("Table", "t0")["status"]["conditions"][0]["reason"],
            "NameInUse"
        );
    });
}
