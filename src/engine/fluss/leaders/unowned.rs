//! Repairs the leaders of tables that have no Table, by the same rules as for those that have one.

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;

use super::{
    health,
    repair::LeaderRepair,
    rules::needs_person,
    tracker,
    tracker::{LeaderFault, LeaderTracker},
};
use crate::{
    engine::{
        findings::{REPAIRS_PER_SCAN, Remedy},
        fluss::{
            client::{Bucket, Leadership, ReplicaStatus},
            round::{FlussReport, ScanRound},
        },
        mass_repair::{Affected, MassRepairGuard},
        policy::RepairPolicy,
    },
    schema::{AssignmentId, ServerId, TablePath},
    status::{Outcome, Reason, StatusMessage, text},
};

/// The unhealthy tables without a Table that scans have found.
#[derive(Default)]
pub struct UnownedLeaders {
    unhealthy: HashMap<TablePath, UnhealthyTable>,
    mass_repair: MassRepairGuard,
}

struct UnhealthyTable {
    since: Instant,
    tracker: LeaderTracker,
}

impl UnownedLeaders {
    pub async fn repair(
        &mut self,
        leaders: &LeaderRepair,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) {
        let scope = round.scope;
        let too_many = self.mass_repair.check(&self.affected(round), scope.approval);
        if let Some(too_many) = &too_many {
            report.common.findings.push((TablePath::default(), too_many.clone()));
        }

        let mut before = std::mem::take(&mut self.unhealthy);
        let mut budget = REPAIRS_PER_SCAN;
        for (path, status) in round.snapshot.tables() {
            let is_healthy = status.as_deref().is_ok_and(|seen| has_no_fault(seen, |_| false));
            let is_anothers =
                || scope.managed.contains_key(path) || report.explained.contains(path);
            if (is_healthy && !before.contains_key(path)) || is_anothers() {
                continue;
            }
            let mut table = before.remove(path).unwrap_or(UnhealthyTable {
                since: Instant::now(),
                tracker: LeaderTracker::default(),
            });
            let findings_before = report.common.findings.len();
            let trouble = match status {
                Ok(seen) => {
                    let disabled_reason =
                        scope.disabled_reason_in_move(path, seen.id).or(too_many.clone());
                    let policy = scope.policy.with_disabled_reason(disabled_reason);
                    let status = ReplicaStatus::clone(seen);
                    table.repair(leaders, path, status, &policy, &mut budget, report).await
                }
                Err(why) => Err(why.clone().into()),
            };
            if table.since.elapsed() >= scope.policy.timing.repair_after {
                report.common.findings.extend(trouble.err().map(|why| (path.clone(), why)));
            }
            if !is_healthy || !table.tracker.is_empty() {
                let is_outage = status.as_deref().is_ok_and(is_outage);
                report.common.has_unsettled_faults |=
                    report.common.findings.len() == findings_before && !is_outage;
                self.unhealthy.insert(path.clone(), table);
            }
        }
    }

    /// Measures the fault for the guard against mass repairs. It counts buckets, since one lost
    /// NotifyLeaderAndIsr can cover every table, but only one server's part of each.
    fn affected(&self, round: &ScanRound<'_>) -> Affected {
        let repair_after = round.scope.policy.timing.repair_after;
        let is_overdue = |path| {
            self.unhealthy.get(path).is_some_and(|table| table.since.elapsed() >= repair_after)
        };
        let is_idle = |bucket: &&Bucket| {
            matches!(
                tracker::leader(bucket),
                Err(LeaderFault::NotLeading(_) | LeaderFault::SecondLeader(_))
            )
        };
        let may_repair = |path: &TablePath, seen: &ReplicaStatus| {
            round.scope.disabled_reason_in_move(path, seen.id).is_none()
        };
        let overdue = round
            .snapshot
            .seen()
            .filter(|(path, seen)| is_overdue(*path) && may_repair(path, seen));
        let idle = overdue.map(|(_, seen)| {
            (AssignmentId::Table(seen.id), seen.buckets.iter().filter(is_idle).count())
        });
        Affected {
            affected: idle.filter(|(_, count)| *count > 0).collect(),
            total: round.snapshot.seen().map(|(_, seen)| seen.buckets.len()).sum(),
            fault: "buckets have a leader that does not lead",
        }
    }
}

impl UnhealthyTable {
    /// Repairs the table and adds it to the report. The error is a fault that no re-send can cure,
    /// such as a leader that refuses to answer.
    async fn repair(
        &mut self,
        leaders: &LeaderRepair,
        path: &TablePath,
        mut status: ReplicaStatus,
        policy: &RepairPolicy,
        budget: &mut usize,
        report: &mut FlussReport,
    ) -> Result<(), StatusMessage> {
        let mut never_activated = false;
        let health = if *budget == 0 {
            self.tracker.observe(&status.buckets, Instant::now());
            health::of_buckets(&status, &self.tracker, false, policy.timing.repair_after)
        } else {
            let repaired = leaders.repair(path, &mut status, &mut self.tracker, policy).await?;
            *budget -= usize::from(repaired.has_asked_servers);
            never_activated = repaired.never_activated;
            let resent = repaired.resent.map(|it| it.reason.because(format!("table {path}: {it}")));
            report.common.repairs.extend(resent);
            repaired.health
        };
        if never_activated {
            let servers = status.buckets.iter().flat_map(|bucket| bucket.replicas.keys().copied());
            report.leftovers.insert(AssignmentId::Table(status.id), servers.collect());
        }
        if health.awaits_restart {
            report.awaiting_restart.insert(path.clone());
        }
        let would_send_to = |why: &StatusMessage| {
            Vec::from_iter(status.buckets.iter().flat_map(|it| self.tracker.would_send_to(it, why)))
        };
        let servers: BTreeSet<ServerId> =
            policy.disabled_reason.iter().flat_map(would_send_to).collect();
        if !servers.is_empty() {
            report.common.remedies.push(Remedy {
                id: AssignmentId::Table(status.id),
                path: path.clone(),
                what: format!(
                    "NotifyLeaderAndIsr for table {path}, to {}",
                    text::named("server", servers)
                ),
            });
        }
        // A table that is being repaired stays in doubt until a scan shows it to be healthy.
        report.common.has_unsettled_faults |= policy.disabled_reason.is_none()
            && !health.findings.iter().any(needs_person)
            && !self.tracker.is_empty()
            && !is_outage(&status)
            && !never_activated;
        let is_explained = !health.findings.is_empty();
        report.common.findings.extend(health.findings.into_iter().map(|it| (path.clone(), it)));
        match health.outcome {
            Outcome::Waiting(why)
                if !is_explained && why.reason == Reason::LeaderSilent && !is_outage(&status) =>
            {
                Err(why)
            }
            _ => Ok(()),
        }
    }
}

/// Whether the table has faults, and servers that are down explain them all.
fn is_outage(status: &ReplicaStatus) -> bool {
    !status.silences.is_empty() && has_no_fault(status, |server| status.is_down(server))
}

/// Whether every bucket has a proven leader and a full ISR, but for the servers that are excused.
fn has_no_fault(status: &ReplicaStatus, is_excused: impl Fn(ServerId) -> bool) -> bool {
    let is_healthy = |bucket: &Bucket| match tracker::leader(bucket) {
        Ok(_) => bucket.out_of_sync().all(&is_excused),
        Err(LeaderFault::Silent(server)) => is_excused(server),
        Err(LeaderFault::Offline) => {
            bucket.in_sync().next().is_none()
                && bucket.servers_that(Leadership::Silent).any(&is_excused)
        }
        Err(_) => false,
    };
    !status.is_unnoticed && status.buckets.iter().all(is_healthy)
}
