//! Sums up the state of a table's buckets for its status.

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

/// A status lists at most this many of the buckets without a proven leader.
const PENDING_SHOWN: usize = 8;

/// One bucket's fault, and what stands in the way of its repair if that is known.
struct Fault<'a> {
    bucket: &'a Bucket,
    kind: Reason,
    message: String,
    obstacle: Option<&'a StatusMessage>,
}

pub fn of_buckets(
    status: &ReplicaStatus,
    tracker: &LeaderTracker,
    never_activated: bool,
) -> Health {
    let mut counts = BTreeMap::<ServerId, usize>::new();
    let mut pending = Vec::new();
    let mut short = Vec::new();
    for bucket in &status.buckets {
        let fault = |(kind, fault): (Reason, String)| {
            let obstacle = tracker.obstacle(bucket.id);
            let why = obstacle.map(|obstacle| format!("; {obstacle}")).unwrap_or_default();
            Fault {
                bucket,
                kind,
                obstacle,
                message: format!("{}: {fault}{why}", name(status, bucket)),
            }
        };
        match tracker::leader(bucket) {
            Ok(server) => *counts.entry(server).or_default() += 1,
            Err(leader_fault) => {
                let mut fault = fault(describe(leader_fault, status));
                if matches!(leader_fault, LeaderFault::NotLeading(_)) && fault.obstacle.is_none() {
                    fault.message += "; its NotifyLeaderAndIsr may only be delayed, so a re-send waits for repairAfter";
                }
                pending.push(fault);
            }
        }
        if bucket.out_of_sync().next().is_some() {
            let servers = text::named("server", bucket.out_of_sync());
            let mut fault = fault((Reason::IsrShort, format!("the ISR lacks {servers}")));
            if tracker::leader(bucket).is_err() {
                // The obstacle is reported with the leader's fault instead.
                fault.obstacle = None;
            }
            short.push(fault);
        }
    }
    // A summary quotes the first fault, so those that need a person come first, and then those with
    // any other obstacle.
    for faults in [&mut pending, &mut short] {
        faults.sort_by_key(|fault| {
            (!fault.obstacle.is_some_and(needs_person), fault.obstacle.is_none())
        });
    }
    let total = status.buckets.len();
    let leader = |(server, count)| {
        let address = text::one_line(status.addresses.get(&server).map_or("", String::as_str));
        Leader { server, address, count }
    };
    Health {
        buckets: BucketCount { total, active: total - pending.len() },
        leaders: Some(counts.into_iter().map(leader).collect()),
        pending: pending.iter().take(PENDING_SHOWN).map(|fault| fault.row(status)).collect(),
        outcome: outcome(&pending, total),
        in_sync: in_sync(status, &short),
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
    /// Returns the fault's own reason, or the obstacle's if that needs a person.
    fn reason(&self) -> Reason {
        self.obstacle
            .filter(|obstacle| needs_person(obstacle))
            .map_or(self.kind, |obstacle| obstacle.reason)
    }

    fn summary(&self, count: usize, total: usize, predicate: &str) -> StatusMessage {
        let buckets = text::count(total, "bucket");
        self.reason().because(format!("{count} of {buckets} {predicate}; {}", self.message))
    }

    fn row(&self, status: &ReplicaStatus) -> PendingLeader {
        PendingLeader {
            bucket: self.bucket.id.number,
            partition: status.partition(self.bucket.id.partition).map(|p| p.name.clone()),
            server: self.bucket.election.map(|election| election.leader),
            reason: self.obstacle.map_or(self.kind, |obstacle| obstacle.reason).to_string(),
            message: text::one_line(&self.message),
        }
    }
}

fn name(status: &ReplicaStatus, bucket: &Bucket) -> String {
    match status.partition(bucket.id.partition) {
        Some(partition) => format!("bucket {} of partition {}", bucket.id.number, partition.name),
        None => format!("bucket {}", bucket.id.number),
    }
}

fn describe(leader_fault: LeaderFault, status: &ReplicaStatus) -> (Reason, String) {
    match leader_fault {
        LeaderFault::Offline => (Reason::NoLeader, "no leader is elected".into()),
        LeaderFault::Electing => (Reason::Electing, "an election is under way".into()),
        LeaderFault::Silent(server) => {
            let why = status.silences.get(&server).map_or("no answer", String::as_str);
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
    let summary = first.summary(pending.len(), total, "without a proven leader");
    if needs_person(&summary) { Outcome::Stalled(summary) } else { Outcome::Waiting(summary) }
}

fn in_sync(status: &ReplicaStatus, short: &[Fault<'_>]) -> (Option<bool>, StatusMessage) {
    if let Some(why) = &status.zookeeper_failure {
        return (None, why.clone());
    }
    if let Some(first) = short.first() {
        let total = status.buckets.len();
        return (Some(false), first.summary(short.len(), total, "short of in-sync replicas"));
    }
    if status.buckets.iter().any(|bucket| bucket.record.is_none()) {
        return (None, Reason::NoLeader.because("some buckets have never had a leader"));
    }
    (Some(true), Reason::InSync.because("every replica is in sync"))
}

fn findings<'a>(faults: impl Iterator<Item = &'a Fault<'a>>) -> Vec<StatusMessage> {
    let mut findings: Vec<StatusMessage> = Vec::new();
    for fault in faults.filter(|fault| fault.obstacle.is_some()) {
        if findings.iter().all(|finding| finding.reason != fault.reason()) {
            findings.push(fault.reason().because(&fault.message));
        }
    }
    findings
}

#[cfg(test)]
mod tests;
