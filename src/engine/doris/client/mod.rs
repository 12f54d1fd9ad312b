//! The Doris client, which sends statements to the frontends over the MySQL protocol.

pub mod catalog;
pub mod ddl;
pub mod health;
pub mod jobs;
pub mod pool;
