//! Frees a table that Doris has left in the state of a job that no longer exists.
//!
//! `rules` decides whether any job owns the state, `repair` lists the jobs and sends the reset, and
//! `unowned` does so for the tables that have no Table.

mod repair;
mod rules;
mod unowned;

pub use repair::{Resets, StateCheck, StuckTable};
pub use rules::judge;
pub use unowned::find_unowned;
