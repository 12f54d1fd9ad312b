//! Watches engines and mends them. There is no Kubernetes here: callers keep the state.

pub mod activation;
pub mod deletion;
mod observer;
pub mod orphan;
pub mod patrol;

pub use observer::{Observer, Reservation, Watch};

use crate::{
    api::EngineSpec,
    model::{Ambient, Cluster, Note, ServerId, Timing},
};

/// What a repair may do, and when.
#[derive(Clone)]
pub struct Rules {
    pub timing: Timing,
    /// Why faults are only reported, if so.
    pub ban: Option<Note>,
    pub retired: Vec<ServerId>,
    pub ambient: Ambient,
}

impl Rules {
    /// For a table that has a Table.
    pub fn of(engine: &EngineSpec, ambient: &Ambient) -> Self {
        Self {
            timing: engine.timing().unwrap_or_default(),
            ban: engine.repair_ban(),
            retired: engine.retired_servers.clone(),
            ambient: ambient.clone(),
        }
    }

    /// A retired server that answers after all is asked like any other.
    fn is_gone(&self, server: ServerId, cluster: &Cluster) -> bool {
        self.retired.contains(&server) && !cluster.servers.contains_key(&server)
    }
}
