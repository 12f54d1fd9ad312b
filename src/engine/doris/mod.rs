//! Apache Doris.
//!
//! Doris repairs its own replicas. But it runs some changes as jobs, and can leave a table waiting
//! for a job that has been cancelled. `stuck_state` frees such a table, and `checks` finds
//! the other states in which a table is stuck.

mod checks;
pub mod client;
pub mod dialect;
mod driver;
pub mod job_waits;
mod restart;
mod scan;
pub mod stuck_state;

pub use client::health::TabletHealth;
pub use dialect::DorisDialect;
pub use driver::{Doris, Inspection};
