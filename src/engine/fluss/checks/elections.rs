//! Finds out whether the coordinator has stopped electing leaders.
//!
//! No call asks that, so there are two signs. A bucket may wait for an election that could be held.
//! Or a table that the coordinator never noticed may have a partition, which stops every later
//! election before any bucket shows it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    engine::{
        error::Result,
        fluss::{
            client::{Bucket, FlussClient, Leadership, ReplicaStatus},
            round::{FirstSeen, FlussReport, ScanRound},
        },
    },
    schema::{AssignmentId, BucketId, TableId, TablePath},
    status::{Reason, StatusMessage, text},
};

#[derive(Default)]
pub struct Elections {
    unelected: FirstSeen<BucketId>,
    missed: FirstSeen<TableId>,
}

impl Elections {
    /// `dropped` has the tables of the dropped partitions that still have an assignment. The
    /// coordinator does not recover when the table that stopped it is dropped.
    pub async fn check(
        &mut self,
        fluss: &FlussClient,
        dropped: BTreeSet<TableId>,
        round: &ScanRound<'_>,
        report: &mut FlussReport,
    ) -> Result<()> {
        let mut missed = BTreeMap::<TableId, Option<&TablePath>>::new();
        let mut waiting = BTreeMap::<BucketId, &TablePath>::new();
        for (path, status) in round.snapshot.seen() {
            if status.is_unnoticed && !status.partitions.is_empty() {
                missed.insert(status.id, Some(path));
            }
            // A server with a full disk refuses to lead, and no restart of the coordinator cures that.
            if !report.safety.full_disks.is_empty() && report.explained.contains(path) {
                continue;
            }
            let due = status.buckets.iter().filter(|bucket| is_due(bucket, status, round));
            waiting.extend(due.map(|bucket| (bucket.id, path)));
        }
        for id in fluss.noticed.unnoticed(&fluss.servers, dropped).await? {
            missed.entry(id).or_default();
        }
        // A restart is unsafe from the first sign, but a finding waits in case the sign is passing.
        report.safety.elections = (!missed.is_empty()).then(|| after_missed_table(&missed));

        let is_stopped = !self.missed.overdue(missed.keys().copied(), round, report).is_empty();
        let overdue = self.unelected.overdue(waiting.keys().copied(), round, report);
        // A table that was only missed has a finding of its own.
        let unnoticed =
            fluss.noticed.unnoticed(&fluss.servers, overdue.iter().map(|id| id.table)).await?;
        waiting.retain(|id, _| overdue.contains(id) && !unnoticed.contains(&id.table));
        let fault = match report.safety.elections.clone() {
            Some(fault) if is_stopped => fault,
            _ if waiting.is_empty() => return Ok(()),
            _ => without_leaders(waiting.values().copied().collect()),
        };

        let tables = missed.keys().copied().chain(waiting.keys().map(|id| id.table));
        report.leftovers.extend(tables.map(|id| (AssignmentId::Table(id), BTreeSet::new())));
        let stall = fault
            .reason
            .because(format!("{fault}; restart the coordinator, as the Engine's findings say"));
        for path in BTreeSet::from_iter(missed.values().flatten().chain(waiting.values())) {
            report.common.stalled.push(((*path).clone(), stall.clone()));
        }
        report.explained.extend(missed.values().flatten().map(|path| (*path).clone()));
        report.common.findings.push((TablePath::default(), fault.clone()));
        report.safety.elections = Some(fault);
        Ok(())
    }
}

/// Whether the bucket has no leader that the coordinator lists, although a server could be elected.
fn is_due(bucket: &Bucket, status: &ReplicaStatus, round: &ScanRound<'_>) -> bool {
    let is_listed = |server| round.cluster.servers.contains_key(&server);
    let election = bucket.record.as_ref().map_or(bucket.election, |record| record.election);
    // Without ZooKeeper the ISR is unknown, so any replica that is silent may be its last member.
    let knows_isr = status.zookeeper_failure.is_none()
        || bucket.servers_that(Leadership::Silent).next().is_none();
    !election.is_some_and(|election| is_listed(election.leader))
        && knows_isr
        && bucket.in_sync().any(is_listed)
}

fn after_missed_table(missed: &BTreeMap<TableId, Option<&TablePath>>) -> StatusMessage {
    let name = |(id, path): (&TableId, &Option<&TablePath>)| {
        path.map_or(format!("with id {id} (now dropped)"), TablePath::to_string)
    };
    Reason::ElectionsStopped.because(format!(
        "the coordinator never noticed {}, and after a partition of such a table it elects no leader \
         for any table",
        text::named("table", missed.iter().map(name))
    ))
}

fn without_leaders(tables: BTreeSet<&TablePath>) -> StatusMessage {
    Reason::ElectionsStopped.because(format!(
        "the coordinator elects no leader for some buckets of {}, although a server with an in-sync \
         replica is up; it has failed, or has written that replica off, and its log says which",
        text::named("table", tables)
    ))
}
