//! Remembers how many buckets each partition has, in the tables whose bucket count has changed.
//! Fluss 1.0 answers a client about such a partition only if the request gives its count.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;

use super::replica_status::Bucket;
use crate::schema::{AssignmentId, BucketId, PartitionId};

#[derive(Default)]
pub struct BucketCounts(Mutex<HashMap<PartitionId, i32>>);

impl BucketCounts {
    /// Takes in all of one table's buckets, in order.
    pub fn record(&self, buckets: &[Bucket], has_changed: bool) {
        for of_partition in buckets.chunk_by(|a, b| a.id.partition == b.id.partition) {
            let Some(BucketId { partition: Some(partition), number, .. }) =
                of_partition.last().map(|bucket| bucket.id)
            else {
                continue;
            };
            if has_changed {
                self.0.lock().insert(partition, number.saturating_add(1));
            } else {
                // A rebuilt cluster uses its ids again.
                self.0.lock().remove(&partition);
            }
        }
    }

    pub fn of(&self, bucket: BucketId) -> Option<i32> {
        let partition = bucket.partition?;
        self.0.lock().get(&partition).copied()
    }

    pub fn keep_only(&self, assignments: &BTreeSet<AssignmentId>) {
        self.0.lock().retain(|id, _| assignments.contains(&AssignmentId::Partition(*id)));
    }
}
