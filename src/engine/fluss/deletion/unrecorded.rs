//! Finds the drops that no ledger recorded, and deletes the replicas that they left behind.
//!
//! An id that was seen alive and has gone may only have been lost by ZooKeeper. So its replicas are
//! deleted only if ZooKeeper still holds their assignment, or once a person has approved.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Weak},
};

use futures::future::join_all;
use tokio::time::Instant;

use super::{
    assignments,
    assignments::{Placement, UnlistedAssignment},
    known_ids::KnownIds,
    purge,
    repair::DeletionRepair,
    retries::DeletionRetries,
    rules::CatalogState,
};
use crate::{
    engine::{
        error::{EngineError, Result},
        findings::{REPAIRS_PER_SCAN, Remedy},
        fluss::{
            client::{FlussClient, wire::Peer},
            dialect::release::Release,
            round::{FlussReport, ScanRound},
        },
        mass_repair::{Affected, MassRepairGuard},
        policy::RepairPolicy,
    },
    schema::{
        AssignmentId, Deletion, DeletionState, DeletionTarget, ServerDeletion, ServerId, TableId,
        TablePath,
    },
    status::{Reason, StatusMessage, text},
};

/// The dropped tables and partitions that scans have found.
#[derive(Default)]
pub struct DroppedTables {
    alive: KnownIds,
    dropped: BTreeMap<AssignmentId, DroppedTable>,
    mass_repair: MassRepairGuard,
    /// The drops whose assignments the last scan found, and when each was first found.
    queued: BTreeMap<AssignmentId, Instant>,
    /// The connection to the coordinator on which the remembered ids were last shown to be unused.
    checked_on: Weak<Peer>,
}

struct DroppedTable {
    placement: Placement,
    found_at: Instant,
    /// The coordinator has had its turn for this drop since this time.
    since: Instant,
    stage: Stage,
}

enum Stage {
    /// The drop is new. The coordinator has `repairAfter` to finish it.
    Fresh,
    /// Some server may still have replicas. The ledger has one entry, and is kept only in memory.
    ReplicasRemain(Vec<Deletion>, DeletionRetries),
    /// No server holds a replica. The table is remembered only while ZooKeeper has its assignment.
    Clean,
    /// The table was in an earlier cluster, or its id is another table's now. It is forgotten.
    Obsolete,
}

impl DroppedTables {
    pub async fn repair(
        &mut self,
        deletions: &DeletionRepair,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let gone = self.alive.update(round.snapshot);
        self.dropped.retain(|id, _| !self.alive.has(*id));
        report.safety.unknown = self.discover(deletions, round, gone).await.err();
        if deletions.fluss.servers.release().await.is_ok_and(Release::queues_drops) {
            self.follow_queue(round);
        }

        for (id, dropped) in &mut self.dropped {
            if round.scope.in_ledgers.contains_key(id) || !matches!(dropped.stage, Stage::Fresh) {
                continue;
            }
            if let Err(why) = dropped.examine(deletions, round, *id).await
                && dropped.is_overdue(round)
            {
                report.common.findings.push((dropped.placement.target.path.clone(), why));
            }
        }
        self.start_revived_anew(deletions);
        self.delete_remaining(deletions, round, report).await;
        self.dropped.retain(|id, dropped| match dropped.stage {
            Stage::Fresh | Stage::ReplicasRemain(..) => true,
            Stage::Clean => round.lists(*id),
            Stage::Obsolete => false,
        });
        let reported = self.dropped.iter().filter_map(|(id, it)| it.report(round, *id, report));
        // One restart of the coordinator clears all of these, so they are one finding.
        let unfinished: Vec<&DeletionTarget> = reported.collect();
        if !unfinished.is_empty() {
            let path =
                if let [only] = unfinished[..] { only.path.clone() } else { TablePath::default() };
            report.common.findings.push((path, Reason::DeletionUnfinished.because(format!(
                "the replicas are gone, but the coordinator keeps the assignment of {}, and may count it",
                text::list(unfinished)
            ))));
        }
    }

    /// Treats a drop as new if its id has been alive again meanwhile, so that it gets a new digest.
    fn start_revived_anew(&mut self, deletions: &DeletionRepair) {
        for id in deletions.revivals.take() {
            if let Some(dropped) = self.dropped.get_mut(&id) {
                *dropped = DroppedTable::new(dropped.placement.clone(), Stage::Fresh);
            }
        }
        let has_replicas = |it: &DroppedTable| matches!(it.stage, Stage::ReplicasRemain(..));
        let open = self.dropped.iter().filter(|(_, dropped)| has_replicas(dropped));
        deletions.revivals.watch(open.map(|(id, _)| *id).collect());
    }

    /// Begins the wait again for each drop that stood behind one which the coordinator has just
    /// finished. A drop is late only if the queue stands still.
    fn follow_queue(&mut self, round: &ScanRound<'_>) {
        if round.listing.assignments.is_err() {
            return;
        }
        let finished = self.queued.iter().filter(|(id, _)| !round.lists(**id));
        let earliest = finished.map(|(_, found_at)| *found_at).min();
        self.queued.clear();
        for (id, dropped) in self.dropped.iter_mut().filter(|(id, _)| round.lists(**id)) {
            self.queued.insert(*id, dropped.found_at);
            let interval = round.scope.policy.timing.check_interval;
            // The order of drops that one scan has found is not known.
            if earliest.is_some_and(|earliest| earliest < dropped.found_at + interval) {
                dropped.since = Instant::now();
            }
        }
    }

    /// Returns the tables of the dropped partitions that the coordinator has yet to finish with,
    /// although their servers are up.
    pub fn with_assigned_partitions(&self, round: &ScanRound<'_>) -> BTreeSet<TableId> {
        let placements = self.dropped.iter().filter_map(|(id, DroppedTable { placement, .. })| {
            let is_up = |server: &ServerId| round.cluster.servers.contains_key(server);
            let is_open = matches!(id, AssignmentId::Partition(_)) && round.lists(*id);
            (is_open && placement.replicas.keys().all(is_up)).then_some(placement)
        });
        placements.map(|placement| placement.target.table_id).collect()
    }

    /// Adds what has `gone`, and the assignments that no table explains. Fails if the scan may have
    /// missed a table.
    async fn discover(
        &mut self,
        deletions: &DeletionRepair,
        round: &ScanRound<'_>,
        mut gone: HashMap<AssignmentId, Placement>,
    ) -> Result<(), StatusMessage> {
        let reissued = self.forget_reissued(&deletions.fluss, round).await;
        let unlisted_assignments = self.unlisted_assignments(deletions, round).await;
        let mut unseen = 0;
        for (id, unlisted) in unlisted_assignments.iter().flatten() {
            let remembered = gone.remove(id);
            let (placement, stage) = match (unlisted.clone(), remembered) {
                (UnlistedAssignment::Registered, _) => {
                    unseen += 1;
                    continue;
                }
                (
                    UnlistedAssignment::Dropped(now) | UnlistedAssignment::NeverElected(now),
                    Some(Placement { target, .. }),
                ) => (Placement { target, ..now }, Stage::Fresh),
                (UnlistedAssignment::Dropped(placement), None) => (placement, Stage::Fresh),
                (UnlistedAssignment::NeverElected(placement), None) => (placement, Stage::Clean),
            };
            self.dropped.insert(*id, DroppedTable::new(placement, stage));
        }
        for (id, placement) in gone {
            self.dropped.insert(id, DroppedTable::new(placement, Stage::Fresh));
        }
        reissued.and(unlisted_assignments)?;
        if unseen > 0 {
            let why = "the cluster has a table that this user may not see; grant the user DESCRIBE \
                       and READ on every table";
            return Err(Reason::NotProven.because(why));
        }
        Ok(())
    }

    /// Forgets the drops whose ids are in use again. A ZooKeeper that has been restored gives ids
    /// out a second time, maybe to a table that this user cannot list. The coordinator restarts
    /// for that, so each new connection to it is a reason to look.
    async fn forget_reissued(&mut self, fluss: &FlussClient, round: &ScanRound<'_>) -> Result<()> {
        let connection = Arc::downgrade(&fluss.servers.coordinator().await?);
        if self.checked_on.ptr_eq(&connection) || round.listing.assignments.is_err() {
            return Ok(());
        }
        let ids = Vec::from_iter(self.dropped.keys().copied().filter(|id| round.lists(*id)));
        if !ids.is_empty() {
            let explained = assignments::explain(fluss, &ids).await?;
            self.dropped.retain(|id, _| explained.get(id) != Some(&UnlistedAssignment::Registered));
        }
        self.checked_on = connection;
        Ok(())
    }

    async fn unlisted_assignments(
        &self,
        deletions: &DeletionRepair,
        round: &ScanRound<'_>,
    ) -> Result<BTreeMap<AssignmentId, UnlistedAssignment>> {
        let assignments = round.listing.assignments.as_ref().map_err(EngineError::clone)?;
        let is_unlisted =
            |id: &AssignmentId| !self.alive.has(*id) && !self.dropped.contains_key(id);
        let ids: Vec<AssignmentId> = assignments.iter().copied().filter(is_unlisted).collect();
        if ids.is_empty() {
            Ok(BTreeMap::new())
        } else {
            assignments::explain(&deletions.fluss, &ids).await
        }
    }

    /// Sends StopReplica for the dropped tables whose replicas remain, or reports why it may not.
    async fn delete_remaining(
        &mut self,
        deletions: &DeletionRepair,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let scope = round.scope;
        let disabled_reason = |id: AssignmentId, dropped: &DroppedTable| {
            scope.disabled_reason_of(&dropped.placement.target.path, id)
        };
        let to_delete = self.dropped.iter().filter(|(id, dropped)| {
            matches!(dropped.stage, Stage::ReplicasRemain(..))
                && disabled_reason(**id, dropped).is_none()
        });
        let affected: Vec<_> = to_delete.map(|(id, _)| (*id, 1)).collect();
        let total = affected.len() + self.alive.count();
        let fault = "tables and partitions are dropped but not deleted";
        let too_many =
            self.mass_repair.check(&Affected { affected, total, fault }, round.scope.approval);
        if let Some(too_many) = &too_many {
            report.common.findings.push((TablePath::default(), too_many.clone()));
        }

        let mut budget = REPAIRS_PER_SCAN;
        for (id, dropped) in &mut self.dropped {
            let policy = scope
                .policy
                .with_disabled_reason(disabled_reason(*id, dropped).or(too_many.clone()));
            let Stage::ReplicasRemain(ledger, retries) = &mut dropped.stage else { continue };
            if budget == 0 && policy.disabled_reason.is_none() {
                continue;
            }
            let mut events = deletions
                .advance(round.cluster, ledger, retries, &policy, Arc::new(|| ()))
                .await
                .events;
            if !events.is_empty() {
                budget = budget.saturating_sub(1);
            }
            events.retain(|event| event.reason != Reason::ReplicasDeleted);
            let is_obsolete = events.iter().any(|event| event.reason == Reason::DeletionObsolete);
            report.common.repairs.extend(events);
            // Only a drop that ZooKeeper proves is repaired, and only on a server that answers.
            let is_repairable = round.lists(*id) && round.cluster.repair_disabled_reason.is_none();
            if let Some(why) = policy.disabled_reason.as_ref().filter(|_| is_repairable) {
                let target = &dropped.placement.target;
                let is_only_disabled = |row: &&ServerDeletion| {
                    row.last_error.as_ref().is_some_and(|error| error.ends_with(&why.message))
                };
                for ServerDeletion { server, replicas, .. } in
                    ledger.iter().flat_map(Deletion::unproven).filter(is_only_disabled)
                {
                    let replicas = text::count(*replicas as usize, "replica");
                    let what =
                        format!("StopReplica to server {server}, to delete {replicas} of {target}");
                    report.common.remedies.push(Remedy {
                        id: *id,
                        path: target.path.clone(),
                        what,
                    });
                }
            }
            if is_obsolete {
                dropped.stage = Stage::Obsolete;
            } else if ledger.is_empty() {
                dropped.stage = Stage::Clean;
            }
        }
    }
}

impl DroppedTable {
    fn new(placement: Placement, stage: Stage) -> Self {
        Self { placement, found_at: Instant::now(), since: Instant::now(), stage }
    }

    fn is_overdue(&self, round: &ScanRound<'_>) -> bool {
        self.since.elapsed() >= round.scope.policy.timing.repair_after
    }

    /// Finds out whether replicas remain, and moves to the next stage. Every server is asked, since
    /// a rebalance may have moved the replicas since they were seen.
    async fn examine(
        &mut self,
        deletions: &DeletionRepair,
        round: &ScanRound<'_>,
        id: AssignmentId,
    ) -> Result<(), StatusMessage> {
        if deletions.tracker.was_proven(id) {
            self.stage = Stage::Clean;
            return Ok(());
        }
        let Placement { target, replicas } = &self.placement;
        let catalog_state = purge::catalog_state(&deletions.fluss, target).await?;
        if catalog_state == CatalogState::OtherCluster {
            self.stage = Stage::Obsolete;
            return Ok(());
        } else if catalog_state == CatalogState::Alive {
            return Err(
                Reason::Conflict.because(format!("{target} is in the catalog, but this user cannot list it; grant the user DESCRIBE on it"))
            );
        }
        let servers: BTreeSet<&ServerId> =
            replicas.keys().chain(round.cluster.servers.keys()).collect();
        let ask = |&server: &ServerId| async move {
            (server, deletions.tracker.count(server, target).await)
        };
        // A server that restarted while a table had the name keeps logs on its disk without holding
        // them.
        let may_hide_files = catalog_state == CatalogState::GoneUnderLiveName && round.lists(id);
        let row = |(server, held): (ServerId, Result<u32>)| {
            let assigned = replicas.get(&server).copied();
            let replicas = match held {
                Ok(0) if !may_hide_files => None,
                Ok(0) | Err(_) => assigned,
                Ok(held) => Some(held),
            };
            Some(ServerDeletion {
                server,
                replicas: replicas?,
                state: DeletionState::Offline,
                last_error: None,
                was_away: held.is_err(),
            })
        };
        let answers = join_all(servers.into_iter().map(ask)).await;
        let servers: Vec<ServerDeletion> = answers.into_iter().filter_map(row).collect();
        if servers.is_empty() {
            self.stage = Stage::Clean;
        } else if self.is_overdue(round) {
            let RepairPolicy { clock, timing, .. } = &round.scope.policy;
            // The entry is backdated, because the coordinator has already had its time to finish.
            let since = clock.now().saturating_sub(timing.check_interval).unwrap_or_default();
            let entry = Deletion {
                target: target.clone(),
                since,
                is_sent: false,
                dropped_at: Some(since),
                servers,
            };
            self.stage = Stage::ReplicasRemain(vec![entry], DeletionRetries::default());
        }
        Ok(())
    }

    /// Reports the replicas that remain. Returns the target if only its assignment does.
    fn report(
        &self,
        round: &ScanRound<'_>,
        id: AssignmentId,
        report: &mut FlussReport,
    ) -> Option<&DeletionTarget> {
        let Placement { target, replicas } = &self.placement;
        report.common.has_unsettled_faults |= !self.is_overdue(round);
        let is_retired = |server: &ServerId| round.scope.policy.is_gone(*server, round.cluster);
        match &self.stage {
            Stage::Fresh => {}
            Stage::Obsolete => return None,
            Stage::ReplicasRemain(ledger, _) => {
                for entry in ledger {
                    report_remains(entry, round, report);
                }
            }
            // No coordinator can finish a deletion on a retired server, so that is not reported.
            Stage::Clean if !self.is_overdue(round) || replicas.keys().any(is_retired) => {
                return None;
            }
            Stage::Clean => {
                report.leftovers.insert(id, replicas.keys().copied().collect());
                return Some(target);
            }
        }
        if !round.scope.in_ledgers.contains_key(&id) {
            report.safety.deletions.insert(target.to_string());
        }
        None
    }
}

/// A deletion that waits only for servers that are down is counted with their outages.
fn report_remains(entry: &Deletion, round: &ScanRound<'_>, report: &mut FlussReport) {
    if entry.unproven().any(|row| round.cluster.servers.contains_key(&row.server)) {
        let finding = Reason::ReplicasRemain.because(entry.remains());
        report.common.findings.push((entry.target.path.clone(), finding));
        return;
    }
    for row in entry.unproven() {
        *report.awaited.entry(row.server).or_default() += 1;
    }
}
