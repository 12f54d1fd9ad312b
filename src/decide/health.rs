//! What a table's buckets add up to, for status.

use std::collections::BTreeMap;

use super::{
    activation::{self, Doubt, Marks},
    resend::needs_person,
};
use crate::{
    api::{BucketCount, Leader, PendingLeader, Verdict},
    model::{Bucket, Definition, Note, Reason, ServerId, Sighting, Tablets, text},
};

const PENDING_SHOWN: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub buckets: BucketCount,
    /// `None` on an engine without leaders.
    pub leaders: Option<Vec<Leader>>,
    pub pending: Vec<PendingLeader>,
    /// Ready if every bucket has a proven leader.
    pub verdict: Verdict,
    /// Whether every ISR is full; `None` if that cannot be read.
    pub in_sync: (Option<bool>, Note),
    /// The first fault of each kind that has outlasted `repairAfter` and is not being mended.
    pub findings: Vec<Note>,
    /// Some ISRs are short, and each was examined and found to need only its server's restart.
    pub awaits_restart: bool,
}

/// One bucket's fault, and why it is not being mended if that is known.
struct Fault<'a> {
    bucket: &'a Bucket,
    kind: Reason,
    message: String,
    hold: Option<&'a Note>,
}

pub fn assess(
    table: &Definition,
    sighting: &Sighting,
    marks: &Marks,
    never_activated: bool,
) -> Health {
    match sighting.tablets {
        Some(tablets) => of_tablets(table, tablets),
        None => of_buckets(sighting, marks, never_activated),
    }
}

fn of_tablets(table: &Definition, Tablets { unhealthy, without_majority }: Tablets) -> Health {
    let buckets: usize =
        table.partitions.iter().filter_map(|p| p.buckets).map(|count| count as usize).sum();
    let total = (buckets * (1 + table.rollups.len())).max(unhealthy);
    let some = |count, fault| format!("{count} of {} {fault}", text::count(total, "tablet"));
    Health {
        buckets: BucketCount { total, active: total.saturating_sub(without_majority) },
        leaders: None,
        pending: Vec::new(),
        verdict: match without_majority {
            0 => Verdict::Ready(Reason::Serving.because("every tablet has a healthy majority")),
            count => Verdict::Waiting(
                Reason::NoMajority.because(some(count, "without a healthy majority")),
            ),
        },
        in_sync: match unhealthy {
            0 => (Some(true), Reason::InSync.because("every tablet is healthy")),
            count => {
                (Some(false), Reason::TabletsUnhealthy.because(some(count, "in need of repair")))
            }
        },
        findings: Vec::new(),
        awaits_restart: false,
    }
}

pub fn of_buckets(sighting: &Sighting, marks: &Marks, never_activated: bool) -> Health {
    let mut counts = BTreeMap::<ServerId, usize>::new();
    let (mut pending, mut short) = (Vec::new(), Vec::new());
    for bucket in &sighting.buckets {
        let fault = |(kind, fault): (Reason, String)| {
            let hold = marks.note(bucket.id);
            let why = hold.map(|note| format!("; {note}")).unwrap_or_default();
            Fault {
                bucket,
                kind,
                hold,
                message: format!("{}: {fault}{why}", name(sighting, bucket)),
            }
        };
        match activation::leader(bucket) {
            Ok(server) => *counts.entry(server).or_default() += 1,
            Err(doubt) => {
                let mut fault = fault(describe(doubt, sighting));
                if matches!(doubt, Doubt::NotLeading(_)) && fault.hold.is_none() {
                    fault.message +=
                        "; its notice may only be delayed, so a re-send waits for repairAfter";
                }
                pending.push(fault);
            }
        }
        if bucket.out_of_sync().next().is_some() {
            let servers = text::named("server", bucket.out_of_sync());
            let mut fault = fault((Reason::IsrShort, format!("the ISR lacks {servers}")));
            fault.hold = fault.hold.filter(|_| activation::leader(bucket).is_ok());
            short.push(fault);
        }
    }
    for faults in [&mut pending, &mut short] {
        faults.sort_by_key(|fault| (!fault.hold.is_some_and(needs_person), fault.hold.is_none()));
    }
    let total = sighting.buckets.len();
    let leader = |(server, count)| {
        let address = text::one_line(sighting.addresses.get(&server).map_or("", String::as_str));
        Leader { server, address, count }
    };
    Health {
        buckets: BucketCount { total, active: total - pending.len() },
        leaders: Some(counts.into_iter().map(leader).collect()),
        pending: pending.iter().take(PENDING_SHOWN).map(|fault| fault.row(sighting)).collect(),
        verdict: verdict(&pending, total),
        in_sync: in_sync(sighting, &short),
        awaits_restart: !short.is_empty()
            && short.iter().all(|fault| marks.awaits_restart(fault.bucket.id)),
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

    fn summary(&self, count: usize, total: usize, predicate: &str) -> Note {
        let buckets = text::count(total, "bucket");
        self.reason().because(format!("{count} of {buckets} {predicate}; {}", self.message))
    }

    fn row(&self, sighting: &Sighting) -> PendingLeader {
        PendingLeader {
            bucket: self.bucket.id.number,
            partition: sighting.partition(self.bucket.id.partition).map(|p| p.name.clone()),
            server: self.bucket.election.map(|election| election.leader),
            reason: self.hold.map_or(self.kind, |note| note.reason).to_string(),
            message: text::one_line(&self.message),
        }
    }
}

fn name(sighting: &Sighting, bucket: &Bucket) -> String {
    match sighting.partition(bucket.id.partition) {
        Some(partition) => format!("bucket {} of partition {}", bucket.id.number, partition.name),
        None => format!("bucket {}", bucket.id.number),
    }
}

fn describe(doubt: Doubt, sighting: &Sighting) -> (Reason, String) {
    match doubt {
        Doubt::Offline => (Reason::NoLeader, "no leader is elected".into()),
        Doubt::Electing => (Reason::Electing, "an election is under way".into()),
        Doubt::Silent(server) => {
            let why = sighting.silences.get(&server).map_or("no answer", String::as_str);
            (Reason::LeaderSilent, format!("its leader, server {server}, is not proven ({why})"))
        }
        Doubt::NotLeading(server) => (
            Reason::LeaderNotServing,
            format!("server {server} is advertised as leader but does not lead"),
        ),
        Doubt::SecondLeader(server) => (
            Reason::SecondLeader,
            format!("server {server} answers as leader although another is elected"),
        ),
    }
}

fn verdict(pending: &[Fault<'_>], total: usize) -> Verdict {
    let Some(first) = pending.first() else {
        return Verdict::Ready(Reason::Serving.because("every bucket has a proven leader"));
    };
    let note = first.summary(pending.len(), total, "without a proven leader");
    if needs_person(&note) { Verdict::Stalled(note) } else { Verdict::Waiting(note) }
}

fn in_sync(sighting: &Sighting, short: &[Fault<'_>]) -> (Option<bool>, Note) {
    if let Some(note) = &sighting.records_unread {
        return (None, note.clone());
    }
    if let Some(first) = short.first() {
        let total = sighting.buckets.len();
        return (Some(false), first.summary(short.len(), total, "short of in-sync replicas"));
    }
    if sighting.buckets.iter().any(|bucket| bucket.record.is_none()) {
        return (None, Reason::NoLeader.because("some buckets have never had a leader"));
    }
    (Some(true), Reason::InSync.because("every replica is in sync"))
}

fn findings<'a>(faults: impl Iterator<Item = &'a Fault<'a>>) -> Vec<Note> {
    let mut findings: Vec<Note> = Vec::new();
    for fault in faults.filter(|fault| fault.hold.is_some()) {
        if findings.iter().all(|finding| finding.reason != fault.reason()) {
            findings.push(fault.reason().because(&fault.message));
        }
    }
    findings
}

#[cfg(test)]
mod tests;
