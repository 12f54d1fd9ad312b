//! `cargo chaos SEED TIME` creates, changes and deletes tables on the real servers, while Fluss's
//! client writes, processes are killed and requests are lost. The seed fixes the actions, but not
//! their timing. With an odd seed the tables have two replicas, and servers are drained.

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
    let test_env = TestEnv::lease(product!());
    let mut rng = Rng::with_seed(seed);
    let timing = json!({"checkInterval": "1s", "repairAfter": "10s"});
    test_env.apply("Engine", "fluss", &json!({"fluss": test_env.fluss().spec(), "timing": timing}));
    let mut users = Users::new(&test_env, rng.fork(), if seed % 2 == 1 { 2 } else { 3 });
    let mut faults = Faults::new(&test_env, rng.fork());
    let rows = thread::scope(|scope| {
        let writer = scope.spawn(|| users::write_until(&test_env, *START + time));
        while !writer.is_finished() {
            faults.inject(&mut users);
        }
        writer.join().unwrap()
    });
    say(format!("The faults stop. There were {:?}, and {:?}", faults.counts, users.counts));
    verdict::pass(&test_env, &mut users, &rows);
    ExitCode::SUCCESS
}
