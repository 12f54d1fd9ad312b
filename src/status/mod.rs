//! What Tablekeeper tells people: the reasons and messages in conditions, Events and findings.

mod outcome;
mod reason;
pub mod text;

pub use outcome::Outcome;
pub use reason::{Reason, StatusMessage};
