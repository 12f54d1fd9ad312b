//! Runs a Table's AlterJobs, as part of that Table's reconcile.
//!
//! A job is checked and given its steps in `start`, and `step` then sends each statement and
//! follows it. Most steps are recorded before they are sent, under a lock in the Table's status. An
//! edit whose steps are all safe to repeat skips that, and is written only when it is over.

mod lock;
mod lookup;
mod outcome;
mod recover;
mod run;
mod send;
mod start;
mod status;
mod step;

pub use run::{JobMemory, UnreadableJobs, run_all, run_without_table};
