//! Remembers what servers and ZooKeeper have said before, because a server that restarts forgets
//! its leader epochs.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    replica_status::{Bucket, Election, Leadership},
    wire::Peer,
};
use crate::schema::{AssignmentId, BucketId, ServerId};

#[derive(Default)]
pub struct ReplicaHistory {
    /// The socket on which each server has shown that it holds its replicas. A restart closes that
    /// socket, which ends the proof.
    proven: Mutex<HashMap<ServerId, Weak<Peer>>>,
    /// The leader epochs that each server had before Tablekeeper restarted it.
    epochs: Mutex<HashMap<ServerId, BTreeMap<BucketId, Option<i32>>>>,
    /// The elections of each bucket. Only a bucket that has had a second election has an entry.
    histories: Mutex<HashMap<BucketId, History>>,
    /// When the last scan began that read the znode of every bucket.
    last_whole_scan: Mutex<Option<Instant>>,
}

/// What probes have shown of one bucket's elections.
struct History {
    latest: Election,
    /// A time at which the latest election had not been held yet.
    held_after: Option<Instant>,
    /// When the latest election's leader was first seen to lead, and for how long it has been since.
    leading: Option<(Instant, Duration)>,
    previous: Option<Election>,
    /// For how long the previous election's leader was seen to lead.
    previous_led_for: Duration,
    full: Option<FullIsr>,
    /// The replicas that are not in the ISR, each with the last leader epoch under which it was seen there.
    out_of_sync: BTreeMap<ServerId, Option<i32>>,
    /// The replicas at the last probe. One that a move has added since was never in the ISR.
    replicas: Arc<BTreeMap<ServerId, Leadership>>,
}

/// The last leader epoch under which a bucket's ISR was seen to be full.
#[derive(Clone, Copy)]
struct FullIsr {
    epoch: i32,
    first_seen: Instant,
    /// The time from `first_seen` until the ISR was last seen to be full.
    lasted: Duration,
}

impl ReplicaHistory {
    /// Whether the server has shown all of its replicas on this very socket.
    pub fn has_recovered(&self, server: ServerId, socket: &Arc<Peer>) -> bool {
        self.proven.lock().get(&server).is_some_and(|known| known.ptr_eq(&Arc::downgrade(socket)))
    }

    pub fn record_recovery(&self, server: ServerId, socket: &Arc<Peer>) {
        self.proven.lock().insert(server, Arc::downgrade(socket));
    }

    pub fn record_epochs_before_restart(
        &self,
        server: ServerId,
        epochs: BTreeMap<BucketId, Option<i32>>,
    ) {
        self.epochs.lock().insert(server, epochs);
    }

    /// Returns the leader epoch that an in-sync replica had before Tablekeeper restarted its
    /// server.
    pub fn epoch_before(&self, server: ServerId, bucket: BucketId) -> Option<i32> {
        *self.epochs.lock().get(&server)?.get(&bucket)?
    }

    /// Returns the latest leader epoch that a replica's log is known to agree with. That is an
    /// election that the replica won, or one under which the ISR stayed full for `lag`. A replica
    /// that had missed the election would have left the ISR within that time. For the same reason,
    /// the latest leader, who was elected from the ISR, agrees with a predecessor that led for `lag`.
    pub fn settled_epoch(&self, server: ServerId, bucket: BucketId, lag: Duration) -> Option<i32> {
        let histories = self.histories.lock();
        let History { latest, previous, previous_led_for, full, .. } = histories.get(&bucket)?;
        let won = previous.filter(|election| election.leader == server).map(|it| it.epoch);
        let followed = full.filter(|full| full.lasted >= lag).map(|full| full.epoch);
        let has_outlasted = latest.leader == server && *previous_led_for >= lag;
        let outlasted = if has_outlasted { previous.map(|it| it.epoch) } else { None };
        won.max(followed).max(outlasted)
    }

    /// Whether the bucket's election is known to have been held after `moment`.
    pub fn is_held_after(&self, bucket: BucketId, election: Election, moment: Instant) -> bool {
        let histories = self.histories.lock();
        histories
            .get(&bucket)
            .is_some_and(|it| it.latest == election && it.held_after >= Some(moment))
    }

    /// Returns the last leader epoch under which a replica was seen in the ISR that it has left.
    pub fn last_in_sync(&self, server: ServerId, bucket: BucketId) -> Option<i32> {
        *self.histories.lock().get(&bucket)?.out_of_sync.get(&server)?
    }

    pub fn record_whole_scan(&self, began: Instant) {
        *self.last_whole_scan.lock() = Some(began);
    }

    /// Records the elections and ISRs that a probe has read from ZooKeeper.
    pub fn observe<'a>(&self, buckets: impl Iterator<Item = &'a Bucket>) {
        let held_after = *self.last_whole_scan.lock();
        let mut histories = self.histories.lock();
        for bucket in buckets {
            let Some(latest) = bucket.record.as_ref().and_then(|it| it.election) else { continue };
            if latest.epoch == 0 {
                histories.remove(&bucket.id);
                continue;
            }
            let earlier_epoch = histories.get(&bucket.id).map(|history| history.latest.epoch);
            let history = histories.entry(bucket.id).or_insert(History {
                latest,
                held_after,
                leading: None,
                previous: None,
                previous_led_for: Duration::ZERO,
                full: None,
                out_of_sync: BTreeMap::new(),
                replicas: bucket.replicas.clone(),
            });
            let last_in_sync = |server: ServerId| {
                let if_it_was = earlier_epoch.filter(|_| history.replicas.contains_key(&server));
                (server, history.out_of_sync.get(&server).copied().unwrap_or(if_it_was))
            };
            history.out_of_sync = bucket.out_of_sync().map(last_in_sync).collect();
            history.replicas = bucket.replicas.clone();
            if history.latest != latest {
                history.previous = Some(history.latest);
                history.previous_led_for = history.leading.take().map_or(Duration::ZERO, |it| it.1);
                history.latest = latest;
                history.held_after = held_after;
            }
            if bucket.replicas.get(&latest.leader) == Some(&Leadership::Leads) {
                let since = history.leading.map_or_else(Instant::now, |(since, _)| since);
                history.leading = Some((since, since.elapsed()));
            }
            if bucket.out_of_sync().next().is_none() {
                let first_seen = match history.full {
                    Some(full) if full.epoch == latest.epoch => full.first_seen,
                    _ => Instant::now(),
                };
                history.full =
                    Some(FullIsr { epoch: latest.epoch, first_seen, lasted: first_seen.elapsed() });
            }
        }
    }

    /// Forgets the elections of every table and partition that is not among `assignments`.
    pub fn keep_only(&self, assignments: &BTreeSet<AssignmentId>) {
        self.histories.lock().retain(|bucket, _| assignments.contains(&(*bucket).into()));
    }
}
