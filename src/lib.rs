//! Tablekeeper, a Kubernetes operator for tables on Apache Fluss and Apache Doris.
//!
//! Its interface is the resources and the command line, so the library exports only [`main`].
//! Each module below imports only those after it; docs/architecture.md has the tour.

#![cfg_attr(
    not(test),
    warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)
)]

mod cli;

mod controller;

mod repair;

mod driver;

mod decide;

mod api;

mod metrics;

mod model;

#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;

pub use cli::main;
