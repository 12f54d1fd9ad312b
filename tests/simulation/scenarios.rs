//! Sets up the situations that the guards are for. Some are too rare for a random run to meet.

use std::time::Duration;

use serde_json::json;

use super::{
    batch::{assert_few_windows, play_all},
    fluss::{Delivery, HIDDEN, SERVERS},
    harness::{Harness, Run, play},
    store::is_ready,
    world::World,
};

#[derive(Clone, Copy, Debug)]
pub enum Scenario {
    /// The new leader hears nothing, and a follower may be ahead of it.
    IdleLeader,
    /// A follower hears nothing, and may be ahead of where the new leader begins.
    DeafFollower,
    /// A follower hears nothing, until a later election has put the leader's start beyond its log.
    TwoElections,
    /// A follower comes back while its leader's requests are slow.
    IsrInFlight,
    /// The old leader goes on, and takes rows at that moment of the repair.
    OldLeaderGoesOn(usize),
    /// The idle leader restarts, and so is deposed, at that moment of the repair.
    Restart(usize),
    /// A copy, marker and all, takes the table's place at that moment of its drop.
    Copy { is_doris: bool, at: usize },
    /// A server restarts and hears nothing, at that moment of a drop.
    ClosedLogs(usize),
    /// A server restarts and hears nothing, while the reply to the ledger's write is on its way.
    SlowClaim,
    /// Another owner marks a Doris table in the middle of the last read before its drop.
    TakenOver,
    /// Someone frees an orphaned table and starts a rollup, at that moment of its reset.
    NewJob(usize),
    /// A truncate that has run is applied again, with its approval.
    Replay,
    /// A follower hears nothing and copies from a leader that is cut off, which takes rows at that
    /// moment of the repair.
    CutOffLeader(usize),
    /// A follower is told of an election and then cut off, and the new leader hears nothing.
    CutOffFollower,
    /// A follower is away for two elections, and misses its NotifyLeaderAndIsr when it is back.
    AwayForTwo,
    /// A follower misses one election and wins the next, which another follower misses.
    LeaderSkippedOne,
    /// ZooKeeper is emptied, and restored some minutes later.
    ZooKeeperEmptied,
    /// While a deletion is open, its id goes to a table that the operator may not list.
    HiddenHeir { is_rebuilt: bool, has_zookeeper: bool },
    /// A table is lost, and its Table is restored from a backup.
    Restore,
    /// A move leaves replicas behind, and then a server with assigned ones goes down.
    StrayBesideOutage,
    /// Someone starts a rebalance at that moment of the deletion of such replicas, and the reply to
    /// the operator's call is late.
    MovedBack(usize),
}

use Scenario::*;

fn all(at: usize) -> [Scenario; 24] {
    let [fluss, doris] = [false, true].map(|is_doris| Copy { is_doris, at });
    [
        IdleLeader,
        DeafFollower,
        TwoElections,
        IsrInFlight,
        OldLeaderGoesOn(at),
        Restart(at),
        fluss,
        doris,
        ClosedLogs(at),
        SlowClaim,
        TakenOver,
        NewJob(at),
        Replay,
        CutOffLeader(at),
        CutOffFollower,
        AwayForTwo,
        LeaderSkippedOne,
        ZooKeeperEmptied,
        HiddenHeir { is_rebuilt: true, has_zookeeper: false },
        HiddenHeir { is_rebuilt: false, has_zookeeper: false },
        HiddenHeir { is_rebuilt: false, has_zookeeper: true },
        Restore,
        StrayBesideOutage,
        MovedBack(at),
    ]
}

/// Returns each scenario with 150 moments and seeds.
pub fn at_every_moment() -> impl Iterator<Item = (Scenario, u64)> + Send {
    (0..150).flat_map(all).zip(0..)
}

#[test]
fn no_scenario_breaks_a_promise() {
    play_all(all(10).into_iter().zip(0..), run);
}

#[test]
#[ignore = "`cargo simulate scenarios` runs it"]
fn no_scenario_breaks_a_promise_with_any_logs_or_at_any_moment() {
    let totals = play_all(at_every_moment(), run);
    assert_few_windows(&totals, 20);
    for outcome in [
        "FollowerAhead",
        "MissedElections",
        "LeaderResent",
        "Retained",
        "StateReset",
        "(a moved replica is deleted)",
    ] {
        assert!(totals.contains_key(outcome), "no scenario comes to {outcome}");
    }
}

pub fn run(&(scenario, seed): &(Scenario, u64)) -> Run {
    play(seed, async |harness| {
        {
            let mut world = harness.world();
            world.is_doris =
                matches!(scenario, Copy { is_doris: true, .. } | TakenOver | NewJob(_) | Replay);
            // Each scenario meets the two releases in turn.
            world.fluss.is_1_0 = (seed + seed / all(0).len() as u64) % 2 == 1;
            world.has_moves = matches!(scenario, StrayBesideOutage | MovedBack(_));
            world.is_loaded = !matches!(
                scenario,
                LeaderSkippedOne | OldLeaderGoesOn(_) | Restart(_) | CutOffLeader(_)
            );
            world.apply_engine(match scenario {
                HiddenHeir { has_zookeeper: false, .. } => json!({"fluss": {"zookeeper": null}}),
                _ => json!({}),
            });
            if matches!(scenario, HiddenHeir { .. }) {
                // This creates the database, so that any later backup has it.
                world.do_in_fluss("replaces", "unmanaged");
            }
            world.apply_first_spec("a");
        }
        harness.start_operator();
        harness.until("it is Ready", |world| is_ready(&world.object("Table", "a"))).await;
        harness.seconds(5).await;
        harness.perform_scenario(scenario).await;
        harness.seconds(90).await;
        harness.world().stop_faults();
        harness.conclude().await;
    })
}

impl World {
    fn inject_at(&mut self, moment: usize, injection: fn(&mut Self)) {
        self.injection = Some((self.moments.len() + moment, injection));
    }

    /// The cut-off leader takes rows, and they are copied at once, so many moments after the first
    /// control call to its follower.
    fn inject_before_notify(&mut self, moment: usize) {
        let calls = self.fluss.server(2).load.control_calls;
        self.moment_hook = Some(Box::new(move |world| {
            let has_begun = world.fluss.server(2).load.control_calls > calls;
            if has_begun {
                world.inject_at(moment, |world| {
                    world.fluss.take_rows(0, 3);
                    world.fluss.replicate(None);
                    world.fluss.take_rows(1, 5);
                });
            }
            has_begun
        }));
    }

    fn is_claimed(&self) -> bool {
        self.object("Table", "a")["status"]["ledger"].is_array()
    }

    fn close_logs(&mut self) {
        self.restart_server(1);
        self.held_reply = Some(Duration::from_secs(10));
    }

    fn close_logs_once_claimed(&mut self) {
        if self.is_claimed() {
            self.close_logs()
        } else {
            self.inject_at(0, Self::close_logs_once_claimed)
        }
    }

    fn take_over_once_claimed(&mut self) {
        /// The marker is in the second reply after the ledger is written, and each call is two
        /// moments.
        const MARKER_IS_READ: usize = 5;
        if !self.is_claimed() {
            return self.inject_at(0, Self::take_over_once_claimed);
        }
        self.inject_at(MARKER_IS_READ, |world| {
            let mark =
                "ALTER TABLE shop.a MODIFY COMMENT '[tablekeeper.dev/owner 1 other x x x adopted]'";
            world.run_sql("a", mark);
            world.outlast_window();
        });
    }
}

impl Harness {
    async fn perform_scenario(&mut self, scenario: Scenario) {
        match scenario {
            StrayBesideOutage => {
                self.leave_strays().await;
                self.world().fluss.stop_server(1);
            }
            MovedBack(moment) => {
                self.leave_strays().await;
                // The scans come every five seconds, and the deletion thirty after the first.
                self.seconds(29 + moment as u64 / 25).await;
                self.world().inject_at(moment % 25 * 4, |world| {
                    world.fluss.rebalance(&[0, 1]).unwrap();
                    world.outlast_window();
                });
            }
            IdleLeader => self.fail_over(&[1]),
            DeafFollower => self.fail_over(&[2]),
            TwoElections => {
                self.deliver_to(&[2], Delivery::Lost);
                self.world().fluss.end_session(0);
                self.world().fluss.take_rows(0, 5);
                self.seconds(5).await;
                self.world().fluss.stop_server(2);
                self.world().fluss.start_server(0);
                self.seconds(90).await;
                self.world().fluss.stop_server(1);
                self.world().fluss.start_server(2);
            }
            IsrInFlight => {
                self.fail_over(&[]);
                self.seconds(45).await;
                self.deliver_to(&[1, 2], Delivery::Late(Duration::from_secs(15)));
                self.world().fluss.start_server(0);
            }
            OldLeaderGoesOn(moment) => {
                self.deliver_to(&[0, 1], Delivery::Lost);
                self.world().fluss.end_session(0);
                self.world().fluss.start_server(0);
                self.inject_during_repair(moment, |world| {
                    SERVERS.into_iter().for_each(|id| world.fluss.take_rows(id, 3));
                    world.is_loaded = true;
                })
                .await;
            }
            Restart(moment) => {
                self.fail_over(&[1]);
                self.inject_during_repair(moment, |world| world.restart_server(1)).await;
            }
            Copy { at, .. } => {
                self.world().delete("Table", "a");
                self.world().inject_at(at, |world| {
                    world.replace_with_copy("a");
                    world.outlast_window();
                });
            }
            ClosedLogs(moment) => {
                self.deliver_to(&[1], Delivery::Lost);
                self.world().delete("Table", "a");
                self.world().inject_at(moment, World::close_logs);
            }
            SlowClaim => {
                self.deliver_to(&[1], Delivery::Lost);
                self.world().delete("Table", "a");
                self.world().close_logs_once_claimed();
            }
            TakenOver => {
                self.world().delete("Table", "a");
                self.world().take_over_once_claimed();
            }
            NewJob(moment) => {
                self.world().leave_waiting("a", "MODIFY COLUMN n BIGINT");
                self.world().inject_at(moment, |world| {
                    let free = r#"ADMIN SET TABLE shop.a STATUS PROPERTIES ("state" = "NORMAL")"#;
                    world.run_sql("a", free);
                    world.leave_waiting("a", "ADD ROLLUP theirs (n, id)");
                    world.outlast_window();
                });
            }
            Replay => self.replay_a_truncate().await,
            CutOffLeader(moment) => {
                self.deliver_to(&[2], Delivery::Lost);
                self.world().fluss.end_session(0);
                self.world().inject_before_notify(moment);
            }
            CutOffFollower => {
                self.fail_over(&[1]);
                self.seconds(5).await;
                self.world().fluss.end_session(2);
            }
            AwayForTwo => {
                self.world().fluss.take_rows(0, 3);
                self.fail_over(&[]);
                self.seconds(45).await;
                self.world().restart_server(1);
                self.seconds(45).await;
                self.deliver_to(&[0], Delivery::Lost);
                self.world().fluss.start_server(0);
            }
            LeaderSkippedOne => self.elect_a_follower_with_other_rows().await,
            ZooKeeperEmptied => self.world().fluss.lose_metadata(1),
            HiddenHeir { is_rebuilt, .. } => self.give_id_to_hidden_table(is_rebuilt).await,
            Restore => {
                self.world().do_in_fluss("drops", "a");
                self.world().restore_without_status("a");
            }
        }
    }

    /// Server 2 goes on copying from the deposed server 0, which then follows server 1 instead.
    async fn elect_a_follower_with_other_rows(&mut self) {
        self.deliver_to(&[2], Delivery::Lost);
        self.world().fluss.end_session(0);
        self.world().fluss.take_rows(0, 5);
        self.seconds(10).await;
        self.world().fluss.take_rows(1, 2);
        self.world().fluss.start_server(0);
        // A scan sees server 0 in the ISR. It then leaves for a moment, so that server 2 is elected.
        self.seconds(8).await;
        self.deliver_to(&[0], Delivery::Lost);
        self.world().fluss.end_session(0);
        self.deliver_to(&[2], Delivery::Prompt);
        self.world().fluss.stop_server(1);
        self.world().fluss.start_server(0);
    }

    async fn give_id_to_hidden_table(&mut self, is_rebuilt: bool) {
        self.deliver_to(&[1], Delivery::Lost);
        self.world().delete("Table", "a");
        self.until("it is dropped", |world| !world.fluss.tables.contains_key("a")).await;
        self.deliver_to(&[1], Delivery::Prompt);
        let mut world = self.world();
        let id = world.fluss.last_id;
        if is_rebuilt {
            world.fluss.rebuild();
            world.do_in_fluss("replaces", "unmanaged");
        } else {
            world.fluss.lose_metadata(id);
        }
        world.do_in_fluss("replaces", HIDDEN);
        assert_eq!(world.fluss.tables[HIDDEN].id, id);
    }

    /// Stops server 0, so that server 1 is elected in its place. The `deaf` servers are not told.
    fn fail_over(&self, deaf: &[i32]) {
        self.deliver_to(deaf, Delivery::Lost);
        self.world().fluss.stop_server(0);
    }

    fn deliver_to(&self, servers: &[i32], delivery: Delivery) {
        servers.iter().for_each(|id| self.world().fluss.server(*id).delivery = delivery);
    }

    async fn inject_during_repair(&mut self, moment: usize, injection: fn(&mut World)) {
        self.until("it is seen", |world| !is_ready(&world.object("Table", "a"))).await;
        // The status is a second behind, and the repair is due after thirty seconds.
        self.pass(Duration::from_millis(28_900)).await;
        self.world().inject_at(moment, injection);
    }

    /// Someone else drains server 2, which hears nothing of it.
    async fn leave_strays(&mut self) {
        self.deliver_to(&[2], Delivery::Lost);
        self.world().fluss.add_tags(&[2]).unwrap();
        self.world().fluss.rebalance(&[0]).unwrap();
        self.until("the rebalance is over", |world| !world.fluss.is_rebalancing()).await;
        self.world().fluss.tags.clear();
        self.deliver_to(&[2], Delivery::Prompt);
    }

    async fn replay_a_truncate(&mut self) {
        let spec = json!({"tableRef": {"name": "a"}, "changes": [{"truncate": {}}]});
        self.world().apply("AlterJob", "job", spec);
        let job = self.job_in("AwaitingApproval").await;
        self.world().patch(&job, json!({"spec": {"approve": job["status"]["digest"]}}));
        let spec = self.job_in("Finished").await["spec"].take();
        self.seconds(10).await;
        self.world().delete("AlterJob", "job");
        self.world().apply("AlterJob", "job", spec);
    }

    async fn seconds(&mut self, count: u64) {
        self.pass(Duration::from_secs(count)).await;
    }
}
