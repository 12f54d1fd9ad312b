//! A repair that has no effect is given up, and its resource then says what a person can do.

use std::time::Duration;

use serde_json::json;

use super::{
    fluss::Delivery,
    harness::Harness,
    script::{Product::Fluss, SETTLED, count, on},
    store::{condition, is_ready, text},
};

const LONG: Duration = Duration::from_secs(15 * 60);

impl Harness {
    fn ignore_control_calls(&self, server: i32, ignores: bool) {
        let mut world = self.world();
        let server = world.fluss.server(server);
        server.feigns = ignores;
        server.delivery = if ignores { Delivery::Lost } else { Delivery::Prompt };
    }

    /// Waits until the Table stalls with that reason, and returns its message.
    async fn stalls(&mut self, table: &str, reason: &str) -> String {
        assert!(self.wait(LONG, |world| world.reason(table) == reason).await);
        let table = self.world().object("Table", table);
        assert_eq!(condition(&table, "Stalled")["status"], "True");
        text(&condition(&table, "Ready")["message"]).into()
    }
}

#[test]
fn a_notify_leader_and_isr_that_has_no_effect_is_given_up_until_the_server_restarts() {
    on(Fluss, async |harness| {
        harness.world().apply_engine(json!({"timing": {"repairAfter": "30s"}}));
        (0..3).for_each(|server| harness.ignore_control_calls(server, true));
        harness.world().apply_first_spec("a");
        let message = harness.stalls("a", "RepairFailed").await;
        assert!(message.contains("10 times") && message.ends_with("restart it"), "{message}");
        harness.pass(SETTLED).await;
        assert_eq!(count(&harness.calls_after(|_| ()).await, "NotifyLeaderAndIsr"), 0);

        for server in 0..3 {
            harness.ignore_control_calls(server, false);
            harness.world().restart_server(server);
        }
        assert!(harness.wait(LONG, |world| is_ready(&world.object("Table", "a"))).await);
    });
}

#[test]
fn a_stop_replica_that_has_no_effect_is_given_up_until_the_server_restarts() {
    on(Fluss, async |harness| {
        harness.calls_after(|world| world.apply_first_spec("a")).await;
        harness.ignore_control_calls(1, true);
        harness.world().delete("Table", "a");
        let message = harness.stalls("a", "RepairFailed").await;
        assert!(message.contains("on server 1 (StopReplica was sent 10 times"), "{message}");

        harness.ignore_control_calls(1, false);
        harness.world().fluss.stop_server(1);
        harness.pass(SETTLED).await;
        harness.world().fluss.start_server(1);
        assert!(harness.wait(SETTLED, |world| world.object("Table", "a").is_null()).await);
    });
}

#[test]
fn without_zookeeper_a_missed_table_stalls_whether_or_not_it_is_partitioned() {
    for spec in ["a", "b"] {
        on(Fluss, async |harness| {
            harness.world().apply_engine(json!({"fluss": {"zookeeper": null}}));
            harness.pass(SETTLED).await;
            harness.world().fluss.tables_to_overlook = 2;
            harness.world().apply_as("new", spec, json!({"name": "new"}));
            harness.pass(2 * SETTLED).await;
            let message = harness.stalls("new", "NeverActivated").await;
            assert!(message.contains("no spec.fluss.zookeeper"), "{message}");
            assert_eq!(harness.world().fluss.tables_to_overlook, 1);
        });
    }
}

/// The spec of `b` is partitioned, and the simulated coordinator fails the test if such a table gets
/// a partition before it is noticed.
#[test]
fn a_table_that_the_coordinator_keeps_missing_is_created_four_times() {
    for spec in ["a", "b"] {
        on(Fluss, async |harness| {
            harness.world().fluss.tables_to_overlook = 100;
            harness.world().apply_as("new", spec, json!({"name": "new"}));
            assert!(harness.wait(LONG, |world| world.fluss.tables_to_overlook == 96).await);
            harness.pass(SETTLED).await;
            let message = harness.stalls("new", "NeverActivated").await;
            assert!(message.ends_with("restart the coordinator"), "{message}");
            assert_eq!(harness.world().fluss.tables_to_overlook, 96);

            harness.world().follow_advice();
            assert!(harness.wait(LONG, |world| is_ready(&world.object("Table", "new"))).await);
        });
    }
}
