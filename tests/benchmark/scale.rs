//! Measures ten thousand Tables: at rest, after a restart, and with drift among them.

use std::{
    mem, thread,
    time::{Duration, Instant},
};

use testbed::{Fluss, Node, Operator, When};

use crate::{
    figure,
    rig::{CHECK_INTERVAL, Rig, Shape, names},
    stopwatch::Mark,
};

const COUNT: usize = 10_000;
const SCANS: u32 = 12;
const LONGEST_AFTERMATH: Duration = Duration::from_secs(300);

pub fn run() {
    let rig = Rig::new();
    let operator = rig.operator();
    let names = names("table", COUNT);
    let (created, unnoticed) = rig.create(&names, &Shape::SINGLE.spec("fluss"));
    let count = unnoticed.0.len();
    let last = unnoticed.last();
    figure!(
        "Apply to all Ready",
        "{:.0} s; {last:.0} s for {count} that Fluss never noticed",
        created.last()
    );
    figure!("Re-sends", "{}", rig.resends());
    rest(&rig, &operator);
    let usage = operator.usage();
    figure!("So far", "{:.0} MiB at the peak, and {:.0?} of CPU", usage.peak_memory, usage.cpu);

    drop(operator);
    let writes = rig.writes();
    let start = Instant::now();
    let operator = rig.operator();
    // Every Table is queued before any is woken again, so that many reconciles have covered them
    // all.
    let reconciles = r#"tablekeeper_reconciles_total{kind="Table",outcome="ok"}"#;
    testbed::until("all are listed", || operator.metric(reconciles).is_some());
    let listed = start.elapsed();
    testbed::until("all are checked", || operator.metric(reconciles) >= Some(COUNT as f64));
    figure!(
        "Restart to all checked",
        "{:.1?} ({listed:.1?} to list them), with {:.1?} of CPU and {} writes",
        start.elapsed(),
        operator.usage().cpu,
        rig.writes() - writes
    );

    thread::sleep(2 * CHECK_INTERVAL);
    let drifting = Vec::from_iter(names.into_iter().step_by(COUNT / 40));
    let start = Instant::now();
    drifting.iter().for_each(|name| rig.fluss().client.add_column(name, "theirs"));
    let noticed = rig.stopwatch.laps(&drifting, Mark::Drifted, start);
    figure!("A foreign column to Drifted, worst of 40", "{:.0} s", noticed.last());
    figure!("Peak memory since the restart", "{:.0} MiB", operator.usage().peak_memory);
}

fn rest(rig: &Rig, operator: &Operator) {
    let requests = || {
        let all = rig.fluss().requests(When::operator());
        let to_coordinator = all.iter().filter(|it| it.to == Node::Coordinator).count();
        [to_coordinator as f64, (all.len() - to_coordinator) as f64 / Fluss::SERVERS.len() as f64]
    };
    let writes = || rig.kubernetes().operator_writes().len();
    // The tables that Fluss never noticed are still being cleared away, and reported.
    let mut seen = 0;
    let start = Instant::now();
    while mem::replace(&mut seen, writes()) != seen && start.elapsed() < LONGEST_AFTERMATH {
        thread::sleep(3 * CHECK_INTERVAL);
    }
    figure!("Then to 15 s without a write", "{:.0?}", start.elapsed());
    let written = writes();
    let asked = requests();
    let (share, scan) = operator.rest(SCANS * CHECK_INTERVAL);
    let now = requests();
    let [coordinator, server] = [0, 1].map(|to| (now[to] - asked[to]) / f64::from(SCANS));
    figure!(
        "At rest for a minute",
        "{share:.1}% of a core, {scan:.2} s for each scan, and {} writes",
        writes() - written
    );
    figure!(
        "Requests for each scan",
        "{coordinator:.1} to the coordinator, {server:.1} to each server"
    );
}
