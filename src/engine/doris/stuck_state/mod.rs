//! Frees a table that Doris has left in state WAITING_STABLE after its job was cancelled.
//!
//! `rules` decides whether any job owns the state, and `repair` lists the jobs and sends the reset.

mod repair;
mod rules;

pub use repair::{StateCheck, StuckTable, check, find_unowned};
