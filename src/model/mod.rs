//! The vocabulary that every other layer shares. Nothing here does I/O or names an engine.

mod ambient;
mod data_type;
mod definition;
mod ids;
mod ledger;
mod observation;
mod owner;
mod reason;
pub mod text;

pub use ambient::{Ambient, Timing};
pub use data_type::{DataType, Field, TypeKind};
pub use definition::{
    Aggregate, AutoPartitioning, Column, Declaration, Definition, Dialect, Feature, Invalid,
};
pub use ids::{BucketId, Partition, PartitionId, ServerId, TableId, TablePath};
pub use ledger::{Deletion, DeletionState, DeletionTarget, ServerDeletion};
pub use observation::{Answer, Bucket, Cluster, Election, Fate, LiveTable, Record, Sighting};
pub use owner::{Marker, Owner};
pub use reason::{Note, Reason};
