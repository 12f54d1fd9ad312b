//! `cargo chaos SEED TIME`: tables come, change and go on the real servers, while Fluss's client
//! writes, processes are killed and requests are lost. The seed fixes the deeds, not their timing.

mod faults;
mod users;
mod verdict;

use std::{
    env,
    fmt::Display,
    process::ExitCode,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::json;
use testbed::{TestEnv, product};

use self::{faults::Faults, users::Users};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

fn say(what: impl Display) {
    println!("{:6} s  {what}", START.elapsed().as_secs());
}

fn arguments() -> Option<(u64, Duration)> {
    let words = Vec::from_iter(env::args().skip(1).filter(|word| word != "--quiet"));
    let [seed, time] = &words[..] else { return None };
    Some((seed.parse().ok()?, humantime::parse_duration(time).ok()?))
}

fn main() -> ExitCode {
    let Some((seed, time)) = arguments() else {
        eprintln!("usage: cargo chaos SEED TIME, as in: cargo chaos 1 30m");
        return ExitCode::from(2);
    };
    let (bed, mut dice) = (TestEnv::lease(product!()), Rng::with_seed(seed));
    let timing = json!({"checkInterval": "1s", "repairAfter": "10s"});
    bed.apply("Engine", "fluss", &json!({"fluss": bed.fluss().spec(), "timing": timing}));
    let (mut users, mut faults) = (Users::new(&bed, dice.fork()), Faults::new(&bed, dice.fork()));
    let rows = thread::scope(|scope| {
        let writer = scope.spawn(|| users::write_until(&bed, *START + time));
        while !writer.is_finished() {
            faults.strike(&mut users);
        }
        writer.join().unwrap()
    });
    say(format!("The faults stop. There were {:?}, and {:?}", faults.counts, users.counts));
    verdict::pass(&bed, &mut users, &rows);
    ExitCode::SUCCESS
}
