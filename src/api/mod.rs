//! The custom resources, and the validation that a schema cannot do.
//!
//! Doc comments on fields become the CRDs' descriptions. Defaults live in code, not in the CRDs,
//! so that a stored object equals the manifest that was applied.

#![allow(clippy::duplicated_attributes, reason = "printer columns share their types")]

mod access;
mod admission;
mod alter_job;
mod alter_job_status;
mod changes;
mod conditions;
mod crds;
mod declare;
pub mod document;
mod engine;
mod engine_status;
mod export;
mod locate;
mod parts;
mod scalar;
mod spelling;
mod table;
mod table_status;
mod yaml;

pub use access::{Grant, matches};
pub use admission::{Admission, guess};
pub use alter_job::{AlterJob, MAX_CHANGES};
pub use alter_job_status::{AlterJobStatus, JobStep, Phase, StepState};
pub use changes::remove_blanks;
pub use conditions::{ConditionType, Conditions, Verdict};
pub use crds::{crds, crds_yaml};
pub use document::{Document, Flaw};
pub use engine::{Doris, Endpoint, Engine, Fluss, Repair, Restarts};
pub use engine_status::{EngineStatus, Eviction, Finding, MAX_CHECK_LENGTH, MAX_DELETIONS, Server};
pub use export::spec as export;
pub use locate::locate;
pub use spelling::require_quotes;
pub use table::{DeletionPolicy, Management, Table};
pub use table_status::{
    BucketCount, Leader, MAX_LEDGER_ENTRIES, PendingLeader, TableStatus, Vanished,
};
pub use yaml::by_hand as yaml;

pub const API_VERSION: &str = "tablekeeper.dev/v1alpha1";

/// Held by a resource while its deletion needs the operator.
pub const FINALIZER: &str = "tablekeeper.dev/deletion";

pub mod annotation {
    pub const PREFIX: &str = "tablekeeper.dev/";
    /// On an AlterJob that a Table made: the Table's generation at the time.
    pub const TABLE_GENERATION: &str = "tablekeeper.dev/table-generation";
    /// On an Engine: any new value asks for a sweep, and then comes back in `status.checked`.
    pub const CHECK: &str = "tablekeeper.dev/check";
    /// Holds the digest of the destructive change, or the doubtful repair, that may be made.
    pub const APPROVE: &str = "tablekeeper.dev/approve";
    /// On a Table, `"true"` takes a table that carries another Table's marker. On an Engine, it names
    /// the installation from whose Tables the Tables of the same names take over.
    pub const TAKE_OVER: &str = "tablekeeper.dev/take-over";
    /// On a Table, it names a loss that the Table may go on without. On an Engine, it holds a time,
    /// and does so for every loss that its Tables had noticed by then.
    pub const FORGET: &str = "tablekeeper.dev/forget";
    /// Written by the operator: what a Table or an AlterJob must still know after a restore from a
    /// backup, which keeps no status.
    pub const RECORD: &str = "tablekeeper.dev/record";
}
