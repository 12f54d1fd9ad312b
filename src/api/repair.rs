//! The setting for how much an Engine may repair. It has a module of its own because both the
//! Engine's spec and its status use it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Repair {
    Report,
    #[default]
    Managed,
    Cluster,
}
