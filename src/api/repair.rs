//! How much an Engine may repair. Both its spec and its status name this.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Repair {
    Report,
    #[default]
    Managed,
    Cluster,
}
