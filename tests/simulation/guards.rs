//! Shows that the simulation can fail, by running it without each [`Guard`] in turn.

use std::env;

use strum::IntoEnumIterator;

use super::{
    batch::first_failure,
    harness::{Run, play},
    random_run, scenarios,
};
use crate::guard::{Guard, REMOVED};

const SEEDS: u64 = 10_000;

/// Returns how a promise breaks without that guard. Any other kind of failure does not count.
fn broken_promise(guard: Guard) -> Option<String> {
    let without = |run: &dyn Fn() -> Run| {
        REMOVED.set(Some(guard));
        run().failure.filter(|why| why.starts_with("promise "))
    };
    first_failure(scenarios::at_every_moment(), |case| without(&|| scenarios::run(case)))
        .or_else(|| first_failure(0..SEEDS, |seed| without(&|| play(*seed, random_run::run))))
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
