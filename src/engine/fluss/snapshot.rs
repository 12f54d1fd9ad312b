//! What one scan found in a whole Fluss cluster, whether or not a Table declares it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;

use super::client::{
    Leadership, ReplicaStatus,
    rebalance::{Plan, Tags},
};
use crate::{
    engine::error::EngineError,
    schema::{AssignmentId, BucketId, ServerId, TablePath},
};

/// The names and ids that a cluster has.
#[derive(Clone, Debug)]
pub struct Listing {
    pub tables: Arc<[TablePath]>,
    /// The ids that have an assignment in ZooKeeper. They are read before `tables`.
    pub assignments: Result<BTreeSet<AssignmentId>, EngineError>,
    /// The latest rebalance. It is read before `tables`, and so are the tags.
    pub plan: Result<Option<Plan>, EngineError>,
    pub tags: Result<Tags, EngineError>,
}

impl Listing {
    pub fn running_plan(&self) -> Option<&Plan> {
        self.plan.as_ref().ok()?.as_ref().filter(|plan| plan.is_running)
    }
}

/// The result of one scan of a whole cluster.
#[derive(Clone, Debug)]
pub struct ClusterSnapshot {
    pub began: Instant,
    pub ended: Instant,
    pub listing: Result<Listing, EngineError>,
    /// One result for each table of the listing, in the same order.
    pub statuses: Vec<Result<Arc<ReplicaStatus>, EngineError>>,
}

impl ClusterSnapshot {
    pub fn tables(
        &self,
    ) -> impl Iterator<Item = (&TablePath, &Result<Arc<ReplicaStatus>, EngineError>)> {
        self.listing.as_ref().map_or(&[][..], |it| &it.tables).iter().zip(&self.statuses)
    }

    /// Returns, for each server, the buckets that have it in their ISR, and whose answer from it
    /// `is_wanted`.
    pub fn in_sync_buckets(
        &self,
        is_wanted: impl Fn(Option<&Leadership>) -> bool,
    ) -> BTreeMap<ServerId, Vec<BucketId>> {
        let mut by_server = BTreeMap::<ServerId, Vec<BucketId>>::new();
        for bucket in self.seen().flat_map(|(_, status)| &status.buckets) {
            let isr = bucket.record.iter().flat_map(|record| &*record.isr);
            for server in isr.filter(|server| is_wanted(bucket.replicas.get(server))) {
                by_server.entry(*server).or_default().push(bucket.id);
            }
        }
        by_server
    }

    /// Counts the replicas that are assigned to each server.
    pub fn replica_counts(&self) -> BTreeMap<ServerId, usize> {
        let mut counts = BTreeMap::<ServerId, usize>::new();
        for bucket in self.seen().flat_map(|(_, status)| &status.buckets) {
            for server in bucket.replicas.keys() {
                *counts.entry(*server).or_default() += 1;
            }
        }
        counts
    }

    /// Returns the tables whose probe succeeded.
    pub fn seen(&self) -> impl Iterator<Item = (&TablePath, &ReplicaStatus)> {
        self.tables().filter_map(|(path, status)| Some((path, status.as_deref().ok()?)))
    }
}
