//! Repairs a bucket whose NotifyLeaderAndIsr request a tablet server never got.
//!
//! `tracker` says which buckets have waited long enough, `resend` asks their replicas, and `rules`
//! decides from the answers what may be sent. `repair` runs those three for one table.

mod backlog;
mod health;
mod newest_table;
mod repair;
mod resend;
mod rules;
pub mod tracker;
pub mod unowned;

pub use repair::LeaderRepair;
pub use tracker::LeaderTracker;
