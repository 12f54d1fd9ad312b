//! What the coordinator, the tablet servers and ZooKeeper say about the replicas of one table.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    schema::{BucketId, Origin, Partition, PartitionId, ServerId, TableId},
    status::StatusMessage,
};

/// Where a table's buckets are meant to be, and what the servers there said.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReplicaStatus {
    pub id: TableId,
    pub origin: Origin,
    /// Changes when the definition, the marker or the state does.
    pub revision: u64,
    /// In order of id.
    pub partitions: Vec<Partition>,
    /// In order of id.
    pub buckets: Vec<Bucket>,
    /// The servers that answered, with their addresses.
    pub addresses: BTreeMap<ServerId, String>,
    /// Why each of the others did not.
    pub silences: BTreeMap<ServerId, String>,
    /// Why the buckets have no records, if they could not be read.
    pub records_unread: Option<StatusMessage>,
}

impl ReplicaStatus {
    pub fn partition(&self, id: Option<PartitionId>) -> Option<&Partition> {
        self.partitions.get(self.partitions.binary_search_by_key(&id?, |it| it.id).ok()?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub id: BucketId,
    /// Every assigned replica, and what its server said.
    pub replicas: BTreeMap<ServerId, Leadership>,
    /// What the coordinator advertised before the servers were asked.
    pub election: Option<Election>,
    /// What the coordinator had written down after they were asked.
    pub record: Option<LeaderAndIsr>,
}

impl Bucket {
    /// Those that each server is assigned.
    pub fn by_server<'a>(
        buckets: impl Iterator<Item = &'a Self>,
    ) -> BTreeMap<ServerId, Vec<BucketId>> {
        let mut assigned = BTreeMap::<ServerId, Vec<BucketId>>::new();
        for bucket in buckets {
            bucket
                .replicas
                .keys()
                .for_each(|server| assigned.entry(*server).or_default().push(bucket.id));
        }
        assigned
    }

    pub fn servers_that(&self, answer: Leadership) -> impl Iterator<Item = ServerId> {
        let matching = self.replicas.iter().filter(move |(_, given)| **given == answer);
        matching.map(|(server, _)| *server)
    }

    /// The assigned replicas that the record does not count as in sync.
    pub fn out_of_sync(&self) -> impl Iterator<Item = ServerId> {
        let is_out = |server: &ServerId| {
            self.record.as_ref().is_some_and(|record| !record.isr.contains(server))
        };
        self.replicas.keys().copied().filter(is_out)
    }
}

/// A server's reply when asked whether it leads a bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leadership {
    Leads,
    DoesNotLead,
    /// No reply, or one that says nothing about leadership.
    Silent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Election {
    pub leader: ServerId,
    pub epoch: i32,
}

/// The coordinator's durable record of one bucket.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeaderAndIsr {
    /// `None` while the bucket is offline.
    pub election: Option<Election>,
    /// The in-sync replicas.
    pub isr: BTreeSet<ServerId>,
    pub bucket_epoch: i32,
    /// Changes with every write of the record.
    pub version: i64,
}
