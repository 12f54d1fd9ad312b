//! The Doris client, which sends statements to the frontends over the MySQL protocol.

pub mod backends;
mod capabilities;
pub mod catalog;
pub mod ddl;
pub mod describe;
pub mod errors;
pub mod health;
pub mod jobs;
pub mod partitions;
pub mod pool;
pub mod recycle_bin;
pub mod transactions;
pub mod views;
pub mod without_admin;
