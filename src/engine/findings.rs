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

/// The most tables and partitions that are mended after one scan, for each kind of fault.
pub const REPAIRS_PER_SCAN: usize = 16;

/// What the Tables already look after, and what may be done about the rest.
pub struct RepairScope<'a> {
    /// The policy for a table that has no Table.
    pub policy: RepairPolicy,
    /// The tables that have a Table, each with the reason why it may not be repaired, if any.
    /// Their Tables mend their leaders and states.
    pub managed: HashMap<Arc<TablePath>, Option<StatusMessage>>,
    /// The deletions that some ledger holds, each with the words that name it.
    pub in_ledgers: BTreeMap<AssignmentId, String>,
    /// What may be mended although `policy` disables repairs.
    pub exempt: BTreeSet<AssignmentId>,
    pub approval: Approval<'a>,
}

impl RepairScope<'_> {
    /// Why that table or partition may not be mended, if that is so.
    pub fn disabled_reason(&self, id: AssignmentId) -> Option<StatusMessage> {
        if self.exempt.contains(&id) { None } else { self.policy.disabled_reason.clone() }
    }
}

#[derive(Default)]
pub struct ClusterReport {
    /// How many tables the cluster has.
    pub tables: usize,
    /// The faults that are not being mended. The path is empty if it is unknown, or if a finding
    /// covers many tables.
    pub findings: Vec<(TablePath, StatusMessage)>,
    /// What was mended, for Events.
    pub repairs: Vec<StatusMessage>,
    pub remedies: Vec<Remedy>,
    /// Whether something is wrong that is too young to be a finding, or is still being mended.
    pub is_in_doubt: bool,
}

/// A repair that would be sent if repairs were not disabled.
pub struct Remedy {
    pub id: AssignmentId,
    pub path: TablePath,
    pub what: String,
}
