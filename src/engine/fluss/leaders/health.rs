//! What a table's buckets add up to, for status.

use std::collections::BTreeMap;

use super::{
    rules::needs_person,
    tracker,
    tracker::{LeaderFault, LeaderTracker},
};
use crate::{
    api::{BucketCount, Leader, PendingLeader},
    engine::{
        fluss::client::{Bucket, ReplicaStatus},
        health::Health,
    },
    schema::ServerId,
    status::{Outcome, Reason, StatusMessage, text},
};

const PENDING_SHOWN: usize = 8;

/// One bucket's fault, and why it is not being mended if that is known.
struct Fault<'a> {
    bucket: &'a Bucket,
    kind: Reason,
    message: String,
    hold: Option<&'a StatusMessage>,
}

pub fn of_buckets(
    replica_status: &ReplicaStatus,
    tracker: &LeaderTracker,
    never_activated: bool,
) -> Health {
    let mut counts = BTreeMap::<ServerId, usize>::new();
    let (mut pending, mut short) = (Vec::new(), Vec::new());
    for bucket in &replica_status.buckets {
        let fault = |(kind, fault): (Reason, String)| {
            let hold = tracker.note(bucket.id);
            let why = hold.map(|note| format!("; {note}")).unwrap_or_default();
            Fault {
                bucket,
                kind,
                hold,
                message: format!("{}: {fault}{why}", name(replica_status, bucket)),
            }
        };
        match tracker::leader(bucket) {
            Ok(server) => *counts.entry(server).or_default() += 1,
            Err(leader_fault) => {
                let mut fault = fault(describe(leader_fault, replica_status));
                if matches!(leader_fault, LeaderFault::NotLeading(_)) && fault.hold.is_none() {
                    fault.message +=
                        "; its notice may only be delayed, so a re-send waits for repairAfter";
                }
                pending.push(fault);
            }
        }
        if bucket.out_of_sync().next().is_some() {
            let servers = text::named("server", bucket.out_of_sync());
            let mut fault = fault((Reason::IsrShort, format!("the ISR lacks {servers}")));
            fault.hold = fault.hold.filter(|_| tracker::leader(bucket).is_ok());
            short.push(fault);
        }
    }
    for faults in [&mut pending, &mut short] {
        faults.sort_by_key(|fault| (!fault.hold.is_some_and(needs_person), fault.hold.is_none()));
    }
    let total = replica_status.buckets.len();
    let leader = |(server, count)| {
        let address =
            text::one_line(replica_status.addresses.get(&server).map_or("", String::as_str));
        Leader { server, address, count }
    };
    Health {
        buckets: BucketCount { total, active: total - pending.len() },
        leaders: Some(counts.into_iter().map(leader).collect()),
        pending: pending
            .iter()
            .take(PENDING_SHOWN)
            .map(|fault| fault.row(replica_status))
            .collect(),
        outcome: outcome(&pending, total),
        in_sync: in_sync(replica_status, &short),
        awaits_restart: !short.is_empty()
            && short.iter().all(|fault| tracker.awaits_restart(fault.bucket.id)),
        findings: if never_activated {
            vec![Reason::NeverActivated.because("the coordinator never noticed the table")]
        } else {
            findings(pending.iter().chain(&short))
        },
    }
}

impl Fault<'_> {
    /// The fault's own, unless a person is needed.
    fn reason(&self) -> Reason {
        self.hold.filter(|note| needs_person(note)).map_or(self.kind, |note| note.reason)
    }

    fn summary(&self, count: usize, total: usize, predicate: &str) -> StatusMessage {
        let buckets = text::count(total, "bucket");
        self.reason().because(format!("{count} of {buckets} {predicate}; {}", self.message))
    }

    fn row(&self, replica_status: &ReplicaStatus) -> PendingLeader {
        PendingLeader {
            bucket: self.bucket.id.number,
            partition: replica_status.partition(self.bucket.id.partition).map(|p| p.name.clone()),
            server: self.bucket.election.map(|election| election.leader),
            reason: self.hold.map_or(self.kind, |note| note.reason).to_string(),
            message: text::one_line(&self.message),
        }
    }
}

fn name(replica_status: &ReplicaStatus, bucket: &Bucket) -> String {
    match replica_status.partition(bucket.id.partition) {
        Some(partition) => format!("bucket {} of partition {}", bucket.id.number, partition.name),
        None => format!("bucket {}", bucket.id.number),
    }
}

fn describe(leader_fault: LeaderFault, replica_status: &ReplicaStatus) -> (Reason, String) {
    match leader_fault {
        LeaderFault::Offline => (Reason::NoLeader, "no leader is elected".into()),
        LeaderFault::Electing => (Reason::Electing, "an election is under way".into()),
        LeaderFault::Silent(server) => {
            let why = replica_status.silences.get(&server).map_or("no answer", String::as_str);
            (Reason::LeaderSilent, format!("its leader, server {server}, is not proven ({why})"))
        }
        LeaderFault::NotLeading(server) => (
            Reason::LeaderNotServing,
            format!("server {server} is advertised as leader but does not lead"),
        ),
        LeaderFault::SecondLeader(server) => (
            Reason::SecondLeader,
            format!("server {server} answers as leader although another is elected"),
        ),
    }
}

fn outcome(pending: &[Fault<'_>], total: usize) -> Outcome {
    let Some(first) = pending.first() else {
        return Outcome::Ready(Reason::Serving.because("every bucket has a proven leader"));
    };
    let note = first.summary(pending.len(), total, "without a proven leader");
    if needs_person(&note) { Outcome::Stalled(note) } else { Outcome::Waiting(note) }
}

fn in_sync(replica_status: &ReplicaStatus, short: &[Fault<'_>]) -> (Option<bool>, StatusMessage) {
    if let Some(note) = &replica_status.records_unread {
        return (None, note.clone());
    }
    if let Some(first) = short.first() {
        let total = replica_status.buckets.len();
        return (Some(false), first.summary(short.len(), total, "short of in-sync replicas"));
    }
    if replica_status.buckets.iter().any(|bucket| bucket.record.is_none()) {
        return (None, Reason::NoLeader.because("some buckets have never had a leader"));
    }
    (Some(true), Reason::InSync.because("every replica is in sync"))
}

fn findings<'a>(faults: impl Iterator<Item = &'a Fault<'a>>) -> Vec<StatusMessage> {
    let mut findings: Vec<StatusMessage> = Vec::new();
    for fault in faults.filter(|fault| fault.hold.is_some()) {
        if findings.iter().all(|finding| finding.reason != fault.reason()) {
            findings.push(fault.reason().because(&fault.message));
        }
    }
    findings
}

#[cfg(test)]
mod tests;
