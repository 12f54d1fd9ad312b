//! Runs the repair of lost NotifyLeaderAndIsr requests for one table.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    backlog::Backlog,
    health,
    newest_table::NewestTable,
    resend,
    resend::Mode,
    rules::{OverdueBucket, Resend, ResendOutcome},
    tracker::{GracePeriod, LeaderTracker},
};
use crate::{
    engine::{
        error::{ErrorKind, Result},
        fluss::client::{FlussClient, ReplicaStatus, probe},
        health::Health,
        policy::RepairPolicy,
    },
    schema::{ServerId, TablePath},
    status::{Reason, StatusMessage, text},
};

/// How soon a table without an election is checked again. No scan wakes it when a later table has one.
const CREATION_POLL: Duration = Duration::from_secs(1);

/// What the leader repairs of all the tables of one cluster share.
pub struct LeaderRepair {
    fluss: Arc<FlussClient>,
    backlog: Mutex<Backlog>,
    newest_table: NewestTable,
    last_resend: Mutex<Option<Instant>>,
}

/// The result of [`LeaderRepair::repair`].
pub struct RepairedLeaders {
    pub health: Health,
    /// What was sent, for an Event.
    pub resent: Option<StatusMessage>,
    /// Whether the coordinator never noticed the table, so that no bucket has ever had a leader.
    pub never_activated: bool,
    /// Whether some buckets were overdue, so that their servers were asked in depth.
    pub has_asked_servers: bool,
    /// When to call again if the scans report no change.
    pub next: Option<Instant>,
}

impl LeaderRepair {
    pub fn new(fluss: Arc<FlussClient>) -> Self {
        Self {
            fluss,
            backlog: Mutex::default(),
            newest_table: NewestTable::default(),
            last_resend: Mutex::default(),
        }
    }

    pub fn has_resent_within(&self, span: Duration) -> bool {
        self.last_resend.lock().is_some_and(|at| at.elapsed() < span)
    }

    /// Updates `tracker`, and re-sends each NotifyLeaderAndIsr that is overdue and safe to send.
    /// After a send it probes `status` again, because an acknowledgement does not prove that a
    /// leader serves.
    pub async fn repair(
        &self,
        path: &TablePath,
        status: &mut ReplicaStatus,
        tracker: &mut LeaderTracker,
        policy: &RepairPolicy,
    ) -> Result<RepairedLeaders> {
        let now = Instant::now();
        let repair_after = policy.timing.repair_after;
        if policy.disabled_reason.is_none() {
            tracker.enable_repairs(now);
        }
        if status.buckets.iter().any(|bucket| bucket.election.is_some()) {
            self.newest_table.record_election(path, status.id);
        }
        tracker.observe_unnoticed(status.is_unnoticed && status.partitions.is_empty(), now);
        let overdue = self.overdue_buckets(status, tracker, repair_after, now);
        let never_activated = self.is_never_activated(path, status, tracker, repair_after).await;
        let resent = self.resend(path, status, &overdue, tracker, policy).await;
        if resent.is_some() {
            *self.last_resend.lock() = Some(Instant::now());
            let again = probe::one(&self.fluss, path).await?;
            if again.id == status.id {
                // The old revision is kept. The caller has not read the definition again, so the
                // next scan must still report a change to it.
                *status = ReplicaStatus { revision: status.revision, ..again };
                tracker.observe(&status.buckets, Instant::now());
            }
        }
        let may_be_passed =
            tracker.unelected_since().is_some_and(|since| now < since + repair_after);
        let due =
            tracker.next_due(GracePeriod { repair_after, backlog: &self.backlog.lock() }, now);
        Ok(RepairedLeaders {
            health: health::of_buckets(status, tracker, never_activated, repair_after),
            resent,
            never_activated,
            has_asked_servers: !overdue.is_empty(),
            next: due.into_iter().chain(may_be_passed.then_some(now + CREATION_POLL)).min(),
        })
    }

    fn overdue_buckets(
        &self,
        status: &ReplicaStatus,
        tracker: &mut LeaderTracker,
        repair_after: Duration,
        now: Instant,
    ) -> Vec<OverdueBucket> {
        let mut backlog = self.backlog.lock();
        for leader_start in tracker.observe(&status.buckets, now) {
            backlog.record(leader_start, now, repair_after);
        }
        let grace = GracePeriod { repair_after, backlog: &backlog };
        let due = tracker.due(grace, now);
        if let Some(why) = &status.zookeeper_failure {
            for bucket in due {
                tracker.explain(bucket, why);
            }
            return Vec::new();
        }
        tracker.overdue_buckets(&status.buckets, &due, grace, now)
    }

    async fn is_never_activated(
        &self,
        path: &TablePath,
        status: &ReplicaStatus,
        tracker: &mut LeaderTracker,
        repair_after: Duration,
    ) -> bool {
        if tracker.unelected_since().is_none() || !status.partitions.is_empty() {
            return false;
        }
        let is_leaderless = {
            let backlog = self.backlog.lock();
            tracker.is_leaderless(GracePeriod { repair_after, backlog: &backlog }, Instant::now())
        };
        // A failure to ask is reported below, once the table has waited for `repairAfter`.
        let is_passed = self.newest_table.has_passed(&self.fluss, path, status.id);
        if !is_leaderless && !is_passed.await.unwrap_or(false) {
            return false;
        }
        // A coordinator that knows of the table and elects no leader would do the same to a new one.
        let FlussClient { servers, zookeeper, noticed, .. } = &*self.fluss;
        let is_missed = async {
            let is_never_led = zookeeper.never_led(servers, path, status).await;
            let is_unnoticed = !noticed.has(servers, status.id).await?;
            match is_never_led {
                // The coordinator's word is enough to report the fault, though not to drop the table.
                Err(error) if error.kind == ErrorKind::NoZooKeeper && is_unnoticed => Ok(true),
                is_never_led => is_never_led.map(|is_never_led| is_never_led && is_unnoticed),
            }
        };
        match is_missed.await {
            Ok(is_missed) => is_missed,
            Err(error) => {
                let why = error.into();
                for bucket in &status.buckets {
                    tracker.explain(bucket.id, &why);
                }
                false
            }
        }
    }

    /// Re-sends for the overdue buckets, and returns what was sent. While repairs are disabled, it
    /// only examines them.
    async fn resend(
        &self,
        path: &TablePath,
        status: &ReplicaStatus,
        overdue: &[OverdueBucket],
        tracker: &mut LeaderTracker,
        policy: &RepairPolicy,
    ) -> Option<StatusMessage> {
        if overdue.is_empty() {
            return None;
        }
        let mode = match policy.disabled_reason {
            None => Mode::Send,
            Some(_) if policy.is_rehearsal => Mode::Rehearse,
            Some(_) => Mode::Examine,
        };
        let outcomes = resend::resend(&self.fluss, path, status, overdue, policy, mode).await;
        if let Some(why) = &policy.disabled_reason {
            for mut outcome in outcomes {
                if mode == Mode::Examine {
                    add_doubt(&mut outcome, why);
                }
                tracker
                    .examined(&outcome, why, Instant::now(), |attempts| doubled(attempts, policy));
            }
            return None;
        }
        for outcome in &outcomes {
            tracker.settle(outcome, Instant::now(), |attempts| wait(outcome, attempts, policy));
        }
        summary(&outcomes)
    }
}

/// A short ISR may be a leader's fault, which only its bucket epoch would show.
fn add_doubt(outcome: &mut ResendOutcome, disabled_reason: &StatusMessage) {
    if let Some(short) = outcome.obstacle.as_mut().filter(|it| it.reason == Reason::IsrShort) {
        *short = Reason::IsrShort.because(format!(
            "{short}; a repair would first check that the leader is up to date, but {disabled_reason}"
        ));
    }
}

/// Returns `repairAfter`, doubled for each earlier attempt up to a limit.
fn doubled(attempts: u32, policy: &RepairPolicy) -> Duration {
    const MOST_DOUBLINGS: u32 = 4;
    policy.timing.repair_after * 2_u32.pow(attempts.min(MOST_DOUBLINGS))
}

/// Returns how long a bucket waits for its next attempt after this outcome.
fn wait(outcome: &ResendOutcome, attempts: u32, policy: &RepairPolicy) -> Duration {
    if outcome.is_conclusive() {
        doubled(attempts, policy)
    } else if outcome.obstacle.is_none() {
        policy.timing.repair_after
    } else {
        policy.clock.backoff(attempts)
    }
}

fn summary(outcomes: &[ResendOutcome]) -> Option<StatusMessage> {
    let sends: Vec<&(ServerId, Resend)> =
        outcomes.iter().flat_map(|outcome| &outcome.sends).collect();
    let servers: BTreeSet<ServerId> = sends.iter().map(|(server, _)| *server).collect();
    let roles = [
        (Resend::IdleLeader, "idle leader"),
        (Resend::StaleLeader, "stale leader"),
        (Resend::Follower, "follower"),
    ];
    let counts = roles.into_iter().filter_map(|(role, noun)| {
        let count = sends.iter().filter(|(_, why)| *why == role).count();
        (count > 0).then(|| text::count(count, noun))
    });
    let roles = text::list(counts);
    let servers = text::named("server", servers);
    let message = format!("re-sent NotifyLeaderAndIsr to {roles} on {servers}");
    (!sends.is_empty()).then(|| Reason::LeaderResent.because(message))
}
