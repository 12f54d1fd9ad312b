//! Finds the replicas of live tables on servers that are not assigned to them, and has them deleted.
//!
//! A server lists no replicas, and only says whether it holds those that it is asked about. So each
//! is asked about every bucket once after each rebalance, and about a few tables in turn after that.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use futures::future::join_all;

use super::{removal::Removal, rules::Doubt};
use crate::{
    engine::{
        error::Result,
        findings::{REPAIRS_PER_SCAN, Remedy, RepairScope},
        fluss::{
            client::{
                FlussClient, control,
                control::{Control, LOGS_PER_CALL},
                rebalance::Plan,
                wire::{Peer, messages::MetadataRequest},
            },
            deletion::MovedOff,
            round::{FirstSeen, FlussReport, ScanRound},
        },
        policy::MOST_ATTEMPTS,
    },
    plan::digest::digest,
    schema::{AssignmentId, BucketId, ServerId, TableId},
    status::{Reason, StatusMessage, text},
};

const TABLES_IN_TURN: usize = 100;

#[derive(Default)]
pub struct Strays {
    servers: BTreeMap<ServerId, Holder>,
    since: FirstSeen<(TableId, ServerId, BucketId)>,
    /// How many StopReplica requests each server has answered about each table.
    attempts: BTreeMap<(TableId, ServerId), u32>,
    /// The place among the tables at which the next turn begins.
    place: usize,
}

/// What is known of one server that is up.
#[derive(Default)]
struct Holder {
    strays: BTreeSet<BucketId>,
    /// The rebalance after whose end the server was asked about every bucket.
    asked_after: Option<String>,
    /// The rebalance whose old logs the server has opened, and the socket that was open then.
    opened: Option<(String, Weak<Peer>)>,
}

impl Strays {
    pub async fn repair(
        &mut self,
        fluss: &FlussClient,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let Ok(plan) = &round.listing.plan else { return };
        if round.cluster.repair_disabled_reason.is_some() {
            return;
        }
        self.find(fluss, plan.as_ref(), round, report).await;
        let holders = self.servers.iter().filter(|(_, holder)| !holder.strays.is_empty());
        report.safety.with_strays = holders.map(|(server, _)| *server).collect();
        let strays = self.servers.iter().flat_map(|(server, holder)| {
            holder.strays.iter().map(|bucket| (bucket.table, *server, *bucket))
        });
        let mut overdue = BTreeMap::<TableId, BTreeMap<ServerId, Vec<BucketId>>>::new();
        for (table, server, bucket) in self.since.overdue(strays, round, report) {
            overdue.entry(table).or_default().entry(server).or_default().push(bucket);
        }
        self.attempts.retain(|(table, server), _| {
            overdue.get(table).is_some_and(|servers| servers.contains_key(server))
        });

        let repairs_before = report.common.repairs.len();
        for (path, seen) in round.snapshot.seen() {
            for (server, buckets) in overdue.remove(&seen.id).unwrap_or_default() {
                if report.common.repairs.len() >= repairs_before + REPAIRS_PER_SCAN {
                    report.common.has_unsettled_faults = true;
                    return;
                }
                let removal = Removal { fluss, path, seen, server, buckets };
                let Err(why) = self.remove(&removal, plan.as_ref(), round, report).await else {
                    continue;
                };
                if matches!(why.reason, Reason::TableBusy | Reason::EngineUnreachable) {
                    report.common.has_unsettled_faults = true;
                } else {
                    let finding = Reason::ReplicasRemain.because(format!(
                        "server {server} holds replicas that a move has left behind; {why}"
                    ));
                    report.common.findings.push((path.clone(), finding));
                }
            }
        }
    }

    async fn find(
        &mut self,
        fluss: &FlussClient,
        plan: Option<&Plan>,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        self.servers.retain(|server, _| round.cluster.servers.contains_key(server));
        for server in round.cluster.servers.keys() {
            self.servers.entry(*server).or_default();
        }
        let place = if self.place < round.listing.tables.len() { self.place } else { 0 };
        self.place = place + TABLES_IN_TURN;
        let ask = async |(server, holder): (&ServerId, &mut Holder)| {
            holder.ask(fluss, *server, plan, place, round).await.ok()?;
            Some((*server, holder.strays.len()))
        };
        let answers = join_all(self.servers.iter_mut().map(ask)).await;
        report.moves.strays = answers.into_iter().flatten().collect();
    }

    /// The error says why the replicas stay.
    async fn remove(
        &mut self,
        removal: &Removal<'_>,
        plan: Option<&Plan>,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) -> Result<(), StatusMessage> {
        let Removal { path, seen, server, buckets, .. } = removal;
        let is_running = plan.is_some_and(|plan| plan.is_running);
        let of_table =
            |count: usize, noun: &str| format!("{} of table {path}", text::count(count, noun));
        if let Some(why) = round.scope.disabled_reason_in_move(path, seen.id) {
            let replicas = of_table(buckets.len(), "moved replica");
            let what = format!("StopReplica to server {server}, to delete {replicas}");
            let remedy = Remedy { id: AssignmentId::Table(seen.id), path: (*path).clone(), what };
            report.common.remedies.extend((!is_running).then_some(remedy));
            return Err(why);
        }
        let attempts = self.attempts.entry((seen.id, *server)).or_default();
        if *attempts >= MOST_ATTEMPTS {
            return Err(Reason::RepairFailed.because(format!(
                "it was sent {MOST_ATTEMPTS} requests without effect, and is sent no more; read its log"
            )));
        }
        let deposed = removal.depose().await?;
        if deposed > 0 {
            *attempts += 1;
            report.common.repairs.push(Reason::LeaderResent.because(format!(
                "re-sent NotifyLeaderAndIsr to server {server}, which still led {} after a move",
                of_table(deposed, "bucket")
            )));
        }
        if is_running {
            return Ok(());
        }
        let approval = round.scope.approval;
        let plan = plan.map(|plan| plan.id.as_str());
        let asked = digest(&format!("strays {} {server} {}", seen.id, plan.unwrap_or_default()));
        let removed = removal.delete(plan, approval.given == Some(&asked)).await?;
        *attempts += u32::from(removed.is_sent);
        report.common.has_unsettled_faults |= removed.is_sent;
        if removed.count > 0 {
            report.common.repairs.push(Reason::StopReplicaResent.because(format!(
                "re-sent StopReplica to server {server} for {}",
                of_table(removed.count, "moved replica")
            )));
        }
        let why = match removed.doubt {
            None => return Ok(()),
            Some(Doubt::NotInSync) => {
                "they are deleted once the assigned replicas are proven to be in sync".into()
            }
            Some(Doubt::Ahead) => format!(
                "one is ahead of its leader, so it may have the only copy of some rows; to delete \
                 it for good, {}{asked}",
                approval.how
            ),
        };
        Err(Reason::NotProven.because(why))
    }
}

/// Counts the replicas that the latest plan takes off each server of the cluster. A server that is
/// down counts only while something shows that it is to come back, and so not after it was drained.
pub fn moved_off(round: &ScanRound<'_>) -> MovedOff {
    let mut counts = MovedOff::new();
    let Ok(Some(plan)) = &round.listing.plan else { return counts };
    let buckets = round.snapshot.seen().flat_map(|(_, status)| &status.buckets);
    let assigned = LazyCell::new(|| BTreeSet::from_iter(buckets.flat_map(|it| it.replicas.keys())));
    let RepairScope { policy, moving_since, .. } = round.scope;
    let is_member = |server: &&ServerId| {
        let is_draining = moving_since.is_some() && policy.draining.contains(*server);
        !policy.is_gone(**server, round.cluster)
            && (round.cluster.servers.contains_key(*server)
                || plan.is_running
                || is_draining
                || assigned.contains(server))
    };
    for planned in &plan.moves {
        for server in planned.from.difference(&planned.to).filter(is_member) {
            *counts.entry(planned.bucket.into()).or_default().entry(*server).or_default() += 1;
        }
    }
    counts
}

impl Holder {
    /// Brings `strays` up to date. `place` is where this scan's turn begins among the tables.
    async fn ask(
        &mut self,
        fluss: &FlussClient,
        server: ServerId,
        plan: Option<&Plan>,
        place: usize,
        round: &ScanRound<'_>,
    ) -> Result<()> {
        let is_draining = round.scope.policy.draining.contains(&server);
        if plan.is_none() && !is_draining {
            self.strays.clear();
            return Ok(());
        }
        let ended = plan.filter(|plan| !plan.is_running);
        let has_opened = match ended {
            Some(plan) => self.open_old_logs(fluss, server, plan, round).await?,
            None => false,
        };
        let ended = ended.map(|plan| plan.id.clone());
        let is_full = is_draining || has_opened || (ended.is_some() && self.asked_after != ended);
        if is_full {
            self.asked_after = None;
        }
        let suspects = BTreeSet::from_iter(self.strays.iter().map(|bucket| bucket.table));
        let tables = round.snapshot.seen().enumerate().filter(|(index, (_, status))| {
            is_full
                || (place..place + TABLES_IN_TURN).contains(index)
                || suspects.contains(&status.id)
        });
        let buckets = tables.flat_map(|(_, (_, status))| &status.buckets);
        let unassigned = buckets.filter(|bucket| !bucket.replicas.contains_key(&server));
        let unassigned = Vec::from_iter(unassigned.map(|bucket| bucket.id));
        self.strays = control::held_by(fluss, server, &unassigned).await?;
        if round.snapshot.statuses.iter().any(Result::is_err) {
            self.asked_after = None;
        } else if is_full {
            self.asked_after = ended;
        }
        Ok(())
    }

    /// Makes the server open the logs that Tablekeeper's own rebalance has moved off it, if it may
    /// have restarted since that began. It then has them on its disk without holding them. Returns
    /// whether it was asked to.
    async fn open_old_logs(
        &mut self,
        fluss: &FlussClient,
        server: ServerId,
        plan: &Plan,
        round: &ScanRound<'_>,
    ) -> Result<bool> {
        let Some(since) = round.scope.moving_since else { return Ok(false) };
        let socket = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
        // A server without replicas gets no probe, so only a call shows that the socket is still open.
        socket.call(&MetadataRequest::default()).await?;
        let is_done =
            |(id, on): &(String, Weak<Peer>)| *id == plan.id && on.ptr_eq(&Arc::downgrade(&socket));
        if socket.opened_at.elapsed() > round.scope.policy.clock.elapsed_since(since)
            || self.opened.as_ref().is_some_and(is_done)
        {
            return Ok(false);
        }
        let moved = plan.moves.iter().filter(|it| it.from.contains(&server));
        let moved = BTreeSet::from_iter(moved.map(|it| it.bucket));
        let mut logs = Vec::new();
        for (path, status) in round.snapshot.seen() {
            if round.scope.disabled_reason_in_move(path, status.id).is_none() {
                let left = status.buckets.iter().filter(|bucket| {
                    moved.contains(&bucket.id) && !bucket.replicas.contains_key(&server)
                });
                logs.extend(left.map(|bucket| (status.wire_path(path, bucket.id), bucket.id)));
            }
        }
        let control = Control::open(&fluss.servers, server).await?;
        for chunk in logs.chunks(LOGS_PER_CALL) {
            let held = control.held(&Vec::from_iter(chunk.iter().map(|(_, id)| *id))).await?;
            let closed = chunk.iter().filter(|(_, id)| !held.contains_key(id));
            control.attach(Vec::from_iter(closed.cloned())).await?;
        }
        if round.snapshot.statuses.iter().all(Result::is_ok) {
            self.opened = Some((plan.id.clone(), Arc::downgrade(&socket)));
        }
        Ok(!logs.is_empty())
    }
}
