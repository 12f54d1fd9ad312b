//! Leader activation for tables that have no Table, by the same rules.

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
            client::{Bucket, ReplicaStatus},
            round::{FlussReport, ScanRound},
        },
        mass_repair::{Affected, MassRepairGuard},
        policy::RepairPolicy,
    },
    schema::{AssignmentId, ServerId, TablePath},
    status::{Outcome, Reason, StatusMessage, text},
};

#[derive(Default)]
pub struct UnownedLeaders {
    unwell: HashMap<TablePath, Unwell>,
    mass_repair: MassRepairGuard,
}

struct Unwell {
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
        let stop = self.mass_repair.check(&self.extent(round), scope.approval);
        report.common.findings.extend(stop.clone().map(|stop| (TablePath::default(), stop)));

        let (mut before, mut budget) = (std::mem::take(&mut self.unwell), REPAIRS_PER_SCAN);
        for (path, replica_status) in round.snapshot.tables() {
            let is_well =
                replica_status.as_ref().is_ok_and(|seen| seen.buckets.iter().all(is_well));
            if (is_well && !before.contains_key(path)) || round.scope.managed.contains_key(path) {
                continue;
            }
            let mut table = before
                .remove(path)
                .unwrap_or(Unwell { since: Instant::now(), tracker: LeaderTracker::default() });
            let findings_before = report.common.findings.len();
            let trouble = match replica_status {
                Ok(seen) => {
                    let policy = scope.policy.with_disabled_reason(
                        scope.disabled_reason(AssignmentId::Table(seen.id)).or(stop.clone()),
                    );
                    table
                        .repair(
                            leaders,
                            path,
                            ReplicaStatus::clone(seen),
                            &policy,
                            &mut budget,
                            report,
                        )
                        .await
                }
                Err(why) => Err(why.clone().into()),
            };
            if table.since.elapsed() >= scope.policy.timing.repair_after {
                report.common.findings.extend(trouble.err().map(|why| (path.clone(), why)));
            }
            if !is_well || !table.tracker.is_empty() {
                report.common.is_in_doubt |= report.common.findings.len() == findings_before;
                self.unwell.insert(path.clone(), table);
            }
        }
    }

    /// In buckets, since one lost notice can cover every table but only one server's part of each.
    fn extent(&self, round: &ScanRound<'_>) -> Affected {
        let repair_after = round.scope.policy.timing.repair_after;
        let is_overdue =
            |path| self.unwell.get(path).is_some_and(|table| table.since.elapsed() >= repair_after);
        let is_idle = |bucket: &&Bucket| {
            matches!(
                tracker::leader(bucket),
                Err(LeaderFault::NotLeading(_) | LeaderFault::SecondLeader(_))
            )
        };
        let may_mend = |seen: &ReplicaStatus| {
            round.scope.disabled_reason(AssignmentId::Table(seen.id)).is_none()
        };
        let overdue =
            round.snapshot.seen().filter(|(path, seen)| is_overdue(*path) && may_mend(seen));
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

impl Unwell {
    /// Fails with a fault that is beyond any re-send, such as a server that is down.
    async fn repair(
        &mut self,
        leaders: &LeaderRepair,
        path: &TablePath,
        mut replica_status: ReplicaStatus,
        policy: &RepairPolicy,
        budget: &mut usize,
        report: &mut FlussReport,
    ) -> Result<(), StatusMessage> {
        let mut never_activated = false;
        let health = if *budget == 0 {
            self.tracker.observe(&replica_status.buckets, Instant::now());
            health::of_buckets(&replica_status, &self.tracker, false)
        } else {
            let repaired =
                leaders.repair(path, &mut replica_status, &mut self.tracker, policy).await?;
            *budget -= usize::from(repaired.has_asked_servers);
            never_activated = repaired.never_activated;
            let resent = repaired.resent.map(|it| it.reason.because(format!("table {path}: {it}")));
            report.common.repairs.extend(resent);
            repaired.health
        };
        if never_activated {
            let servers =
                replica_status.buckets.iter().flat_map(|bucket| bucket.replicas.keys().copied());
            report.leftovers.insert(AssignmentId::Table(replica_status.id), servers.collect());
        }
        if health.awaits_restart {
            report.awaiting_restart.insert(path.clone());
        }
        let banned = replica_status.buckets.iter().filter(|it| {
            policy.disabled_reason.is_some()
                && self.tracker.note(it.id) == policy.disabled_reason.as_ref()
        });
        let servers: BTreeSet<ServerId> =
            banned.flat_map(|it| it.replicas.keys().copied()).collect();
        report.common.remedies.extend((!servers.is_empty()).then(|| Remedy {
            id: AssignmentId::Table(replica_status.id),
            path: path.clone(),
            what: format!(
                "NotifyLeaderAndIsr for table {path}, to whichever of {} missed it",
                text::named("server", servers)
            ),
        }));
        // What is being mended is known only once a sweep shows it well.
        report.common.is_in_doubt |= policy.disabled_reason.is_none()
            && !health.findings.iter().any(needs_person)
            && !self.tracker.is_empty()
            && !never_activated;
        let is_explained = !health.findings.is_empty();
        report.common.findings.extend(health.findings.into_iter().map(|note| (path.clone(), note)));
        match health.outcome {
            Outcome::Waiting(why)
                if !is_explained
                    && matches!(why.reason, Reason::NoLeader | Reason::LeaderSilent) =>
            {
                Err(why)
            }
            _ => Ok(()),
        }
    }
}

fn is_well(bucket: &Bucket) -> bool {
    tracker::leader(bucket).is_ok() && bucket.out_of_sync().next().is_none()
}
