//! How a job's turn in a reconcile ends.

use std::fmt;

use crate::{
    api::{AlterJobStatus, Phase},
    controller::runtime::KubeError,
    engine::EngineError,
    schema::Invalid,
    status::{Outcome, Reason, StatusMessage},
};

pub struct JobOutcome {
    /// Without a phase, the job stays in the one that it has.
    pub phase: Option<Phase>,
    pub outcome: Outcome,
    /// The engine's own count for the step that runs.
    pub engine_progress: Option<String>,
}

/// Why a stage ends a job's turn before the last stage has run.
pub enum JobStop {
    Outcome(JobOutcome),
    /// The job or its Table has changed since it was read, so nothing is reported.
    Conflict(KubeError),
}

impl JobOutcome {
    pub fn new(phase: Option<Phase>, outcome: Outcome) -> Self {
        Self { phase, outcome, engine_progress: None }
    }

    pub fn wait(phase: Phase, why: StatusMessage) -> Self {
        Self::new(Some(phase), Outcome::Waiting(why))
    }

    /// The job ends without having made every change.
    pub fn end(phase: Phase, why: StatusMessage) -> Self {
        Self::new(Some(phase), Outcome::Stalled(why))
    }

    pub fn finished(status: &AlterJobStatus) -> Self {
        let message = if status.has_sent_anything() {
            "every change is made"
        } else {
            "the table already had every change"
        };
        Self::new(Some(Phase::Finished), Outcome::Ready(Reason::Finished.because(message)))
    }

    /// The outcome of a job that had reached `phase` before it was restored from a backup.
    pub fn restored(phase: Phase) -> Self {
        let why = format!("it was {phase:?} before it was restored, and does not run again");
        let outcome = match phase {
            Phase::Finished => Outcome::Ready(Reason::Finished.because(why)),
            Phase::Cancelled => Outcome::Stalled(Reason::Cancelled.because(why)),
            _ => Outcome::Stalled(Reason::JobFailed.because(why)),
        };
        Self::new(Some(phase), outcome)
    }

    pub fn is_final(&self) -> bool {
        self.phase.is_some_and(Phase::is_final)
    }
}

impl JobStop {
    pub fn fail(reason: Reason, message: impl fmt::Display) -> Self {
        JobOutcome::end(Phase::Failed, reason.because(message)).into()
    }
}

impl From<JobOutcome> for JobStop {
    fn from(outcome: JobOutcome) -> Self {
        Self::Outcome(outcome)
    }
}

impl From<Outcome> for JobStop {
    fn from(outcome: Outcome) -> Self {
        JobOutcome::new(None, outcome).into()
    }
}

impl From<EngineError> for JobStop {
    fn from(error: EngineError) -> Self {
        Outcome::Failed(error.into()).into()
    }
}

impl From<KubeError> for JobStop {
    fn from(error: KubeError) -> Self {
        if error.is_conflict() {
            Self::Conflict(error)
        } else {
            Outcome::Failed(error.into()).into()
        }
    }
}

/// A job's spec cannot be edited, so an invalid one fails it.
impl From<Invalid> for JobStop {
    fn from(invalid: Invalid) -> Self {
        Self::fail(Reason::InvalidSpec, invalid)
    }
}
