//! The health of one table's replicas, in the form in which its status shows it.

use crate::{
    api::{BucketCount, Leader, PendingLeader},
    status::{Outcome, StatusMessage},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub buckets: BucketCount,
    /// `None` on an engine without leaders.
    pub leaders: Option<Vec<Leader>>,
    pub pending: Vec<PendingLeader>,
    /// Ready if every bucket has a proven leader.
    pub outcome: Outcome,
    /// Whether every ISR is full; `None` if that cannot be read.
    pub in_sync: (Option<bool>, StatusMessage),
    /// The first fault of each kind that has outlasted `repairAfter` and is not being mended.
    pub findings: Vec<StatusMessage>,
    /// Some ISRs are short, and each was examined and found to need only its server's restart.
    pub awaits_restart: bool,
}
