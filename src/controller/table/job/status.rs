//! Writes a job's status, which is also its write-ahead log.

use kube::ResourceExt;

use super::{lock, outcome::JobOutcome};
use crate::{
    api::{AlterJob, ConditionType, JobStep, Phase, StepState, Table},
    controller::runtime::{Draft, KubeError},
    plan::record,
    status::{Outcome, Reason, StatusMessage, text},
};

/// Writes the job's outcome if it has changed, and lets go of a job that has ended.
pub async fn report(
    job: &mut Draft<'_, AlterJob>,
    mut result: JobOutcome,
) -> Result<(), KubeError> {
    if let Some(phase) = result.phase.filter(|phase| phase.is_final()) {
        close(job, phase, &mut result.outcome);
    }
    // A job that is over by its first report has had the Event `Altered`, which says more.
    let is_first_report = job.stored().conditions.get(ConditionType::Ready).is_none();
    let has_just_altered = is_first_report
        && result.phase == Some(Phase::Finished)
        && job.status().has_sent_anything();
    let is_news =
        (!job.stored().conditions.says(&result.outcome) || result.is_final()) && !has_just_altered;
    compose(job, &result);
    job.save().await?;
    if is_news {
        job.announce_outcome(&result.outcome);
    }
    Ok(())
}

/// Writes what is about to be sent, and takes the Table first if the job does not hold it yet. If
/// anyone has touched the job since it was read, this fails and the call must not be made.
pub async fn write_intent(
    job: &mut Draft<'_, AlterJob>,
    table: &mut Draft<'_, Table>,
    phase: Option<Phase>,
    intent: StatusMessage,
) -> Result<(), KubeError> {
    lock::hold(job, table).await?;
    compose(job, &JobOutcome::new(phase, Outcome::Waiting(intent)));
    job.write_status().await
}

/// Removes the finalizer of a job that has ended, and records its end where a backup keeps it.
///
/// A job that a Table made needs no record, because it runs only for the resource that made it.
pub async fn seal(job: &mut Draft<'_, AlterJob>) -> Result<(), KubeError> {
    let record = match job.made_from_generation() {
        Some(_) => job.record(),
        None => record::of_job(&job.name_any(), job.phase()),
    };
    job.set_metadata(false, record.as_deref()).await
}

pub fn edit_step(job: &mut Draft<'_, AlterJob>, edit: impl FnOnce(&mut JobStep)) {
    let status = job.status();
    let index = status.current().map(|(index, _)| index);
    if let Some(step) = index.and_then(|index| status.steps.get_mut(index)) {
        edit(step);
    }
}

/// A job that stops short says which of its steps did run.
fn close(job: &mut Draft<'_, AlterJob>, phase: Phase, outcome: &mut Outcome) {
    job.status().finished_at = Some(job.clock().now());
    let Outcome::Stalled(why) = outcome else { return };
    if !matches!(why.reason, Reason::OutcomeUnknown | Reason::Abandoned | Reason::TableGone) {
        let state = if phase == Phase::Failed { StepState::Failed } else { StepState::Cancelled };
        edit_step(job, |step| step.state = state);
    }
    let numbered = (1..).zip(&job.status().steps);
    let done: Vec<usize> = numbered
        .filter(|(_, step)| step.state == StepState::Done)
        .map(|(number, _)| number)
        .collect();
    if !done.is_empty() {
        *why = why.reason.because(format!("after {} had run: {why}", text::named("step", done)));
    }
}

fn compose(
    job: &mut Draft<'_, AlterJob>,
    JobOutcome { phase, outcome, engine_progress }: &JobOutcome,
) {
    let now = job.clock().now();
    let generation = job.metadata.generation.unwrap_or_default();
    let status = job.status();
    let all = status.steps.len();
    let done = status.current().map_or(all, |(index, _)| index);
    let in_engine = engine_progress.as_ref().map(|it| format!(" ({it:.64})")).unwrap_or_default();
    status.progress = status.started_at.map(|_| format!("{done}/{all}{in_engine}"));
    let at_least = if status.started_at.is_some() { Phase::Running } else { Phase::Pending };
    let kept = status.phase.filter(|phase| phase.has_started() == at_least.has_started());
    status.phase = phase.or(kept).or(Some(at_least));
    status.conditions.set_outcome(outcome, generation, now);
    status.observed_generation = generation;
}
