//! The rules for the repairs of a move. They make no calls.

use std::collections::BTreeMap;

use crate::{
    engine::fluss::{
        client::{Bucket, Leadership, rebalance::Move},
        leaders::tracker,
    },
    guard::Guard,
    schema::ServerId,
};

/// The offsets of one bucket's logs. The leader's committed offset is read before the assigned logs'
/// ends, and so is the end of the log that is to go.
#[derive(Clone, Debug, Default)]
pub struct Logs {
    pub stray_end: Option<i64>,
    pub committed: Option<i64>,
    pub assigned_ends: BTreeMap<ServerId, i64>,
}

/// Why a replica outside its bucket's assignment is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The bucket is not proven to be whole without it. That may pass.
    NotInSync,
    /// It has rows, or has heard of an election, that the leader has not. Only a person can tell
    /// whether they matter.
    Ahead,
}

/// Judges the replica of `bucket` that `server` holds with the leader epoch `epoch`.
pub fn may_delete(
    bucket: &Bucket,
    server: ServerId,
    epoch: Option<i32>,
    logs: &Logs,
) -> Result<(), Doubt> {
    let (Some(election), Some(record)) = (bucket.election, &bucket.record) else {
        return Err(Doubt::NotInSync);
    };
    // A server that was killed stays in the ISR for a while, even if it returns with no log.
    let has_every_row = |server: &ServerId| {
        logs.committed.is_some() && logs.assigned_ends.get(server).copied() >= logs.committed
    };
    let is_in_sync = tracker::leader(bucket).is_ok()
        && record.isr.iter().eq(bucket.replicas.keys())
        && bucket.replicas.keys().all(has_every_row);
    if bucket.replicas.contains_key(&server) || !Guard::AssignedReplicasInSync.allows(is_in_sync) {
        return Err(Doubt::NotInSync);
    }
    let leader_end = logs.assigned_ends.get(&election.leader).copied();
    if epoch > Some(election.epoch) || (leader_end.is_some() && logs.stray_end > leader_end) {
        return Err(Doubt::Ahead);
    }
    Ok(())
}

/// Whether the coordinator has given the bucket its new replicas. A bucket that is merely not where
/// the plan found it may be another one, to which a restored ZooKeeper has given the same id.
pub fn has_begun(planned: &Move, bucket: &Bucket) -> bool {
    !bucket.replicas.keys().eq(&planned.from)
        && planned.to.iter().all(|server| bucket.replicas.contains_key(server))
}

/// Whether a move has all that it needs, and waits only for a change of the ISR that is not due. A
/// coordinator that starts during a rebalance leaves moves in that state.
pub fn awaits_isr_change(planned: &Move, bucket: &Bucket) -> bool {
    let is_election_only = planned.changes_leader && planned.from == planned.to;
    !planned.is_over
        && !is_election_only
        && tracker::leader(bucket).is_ok()
        && bucket.servers_that(Leadership::Silent).next().is_none()
        && bucket.record.as_ref().is_some_and(|record| record.isr.is_superset(&planned.to))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fluss::{
        client::Leadership::{DoesNotLead, Leads, Silent},
        fixtures::{bucket, isr_of},
    };

    fn healthy() -> Bucket {
        bucket(0, [Leads, DoesNotLead, DoesNotLead])
    }

    fn judged(change: impl FnOnce(&mut Bucket, &mut Logs)) -> Result<(), Doubt> {
        let assigned_ends = (0..).map(ServerId).zip([12, 10, 10]).collect();
        let mut logs = Logs { stray_end: Some(12), committed: Some(10), assigned_ends };
        let mut bucket = healthy();
        change(&mut bucket, &mut logs);
        may_delete(&bucket, ServerId(3), Some(1), &logs)
    }

    #[test]
    fn a_stray_goes_only_if_every_assigned_replica_has_every_committed_row() {
        let [one, stray] = [1, 3].map(ServerId);
        assert_eq!(judged(|_, _| ()), Ok(()));
        for held in [
            judged(|bucket, _| bucket.set_answer(stray, DoesNotLead)),
            judged(|bucket, _| bucket.set_answer(ServerId(0), DoesNotLead)),
            judged(|bucket, _| _ = isr_of(bucket).remove(&one)),
            judged(|bucket, _| _ = isr_of(bucket).insert(stray)),
            judged(|bucket, _| bucket.record = None),
            judged(|_, logs| _ = logs.assigned_ends.insert(one, 9)),
            judged(|_, logs| _ = logs.assigned_ends.remove(&one)),
            judged(|_, logs| logs.committed = None),
        ] {
            assert_eq!(held, Err(Doubt::NotInSync));
        }
    }

    #[test]
    fn a_stray_that_knows_more_than_the_leader_is_left_to_a_person() {
        assert_eq!(judged(|_, logs| logs.stray_end = Some(13)), Err(Doubt::Ahead));
        let earlier = |bucket: &mut Bucket, _: &mut Logs| {
            bucket.election.as_mut().unwrap().epoch = 0;
            bucket.record.as_mut().unwrap().election = bucket.election;
        };
        assert_eq!(judged(earlier), Err(Doubt::Ahead));
    }

    fn planned(from: &[i64], to: &[i64]) -> Move {
        let [from, to] = [from, to].map(|ids| ids.iter().copied().map(ServerId).collect());
        Move {
            bucket: healthy().id,
            from,
            to,
            changes_leader: true,
            is_over: false,
            has_failed: false,
        }
    }

    #[test]
    fn a_move_has_begun_only_once_its_new_replicas_are_assigned() {
        let begun = |from: &[i64], to: &[i64]| has_begun(&planned(from, to), &healthy());
        assert!(begun(&[0, 1], &[1, 2]));
        assert!(begun(&[0, 1, 3], &[0, 1, 2]));
        assert!(!begun(&[0, 1, 2], &[0, 1, 3]));
        assert!(!begun(&[0, 1, 2], &[0, 1, 2]));
        assert!(!begun(&[1, 2, 3], &[2, 3, 4]));
    }

    #[test]
    fn only_a_move_whose_new_replicas_are_in_sync_awaits_nothing_but_a_word() {
        let awaits = |from: &[i64], to: &[i64], bucket: Bucket| {
            awaits_isr_change(&planned(from, to), &bucket)
        };
        assert!(awaits(&[0, 1], &[1, 2], healthy()));
        assert!(!awaits(&[0, 1], &[1, 3], healthy()));
        assert!(!awaits(&[0, 1, 2], &[0, 1, 2], healthy()));
        assert!(!awaits(&[0, 1], &[1, 2], bucket(0, [Leads, DoesNotLead, Silent])));
    }
}
