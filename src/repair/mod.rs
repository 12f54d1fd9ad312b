//! Watches engines and mends them. There is no Kubernetes here: callers keep the state.

pub mod activation;
pub mod deletion;
mod observer;
pub mod orphan;
pub mod patrol;

pub use observer::{Observer, Reservation, Watch};

use crate::{
    api::{Engine, annotation},
    model::{Ambient, Cluster, Note, ServerId, Timing},
};

/// What a repair may do, and when.
#[derive(Clone)]
pub struct Rules {
    pub timing: Timing,
    /// Why faults are only reported, if so.
    pub ban: Option<Note>,
    pub retired: Vec<ServerId>,
    /// The digest that the Engine's annotation approves.
    pub approval: Option<String>,
    pub ambient: Ambient,
}

impl Rules {
    /// For a table that has a Table.
    pub fn of(engine: &Engine, ambient: &Ambient) -> Self {
        Self {
            timing: engine.spec.timing().unwrap_or_default(),
            ban: engine.spec.repair_ban(),
            retired: engine.spec.retired_servers.clone(),
            approval: engine.annotation(annotation::APPROVE).map(String::from),
            ambient: ambient.clone(),
        }
    }

    /// A retired server that answers after all is asked like any other.
    fn is_gone(&self, server: ServerId, cluster: &Cluster) -> bool {
        self.retired.contains(&server) && !cluster.servers.contains_key(&server)
    }
}
