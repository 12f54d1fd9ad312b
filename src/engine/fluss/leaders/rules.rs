//! The guards on re-sending a leader notice.
//!
//! Fluss has no way to find where two logs part. A replica that is told of an election late keeps
//! whatever it has beyond the new leader's start, rejoins the ISR with it, and hides the leader's
//! rows at those offsets when it next leads. So logs are compared before anything is sent.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    engine::fluss::client::{Election, LeaderAndIsr},
    guard::Guard,
    schema::{BucketId, ServerId},
    status::{Reason, StatusMessage, text},
};

/// A bucket whose record has stood unchanged for `repairAfter`.
#[derive(Clone, Debug)]
pub struct OverdueBucket {
    pub bucket: BucketId,
    pub record: LeaderAndIsr,
    /// The servers that have had time enough. A re-send to another could overtake the original,
    /// and the coordinator would then take that replica offline.
    pub past_grace: BTreeSet<ServerId>,
}

/// What a server said of its replica just now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplicaReport {
    /// The last election that it heard of since it started.
    pub leader_epoch: Option<i32>,
    pub leads: bool,
    /// Only read from an elected leader that leads.
    pub bucket_epoch: Option<i32>,
    /// Where its log ended when it began to lead.
    pub began_at: Option<i64>,
    pub log_end: Option<i64>,
    /// Only read from one that has restarted. A notice cuts its log back to here.
    pub high_watermark: Option<i64>,
    /// The election that it knew, while in sync, before that restart.
    pub earlier_epoch: Option<i32>,
    /// An election that its log is known to agree with, perhaps not the last.
    pub settled_epoch: Option<i32>,
    /// It has been made to stop copying, before its log was read.
    pub is_halted: bool,
}

impl ReplicaReport {
    /// Whether its log may grow between being read and its notice. A leader's may, but it gives up
    /// those rows when it begins to follow.
    pub fn may_be_copying(&self) -> bool {
        self.leader_epoch.is_some() && !self.leads && !Guard::FollowerStopped.allows(self.is_halted)
    }
}

/// Every assigned replica, or why it could not be asked.
pub type ReplicaReports = BTreeMap<ServerId, Result<ReplicaReport, StatusMessage>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resend {
    IdleLeader,
    StaleLeader,
    Follower,
}

/// What is to be sent for one bucket, or was, and why anything was not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResendOutcome {
    pub bucket: BucketId,
    pub sends: Vec<(ServerId, Resend)>,
    pub note: Option<StatusMessage>,
}

impl ResendOutcome {
    pub fn held(bucket: BucketId, note: StatusMessage) -> Self {
        Self { bucket, sends: Vec::new(), note: Some(note) }
    }

    /// Whether the bucket was read in full and looking again soon would show the same.
    pub fn is_conclusive(&self) -> bool {
        let stands = |note: &StatusMessage| needs_person(note) || note.reason == Reason::IsrShort;
        self.sends.is_empty() && self.note.as_ref().is_none_or(stands)
    }
}

pub fn needs_person(note: &StatusMessage) -> bool {
    use Reason::{FollowerAhead, MissedElections, NeedsRestart};
    matches!(note.reason, FollowerAhead | MissedElections | NeedsRestart)
}

/// Whether any replica missed something, so that the logs must be read before judging.
pub fn needs_logs(record: &LeaderAndIsr, reports: &ReplicaReports) -> bool {
    let epoch = record.election.map(|election| election.epoch);
    reports.values().flatten().any(|replica| {
        replica.leader_epoch < epoch
            || replica.bucket_epoch.is_some_and(|known| known < record.bucket_epoch)
    })
}

/// `down` has the servers that the coordinator has written off.
pub fn judge(
    overdue: &OverdueBucket,
    reports: &ReplicaReports,
    down: &BTreeSet<ServerId>,
) -> ResendOutcome {
    let judged = Case::new(overdue, reports).and_then(|case| case.judge(down));
    judged.unwrap_or_else(|note| ResendOutcome::held(overdue.bucket, note))
}

struct Case<'a> {
    overdue: &'a OverdueBucket,
    reports: &'a ReplicaReports,
    election: Election,
    leader: ReplicaReport,
}

impl<'a> Case<'a> {
    fn new(overdue: &'a OverdueBucket, reports: &'a ReplicaReports) -> Result<Self, StatusMessage> {
        let changed = || Reason::RecordChanged.because("the election has moved on");
        let election = overdue.record.election.ok_or_else(changed)?;
        if reports.values().flatten().any(|replica| replica.leader_epoch > Some(election.epoch)) {
            return Err(changed());
        }
        let leader = reports.get(&election.leader).ok_or_else(changed)?.clone()?;
        Ok(Self { overdue, reports, election, leader })
    }

    fn judge(&self, down: &BTreeSet<ServerId>) -> Result<ResendOutcome, StatusMessage> {
        let mut outcome =
            ResendOutcome { bucket: self.overdue.bucket, sends: Vec::new(), note: None };
        let has_second_leader = self.followers().any(|(_, follower)| follower.leads);
        if let Some(resend) = self.leader_resend()? {
            self.require_past_grace(self.election.leader)?;
            self.require_longest_log(down)?;
            // While a deposed leader takes writes, logs may grow after they were compared.
            if Guard::DeposedLeaderFirst.allows(!has_second_leader) {
                outcome.sends.push((self.election.leader, resend));
            }
        }
        for (server, follower) in self.followers().filter(|(_, f)| self.missed_election(f)) {
            match self
                .require_past_grace(server)
                .and_then(|()| self.require_prefix(server, follower))
            {
                Ok(()) => outcome.sends.push((server, Resend::Follower)),
                // It may still be copying from this leader. If not, Fluss takes it out of the ISR.
                Err(_) if self.overdue.record.isr.contains(&server) && !follower.leads => {}
                Err(note) => outcome.note = Some(note),
            }
        }
        if outcome.sends.is_empty() && outcome.note.is_none() {
            outcome.note = self.short_isr();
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
            // Below the record's, its own ISR changes are refused, so none can be overwritten.
            (true, Some(epoch)) => {
                let is_behind = epoch < self.overdue.record.bucket_epoch;
                Ok(Guard::ServingLeaderIsBehind.allows(is_behind).then_some(Resend::StaleLeader))
            }
            (true, None) => Err(unreadable(server, "bucket epoch")),
        }
    }

    fn require_past_grace(&self, server: ServerId) -> Result<(), StatusMessage> {
        if self.overdue.past_grace.contains(&server) {
            return Ok(());
        }
        Err(Reason::EngineBusy.because(format!("server {server} may yet get its own notice")))
    }

    /// No replica may be ahead of a server that is told to lead. One outside the ISR may be waiting
    /// to copy from it too, unless it is down or holds no log.
    fn require_longest_log(&self, down: &BTreeSet<ServerId>) -> Result<(), StatusMessage> {
        let leader = self.election.leader;
        let leader_end = self.leader.log_end.ok_or_else(|| unreadable(leader, "log end"))?;
        for (server, replica) in self.reports {
            let is_out = !self.overdue.record.isr.contains(server);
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
                Err(note) => return Err(note.clone()),
            }
        }
        Ok(())
    }

    /// A server that the coordinator has written off may still run, with a longer log, and wait to
    /// copy from the idle leader. If no other has left the ISR, it is the leader that was deposed,
    /// whose longer log is its own to give up.
    fn require_deposed(&self, server: ServerId) -> Result<(), StatusMessage> {
        let Election { leader, epoch } = self.election;
        let outside = self.reports.keys().filter(|id| !self.overdue.record.isr.contains(id));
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

    /// A follower's log must be a prefix of the leader's.
    fn require_prefix(
        &self,
        server: ServerId,
        follower: &ReplicaReport,
    ) -> Result<(), StatusMessage> {
        let Election { leader, epoch } = self.election;
        let end = follower.log_end.ok_or_else(|| unreadable(server, "log end"))?;
        let end = follower.high_watermark.map_or(end, |bucket_wait| bucket_wait.min(end));
        // An empty log is a prefix, and so is one that was copied from this leader or the only one.
        if end == 0 || epoch == 0 || follower.earlier_epoch == Some(epoch) {
            return Ok(());
        }
        let start = match (self.leader.leads, self.missed_election(&self.leader)) {
            (false, _) => self.leader.log_end,
            (true, false) => self.leader.began_at,
            // It is about to begin again, at an offset that is not known yet.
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
        // One that has restarted no longer says what it heard, and its rows show only the first.
        let heard = follower.leader_epoch.or(follower.earlier_epoch.max(follower.settled_epoch));
        let known = heard.unwrap_or(0);
        if !Guard::OneMissedElection.allows(known >= epoch - 1) {
            let missed = if follower.leader_epoch.is_some() { "missed" } else { "may have missed" };
            return Err(Reason::MissedElections.because(format!(
                "server {server} {missed} several elections, so its log may differ from the \
                 leader's; {remedy}"
            )));
        }
        Ok(())
    }

    fn short_isr(&self) -> Option<StatusMessage> {
        let outside = self.reports.iter().filter(|(id, _)| !self.overdue.record.isr.contains(id));
        let (answering, silent): (Vec<_>, Vec<_>) =
            outside.partition(|(_, replica)| replica.is_ok());
        let servers =
            |rows: Vec<(&ServerId, _)>| text::named("server", rows.iter().map(|row| row.0));
        if !answering.is_empty() {
            return Some(Reason::IsrShort.because(format!(
                "no NotifyLeaderAndIsr was lost, so none is sent again; if the ISR stays short, restart {}",
                servers(answering)
            )));
        }
        if silent.is_empty() {
            return None;
        }
        Some(
            Reason::IsrShort
                .because(format!("{} must be up again to rejoin the ISR", servers(silent))),
        )
    }
}

fn unreadable(server: ServerId, what: &str) -> StatusMessage {
    Reason::ReplicaUnreadable.because(format!("server {server}'s {what} is not known yet"))
}

#[cfg(test)]
mod tests;
