//! The origin of a table, which distinguishes it from another table with the same id.
//!
//! Ids count up from the same number in every cluster, and again after a restore of its metadata.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Origin {
    /// When Fluss created the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", length(max = 64))]
    pub created_at: Option<Timestamp>,
    /// The id of the Doris cluster that holds the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<i64>,
}

impl Origin {
    /// This stands for the id of a cluster that does not show it to the Engine's user.
    pub const HIDDEN_CLUSTER: i64 = 0;

    pub fn created(millisecond: i64) -> Self {
        Self { created_at: Timestamp::from_millisecond(millisecond).ok(), cluster_id: None }
    }

    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// Whether two tables with the same id are proven to be different. An unknown origin proves
    /// nothing.
    pub fn contradicts(&self, other: &Self) -> bool {
        let tells = |it: &Self| !it.is_unknown() && it.cluster_id != Some(Self::HIDDEN_CLUSTER);
        tells(self) && tells(other) && self != other
    }
}
