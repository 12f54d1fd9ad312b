//! Executes many simulation runs in parallel, on every core.

use std::{collections::BTreeMap, env, fmt::Debug, sync::OnceLock, thread};

use parking_lot::Mutex;

use super::harness::Run;

/// Runs every case, and returns how often each thing happened. The first failure ends the batch,
/// unless `KEEP_GOING` is set.
#[track_caller]
pub fn play_all<Case: Debug>(
    cases: impl Iterator<Item = Case> + Send,
    play: impl Fn(&Case) -> Run + Sync,
) -> BTreeMap<String, usize> {
    let keeps_going = env::var_os("KEEP_GOING").is_some();
    let cases = Mutex::new(cases);
    let totals = Mutex::new(BTreeMap::new());
    let failures = Mutex::new(Vec::new());
    let next = || cases.lock().next().filter(|_| keeps_going || failures.lock().is_empty());
    let work = || {
        while let Some(case) = next() {
            let Run { trace, failure, counts } = play(&case);
            for (what, count) in counts.into_iter().chain([("(runs)".into(), 1)]) {
                *totals.lock().entry(what).or_default() += count;
            }
            if let Some(why) = failure {
                println!("{case:?} fails: {why:.400}");
                failures.lock().push(format!("{}\n{case:?} fails: {why}", trace.join("\n")));
            }
        }
    };
    on_every_core(work);
    println!("{:?}", totals.lock());
    if let Some(first) = failures.lock().first() {
        panic!("{first}");
    }
    totals.into_inner()
}

/// Returns the first failure that `play` finds in any case.
pub fn first_failure<Case>(
    cases: impl Iterator<Item = Case> + Send,
    play: impl Fn(&Case) -> Option<String> + Sync,
) -> Option<String> {
    let cases = Mutex::new(cases);
    let found = OnceLock::new();
    let next = || cases.lock().next().filter(|_| found.get().is_none());
    on_every_core(|| {
        while let Some(case) = next() {
            if let Some(failure) = play(&case) {
                found.get_or_init(|| failure);
            }
        }
    });
    found.into_inner()
}

fn on_every_core(work: impl Fn() + Sync) {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(&work)));
}

/// Fails if more than `per_thousand` runs in a thousand, and one more, have met a race window that
/// docs/guarantees.md states.
#[track_caller]
pub fn assert_few_windows(totals: &BTreeMap<String, usize>, per_thousand: usize) {
    let met: usize = totals
        .iter()
        .filter(|(what, _)| what.starts_with("(a window"))
        .map(|(_, count)| count)
        .sum();
    assert!(
        met <= 1 + totals["(runs)"] * per_thousand / 1000,
        "{met} windows are too many: {totals:?}"
    );
}
