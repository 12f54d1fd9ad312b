//! Finds and repairs the faults that no Table looks after, from one scan of a whole Fluss cluster.
//!
//! Nothing here needs to be stored. After a restart of the operator, the next scan finds the same
//! faults.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::future::join_all;

use super::{
    client::FlussClient,
    deletion::{DeletionRepair, unrecorded::DroppedTables},
    leaders::{LeaderRepair, unowned::UnownedLeaders},
    restart::{recovery, safety::RestartSafety},
    round::{FlussReport, ScanRound},
    snapshot::ClusterSnapshot,
};
use crate::{
    schema::{AssignmentId, ServerId, TablePath},
    status::Reason,
};

/// What the cluster repair remembers from one scan to the next.
#[derive(Default)]
pub struct ClusterRepair {
    dropped_tables: DroppedTables,
    unowned_leaders: UnownedLeaders,
}

/// What one scan shows about restarting a server or the coordinator.
pub struct RestartFacts {
    pub safety: RestartSafety,
    /// What only a restart of the coordinator clears, with the servers that must be up for it.
    pub leftovers: BTreeMap<AssignmentId, BTreeSet<ServerId>>,
    pub snapshot: ClusterSnapshot,
}

impl ClusterRepair {
    pub async fn run(
        &mut self,
        leaders: &LeaderRepair,
        deletions: &DeletionRepair,
        round: &ScanRound<'_>,
        awaiting_restart: HashSet<TablePath>,
    ) -> FlussReport {
        let mut report = FlussReport { awaiting_restart, ..FlussReport::default() };
        report.common.tables = round.listing.tables.len();
        self.dropped_tables.repair(deletions, round, &mut report).await;
        self.unowned_leaders.repair(leaders, round, &mut report).await;
        report.safety.has_resent =
            leaders.has_resent_within(round.scope.policy.timing.repair_after);
        judge_safety(&deletions.fluss, round, &mut report).await;
        report
    }
}

/// Adds to the report everything in this scan that stands in the way of a restart.
async fn judge_safety(fluss: &FlussClient, round: &ScanRound<'_>, report: &mut FlussReport) {
    let FlussReport { safety, awaiting_restart, .. } = report;
    safety.deletions.extend(round.scope.in_ledgers.values().cloned());
    for (path, status) in round.snapshot.tables() {
        match status {
            Ok(status) => safety.add(path, status, awaiting_restart.contains(path)),
            Err(why) => {
                let why = Reason::NotProven.because(format!("cannot see table {path}: {why}"));
                safety.unknown.get_or_insert(why);
            }
        }
    }
    // A server logs an error for each replica that it lacks, so servers are asked only when
    // nothing else stands in the way of a restart.
    let servers = round.cluster.servers.keys();
    if servers.clone().any(|server| safety.allows_server(*server).is_ok()) {
        let in_sync = &round.snapshot.in_sync_buckets();
        let if_not_recovered = |&server: &ServerId| async move {
            let buckets = in_sync.get(&server).map_or(&[][..], Vec::as_slice);
            let has_recovered = recovery::has_recovered(fluss, server, buckets).await;
            (!has_recovered.unwrap_or(false)).then_some(server)
        };
        safety.absent.extend(join_all(servers.map(if_not_recovered)).await.into_iter().flatten());
    }
}
