//! Names and ids. A name can be used again after a drop; an id cannot.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! numeric_id {
    ($(#[$doc:meta])* $name:ident($number:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash,
            Serialize, Deserialize, JsonSchema,
        )]
        #[serde(transparent)]
        // Every id is 64 bits wide in the API, because Doris's are.
        pub struct $name(#[schemars(with = "i64")] pub $number);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

numeric_id! {
    /// The engine's id for a table.
    TableId(i64)
}
numeric_id! {
    /// The engine's id for a partition.
    PartitionId(i64)
}
numeric_id! {
    /// The engine's id for a server that stores replicas.
    ServerId(i32)
}

/// The name of a table in its engine.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct TablePath {
    /// The database.
    #[schemars(length(max = 256))]
    pub database: String,
    /// The table within the database.
    #[schemars(length(max = 256))]
    pub table: String,
}

impl fmt::Display for TablePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (database, table) = (self.database.escape_debug(), self.table.escape_debug());
        write!(f, "{database}.{table}")
    }
}

/// A partition that exists, or did.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Partition {
    /// The engine's id for it.
    pub id: PartitionId,
    /// Its name in the engine.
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
