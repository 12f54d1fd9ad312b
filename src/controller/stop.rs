//! Why a stage ends a reconcile before its last stage has run.

use std::fmt;

use super::runtime::KubeError;
use crate::{
    engine::EngineError,
    status::{Outcome, Reason},
};

pub enum Stop {
    /// This is reported in the status.
    Outcome(Outcome),
    /// The resource has changed since it was read. Nothing is reported, and it is reconciled again.
    Conflict(KubeError),
}

impl Stop {
    pub fn waiting(reason: Reason, message: impl fmt::Display) -> Self {
        Self::Outcome(Outcome::Waiting(reason.because(message)))
    }

    /// The outcome to report, or the conflict that allows no report.
    pub fn into_outcome(self) -> Result<Outcome, KubeError> {
        match self {
            Self::Outcome(outcome) => Ok(outcome),
            Self::Conflict(error) => Err(error),
        }
    }
}

impl From<Outcome> for Stop {
    fn from(outcome: Outcome) -> Self {
        Self::Outcome(outcome)
    }
}

impl From<KubeError> for Stop {
    fn from(error: KubeError) -> Self {
        if error.is_conflict() {
            Self::Conflict(error)
        } else {
            Self::Outcome(Outcome::Failed(error.into()))
        }
    }
}

impl From<EngineError> for Stop {
    fn from(error: EngineError) -> Self {
        Self::Outcome(error.into())
    }
}
