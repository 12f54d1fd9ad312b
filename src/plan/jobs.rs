//! Decides what a Table does about its AlterJobs: which one to create or wait for, and which to
//! delete.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use super::next::Plan;
use crate::{
    api::{AlterJob, ConditionType, Phase, Table, annotation},
    status::{Outcome, Reason},
};

/// A Table keeps this many of its own jobs that have ended, as a history for people to read.
const JOBS_KEPT: usize = 5;
/// If a difference returns this soon after a job removed it, another client is taken to be undoing
/// the job, and the job is not run again.
const FIGHT_WINDOW: Duration = Duration::from_secs(10 * 60);

/// What to do about the job that a plan calls for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobDecision {
    Create,
    /// The job has finished and the difference is back, so it is deleted and created again.
    Replace,
    /// No job is created, and the Table reports this outcome.
    Done(Outcome),
}

/// Every job that names one Table.
#[derive(Default)]
pub struct TableJobs(pub Vec<AlterJob>);

impl TableJobs {
    pub fn named(&self, name: &str) -> Option<&AlterJob> {
        self.0.iter().find(|job| job.metadata.name.as_deref() == Some(name))
    }

    pub fn has_open(&self) -> bool {
        self.0.iter().any(|job| !job.phase().is_final())
    }

    /// Returns the job that is changing the table. While there is one, a diff would be out of date.
    pub fn under_way(&self) -> Option<&AlterJob> {
        self.0.iter().find(|job| job.phase().has_started() && !job.phase().is_final())
    }

    /// Whether the job under way waits for the table to become stable.
    pub fn waits_for_stable_table(&self) -> bool {
        self.under_way().is_some_and(|job| job.phase() == Phase::WaitingStable)
    }

    /// Whether the job under way cannot go on until `plan` is applied, or a person has dealt with
    /// the fault that `plan` reports.
    pub fn waits_on(&self, plan: &Plan<'_>) -> bool {
        self.waits_for_stable_table()
            && matches!(plan, Plan::Apply(_) | Plan::Done(Outcome::Stalled(_)))
    }

    /// Whether any job is open, not counting those that the Table has made and that have not
    /// started.
    pub fn has_open_beside_waiting_edits(&self, table: &Table) -> bool {
        let is_waiting_edit =
            |job: &AlterJob| job.made_from(table).is_some() && !job.phase().has_started();
        self.0.iter().any(|job| !job.phase().is_final() && !is_waiting_edit(job))
    }

    /// Returns the digests that the Table's own jobs have asked to have approved.
    pub fn digests(&self, table: &Table) -> Vec<String> {
        let own = self.0.iter().filter(|job| job.made_from(table).is_some());
        own.filter_map(|job| job.status.as_ref()?.digest.clone()).collect()
    }

    pub fn has_edit_under_way(&self, table: &Table) -> bool {
        self.under_way().is_some_and(|job| job.made_from(table).is_some())
    }

    /// Returns the oldest job that is ahead of `me` in the queue for the Table. A job that awaits
    /// approval or is stalled is not in the queue.
    pub fn first_in_queue(&self, me: &AlterJob) -> Option<&AlterJob> {
        let place = |job: &AlterJob| (job.metadata.creation_timestamp.clone(), job.name_any());
        let waits = |job: &&AlterJob| {
            let is_stalled =
                job.status.as_ref().is_some_and(|s| s.conditions.is_true(ConditionType::Stalled));
            !job.phase().is_final() && job.phase() != Phase::AwaitingApproval && !is_stalled
        };
        self.0
            .iter()
            .filter(waits)
            .filter(|job| place(job) < place(me))
            .min_by_key(|job| place(job))
    }

    /// Decides what to do about the job `name`, which the Table's plan calls for.
    pub fn decide(&self, table: &Table, name: &str, now: Timestamp) -> JobDecision {
        // Any job for this generation that failed or was cancelled stops the Table. One that got
        // halfway leaves a shorter plan with another name, and that must not be tried either. A
        // recovery is no part of that plan.
        let gave_up = |job: &&AlterJob| {
            job.made_from(table)
                .is_some_and(|generation| Some(generation) == table.metadata.generation)
                && matches!(job.phase(), Phase::Failed | Phase::Cancelled)
                && job.spec.changes.iter().all(|change| change.recover.is_none())
        };
        let Some(job) = self.0.iter().find(gave_up).or(self.named(name)) else {
            return JobDecision::Create;
        };
        if job.phase() != Phase::Finished {
            return JobDecision::Done(table_outcome(job));
        }
        // Such a job cannot fight another client, since each run of it needs a new approval.
        if job.status.as_ref().is_some_and(|status| status.digest.is_some()) {
            return JobDecision::Replace;
        }
        let repeats = Outcome::Stalled(Reason::PlanRepeats.because(format!(
            "the table had these changes when AlterJob {name} ended, and lacks them again; if no \
             other client undoes them, delete that job"
        )));
        let ended = job.status.as_ref().and_then(|status| status.finished_at);
        let is_recent = ended.is_none_or(|at| now.duration_since(at).unsigned_abs() < FIGHT_WINDOW);
        let is_known = table.status.as_ref().is_some_and(|status| status.conditions.says(&repeats));
        if is_recent || is_known { JobDecision::Done(repeats) } else { JobDecision::Replace }
    }

    /// Returns the Table's own jobs that can be deleted: old ones that have ended, and those that
    /// have not started and whose plan is no longer `wanted`.
    pub fn obsolete(&self, table: &Table, wanted: Option<&str>) -> Vec<&AlterJob> {
        let ours = self.0.iter().filter(|job| job.made_from(table).is_some());
        let ours = ours.filter(|job| {
            job.metadata.deletion_timestamp.is_none() && job.metadata.name.as_deref() != wanted
        });
        let (mut ended, open): (Vec<_>, Vec<_>) = ours.partition(|job| job.phase().is_final());
        ended.sort_by_key(|job| (job.made_from(table), job.metadata.creation_timestamp.clone()));
        ended.truncate(ended.len().saturating_sub(JOBS_KEPT));
        // A job from an earlier spec is not deleted here. It cancels itself, and stays for people
        // to read.
        let is_needless = |job: &&AlterJob| {
            !job.phase().has_started() && job.made_from(table) == table.metadata.generation
        };
        ended.extend(open.into_iter().filter(is_needless));
        ended
    }
}

/// Returns the outcome that a Table reports while it waits for `job`.
pub fn table_outcome(job: &AlterJob) -> Outcome {
    let name = job.name_any();
    let status = job.status.clone().unwrap_or_default();
    let ready = status.conditions.get(ConditionType::Ready);
    let says = ready.map_or("it is about to start", |ready| &ready.message);
    let failures = [Reason::EngineError, Reason::TooFewServers].map(|reason| reason.to_string());
    let is_failing = ready.is_some_and(|ready| failures.contains(&ready.reason.to_string()));
    let again = "edit the Table or delete the job to try again";
    match (job.phase(), &status.digest) {
        (Phase::Failed, _) => Outcome::Stalled(
            Reason::JobFailed.because(format!("AlterJob {name} failed ({again}): {says}")),
        ),
        (Phase::Cancelled, _) => Outcome::Stalled(
            Reason::Cancelled.because(format!("AlterJob {name} was cancelled ({again}): {says}")),
        ),
        (Phase::AwaitingApproval, Some(digest)) => {
            Outcome::Waiting(Reason::AwaitingApproval.because(format!(
                "AlterJob {name} {:.500}; to approve, annotate the Table with {}={digest}",
                status.risks(),
                annotation::APPROVE
            )))
        }
        _ if status.conditions.is_true(ConditionType::Stalled) => Outcome::Stalled(
            Reason::JobFailed.because(format!("AlterJob {name} cannot start: {says}")),
        ),
        (phase, _) if phase == Phase::WaitingStable || is_failing => {
            Outcome::Waiting(Reason::Altering.because(format!("AlterJob {name} waits: {says}")))
        }
        (phase, _) => {
            Outcome::Waiting(Reason::Altering.because(format!("AlterJob {name} is {phase:?}")))
        }
    }
}

#[cfg(test)]
mod tests;
