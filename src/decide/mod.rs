//! Decisions. Each is a pure function of what was observed and of the time.

pub mod activation;
pub mod backlog;
pub mod deletion;
pub mod diff;
#[cfg(test)]
mod fixtures;
pub mod health;
pub mod ownership;
pub mod plan;
pub mod resend;
