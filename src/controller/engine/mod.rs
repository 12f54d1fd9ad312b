//! The Engine reconciler.
//!
//! It checks the connection, finishes the deletions that Tables have handed over, repairs the
//! faults that no Table handles, and restarts, drains and guards servers if it is asked to. Start at
//! `reconcile.rs`.

mod budget;
mod cluster_repair;
mod deletions;
mod finalize;
mod findings;
mod moves;
mod pods;
mod reconcile;
mod restart;
mod status;
mod wake_tables;

pub use reconcile::EngineReconciler;
