//! Shows that the simulation can fail, by running it without each [`Guard`] in turn.

use std::env;

use strum::IntoEnumIterator;

use super::{
    batch::first_failure,
    harness::{Run, play},
    random_run, scenarios,
};
use crate::guard::{Guard, REMOVED};

const FEW: usize = 200;
const SEEDS: u64 = 10_000;

/// Returns how a promise breaks without that guard. Any other kind of failure does not count.
fn broken_promise(guard: Guard) -> Option<String> {
    let without = |run: &dyn Fn() -> Run| {
        REMOVED.set(Some(guard));
        run().failure.filter(|why| why.starts_with("promise "))
    };
    let in_scenarios = |count| {
        let cases = scenarios::at_every_moment().take(count);
        first_failure(cases, |case| without(&|| scenarios::run(case)))
    };
    let in_seeds =
        |count| first_failure(0..count, |seed| without(&|| play(*seed, random_run::run)));
    // Most removals show within a few runs, so those come first.
    in_scenarios(FEW)
        .or_else(|| in_seeds(FEW as u64))
        .or_else(|| in_scenarios(usize::MAX))
        .or_else(|| in_seeds(SEEDS))
}

#[test]
#[ignore = "`cargo simulate guards` runs it, for those whose name has $GUARD in it"]
fn the_removal_of_each_guard_is_caught() {
    let wanted = env::var("GUARD").unwrap_or_default();
    let mut missed = Vec::new();
    for guard in Guard::iter().filter(|guard| format!("{guard:?}").contains(&wanted)) {
        match broken_promise(guard) {
            Some(how) => println!("Without {guard:?}, {how:.170}"),
            None => missed.push(guard),
        }
    }
    assert_eq!(missed, []);
}
