//! What a whole cluster holds, whether or not a Table declares it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;

use super::{BucketId, DeletionTarget, Note, PartitionId, ServerId, Sighting, TableId, TablePath};

/// A coordinator assigns servers to each partition, and to each table that has none. It removes
/// the assignment only when it has finished a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AssignmentId {
    Table(TableId),
    Partition(PartitionId),
}

impl From<BucketId> for AssignmentId {
    fn from(bucket: BucketId) -> Self {
        bucket.partition.map_or(Self::Table(bucket.table), Self::Partition)
    }
}

#[derive(Clone, Debug)]
pub struct Inventory {
    pub tables: Vec<TablePath>,
    /// Views and the like, which are not among `tables`.
    pub unstored: Vec<TablePath>,
    /// Those that wait for their replicas to be stable.
    pub waiting: Vec<(TablePath, TableId)>,
    /// Read before `tables`.
    pub assignments: Result<BTreeSet<AssignmentId>, Note>,
}

/// One sweep of a whole cluster.
#[derive(Clone, Debug)]
pub struct Overview {
    pub began: Instant,
    pub ended: Instant,
    pub inventory: Result<Inventory, Note>,
    /// One for each table of the inventory, on an engine whose replicas need help.
    pub sightings: Vec<Result<Arc<Sighting>, Note>>,
}

impl Overview {
    pub fn tables(&self) -> impl Iterator<Item = (&TablePath, &Result<Arc<Sighting>, Note>)> {
        self.inventory.as_ref().map_or(&[][..], |it| &it.tables).iter().zip(&self.sightings)
    }

    pub fn seen(&self) -> impl Iterator<Item = (&TablePath, &Sighting)> {
        self.tables().filter_map(|(path, sighting)| Some((path, sighting.as_deref().ok()?)))
    }
}

/// Where one assignment's replicas are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub target: DeletionTarget,
    pub replicas: BTreeMap<ServerId, u32>,
}

/// An assignment that the coordinator's list of tables does not explain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stray {
    /// It is alive, and either new or hidden from this user.
    Registered,
    /// It had an election, which only a registered id gets, and afterwards no registration.
    Dead(Placement),
    /// It has had neither, so it may be a creation in progress.
    Unborn(Placement),
}
