//! The life of one statement of an AlterJob: `Pending -> Sent -> [Running] -> Done`.
//!
//! `Sent` is written before the statement goes out, so after a crash it means "may have run", and
//! the engine is asked.

use std::collections::HashSet;

use super::{apply::apply, script::doomed_partitions};
use crate::{
    api::{JobStep, Phase, StepState},
    model::{Change, Definition, Dialect, EngineJob, EngineJobState, Note, Reason, TableState},
};

/// Submissions of one statement. An engine that loses it this often will go on losing it.
const MAX_ATTEMPTS: u32 = 3;

/// In the order in which they must be read, so that "not running" and "not made" add up to "never
/// will be".
pub struct Facts<'a> {
    /// The engine answered the statement with success.
    pub is_acknowledged: bool,
    pub may_be_running: bool,
    /// The first job of the statement's kind that began after it was sent.
    pub engine_job: Option<EngineJob>,
    pub table: TableState,
    pub is_made: Result<bool, Note>,
    /// Why nothing may be sent now.
    pub obstacle: Option<Note>,
    /// Why the job is to be cancelled.
    pub stop: Option<&'a Note>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    Send,
    Wait(Note),
    Follow(EngineJob),
    Cancel(EngineJob),
    Complete(StepState),
    /// Back to `Pending`, for the reason given.
    Retry(Note),
    End(Phase, Note),
}

pub fn next(step: &JobStep, facts: Facts<'_>) -> Move {
    if step.state == StepState::Pending {
        return match facts {
            Facts { stop: Some(why), .. } => Move::End(Phase::Cancelled, why.clone()),
            Facts { obstacle: Some(why), .. } => Move::Wait(why),
            Facts { is_made: Err(why), .. } => Move::End(Phase::Failed, why),
            Facts { is_made: Ok(true), .. } => Move::Complete(StepState::Skipped),
            Facts { is_made: Ok(false), .. } => Move::Send,
        };
    }
    let is_ours = |job: &EngineJob| match step.engine_job_id {
        Some(id) => id == job.id,
        // Some statements begin no job. If the change is made, a live one is someone else's.
        None => job.is_recognised || (facts.is_acknowledged && facts.is_made != Ok(true)),
    };
    match facts.engine_job.clone().filter(is_ours) {
        Some(job) => with_engine_job(step, job, &facts),
        None if facts.is_acknowledged && step.engine_job_id.is_none() => {
            Move::Complete(StepState::Done)
        }
        None => without_reply(step, facts),
    }
}

fn with_engine_job(step: &JobStep, job: EngineJob, facts: &Facts<'_>) -> Move {
    use EngineJobState::*;
    let ended = |reason: Reason, how| {
        reason.because(format!("engine job {} {how}: {}", job.id, job.message))
    };
    match (job.state, facts.stop) {
        (WaitingStable | Running, None) => Move::Follow(job),
        (WaitingStable | Running, Some(_)) => Move::Cancel(job),
        // The table turns normal a moment after its job has finished.
        (Finished, None) if facts.table != TableState::Normal => Move::Follow(job),
        (Finished, _) => Move::Complete(StepState::Done),
        (Cancelled | Failed | Lost, Some(why)) => Move::End(Phase::Cancelled, why.clone()),
        (Cancelled, None) => Move::End(Phase::Cancelled, ended(Reason::Cancelled, "was cancelled")),
        (Lost, None) if step.attempts < MAX_ATTEMPTS => {
            Move::Retry(ended(Reason::Resubmitted, "was lost to a restart"))
        }
        (Failed | Lost, None) => Move::End(Phase::Failed, ended(Reason::EngineRefused, "failed")),
    }
}

fn without_reply(step: &JobStep, facts: Facts<'_>) -> Move {
    let unknown = |why: &str| Move::End(Phase::Failed, Reason::OutcomeUnknown.because(why));
    let waiting = |why: &str| Move::Wait(Reason::TableBusy.because(why));
    let has_job_finished =
        facts.engine_job.is_some_and(|job| job.state == EngineJobState::Finished);
    match (facts.is_made, facts.stop) {
        (_, Some(_)) if facts.table != TableState::Normal => {
            unknown("the engine's job on this table may be someone else's, so it is not cancelled")
        }
        _ if facts.table != TableState::Normal => waiting("the engine has a job on this table"),
        (Ok(true), _) => Move::Complete(StepState::Done),
        _ if facts.may_be_running => waiting("the statement got no reply, and may still be running"),
        (Err(why), _) => unknown(&why.message),
        _ if step.destructive && step.engine_job_id.is_none() && has_job_finished => {
unknown("the table has been changed since, so the statement may have run and been undone")
}
(Ok(false), Some(why)) => Move::End(Phase::Cancelled, why.clone()),
        (Ok(false), None) => match step.engine_job_id {
            Some(id) if step.attempts >= MAX_ATTEMPTS => unknown(&format!("engine job {id} vanished, as others did")),
            Some(id) => Move::Retry(Reason::Resubmitted.because(format!(
                "the engine no longer lists job {id}, and the table does not have its change"
            ))),
            None => Move::Retry(Reason::Resubmitted.because(
                "the statement got no reply, is not running, and the table does not have its change",
            )),
        },
    }
}

/// Whether the table shows the change. Rows leave no trace in a definition, so what removes them
/// is judged by the ids of the partitions that it was approved for.
pub fn is_made(
    step: &JobStep,
    change: &Change,
    table: &Definition,
    dialect: &dyn Dialect,
) -> Result<bool, Note> {
    let changed = |why: &str| Reason::TableChanged.because(why);
    let (approved, present) = (&step.partition_ids, doomed_partitions(change, table));
    let left = approved.iter().filter(|id| present.binary_search(id).is_ok()).count();
    match change {
        Change::DropPartition(_) if !approved.is_empty() => Ok(left == 0),
        Change::Truncate(_)
            if left == 0 && !approved.is_empty() && step.state != StepState::Pending =>
        {
            Ok(true)
        }
        Change::Truncate(_) if left < approved.len() => {
            Err(changed("some of the partitions to truncate have been replaced or dropped"))
        }
        _ => {
            apply(&mut table.clone(), change, dialect).map(|did| !did).map_err(|why| changed(&why))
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
    let (mut made, mut unnamed) = (HashSet::new(), 0);
    for (change, step) in earlier.filter(|(_, step)| step.state == StepState::Done) {
        match change {
            Change::AddPartition(partition) => _ = made.insert(&partition.name),
            // Each partition that it emptied has a new id, and only their number is recorded.
            Change::Truncate(names) if names.is_empty() => unnamed = step.partition_ids.len(),
            Change::Truncate(names) => made.extend(names),
            _ => {}
        }
    }
    let doomed = doomed_partitions(change, table);
    let is_unapproved = |id| doomed.contains(&id) && !step.partition_ids.contains(&id);
    let others = table.partitions.iter().filter(|it| !made.contains(&it.name));
    others.filter(|it| it.id.is_some_and(is_unapproved)).count() > unnamed
}

#[cfg(test)]
mod tests;
