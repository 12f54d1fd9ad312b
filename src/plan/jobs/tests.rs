use serde_json::{Value, json};

use super::*;
use crate::{
    plan::{
        fixtures::{merged, resource},
        next::Operation,
    },
    status::StatusMessage,
};

const NOW: Timestamp = Timestamp::constant(3600, 0);

fn table() -> Table {
    resource(&json!({}))
}

/// Returns a job that the Table made at `generation`, or a user's job if that is `None`. The Table
/// itself is at generation 2.
fn job(name: &str, phase: &str, generation: Option<i64>, status: Value) -> AlterJob {
    let made = generation.map(|generation| {
        let mut table = table();
        table.metadata.generation = Some(generation);
        table.job(name, &[], &crate::engine::fluss::FlussDialect::ANY)
    });
    let base =
        json!({"metadata": {"name": name}, "spec": {"tableRef": {"name": "t"}, "changes": []}});
    let status = json!({"status": merged(json!({"phase": phase}), &status)});
    serde_json::from_value(merged(made.unwrap_or(base), &status)).unwrap()
}

fn jobs(rows: &[(&str, &str, Option<i64>)]) -> TableJobs {
    TableJobs(
        rows.iter()
            .map(|&(name, phase, generation)| job(name, phase, generation, json!({})))
            .collect(),
    )
}

fn stalled_status(message: StatusMessage) -> Value {
    let mut conditions = crate::api::Conditions::default();
    conditions.set_outcome(&Outcome::Stalled(message), 2, NOW);
    json!({"conditions": conditions})
}

fn outcome(jobs: &TableJobs, table: &Table) -> String {
    match jobs.decide(table, "j", NOW) {
        JobDecision::Done(outcome) => outcome.message().reason.to_string(),
        other => format!("{other:?}"),
    }
}

#[test]
fn a_job_is_under_way_from_its_start_to_its_end() {
    let phases = ["Pending", "AwaitingApproval", "WaitingStable", "Running", "Finished"];
    let of = |phase, generation| jobs(&[("j", phase, generation)]);
    assert_eq!(
        phases.map(|it| of(it, Some(2)).has_edit_under_way(&table())),
        [false, false, true, true, false]
    );
    assert!(!of("Running", None).has_edit_under_way(&table()));
}

#[test]
fn only_a_job_that_waits_for_the_table_gives_way_to_a_repair() {
    let message = Reason::NoLeader.because("");
    let plans = [
        Plan::Apply(Operation::Discard),
        Plan::Done(Outcome::Stalled(message.clone())),
        Plan::Done(Outcome::Waiting(message)),
    ];
    let waits = |phase| plans.each_ref().map(|plan| jobs(&[("j", phase, None)]).waits_on(plan));
    assert_eq!([waits("WaitingStable"), waits("Running")], [[true, true, false], [false; 3]]);
}

#[test]
fn the_queue_holds_the_older_jobs_that_could_start() {
    let mut all = jobs(&[
        ("a", "Finished", None),
        ("b", "AwaitingApproval", None),
        ("e", "Pending", None),
        ("d", "Pending", None),
        ("f", "Pending", None),
    ]);
    all.0.push(job("c", "Pending", None, stalled_status(Reason::Conflict.because(""))));
    let first = |name| all.first_in_queue(all.named(name).unwrap()).map(|job| job.name_any());
    assert_eq!([first("d"), first("f")], [None, Some("d".into())]);
}

#[test]
fn a_job_that_gave_up_is_not_made_again_for_the_same_spec() {
    let with = |name, phase, generation| outcome(&jobs(&[(name, phase, generation)]), &table());
    assert_eq!(with("earlier", "Failed", Some(2)), "JobFailed");
    assert_eq!(with("earlier", "Cancelled", Some(2)), "Cancelled");
    assert_eq!(with("earlier", "Failed", Some(1)), "Create");
    assert_eq!(with("earlier", "Finished", Some(2)), "Create");
    assert_eq!(with("j", "Running", Some(2)), "Altering");
}

#[test]
fn drift_that_comes_back_soon_is_not_fought() {
    let ended = |ago: i64| {
        let status = json!({"finishedAt": Timestamp::constant(3600 - ago, 0)});
        TableJobs(vec![job("j", "Finished", Some(2), status)])
    };
    assert_eq!([599, 600].map(|ago| outcome(&ended(ago), &table())), ["PlanRepeats", "Replace"]);
    let stalled = resource(&json!({"status": stalled_status(Reason::PlanRepeats.because(""))}));
    assert_eq!(outcome(&ended(600), &stalled), "PlanRepeats");
}

#[test]
fn a_loss_that_is_due_again_asks_for_approval_at_once() {
    let ended = job("j", "Finished", Some(2), json!({"finishedAt": NOW, "digest": "d1"}));
    assert_eq!(outcome(&TableJobs(vec![ended]), &table()), "Replace");
}

#[test]
fn the_table_says_what_its_job_needs() {
    let says = |phase, status| table_outcome(&job("j", phase, None, status));
    let asking = says("AwaitingApproval", json!({"digest": "d1"}));
    assert!(matches!(asking, Outcome::Waiting(why) if why.message.ends_with("approve=d1")));
    let stuck = says("Pending", stalled_status(Reason::Conflict.because("it is theirs")));
    assert_eq!(
        stuck,
        Outcome::Stalled(Reason::JobFailed.because("AlterJob j cannot start: it is theirs"))
    );
}

#[test]
fn the_five_newest_ended_jobs_are_kept_and_so_is_every_job_of_a_user() {
    let mut all = jobs(&[
        ("users", "Pending", None),
        ("wanted", "Pending", Some(2)),
        ("needless", "AwaitingApproval", Some(2)),
        ("running", "Running", Some(2)),
        ("superseded", "Pending", Some(1)),
    ]);
    all.0.extend(
        (-5..2).rev().map(|age| job(&format!("ended{age}"), "Finished", Some(age), json!({}))),
    );
    let names =
        Vec::from_iter(all.obsolete(&table(), Some("wanted")).iter().map(|job| job.name_any()));
    assert_eq!(names, ["ended-5", "ended-4", "needless"]);
}
