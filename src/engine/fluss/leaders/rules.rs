//! The rules that decide whether NotifyLeaderAndIsr may be sent again. They make no calls.
//!
//! Fluss has no way to find where two logs diverge. A replica that hears of an election late keeps
//! whatever it has beyond the new leader's start, rejoins the ISR with it, and hides the leader's
//! rows at those offsets when it next leads. So logs are compared before anything is sent.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    engine::{
        fluss::client::{Election, LeaderAndIsr},
        policy::MOST_ATTEMPTS,
    },
    guard::Guard,
    schema::{BucketId, ServerId},
    status::{Reason, StatusMessage, text},
};

/// A bucket whose LeaderAndIsr znode has not changed for `repairAfter`.
#[derive(Clone, Debug)]
pub struct OverdueBucket {
    pub bucket: BucketId,
    pub znode: LeaderAndIsr,
    /// The servers whose grace period is over. A re-send to any other could overtake the
    /// coordinator's own request, and the coordinator would then take that replica offline.
    pub past_grace: BTreeSet<ServerId>,
}

/// What a server said of its replica just now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplicaReport {
    /// The leader epoch of the last election that the replica has heard of since its server
    /// started.
    pub leader_epoch: Option<i32>,
    pub leads: bool,
    /// The bucket epoch, which is read only from an elected leader that leads.
    pub bucket_epoch: Option<i32>,
    /// Where the replica's log ended when it began to lead.
    pub began_at: Option<i64>,
    pub log_end: Option<i64>,
    /// The high watermark, which is read only from a replica that has heard of no election since
    /// its server started. NotifyLeaderAndIsr cuts its log back to here.
    pub high_watermark: Option<i64>,
    /// The leader epoch that the replica had, while in sync, before Tablekeeper restarted its
    /// server.
    pub earlier_epoch: Option<i32>,
    /// A leader epoch that the replica's log is known to agree with, though perhaps not the latest.
    pub settled_epoch: Option<i32>,
    /// The last leader epoch under which the replica was seen in the ISR, if it has left that.
    pub last_in_sync: Option<i32>,
    /// Whether the replica is the leader, and may have restarted since its election. A restart that
    /// no coordinator sees brings no new election, and hides where the leader began.
    pub may_have_restarted_unseen: bool,
    /// Whether the replica was made to stop fetching before its log was read.
    pub has_stopped_fetching: bool,
}

impl ReplicaReport {
    /// Whether the log may grow between being read and the re-send. A deposed leader's log may grow
    /// too, but it gives up those rows when it begins to follow.
    pub fn may_be_fetching(&self) -> bool {
        self.leader_epoch.is_some()
            && !self.leads
            && !Guard::FollowerStopped.allows(self.has_stopped_fetching)
    }
}

/// The report of every assigned replica, or why its server could not be asked.
pub type ReplicaReports = BTreeMap<ServerId, Result<ReplicaReport, StatusMessage>>;

/// Why a replica is sent NotifyLeaderAndIsr again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resend {
    /// The replica was elected, but missed the election and does not lead.
    IdleLeader,
    /// The replica leads, but its bucket epoch is behind ZooKeeper's.
    StaleLeader,
    /// The replica missed the election of another server.
    Follower,
}

/// What is to be sent for one bucket, or was sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResendOutcome {
    pub bucket: BucketId,
    pub sends: Vec<(ServerId, Resend)>,
    /// Why something that the bucket needs was not sent.
    pub obstacle: Option<StatusMessage>,
}

impl ResendOutcome {
    /// Returns the outcome in which nothing is sent, because of `obstacle`.
    pub fn withheld(bucket: BucketId, obstacle: StatusMessage) -> Self {
        Self { bucket, sends: Vec::new(), obstacle: Some(obstacle) }
    }

    /// Withholds the sends if the bucket's znode has an `unknown_key`. A request without it could
    /// make the leader erase it, whereas the coordinator's own request after a restart has it.
    pub fn unless_record_has(self, unknown_key: Option<&String>) -> Self {
        let Some(key) = unknown_key.filter(|_| !self.sends.is_empty()) else { return self };
        let servers = text::named("server", self.sends.iter().map(|(server, _)| server));
        let why = format!(
            "its record in ZooKeeper has the key {key:?}, which Tablekeeper does not know and a \
             re-send could erase; restart {servers}, or upgrade Tablekeeper"
        );
        Self::withheld(self.bucket, Reason::NeedsRestart.because(why))
    }

    /// Whether an attempt that could only examine the bucket has found work for a real one. Only
    /// that can open a log which a server does not hold.
    pub fn would_send(&self) -> bool {
        !self.sends.is_empty() || self.is_held_by(Reason::ReplicaUnreadable)
    }

    pub fn has_tried_to_send(&self) -> bool {
        !self.sends.is_empty() || self.is_held_by(Reason::ResendFailed)
    }

    fn is_held_by(&self, reason: Reason) -> bool {
        self.obstacle.as_ref().is_some_and(|obstacle| obstacle.reason == reason)
    }

    /// Says what a person can do, if no attempt is to follow this one.
    pub fn as_last_attempt(&self) -> StatusMessage {
        let last = match &self.obstacle {
            Some(obstacle) if self.sends.is_empty() => obstacle.message.clone(),
            _ => format!("{} accepted it", text::named("server", self.sends.iter().map(|it| it.0))),
        };
        Reason::RepairFailed.because(format!(
            "NotifyLeaderAndIsr was sent {MOST_ATTEMPTS} times without effect, and is not sent again \
             ({last}); read that server's log, and restart it"
        ))
    }

    /// Whether nothing was sent, and another attempt soon would find the same.
    pub fn is_conclusive(&self) -> bool {
        let is_lasting = |obstacle: &StatusMessage| {
            needs_person(obstacle) || obstacle.reason == Reason::IsrShort
        };
        self.sends.is_empty() && self.obstacle.as_ref().is_none_or(is_lasting)
    }
}

/// Whether only a person can remove this obstacle.
pub fn needs_person(obstacle: &StatusMessage) -> bool {
    use Reason::{FollowerAhead, MissedElections, NeedsRestart, RepairFailed};
    matches!(obstacle.reason, FollowerAhead | MissedElections | NeedsRestart | RepairFailed)
}

/// Whether any replica missed something, so that the logs must be read before judging.
pub fn needs_logs(znode: &LeaderAndIsr, reports: &ReplicaReports) -> bool {
    let epoch = znode.election.map(|election| election.epoch);
    reports.values().flatten().any(|replica| {
        replica.leader_epoch < epoch
            || replica.bucket_epoch.is_some_and(|known| known < znode.bucket_epoch)
    })
}

/// Decides what to send for one bucket. `down` has the servers that the coordinator no longer
/// lists.
pub fn judge(
    overdue: &OverdueBucket,
    reports: &ReplicaReports,
    down: &BTreeSet<ServerId>,
) -> ResendOutcome {
    let judged = Case::new(overdue, reports).and_then(|case| case.judge(down));
    judged.unwrap_or_else(|obstacle| ResendOutcome::withheld(overdue.bucket, obstacle))
}

/// One bucket's reports, once they are known to show no election later than ZooKeeper's.
struct Case<'a> {
    overdue: &'a OverdueBucket,
    reports: &'a ReplicaReports,
    election: Election,
    leader: ReplicaReport,
}

impl<'a> Case<'a> {
    fn new(overdue: &'a OverdueBucket, reports: &'a ReplicaReports) -> Result<Self, StatusMessage> {
        let changed = || Reason::RecordChanged.because("the election has moved on");
        let election = overdue.znode.election.ok_or_else(changed)?;
        if reports.values().flatten().any(|replica| replica.leader_epoch > Some(election.epoch)) {
            return Err(changed());
        }
        let leader = reports.get(&election.leader).ok_or_else(changed)?.clone()?;
        Ok(Self { overdue, reports, election, leader })
    }

    fn judge(&self, down: &BTreeSet<ServerId>) -> Result<ResendOutcome, StatusMessage> {
        let mut outcome =
            ResendOutcome { bucket: self.overdue.bucket, sends: Vec::new(), obstacle: None };
        let has_second_leader = self.followers().any(|(_, follower)| follower.leads);
        if let Some(resend) = self.leader_resend()? {
            self.require_past_grace(self.election.leader)?;
            self.require_longest_log(down)?;
            // While a deposed leader takes writes, logs may grow after they were compared.
            if !has_second_leader {
                outcome.sends.push((self.election.leader, resend));
            }
        }
        for (server, follower) in self.followers().filter(|(_, f)| self.missed_election(f)) {
            let allowed = self
                .require_past_grace(server)
                .and_then(|()| self.require_prefix(server, follower));
            match allowed {
                Ok(()) => outcome.sends.push((server, Resend::Follower)),
                // A follower in the ISR may still be fetching from this leader. If it is not, Fluss
                // will take it out of the ISR.
                Err(_) if self.overdue.znode.isr.contains(&server) && !follower.leads => {}
                Err(obstacle) => outcome.obstacle = Some(obstacle),
            }
        }
        if outcome.sends.is_empty() && outcome.obstacle.is_none() {
            outcome.obstacle = self.short_isr();
        }
        Ok(outcome)
    }

    fn followers(&self) -> impl Iterator<Item = (ServerId, &ReplicaReport)> {
        let others = self.reports.iter().filter(|(server, _)| **server != self.election.leader);
        others.filter_map(|(server, replica)| Some((*server, replica.as_ref().ok()?)))
    }

    fn missed_election(&self, replica: &ReplicaReport) -> bool {
        replica.leader_epoch < Some(self.election.epoch)
    }

    fn leader_resend(&self) -> Result<Option<Resend>, StatusMessage> {
        let server = self.election.leader;
        match (self.leader.leads, self.leader.bucket_epoch) {
            (false, _) if self.missed_election(&self.leader) => Ok(Some(Resend::IdleLeader)),
            (false, _) => Err(Reason::NeedsRestart.because(format!(
                "server {server} accepted its election but does not lead, and would ignore it a \
                 second time; check its log and restart it"
            ))),
            // A leader whose bucket epoch is behind ZooKeeper's has its own ISR changes refused, so
            // a re-send cannot overwrite one.
            (true, Some(epoch)) => {
                let is_behind = epoch < self.overdue.znode.bucket_epoch;
                Ok(Guard::ServingLeaderIsBehind.allows(is_behind).then_some(Resend::StaleLeader))
            }
            (true, None) => Err(unreadable(server, "bucket epoch")),
        }
    }

    fn require_past_grace(&self, server: ServerId) -> Result<(), StatusMessage> {
        if self.overdue.past_grace.contains(&server) {
            return Ok(());
        }
        Err(Reason::EngineBusy.because(format!(
            "server {server} has only just come back, and may yet hear from the coordinator"
        )))
    }

    /// Fails if any replica is ahead of the server that is to be told to lead. A replica outside
    /// the ISR counts too, since it may be waiting to fetch from that server, unless it is down or
    /// holds no log.
    fn require_longest_log(&self, down: &BTreeSet<ServerId>) -> Result<(), StatusMessage> {
        let leader = self.election.leader;
        let leader_end = self.leader.log_end.ok_or_else(|| unreadable(leader, "log end"))?;
        for (server, replica) in self.reports {
            let is_out = !self.overdue.znode.isr.contains(server);
            match replica.as_ref().map(|replica| replica.log_end) {
                Ok(Some(end)) if !Guard::LeaderHasLongestLog.allows(end <= leader_end) => {
                    return Err(Reason::FollowerAhead.because(format!(
                        "its log ends at {leader_end} and server {server}'s at {end}, so a re-send \
                         could lose rows; restart server {leader} to pass the lead on"
                    )));
                }
                Ok(Some(_)) => {}
                Ok(None) if is_out => {}
                Err(_) if is_out && down.contains(server) => self.require_deposed(*server)?,
                Ok(None) => return Err(unreadable(*server, "log end")),
                Err(obstacle) => return Err(obstacle.clone()),
            }
        }
        Ok(())
    }

    /// Fails if a server that is down may be ahead of the idle leader. A server that the
    /// coordinator no longer lists may still run, with a longer log, and wait to fetch from that
    /// leader. But if no other server has left the ISR, this one is the deposed leader, which gives
    /// up its extra rows when it begins to follow.
    fn require_deposed(&self, server: ServerId) -> Result<(), StatusMessage> {
        let Election { leader, epoch } = self.election;
        let outside = self.reports.keys().filter(|id| !self.overdue.znode.isr.contains(id));
        if self.leader.leads
            || epoch == 0
            || Guard::UnreachableMayBeAhead.allows(outside.count() == 1)
        {
            return Ok(());
        }
        Err(Reason::NeedsRestart.because(format!(
            "server {server} cannot be asked and may be ahead of server {leader}, so a re-send \
             could lose rows; bring it back, or make sure that it is stopped and restart server {leader}"
        )))
    }

    /// Fails unless the follower's log is known to be a prefix of the leader's.
    fn require_prefix(
        &self,
        server: ServerId,
        follower: &ReplicaReport,
    ) -> Result<(), StatusMessage> {
        let Election { leader, epoch } = self.election;
        let end = follower.log_end.ok_or_else(|| unreadable(server, "log end"))?;
        let end = follower.high_watermark.map_or(end, |high_watermark| high_watermark.min(end));
        // An empty log is a prefix. So is one that was fetched from this leader, or from the only
        // leader that the bucket has had.
        if end == 0 || epoch == 0 || follower.earlier_epoch == Some(epoch) {
            return Ok(());
        }
        let start = match (self.leader.leads, self.missed_election(&self.leader)) {
            (false, _) => self.leader.log_end,
            (true, false) => self.leader.began_at,
            // The leader is about to begin again, at an offset that is not known yet.
            (true, true) => None,
        };
        let start = start.ok_or_else(|| unreadable(leader, "starting offset"))?;
        let remedy =
            format!("stop server {server}, remove this bucket's log directory there, and start it");
        if !Guard::FollowerBeforeLeaderStart.allows(end <= start) {
            return Err(Reason::FollowerAhead.because(format!(
                "server {server}'s log ends at {end}, past {start} where the leader began, so a \
                 re-send could lose rows; {remedy}"
            )));
        }
        if self.leader.may_have_restarted_unseen {
            return Err(Reason::MissedElections.because(format!(
                "server {leader} may have restarted since its election while no coordinator was up, \
                 so server {server}'s log may differ from its log; {remedy}"
            )));
        }
        // A follower that has restarted no longer says which election it heard of. Unless that was
        // remembered, only the first election can be assumed.
        let heard = follower.leader_epoch.or(follower.earlier_epoch.max(follower.settled_epoch));
        let known = heard.unwrap_or(0);
        // A follower can hear of a leader that is gone before it has copied anything. Only the ISR
        // shows that it has followed one.
        let in_sync = [follower.last_in_sync, follower.earlier_epoch, follower.settled_epoch];
        let has_followed = follower.leads
            || self.overdue.znode.isr.contains(&server)
            || in_sync.into_iter().flatten().max().unwrap_or(0) >= epoch - 1;
        if !Guard::OneMissedElection.allows(known >= epoch - 1 && has_followed) {
            let is_sure = follower.leader_epoch.is_some_and(|heard| heard < epoch - 1);
            let missed = if is_sure { "missed" } else { "may have missed" };
            return Err(Reason::MissedElections.because(format!(
                "server {server} {missed} several elections, so its log may differ from the \
                 leader's; {remedy}"
            )));
        }
        // The leader may be the one that missed the previous election, and have other rows where the
        // follower has that election's. A follower that led then keeps only acknowledged rows.
        let is_follower_settled = follower.leads || follower.settled_epoch >= Some(epoch - 1);
        if !Guard::LeaderHeardPreviousElection
            .allows(is_follower_settled || self.epoch_before_election() >= epoch - 1)
        {
            return Err(Reason::MissedElections.because(format!(
                "nothing shows that server {leader} heard of the election before its own, so server \
                 {server}'s log may differ from its log; {remedy}"
            )));
        }
        Ok(())
    }

    /// The latest earlier epoch that the elected leader's log is known to agree with.
    fn epoch_before_election(&self) -> i32 {
        let ReplicaReport { leader_epoch, earlier_epoch, settled_epoch, .. } = self.leader;
        let reported = if self.missed_election(&self.leader) { leader_epoch } else { None };
        reported.max(earlier_epoch).max(settled_epoch).unwrap_or(0)
    }

    /// Explains an ISR that is short although there is nothing to send.
    fn short_isr(&self) -> Option<StatusMessage> {
        let outside = self.reports.iter().filter(|(id, _)| !self.overdue.znode.isr.contains(id));
        let (answering, silent): (Vec<_>, Vec<_>) =
            outside.partition(|(_, replica)| replica.is_ok());
        let servers =
            |rows: Vec<(&ServerId, _)>| text::named("server", rows.iter().map(|row| row.0));
        if !answering.is_empty() {
            return Some(Reason::IsrShort.because(format!(
                "no server has missed an election; if the ISR stays short, restart {}",
                servers(answering)
            )));
        }
        if silent.is_empty() {
            return None;
        }
        Some(Reason::IsrShort.because(format!("start {} again", servers(silent))))
    }
}

fn unreadable(server: ServerId, what: &str) -> StatusMessage {
    Reason::ReplicaUnreadable.because(format!("server {server}'s {what} is not known yet"))
}

#[cfg(test)]
mod tests;
