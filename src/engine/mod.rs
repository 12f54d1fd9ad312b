//! Talks to the engines, and repairs what they leave behind when they lose a command.
//!
//! Each engine has a folder with its dialect, its client and its repairs. The files beside those
//! folders hold what both share. Nothing here calls Kubernetes: callers store the state.

mod catalog;
pub mod doris;
mod driver;
mod error;
mod findings;
pub mod fluss;
mod health;
mod mass_repair;
mod policy;
mod safety;
pub mod scanner;
mod summary;
mod type_syntax;

pub use catalog::{Applied, Cluster, Inventory, RecentRead, Requester, Shortage};
pub use driver::{Driver, EngineFacts, Observed, Replicas};
pub use error::{EngineError, ErrorKind, Result};
pub use findings::{ClusterReport, Outage, RepairScope};
pub use health::Health;
pub use mass_repair::Approval;
pub use policy::RepairPolicy;
pub use safety::Safety;
pub use summary::Summary;
