//! Apache Doris.
//!
//! Doris repairs its own replicas. But it runs some changes as jobs, and can leave a table waiting
//! for a job that has been cancelled. `stuck_state` frees such a table.

pub mod client;
mod dialect;
mod driver;
mod scan;
pub mod stuck_state;

pub use client::health::TabletHealth;
pub use dialect::DorisDialect;
pub use driver::Doris;
