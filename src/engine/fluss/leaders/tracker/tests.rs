//! Tests of when a bucket's repair is due.

use std::time::Duration;

use tokio::time::Instant;

use super::*;
use crate::{
    engine::fluss::{
        client::Leadership::{DoesNotLead as No, Leads, Silent},
        fixtures::{bucket, isr_of},
    },
    schema::PartitionId,
};

const GRACE: Duration = Duration::from_secs(30);

fn due_after(tracker: &LeaderTracker, backlog: &Backlog, start: Instant) -> Option<u64> {
    let grace = GracePeriod { repair_after: GRACE, backlog };
    tracker.next_due(grace, start).map(|at| (at - start).as_secs())
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn only_the_elected_leaders_own_and_sole_answer_is_proof() {
    assert_eq!(leader(&bucket(0, [Leads, No, Silent])), Ok(ServerId(0)));
    assert_eq!(leader(&bucket(0, [No, No, No])), Err(LeaderFault::NotLeading(ServerId(0))));
    assert_eq!(leader(&bucket(0, [Silent, Leads, No])), Err(LeaderFault::Silent(ServerId(0))));
    assert_eq!(leader(&bucket(0, [Leads, No, Leads])), Err(LeaderFault::SecondLeader(ServerId(2))));
    let mut deposed = bucket(0, [Leads, No, No]);
    deposed.record.as_mut().unwrap().election = Some(Election { leader: ServerId(1), epoch: 2 });
    assert_eq!(leader(&deposed), Err(LeaderFault::Electing));
}

#[test]
fn a_new_znode_version_or_a_returning_server_starts_the_wait_again() {
    let start = Instant::now();
    let backlog = Backlog::default();
    let mut tracker = LeaderTracker::default();
    let mut pending = [bucket(0, [No, No, No])];
    tracker.observe(&pending, start);
    tracker.observe(&pending, start + seconds(5));
    assert_eq!(due_after(&tracker, &backlog, start), Some(30));

    tracker.observe(&[bucket(0, [Silent, No, No])], start + seconds(6));
    assert_eq!(due_after(&tracker, &backlog, start), None);
    tracker.observe(&pending, start + seconds(10));
    assert_eq!(due_after(&tracker, &backlog, start), Some(40));

    pending[0].record.as_mut().unwrap().version += 1;
    tracker.observe(&pending, start + seconds(20));
    assert_eq!(due_after(&tracker, &backlog, start), Some(50));
}

#[test]
fn a_flapping_follower_does_not_put_off_the_leaders_repair() {
    let start = Instant::now();
    let backlog = Backlog::default();
    let mut tracker = LeaderTracker::default();
    for (second, follower) in [(0, No), (10, Silent), (20, No)] {
        tracker.observe(&[bucket(0, [No, No, follower])], start + seconds(second));
    }
    assert_eq!(due_after(&tracker, &backlog, start), Some(30));
}

#[test]
fn leader_starts_of_older_buckets_put_a_repair_off_and_those_of_newer_ones_do_not() {
    let start = Instant::now();
    let mut backlog = Backlog::default();
    let mut tracker = LeaderTracker::default();
    tracker.observe(&[bucket(0, [No, No, No]), bucket(1, [No, No, No])], start);
    let at = start + seconds(20);
    for leader_start in tracker.observe(&[bucket(0, [Leads, No, No]), bucket(1, [No, No, No])], at)
    {
        backlog.record(leader_start, at, GRACE);
    }
    assert_eq!(due_after(&tracker, &backlog, start), Some(50));

    for second in 21..45 {
        let at = start + seconds(second);
        backlog.record(LeaderStart { server: ServerId(0), pending_since: at }, at, GRACE);
    }
    assert_eq!(due_after(&tracker, &backlog, start), Some(50));
}

#[test]
fn a_serving_leader_that_got_a_resend_is_checked_again_under_the_next_znode_version() {
    let start = Instant::now();
    let backlog = Backlog::default();
    let mut tracker = LeaderTracker::default();
    let mut short = bucket(0, [Leads, No, No]);
    isr_of(&mut short).remove(&ServerId(2));
    tracker.observe(&[short.clone()], start);
    let sends = vec![(ServerId(0), Resend::StaleLeader)];
    tracker.settle(&ResendOutcome { bucket: short.id, sends, obstacle: None }, start, |_| GRACE);

    let mut full = [bucket(0, [Leads, No, No])];
    full[0].record.as_mut().unwrap().version += 1;
    tracker.observe(&full, start + seconds(1));
    assert_eq!(due_after(&tracker, &backlog, start), Some(31));

    tracker.settle(
        &ResendOutcome { bucket: short.id, sends: vec![], obstacle: None },
        start,
        |_| GRACE,
    );
    tracker.observe(&full, start + seconds(31));
    assert_eq!(due_after(&tracker, &backlog, start), None);
}

/// A table's tracker, which first saw its buckets at `start`.
struct Watched {
    tracker: LeaderTracker,
    buckets: Vec<Bucket>,
    backlog: Backlog,
    start: Instant,
}

impl Watched {
    fn new(buckets: impl Into<Vec<Bucket>>) -> Self {
        let mut watched = Self {
            tracker: LeaderTracker::default(),
            buckets: buckets.into(),
            backlog: Backlog::default(),
            start: Instant::now(),
        };
        watched.tracker.observe(&watched.buckets, watched.start);
        watched
    }

    fn see(&mut self, second: u64, first: Bucket) -> usize {
        self.buckets[0] = first;
        self.tracker.observe(&self.buckets, self.start + seconds(second)).len()
    }

    /// Ends an attempt at that bucket, 30 s after the start. The wait is 10 s, and 10 s more for
    /// each earlier attempt.
    fn settle(&mut self, at: usize, send: Option<Resend>, held: Option<Reason>) {
        let outcome = self.outcome(at, send, held);
        self.tracker.settle(&outcome, self.start + GRACE, |attempts| seconds(10) * (attempts + 1));
    }

    fn outcome(&self, at: usize, send: Option<Resend>, held: Option<Reason>) -> ResendOutcome {
        let sends = Vec::from_iter(send.map(|why| (ServerId(0), why)));
        ResendOutcome {
            bucket: self.buckets[at].id,
            sends,
            obstacle: held.map(|reason| reason.because("")),
        }
    }

    fn grace(&self) -> GracePeriod<'_> {
        GracePeriod { repair_after: GRACE, backlog: &self.backlog }
    }

    fn next_due(&self) -> Option<u64> {
        due_after(&self.tracker, &self.backlog, self.start)
    }

    /// Returns each overdue bucket's number, and how many of its servers are past their grace
    /// period.
    fn overdue_buckets(&self, second: u64) -> Vec<(i32, usize)> {
        let now = self.start + seconds(second);
        let due = self.tracker.due(self.grace(), now);
        let overdue_buckets = self.tracker.overdue_buckets(&self.buckets, &due, self.grace(), now);
        overdue_buckets.iter().map(|it| (it.bucket.number, it.past_grace.len())).collect()
    }

    fn obstacle(&self) -> Option<Reason> {
        self.tracker.obstacle(self.buckets[0].id).map(|obstacle| obstacle.reason)
    }
}

fn idle() -> Bucket {
    bucket(0, [No, No, No])
}

fn serving(number: i32) -> Bucket {
    bucket(number, [Leads, No, No])
}

#[test]
fn a_due_bucket_brings_the_healthy_ones_of_its_partition_with_it_once() {
    let mut elsewhere = serving(0);
    elsewhere.id.partition = Some(PartitionId(1));
    let unhealthy = bucket(2, [Silent, No, No]);
    let mut table = Watched::new([bucket(0, [No, No, Silent]), serving(1), unhealthy, elsewhere]);
    assert_eq!(
        [table.overdue_buckets(29), table.overdue_buckets(30)],
        [vec![], vec![(0, 2), (1, 3)]]
    );
    assert_eq!(due_after(&table.tracker, &table.backlog, table.start + GRACE), None);
    table.settle(1, None, None);
    assert_eq!(table.overdue_buckets(30), [(0, 2)]);
}

#[test]
fn attempts_put_the_next_one_off_until_something_changes() {
    let mut table = Watched::new([bucket(0, [No, No, Silent]), bucket(1, [Silent; 3])]);
    table.settle(0, None, Some(Reason::IsrShort));
    table.settle(0, None, Some(Reason::IsrShort));
    table.see(31, bucket(0, [No, No, Silent]));
    assert_eq!((table.next_due(), table.obstacle()), (Some(50), Some(Reason::IsrShort)));
    assert!(table.tracker.awaits_restart(idle().id));
    table.see(32, idle());
    assert!(table.next_due() == Some(32) && !table.tracker.awaits_restart(idle().id));
    table.settle(0, None, Some(Reason::FollowerAhead));
    assert!(!table.tracker.awaits_restart(idle().id));
    table.see(33, bucket(0, [No, Leads, No]));
    assert_eq!((table.next_due(), table.obstacle()), (Some(33), None));
}

#[test]
fn only_a_leadership_that_a_server_took_up_unaided_shows_progress() {
    assert_eq!(Watched::new([idle()]).see(1, serving(0)), 1);
    let mut aided = Watched::new([idle()]);
    aided.settle(0, Some(Resend::IdleLeader), None);
    aided.settle(0, Some(Resend::IdleLeader), None);
    assert!(
        !aided.tracker.is_empty() && aided.see(31, serving(0)) == 0 && aided.tracker.is_empty()
    );
    let mut next = serving(0);
    next.election = Some(Election { leader: ServerId(0), epoch: 2 });
    next.record = None;
    assert_eq!(Watched::new([idle()]).see(1, next), 0);
}

#[test]
fn disabled_repairs_are_the_obstacle_only_to_a_resend_and_enabling_them_ends_the_wait() {
    let examined = |send, held| {
        let mut table = Watched::new([idle()]);
        let outcome = table.outcome(0, send, held);
        let disabled_reason = Reason::RepairDisabled.because("");
        table.tracker.examined(&outcome, &disabled_reason, table.start + GRACE, |_| GRACE);
        table
    };
    let said = |send, held| {
        let table = examined(send, held);
        (table.obstacle(), table.tracker.awaits_restart(idle().id))
    };
    assert_eq!(said(None, None), (None, false));
    assert_eq!(said(Some(Resend::Follower), None), (Some(Reason::RepairDisabled), true));
    assert_eq!(said(None, Some(Reason::IsrShort)), (Some(Reason::IsrShort), true));
    assert_eq!(said(None, Some(Reason::FollowerAhead)), (Some(Reason::FollowerAhead), false));

    let mut table = examined(None, None);
    table.tracker.explain(idle().id, &Reason::NoZooKeeper.because(""));
    assert_eq!((table.next_due(), table.obstacle()), (Some(60), Some(Reason::NoZooKeeper)));
    table.tracker.enable_repairs(table.start + seconds(35));
    assert_eq!(table.next_due(), Some(35));
}

#[test]
fn a_table_is_leaderless_only_if_no_bucket_has_been_elected_in_time() {
    let unelected =
        |number| Bucket { election: None, record: None, ..bucket(number, [No, No, No]) };
    let is_leaderless = |buckets: [Bucket; 2], second| {
        let table = Watched::new(buckets);
        table.tracker.is_leaderless(table.grace(), table.start + seconds(second))
    };
    assert_eq!([29, 30].map(|at| is_leaderless([unelected(0), unelected(1)], at)), [false, true]);
    assert!(!is_leaderless(
        [unelected(0), Bucket { election: None, ..bucket(1, [No, No, No]) }],
        30
    ));
}
