//! Repairs a deletion whose StopReplica request a tablet server never got.
//!
//! `tracker` asks the servers which replicas they still hold, `rules` decides what follows from an
//! answer, and `purge` deletes what is left. `attempt` runs those three for one server, and
//! `repair` for a whole ledger, at the pace of `retries`. `unrecorded` finds the drops that are in no ledger.

pub mod assignments;
mod attempt;
mod known_ids;
pub mod purge;
mod repair;
mod retries;
mod revivals;
pub mod rules;
mod tiering;
mod tracker;
pub mod unrecorded;

pub use repair::{DeletionRepair, MovedOff, Preparation};
pub use retries::DeletionRetries;
