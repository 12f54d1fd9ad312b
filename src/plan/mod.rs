//! Decides what to do about a Table or an AlterJob.
//!
//! Each decision is a pure function of what was observed and of the time, so the operator and the
//! command `plan` reach the same one.

pub mod apply;
pub mod approval;
pub mod diff;
pub mod digest;
#[cfg(test)]
pub mod fixtures;
pub mod jobs;
pub mod ledger;
pub mod loss;
pub mod next;
mod order;
pub mod ownership;
pub mod preview;
pub mod record;
mod recovery;
pub mod statements;
pub mod step;
