//! Follows each bucket from its election until its leader serves, and says when a repair is due.
//!
//! A bucket's leader is proven while that server, and no other, answers as leader. Nothing else
//! proves it: not an acknowledgement, not a timer, not another bucket. The tracker only remembers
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
    engine::{
        fluss::client::{Bucket, Election, Leadership},
        policy::MOST_ATTEMPTS,
    },
    guard::Guard,
    schema::{BucketId, ServerId},
    status::{Reason, StatusMessage},
};

/// Why a bucket has no proven leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaderFault {
    /// No leader is elected.
    Offline,
    /// The election changed while the servers were being asked.
    Electing,
    /// The elected leader did not answer.
    Silent(ServerId),
    /// The elected leader says that it does not lead.
    NotLeading(ServerId),
    /// This server answers as leader, although another is elected.
    SecondLeader(ServerId),
}

/// Returns the bucket's proven leader, or why it has none.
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

fn is_only_short(obstacle: &StatusMessage) -> bool {
    obstacle.reason == Reason::IsrShort
}

/// The wait of each bucket of one table. The tracker is empty while every bucket is healthy.
#[derive(Debug, Default)]
pub struct LeaderTracker {
    waits: BTreeMap<BucketId, BucketWait>,
    /// Since when the coordinator has not noticed a table that has no buckets to wait for.
    unnoticed_since: Option<Instant>,
}

/// One bucket's wait. It begins again with each new election or version of the LeaderAndIsr znode.
#[derive(Debug)]
struct BucketWait {
    election: Option<Election>,
    version: Option<i64>,
    since: Instant,
    /// Since when each server has answered. One that has just come back may have the coordinator's
    /// own NotifyLeaderAndIsr on its way.
    answering_since: BTreeMap<ServerId, Instant>,
    leader: Result<ServerId, LeaderFault>,
    isr_is_short: bool,
    /// Whether a serving leader was sent NotifyLeaderAndIsr, and has not been seen up to date
    /// since.
    recheck_leader: bool,
    attempts: u32,
    /// How many of the attempts got as far as a re-send.
    resends: u32,
    resent: bool,
    /// Whether the last attempt could only examine the bucket, because repairs were disabled.
    only_examined: bool,
    /// The servers that this attempt would have sent to.
    would_send_to: Vec<ServerId>,
    /// Whether the logs were compared, and only a restart will bring the follower back into the
    /// ISR.
    awaits_restart: bool,
    not_before: Instant,
    obstacle: Option<StatusMessage>,
}

/// What decides how long the coordinator's own NotifyLeaderAndIsr is waited for.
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
            resends: 0,
            resent: false,
            only_examined: false,
            would_send_to: Vec::new(),
            awaits_restart: false,
            not_before: now,
            obstacle: None,
        }
    }

    /// Takes in a new probe of the bucket. Returns a leader start if its leader has begun to serve
    /// without a re-send.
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
            self.leader = fresh.leader;
            self.obstacle = None;
            if self.leader.is_err() {
                self.not_before = now;
            }
        }
        for (server, answer) in bucket.replicas.iter() {
            if *answer == Leadership::Silent {
                self.answering_since.remove(server);
            } else if !self.answering_since.contains_key(server) {
                self.answering_since.insert(*server, now);
                self.attempts = 0;
                self.resends = 0;
                self.obstacle.take_if(|obstacle| obstacle.reason == Reason::RepairFailed);
                self.not_before = now;
                self.awaits_restart = false;
            }
        }
        leader_start
    }

    fn is_healthy(&self) -> bool {
        self.leader.is_ok() && !self.isr_is_short && !self.recheck_leader
    }

    /// Returns from when `server` may get a re-send, or `None` while it does not answer.
    fn grace_ends_at(&self, server: ServerId, grace: GracePeriod<'_>) -> Option<Instant> {
        let answering_since = *self.answering_since.get(&server)?;
        if !Guard::GracePeriod.is_on() {
            return Some(answering_since);
        }
        let progress = grace.backlog.last_progress(server, self.since);
        Some(answering_since.max(progress.unwrap_or(self.since)) + grace.repair_after)
    }

    /// Returns when the bucket is next due for an attempt, or `None` if no re-send could help it.
    fn due_at(&self, grace: GracePeriod<'_>) -> Option<Instant> {
        if self.obstacle.as_ref().is_some_and(|obstacle| obstacle.reason == Reason::RepairFailed) {
            return None;
        }
        let server = match self.leader {
            Ok(_) if self.is_healthy() => return None,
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
    /// Takes in all of a table's buckets, in order of id. Returns the leader starts that they show.
    pub fn observe(&mut self, buckets: &[Bucket], now: Instant) -> Vec<LeaderStart> {
        self.waits.retain(|id, _| buckets.binary_search_by_key(id, |bucket| bucket.id).is_ok());
        let mut leader_starts = Vec::new();
        for bucket in buckets {
            let wait = self.waits.entry(bucket.id).or_insert_with(|| BucketWait::new(bucket, now));
            leader_starts.extend(wait.observe(bucket, now));
        }
        if self.waits.values().all(BucketWait::is_healthy) {
            self.waits.clear();
        }
        leader_starts
    }

    pub fn is_empty(&self) -> bool {
        self.waits.is_empty() && self.unnoticed_since.is_none()
    }

    /// Takes in whether the table has no partition yet, and the coordinator has not noticed it.
    pub fn observe_unnoticed(&mut self, is_unnoticed: bool, now: Instant) {
        self.unnoticed_since = is_unnoticed.then(|| self.unnoticed_since.unwrap_or(now));
    }

    /// Ends the wait of each bucket that was only examined, now that it may be repaired.
    pub fn enable_repairs(&mut self, now: Instant) {
        for wait in self.waits.values_mut().filter(|wait| wait.only_examined) {
            wait.only_examined = false;
            wait.attempts = 0;
            wait.not_before = now;
        }
    }

    /// Does what [`Self::settle`] does, for an attempt that could send nothing because of
    /// `disabled_reason`.
    pub fn examined(
        &mut self,
        outcome: &ResendOutcome,
        disabled_reason: &StatusMessage,
        now: Instant,
        delay: impl FnOnce(u32) -> Duration,
    ) {
        let would_send = outcome.would_send();
        let obstacle = match &outcome.obstacle {
            Some(obstacle) if needs_person(obstacle) => Some(obstacle.clone()),
            _ if would_send => Some(disabled_reason.clone()),
            other => other.clone(),
        };
        self.settle(
            &ResendOutcome { bucket: outcome.bucket, sends: Vec::new(), obstacle },
            now,
            delay,
        );
        if let Some(wait) = self.waits.get_mut(&outcome.bucket) {
            wait.only_examined = true;
            wait.awaits_restart = outcome.obstacle.as_ref().map_or(would_send, is_only_short);
            wait.would_send_to = outcome.sends.iter().map(|(server, _)| *server).collect();
        }
    }

    /// Returns the buckets that have been unhealthy for long enough.
    pub fn due(&self, grace: GracePeriod<'_>, now: Instant) -> BTreeSet<BucketId> {
        let is_due = |wait: &BucketWait| wait.due_at(grace).is_some_and(|at| at <= now);
        self.waits.iter().filter(|(_, wait)| is_due(wait)).map(|(id, _)| *id).collect()
    }

    /// Returns the first moment after `now` at which waiting alone makes something due.
    pub fn next_due(&self, grace: GracePeriod<'_>, now: Instant) -> Option<Instant> {
        let due = self.waits.values().filter_map(|wait| wait.due_at(grace));
        due.chain(self.leaderless_at(grace)).filter(|at| *at > now).min()
    }

    /// Returns the `due` buckets and, once, the healthy buckets of the same table or partition. One
    /// NotifyLeaderAndIsr covers all of them, and a follower that lost it seems healthy until it
    /// has stalled writes and left the ISR.
    pub fn overdue_buckets(
        &self,
        buckets: &[Bucket],
        due: &BTreeSet<BucketId>,
        grace: GracePeriod<'_>,
        now: Instant,
    ) -> Vec<OverdueBucket> {
        let partitions: BTreeSet<_> = due.iter().map(|id| id.partition).collect();
        let overdue = |bucket: &Bucket| {
            let wait = self.waits.get(&bucket.id)?;
            let is_past_grace =
                |server: &ServerId| wait.grace_ends_at(*server, grace).is_some_and(|at| at <= now);
            let past_grace: BTreeSet<_> =
                bucket.replicas.keys().copied().filter(is_past_grace).collect();
            let is_neighbour = wait.is_healthy()
                && wait.attempts == 0
                && !past_grace.is_empty()
                && partitions.contains(&bucket.id.partition);
            let znode = bucket.record.clone()?;
            if !is_neighbour && !due.contains(&bucket.id) {
                return None;
            }
            Some(OverdueBucket { bucket: bucket.id, znode, past_grace })
        };
        buckets.iter().filter_map(overdue).collect()
    }

    /// Records how an attempt at one bucket ended. It changes no other bucket's wait, and never
    /// counts as proof of a leader. `delay` is given the number of earlier attempts, and returns
    /// the time until the next.
    pub fn settle(
        &mut self,
        outcome: &ResendOutcome,
        now: Instant,
        delay: impl FnOnce(u32) -> Duration,
    ) {
        let Some(wait) = self.waits.get_mut(&outcome.bucket) else { return };
        wait.not_before = now + delay(wait.attempts);
        wait.attempts = wait.attempts.saturating_add(1);
        wait.obstacle.clone_from(&outcome.obstacle);
        wait.awaits_restart = outcome.obstacle.as_ref().is_some_and(is_only_short);
        if outcome.has_tried_to_send() {
            wait.resends += 1;
            if wait.resends >= MOST_ATTEMPTS {
                wait.obstacle = Some(outcome.as_last_attempt());
            }
        }
        wait.resent |= !outcome.sends.is_empty();
        let to_serving_leader = outcome.sends.iter().any(|(_, why)| *why == Resend::StaleLeader);
        wait.recheck_leader =
            to_serving_leader || (wait.recheck_leader && !outcome.is_conclusive());
    }

    /// Records why a bucket is left alone, without putting off its next attempt.
    pub fn explain(&mut self, bucket: BucketId, obstacle: &StatusMessage) {
        if let Some(wait) = self.waits.get_mut(&bucket) {
            wait.obstacle = Some(obstacle.clone());
        }
    }

    /// Whether only a restart will refill the bucket's ISR. That is never so if a log has diverged,
    /// since a restart would let that log back into the ISR.
    pub fn awaits_restart(&self, bucket: BucketId) -> bool {
        self.waits.get(&bucket).is_some_and(|wait| wait.awaits_restart)
    }

    /// Returns the servers that will get a re-send once repairs are enabled. A server that has not
    /// opened its log is among them, since that takes a NotifyLeaderAndIsr too.
    pub fn would_send_to(&self, bucket: &Bucket, disabled_reason: &StatusMessage) -> Vec<ServerId> {
        match self.waits.get(&bucket.id).filter(|it| it.obstacle.as_ref() == Some(disabled_reason))
        {
            None => Vec::new(),
            Some(wait) if !wait.would_send_to.is_empty() => wait.would_send_to.clone(),
            Some(BucketWait { leader: Err(LeaderFault::NotLeading(server)), .. }) => vec![*server],
            Some(_) => bucket.out_of_sync().collect(),
        }
    }

    /// Returns what stands in the way of the bucket's repair, if that is known.
    pub fn obstacle(&self, bucket: BucketId) -> Option<&StatusMessage> {
        self.waits.get(&bucket)?.obstacle.as_ref()
    }

    /// Whether no bucket has had a leader for `repair_after`, although its servers answer.
    pub fn is_leaderless(&self, grace: GracePeriod<'_>, now: Instant) -> bool {
        self.leaderless_at(grace).is_some_and(|at| at <= now)
    }

    fn leaderless_at(&self, grace: GracePeriod<'_>) -> Option<Instant> {
        Some(self.unelected_since()? + grace.repair_after)
    }

    /// Returns since when the table has been seen with no election at all, although its servers answer.
    pub fn unelected_since(&self) -> Option<Instant> {
        let unelected_since = |wait: &BucketWait| {
            let never_elected = wait.election.is_none() && wait.version.is_none();
            if never_elected { wait.answering_since.values().min().copied() } else { None }
        };
        let since: Option<Vec<Instant>> = self.waits.values().map(unelected_since).collect();
        since?.into_iter().max().or(self.unnoticed_since)
    }
}

#[cfg(test)]
mod tests;
