//! How a reconcile ended, which decides the conditions Ready, Reconciling and Stalled.

use super::reason::{Reason, StatusMessage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ready(StatusMessage),
    /// Nothing failed, but something else must happen first.
    Waiting(StatusMessage),
    /// Something failed and will be tried again.
    Failed(StatusMessage),
    /// A person must act.
    Stalled(StatusMessage),
}

impl Outcome {
    pub fn message(&self) -> &StatusMessage {
        match self {
            Self::Ready(message)
            | Self::Waiting(message)
            | Self::Failed(message)
            | Self::Stalled(message) => message,
        }
    }
}

/// An engine's refusal needs a person. Every other failure may go away, so it is tried again.
impl From<StatusMessage> for Outcome {
    fn from(message: StatusMessage) -> Self {
        if message.reason == Reason::EngineRefused {
            Self::Stalled(message)
        } else {
            Self::Failed(message)
        }
    }
}
