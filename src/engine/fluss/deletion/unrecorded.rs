//! Finds the drops that no ledger recorded, and deletes the replicas that they left behind.
//!
//! An id that was seen alive and has gone may only have been lost by ZooKeeper. So its replicas are
//! deleted only if ZooKeeper still holds their assignment, or once a person has approved.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures::future::join_all;
use tokio::time::Instant;

use super::{
    assignments,
    assignments::{Placement, UnlistedAssignment},
    known_ids::KnownIds,
    purge,
    repair::{DeletionRepair, DeletionRetries},
    rules::CatalogState,
};
use crate::{
    engine::{
        error::{EngineError, Result},
        findings::{REPAIRS_PER_SCAN, Remedy},
        fluss::round::{FlussReport, ScanRound},
        mass_repair::{Affected, MassRepairGuard},
        policy::RepairPolicy,
    },
    schema::{AssignmentId, Deletion, DeletionState, ServerDeletion, ServerId, TablePath},
    status::{Reason, StatusMessage, text},
};

/// The dropped tables and partitions that scans have found.
#[derive(Default)]
pub struct DroppedTables {
    alive: KnownIds,
    dropped: BTreeMap<AssignmentId, DroppedTable>,
    mass_repair: MassRepairGuard,
}

struct DroppedTable {
    placement: Placement,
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
        self.delete_remaining(deletions, round, report).await;
        self.dropped
            .retain(|id, dropped| !matches!(dropped.stage, Stage::Clean) || round.lists(*id));
        for (id, dropped) in &self.dropped {
            dropped.report(round, *id, report);
        }
    }

    /// Adds what has `gone`, and the assignments that no table explains. Fails if the scan may have
    /// missed a table.
    async fn discover(
        &mut self,
        deletions: &DeletionRepair,
        round: &ScanRound<'_>,
        mut gone: HashMap<AssignmentId, Placement>,
    ) -> Result<(), StatusMessage> {
        let unlisted_assignments = self.unlisted_assignments(deletions, round).await;
        let mut unseen = 0;
        for (id, unlisted) in unlisted_assignments.iter().flatten() {
            let remembered = gone.remove(id);
            let since = Instant::now();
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
            self.dropped.insert(*id, DroppedTable { placement, since, stage });
        }
        for (id, placement) in gone {
            self.dropped
                .insert(id, DroppedTable { placement, since: Instant::now(), stage: Stage::Fresh });
        }
        unlisted_assignments?;
        if unseen > 0 {
            let why =
                "ZooKeeper has a table or partition that the coordinator does not show this user";
            return Err(Reason::NotProven.because(why));
        }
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
        // A table that has a Table follows that Table's policy.
        let disabled_reason = |id: AssignmentId, dropped: &DroppedTable| {
            scope
                .managed
                .get(&dropped.placement.target.path)
                .cloned()
                .unwrap_or_else(|| scope.disabled_reason(id))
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
        let mut obsolete = Vec::new();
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
            if events.iter().any(|event| event.reason == Reason::DeletionObsolete) {
                obsolete.push(*id);
            }
            report.common.repairs.extend(events);
            if policy.disabled_reason.is_some() {
                let target = &dropped.placement.target;
                for ServerDeletion { server, replicas, .. } in
                    ledger.iter().flat_map(Deletion::unproven)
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
            if ledger.is_empty() {
                dropped.stage = Stage::Clean;
            }
        }
        self.dropped.retain(|id, _| !obsolete.contains(id));
    }
}

impl DroppedTable {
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
        if matches!(catalog_state, CatalogState::Alive | CatalogState::OtherCluster) {
            return Err(
                Reason::Conflict.because(format!("{target} is in the catalog, but not listed"))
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

    fn report(&self, round: &ScanRound<'_>, id: AssignmentId, report: &mut FlussReport) {
        let Placement { target, replicas } = &self.placement;
        report.common.has_unsettled_faults |= !self.is_overdue(round);
        let mut found =
            |finding: StatusMessage| report.common.findings.push((target.path.clone(), finding));
        let retired =
            replicas.keys().filter(|server| round.scope.policy.is_gone(**server, round.cluster));
        match &self.stage {
            Stage::Fresh => {}
            Stage::ReplicasRemain(ledger, _) => {
                for entry in ledger {
                    found(Reason::ReplicasRemain.because(entry.remains()));
                }
            }
            // No coordinator can finish a deletion on a retired server, so that is not reported.
            Stage::Clean if !self.is_overdue(round) || retired.count() > 0 => return,
            Stage::Clean => {
                let servers = text::named("server", replicas.keys());
                found(Reason::DeletionUnfinished.because(format!(
                    "the coordinator keeps the assignment of {target} to {servers}, and may count it"
                )));
                report.leftovers.insert(id, replicas.keys().copied().collect());
                return;
            }
        }
        if !round.scope.in_ledgers.contains_key(&id) {
            report.safety.deletions.insert(target.to_string());
        }
    }
}
