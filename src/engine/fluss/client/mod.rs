//! The Fluss client, which calls the coordinator, the tablet servers and ZooKeeper.

pub mod catalog;
pub mod confirm;
pub mod control;
pub mod ddl;
mod descriptor;
mod fluss_client;
mod history;
pub mod metadata_store;
mod noticed;
pub mod probe;
mod replica_status;
pub mod server_reads;
mod servers;
pub mod settings;
pub mod wire;

pub use fluss_client::{FlussClient, LogEnds};
pub use replica_status::{Bucket, Election, LeaderAndIsr, Leadership, ReplicaStatus};
