//! The Doris client, which sends statements to the frontends over the MySQL protocol.

pub mod backends;
pub mod catalog;
pub mod ddl;
pub mod health;
pub mod jobs;
pub mod partitions;
pub mod pool;
pub mod transactions;
pub mod views;
