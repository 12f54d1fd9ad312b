//! What the parts of one repair of a whole Fluss cluster are given, and what they report.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    restart::safety::RestartSafety,
    snapshot::{ClusterSnapshot, Listing},
};
use crate::{
    engine::{
        catalog::Cluster,
        findings::{ClusterReport, RepairScope},
    },
    schema::{AssignmentId, ServerId, TablePath},
};

/// What each part of one cluster repair is given.
pub struct ScanRound<'a> {
    pub cluster: &'a Cluster,
    pub snapshot: &'a ClusterSnapshot,
    pub listing: &'a Listing,
    pub scope: &'a RepairScope<'a>,
}

/// What the parts of one cluster repair add their results to.
#[derive(Default)]
pub struct FlussReport {
    pub common: ClusterReport,
    pub safety: RestartSafety,
    /// What only a restart of the coordinator clears, with the servers that must be up for it.
    pub leftovers: BTreeMap<AssignmentId, BTreeSet<ServerId>>,
    /// The tables whose short ISRs only a restart of a server will refill.
    pub awaiting_restart: HashSet<TablePath>,
}

impl ScanRound<'_> {
    /// Whether ZooKeeper still holds that assignment.
    pub fn lists(&self, id: AssignmentId) -> bool {
        self.listing.assignments.as_ref().is_ok_and(|assignments| assignments.contains(&id))
    }
}
