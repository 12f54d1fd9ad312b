//! Drains and rebalances, with each of the faults that can stall one.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    batch::play_all,
    fluss::{Delivery, HIDDEN},
    harness::{Harness, Run, play},
    store::{condition, items, text},
    world::World,
};

impl World {
    fn engine(&self) -> Value {
        self.object("Engine", "engine")
    }

    fn drain(&mut self, servers: Value) {
        self.patch(&self.engine(), json!({"spec": {"drainServers": servers}}));
    }

    fn is_true(&self, kind: &str) -> bool {
        condition(&self.engine(), kind)["status"] == "True"
    }

    fn has_finding(&self, kind: &str) -> bool {
        items(&self.engine()["status"]["findings"]).any(|it| text(&it["kind"]) == kind)
    }
}

impl Harness {
    /// Starts with the Table `b` and a table that has no Table, both of two replicas.
    async fn begin_with_rows(&mut self) {
        {
            let mut world = self.world();
            world.has_moves = true;
            world.is_loaded = true;
            world.apply_engine(json!({}));
            world.apply_first_spec("b");
            world.do_in_fluss("replaces", "unmanaged");
        }
        self.start_operator();
        self.pass(Duration::from_secs(22)).await;
    }

    async fn until_drained(&mut self) {
        let is_drained = self.wait(Duration::from_secs(1800), |it| it.is_true("Drained")).await;
        assert!(is_drained, "{}", self.world().engine()["status"]);
        let world = self.world();
        assert!(world.fluss.servers[2].disk.is_empty(), "{}", world.trace.join("\n"));
    }

    /// Returns once the first move waits for a new replica that has heard nothing.
    async fn begin_stalled_drain(&mut self) {
        self.begin_with_rows().await;
        self.world().fluss.servers.iter_mut().for_each(|it| it.delivery = Delivery::Lost);
        self.world().drain(json!([2]));
        self.until("it runs", |world| world.fluss.is_rebalancing()).await;
        self.world().fluss.servers.iter_mut().for_each(|it| it.delivery = Delivery::Prompt);
    }
}

/// Returns the run, and for each moment of the drain whether it belongs to a write.
fn drain_with_losses(crash: Option<usize>) -> (Run, Vec<bool>) {
    let mut moments = Vec::new();
    let run = play(0, async |harness| {
        harness.begin_with_rows().await;
        let before = harness.world().moments.len();
        harness.world().crash_at = crash.map(|moment| before + moment);
        harness.world().fluss.server(2).delivery = Delivery::Lost;
        harness.world().drain(json!([2]));
        harness.until_drained().await;
        harness.world().drain(Value::Null);
        harness.until("the tag is gone", |world| world.fluss.tags.is_empty()).await;
        moments = harness.world().moments[before..].to_vec();
    });
    (run, moments)
}

#[test]
fn a_drain_survives_lost_requests_and_a_crash_before_or_after_any_write() {
    let (run, moments) = drain_with_losses(None);
    run.must_pass();
    let writes = moments.into_iter().enumerate().filter(|(_, is_write)| *is_write);
    play_all(writes.map(|(moment, _)| moment), |moment| drain_with_losses(Some(*moment)).0);
}

#[test]
fn a_drain_survives_a_restart_of_the_coordinator_or_the_server_at_any_time() {
    let cases = (0..12).flat_map(|tenths| [(tenths * 5, true), (tenths * 5, false)]);
    let totals = play_all(cases, |&(tenths, is_coordinator)| {
        play(tenths, async |harness| {
            harness.begin_with_rows().await;
            harness.world().fluss.server(2).delivery = Delivery::Lost;
            harness.world().drain(json!([2]));
            harness.until("it runs", |world| world.fluss.is_rebalancing()).await;
            harness.pass(Duration::from_millis(100 * tenths)).await;
            harness.world().fluss.server(2).delivery = Delivery::Prompt;
            if is_coordinator {
                harness.world().fluss.stop_coordinator();
                harness.world().fluss.start_coordinator();
            } else {
                harness.world().restart_server(2);
            }
            harness.until_drained().await;
        })
    });
    assert!(totals.contains_key("MoveResumed"));
}

#[test]
fn a_drain_goes_on_after_the_bucket_in_hand_is_dropped() {
    play(0, async |harness| {
        harness.begin_stalled_drain().await;
        harness.world().do_in_fluss("drops", "unmanaged");
        harness.until_drained().await;
        assert_eq!(harness.world().events("Cancelled"), 1);
    })
    .must_pass();
}

#[test]
fn a_move_that_stalls_for_a_repair_which_is_not_allowed_says_so() {
    play(0, async |harness| {
        harness.begin_with_rows().await;
        harness.calls_after(|world| world.delete("Table", "b")).await;
        {
            let fluss = &mut harness.world().fluss;
            fluss.add_tags(&[1]).unwrap();
            fluss.server(0).delivery = Delivery::Lost;
            fluss.rebalance(&[]).unwrap();
            fluss.server(0).delivery = Delivery::Prompt;
        }
        harness.until("it is reported", |world| world.has_finding("MoveStalled")).await;
        let findings = harness.world().engine()["status"]["findings"].to_string();
        assert!(findings.contains("missed the notice of the move"), "{findings}");
        assert!(findings.contains("repair: Cluster"), "{findings}");

        harness.world().apply_engine(json!({"repair": "Cluster"}));
        harness.until("the move ends", |world| !world.fluss.is_rebalancing()).await;
    })
    .must_pass();
}

#[test]
fn a_drain_that_is_taken_back_is_cancelled_and_its_long_assignment_is_reported() {
    play(0, async |harness| {
        harness.begin_stalled_drain().await;
        harness.world().drain(Value::Null);
        harness.until("it is reported", |world| world.has_finding("ExtraReplicas")).await;
        assert!(harness.world().fluss.tags.is_empty() && !harness.world().fluss.is_rebalancing());
        harness.conclude().await;
    })
    .must_pass();
}

#[test]
fn a_tag_of_someone_else_is_reported_used_and_left() {
    play(0, async |harness| {
        harness.begin_with_rows().await;
        harness.world().fluss.add_tags(&[2]).unwrap();
        harness.until("it is reported", |world| world.has_finding("StaleTag")).await;
        let engine = harness.world().engine();
        let now = harness.world().now();
        harness.world().annotate(&engine, "rebalance", &now.to_string());
        let is_refused =
            |it: &World| condition(&it.engine(), "Rebalanced")["reason"] == "CannotMove";
        harness.until("it is refused", is_refused).await;
        assert!(harness.world().fluss.plan.is_none());

        harness.world().drain(json!([2]));
        harness.until_drained().await;
        harness.world().drain(Value::Null);
        harness.until("it is reported", |world| world.has_finding("StaleTag")).await;
        assert!(harness.world().is_true("Rebalanced"));
    })
    .must_pass();
}

#[test]
fn a_request_from_before_the_engine_was_restored_moves_nothing() {
    play(0, async |harness| {
        harness.begin_with_rows().await;
        let engine = harness.world().engine();
        harness.world().annotate(&engine, "rebalance", "2020-01-01T00:00:00Z");
        harness.pass(Duration::from_secs(60)).await;
        assert_eq!(condition(&harness.world().engine(), "Rebalanced")["reason"], "CannotMove");
        assert!(harness.world().fluss.plan.is_none());
    })
    .must_pass();
}

#[test]
fn a_drop_waits_for_a_server_that_was_cut_off_while_its_replicas_moved() {
    play(0, async |harness| {
        harness.begin_with_rows().await;
        harness.world().drain(json!([2]));
        harness.until("it runs", |world| world.fluss.is_rebalancing()).await;
        harness.world().fluss.end_session(2);
        harness.pass(Duration::from_secs(60)).await;
        let of_b = |world: &World| {
            world.fluss.servers[2].disk.keys().filter(|bucket| bucket.partition.is_some()).count()
        };
        assert!(!harness.world().fluss.is_rebalancing() && of_b(&harness.world()) > 0);
        harness.world().delete("Table", "b");
        harness.pass(Duration::from_secs(20)).await;
        harness.world().fluss.start_server(2);
        harness.until("its replicas are gone", |world| of_b(world) == 0).await;
    })
    .must_pass();
}

#[test]
fn no_server_is_drained_while_a_hidden_table_has_the_id_of_an_old_drop() {
    play(0, async |harness| {
        harness.world().has_moves = true;
        harness.world().apply_engine(json!({}));
        harness.world().apply_first_spec("a");
        harness.start_operator();
        harness.pass(Duration::from_secs(22)).await;
        harness.world().fluss.server(1).delivery = Delivery::Lost;
        harness.world().delete("Table", "a");
        harness.until("it is reported", |world| world.has_finding("DeletionUnfinished")).await;
        harness.world().fluss.rebuild();
        harness.world().do_in_fluss("replaces", HIDDEN);
        harness.world().drain(json!([2]));
        harness.pass(Duration::from_secs(60)).await;
        let engine = harness.world().engine();
        assert!(text(&condition(&engine, "Drained")["message"]).contains("this user may not see"));
    })
    .must_pass();
}
