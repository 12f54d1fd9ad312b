//! Repairs a deletion whose StopReplica request a tablet server never got.
//!
//! `tracker` asks the servers which replicas they still hold, `rules` decides what follows from an
//! answer, and `purge` deletes what is left. `repair` runs those three for a ledger, and
//! `unrecorded` finds the drops that are in no ledger.

pub mod assignments;
mod known_ids;
pub mod purge;
mod repair;
pub mod rules;
mod tiering;
mod tracker;
pub mod unrecorded;

pub use repair::{DeletionRepair, DeletionRetries, MovedOff, Preparation};
