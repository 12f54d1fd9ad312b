//! Tablekeeper, a Kubernetes operator for tables on Apache Fluss and Apache Doris.
//!
//! The product's interface is its resources and its command line. No Rust item is a public
//! interface, and any of them may change in any release.
//!
//! Each module imports only those that are listed after it. docs/architecture.md gives a tour.

#![cfg_attr(
    not(test),
    warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)
)]

mod cli;

mod controller;

mod engine;
mod manifest;

mod net;
mod plan;

mod api;

mod schema;

mod clock;
mod guard;
mod liveness;
mod metrics;
mod sql;
mod status;

#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;

#[cfg(test)]
#[path = "../tests/frontends/mod.rs"]
mod frontends;

#[doc(hidden)]
pub use cli::main;
