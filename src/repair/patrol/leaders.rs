//! Leader activation for tables that have no Table, by the same rules.

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;

use super::{REPAIRS_PER_ROUND, Remedy, Report, Round};
use crate::{
    api::Verdict,
    decide::{
        activation::{self as marks, Doubt, Marks},
        brake::{Brake, Extent},
        health,
        resend::needs_person,
    },
    model::{AssignmentId, Bucket, Note, Reason, ServerId, Sighting, TablePath, text},
    repair::{Rules, activation},
};

#[derive(Default)]
pub struct Leaders {
    unwell: HashMap<TablePath, Unwell>,
    brake: Brake,
}

struct Unwell {
    since: Instant,
    marks: Marks,
}

impl Leaders {
    pub async fn tend(&mut self, round: &Round<'_>, report: &mut Report) {
        let orders = round.orders;
        let stop = self.brake.check(&self.extent(round), orders.approval);
        report.findings.extend(stop.clone().map(|stop| (TablePath::default(), stop)));

        let (mut before, mut budget) = (std::mem::take(&mut self.unwell), REPAIRS_PER_ROUND);
        for (path, sighting) in round.overview.tables() {
            let is_well = sighting.as_ref().is_ok_and(|seen| seen.buckets.iter().all(is_well));
            if (is_well && !before.contains_key(path)) || round.orders.kept.contains_key(path) {
                continue;
            }
            let mut table = before
                .remove(path)
                .unwrap_or(Unwell { since: Instant::now(), marks: Marks::default() });
            let findings_before = report.findings.len();
            let trouble = match sighting {
                Ok(seen) => {
                    let rules = orders
                        .rules_with(orders.ban(AssignmentId::Table(seen.id)).or(stop.clone()));
                    table
                        .tend(round, path, Sighting::clone(seen), &rules, &mut budget, report)
                        .await
                }
                Err(why) => Err(why.clone()),
            };
            if table.since.elapsed() >= orders.rules.timing.repair_after {
                report.findings.extend(trouble.err().map(|why| (path.clone(), why)));
            }
            if !is_well || !table.marks.is_empty() {
                report.is_in_doubt |= report.findings.len() == findings_before;
                self.unwell.insert(path.clone(), table);
            }
        }
    }

    /// In buckets, since one lost notice can cover every table but only one server's part of each.
    fn extent(&self, round: &Round<'_>) -> Extent {
        let repair_after = round.orders.rules.timing.repair_after;
        let is_overdue =
            |path| self.unwell.get(path).is_some_and(|table| table.since.elapsed() >= repair_after);
        let is_idle = |bucket: &&Bucket| {
            matches!(marks::leader(bucket), Err(Doubt::NotLeading(_) | Doubt::SecondLeader(_)))
        };
        let may_mend = |seen: &Sighting| round.orders.ban(AssignmentId::Table(seen.id)).is_none();
        let overdue =
            round.overview.seen().filter(|(path, seen)| is_overdue(*path) && may_mend(seen));
        let idle = overdue.map(|(_, seen)| {
            (AssignmentId::Table(seen.id), seen.buckets.iter().filter(is_idle).count())
        });
        Extent {
            affected: idle.filter(|(_, count)| *count > 0).collect(),
            total: round.overview.seen().map(|(_, seen)| seen.buckets.len()).sum(),
            fault: "buckets have a leader that does not lead",
        }
    }
}

impl Unwell {
    /// Fails with a fault that is beyond any re-send, such as a server that is down.
    async fn tend(
        &mut self,
        round: &Round<'_>,
        path: &TablePath,
        mut sighting: Sighting,
        rules: &Rules,
        budget: &mut usize,
        report: &mut Report,
    ) -> Result<(), Note> {
        let mut never_activated = false;
        if *budget == 0 {
            self.marks.observe(&sighting.buckets, Instant::now());
        } else {
            let healing =
                activation::heal(round.observer, path, &mut sighting, &mut self.marks, rules)
                    .await?;
            *budget -= usize::from(healing.has_looked);
            never_activated = healing.never_activated;
            let resent = healing.resent.map(|it| it.reason.because(format!("table {path}: {it}")));
            report.repairs.extend(resent);
        }
        if never_activated {
            let servers =
                sighting.buckets.iter().flat_map(|bucket| bucket.replicas.keys().copied());
            report.leftovers.insert(AssignmentId::Table(sighting.id), servers.collect());
        }
        let health = health::of_buckets(&sighting, &self.marks, never_activated);
        if health.awaits_restart {
            report.awaiting_restart.insert(path.clone());
        }
        let banned = sighting
            .buckets
            .iter()
            .filter(|it| rules.ban.is_some() && self.marks.note(it.id) == rules.ban.as_ref());
        let servers: BTreeSet<ServerId> =
            banned.flat_map(|it| it.replicas.keys().copied()).collect();
        report.remedies.extend((!servers.is_empty()).then(|| Remedy {
            id: AssignmentId::Table(sighting.id),
            path: path.clone(),
            what: format!(
                "NotifyLeaderAndIsr for table {path}, to whichever of {} missed it",
                text::named("server", servers)
            ),
        }));
        // What is being mended is known only once a sweep shows it well.
        report.is_in_doubt |= rules.ban.is_none()
            && !health.findings.iter().any(needs_person)
            && !self.marks.is_empty()
            && !never_activated;
        let is_explained = !health.findings.is_empty();
        report.findings.extend(health.findings.into_iter().map(|note| (path.clone(), note)));
        match health.verdict {
            Verdict::Waiting(why)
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
    marks::leader(bucket).is_ok() && bucket.out_of_sync().next().is_none()
}
