//! What a server knew before a restart, and whether it has taken up its replicas since.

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
    /// The socket on which each server has shown its replicas. A restart closes it.
    proven: Mutex<HashMap<ServerId, Weak<Peer>>>,
    epochs: Mutex<HashMap<ServerId, BTreeMap<BucketId, Option<i32>>>>,
    /// Only of buckets that have had a second election.
    histories: Mutex<HashMap<BucketId, History>>,
}

/// What surveys have shown of one bucket's elections.
struct History {
    latest: Election,
    previous: Option<Election>,
    /// The last epoch under which the ISR was full, when that was first seen, and how long it lasted.
    full: Option<(i32, Instant, Duration)>,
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

    /// The leader epoch that an in-sync replica had before we restarted its server.
    pub fn epoch_before(&self, server: ServerId, bucket: BucketId) -> Option<i32> {
        *self.epochs.lock().get(&server)?.get(&bucket)?
    }

    /// The latest election that a replica's log is known to agree with: one that it won, or one that
    /// it has heard of. One that it had missed would have put it out of the ISR within `lag`.
    pub fn settled_epoch(&self, server: ServerId, bucket: BucketId, lag: Duration) -> Option<i32> {
        let histories = self.histories.lock();
        let History { previous, full, .. } = histories.get(&bucket)?;
        let won = previous.filter(|election| election.leader == server).map(|it| it.epoch);
        won.max(full.filter(|(.., lasted)| *lasted >= lag).map(|(epoch, ..)| epoch))
    }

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
                (history.previous, history.latest) = (Some(history.latest), latest);
            }
            if bucket.out_of_sync().next().is_none() {
                let same = history.full.filter(|(epoch, ..)| *epoch == latest.epoch);
                let since = same.map_or_else(Instant::now, |(_, since, _)| since);
                history.full = Some((latest.epoch, since, since.elapsed()));
            }
        }
    }

    pub fn keep_only(&self, assignments: &BTreeSet<AssignmentId>) {
        self.histories.lock().retain(|bucket, _| assignments.contains(&(*bucket).into()));
    }
}
