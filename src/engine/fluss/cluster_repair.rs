//! Finds and repairs the faults that no Table looks after, from one scan of a whole Fluss cluster.
//!
//! Nothing here is stored. After a restart of the operator, the next scans find the same faults,
//! except for a loss of rows in between.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    mem,
    sync::LazyLock,
};

use futures::future::join_all;

use super::{
    checks::{
        balance::Balance, disks::Disks, elections::Elections, empty_returns::EmptyReturns,
        half_created::HalfCreated, lost_rows::LostRows, outages::Outages,
        partitions::MissingPartitions, tiering::Tiering,
    },
    client::{FlussClient, Leadership},
    deletion::{DeletionRepair, unrecorded::DroppedTables},
    dialect::release::Release,
    leaders::{LeaderRepair, unowned::UnownedLeaders},
    moves::{stalls::Stalls, strays, strays::Strays},
    restart::{recovery, safety::RestartSafety},
    round::{FlussReport, MoveFacts, ScanRound},
    snapshot::ClusterSnapshot,
};
use crate::{
    engine::error::Result,
    schema::{AssignmentId, ServerId, TablePath},
    status::Reason,
};

/// What the cluster repair remembers from one scan to the next.
#[derive(Default)]
pub struct ClusterRepair {
    dropped_tables: DroppedTables,
    half_created: HalfCreated,
    disks: Disks,
    elections: Elections,
    unowned_leaders: UnownedLeaders,
    stalls: Stalls,
    strays: Strays,
    balance: Balance,
    outages: Outages,
    partitions: MissingPartitions,
    lost_rows: LostRows,
    empty_returns: EmptyReturns,
    tiering: Tiering,
}

/// What one scan shows about restarting a server or the coordinator, and about moving replicas.
pub struct ScanFacts {
    pub safety: RestartSafety,
    /// What only a restart of the coordinator clears, with the servers that must be up for it.
    pub leftovers: BTreeMap<AssignmentId, BTreeSet<ServerId>>,
    pub moves: MoveFacts,
    pub snapshot: ClusterSnapshot,
}

impl ClusterRepair {
    pub async fn run(
        &mut self,
        leaders: &LeaderRepair,
        deletions: &DeletionRepair,
        round: &ScanRound<'_>,
        awaiting_restart: HashSet<TablePath>,
    ) -> Result<FlussReport> {
        let fluss = &*deletions.fluss;
        let mut report = FlussReport { awaiting_restart, ..FlussReport::default() };
        report.common.tables = round.listing.tables.len();
        self.dropped_tables.repair(deletions, round, &mut report).await;
        // Causes come before their symptoms, which then get no finding of their own.
        self.disks.check(fluss, round, &mut report).await;
        let causes = async {
            self.half_created.check(fluss, round, &mut report).await?;
            let dropped = self.dropped_tables.with_assigned_partitions(round);
            self.elections.check(fluss, dropped, round, &mut report).await?;
            self.partitions.repair(fluss, round, &mut report).await
        };
        if let Err(error) = causes.await {
            // The Events of the repairs that were made must not be lost with the report.
            if report.common.repairs.is_empty() {
                return Err(error);
            }
            report.safety.unknown = Some(error.into());
        }
        self.unowned_leaders.repair(leaders, round, &mut report).await;
        self.stalls.repair(fluss, round, &mut report).await;
        self.strays.repair(fluss, round, &mut report).await;
        if round.listing.plan.is_ok() {
            *deletions.moved_off.lock() = strays::moved_off(round);
        }
        self.outages.check(round, &mut report);
        let log_ends = mem::take(&mut *fluss.log_ends.lock());
        self.lost_rows.check(fluss, &log_ends, round, &mut report).await;
        self.empty_returns.check(fluss, round, &mut report).await;
        self.tiering.check(fluss, round, &mut report).await;

        let repair_after = round.scope.policy.timing.repair_after;
        report.safety.resent_within =
            leaders.has_resent_within(repair_after).then_some(repair_after);
        judge_safety(fluss, round, &mut report).await;
        self.balance.check(round, &mut report);
        Ok(report)
    }
}

/// Adds to the report everything in this scan that stands in the way of a restart.
async fn judge_safety(fluss: &FlussClient, round: &ScanRound<'_>, report: &mut FlussReport) {
    let FlussReport { safety, awaiting_restart, .. } = report;
    safety.deletions.extend(round.scope.in_ledgers.values().cloned());
    for (path, status) in round.snapshot.tables() {
        match status {
            Ok(status) => {
                safety.add(path, status, awaiting_restart.contains(path));
                safety.add_exposure(path, status, round.scope.policy.allows_downtime(path));
            }
            Err(why) => {
                let why = Reason::NotProven.because(format!("cannot see table {path}: {why}"));
                safety.unknown.get_or_insert(why);
            }
        }
    }
    let is_gone = |server: &ServerId| round.scope.policy.is_gone(*server, round.cluster);
    safety.retired = safety.absent.iter().copied().filter(is_gone).collect();
    safety.is_rebalancing = round.listing.running_plan().is_some();
    safety.rebalance_unknown =
        round.listing.plan.as_ref().err().map(|why| {
            format!("the coordinator does not tell whether a rebalance is running: {why}")
        });
    safety.is_ahead_of_coordinator = is_ahead_of_coordinator(fluss, round).await;
    // A server logs an error for each replica that it lacks, so servers are asked only when
    // nothing else stands in the way of a restart. One that leads a bucket has shown that it has it.
    let servers = round.cluster.servers.keys();
    if safety.allows_moves().is_ok() || servers.clone().any(|it| safety.allows_server(*it).is_ok())
    {
        let follows = |answer: Option<&Leadership>| answer != Some(&Leadership::Leads);
        let in_sync = &LazyLock::new(|| round.snapshot.in_sync_buckets(follows));
        let if_not_recovered = |&server: &ServerId| async move {
            let buckets = || in_sync.get(&server).map_or(&[][..], Vec::as_slice);
            let has_recovered = recovery::has_recovered(fluss, server, buckets).await;
            (!has_recovered.unwrap_or(false)).then_some(server)
        };
        safety.absent.extend(join_all(servers.map(if_not_recovered)).await.into_iter().flatten());
    }
}

/// Whether a tablet server runs Fluss 1.0 under a coordinator of 0.9.
async fn is_ahead_of_coordinator(fluss: &FlussClient, round: &ScanRound<'_>) -> bool {
    let servers = &fluss.servers;
    if !matches!(servers.release().await, Ok(Release::V0_9)) {
        return false;
    }
    let is_ahead = async |server: &ServerId| {
        let socket = servers.probe_socket(&*servers.tablet(*server).ok()?).await.ok()?;
        Some(socket.capabilities.release > Release::V0_9)
    };
    join_all(round.cluster.servers.keys().map(is_ahead)).await.contains(&Some(true))
}
