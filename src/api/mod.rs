//! The custom resources, and the validation that a schema cannot do.
//!
//! Doc comments on fields become the CRDs' descriptions. Defaults live in code, not in the CRDs,
//! so that a stored object equals the manifest that was applied.

#![allow(clippy::duplicated_attributes, reason = "printer columns share their types")]

mod access;
mod conditions;
mod crds;
mod declare;
mod engine;
mod scalar;
mod table;
mod table_status;
mod yaml;

pub use access::Grant;
pub use conditions::{ConditionType, Conditions, Verdict};
pub use crds::crds_yaml;
pub use engine::{Endpoint, Engine, EngineStatus, Finding, Fluss, MAX_DELETIONS, Server};
pub use table::{DeletionPolicy, Management, Table};
pub use table_status::{
    BucketCount, Leader, MAX_LEDGER_ENTRIES, PendingLeader, TableState, TableStatus,
};

/// Held by a Table or an Engine while its deletion needs the operator.
pub const FINALIZER: &str = "tablekeeper.dev/deletion";

/// Annotations on a Table.
pub mod annotation {
    /// Holds the digest of the destructive change that may be made.
    pub const APPROVE: &str = "tablekeeper.dev/approve";
    /// `"true"` takes a table that carries another Table's marker.
    pub const TAKE_OVER: &str = "tablekeeper.dev/take-over";
    /// Holds the id of a vanished or replaced table that the Table may go on without.
    pub const FORGET: &str = "tablekeeper.dev/forget";
}
