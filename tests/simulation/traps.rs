//! The situations in which a careless re-send loses rows. Some are too rare for a story to meet.

use std::time::Duration;

use serde_json::json;

use super::{
    batch::play_all,
    fluss::{Delivery, SERVERS},
    stage::{Run, Stage, play},
    store::is_ready,
    world::World,
};

#[derive(Clone, Copy, Debug)]
enum Trap {
    /// The new leader hears nothing, and a follower may be ahead of it.
    IdleLeader,
    /// A follower hears nothing, and may be ahead of where the new leader begins.
    DeafFollower,
    /// The same, until a later election has put the leader's start beyond its log.
    TwoElections,
    /// A follower comes back while its leader's requests are slow.
    IsrInFlight,
    /// The old leader goes on, and takes rows at that moment of the repair.
    Usurper(usize),
    /// The idle leader restarts, and so is deposed, at that moment of the repair.
    Restart(usize),
}

use Trap::*;

const UNTIMED: [Trap; 4] = [IdleLeader, DeafFollower, TwoElections, IsrInFlight];

#[test]
fn none_costs_a_row() {
    play_all(UNTIMED.into_iter().chain([Usurper(0), Restart(0)]).zip(0..), run);
}

#[test]
#[ignore = "`cargo simulate traps` runs it"]
fn nor_with_any_logs_or_at_any_moment() {
    let traps = (0..250).flat_map(|at| UNTIMED.into_iter().chain([Usurper(at), Restart(at)]));
    let totals = play_all(traps.zip(0..), run);
    for guard in ["FollowerAhead", "MissedElections", "LeaderResent"] {
        assert!(totals.contains_key(guard), "no trap comes to {guard}");
    }
}

fn run(&(trap, seed): &(Trap, u64)) -> Run {
    play(seed, async |stage| {
        stage.world().is_loaded = !matches!(trap, Usurper(_) | Restart(_));
        stage.world().apply_engine(json!({}));
        stage.world().apply_first_spec("a");
        stage.start_operator();
        stage.until("it is Ready", |world| is_ready(&world.object("Table", "a"))).await;
        stage.seconds(5).await;
        stage.spring(trap).await;
        stage.seconds(90).await;
        stage.world().calm_down();
        stage.conclude().await;
    })
}

impl Stage {
    async fn spring(&mut self, trap: Trap) {
        match trap {
            IdleLeader => self.fail_over(&[1]),
            DeafFollower => self.fail_over(&[2]),
            TwoElections => {
                self.fail_over(&[2]);
                self.seconds(45).await;
                self.world().restart_server(1);
            }
            IsrInFlight => {
                self.fail_over(&[]);
                self.seconds(45).await;
                self.deliver_to(&[1, 2], Delivery::Late(Duration::from_secs(15)));
                self.world().fluss.start_server(0);
            }
            Usurper(moment) => {
                self.deliver_to(&[0, 1], Delivery::Lost);
                self.world().fluss.end_session(0);
                self.world().fluss.start_server(0);
                self.strike_during_repair(moment, |world| {
                    SERVERS.into_iter().for_each(|id| world.fluss.take_rows(id, 3));
                    world.is_loaded = true;
                })
                .await;
            }
            Restart(moment) => {
                self.fail_over(&[1]);
                self.strike_during_repair(moment, |world| world.restart_server(1)).await;
            }
        }
    }

    /// Server 0 goes down, and server 1 is elected in its place.
    fn fail_over(&self, deaf: &[i32]) {
        self.deliver_to(deaf, Delivery::Lost);
        self.world().fluss.stop_server(0);
    }

    fn deliver_to(&self, servers: &[i32], delivery: Delivery) {
        servers.iter().for_each(|id| self.world().fluss.server(*id).delivery = delivery);
    }

    async fn strike_during_repair(&mut self, moment: usize, strike: fn(&mut World)) {
        self.until("it is seen", |world| !is_ready(&world.object("Table", "a"))).await;
        // The status is a second behind, and the repair is due after thirty.
        self.pass(Duration::from_millis(28_900)).await;
        let mut world = self.world();
        world.strike = Some((world.moments.len() + moment, strike));
    }

    async fn seconds(&mut self, count: u64) {
        self.pass(Duration::from_secs(count)).await;
    }
}
