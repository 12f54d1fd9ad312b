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
    backlog::{Backlog, LeaderStart},
    rules::{OverdueBucket, Resend, ResendOutcome, needs_person},
};
use crate::{
    engine::fluss::client::{Bucket, Election, Leadership},
    guard::Guard,
    schema::{BucketId, ServerId},
    status::{Reason, StatusMessage},
};

/// Why a bucket has no proven leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaderFault {
    Offline,
    /// The election changed while the servers were being asked.
    Electing,
    Silent(ServerId),
    NotLeading(ServerId),
    SecondLeader(ServerId),
}

/// The bucket's proven leader.
pub fn leader(bucket: &Bucket) -> Result<ServerId, LeaderFault> {
    let Election { leader, .. } = bucket.election.ok_or(LeaderFault::Offline)?;
    if bucket.record.as_ref().is_some_and(|record| record.election != bucket.election) {
        return Err(LeaderFault::Electing);
    }
    let second_leader = bucket.servers_that(Leadership::Leads).find(|server| *server != leader);
    match (bucket.replicas.get(&leader), second_leader) {
        (None | Some(Leadership::Silent), _) => Err(LeaderFault::Silent(leader)),
        (_, Some(second_leader)) => Err(LeaderFault::SecondLeader(second_leader)),
        (Some(answer), None) if Guard::ProvenLeader.allows(*answer == Leadership::Leads) => {
            Ok(leader)
        }
        (Some(_), None) => Err(LeaderFault::NotLeading(leader)),
    }
}

fn is_only_short(note: &StatusMessage) -> bool {
    note.reason == Reason::IsrShort
}

/// The marks of one table. It has none while every bucket is well.
#[derive(Debug, Default)]
pub struct LeaderTracker(BTreeMap<BucketId, BucketWait>);

/// Belongs to one bucket, one election and one version of its record.
#[derive(Debug)]
struct BucketWait {
    election: Option<Election>,
    version: Option<i64>,
    since: Instant,
    /// A server that has just come back may have its notices on the way.
    answering_since: BTreeMap<ServerId, Instant>,
    leader: Result<ServerId, LeaderFault>,
    isr_is_short: bool,
    /// A serving leader was sent a record, and has not been seen up to date since.
    recheck_leader: bool,
    attempts: u32,
    resent: bool,
    only_examined: bool,
    /// Its logs were compared, and nothing but a restart will bring its follower back.
    awaits_restart: bool,
    not_before: Instant,
    note: Option<StatusMessage>,
}

/// What decides when a server has had time enough.
#[derive(Clone, Copy)]
pub struct GracePeriod<'a> {
    pub repair_after: Duration,
    pub backlog: &'a Backlog,
}

impl BucketWait {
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

    fn observe(&mut self, bucket: &Bucket, now: Instant) -> Option<LeaderStart> {
        let fresh = Self { recheck_leader: self.recheck_leader, ..Self::new(bucket, now) };
        let leader_start = match (self.leader, fresh.leader) {
            (Err(LeaderFault::NotLeading(_) | LeaderFault::Silent(_)), Ok(server))
                if self.election == fresh.election && !self.resent =>
            {
                Some(LeaderStart { server, pending_since: self.since })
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
            if *answer == Leadership::Silent {
                self.answering_since.remove(server);
            } else if !self.answering_since.contains_key(server) {
                self.answering_since.insert(*server, now);
                (self.attempts, self.not_before, self.awaits_restart) = (0, now, false);
            }
        }
        leader_start
    }

    fn is_well(&self) -> bool {
        self.leader.is_ok() && !self.isr_is_short && !self.recheck_leader
    }

    /// From when `server` may be sent this record. `None` while it does not answer.
    fn grace_ends_at(&self, server: ServerId, grace: GracePeriod<'_>) -> Option<Instant> {
        let answering_since = *self.answering_since.get(&server)?;
        if !Guard::GracePeriod.is_on() {
            return Some(answering_since);
        }
        let progress = grace.backlog.last_progress(server, self.since);
        Some(answering_since.max(progress.unwrap_or(self.since)) + grace.repair_after)
    }

    /// When the bucket is next worth a close look.
    fn due_at(&self, grace: GracePeriod<'_>) -> Option<Instant> {
        let server = match self.leader {
            Ok(_) if self.is_well() => return None,
            Ok(server)
            | Err(LeaderFault::NotLeading(server) | LeaderFault::SecondLeader(server)) => server,
            Err(LeaderFault::Offline | LeaderFault::Electing | LeaderFault::Silent(_)) => {
                return None;
            }
        };
        Some(self.grace_ends_at(server, grace)?.max(self.not_before))
    }
}

impl LeaderTracker {
    /// Takes in a whole table's buckets, in order of id.
    pub fn observe(&mut self, buckets: &[Bucket], now: Instant) -> Vec<LeaderStart> {
        self.0.retain(|id, _| buckets.binary_search_by_key(id, |bucket| bucket.id).is_ok());
        let mut leader_starts = Vec::new();
        for bucket in buckets {
            let bucket_wait =
                self.0.entry(bucket.id).or_insert_with(|| BucketWait::new(bucket, now));
            leader_starts.extend(bucket_wait.observe(bucket, now));
        }
        if self.0.values().all(BucketWait::is_well) {
            self.0.clear();
        }
        leader_starts
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Ends the wait of each bucket that was only examined, now that it may be mended.
    pub fn enable_repairs(&mut self, now: Instant) {
        for bucket_wait in self.0.values_mut().filter(|bucket_wait| bucket_wait.only_examined) {
            (bucket_wait.only_examined, bucket_wait.attempts, bucket_wait.not_before) =
                (false, 0, now);
        }
    }

    /// As [`Self::settle`], for a look that could send nothing because of `disabled_reason`.
    pub fn examined(
        &mut self,
        outcome: &ResendOutcome,
        disabled_reason: &StatusMessage,
        now: Instant,
        wait: impl FnOnce(u32) -> Duration,
    ) {
        let is_wanting = !outcome.sends.is_empty() || outcome.note.is_some();
        let grave = outcome.note.clone().filter(needs_person);
        let note = grave.or(is_wanting.then(|| disabled_reason.clone()));
        self.settle(&ResendOutcome { bucket: outcome.bucket, sends: Vec::new(), note }, now, wait);
        if let Some(bucket_wait) = self.0.get_mut(&outcome.bucket) {
            bucket_wait.only_examined = true;
            bucket_wait.awaits_restart = outcome.note.as_ref().map_or(is_wanting, is_only_short);
        }
    }

    /// The buckets that have been unwell for long enough.
    pub fn due(&self, grace: GracePeriod<'_>, now: Instant) -> BTreeSet<BucketId> {
        let is_due =
            |bucket_wait: &BucketWait| bucket_wait.due_at(grace).is_some_and(|at| at <= now);
        self.0.iter().filter(|(_, bucket_wait)| is_due(bucket_wait)).map(|(id, _)| *id).collect()
    }

    /// The first moment after `now` at which waiting alone changes something.
    pub fn next_due(&self, grace: GracePeriod<'_>, now: Instant) -> Option<Instant> {
        let due = self.0.values().filter_map(|bucket_wait| bucket_wait.due_at(grace));
        due.chain(self.leaderless_at(grace)).filter(|at| *at > now).min()
    }

    /// The `due` buckets and, once, their neighbours. A notice covers a whole table or partition,
    /// and a follower that lost it looks well until it has stalled writes and left the ISR.
    pub fn overdue_buckets(
        &self,
        buckets: &[Bucket],
        due: &BTreeSet<BucketId>,
        grace: GracePeriod<'_>,
        now: Instant,
    ) -> Vec<OverdueBucket> {
        let partitions: BTreeSet<_> = due.iter().map(|id| id.partition).collect();
        let overdue = |bucket: &Bucket| {
            let bucket_wait = self.0.get(&bucket.id)?;
            let is_past_grace = |server: &ServerId| {
                bucket_wait.grace_ends_at(*server, grace).is_some_and(|at| at <= now)
            };
            let past_grace: BTreeSet<_> =
                bucket.replicas.keys().copied().filter(is_past_grace).collect();
            let is_neighbour = bucket_wait.is_well()
                && bucket_wait.attempts == 0
                && !past_grace.is_empty()
                && partitions.contains(&bucket.id.partition);
            let record = bucket.record.clone()?;
            (is_neighbour || due.contains(&bucket.id)).then_some(OverdueBucket {
                bucket: bucket.id,
                record,
                past_grace,
            })
        };
        buckets.iter().filter_map(overdue).collect()
    }

    /// Records how a look at one bucket ended. It touches no other mark and clears none.
    /// `wait` is given the number of earlier attempts.
    pub fn settle(
        &mut self,
        outcome: &ResendOutcome,
        now: Instant,
        wait: impl FnOnce(u32) -> Duration,
    ) {
        let Some(bucket_wait) = self.0.get_mut(&outcome.bucket) else { return };
        bucket_wait.not_before = now + wait(bucket_wait.attempts);
        bucket_wait.attempts = bucket_wait.attempts.saturating_add(1);
        bucket_wait.note.clone_from(&outcome.note);
        bucket_wait.awaits_restart = outcome.note.as_ref().is_some_and(is_only_short);
        bucket_wait.resent |= !outcome.sends.is_empty();
        let to_serving_leader = outcome.sends.iter().any(|(_, why)| *why == Resend::StaleLeader);
        bucket_wait.recheck_leader =
            to_serving_leader || (bucket_wait.recheck_leader && !outcome.is_conclusive());
    }

    /// Says why a bucket is left alone, without putting off its next turn.
    pub fn explain(&mut self, bucket: BucketId, note: &StatusMessage) {
        if let Some(bucket_wait) = self.0.get_mut(&bucket) {
            bucket_wait.note = Some(note.clone());
        }
    }

    /// Never if a log has diverged, since a restart would let that back into the ISR.
    pub fn awaits_restart(&self, bucket: BucketId) -> bool {
        self.0.get(&bucket).is_some_and(|bucket_wait| bucket_wait.awaits_restart)
    }

    pub fn note(&self, bucket: BucketId) -> Option<&StatusMessage> {
        self.0.get(&bucket)?.note.as_ref()
    }

    /// Whether no bucket has had a leader for `repair_after`, although its servers answer.
    pub fn is_leaderless(&self, grace: GracePeriod<'_>, now: Instant) -> bool {
        self.leaderless_at(grace).is_some_and(|at| at <= now)
    }

    fn leaderless_at(&self, grace: GracePeriod<'_>) -> Option<Instant> {
        let unelected_since = |bucket_wait: &BucketWait| {
            let never_elected = bucket_wait.election.is_none() && bucket_wait.version.is_none();
            bucket_wait.answering_since.values().min().copied().filter(|_| never_elected)
        };
        let since: Option<Vec<Instant>> = self.0.values().map(unelected_since).collect();
        Some(since?.into_iter().max()? + grace.repair_after)
    }
}

#[cfg(test)]
mod tests;
