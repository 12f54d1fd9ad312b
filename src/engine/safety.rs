//! What a scan has proven about restarts, on either engine.

use super::fluss::restart::safety::RestartSafety;
use crate::{
    schema::ServerId,
    status::{Reason, StatusMessage},
};

#[derive(Clone, Debug)]
pub enum Safety {
    /// Nothing is proven, for this reason.
    Unknown(StatusMessage),
    Fluss(Box<RestartSafety>),
    /// Every backend is judged alike, since Doris moves replicas between them by itself.
    Doris(Result<(), StatusMessage>),
}

impl Safety {
    /// Returns the status and message of the condition SafeToRestart. A status of `None` is Unknown.
    pub fn condition(&self) -> (Option<bool>, StatusMessage) {
        use Reason::*;
        let proven = "every backend is up, every tablet is healthy and has a replica to spare, and no \
                      job or committed load is open";
        match self {
            Self::Unknown(why) => (None, why.clone()),
            Self::Fluss(safety) => safety.condition(),
            Self::Doris(Ok(())) => (Some(true), ProvenSafe.because(proven)),
            Self::Doris(Err(why)) => {
                let faults = [
                    NotRecovered,
                    Decommissioning,
                    JobRunning,
                    TabletsUnhealthy,
                    LoadsUnpublished,
                    NoSpareReplica,
                ];
                (faults.contains(&why.reason).then_some(false), why.clone())
            }
        }
    }

    pub fn allows_server(&self, server: ServerId) -> bool {
        match self {
            Self::Fluss(safety) => safety.allows_server(server).is_ok(),
            _ => self.condition().0 == Some(true),
        }
    }

    /// Returns the facts about a Fluss cluster. Any others prove nothing about one.
    pub fn on_fluss(self) -> RestartSafety {
        match self {
            Self::Fluss(safety) => *safety,
            other => RestartSafety::unknown(other.condition().1),
        }
    }
}
