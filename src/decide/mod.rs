//! Decisions. Each is a pure function of what was observed and of the time.

pub mod activation;
mod apply;
pub mod approval;
pub mod backlog;
pub mod brake;
pub mod deletion;
pub mod diff;
pub mod digest;
pub mod edits;
#[cfg(test)]
pub mod fixtures;
pub mod forecast;
pub mod health;
pub mod import;
pub mod job;
pub mod loss;
pub mod orphan;
pub mod ownership;
pub mod plan;
pub mod record;
pub mod resend;
pub mod roll;
pub mod rollout;
pub mod safety;
pub mod script;
