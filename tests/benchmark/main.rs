//! `cargo benchmark [PART]...` times the release binary on the real API server and real Fluss. It
//! prints what it measures, and judges nothing.

mod bulk;
mod floor;
mod growth;
mod lone;
mod plot;
mod repairs;
mod rig;
mod scale;
mod stopwatch;
mod writes;

use std::{env, process::ExitCode};

const PARTS: [(&str, fn()); 5] = [
    ("bulk", bulk::run),
    ("lone", lone::run),
    ("repairs", repairs::run),
    ("growth", growth::run),
    ("scale", scale::run),
];

fn main() -> ExitCode {
    let wanted = Vec::from_iter(env::args().skip(1).filter(|word| !word.starts_with("--")));
    let names = PARTS.map(|(name, _)| name);
    if !wanted.iter().all(|word| names.contains(&word.as_str())) {
        eprintln!("usage: cargo benchmark [PART]..., where a part is one of {}", names.join(", "));
        return ExitCode::from(2);
    }
    for (name, run) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("\n{name}");
            run();
        }
    }
    ExitCode::SUCCESS
}
