//! Checks the cases in which two things could wait for each other, or one could wait for ever.

use serde_json::json;

use super::{
    harness::{Harness, play},
    script::SETTLED,
    store::{condition, is_ready},
};

impl Harness {
    fn apply_table(&mut self, is_doris: bool) {
        let mut world = self.world();
        world.is_doris = is_doris;
        world.apply_engine(json!({}));
        world.apply_first_spec("a");
    }

    async fn until_ready(&mut self) {
        self.until("it is Ready", |world| is_ready(&world.object("Table", "a"))).await;
    }
}

#[test]
fn a_list_that_is_never_answered_is_asked_for_again() {
    let run = play(0, async |harness| {
        harness.world().to_swallow = Some("GET tables");
        harness.apply_table(false);
        harness.start_operator();
        harness.until_ready().await;
        assert_eq!(harness.world().to_swallow, None);
    });
    run.must_pass();
}

#[test]
fn a_table_that_is_stuck_is_freed_so_that_it_can_be_taken_over() {
    let run = play(0, async |harness| {
        harness.apply_table(true);
        {
            let mut world = harness.world();
            let statements = "CREATE DATABASE shop; \
                CREATE TABLE shop.a (id BIGINT NOT NULL, region STRING, n INT) DUPLICATE KEY (id) \
                COMMENT '[tablekeeper.dev/owner 1 other x x x adopted]' DISTRIBUTED BY HASH (id) BUCKETS 1";
            world.run_sql("a", statements);
            world.leave_waiting("a", "MODIFY COLUMN n BIGINT");
            assert_eq!(world.doris.table("a").unwrap().state, "WAITING_STABLE");
            let table = world.object("Table", "a");
            world.annotate(&table, "take-over", "true");
        }
        harness.start_operator();
        harness.until_ready().await;
    });
    run.must_pass();
}

#[test]
fn a_job_that_waits_for_leaders_does_not_hold_up_their_repair() {
    let run = play(0, async |harness| {
        harness.world().fluss.tables_to_overlook = 1;
        harness.apply_table(false);
        let changes = json!([{"addColumn": {"name": "extra", "type": "INT"}}]);
        harness.world().apply(
            "AlterJob",
            "job",
            json!({"tableRef": {"name": "a"}, "changes": changes}),
        );
        harness.start_operator();
        harness
            .until("it waits", |it| {
                it.object("AlterJob", "job")["status"]["phase"] == "WaitingStable"
            })
            .await;
        harness.until_ready().await;
    });
    run.must_pass();
}

#[test]
fn a_partition_of_a_cluster_that_was_rebuilt_holds_up_no_restart() {
    let run = play(0, async |harness| {
        harness.world().apply_engine(json!({}));
        harness.world().do_in_fluss("replaces", "b");
        harness.world().fluss.create_partition("b", "p1").unwrap();
        harness.start_operator();
        harness.pass(SETTLED).await;
        harness.world().fluss.rebuild();
        harness.world().do_in_fluss("replaces", "b");
        harness.pass(SETTLED).await;
        let engine = harness.world().object("Engine", "engine");
        assert_eq!(condition(&engine, "SafeToRestart")["status"], "True", "{engine}");
    });
    run.must_pass();
}
