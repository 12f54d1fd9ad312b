//! Decides the next action for one step of an AlterJob. A step goes from `Pending` to `Sent`, to
//! `Running` if the engine starts a job for it, and to `Done`.
//!
//! Unless a step is safe to repeat, `Sent` is written before its statement goes out. After a crash
//! `Sent` therefore means "may have run", and the engine is asked what happened.

use std::collections::HashSet;

use super::apply::apply;
use crate::{
    api::{JobStep, Phase, StepState},
    schema::{Change, Definition, Dialect, EngineJob, EngineJobState, SchemaState},
    status::{Reason, StatusMessage},
};

/// The engine may begin this many jobs for one statement. An engine that loses the job this often
/// will go on losing it.
const MAX_ATTEMPTS: u32 = 3;

/// What the engine shows about a step. The facts must be read in the order of these fields. Only
/// then do "not running" and "not made" together prove that the change never will be made.
pub struct StepFacts<'a> {
    /// The engine answered the statement with success.
    pub is_acknowledged: bool,
    pub may_be_running: bool,
    /// This is the first job of the statement's kind that began after the statement was sent.
    pub engine_job: Option<EngineJob>,
    pub table: SchemaState,
    pub is_made: Result<bool, StatusMessage>,
    /// This says why nothing may be sent now, if there is a reason.
    pub obstacle: Option<StatusMessage>,
    /// This says why the job is to be cancelled, if it is.
    pub stop: Option<&'a StatusMessage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepAction {
    Send,
    Wait(StatusMessage),
    Follow(EngineJob),
    Cancel(EngineJob),
    Complete(StepState),
    /// The step goes back to `Pending`, for the reason given.
    Retry(StatusMessage),
    End(Phase, StatusMessage),
}

pub fn next(step: &JobStep, facts: StepFacts<'_>) -> StepAction {
    if step.state == StepState::Pending {
        return match facts {
            StepFacts { stop: Some(why), .. } => StepAction::End(Phase::Cancelled, why.clone()),
            StepFacts { obstacle: Some(why), .. } => StepAction::Wait(why),
            StepFacts { is_made: Err(why), .. } => StepAction::End(Phase::Failed, why),
            StepFacts { is_made: Ok(true), .. } => StepAction::Complete(StepState::Skipped),
            StepFacts { is_made: Ok(false), .. } => StepAction::Send,
        };
    }
    let is_ours = |job: &EngineJob| match step.engine_job_id {
        Some(id) => id == job.id,
        // Some statements begin no job. So if the change is already made, a job that does not name
        // it is someone else's.
        None => job.is_recognised || (facts.is_acknowledged && facts.is_made != Ok(true)),
    };
    match facts.engine_job.clone().filter(is_ours) {
        Some(job) => with_engine_job(step, job, &facts),
        None if facts.is_acknowledged && step.engine_job_id.is_none() => {
            StepAction::Complete(StepState::Done)
        }
        None => without_reply(step, facts),
    }
}

fn with_engine_job(step: &JobStep, job: EngineJob, facts: &StepFacts<'_>) -> StepAction {
    use EngineJobState::*;
    let ended = |reason: Reason, how| {
        reason.because(format!("engine job {} {how}: {}", job.id, job.message))
    };
    match (job.state, facts.stop) {
        (WaitingStable | Running, None) => StepAction::Follow(job),
        (WaitingStable | Running, Some(_)) => StepAction::Cancel(job),
        // The table returns to the state Normal a moment after its job has finished.
        (Finished, None) if facts.table != SchemaState::Normal => StepAction::Follow(job),
        (Finished, _) => StepAction::Complete(StepState::Done),
        (Cancelled | Failed | Lost, Some(why)) => StepAction::End(Phase::Cancelled, why.clone()),
        (Cancelled, None) => {
            StepAction::End(Phase::Cancelled, ended(Reason::Cancelled, "was cancelled"))
        }
        (Lost, None) if step.attempts < MAX_ATTEMPTS => {
            StepAction::Retry(ended(Reason::Resubmitted, "was lost to a restart"))
        }
        (Lost, None) => StepAction::End(Phase::Failed, lost_too_often(job.id)),
        (Failed, None) => StepAction::End(Phase::Failed, ended(Reason::EngineRefused, "failed")),
    }
}

fn lost_too_often(last_job: i64) -> StatusMessage {
    Reason::RepairFailed.because(format!(
        "the statement was sent {MAX_ATTEMPTS} times, and the engine lost each job, the last being \
         {last_job}; find out why its master keeps restarting, and then apply the change again"
    ))
}

/// Decides for a step that got no reply, or whose job the engine no longer lists. Only the table
/// can show whether it ran.
fn without_reply(step: &JobStep, facts: StepFacts<'_>) -> StepAction {
    let unknown = |why: &str| {
        let cure = "check whether the table has the change before you apply it again";
        StepAction::End(Phase::Failed, Reason::OutcomeUnknown.because(format!("{why}; {cure}")))
    };
    let waiting = |why: &str| StepAction::Wait(Reason::TableBusy.because(why));
    let retry = |why: String| {
        StepAction::Retry(
            Reason::Resubmitted.because(format!("{why}, and the table does not have its change")),
        )
    };
    let has_job_finished =
        facts.engine_job.is_some_and(|job| job.state == EngineJobState::Finished);
    match (facts.is_made, facts.stop) {
        (_, Some(_)) if facts.table != SchemaState::Normal => {
            unknown("the engine's job on this table may be someone else's, so it is not cancelled")
        }
        _ if facts.table != SchemaState::Normal => waiting(
            "the engine has a job on this table, which may be this step's, so it waits \
             for that job to end",
        ),
        (Ok(true), _) => StepAction::Complete(StepState::Done),
        _ if facts.may_be_running => {
            waiting("the statement got no reply, and may still be running")
        }
        (Err(why), _) => unknown(&why.message),
        _ if step.destructive && step.engine_job_id.is_none() && has_job_finished => unknown(
            "the table has been changed since, so the statement may have run and been undone",
        ),
        (Ok(false), Some(why)) => StepAction::End(Phase::Cancelled, why.clone()),
        (Ok(false), None) => match step.engine_job_id {
            Some(id) if step.attempts >= MAX_ATTEMPTS => {
                StepAction::End(Phase::Failed, lost_too_often(id))
            }
            Some(id) => retry(format!("the engine no longer lists job {id}")),
            None => retry("the statement got no reply, is not running".into()),
        },
    }
}

/// Whether sending the step twice does no more than sending it once, and the change is complete
/// when the call returns. Such a step need not be marked `Sent` before it is sent.
pub fn is_repeatable(step: &JobStep, change: &Change) -> bool {
    let is_idempotent = matches!(
        change,
        Change::Properties { .. }
            | Change::SetComment(_)
            | Change::SetBuckets(_)
            | Change::AddPartition(_)
            | Change::ModifyColumn(_)
            | Change::AddColumn { is_key: false, .. }
    );
    is_idempotent && !step.destructive && !step.breaks_views && !step.rewrites
}

/// Whether the table shows the change. A definition does not show rows, so a change that removes
/// rows is judged by the ids of the partitions that it was approved for.
pub fn is_made(
    step: &JobStep,
    change: &Change,
    table: &Definition,
    dialect: &dyn Dialect,
) -> Result<bool, StatusMessage> {
    let changed = |why: &str| Reason::TableChanged.because(why);
    let approved = &step.partition_ids;
    let present = change.partitions_losing_rows(table);
    let left = approved.iter().filter(|id| present.binary_search(id).is_ok()).count();
    match change {
        Change::ResumePartitioning => Ok(dialect.has_schedule(table)),
        Change::DropPartition(_) if !approved.is_empty() => Ok(left == 0),
        Change::Truncate(_)
            if left == 0 && !approved.is_empty() && step.state != StepState::Pending =>
        {
            Ok(true)
        }
        Change::Truncate(_) if left < approved.len() => Err(changed(
            "some of the partitions to truncate have been replaced or dropped; apply the \
             job again, and approve its new digest",
        )),
        _ => {
            let would_change =
                apply(&mut table.clone(), change, dialect).map_err(|why| changed(&why))?;
            Ok(!would_change)
        }
    }
}

/// Whether the step would remove rows from a partition that neither its approval covers nor one
/// of the `earlier` steps made.
pub fn exceeds_approval<'a>(
    (change, step): (&Change, &JobStep),
    table: &Definition,
    earlier: impl Iterator<Item = (&'a Change, &'a JobStep)>,
) -> bool {
    let mut made = HashSet::new();
    let mut unnamed = 0;
    for (change, step) in earlier.filter(|(_, step)| step.state == StepState::Done) {
        match change {
            Change::AddPartition(partition) => _ = made.insert(&partition.name),
            // Each partition that the truncate emptied has a new id, and only their number is
            // recorded.
            Change::Truncate(names) if names.is_empty() => unnamed = step.partition_ids.len(),
            Change::Truncate(names) => made.extend(names),
            _ => {}
        }
    }
    let losing_rows = change.partitions_losing_rows(table);
    let is_unapproved = |id| losing_rows.contains(&id) && !step.partition_ids.contains(&id);
    let others = table.partitions.iter().filter(|it| !made.contains(&it.name));
    others.filter(|it| it.id.is_some_and(is_unapproved)).count() > unnamed
}

#[cfg(test)]
mod tests;
