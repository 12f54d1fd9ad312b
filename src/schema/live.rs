//! A table as it exists in an engine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{definition::Definition, ids::TableId, origin::Origin, owner::Marker, view::View};

/// A table as the engine's catalog has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveTable {
    pub id: TableId,
    pub origin: Origin,
    pub definition: Definition,
    pub marker: Marker,
    pub state: SchemaState,
    /// The version changes with every change to the columns.
    pub schema_version: String,
    /// Whether the table has a copy in a data lake, which a drop does not remove.
    pub in_lake: bool,
    /// This lists what the table has that `definition` cannot express.
    pub unmodelled: Vec<String>,
    /// Finding the views that read the table is costly, so this is empty until a caller fills it.
    pub views: Vec<View>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SchemaState {
    Creating,
    Normal,
    WaitingStable,
    SchemaChange,
    Rollup,
    Restoring,
    Deleting,
}
