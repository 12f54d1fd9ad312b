//! What a repair of a whole cluster may touch, and what it reports.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{mass_repair::Approval, policy::RepairPolicy};
use crate::{
    schema::{AssignmentId, TablePath},
    status::StatusMessage,
};

/// The most tables and partitions that are repaired after one scan, for each kind of fault.
pub const REPAIRS_PER_SCAN: usize = 16;

/// What the Tables already look after, and what may be done about the rest.
pub struct RepairScope<'a> {
    /// The policy for a table that has no Table.
    pub policy: RepairPolicy,
    /// The tables that have a Table, each with the reason why it may not be repaired, if any.
    /// Each Table's own reconcile repairs its leaders and its stuck state.
    pub managed: HashMap<Arc<TablePath>, Option<StatusMessage>>,
    /// The deletions that some ledger holds, each with the words that name it.
    pub in_ledgers: BTreeMap<AssignmentId, String>,
    /// The tables and partitions that may be repaired although `policy` disables repairs.
    pub exempt: BTreeSet<AssignmentId>,
    pub approval: Approval<'a>,
}

impl RepairScope<'_> {
    /// Returns why that table or partition may not be repaired, or `None` if it may.
    pub fn disabled_reason(&self, id: AssignmentId) -> Option<StatusMessage> {
        if self.exempt.contains(&id) { None } else { self.policy.disabled_reason.clone() }
    }
}

/// What one cluster repair found and did.
#[derive(Default)]
pub struct ClusterReport {
    /// How many tables the cluster has.
    pub tables: usize,
    /// The faults that are not being repaired. The path is empty if it is unknown, or if a finding
    /// covers many tables.
    pub findings: Vec<(TablePath, StatusMessage)>,
    /// What was repaired, as messages for Events.
    pub repairs: Vec<StatusMessage>,
    /// The repairs that were not sent because repairs are disabled.
    pub remedies: Vec<Remedy>,
    /// Whether some fault is too recent to be a finding, or is still being repaired.
    pub has_unsettled_faults: bool,
}

/// A repair that would be sent if repairs were not disabled.
pub struct Remedy {
    pub id: AssignmentId,
    pub path: TablePath,
    pub what: String,
}
