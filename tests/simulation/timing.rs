//! Checks when the operator acts, and when it waits.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    fluss::Delivery,
    harness::{Harness, play},
    store::{condition, items, name},
    world::World,
};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Runs `script` with an operator, and an Engine with that `timing`.
fn on_fluss(timing: Value, script: impl AsyncFnOnce(&mut Harness)) {
    let script = async |harness: &mut Harness| {
        harness.world().apply_engine(json!({"timing": timing}));
        harness.start_operator();
        script(harness).await;
    };
    play(0, script).must_pass();
}

impl Harness {
    /// Applies a Table with one bucket for each server to lead.
    fn create_table(&self, name: &str) {
        let mut world = self.world();
        let mut spec = world.first_spec(name);
        spec["deletionPolicy"] = "Retain".into();
        world.apply("Table", name, spec);
    }

    fn deliver(&self, server: i32, delivery: Delivery) {
        self.world().fluss.server(server).delivery = delivery;
    }

    /// Returns the time at which the status of `orders` first counts that many proven leaders.
    async fn time_of_active(&mut self, count: usize) -> Duration {
        self.until("they are active", |world| has_active(world, "orders", count)).await;
        self.world().start.elapsed()
    }
}

fn has_active(world: &World, name: &str, count: usize) -> bool {
    world.object("Table", name)["status"]["buckets"]["active"] == count
}

#[track_caller]
fn assert_within_a_second_of(time: Duration, event: Duration) {
    assert!((event..=event + seconds(1)).contains(&time), "{time:?} after {event:?}");
}

#[test]
fn an_activation_is_published_without_waiting_for_the_next_check() {
    on_fluss(json!({"checkInterval": "1h", "repairAfter": "1h"}), async |harness| {
        harness.deliver(1, Delivery::Recovery(seconds(7)));
        harness.deliver(2, Delivery::Recovery(seconds(19)));
        harness.create_table("orders");
        assert_within_a_second_of(harness.time_of_active(2).await, seconds(7));
        assert_within_a_second_of(harness.time_of_active(3).await, seconds(19));
    });
}

#[test]
fn a_recovery_of_eleven_minutes_is_waited_for_and_not_flooded() {
    const RECOVERY: u64 = 11 * 60;
    on_fluss(json!({}), async |harness| {
        harness.deliver(1, Delivery::Recovery(seconds(RECOVERY)));
        harness.create_table("orders");
        assert_within_a_second_of(harness.time_of_active(3).await, seconds(RECOVERY));
        harness.pass(seconds(600)).await;

        let world = harness.world();
        let load = world.fluss.servers[1].load;
        assert_eq!((load.notify_resends, load.connections), (0, 2), "{load:?}");
        assert_eq!(load.control_calls, 2, "the question, and one sign of life: {load:?}");
        assert!(load.probes < 2 * RECOVERY as usize, "{load:?}");
        let versions =
            Vec::from_iter(world.store.log.iter().filter(|(_, it)| name(it) == "orders"));
        assert!(versions.len() <= 8, "{}", versions.len());
        let mut conditions = versions.iter().flat_map(|(_, it)| items(&it["status"]["conditions"]));
        assert!(conditions.all(|it| it["type"] != "Stalled" || it["status"] == "False"));
    });
}

#[test]
fn a_lost_notify_is_sent_again_after_thirty_seconds_whatever_else_is_created() {
    on_fluss(json!({}), async |harness| {
        harness.deliver(1, Delivery::Lost);
        harness.create_table("orders");
        for number in 0..40 {
            if harness.wait(seconds(2), |world| has_active(world, "orders", 3)).await {
                break;
            }
            harness.deliver(1, Delivery::Recovery(seconds(1)));
            harness.create_table(&format!("newer-{number}"));
        }
        let time = harness.time_of_active(3).await;
        let load = harness.world().fluss.servers[1].load;
        assert!((seconds(30)..=seconds(32)).contains(&time), "{time:?}");
        assert_eq!((load.notify_resends, load.connections), (1, 2));
    });
}

#[test]
fn a_restart_between_two_scans_makes_the_wait_begin_again() {
    waits_again_after(|world| world.restart_server(1));
    waits_again_after(|world| {
        world.fluss.stop_coordinator();
        world.fluss.start_coordinator();
    });
}

fn waits_again_after(restart: fn(&mut World)) {
    on_fluss(json!({"checkInterval": "10s"}), async |harness| {
        harness.create_table("orders");
        harness.time_of_active(3).await;
        harness.deliver(1, Delivery::Lost);
        harness.world().restart_server(1);
        harness.pass(seconds(28)).await;
        restart(&mut harness.world());
        let restarted = harness.world().start.elapsed();
        harness.until("it is told", |world| world.fluss.servers[1].load.notify_resends > 0).await;
        assert!(harness.world().start.elapsed() >= restarted + seconds(30));
    });
}

#[test]
fn a_partition_that_comes_just_after_the_ledger_is_written_is_followed_too() {
    on_fluss(json!({}), async |harness| {
        harness.world().apply_first_spec("b");
        harness.until("it serves", |world| has_active(world, "b", 2)).await;
        harness.world().delete("Table", "b");
        harness
            .until("the ledger is written", |it| {
                it.object("Table", "b")["status"]["ledger"].is_array()
            })
            .await;
        harness.world().fluss.create_partition("b", "late").unwrap();
        harness.deliver(0, Delivery::Lost);
        harness.until("it is gone", |world| world.object("Table", "b").is_null()).await;
        assert!(harness.world().fluss.servers[0].disk.is_empty());
    });
}

#[test]
fn a_converged_table_is_not_written_to_in_half_a_day() {
    on_fluss(json!({"checkInterval": "1m"}), async |harness| {
        harness.create_table("orders");
        harness.time_of_active(3).await;
        harness.pass(seconds(1)).await;
        let settled = harness.world().last_write;
        harness.pass(seconds(12 * 3600)).await;
        let world = harness.world();
        assert_eq!(world.last_write, settled);
        assert_eq!(world.fluss.servers[0].load.control_calls, 0);
    });
}

#[test]
fn a_table_that_takes_anothers_place_does_not_inherit_its_leaders() {
    on_fluss(json!({}), async |harness| {
        harness.create_table("orders");
        harness.time_of_active(3).await;
        {
            let mut world = harness.world();
            // To clear this state, the status is written in the middle of a reconcile.
            let stale = |table: &mut Value| table["status"]["state"] = "Rollup".into();
            world.store.update("Table", "orders", true, stale).unwrap();
            world.fluss.server(1).delivery = Delivery::Lost;
            world.replace_with_copy("orders");
        }
        harness.time_of_active(2).await;
    });
}

#[test]
fn a_status_that_another_wrote_over_is_put_right_by_the_next_check() {
    on_fluss(json!({}), async |harness| {
        harness.create_table("orders");
        harness.time_of_active(3).await;
        harness.pass(seconds(60)).await;
        let spoil = |table: &mut Value| table["status"]["buckets"]["active"] = 0.into();
        harness.world().store.update("Table", "orders", true, spoil).unwrap();
        harness.world().check();
        assert!(harness.wait(seconds(6), |world| has_active(world, "orders", 3)).await);
    });
}

#[test]
fn a_follower_that_misses_a_later_election_is_told_as_soon_as_after_the_first() {
    on_fluss(json!({}), async |harness| {
        harness.create_table("orders");
        harness.time_of_active(3).await;
        harness.world().is_loaded = true;
        harness.world().restart_server(0);
        harness.pass(seconds(120)).await;
        harness.world().is_loaded = false;
        harness.pass(seconds(2)).await;
        harness.deliver(2, Delivery::Lost);
        harness.world().fluss.stop_server(1);
        harness.pass(seconds(45)).await;
        let world = harness.world();
        assert!(world.events("LeaderResent") > 0 && world.events("MissedElections") == 0);
    });
}

#[test]
fn a_missed_table_is_made_again_as_soon_as_a_later_one_has_a_leader() {
    for (has_later_table, expected) in [(true, 1..4), (false, 30..33)] {
        on_fluss(json!({}), async |harness| {
            harness.world().fluss.tables_to_overlook = 1;
            harness.create_table("orders");
            harness.until("it exists", |world| world.fluss.tables.contains_key("orders")).await;
            let created = harness.world().start.elapsed();
            harness.pass(Duration::from_millis(500)).await;
            if has_later_table {
                harness.create_table("clicks");
            }
            let waited = (harness.time_of_active(3).await - created).as_secs();
            assert!(expected.contains(&waited), "{waited} s");
            assert_eq!(harness.world().events("Recreated"), 1);
        });
    }
}

#[test]
fn a_miss_is_shown_by_a_table_that_was_created_in_the_same_moment() {
    on_fluss(json!({}), async |harness| {
        harness.world().fluss.tables_to_overlook = 1;
        let start = harness.world().start.elapsed();
        harness.create_table("orders");
        harness.create_table("clicks");
        harness.until("one is made again", |world| world.events("Recreated") == 1).await;
        let waited = harness.world().start.elapsed() - start;
        assert!(waited < seconds(4), "{waited:?}");
    });
}

#[test]
fn a_table_with_a_higher_id_that_was_registered_first_shows_no_miss() {
    on_fluss(json!({}), async |harness| {
        harness.world().fluss.tables_to_overlook = 1;
        harness.create_table("orders");
        harness.until("it exists", |world| world.fluss.tables.contains_key("orders")).await;
        let created = harness.world().start.elapsed();
        harness.world().fluss.table("orders").unwrap().registered_in = i64::MAX;
        harness.create_table("clicks");
        let waited = (harness.time_of_active(3).await - created).as_secs();
        assert!((30..33).contains(&waited), "{waited} s");
    });
}

#[test]
fn a_miss_is_shown_as_soon_after_the_ids_have_begun_again() {
    on_fluss(json!({}), async |harness| {
        for name in ["a", "b", "c", "d", "e"] {
            harness.create_table(name);
        }
        harness.pass(seconds(10)).await;
        harness.world().fluss.rebuild();
        harness.pass(seconds(60)).await;
        harness.world().fluss.tables_to_overlook = 1;
        harness.create_table("orders");
        harness.pass(seconds(3)).await;
        harness.create_table("clicks");
        harness.pass(seconds(3)).await;
        assert!(harness.world().fluss.tables["orders"].id < 4);
        assert_eq!(harness.world().events("Recreated"), 1);
    });
}

#[test]
fn a_server_that_has_registered_again_unseen_is_given_its_time_anew() {
    on_fluss(json!({}), async |harness| {
        harness.deliver(1, Delivery::Lost);
        harness.pass(seconds(40)).await;
        harness.create_table("orders");
        harness.pass(seconds(28)).await;
        // The bucket's znode stays as it is, since the coordinator does not notice the gap.
        harness.world().fluss.coordinator.is_down = true;
        harness.world().fluss.end_session(1);
        harness.world().fluss.start_server(1);
        harness.world().fluss.coordinator.is_down = false;
        let registered = harness.world().start.elapsed();
        harness.until("it is told", |world| world.fluss.servers[1].load.notify_resends > 0).await;
        assert!(harness.world().start.elapsed() >= registered + seconds(30));
    });
}

#[test]
fn a_follower_is_told_only_if_its_leader_cannot_have_restarted_unseen_since_the_election() {
    for (restarts_before, expected) in [(true, "IsrShort"), (false, "MissedElections")] {
        on_fluss(json!({}), async |harness| {
            let restart_unseen = async |harness: &mut Harness| {
                harness.world().fluss.stop_coordinator();
                harness.world().restart_server(1);
                harness.pass(seconds(1)).await;
                harness.world().fluss.start_coordinator();
            };
            harness.world().is_loaded = true;
            harness.create_table("orders");
            harness.pass(seconds(40)).await;
            if restarts_before {
                restart_unseen(harness).await;
            }
            harness.pass(seconds(40)).await;
            harness.world().is_loaded = false;
            harness.pass(seconds(2)).await;
            harness.deliver(2, Delivery::Lost);
            harness.world().fluss.stop_server(0);
            harness.pass(seconds(10)).await;
            if !restarts_before {
                restart_unseen(harness).await;
            }
            harness.pass(seconds(120)).await;
            let table = harness.world().object("Table", "orders");
            assert_eq!(condition(&table, "ReplicasInSync")["reason"], expected);
        });
    }
}
