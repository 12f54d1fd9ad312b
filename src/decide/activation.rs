//! Leader activation: `Elected -> Pending -> Active`, for each bucket.
//!
//! A bucket is active while its elected leader, and no other server, answers as leader. Nothing
//! else makes it so: not an acknowledgement, not a timer, not another bucket. Marks only remember
//! how long a bucket has waited and what was tried.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    backlog::{Admission, Backlog},
    resend::{Outcome, Resend, Suspect, needs_person},
};
use crate::model::{Answer, Bucket, BucketId, Election, Note, Reason, ServerId};

/// Why a bucket has no proven leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Offline,
    /// The election changed while the servers were being asked.
    Electing,
    Silent(ServerId),
    NotLeading(ServerId),
    SecondLeader(ServerId),
}

/// The bucket's proven leader.
pub fn leader(bucket: &Bucket) -> Result<ServerId, Doubt> {
    let Election { leader, .. } = bucket.election.ok_or(Doubt::Offline)?;
    if bucket.record.as_ref().is_some_and(|record| record.election != bucket.election) {
        return Err(Doubt::Electing);
    }
    let usurper = bucket.servers_that(Answer::Leads).find(|server| *server != leader);
    match (bucket.replicas.get(&leader), usurper) {
        (None | Some(Answer::Silent), _) => Err(Doubt::Silent(leader)),
        (_, Some(usurper)) => Err(Doubt::SecondLeader(usurper)),
        (Some(Answer::DoesNotLead), None) => Err(Doubt::NotLeading(leader)),
        (Some(Answer::Leads), None) => Ok(leader),
    }
}

fn is_only_short(note: &Note) -> bool {
    note.reason == Reason::IsrShort
}

/// The marks of one table. It has none while every bucket is well.
#[derive(Debug, Default)]
pub struct Marks(BTreeMap<BucketId, Mark>);

/// Belongs to one bucket, one election and one version of its record.
#[derive(Debug)]
struct Mark {
    election: Option<Election>,
    version: Option<i64>,
    since: Instant,
    /// A server that has just come back may have its notices on the way.
    answering_since: BTreeMap<ServerId, Instant>,
    leader: Result<ServerId, Doubt>,
    isr_is_short: bool,
    /// A serving leader was sent a record, and has not been seen up to date since.
    recheck_leader: bool,
    attempts: u32,
    resent: bool,
    only_examined: bool,
    /// Its logs were compared, and nothing but a restart will bring its follower back.
    awaits_restart: bool,
    not_before: Instant,
    note: Option<Note>,
}

/// What decides when a server has had time enough.
#[derive(Clone, Copy)]
pub struct Patience<'a> {
    pub repair_after: Duration,
    pub backlog: &'a Backlog,
}

impl Mark {
    fn new(bucket: &Bucket, now: Instant) -> Self {
        Self {
            election: bucket.election,
            version: bucket.record.as_ref().map(|record| record.version),
            since: now,
            answering_since: BTreeMap::new(),
            leader: leader(bucket),
            isr_is_short: bucket.out_of_sync().next().is_some(),
            recheck_leader: false,
            attempts: 0,
            resent: false,
            only_examined: false,
            awaits_restart: false,
            not_before: now,
            note: None,
        }
    }

    fn observe(&mut self, bucket: &Bucket, now: Instant) -> Option<Admission> {
        let fresh = Self { recheck_leader: self.recheck_leader, ..Self::new(bucket, now) };
        let admission = match (self.leader, fresh.leader) {
            (Err(Doubt::NotLeading(_) | Doubt::Silent(_)), Ok(server))
                if self.election == fresh.election && !self.resent =>
            {
                Some(Admission { server, pending_since: self.since })
            }
            _ => None,
        };
        if (self.election, self.version) != (fresh.election, fresh.version) {
            *self = fresh;
        } else if self.leader != fresh.leader {
            (self.leader, self.note) = (fresh.leader, None);
            if self.leader.is_err() {
                self.not_before = now;
            }
        }
        for (server, answer) in &bucket.replicas {
            if *answer == Answer::Silent {
                self.answering_since.remove(server);
            } else if !self.answering_since.contains_key(server) {
                self.answering_since.insert(*server, now);
                (self.attempts, self.not_before, self.awaits_restart) = (0, now, false);
            }
        }
        admission
    }

    fn is_well(&self) -> bool {
        self.leader.is_ok() && !self.isr_is_short && !self.recheck_leader
    }

    /// From when `server` may be sent this record. `None` while it does not answer.
    fn ripe_at(&self, server: ServerId, patience: Patience<'_>) -> Option<Instant> {
        let answering_since = *self.answering_since.get(&server)?;
        let progress = patience.backlog.last_progress(server, self.since);
        Some(answering_since.max(progress.unwrap_or(self.since)) + patience.repair_after)
    }

    /// When the bucket is next worth a close look.
    fn due_at(&self, patience: Patience<'_>) -> Option<Instant> {
        let server = match self.leader {
            Ok(_) if self.is_well() => return None,
            Ok(server) | Err(Doubt::NotLeading(server) | Doubt::SecondLeader(server)) => server,
            Err(Doubt::Offline | Doubt::Electing | Doubt::Silent(_)) => return None,
        };
        Some(self.ripe_at(server, patience)?.max(self.not_before))
    }
}

impl Marks {
    /// Takes in a whole table's buckets, in order of id.
    pub fn observe(&mut self, buckets: &[Bucket], now: Instant) -> Vec<Admission> {
        self.0.retain(|id, _| buckets.binary_search_by_key(id, |bucket| bucket.id).is_ok());
        let mut admissions = Vec::new();
        for bucket in buckets {
            let mark = self.0.entry(bucket.id).or_insert_with(|| Mark::new(bucket, now));
            admissions.extend(mark.observe(bucket, now));
        }
        if self.0.values().all(Mark::is_well) {
            self.0.clear();
        }
        admissions
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Ends the wait of each bucket that was only examined, now that it may be mended.
    pub fn lift_ban(&mut self, now: Instant) {
        for mark in self.0.values_mut().filter(|mark| mark.only_examined) {
            (mark.only_examined, mark.attempts, mark.not_before) = (false, 0, now);
        }
    }

    /// As [`Self::settle`], for a look that could send nothing because of `ban`.
    pub fn examined(
        &mut self,
        outcome: &Outcome,
        ban: &Note,
        now: Instant,
        wait: impl FnOnce(u32) -> Duration,
    ) {
        let is_wanting = !outcome.sends.is_empty() || outcome.note.is_some();
        let grave = outcome.note.clone().filter(needs_person);
        let note = grave.or(is_wanting.then(|| ban.clone()));
        self.settle(&Outcome { bucket: outcome.bucket, sends: Vec::new(), note }, now, wait);
        if let Some(mark) = self.0.get_mut(&outcome.bucket) {
            mark.only_examined = true;
            mark.awaits_restart = outcome.note.as_ref().map_or(is_wanting, is_only_short);
        }
    }

    /// The buckets that have been unwell for long enough.
    pub fn due(&self, patience: Patience<'_>, now: Instant) -> BTreeSet<BucketId> {
        let is_due = |mark: &Mark| mark.due_at(patience).is_some_and(|at| at <= now);
        self.0.iter().filter(|(_, mark)| is_due(mark)).map(|(id, _)| *id).collect()
    }

    /// The first moment after `now` at which waiting alone changes something.
    pub fn next_due(&self, patience: Patience<'_>, now: Instant) -> Option<Instant> {
        let due = self.0.values().filter_map(|mark| mark.due_at(patience));
        due.chain(self.leaderless_at(patience)).filter(|at| *at > now).min()
    }

    /// The `due` buckets and, once, their neighbours. A notice covers a whole table or partition,
    /// and a follower that lost it looks well until it has stalled writes and left the ISR.
    pub fn suspects(
        &self,
        buckets: &[Bucket],
        due: &BTreeSet<BucketId>,
        patience: Patience<'_>,
        now: Instant,
    ) -> Vec<Suspect> {
        let partitions: BTreeSet<_> = due.iter().map(|id| id.partition).collect();
        let suspect = |bucket: &Bucket| {
            let mark = self.0.get(&bucket.id)?;
            let is_ripe =
                |server: &ServerId| mark.ripe_at(*server, patience).is_some_and(|at| at <= now);
            let ripe: BTreeSet<_> = bucket.replicas.keys().copied().filter(is_ripe).collect();
            let is_neighbour = mark.is_well()
                && mark.attempts == 0
                && !ripe.is_empty()
                && partitions.contains(&bucket.id.partition);
            let record = bucket.record.clone()?;
            (is_neighbour || due.contains(&bucket.id)).then_some(Suspect {
                bucket: bucket.id,
                record,
                ripe,
            })
        };
        buckets.iter().filter_map(suspect).collect()
    }

    /// Records how a look at one bucket ended. It touches no other mark and clears none.
    /// `wait` is given the number of earlier attempts.
    pub fn settle(&mut self, outcome: &Outcome, now: Instant, wait: impl FnOnce(u32) -> Duration) {
        let Some(mark) = self.0.get_mut(&outcome.bucket) else { return };
        mark.not_before = now + wait(mark.attempts);
        mark.attempts = mark.attempts.saturating_add(1);
        mark.note.clone_from(&outcome.note);
        mark.awaits_restart = outcome.note.as_ref().is_some_and(is_only_short);
        mark.resent |= !outcome.sends.is_empty();
        let to_serving_leader = outcome.sends.iter().any(|(_, why)| *why == Resend::StaleLeader);
        mark.recheck_leader =
            to_serving_leader || (mark.recheck_leader && !outcome.is_conclusive());
    }

    /// Says why a bucket is left alone, without putting off its next turn.
    pub fn explain(&mut self, bucket: BucketId, note: &Note) {
        if let Some(mark) = self.0.get_mut(&bucket) {
            mark.note = Some(note.clone());
        }
    }

    /// Never if a log has diverged, since a restart would let that back into the ISR.
    pub fn awaits_restart(&self, bucket: BucketId) -> bool {
        self.0.get(&bucket).is_some_and(|mark| mark.awaits_restart)
    }

    pub fn note(&self, bucket: BucketId) -> Option<&Note> {
        self.0.get(&bucket)?.note.as_ref()
    }

    /// Whether no bucket has had a leader for `repair_after`, although its servers answer.
    pub fn is_leaderless(&self, patience: Patience<'_>, now: Instant) -> bool {
        self.leaderless_at(patience).is_some_and(|at| at <= now)
    }

    fn leaderless_at(&self, patience: Patience<'_>) -> Option<Instant> {
        let unelected_since = |mark: &Mark| {
            let never_elected = mark.election.is_none() && mark.version.is_none();
            mark.answering_since.values().min().copied().filter(|_| never_elected)
        };
        let since: Option<Vec<Instant>> = self.0.values().map(unelected_since).collect();
        Some(since?.into_iter().max()? + patience.repair_after)
    }
}

#[cfg(test)]
mod tests;
