//! Tests of how a table's buckets are summed up for its status.

use tokio::time::Instant;

use super::*;
use crate::{
    engine::fluss::{
        client::Leadership::{DoesNotLead as No, Leads, Silent},
        fixtures::{bucket, isr_of, replica_status},
        leaders::rules::ResendOutcome,
    },
    schema::{Partition, PartitionId},
};

fn short(mut bucket: Bucket) -> Bucket {
    isr_of(&mut bucket).remove(&ServerId(2));
    bucket
}

/// Returns the health of a table. Each bucket comes with the obstacle to its repair, if any.
fn of(buckets: &[(Bucket, Option<Reason>)]) -> Health {
    let seen = replica_status(buckets.iter().map(|it| it.0.clone()).collect());
    let now = Instant::now();
    let mut tracker = LeaderTracker::default();
    tracker.observe(&seen.buckets, now);
    for (bucket, reason) in buckets {
        let obstacle = reason.map(|reason| reason.because("held"));
        tracker.settle(
            &ResendOutcome { bucket: bucket.id, sends: Vec::new(), obstacle },
            now,
            |_| Default::default(),
        );
    }
    of_buckets(&seen, &tracker, false, Duration::from_secs(30))
}

fn reasons(findings: &[StatusMessage]) -> Vec<Reason> {
    findings.iter().map(|finding| finding.reason).collect()
}

#[test]
fn only_proven_leaders_are_counted() {
    let healthy = [0, 1].map(|number| (bucket(number, [Leads, No, No]), None));
    assert!(
        matches!(of(&healthy).outcome, Outcome::Ready(_)) && of(&healthy).in_sync.0 == Some(true)
    );

    let health = of(&[
        &healthy[..],
        &[(bucket(2, [No, No, No]), None), (bucket(3, [Silent, No, No]), None)],
    ]
    .concat());
    assert_eq!(health.buckets, BucketCount { total: 4, active: 2 });
    assert_eq!(
        health.leaders.unwrap(),
        [Leader { server: ServerId(0), address: String::new(), count: 2 }]
    );
    let summary = "2 of 4 buckets without a proven leader; bucket 2: server 0 is advertised as leader but \
                   does not lead; its NotifyLeaderAndIsr may only be delayed, so a re-send waits for 30s";
    assert_eq!(health.outcome, Outcome::Waiting(Reason::LeaderNotServing.because(summary)));
    assert_eq!(
        health.pending[1].message,
        "bucket 3: its leader, server 0, does not answer (no answer)"
    );
    assert_eq!((health.findings, health.awaits_restart), (vec![], false));
}

#[test]
fn what_needs_a_person_comes_first_and_stalls() {
    let idle = |number, hold| (bucket(number, [No, No, No]), hold);
    let disabled = Some(Reason::RepairDisabled);
    let ahead = Some(Reason::FollowerAhead);
    let health = of(&[idle(0, None), idle(1, disabled), idle(2, ahead), idle(3, ahead)]);
    assert_eq!(Vec::from_iter(health.pending.iter().map(|row| row.bucket)), [2, 3, 1, 0]);
    assert!(health.pending[0].message.ends_with("does not lead; held"));
    assert!(matches!(health.outcome, Outcome::Stalled(why) if why.reason == Reason::FollowerAhead));
    assert_eq!(reasons(&health.findings), [Reason::FollowerAhead, Reason::LeaderNotServing]);
}

#[test]
fn a_short_isr_leaves_it_ready() {
    let with = |holds: [Option<Reason>; 2]| {
        of(&[0, 1].map(|at| (short(bucket(at, [Leads, No, No])), holds[at as usize])))
    };
    let some = with([None, Some(Reason::IsrShort)]);
    let all = with([Some(Reason::IsrShort); 2]);
    assert!(matches!(some.outcome, Outcome::Ready(_)));
    let summary = Reason::IsrShort.because(
        "2 of 2 buckets short of in-sync replicas; bucket 1: the ISR lacks server 2; held",
    );
    assert_eq!(some.in_sync, (Some(false), summary));
    assert_eq!([some.awaits_restart, all.awaits_restart], [false, true]);
}

#[test]
fn a_bucket_that_was_never_led_is_named_by_its_partition() {
    let mut seen =
        replica_status(vec![Bucket { election: None, record: None, ..bucket(0, [No, No, No]) }]);
    seen.partitions.push(Partition { id: PartitionId(1), name: "eu".into() });
    seen.buckets[0].id.partition = Some(PartitionId(1));
    let health = of_buckets(&seen, &LeaderTracker::default(), true, Duration::ZERO);
    assert_eq!(health.pending[0].message, "bucket 0 of partition eu: no leader is elected");
    assert_eq!((health.in_sync.0, reasons(&health.findings)), (None, vec![Reason::NeverActivated]));
}
