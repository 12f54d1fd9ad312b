//! Replica deletion for drops that no ledger recorded.
//!
//! An id that was seen alive and has gone is only looked into, since ZooKeeper may have lost it. Its
//! replicas are deleted if ZooKeeper still holds their assignment, or once a person has approved.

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
    /// The coordinator has `repairAfter` to finish.
    Fresh,
    /// A ledger of one entry.
    ReplicasRemain(Vec<Deletion>, DeletionRetries),
    /// No server holds it, and it is kept only while its assignment is.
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

        let unowed =
            self.dropped.iter_mut().filter(|(id, _)| !round.scope.in_ledgers.contains_key(id));
        for (id, dropped) in unowed.filter(|(_, dropped)| matches!(dropped.stage, Stage::Fresh)) {
            if let Err(why) = dropped.examine(deletions, round, *id).await
                && dropped.is_overdue(round)
            {
                report.common.findings.push((dropped.placement.target.path.clone(), why));
            }
        }
        self.mend(deletions, round, report).await;
        self.dropped
            .retain(|id, dropped| !matches!(dropped.stage, Stage::Clean) || round.lists(*id));
        self.dropped.iter().for_each(|(id, dropped)| dropped.report(round, *id, report));
    }

    /// Adds what has `gone`, and the assignments that no table explains. Fails if some table may
    /// have escaped the sweep.
    async fn discover(
        &mut self,
        deletions: &DeletionRepair,
        round: &ScanRound<'_>,
        mut gone: HashMap<AssignmentId, Placement>,
    ) -> Result<(), StatusMessage> {
        let unlisted_assignments = self.unlisted_assignments(deletions, round).await;
        let mut unseen = 0;
        for (id, unlisted) in unlisted_assignments.iter().flatten() {
            let (remembered, since) = (gone.remove(id), Instant::now());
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
        let is_stray = |id: &AssignmentId| !self.alive.has(*id) && !self.dropped.contains_key(id);
        let ids: Vec<AssignmentId> = assignments.iter().copied().filter(is_stray).collect();
        if ids.is_empty() {
            Ok(BTreeMap::new())
        } else {
            assignments::explain(&deletions.fluss, &ids).await
        }
    }

    async fn mend(
        &mut self,
        deletions: &DeletionRepair,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let scope = round.scope;
        let disabled_reason = |id: AssignmentId, dropped: &DroppedTable| {
            scope
                .managed
                .get(&dropped.placement.target.path)
                .cloned()
                .unwrap_or_else(|| scope.disabled_reason(id))
        };
        let littered = self.dropped.iter().filter(|(id, dropped)| {
            matches!(dropped.stage, Stage::ReplicasRemain(..))
                && disabled_reason(**id, dropped).is_none()
        });
        let affected: Vec<_> = littered.map(|(id, _)| (*id, 1)).collect();
        let (total, fault) = (
            affected.len() + self.alive.count(),
            "tables and partitions are dropped but not deleted",
        );
        let stop =
            self.mass_repair.check(&Affected { affected, total, fault }, round.scope.approval);
        report.common.findings.extend(stop.clone().map(|stop| (TablePath::default(), stop)));

        let (mut budget, mut obsolete) = (REPAIRS_PER_SCAN, Vec::new());
        for (id, dropped) in &mut self.dropped {
            let policy =
                scope.policy.with_disabled_reason(disabled_reason(*id, dropped).or(stop.clone()));
            let Stage::ReplicasRemain(ledger, retries) = &mut dropped.stage else { continue };
            if budget == 0 && policy.disabled_reason.is_none() {
                continue;
            }
            let mut notes = deletions
                .advance(round.cluster, ledger, retries, &policy, Arc::new(|| ()))
                .await
                .events;
            budget = budget.saturating_sub(usize::from(!notes.is_empty()));
            notes.retain(|note| note.reason != Reason::ReplicasDeleted);
            if notes.iter().any(|note| note.reason == Reason::DeletionObsolete) {
                obsolete.push(*id);
            }
            report.common.repairs.extend(notes);
            let rows = ledger
                .iter()
                .flat_map(Deletion::unproven)
                .filter(|_| policy.disabled_reason.is_some());
            report.common.remedies.extend(rows.map(
                |ServerDeletion { server, replicas, .. }| {
                    let (target, replicas) =
                        (&dropped.placement.target, text::count(*replicas as usize, "replica"));
                    let what =
                        format!("StopReplica to server {server}, to delete {replicas} of {target}");
                    Remedy { id: *id, path: target.path.clone(), what }
                },
            ));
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

    /// Asks every server, since a rebalance may have moved the replicas since they were seen.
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
        if matches!(catalog_state, CatalogState::Alive | CatalogState::OtherLife) {
            return Err(
                Reason::Conflict.because(format!("{target} is in the catalog, but not listed"))
            );
        }
        let servers: BTreeSet<&ServerId> =
            replicas.keys().chain(round.cluster.servers.keys()).collect();
        let ask = |&server: &ServerId| async move {
            (server, deletions.tracker.count(server, target).await)
        };
        // A server that restarted under a live name keeps logs that it does not hold.
        let may_hide_files = catalog_state == CatalogState::GoneUnderLiveName && round.lists(id);
        let row = |(server, held): (ServerId, Result<u32>)| {
            let assigned = replicas.get(&server).copied();
            let replicas = match held {
                Ok(0) if !may_hide_files => None,
                Ok(0) | Err(_) => assigned,
                Ok(held) => Some(held),
            };
            let (state, was_away) = (DeletionState::Offline, held.is_err());
            Some(ServerDeletion { server, replicas: replicas?, state, last_error: None, was_away })
        };
        let answers = join_all(servers.into_iter().map(ask)).await;
        let servers: Vec<ServerDeletion> = answers.into_iter().filter_map(row).collect();
        if servers.is_empty() {
            self.stage = Stage::Clean;
        } else if self.is_overdue(round) {
            let RepairPolicy { clock, timing, .. } = &round.scope.policy;
            // The coordinator has had its time.
            let since = clock.now().saturating_sub(timing.check_interval).unwrap_or_default();
            let (target, dropped_at) = (target.clone(), Some(since));
            let entry = Deletion { target, since, is_sent: false, dropped_at, servers };
            self.stage = Stage::ReplicasRemain(vec![entry], DeletionRetries::default());
        }
        Ok(())
    }

    fn report(&self, round: &ScanRound<'_>, id: AssignmentId, report: &mut FlussReport) {
        let Placement { target, replicas } = &self.placement;
        report.common.is_in_doubt |= !self.is_overdue(round);
        let mut found =
            |note: StatusMessage| report.common.findings.push((target.path.clone(), note));
        let retired =
            replicas.keys().filter(|server| round.scope.policy.is_gone(**server, round.cluster));
        match &self.stage {
            Stage::Fresh => {}
            Stage::ReplicasRemain(ledger, _) => ledger
                .iter()
                .for_each(|entry| found(Reason::ReplicasRemain.because(entry.remains()))),
            // No coordinator can finish a deletion without one of its servers.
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
