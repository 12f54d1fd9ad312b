//! Replica deletion for drops that no ledger recorded.
//!
//! An id that was seen alive and has gone is only looked into, since ZooKeeper may have lost it. Its
//! replicas are deleted if ZooKeeper still holds their assignment, or once a person has approved.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::join_all;
use tokio::time::Instant;

use super::{REPAIRS_PER_ROUND, Remedy, Report, Round};
use crate::{
    decide::{
        brake::{Brake, Extent},
        roll::Roll,
    },
    driver::Result,
    model::{
        AssignmentId, Deletion, DeletionState, Fate, Note, Placement, Reason, ServerDeletion,
        ServerId, Stray, TablePath, text,
    },
    repair::{
        Rules,
        deletion::{self, Pacing},
    },
};

#[derive(Default)]
pub struct Graves {
    alive: Roll,
    graves: BTreeMap<AssignmentId, Grave>,
    brake: Brake,
}

struct Grave {
    placement: Placement,
    since: Instant,
    stage: Stage,
}

enum Stage {
    /// The coordinator has `repairAfter` to finish.
    Fresh,
    /// A ledger of one entry.
    Littered(Vec<Deletion>, Pacing),
    /// No server holds it, and it is kept only while its assignment is.
    Clean,
}

impl Graves {
    pub async fn tend(&mut self, round: &Round<'_>, report: &mut Report) {
        let gone = self.alive.call(round.overview);
        self.graves.retain(|id, _| !self.alive.has(*id));
        report.safety.unknown = self.dig(round, gone).await.err();

        let unowed = self.graves.iter_mut().filter(|(id, _)| !round.orders.owed.contains_key(id));
        for (id, grave) in unowed.filter(|(_, grave)| matches!(grave.stage, Stage::Fresh)) {
            if let Err(why) = grave.examine(round, *id).await
                && grave.is_overdue(round)
            {
                report.findings.push((grave.placement.target.path.clone(), why));
            }
        }
        self.mend(round, report).await;
        self.graves.retain(|id, grave| !matches!(grave.stage, Stage::Clean) || round.lists(*id));
        self.graves.iter().for_each(|(id, grave)| grave.report(round, *id, report));
    }

    /// Adds what has `gone`, and the assignments that no table explains. Fails if some table may
    /// have escaped the sweep.
    async fn dig(
        &mut self,
        round: &Round<'_>,
        mut gone: HashMap<AssignmentId, Placement>,
    ) -> Result<()> {
        let strays = self.strays(round).await;
        let mut unseen = 0;
        for (id, stray) in strays.iter().flatten() {
            let (remembered, since) = (gone.remove(id), Instant::now());
            let (placement, stage) = match (stray.clone(), remembered) {
                (Stray::Registered, _) => {
                    unseen += 1;
                    continue;
                }
                (Stray::Dead(now) | Stray::Unborn(now), Some(Placement { target, .. })) => {
                    (Placement { target, ..now }, Stage::Fresh)
                }
                (Stray::Dead(placement), None) => (placement, Stage::Fresh),
                (Stray::Unborn(placement), None) => (placement, Stage::Clean),
            };
            self.graves.insert(*id, Grave { placement, since, stage });
        }
        for (id, placement) in gone {
            self.graves.insert(id, Grave { placement, since: Instant::now(), stage: Stage::Fresh });
        }
        strays?;
        if unseen > 0 {
            let why =
                "ZooKeeper has a table or partition that the coordinator does not show this user";
            return Err(Reason::NotProven.because(why));
        }
        Ok(())
    }

    async fn strays(&self, round: &Round<'_>) -> Result<BTreeMap<AssignmentId, Stray>> {
        let assignments = round.inventory.assignments.as_ref().map_err(Note::clone)?;
        let is_stray = |id: &AssignmentId| !self.alive.has(*id) && !self.graves.contains_key(id);
        let ids: Vec<AssignmentId> = assignments.iter().copied().filter(is_stray).collect();
        if ids.is_empty() { Ok(BTreeMap::new()) } else { round.replicas.explain(&ids).await }
    }

    async fn mend(&mut self, round: &Round<'_>, report: &mut Report) {
        let orders = round.orders;
        let ban = |id: AssignmentId, grave: &Grave| {
            orders.kept.get(&grave.placement.target.path).cloned().unwrap_or_else(|| orders.ban(id))
        };
        let littered = self.graves.iter().filter(|(id, grave)| {
            matches!(grave.stage, Stage::Littered(..)) && ban(**id, grave).is_none()
        });
        let affected: Vec<_> = littered.map(|(id, _)| (*id, 1)).collect();
        let (total, fault) = (
            affected.len() + self.alive.count(),
            "tables and partitions are dropped but not deleted",
        );
        let stop = self.brake.check(&Extent { affected, total, fault }, round.orders.approval);
        report.findings.extend(stop.clone().map(|stop| (TablePath::default(), stop)));

        let (mut budget, mut obsolete) = (REPAIRS_PER_ROUND, Vec::new());
        for (id, grave) in &mut self.graves {
            let rules = orders.rules_with(ban(*id, grave).or(stop.clone()));
            let Stage::Littered(ledger, pacing) = &mut grave.stage else { continue };
            if budget == 0 && rules.ban.is_none() {
                continue;
            }
            let driver = &*round.observer.driver;
            let mut notes =
                deletion::advance(driver, round.cluster, ledger, pacing, &rules).await.notes;
            budget = budget.saturating_sub(usize::from(!notes.is_empty()));
            notes.retain(|note| note.reason != Reason::ReplicasDeleted);
            if notes.iter().any(|note| note.reason == Reason::DeletionObsolete) {
                obsolete.push(*id);
            }
            report.repairs.extend(notes);
            let rows = ledger.iter().flat_map(Deletion::unproven).filter(|_| rules.ban.is_some());
            report.remedies.extend(rows.map(|ServerDeletion { server, replicas, .. }| {
                let (target, replicas) =
                    (&grave.placement.target, text::count(*replicas as usize, "replica"));
                let what =
                    format!("StopReplica to server {server}, to delete {replicas} of {target}");
                Remedy { id: *id, path: target.path.clone(), what }
            }));
            if ledger.is_empty() {
                grave.stage = Stage::Clean;
            }
        }
        self.graves.retain(|id, _| !obsolete.contains(id));
    }
}

impl Round<'_> {
    fn lists(&self, id: AssignmentId) -> bool {
        self.inventory.assignments.as_ref().is_ok_and(|assignments| assignments.contains(&id))
    }
}

impl Grave {
    fn is_overdue(&self, round: &Round<'_>) -> bool {
        self.since.elapsed() >= round.orders.rules.timing.repair_after
    }

    /// Asks every server, since a rebalance may have moved the replicas since they were seen.
    async fn examine(&mut self, round: &Round<'_>, id: AssignmentId) -> Result<()> {
        let Placement { target, replicas } = &self.placement;
        let fate = round.replicas.fate(target).await?;
        if matches!(fate, Fate::Alive | Fate::OtherLife) {
            return Err(
                Reason::Conflict.because(format!("{target} is in the catalog, but not listed"))
            );
        }
        let servers: BTreeSet<&ServerId> =
            replicas.keys().chain(round.cluster.servers.keys()).collect();
        let ask =
            |&server: &ServerId| async move { (server, round.replicas.held(server, target).await) };
        // A server that restarted under a live name keeps logs that it does not hold.
        let may_hide_files = fate == Fate::GoneUnderLiveName && round.lists(id);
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
            let Rules { ambient, timing, .. } = &round.orders.rules;
            // The coordinator has had its time.
            let since = ambient.now().saturating_sub(timing.check_interval).unwrap_or_default();
            let (target, dropped_at) = (target.clone(), Some(since));
            let entry = Deletion { target, since, is_sent: false, dropped_at, servers };
            self.stage = Stage::Littered(vec![entry], Pacing::default());
        }
        Ok(())
    }

    fn report(&self, round: &Round<'_>, id: AssignmentId, report: &mut Report) {
        let Placement { target, replicas } = &self.placement;
        report.is_in_doubt |= !self.is_overdue(round);
        let mut found = |note: Note| report.findings.push((target.path.clone(), note));
        let retired =
            replicas.keys().filter(|server| round.orders.rules.is_gone(**server, round.cluster));
        match &self.stage {
            Stage::Fresh => {}
            Stage::Littered(ledger, _) => ledger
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
        if !round.orders.owed.contains_key(&id) {
            report.safety.deletions.insert(target.to_string());
        }
    }
}
