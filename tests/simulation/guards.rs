//! Evidence that the simulation can fail: it is run on copies of the source that each lack a guard.

use std::{env, fs, path::Path, process::Command};

/// A file under `src`, some text that it has once, and what takes its place.
type Cut = (&'static str, &'static str, &'static str);

const RESEND: &str = "decide/resend.rs";
const FLUSS_DROP: (&str, &str) =
    ("driver/fluss/ddl.rs", "table.id == id && table.marker.naming(owner).is_some()");

const GUARDS: [(&str, &[Cut]); 14] = [
    ("the recorded id", &[("decide/ownership.rs", "Some(id) if id == live.id =>", "Some(_) =>")]),
    (
        "the id, just before a drop",
        &[(FLUSS_DROP.0, FLUSS_DROP.1, "table.marker.naming(owner).is_some()")],
    ),
    (
        "the owner",
        &[
            ("decide/ownership.rs", "live.marker.naming(me).ok_or(", "Some(me).ok_or("),
            (FLUSS_DROP.0, FLUSS_DROP.1, "table.id == id"),
        ],
    ),
    (
        "the write-ahead ledger",
        &[(
            "controller/table/finalize.rs",
            r#"self.claim(Reason::DeletingReplicas.because(format!("dropping {target}"))).await?;"#,
            "",
        )],
    ),
    (
        "the pending mark",
        &[("decide/activation.rs", "Err(Doubt::NotLeading(leader))", "Ok(leader)")],
    ),
    (
        "rollups own a state",
        &[("driver/doris/jobs.rs", "[List::Column, List::Rollup]", "[List::Column]")],
    ),
    (
        "the second look before a reset",
        &[(
            "driver/doris/jobs.rs",
            "orphan::judge(&look(&mut session, &path.database).await?, &path.table, id)?;",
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
            "unwrap_or(self.since)) + patience.repair_after",
            "unwrap_or(self.since))",
        )],
    ),
    ("no log is ahead of a new leader's", &[(RESEND, "if end > leader_end =>", "if false =>")]),
    ("no follower is past the leader's start", &[(RESEND, "if end > start {", "if false {")]),
    ("no follower missed several elections", &[(RESEND, "known < epoch - 1", "false")]),
    ("a deposed leader is told first", &[(RESEND, "if !has_usurper {", "if true {")]),
    (
        "a serving leader is told only if it is behind",
        &[(RESEND, "(epoch < self.suspect.record.bucket_epoch)", "true")],
    ),
];

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn source(file: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join("src").join(file)).unwrap()
}

#[test]
fn each_guard_is_where_it_is_said_to_be() {
    for (file, text, _) in GUARDS.into_iter().flat_map(|(_, cuts)| cuts) {
        assert_eq!(source(file).matches(text).count(), 1, "{file}: {text}");
    }
}

#[test]
#[ignore = "`cargo simulate guards` runs it, for those whose name has $GUARD in it"]
fn the_removal_of_each_is_caught() {
    let copy = Path::new(ROOT).join("target/guards");
    fs::create_dir_all(&copy).unwrap();
    let mut copying = Command::new("cp");
    copying.current_dir(ROOT).args(["-R", "Cargo.toml", "Cargo.lock", "src", "tests"]).arg(&copy);
    assert!(copying.status().unwrap().success());

    let (wanted, mut missed) = (env::var("GUARD").unwrap_or_default(), Vec::new());
    for (guard, cuts) in GUARDS.into_iter().filter(|(guard, _)| guard.contains(&wanted)) {
        let write =
            |file: &str, text: String| fs::write(copy.join("src").join(file), text).unwrap();
        cuts.iter().for_each(|(file, text, stub)| write(file, source(file).replace(text, stub)));
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&copy).env("CARGO_TARGET_DIR", Path::new(ROOT).join("target"));
        let output = cargo.args(["simulate", "seeds"]).output().unwrap();
        cuts.iter().for_each(|(file, ..)| write(file, source(file)));

        let [out, err] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(out.contains("running 1 test"), "without {guard}: {err}");
        match out.lines().find(|line| line.contains(" fails: promise ")) {
            Some(line) => println!("Without \"{guard}\", seed {line:.150}"),
            None => missed.push(guard),
        }
    }
    assert_eq!(missed, [""; 0]);
}
