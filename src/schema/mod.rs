//! Tables, their parts and the changes to them, in terms that hold for every engine.
//!
//! Nothing here does I/O.

mod change;
mod data_type;
mod definition;
mod dialect;
pub mod generated;
mod ids;
mod invalid;
mod ledger;
mod live;
mod origin;
mod owner;
mod parts;
mod past;
pub mod series;
mod statement;
mod successor;
mod view;

pub use change::{Change, Effect, EngineJob, EngineJobState, Undo};
pub use data_type::{DataType, Field, TypeKind};
pub use definition::{
    Aggregate, AutoPartitioning, Bounds, Buckets, Column, ColumnDefault, ComputedColumn,
    Declaration, Definition, Index, KeyModel, PartitionDefinition, PartitionScheme, Rename, Rollup,
    Watermark,
};
pub use dialect::{Dialect, Feature, imply};
pub use ids::{AssignmentId, BucketId, Partition, PartitionId, ServerId, TableId, TablePath};
pub use invalid::Invalid;
pub use ledger::{Deletion, DeletionState, DeletionTarget, ServerDeletion};
pub use live::{LiveTable, SchemaState};
pub use origin::Origin;
pub use owner::{DEFAULT_INSTALLATION, Marker, Owner};
pub use parts::{Part, Parts};
pub use past::{Dropped, Past};
pub use statement::TableStatement;
pub use successor::{Instruction, Succession};
pub use view::View;
