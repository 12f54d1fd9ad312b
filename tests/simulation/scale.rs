//! Checks how many writes and calls many tables cost, and that no fault hides among them.

use std::time::Duration;

use serde_json::json;

use super::{
    fluss::Delivery,
    harness::{Harness, play},
    script::count,
    store::{condition, is_ready},
    world::World,
};

/// This many tables make the operator scan from memory.
const MANY: usize = 260;
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Runs `script` with that many Ready Tables of one replica, `t0` and so on, and the partitioned
/// `b`.
fn among(count: usize, script: impl AsyncFnOnce(&mut Harness)) {
    let run = play(0, async |harness| {
        {
            let mut world = harness.world();
            world.apply_engine(json!({}));
            world.apply_first_spec("b");
            for name in (0..count).map(|number| format!("t{number}")) {
                let mut spec = world.first_spec(&name);
                let small = json!({"buckets": 1, "replicas": 1, "deletionPolicy": "Retain"});
                json_patch::merge(&mut spec, &small);
                world.apply("Table", &name, spec);
            }
        }
        harness.start_operator();
        while !harness.world().store.list("Table").all(is_ready) {
            assert!(harness.world().start.elapsed() < Duration::from_secs(60));
            harness.pass(Duration::from_secs(1)).await;
        }
        script(harness).await;
    });
    run.must_pass();
}

impl World {
    fn calls(&self) -> usize {
        self.moments.len() / 2
    }
}

impl Harness {
    async fn expect_within(&mut self, limit: Duration, what: &str, holds: impl Fn(&World) -> bool) {
        assert!(self.wait(limit, holds).await, "{what} is not noticed within {limit:?}");
    }
}

#[test]
fn over_a_thousand_tables_at_once_cost_two_writes_each_and_no_resend() {
    among(1100, async |harness| {
        let world = harness.world();
        // One write is the record, and the other the status.
        assert_eq!(count(&world.calls, "PATCH tables/t"), 2 * 1100);
        assert!(world.fluss.servers.iter().all(|server| server.load.control_calls == 0));
    });
}

#[test]
fn at_rest_a_scan_is_a_few_calls_and_a_restart_writes_nothing() {
    among(MANY, async |harness| {
        harness.pass(2 * CHECK_INTERVAL).await;
        let (settled, calls) = {
            let world = harness.world();
            (world.last_write, world.calls())
        };
        harness.pass(4 * CHECK_INTERVAL).await;
        let (for_each_scan, calls) = {
            let now = harness.world().calls();
            ((now - calls) / 4, now)
        };
        assert!(for_each_scan <= 25, "{for_each_scan}");

        harness.start_operator();
        harness.keep_one_operator();
        harness.pass(CHECK_INTERVAL).await;
        let calls = harness.world().calls() - calls;
        assert!(calls < MANY, "{calls}");
        assert_eq!(harness.world().last_write, settled);
        harness.world().fluss.drop_table("t99");
        harness
            .expect_within(2 * CHECK_INTERVAL, "a drop", |world| {
                world.reason("t99").contains("Vanished")
            })
            .await;
    });
}

#[test]
fn a_fault_is_noticed_by_the_next_scan_and_drift_within_two_minutes() {
    among(MANY, async |harness| {
        harness.pass(2 * CHECK_INTERVAL).await;
        let soon = CHECK_INTERVAL + Duration::from_secs(2);

        harness.world().fluss.create_partition("b", "theirs").unwrap();
        let buckets =
            |world: &World| world.object("Table", "b")["status"]["buckets"]["total"].take();
        harness.expect_within(soon, "a new partition", |world| buckets(world) == 4).await;

        for name in (0..MANY).step_by(26).map(|number| format!("t{number}")) {
            harness.world().fluss.set_property(&name, "table.log.ttl", Some("1d".into())).unwrap();
        }
        harness.pass(Duration::from_secs(120)).await;
        let has_drifted = |table: &&_| condition(table, "Drifted")["status"] == "True";
        assert_eq!(
            harness.world().store.list("Table").filter(has_drifted).count(),
            MANY.div_ceil(26)
        );

        harness.world().fluss.servers.iter_mut().for_each(|it| it.delivery = Delivery::Lost);
        harness.world().fluss.drop_table("t1");
        harness
            .expect_within(soon, "a drop", |world| world.reason("t1").contains("Vanished"))
            .await;

        harness.world().restart_server(1);
        harness
            .expect_within(soon, "a lost NotifyLeaderAndIsr", |world| {
                world.reason("b").contains("NotServing")
            })
            .await;
    });
}
