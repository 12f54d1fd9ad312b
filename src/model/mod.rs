//! The vocabulary that every other layer shares. Nothing here does I/O or names an engine.

mod ambient;
mod change;
mod data_type;
mod definition;
mod dialect;
mod ids;
mod inventory;
mod ledger;
mod observation;
mod origin;
mod owner;
mod past;
mod reason;
pub mod text;

pub use ambient::{Ambient, Timing};
pub use change::{Change, Effect, EngineJob, EngineJobState, Rename};
pub use data_type::{DataType, Field, TypeKind};
pub use definition::{
    Aggregate, AutoPartitioning, Bounds, Buckets, Column, ColumnDefault, ComputedColumn,
    Declaration, Definition, Index, KeyModel, PartitionDefinition, PartitionScheme, Rollup,
    Watermark,
};
pub use dialect::{Dialect, Feature, Invalid, imply};
pub use ids::{BucketId, Partition, PartitionId, ServerId, TableId, TablePath};
pub use inventory::{AssignmentId, Inventory, Overview, Placement, Stray};
pub use ledger::{Deletion, DeletionState, DeletionTarget, Ground, ServerDeletion};
pub use observation::{
    Answer, Bucket, Cluster, Election, Fate, LiveTable, Record, Sighting, TableState, Tablets,
};
pub use origin::Origin;
pub use owner::{DEFAULT_INSTALLATION, Marker, Owner};
pub use past::{Part, Parts, Past};
pub use reason::{Note, Reason};
