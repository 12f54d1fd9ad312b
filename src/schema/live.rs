//! A table as it exists in an engine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{definition::Definition, ids::TableId, origin::Origin, owner::Marker};

/// A table as the engine's catalog has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveTable {
    pub id: TableId,
    pub origin: Origin,
    pub definition: Definition,
    pub marker: Marker,
    pub state: SchemaState,
    /// Changes with every change to the columns.
    pub schema_version: String,
    /// Whether a copy lives in a data lake, where a drop does not reach.
    pub in_lake: bool,
    /// What it has that `definition` cannot hold.
    pub unmodelled: Vec<String>,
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
