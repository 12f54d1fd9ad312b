//! The names and ids of tables, partitions, buckets and servers. Neither is unique for ever: a name
//! can be used again after a drop, and an id after the cluster is rebuilt or restored.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sql;

macro_rules! numeric_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash,
            Serialize, Deserialize, JsonSchema,
        )]
        #[serde(transparent)]
        pub struct $name(pub i64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

numeric_id! {
    /// The engine's id for a table.
    TableId
}
numeric_id! {
    /// The engine's id for a partition.
    PartitionId
}
numeric_id! {
    /// The engine's id for a server that stores replicas.
    ServerId
}

impl TableId {
    /// Stands for a table that is known to have been created, but whose id was never stored.
    pub const UNKNOWN: Self = Self(-1);
}

impl From<i32> for ServerId {
    fn from(id: i32) -> Self {
        Self(id.into())
    }
}

/// The name of a table in its engine.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct TablePath {
    /// The database.
    #[schemars(length(max = 256))]
    pub database: String,
    /// The table within the database.
    #[schemars(length(max = 256))]
    pub table: String,
}

impl TablePath {
    /// Whether the name is known. It is not for a table that was dropped before Tablekeeper saw it.
    pub fn is_known(&self) -> bool {
        !self.table.is_empty()
    }

    /// Writes the name for a statement that is shown to a person.
    pub fn quoted(&self) -> String {
        format!("{}.{}", sql::quote(&self.database), sql::quote(&self.table))
    }
}

impl fmt::Display for TablePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let database = self.database.escape_debug();
        let table = self.table.escape_debug();
        write!(f, "{database}.{table}")
    }
}

/// A partition that exists, or did.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Partition {
    /// The engine's id for the partition.
    pub id: PartitionId,
    /// The partition's name in the engine.
    #[schemars(length(max = 8192))]
    pub name: String,
}

/// One bucket of a table, or of one of its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BucketId {
    pub table: TableId,
    pub partition: Option<PartitionId>,
    pub number: i32,
}

/// Identifies one assignment of replicas to servers. Fluss's coordinator keeps one for each
/// partition, and one for each table without partitions. It removes an assignment only when it has
/// finished deleting the replicas.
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
