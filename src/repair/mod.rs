//! Watches engines and mends them. There is no Kubernetes here: callers keep the state.

pub mod activation;
pub mod deletion;
mod observer;
pub mod orphan;

pub use observer::{Observer, Reservation, Watch};

use crate::model::{Ambient, Note, Timing};

/// What a repair may do, and when.
#[derive(Clone)]
pub struct Rules {
    pub timing: Timing,
    /// Why faults are only reported, if so.
    pub ban: Option<Note>,
    pub ambient: Ambient,
}
