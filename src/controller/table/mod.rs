//! The Table reconciler. It also runs each Table's AlterJobs, and is the only writer of both statuses.
//!
//! Start at `reconcile.rs`. A reconcile runs the jobs, and then the stages observe, repair, plan,
//! apply and report, each of which has a file here.

mod apply;
mod deletions;
mod drop_table;
mod finalize;
mod job;
mod namesakes;
mod observe;
mod ownership;
mod plan;
mod queues;
mod reconcile;
mod repair;
mod status;

pub use job::UnreadableJobs;
pub use reconcile::TableReconciler;
