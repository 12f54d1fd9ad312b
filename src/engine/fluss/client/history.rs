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
    replica_status::{Bucket, Election},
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
}

/// What probes have shown of one bucket's elections.
struct History {
    latest: Election,
    previous: Option<Election>,
    full: Option<FullIsr>,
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
    /// that had missed the election would have left the ISR within that time.
    pub fn settled_epoch(&self, server: ServerId, bucket: BucketId, lag: Duration) -> Option<i32> {
        let histories = self.histories.lock();
        let History { previous, full, .. } = histories.get(&bucket)?;
        let won = previous.filter(|election| election.leader == server).map(|it| it.epoch);
        let followed = full.filter(|full| full.lasted >= lag).map(|full| full.epoch);
        won.max(followed)
    }

    /// Records the elections and ISRs that a probe has read from ZooKeeper.
    pub fn observe<'a>(&self, buckets: impl Iterator<Item = &'a Bucket>) {
        let mut histories = self.histories.lock();
        for bucket in buckets {
            let Some(latest) = bucket.record.as_ref().and_then(|it| it.election) else { continue };
            if latest.epoch == 0 {
                histories.remove(&bucket.id);
                continue;
            }
            let history = histories.entry(bucket.id).or_insert(History {
                latest,
                previous: None,
                full: None,
            });
            if history.latest != latest {
                history.previous = Some(history.latest);
                history.latest = latest;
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
