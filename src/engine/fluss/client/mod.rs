//! The Fluss client, which calls the coordinator, the tablet servers and ZooKeeper.

mod bucket_counts;
pub mod catalog;
pub mod confirm;
pub mod control;
pub mod create;
pub mod ddl;
mod descriptor;
mod discovery;
mod fluss_client;
mod history;
pub mod lake;
pub mod metadata_store;
mod noticed;
pub mod probe;
pub mod rebalance;
mod replica_status;
pub mod server_reads;
mod servers;
pub mod settings;
pub mod wire;
pub mod znodes;

pub use fluss_client::{FlussClient, LogEnds};
#[cfg(test)]
pub use replica_status::Replication;
pub use replica_status::{Bucket, Election, LeaderAndIsr, Leadership, ReplicaStatus};
