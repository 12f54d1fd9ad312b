//! What the coordinator, the tablet servers and ZooKeeper say about the replicas of one table.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::wire::messages::Path;
use crate::{
    engine::fluss::dialect::schedule::PartitionSchedule,
    schema::{BucketId, Origin, Partition, PartitionId, ServerId, TableId, TablePath},
    status::{Reason, StatusMessage},
};

/// Where a table's buckets are meant to be, and what the servers there said.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReplicaStatus {
    pub id: TableId,
    pub origin: Origin,
    /// A hash of the table's descriptor, which changes when its definition or its owner marker
    /// does.
    pub revision: u64,
    /// The partitions, in order of id.
    pub partitions: Vec<Partition>,
    /// The buckets, in order of id.
    pub buckets: Vec<Bucket>,
    /// The servers that answered, with their addresses. Tables on the same servers share one map.
    pub addresses: Arc<BTreeMap<ServerId, String>>,
    /// The assigned servers that did not answer, each with the reason.
    pub silences: BTreeMap<ServerId, StatusMessage>,
    /// Why the LeaderAndIsr znodes could not be read. No bucket has a `record` then.
    pub zookeeper_failure: Option<StatusMessage>,
    /// How many in-sync replicas a bucket needs to take writes, or `None` if a server would not tell.
    pub min_in_sync: Option<usize>,
    /// Whether the table is partitioned and the coordinator has not noticed it.
    pub is_unnoticed: bool,
    pub upkeep: Option<Box<Upkeep>>,
    pub replication: Replication,
}

/// What a table's definition says about the copies of its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Replication {
    /// How many replicas each bucket is meant to have.
    pub factor: Option<u16>,
    /// Whether the table tells its writers not to wait for the followers.
    pub has_early_acks: bool,
}

/// The work that Fluss is meant to do for a table by itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Upkeep {
    pub partitions: Option<PartitionSchedule>,
    /// How far the lake may lag, if the table has a copy there.
    pub lake_freshness: Option<Duration>,
    /// When the table's definition last changed.
    pub modified_at: Timestamp,
}

impl ReplicaStatus {
    /// Returns a server's refusal to tell the Engine's user about the table, if there was one.
    pub fn denial(&self) -> Option<&StatusMessage> {
        self.silences.values().find(|why| why.reason == Reason::NotAuthorized)
    }

    /// Whether the server could not be reached, or did not answer in time.
    pub fn is_down(&self, server: ServerId) -> bool {
        let silence = self.silences.get(&server);
        silence
            .is_some_and(|why| matches!(why.reason, Reason::EngineUnreachable | Reason::EngineBusy))
    }

    pub fn bucket(&self, id: BucketId) -> Option<&Bucket> {
        self.buckets.get(self.buckets.binary_search_by_key(&id, |it| it.id).ok()?)
    }

    /// Whether the bucket has more replicas than the table asks for, as it has during a move.
    pub fn has_extra_replicas(&self, bucket: &Bucket) -> bool {
        self.replication.factor.is_some_and(|factor| bucket.replicas.len() > factor.into())
    }

    /// Returns the words that name a bucket within this table.
    pub fn bucket_name(&self, id: BucketId) -> String {
        match self.partition(id.partition) {
            Some(partition) => format!("bucket {} of partition {}", id.number, partition.name),
            None => format!("bucket {}", id.number),
        }
    }

    /// Returns the name under which a server keeps a bucket of this table, which is at `path`.
    pub fn wire_path(&self, path: &TablePath, id: BucketId) -> Path {
        Path { partition: self.partition(id.partition).map(|it| it.name.clone()), ..path.into() }
    }

    pub fn partition(&self, id: Option<PartitionId>) -> Option<&Partition> {
        self.partitions.get(self.partitions.binary_search_by_key(&id?, |it| it.id).ok()?)
    }
}

/// What one probe found out about one bucket.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub id: BucketId,
    /// Every assigned replica, and what its server said.
    pub replicas: Arc<BTreeMap<ServerId, Leadership>>,
    /// What the coordinator advertised before the servers were asked.
    pub election: Option<Election>,
    /// The bucket's LeaderAndIsr znode, which was read after the servers were asked.
    pub record: Option<LeaderAndIsr>,
}

impl Bucket {
    /// Whether `server` is the only replica that is known to have every committed row.
    pub fn has_only_copy_on(&self, server: ServerId) -> bool {
        match &self.record {
            Some(record) => record.isr.iter().eq([&server]),
            None => self.replicas.keys().eq([&server]),
        }
    }

    /// Sets what `server` has said about the bucket.
    pub fn set_answer(&mut self, server: ServerId, answer: Leadership) {
        Arc::make_mut(&mut self.replicas).insert(server, answer);
    }

    /// Groups the buckets by the servers to which they are assigned.
    pub fn by_server<'a>(
        buckets: impl Iterator<Item = &'a Self>,
    ) -> BTreeMap<ServerId, Vec<BucketId>> {
        let mut assigned = BTreeMap::<ServerId, Vec<BucketId>>::new();
        for bucket in buckets {
            for server in bucket.replicas.keys() {
                assigned.entry(*server).or_default().push(bucket.id);
            }
        }
        assigned
    }

    pub fn servers_that(&self, answer: Leadership) -> impl Iterator<Item = ServerId> {
        let matching = self.replicas.iter().filter(move |(_, given)| **given == answer);
        matching.map(|(server, _)| *server)
    }

    /// Returns the replicas that answered, without those that are known not to be in the ISR.
    pub fn in_sync(&self) -> impl Iterator<Item = ServerId> {
        let answering = self.replicas.iter().filter(|(_, answer)| **answer != Leadership::Silent);
        let is_in =
            |server: &ServerId| self.record.as_ref().is_none_or(|it| it.isr.contains(server));
        answering.map(|(server, _)| *server).filter(is_in)
    }

    /// Returns the assigned replicas that are not in the ISR. There are none if the ISR is unknown.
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
    /// The server gave no reply, or one that says nothing about leadership.
    Silent,
}

/// The leader that the coordinator has chosen for a bucket, with its leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Election {
    pub leader: ServerId,
    pub epoch: i32,
}

/// The content of a bucket's LeaderAndIsr znode, which the coordinator writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LeaderAndIsr {
    /// The election is `None` while the bucket is offline.
    pub election: Option<Election>,
    /// The in-sync replicas.
    pub isr: Arc<BTreeSet<ServerId>>,
    pub bucket_epoch: i32,
    /// The znode's version, which changes with every write.
    pub version: i64,
}
