//! The reconcilers, and everything else that speaks to Kubernetes.

mod connections;
mod context;
mod engine;
mod engine_access;
mod gauges;
mod hand_over;
mod kinds;
mod operator;
pub mod runtime;
pub mod secrets;
pub mod setup;
mod stop;
mod table;

pub use gauges::StatusGauges;
pub use kinds::engine_key;
pub use operator::{OperatorConfig, run};
