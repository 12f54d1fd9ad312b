//! Checks the promises in random runs, each drawn from one seed.

use std::env;

use super::{
    batch::{assert_few_windows, play_all},
    harness::{Run, play},
    random_run,
};

const WINDOWS_PER_THOUSAND: usize = 2;

fn run(seed: &u64) -> Run {
    play(*seed, random_run::run)
}

#[test]
fn the_promises_hold_in_a_fixed_set_of_random_runs() {
    let totals = play_all(0..110, run);
    assert_few_windows(&totals, WINDOWS_PER_THOUSAND);
    for repair in [
        "StopReplicaResent",
        "LeaderResent",
        "StateReset",
        "Recreated",
        "HandedOver",
        "Drained",
        "Altered",
    ] {
        assert!(totals.contains_key(repair), "no random run has {repair}");
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..3 {
        assert_eq!(run(&seed).trace, run(&seed).trace, "seed {seed}");
    }
}

#[test]
#[ignore = "`cargo simulate seeds` runs it, for SEEDS=FROM..TO or, with its trace, SEEDS=N"]
fn the_promises_hold_in_many_random_runs() {
    let seeds = env::var("SEEDS").unwrap_or("0..10000".into());
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is N or FROM..TO");
    match seeds.split_once("..") {
        Some((from, to)) => {
            assert_few_windows(&play_all(number(from)..number(to), run), WINDOWS_PER_THOUSAND)
        }
        None => {
            let Run { trace, failure, .. } = run(&number(&seeds));
            println!("{}", trace.join("\n"));
            assert_eq!(failure, None);
        }
    }
}
