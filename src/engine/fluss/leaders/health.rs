//! Sums up the state of a table's buckets for its status.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    rules::needs_person,
    tracker,
    tracker::{LeaderFault, LeaderTracker},
};
use crate::{
    api::{BucketCount, Leader, PendingLeader},
    engine::{
        fluss::client::{Bucket, ReplicaStatus, settings::MIN_IN_SYNC},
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
    /// What is wrong and what can be done, without the bucket's name.
    cause: String,
    obstacle: Option<&'a StatusMessage>,
    /// Whether servers that are down explain the fault. The scan reports those once for all tables.
    is_outage: bool,
}

pub fn of_buckets(
    status: &ReplicaStatus,
    tracker: &LeaderTracker,
    never_activated: bool,
    repair_after: Duration,
) -> Health {
    let mut counts = BTreeMap::<ServerId, usize>::new();
    let mut pending = Vec::new();
    let mut short = Vec::new();
    for bucket in &status.buckets {
        let obstacle = tracker.obstacle(bucket.id);
        match tracker::leader(bucket) {
            Ok(server) => *counts.entry(server).or_default() += 1,
            Err(fault) => pending.push(of_leader(status, bucket, fault, obstacle, repair_after)),
        }
        if bucket.out_of_sync().next().is_some() {
            // An obstacle is reported with the leader's fault, if there is one.
            let obstacle = obstacle.filter(|_| tracker::leader(bucket).is_ok());
            short.push(of_isr(status, bucket, obstacle));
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
        outcome: outcome(status, &pending),
        in_sync: in_sync(status, &short),
        awaits_restart: !short.is_empty()
            && short.iter().all(|Fault { bucket, .. }| {
                tracker.awaits_restart(bucket.id) && !status.has_extra_replicas(bucket)
            }),
        findings: if never_activated {
            vec![Reason::NeverActivated.because("the coordinator never noticed the table")]
        } else {
            findings(status, pending.iter().chain(&short))
        },
    }
}

fn of_leader<'a>(
    status: &ReplicaStatus,
    bucket: &'a Bucket,
    fault: LeaderFault,
    obstacle: Option<&'a StatusMessage>,
    repair_after: Duration,
) -> Fault<'a> {
    let electable = bucket.record.as_ref().map(|record| (*record.isr).clone());
    let electable = electable.unwrap_or_else(|| bucket.replicas.keys().copied().collect());
    let (kind, cause, down) = match fault {
        LeaderFault::Offline => {
            (Reason::NoLeader, "no leader is elected".into(), outage(status, electable))
        }
        LeaderFault::Electing => (Reason::Electing, "an election is under way".into(), None),
        LeaderFault::Silent(_) if let Some(denial) = status.denial() => {
            (denial.reason, denial.message.clone(), None)
        }
        LeaderFault::Silent(server) => {
            let why = status.silences.get(&server).map_or("no answer", |why| &why.message);
            let cause = format!("its leader, server {server}, does not answer ({why})");
            (Reason::LeaderSilent, cause, outage(status, [server].into()))
        }
        LeaderFault::NotLeading(server) => {
            let cause = format!("server {server} is advertised as leader but does not lead");
            (Reason::LeaderNotServing, cause, None)
        }
        LeaderFault::SecondLeader(server) => {
            let cause = format!("server {server} answers as leader although another is elected");
            (Reason::SecondLeader, cause, None)
        }
    };
    let mut fault = Fault::new(bucket, kind, cause, obstacle, down);
    if kind == Reason::LeaderNotServing && obstacle.is_none() {
        let wait = text::duration(repair_after);
        fault.cause +=
            &format!("; its NotifyLeaderAndIsr may only be delayed, so a re-send waits for {wait}");
    }
    fault
}

fn of_isr<'a>(
    status: &ReplicaStatus,
    bucket: &'a Bucket,
    obstacle: Option<&'a StatusMessage>,
) -> Fault<'a> {
    let cause = format!("the ISR lacks {}", text::named("server", bucket.out_of_sync()));
    let down = outage(status, bucket.out_of_sync().collect());
    let obstacle = obstacle.filter(|obstacle| down.is_none() || needs_person(obstacle));
    // A new replica may take hours to copy its log, and a restart would only set it back.
    let is_only_short = obstacle.is_none_or(|obstacle| obstacle.reason == Reason::IsrShort);
    if down.is_none() && is_only_short && status.has_extra_replicas(bucket) {
        let cause = format!("{cause}, while a rebalance moves the bucket");
        return Fault::new(bucket, Reason::IsrShort, cause, None, None);
    }
    Fault::new(bucket, Reason::IsrShort, cause, obstacle, down)
}

/// Says what to do, if there are some `servers` and all of them are down.
fn outage(status: &ReplicaStatus, servers: BTreeSet<ServerId>) -> Option<String> {
    let are_down = !servers.is_empty() && servers.iter().all(|server| status.is_down(*server));
    let advice =
        if servers.len() == 1 { "is down, so start it" } else { "are down, so start them" };
    let servers = text::named("server", servers);
    are_down.then(|| format!("{servers} {advice}, unless the Engine reports RowsLost"))
}

impl<'a> Fault<'a> {
    fn new(
        bucket: &'a Bucket,
        kind: Reason,
        cause: String,
        obstacle: Option<&'a StatusMessage>,
        outage: Option<String>,
    ) -> Self {
        let is_outage = outage.is_some() && !obstacle.is_some_and(needs_person);
        let advice = obstacle.map(|obstacle| obstacle.message.clone()).or(outage);
        let cause = advice.map_or(cause.clone(), |advice| format!("{cause}; {advice}"));
        Self { bucket, kind, cause, obstacle, is_outage }
    }

    fn message(&self, status: &ReplicaStatus) -> String {
        format!("{}: {}", status.bucket_name(self.bucket.id), self.cause)
    }

    /// Returns the fault's own reason, or the obstacle's if that needs a person.
    fn reason(&self) -> Reason {
        self.obstacle
            .filter(|obstacle| needs_person(obstacle))
            .map_or(self.kind, |obstacle| obstacle.reason)
    }

    fn summary(&self, status: &ReplicaStatus, count: usize, predicate: &str) -> StatusMessage {
        let buckets = text::count(status.buckets.len(), "bucket");
        self.reason().because(format!("{count} of {buckets} {predicate}; {}", self.message(status)))
    }

    fn row(&self, status: &ReplicaStatus) -> PendingLeader {
        PendingLeader {
            bucket: self.bucket.id.number,
            partition: status.partition(self.bucket.id.partition).map(|p| p.name.clone()),
            server: self.bucket.election.map(|election| election.leader),
            reason: self.obstacle.map_or(self.kind, |obstacle| obstacle.reason).to_string(),
            message: text::one_line(&self.message(status)),
        }
    }
}

fn outcome(status: &ReplicaStatus, pending: &[Fault<'_>]) -> Outcome {
    if status.is_unnoticed {
        let why = "the coordinator has yet to notice the table";
        return Outcome::Waiting(Reason::NeverActivated.because(why));
    }
    let Some(first) = pending.first() else {
        return refused_writes(status).unwrap_or_else(|| Outcome::Ready(Health::all_led()));
    };
    let summary = first.summary(status, pending.len(), "without a proven leader");
    if needs_person(&summary) { Outcome::Stalled(summary) } else { Outcome::Waiting(summary) }
}

/// Says why the table takes no writes although every bucket has a leader, if that is so.
fn refused_writes(status: &ReplicaStatus) -> Option<Outcome> {
    let least = status.min_in_sync?;
    let refusing = Vec::from_iter(status.buckets.iter().filter(|it| it.in_sync().count() < least));
    let first = refusing.first()?;
    let fault = format!(
        "{} of {} refuse writes, since the servers ask for {least} in-sync replicas",
        refusing.len(),
        text::count(status.buckets.len(), "bucket")
    );
    if first.replicas.len() < least {
        return Some(Outcome::Stalled(Reason::TooFewInSync.because(format!(
            "{fault} and the table has {}; use a table with more replicas, or lower {MIN_IN_SYNC} on the servers",
            first.replicas.len()
        ))));
    }
    let lacking = |bucket: &&Bucket| {
        Vec::from_iter(
            bucket.replicas.keys().copied().filter(|id| bucket.in_sync().all(|it| it != *id)),
        )
    };
    let lacking: BTreeSet<ServerId> = refusing.iter().flat_map(lacking).collect();
    let catching_up = format!("they wait for {} to catch up", text::named("server", &lacking));
    let advice = outage(status, lacking).unwrap_or(catching_up);
    Some(Outcome::Waiting(Reason::TooFewInSync.because(format!("{fault}; {advice}"))))
}

fn in_sync(status: &ReplicaStatus, short: &[Fault<'_>]) -> (Option<bool>, StatusMessage) {
    if let Some(why) = &status.zookeeper_failure {
        return (None, why.clone());
    }
    if let Some(first) = short.first() {
        return (Some(false), first.summary(status, short.len(), "short of in-sync replicas"));
    }
    // A server that was killed stays in the ISR for a while.
    if let Some((server, why)) = status.silences.first_key_value() {
        return (None, why.reason.because(format!("server {server} does not answer: {why}")));
    }
    if status.buckets.iter().any(|bucket| bucket.record.is_none()) {
        return (None, Reason::NoLeader.because("some buckets have never had a leader"));
    }
    (Some(true), Reason::InSync.because("every replica is in sync"))
}

/// Returns the first fault of each kind. Only a fault that needs a person names its bucket, so that
/// one lost request gives the same finding for each table that it covers.
fn findings<'a>(
    status: &ReplicaStatus,
    faults: impl Iterator<Item = &'a Fault<'a>>,
) -> Vec<StatusMessage> {
    let mut findings: Vec<StatusMessage> = Vec::new();
    for fault in faults.filter(|fault| !fault.is_outage) {
        let Some(obstacle) = fault.obstacle else { continue };
        if findings.iter().all(|finding| finding.reason != fault.reason()) {
            let message =
                if needs_person(obstacle) { fault.message(status) } else { fault.cause.clone() };
            findings.push(fault.reason().because(message));
        }
    }
    findings
}

#[cfg(test)]
mod tests;
