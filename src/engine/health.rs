//! The health of one table's replicas, in the form in which its status shows it.

use crate::{
    api::{BucketCount, Leader, PendingLeader},
    status::{Outcome, Reason, StatusMessage},
};

/// The health of one table's buckets, which on Doris are its tablets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub buckets: BucketCount,
    /// The servers with the number of buckets that each leads, or `None` on an engine without
    /// leaders.
    pub leaders: Option<Vec<Leader>>,
    /// The first few buckets that have no proven leader.
    pub pending: Vec<PendingLeader>,
    /// The outcome is `Ready` if every bucket can take writes.
    pub outcome: Outcome,
    /// Whether every replica is in sync, and why. The flag is `None` if that cannot be read.
    pub in_sync: (Option<bool>, StatusMessage),
    /// The first fault of each kind that has outlasted `repairAfter` and is not being repaired.
    pub findings: Vec<StatusMessage>,
    /// Whether some ISRs are short, and each of them was found to need only a server's restart.
    pub awaits_restart: bool,
}

impl Health {
    /// Whether every bucket has a proven leader, and why. A table may have those and take no writes.
    pub fn leaders_active(&self) -> (Option<bool>, StatusMessage) {
        match self.outcome.message() {
            why if why.reason == Reason::TooFewInSync => (Some(true), Self::all_led()),
            why => (Some(matches!(self.outcome, Outcome::Ready(_))), why.clone()),
        }
    }

    pub fn all_led() -> StatusMessage {
        Reason::Serving.because("every bucket has a proven leader")
    }
}
