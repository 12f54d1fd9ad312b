//! Whole stories, each from one seed.

use std::{
    collections::BTreeMap,
    env,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use parking_lot::Mutex;

use super::{
    stage::{Run, play},
    story,
};

fn run(seed: u64) -> Run {
    play(seed, story::tell)
}

/// Gives how often each thing happened. A lone seed prints its trace.
fn run_all(seeds: Range<u64>) -> BTreeMap<String, usize> {
    let (next, outcome) =
        (AtomicU64::new(seeds.start), Mutex::new((BTreeMap::new(), BTreeMap::new())));
    let work = || {
        while let Some(seed) =
            Some(next.fetch_add(1, Ordering::Relaxed)).filter(|it| *it < seeds.end)
        {
            let Run { trace, failure, counts } = run(seed);
            if seeds.end - seeds.start == 1 {
                println!("{}", trace.join("\n"));
            }
            let (totals, failures) = &mut *outcome.lock();
            counts.into_iter().for_each(|(what, count)| *totals.entry(what).or_default() += count);
            failures.extend(failure.map(|why| (seed, why)));
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    let (totals, failures) = outcome.into_inner();
    println!("{totals:?}");
    let lines =
        Vec::from_iter(failures.iter().map(|(seed, why)| format!("SEEDS={seed}: {why:.400}")));
    assert!(
        lines.is_empty(),
        "`cargo simulate` replays these {}:\n{}",
        lines.len(),
        lines.join("\n")
    );
    totals
}

#[test]
fn the_promises_hold_in_a_fixed_set_of_stories() {
    let totals = run_all(0..100);
    for repair in
        ["StopReplicaResent", "LeaderResent", "StateReset", "Recreated", "HandedOver", "Altered"]
    {
        assert!(totals.contains_key(repair), "no story has {repair}");
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..8 {
        assert_eq!(run(seed).trace, run(seed).trace, "seed {seed}");
    }
}

#[test]
#[ignore = "`cargo simulate` runs it, for SEEDS=N or SEEDS=FROM..TO"]
fn the_promises_hold_in_many() {
    let seeds = env::var("SEEDS").unwrap_or("0..10000".into());
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is N or FROM..TO");
    run_all(match seeds.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&seeds)..number(&seeds) + 1,
    });
}
