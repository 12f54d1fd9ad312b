//! What the parts of one repair of a whole Fluss cluster are given, and what they report.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tokio::time::Instant;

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
    /// The tables whose faults a finding of the whole cluster explains, so that they get no other.
    pub explained: HashSet<TablePath>,
    /// How many dropped tables and partitions wait for each server that is down.
    pub awaited: BTreeMap<ServerId, usize>,
    pub moves: MoveFacts,
}

/// What a scan shows about moves, beyond its snapshot.
#[derive(Clone, Debug, Default)]
pub struct MoveFacts {
    /// How many replicas each server holds that are not assigned to it. A server that has not
    /// answered has no entry.
    pub strays: BTreeMap<ServerId, usize>,
    /// Whether the running rebalance waits for a bucket that has been dropped.
    pub awaits_dropped_bucket: bool,
    /// Whether a new replica has copied nothing for `repairAfter`.
    pub has_idle_copy: bool,
    /// Whether the coordinator has given up the move of such a replica, and gone on to the next.
    pub has_passed_idle_copy: bool,
}

/// Remembers since when each of some faults has lasted without a break.
pub struct FirstSeen<K>(BTreeMap<K, Instant>);

impl<K> Default for FirstSeen<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> FirstSeen<K> {
    /// Takes in the faults of one scan, and returns those that have lasted `repairAfter`. A younger
    /// one is noted in the report as unsettled.
    pub fn overdue(
        &mut self,
        faults: impl IntoIterator<Item = K>,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) -> BTreeSet<K> {
        let with_time = |fault: K| {
            let since = self.0.get(&fault).copied().unwrap_or_else(Instant::now);
            (fault, since)
        };
        self.0 = faults.into_iter().map(with_time).collect();
        let overdue = self
            .0
            .iter()
            .filter(|(_, since)| since.elapsed() >= round.scope.policy.timing.repair_after);
        let overdue: BTreeSet<K> = overdue.map(|(fault, _)| fault.clone()).collect();
        report.common.has_unsettled_faults |= overdue.len() < self.0.len();
        overdue
    }
}

impl ScanRound<'_> {
    /// Whether ZooKeeper still holds that assignment.
    pub fn lists(&self, id: AssignmentId) -> bool {
        self.listing.assignments.as_ref().is_ok_and(|assignments| assignments.contains(&id))
    }
}
