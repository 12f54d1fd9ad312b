//! The custom resources, and the validation that a schema cannot do.
//!
//! Doc comments on fields become the CRDs' descriptions. Defaults live in code, not in the CRDs,
//! so that a stored object equals the manifest that was applied.

#![allow(clippy::duplicated_attributes, reason = "printer columns share their types")]

mod access;
mod alter_job;
mod alter_job_status;
pub mod annotation;
mod changes;
mod conditions;
mod crds;
mod declare;
mod engine;
mod engine_status;
mod parts;
mod repair;
mod scalar;
mod spelling;
mod table;
mod table_status;

pub use access::{Grant, matches};
pub use alter_job::{AlterJob, MAX_CHANGES, MAX_PARTITIONS_IN_CHANGE};
pub use alter_job_status::{AlterJobStatus, JobStep, Phase, StepSource, StepState};
pub use changes::{column_spec, index_spec, partition_spec, remove_blanks, rollup_spec};
pub use conditions::{ConditionType, Conditions};
pub use crds::crds;
pub use engine::{
    DisruptionBudget, DorisSpec, Endpoint, Engine, FlussSpec, Restarts, Timing, ZooKeeperSpec,
};
pub use engine_status::{Drain, EngineStatus, Eviction, Finding, MAX_DELETIONS, Rebalance, Server};
pub use spelling::require_quotes;
pub use table::{DeletionPolicy, Management, Table};
pub use table_status::{
    BucketCount, Leader, MAX_LEDGER_ENTRIES, PendingLeader, TableStatus, Vanished,
};

pub const API_VERSION: &str = "tablekeeper.dev/v1alpha1";

/// A resource carries this finalizer while its deletion needs work from the operator.
pub const FINALIZER: &str = "tablekeeper.dev/deletion";
