//! What a repair of a whole cluster may touch, and what it reports.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{mass_repair::Approval, policy::RepairPolicy};
use crate::{
    schema::{AssignmentId, ServerId, TableId, TablePath},
    status::{Reason, StatusMessage},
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
    /// The tables whose Table only observes them, or has noticed a loss. No repair adds to these.
    pub untouchable: HashSet<Arc<TablePath>>,
    /// The deletions that some ledger holds, each with the words that name it.
    pub in_ledgers: BTreeMap<AssignmentId, String>,
    /// The tables and partitions that may be repaired although `policy` disables repairs.
    pub exempt: BTreeSet<AssignmentId>,
    pub approval: Approval<'a>,
    /// When Tablekeeper started the rebalance that it has yet to see through, if repairs are on.
    pub moving_since: Option<Timestamp>,
}

impl RepairScope<'_> {
    /// Returns why that table or partition may not be repaired, or `None` if it may.
    pub fn disabled_reason(&self, id: AssignmentId) -> Option<StatusMessage> {
        if self.exempt.contains(&id) { None } else { self.policy.disabled_reason.clone() }
    }

    /// Does what [`Self::disabled_reason`] does, for a table that may have a Table.
    pub fn disabled_reason_of(&self, path: &TablePath, id: AssignmentId) -> Option<StatusMessage> {
        self.managed.get(path).cloned().unwrap_or_else(|| self.disabled_reason(id))
    }

    /// Does what [`Self::disabled_reason_of`] does, for a repair that a move can need. Whoever asks
    /// for a rebalance asks for these too, since it moves the tables without a Table as well.
    pub fn disabled_reason_in_move(&self, path: &TablePath, id: TableId) -> Option<StatusMessage> {
        if self.moving_since.is_some() && !self.managed.contains_key(path) {
            return None;
        }
        self.disabled_reason_of(path, AssignmentId::Table(id))
    }

    /// Returns why no partition may be added to that table, or `None` if one may.
    pub fn obstacle_to_adding(&self, path: &TablePath, id: AssignmentId) -> Option<StatusMessage> {
        let why = "its Table only observes it, or has noticed a loss";
        let untouchable =
            self.untouchable.contains(path).then(|| Reason::RepairDisabled.because(why));
        self.disabled_reason_of(path, id).or(untouchable)
    }
}

/// What one cluster repair found and did.
#[derive(Default)]
pub struct ClusterReport {
    /// How many tables the cluster has.
    pub tables: usize,
    /// The faults that are not being repaired. The path is empty if it is unknown, or if a finding
    /// covers many tables. Equal messages about several tables are shown as one finding, so a
    /// message names its table only if the cause is that table's own.
    pub findings: Vec<(TablePath, StatusMessage)>,
    /// The servers that are down. The symptoms that they explain are not among `findings`.
    pub outages: Vec<Outage>,
    /// The tables that take no writes until a person acts. Their Tables stall with these messages.
    pub stalled: Vec<(TablePath, StatusMessage)>,
    /// The losses of rows that this scan is the first to show. No later scan repeats them.
    pub losses: Vec<StatusMessage>,
    /// What was repaired, as messages for Events.
    pub repairs: Vec<StatusMessage>,
    /// The repairs that were not sent because repairs are disabled.
    pub remedies: Vec<Remedy>,
    /// Whether some fault is too recent to be a finding, or is still being repaired.
    pub has_unsettled_faults: bool,
}

/// A server that is down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outage {
    pub server: ServerId,
    /// The words that name the server, such as "server 2".
    pub name: String,
    /// When the server went down, if the scans have shown that.
    pub since: Option<Timestamp>,
    /// How many tables have a replica on the server.
    pub tables: usize,
    /// What else follows from the outage, and what a person can do.
    pub advice: String,
}

/// A repair that will be sent once repairs are enabled.
pub struct Remedy {
    pub id: AssignmentId,
    pub path: TablePath,
    pub what: String,
}
