//! Measures the time from each fault to its repair, with the default timing.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::json;
use testbed::{Action, Call, Node, When, until};

use crate::{
    figure,
    rig::{Rig, Shape, names},
    stopwatch::{Laps, Mark},
};

const TRIALS: u32 = 5;

pub fn run() {
    let rig = Rig::new();
    let _operator = rig.operator();
    figure!(
        "Lost StopReplica, to proven gone, worst of 5",
        "{:.1} s",
        lost_stop_replica(&rig).last()
    );
    figure!("Orphaned Doris table, to NORMAL, worst of 5", "{:.1} s", orphan(&rig).last());
    let (at_creation, at_election) = lost_notify(&rig);
    figure!("NotifyLeaderAndIsr lost at a creation, to Ready", "{at_creation:.1?}");
    figure!("NotifyLeaderAndIsr lost at an election, to Ready", "{at_election:.1?}");
}

fn lost_stop_replica(rig: &Rig) -> Laps {
    let names = names("dropped", TRIALS as usize);
    rig.create(&names, &Shape::REPLICATED.spec("fluss"));
    let _lost = rig.fluss().fault(When::fluss().calls(Call::StopReplica).on(1), Action::Lose);
    let trial = |name: &String| {
        let start = Instant::now();
        rig.table(name).delete();
        rig.stopwatch.wait(name, Mark::Gone) - start
    };
    names.iter().map(trial).collect()
}

fn orphan(rig: &Rig) -> Laps {
    let doris = rig.add_doris("doris");
    // Each trial has its own table, since the operator gives up on one whose resets do not last.
    let names = names("orphan", TRIALS as usize);
    rig.create(&names, &Shape::REPLICATED.doris_spec("doris"));
    let trial = |(number, name): (u64, &String)| {
        // The last repair followed a scan, so a different pause puts each trial at a different
        // distance from the next scan.
        thread::sleep(Duration::from_secs(number));
        let start = Instant::now();
        let state = r#"STATUS PROPERTIES ("state" = "WAITING_STABLE")"#;
        doris.sql(&format!("ADMIN SET TABLE shop.{name} {state}"));
        until("it is repaired", || doris.state(name) == "NORMAL");
        start.elapsed()
    };
    (0..).zip(&names).map(trial).collect()
}

fn lost_notify(rig: &Rig) -> (Duration, Duration) {
    let lost = rig.fluss().fault(When::fluss().calls(Call::Notify).on(1), Action::Lose);
    let table = rig.table("led");
    let mut spec = Shape::REPLICATED.spec("fluss");
    spec["buckets"] = json!(12);
    let start = Instant::now();
    table.create(&spec);
    let at_creation = rig.stopwatch.wait("led", Mark::Ready(1)) - start;

    rig.fluss().wait_in_sync(table.get().table_id());
    let hits = lost.hits();
    thread::scope(|scope| {
        scope.spawn(|| rig.fluss().stop_server(Node::Tablet(0)));
        lost.wait_for_hits(hits + 1);
        let start = Instant::now();
        table.wait("is not Ready", |table| !table.is("Ready"));
        table.wait_ready();
        (at_creation, start.elapsed())
    })
}
