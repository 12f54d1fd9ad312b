//! Tests of the rules for re-sending NotifyLeaderAndIsr.

use super::*;
use crate::engine::fluss::{client::Leadership, fixtures::bucket};

/// Returns a bucket whose leader, server 0, was elected at leader epoch 3. Its bucket epoch is 5.
fn overdue(isr: &[i64]) -> OverdueBucket {
    let bucket = bucket(0, [Leadership::Silent; 3]);
    let mut znode = bucket.record.unwrap();
    znode.election = Some(Election { leader: ServerId(0), epoch: 3 });
    znode.bucket_epoch = 5;
    znode.isr = BTreeSet::from_iter(isr.iter().copied().map(ServerId)).into();
    OverdueBucket {
        bucket: bucket.id,
        znode,
        past_grace: bucket.replicas.keys().copied().collect(),
    }
}

/// Returns the report of a leader that began at offset 100, and whose log ends at 150.
fn serving(bucket_epoch: i32) -> Result<ReplicaReport, StatusMessage> {
    Ok(ReplicaReport {
        leads: true,
        bucket_epoch: Some(bucket_epoch),
        began_at: Some(100),
        settled_epoch: Some(2),
        ..at(3, 150)?
    })
}

fn at(leader_epoch: i32, log_end: i64) -> Result<ReplicaReport, StatusMessage> {
    Ok(ReplicaReport {
        leader_epoch: Some(leader_epoch),
        last_in_sync: Some(leader_epoch),
        log_end: Some(log_end),
        ..ReplicaReport::default()
    })
}

fn down() -> Result<ReplicaReport, StatusMessage> {
    Err(Reason::EngineUnreachable.because("down"))
}

fn outcome(
    overdue: &OverdueBucket,
    replicas: [Result<ReplicaReport, StatusMessage>; 3],
) -> (Vec<(i64, Resend)>, Option<Reason>) {
    let reports: ReplicaReports = (0..).map(ServerId).zip(replicas).collect();
    let down = reports.iter().filter(|(_, replica)| **replica == down()).map(|(id, _)| *id);
    let outcome = judge(overdue, &reports, &down.collect());
    let sends = outcome.sends.iter().map(|(server, why)| (server.0, *why)).collect();
    (sends, outcome.obstacle.map(|obstacle| obstacle.reason))
}

fn held(reason: Reason) -> (Vec<(i64, Resend)>, Option<Reason>) {
    (vec![], Some(reason))
}

#[test]
fn an_idle_leader_is_told_only_if_no_replica_is_ahead() {
    let two = overdue(&[0, 1]);
    let sent = (vec![(0, Resend::IdleLeader)], None);
    assert_eq!(outcome(&two, [at(2, 100), at(3, 100), down()]), sent);
    assert_eq!(outcome(&two, [at(2, 100), at(3, 101), down()]), held(Reason::FollowerAhead));
    assert_eq!(outcome(&two, [at(2, 100), at(3, 90), at(3, 101)]), held(Reason::FollowerAhead));
}

#[test]
fn an_in_sync_follower_that_cannot_be_read_is_not_assumed_to_be_behind() {
    let all = overdue(&[0, 1, 2]);
    assert_eq!(outcome(&all, [at(2, 100), at(3, 100), down()]), held(Reason::EngineUnreachable));
    let unread = Ok(ReplicaReport::default());
    assert_eq!(outcome(&all, [at(2, 100), at(3, 100), unread]), held(Reason::ReplicaUnreadable));
}

#[test]
fn an_unreadable_follower_outside_the_isr_holds_up_a_resend_unless_it_is_down() {
    let two = overdue(&[0, 1]);
    let silent = Err(Reason::EngineBusy.because("slow"));
    assert_eq!(outcome(&two, [at(2, 100), at(3, 100), silent]), held(Reason::EngineBusy));
    let restarted = outcome(&two, [at(2, 100), at(3, 100), Ok(ReplicaReport::default())]);
    assert_eq!(restarted.0, [(0, Resend::IdleLeader)]);
}

#[test]
fn a_leader_that_accepted_its_election_and_does_not_lead_is_not_sent_it_again() {
    let replicas = [at(3, 100), at(3, 100), at(3, 100)];
    assert_eq!(outcome(&overdue(&[0, 1, 2]), replicas), held(Reason::NeedsRestart));
}

#[test]
fn a_serving_leader_is_told_only_if_its_bucket_epoch_is_behind() {
    let two = overdue(&[0, 1]);
    let sent = (vec![(0, Resend::StaleLeader)], None);
    assert_eq!(outcome(&two, [serving(4), at(3, 150), at(3, 150)]), sent);
    assert_eq!(outcome(&two, [serving(5), at(3, 150), at(3, 150)]), held(Reason::IsrShort));
}

#[test]
fn a_follower_is_told_only_if_its_log_is_a_prefix_of_the_leaders() {
    let two = overdue(&[0, 1]);
    let with = |follower| outcome(&two, [serving(5), at(3, 150), follower]);
    let sent = (vec![(2, Resend::Follower)], None);
    assert_eq!(with(at(2, 100)), sent);
    assert_eq!(with(at(2, 101)), held(Reason::FollowerAhead));
    assert_eq!(with(at(1, 50)), held(Reason::MissedElections));
    assert_eq!(with(at(1, 0)), sent);
}

#[test]
fn a_follower_that_only_heard_of_the_previous_leader_is_not_told_of_the_next() {
    for last_in_sync in [None, Some(1)] {
        let follower = Ok(ReplicaReport { last_in_sync, ..at(2, 100).unwrap() });
        let outcome = outcome(&overdue(&[0, 1]), [serving(5), at(3, 150), follower]);
        assert_eq!(outcome, held(Reason::MissedElections));
    }
}

#[test]
fn a_follower_is_not_told_of_a_leader_that_may_have_missed_the_previous_election() {
    let unknown = || Ok(ReplicaReport { settled_epoch: None, ..serving(5)? });
    let with = |follower| outcome(&overdue(&[0, 1]), [unknown(), at(3, 150), follower]);
    assert_eq!(with(at(2, 100)), held(Reason::MissedElections));
    let previous_leader = Ok(ReplicaReport { settled_epoch: Some(2), ..at(2, 100).unwrap() });
    assert_eq!(with(previous_leader), (vec![(2, Resend::Follower)], None));
}

#[test]
fn a_second_leader_is_deposed_before_the_elected_one_is_told() {
    let second_leader = Ok(ReplicaReport { leads: true, ..at(2, 100).unwrap() });
    let judged = outcome(&overdue(&[0, 1, 2]), [at(2, 100), second_leader, at(3, 100)]);
    assert_eq!(judged, (vec![(1, Resend::Follower)], None));
}

#[test]
fn nothing_is_sent_early_or_from_a_znode_that_is_older_than_a_servers_epoch() {
    let mut all = overdue(&[0, 1, 2]);
    assert_eq!(outcome(&all, [at(2, 0), at(4, 0), at(3, 0)]), held(Reason::RecordChanged));
    all.past_grace.remove(&ServerId(0));
    assert_eq!(outcome(&all, [at(2, 0), at(3, 0), at(3, 0)]), held(Reason::EngineBusy));
}

#[test]
fn a_restarted_follower_is_judged_by_what_it_will_keep_and_whom_it_followed() {
    let with = |high_watermark, earlier_epoch| {
        let follower = ReplicaReport {
            log_end: Some(140),
            high_watermark: Some(high_watermark),
            earlier_epoch,
            ..ReplicaReport::default()
        };
        outcome(&overdue(&[0, 1]), [serving(5), at(3, 150), Ok(follower)])
    };
    let sent = (vec![(2, Resend::Follower)], None);
    assert_eq!(with(100, Some(2)), sent);
    assert_eq!(
        [with(100, Some(1)), with(100, None)],
        [(); 2].map(|()| held(Reason::MissedElections))
    );
    assert_eq!(with(140, Some(3)), sent);
    assert_eq!(with(140, Some(2)), held(Reason::FollowerAhead));
    assert_eq!(with(101, None), held(Reason::FollowerAhead));
}

#[test]
fn an_idle_leader_is_told_without_a_server_only_if_that_is_the_one_deposed() {
    let replicas = || [at(2, 100), at(3, 100), down()];
    assert_eq!(outcome(&overdue(&[0, 1]), replicas()), (vec![(0, Resend::IdleLeader)], None));
    assert_eq!(outcome(&overdue(&[0]), replicas()), held(Reason::NeedsRestart));
}

#[test]
fn logs_are_read_only_if_some_replica_has_missed_something() {
    let needs =
        |replica| needs_logs(&overdue(&[0]).znode, &ReplicaReports::from([(ServerId(0), replica)]));
    assert_eq!([serving(5), at(3, 0), serving(4), at(2, 0)].map(needs), [false, false, true, true]);
}

#[test]
fn an_attempt_is_conclusive_if_it_sent_nothing_and_nothing_will_change_by_itself() {
    let held = |reason: Reason| ResendOutcome::withheld(overdue(&[0]).bucket, reason.because(""));
    let reasons = [Reason::NeedsRestart, Reason::IsrShort, Reason::EngineBusy];
    assert_eq!(reasons.map(|it| held(it).is_conclusive()), [true, true, false]);
    assert!(
        !ResendOutcome { sends: vec![(ServerId(0), Resend::Follower)], ..held(Reason::IsrShort) }
            .is_conclusive()
    );
}

#[test]
fn a_follower_that_is_ahead_is_a_finding_unless_it_is_in_sync_and_does_not_lead() {
    let all = overdue(&[0, 1, 2]);
    assert_eq!(outcome(&all, [serving(5), at(3, 150), at(2, 101)]), (vec![], None));
    let second_leader = Ok(ReplicaReport { leads: true, ..at(2, 101).unwrap() });
    assert_eq!(outcome(&all, [serving(5), at(3, 150), second_leader]), held(Reason::FollowerAhead));
}
