//! What an engine said when it was asked.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    BucketId, Definition, Marker, Note, Origin, Partition, PartitionId, ServerId, TableId,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub version: String,
    /// The servers that the coordinator counts as alive, with their addresses.
    pub servers: BTreeMap<ServerId, String>,
    /// Why no repair may be sent to this version, if so.
    pub repair_ban: Option<Note>,
}

/// A table as the engine's catalog has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveTable {
    pub id: TableId,
    pub origin: Origin,
    pub definition: Definition,
    pub marker: Marker,
    pub state: TableState,
    /// Changes with every change to the columns.
    pub schema_version: String,
    /// Whether a copy lives in a data lake, where a drop does not reach.
    pub in_lake: bool,
    /// What it has that `definition` cannot hold.
    pub unmodelled: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TableState {
    Creating,
    Normal,
    WaitingStable,
    SchemaChange,
    Rollup,
    Restoring,
    Deleting,
}

/// The health of a table whose buckets have no leaders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tablets {
    pub unhealthy: usize,
    /// Those of them that take no writes.
    pub without_majority: usize,
}

/// What has become of a deletion's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Some of it is still in the catalog.
    Alive,
    Gone,
    /// Gone, but a table has the name. A server that starts now keeps the dead files unseen.
    GoneUnderLiveName,
    /// The cluster was built anew or restored since, or this is another cluster.
    OtherLife,
}

/// Where a table's buckets are meant to be, and what the servers there said.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sighting {
    pub id: TableId,
    pub origin: Origin,
    /// Changes when the definition, the marker or the state does.
    pub revision: u64,
    /// In order of id.
    pub partitions: Vec<Partition>,
    /// In order of id.
    pub buckets: Vec<Bucket>,
    /// In place of `partitions` and `buckets`, on an engine that mends its own replicas.
    pub tablets: Option<Tablets>,
    /// The servers that answered, with their addresses.
    pub addresses: BTreeMap<ServerId, String>,
    /// Why each of the others did not.
    pub silences: BTreeMap<ServerId, String>,
    /// Why the buckets have no records, if they could not be read.
    pub records_unread: Option<Note>,
}

impl Sighting {
    pub fn partition(&self, id: Option<PartitionId>) -> Option<&Partition> {
        self.partitions.get(self.partitions.binary_search_by_key(&id?, |it| it.id).ok()?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bucket {
    pub id: BucketId,
    /// Every assigned replica, and what its server said.
    pub replicas: BTreeMap<ServerId, Answer>,
    /// What the coordinator advertised before the servers were asked.
    pub election: Option<Election>,
    /// What the coordinator had written down after they were asked.
    pub record: Option<Record>,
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

    pub fn servers_that(&self, answer: Answer) -> impl Iterator<Item = ServerId> {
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
pub enum Answer {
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
pub struct Record {
    /// `None` while the bucket is offline.
    pub election: Option<Election>,
    /// The in-sync replicas.
    pub isr: BTreeSet<ServerId>,
    pub bucket_epoch: i32,
    /// Changes with every write of the record.
    pub version: i64,
}
