//! Evidence that the simulation can fail: it is run on a copy of the source, without each guard in turn.

use std::{env, fs, path::Path, process::Command, sync::LazyLock};

/// A file under `src`, an expression that it has once, and what takes its place.
type Cut = (&'static str, &'static str, &'static str);

const RESEND: &str = "decide/resend.rs";
const FLUSS_DDL: &str = "driver/fluss/ddl.rs";
const PURGE: &str = "driver/fluss/purge.rs";
const DORIS: &str = "driver/doris/mod.rs";

const GUARDS: [(&str, &[Cut]); 26] = [
    (
        "the recorded table",
        &[
            ("decide/ownership.rs", "id == live.id", "true"),
            ("decide/ownership.rs", "!status.origin.contradicts(&live.origin)", "true"),
        ],
    ),
    ("Fluss's table, just before a drop", &[(FLUSS_DDL, "is_same(&table)", "true")]),
    (
        "absence is no evidence",
        &[(PURGE, "dead_assignments(fluss, target).await?", "target.assignments().collect()")],
    ),
    (
        "ZooKeeper shows a hidden table",
        &[(PURGE, "tables.contains_key(&target.table_id)", "false")],
    ),
    ("a server shows a hidden table", &[(PURGE, "answers.values().any(is_hidden)", "false")]),
    (
        "a drop waits for another Table",
        &[("controller/table/finalize.rs", "self.wait_for_heirs(&path)?", "")],
    ),
    (
        "a record outlasts the status",
        &[("controller/table/mod.rs", "record::restore_table(&mut table)", "")],
    ),
    ("a lost partition is not added", &[("decide/diff.rs", "self.past.seen.has(&part)", "false")]),
    ("a follower is halted first", &[(RESEND, "!self.is_halted", "false")]),
    ("a server that is cut off may be ahead", &[(RESEND, "outside.count() == 1", "true")]),
    ("Doris's id, just before a drop", &[(DORIS, "live.id == id", "true")]),
    ("a slow read of Doris is not trusted", &[(DORIS, "read.check()?", "")]),
    (
        "the owner",
        &[
            ("decide/ownership.rs", "live.marker.naming(me)", "Some(me)"),
            (FLUSS_DDL, "table.marker.naming(owner).is_some()", "true"),
            (DORIS, "live.marker.naming(owner).is_some()", "true"),
        ],
    ),
    (
        "the write-ahead ledger",
        &[(
            "controller/table/finalize.rs",
            r#"self.claim(Reason::DeletingReplicas.because(format!("dropping {target}"))).await?"#,
            "",
        )],
    ),
    (
        "logs are open just before a drop",
        &[("controller/table/finalize.rs", "logs_seen.check().is_err()", "false")],
    ),
    (
        "the pending mark",
        &[("decide/activation.rs", "Err(Doubt::NotLeading(leader))", "Ok(leader)")],
    ),
    (
        "rollups own a state",
        &[("driver/doris/jobs.rs", "[List::Column, List::Rollup]", "[List::Column; 2]")],
    ),
    (
        "the second look before a reset",
        &[(
            "driver/doris/jobs.rs",
            "orphan::judge(&look(&mut session, &path.database).await?, &path.table, id)?",
            "",
        )],
    ),
    (
        "an approval is for one table",
        &[(
            "controller/alter_job/start.rs",
            "!approvals.contains(&Some(digest))",
            "approvals == [None; 2]",
        )],
    ),
    (
        "a re-send waits for repairAfter",
        &[(
            "decide/activation.rs",
            "answering_since.max(progress.unwrap_or(self.since)) + patience.repair_after",
            "answering_since",
        )],
    ),
    ("no log is ahead of a new leader's", &[(RESEND, "end > leader_end", "false")]),
    ("no follower is past the leader's start", &[(RESEND, "end > start", "false")]),
    ("no follower missed several elections", &[(RESEND, "known < epoch - 1", "false")]),
    ("a deposed leader is told first", &[(RESEND, "!has_usurper", "true")]),
    (
        "a serving leader is told only if it is behind",
        &[(RESEND, "epoch < self.suspect.record.bucket_epoch", "true")],
    ),
    (
        "a notice goes on the socket that was open before its record was read",
        &[(
            "driver/fluss/resend.rs",
            "control.notify(batch, Some(read)).await",
            r"async {
                if let Ok(sent) = control.notify(Vec::clone(&batch), Some(read)).await { return Ok(sent) }
                Control::open(&self.fluss.servers, *server).await?.notify(batch, None).await
            }.await",
        )],
    ),
];

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The copy asks this at each cut, so that it is built only once.
#[allow(dead_code)]
pub fn is_removed(guard: &str) -> bool {
    static REMOVED: LazyLock<String> = LazyLock::new(|| env::var("WITHOUT").unwrap_or_default());
    *REMOVED == guard
}

#[test]
fn each_guard_is_where_it_is_said_to_be() {
    for (file, text, _) in GUARDS.into_iter().flat_map(|(_, cuts)| cuts) {
        let source = fs::read_to_string(Path::new(ROOT).join("src").join(file)).unwrap();
        assert_eq!(source.matches(text).count(), 1, "{file}: {text}");
    }
}

#[test]
#[ignore = "`cargo simulate guards` runs it, for those whose name has $GUARD in it"]
fn the_removal_of_each_is_caught() {
    let copy = Path::new(ROOT).join("target/guards");
    copy_with_switches(&copy);
    let (wanted, mut missed) = (env::var("GUARD").unwrap_or_default(), Vec::new());
    for (guard, _) in GUARDS.into_iter().filter(|(guard, _)| guard.contains(&wanted)) {
        let failure = |tests| first_failure(&copy, guard, tests);
        match failure("traps").or_else(|| failure("seeds::the_promises_hold_in_many")) {
            Some(how) => println!("Without \"{guard}\", {how:.170}"),
            None => missed.push(guard),
        }
    }
    assert_eq!(missed, [""; 0]);
}

fn copy_with_switches(copy: &Path) {
    fs::remove_dir_all(copy.join("src")).ok();
    fs::create_dir_all(copy).unwrap();
    let parts = ["Cargo.toml", "Cargo.lock", "crds", "docs", "src", "tests"];
    let copied = Command::new("cp").current_dir(ROOT).arg("-Rp").args(parts).arg(copy).status();
    assert!(copied.unwrap().success());
    for (guard, cuts) in GUARDS {
        for (file, text, stub) in cuts {
            let path = copy.join("src").join(file);
            let test = format!("crate::simulation::guards::is_removed({guard:?})");
            let switch = format!("(if {test} {{ {stub} }} else {{ {text} }})");
            fs::write(&path, fs::read_to_string(&path).unwrap().replace(text, &switch)).unwrap();
        }
    }
}

/// Only a broken promise counts.
fn first_failure(copy: &Path, guard: &str, tests: &str) -> Option<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(copy).env("CARGO_TARGET_DIR", Path::new(ROOT).join("target"));
    // Under the same settings, cargo would take the copy's build for the original's.
    cargo.args(["--config", "profile.simulation.package.tablekeeper.debug=false"]);
    cargo.args(["test", "--profile", "simulation", "--package", "tablekeeper", "--lib", "--"]);
    cargo.args(["--ignored", "--nocapture", tests]).env("WITHOUT", guard);
    let output = cargo.output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(out.contains("test result:"), "without {guard}: {err}");
    out.lines().find(|line| line.contains(" fails: promise ")).map(String::from)
}
