//! Judges when a server can be restarted, and which pod goes next.

pub mod coordinators;
pub mod recovery;
pub mod rollout;
pub mod safety;
