//! The one place where a job's status is written.

use std::time::Duration;

use kube::{ResourceExt, runtime::controller::Action};

use super::{Halt, Pass};
use crate::{
    api::{AlterJob, Phase, StepState, Verdict},
    controller::{context::Context, events, kubernetes},
    decide::record,
    model::{Note, Reason, text},
};

/// A watch brings what these wait for. This only bounds the cost of a missed wake-up.
const RECHECK: Duration = Duration::from_secs(60);

/// Lets go of a job that has ended, once a backup would show that it has.
pub async fn seal(context: &Context, job: &mut AlterJob) -> Result<Action, Note> {
    let record = record::of_job(&job.name_any(), job.phase());
    kubernetes::write_record::<AlterJob>(&context.client, &mut job.metadata, record).await?;
    kubernetes::set_finalizer::<AlterJob>(&context.client, &mut job.metadata, false).await?;
    Ok(Action::await_change())
}

impl Pass<'_> {
    pub(super) async fn report(mut self, mut halt: Halt) -> Result<Action, Note> {
        if halt.verdict.note().reason == Reason::Outdated {
            return Err(halt.verdict.note().clone());
        }
        let ending = halt.phase.filter(|phase| phase.is_final());
        if let Some(phase) = ending {
            self.close(phase, &mut halt.verdict);
        }
        let is_news = !self.stored.conditions.says(&halt.verdict) || ending.is_some();
        self.compose(&halt);
        if self.job.status.as_ref() != Some(&self.stored) {
            self.write().await?;
        }
        if is_news {
            events::verdict::<AlterJob>(self.context, &self.job.metadata, &halt.verdict).await;
        }
        if ending.is_some() {
            return seal(self.context, &mut self.job).await;
        }
        Ok(Action::requeue(self.next_turn(&halt.verdict)))
    }

    /// Writes the status, changed or not, ahead of a call that takes no precondition. If anyone
    /// has touched the job since it was read, this fails and the call is not made.
    pub(super) async fn claim(&mut self, phase: Option<Phase>, note: Note) -> Result<(), Note> {
        self.compose(&Halt { phase, verdict: Verdict::Waiting(note) });
        self.write().await
    }

    async fn write(&mut self) -> Result<(), Note> {
        let status = self.status().clone();
        kubernetes::write_status::<AlterJob>(&self.context.client, &mut self.job.metadata, &status)
            .await?;
        self.stored = status;
        Ok(())
    }

    /// A job that stops short says which steps did run.
    fn close(&mut self, phase: Phase, verdict: &mut Verdict) {
        self.status().finished_at = Some(self.context.ambient.now());
        let Verdict::Stalled(why) = verdict else { return };
        let is_known =
            !matches!(why.reason, Reason::OutcomeUnknown | Reason::Abandoned | Reason::TableGone);
        if is_known {
            let state =
                if phase == Phase::Failed { StepState::Failed } else { StepState::Cancelled };
            self.edit_step(|step| step.state = state);
        }
        let steps = (1..).zip(&self.status().steps);
        let done: Vec<usize> = steps
            .filter(|(_, step)| step.state == StepState::Done)
            .map(|(number, _)| number)
            .collect();
        if !done.is_empty() {
            *why =
                why.reason.because(format!("after {} had run: {why}", text::named("step", done)));
        }
    }

    fn compose(&mut self, Halt { phase, verdict }: &Halt) {
        let (now, generation) =
            (self.context.ambient.now(), self.job.metadata.generation.unwrap_or_default());
        let within = self
            .engine_progress
            .as_ref()
            .map(|progress| format!(" ({progress:.64})"))
            .unwrap_or_default();
        let status = self.status();
        let (done, all) =
            (status.current().map_or(status.steps.len(), |(index, _)| index), status.steps.len());
        status.progress = status.started_at.map(|_| format!("{done}/{all}{within}"));
        let at_least = if status.started_at.is_some() { Phase::Running } else { Phase::Pending };
        let kept = status.phase.filter(|phase| phase.has_started() == at_least.has_started());
        status.phase = phase.or(kept).or(Some(at_least));
        status.conditions.conclude(verdict, generation, now);
        status.observed_generation = generation;
    }

    fn next_turn(&mut self, verdict: &Verdict) -> Duration {
        use Reason::{AwaitingApproval, InvalidSpec, Queued, TableNotFound};
        let (ambient, interval) = (&self.context.ambient, self.timing.check_interval);
        let wait = match verdict {
            Verdict::Failed(_) => ambient.next_backoff(&mut self.memo.failures),
            _ if matches!(
                verdict.note().reason,
                AwaitingApproval | InvalidSpec | Queued | TableNotFound
            ) =>
            {
                ambient.jitter(RECHECK)
            }
            _ => ambient.next_backoff(&mut self.memo.polls).min(interval),
        };
        if !matches!(verdict, Verdict::Failed(_)) {
            self.memo.failures = 0;
        }
        self.wake_within.map_or(wait, |left| wait.min(left))
    }
}
