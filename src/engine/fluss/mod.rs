//! Apache Fluss.
//!
//! Its coordinator tells the tablet servers of an election or a drop only once. `leaders` and
//! `deletion` find what was lost and send it again, and `moves` does so for a rebalance. `checks`
//! finds the other faults of a cluster, and `restart` judges when a server may stop.

mod checks;
pub mod client;
mod cluster_repair;
pub mod deletion;
mod dialect;
mod driver;
#[cfg(test)]
mod fixtures;
pub mod leaders;
pub mod moves;
pub mod restart;
mod round;
pub mod scan;
mod snapshot;

pub use cluster_repair::ScanFacts;
pub use dialect::{FlussDialect, release::Release};
pub use driver::Fluss;
pub use round::MoveFacts;
pub use snapshot::ClusterSnapshot;
