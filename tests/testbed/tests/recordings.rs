//! Holds the stand-in for Doris to what a real frontend answered. See `recordings/README.md`.

#[path = "recordings/compare.rs"]
mod compare;
#[path = "recordings/player.rs"]
mod player;

use std::{env, fs, ops::RangeInclusive};

use player::Player;
use serde_json::Value;
use testbed::Doris;

/// Steps that are not replayed, counted from 0, and why.
type Skips = &'static [(&'static [RangeInclusive<usize>], &'static str)];

const UNSENT: &str = "the operator sends no such statement";
const FAILING_TASKS: &str = "the stand-in's backends never fail a task";
const HALFWAY: &str = "caught a job with a FinishTime that was still RUNNING";
const CLUSTER_WIDE: &str = "covers Doris's internal database";

macro_rules! scenarios {
    ($($test:ident $name:literal $skips:expr;)+) => {
        const NAMES: &[&str] = &[$($name),+];
        $(#[test] fn $test() { replay($name, $skips) })+
    };
}

scenarios! {
    no_backends "01-connect-no-backends" &[(&[17..=17], UNSENT)];
    defaults_and_comments "02-create-defaults-comments" &[];
    models "02-create-models" &[
        (&[67..=72, 74..=74, 83..=83], "the stand-in has no views, which these make or list"),
        (&[73..=73, 75..=77, 80..=80, 85..=87], UNSENT),
        (&[81..=81], CLUSTER_WIDE),
    ];
    partitions "02-create-partitions" &[
        (&[10..=12, 34..=34], "FROM .. TO .. INTERVAL is not modelled, and 34 lists its table"),
        (&[36..=36], UNSENT),
    ];
    create_refusals "02-create-refusals" &[
        (&[11..=11, 13..=13], "refused too, but without the description of each backend"),
        (&[77..=77], FAILING_TASKS),
    ];
    create_types "02-create-types" &[];
    heavy "03-alter-heavy" &[
        (&[56..=56, 80..=80], HALFWAY),
        (&[102..=105], UNSENT),
        (&[108..=115, 128..=130], FAILING_TASKS),
    ];
    light "03-alter-light" &[];
    properties_and_partitions "03-alter-properties-partitions" &[];
    alter_refusals "03-alter-refusals" &[];
    rollups "03-alter-rollup" &[];
    alter_types "03-alter-types" &[];
    cancel_by_id "04-cancel-job-id" &[];
    cancel_orphan "04-cancel-orphan" &[];
    force_drop_and_replace "04-force-drop-and-replace" &[];
    master_restart "04-master-restart" &[];
    rollup_owns "04-rollup-owns" &[];
    stable_again "04-stable-again" &[];
    timeout_orphan "04-timeout-orphan" &[(&[26..=26], HALFWAY)];
    wrong_reset "04-wrong-reset" &[
        (&[21..=21], "of two jobs at once, the stand-in lets the first win and leaves no debris"),
    ];
    dead_backend "05-replicas-dead-backend" &[
        (&[4..=4, 10..=10, 26..=26], CLUSTER_WIDE),
        (&[12..=14, 18..=18, 20..=20, 22..=23], UNSENT),
    ];
    missing_replicas "05-replicas-missing" &[
        (&[7..=7], UNSENT),
        (&[10..=10, 77..=77], CLUSTER_WIDE),
        (&[73..=73, 89..=89], "the real jobs copied the replicas as they were before the repair"),
    ];
    drop_and_recover "06-drop-recover" &[
        (&[4..=6, 9..=10, 14..=14, 30..=33, 38..=38, 41..=41, 43..=44], UNSENT),
    ];
    privileges "06-privileges" &[
        (&[8..=8, 22..=23, 25..=25, 37..=37, 51..=52, 54..=54, 66..=66, 80..=81, 83..=83], UNSENT),
        (&[68..=68], CLUSTER_WIDE),
    ];
    truncate_and_rename "06-truncate-rename" &[
        (&[16..=17, 23..=23, 25..=25], "RECOVER PARTITION without an id, and its effect, are not modelled"),
    ];
    operator_alter "07-operator-alter" &[];
    operator_create "07-operator-create" &[];
    operator_ids "07-operator-ids" &[];
    operator_jobs "07-operator-jobs" &[];
    stuck_partitions "08-stuck-partitions" &[];
    waiting_jobs "08-waiting-jobs" &[];
    settings_and_recovery "09-settings-and-recovery" &[];
}

fn path(name: &str) -> String {
    format!("{}/recordings/{name}.json", env!("CARGO_MANIFEST_DIR"))
}

fn load(name: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(path(name)).expect("a recording")).expect("a list of steps")
}

fn replay(name: &str, skips: Skips) {
    let steps = load(name);
    let doris = Doris::paused_on(&compare::day_of(&steps));
    let (mut player, mut differences, mut count) = (Player::new(&doris, &steps), Vec::new(), 0);
    for (number, step) in steps.iter().enumerate() {
        if skips.iter().flat_map(|skip| skip.0).any(|range| range.contains(&number)) {
            continue;
        }
        count += usize::from(step["sql"].is_string());
        if let (_, Some(difference)) = player.play(step) {
            differences.push(format!("step {number}: {}\n{difference}", step["sql"]));
        }
    }
    let all = steps.iter().filter(|step| step["sql"].is_string()).count();
    println!("{name}: {count} statements replayed, {} skipped", all - count);
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[test]
fn every_recording_is_replayed() {
    let files = fs::read_dir(format!("{}/recordings", env!("CARGO_MANIFEST_DIR"))).expect("a list");
    for file in files.flatten().map(|file| file.file_name().to_string_lossy().into_owned()) {
        assert!(file.strip_suffix(".json").is_none_or(|name| NAMES.contains(&name)), "{file}");
    }
}

#[test]
#[ignore = "rewrites the recordings named in TABLEKEEPER_RECORD, from TABLEKEEPER_TEST_DORIS"]
fn record_again() {
    for name in env::var("TABLEKEEPER_RECORD").expect("TABLEKEEPER_RECORD").split(',') {
        let (doris, steps) = (Doris::start(), load(name));
        assert!(doris.is_real(), "set TABLEKEEPER_TEST_DORIS");
        let mut player = Player::new(&doris, &steps);
        let lines: Vec<String> = steps.iter().map(|step| player.play(step).0).collect();
        fs::write(path(name), format!("[\n {}\n]\n", lines.join(",\n "))).expect("a recording");
    }
}
