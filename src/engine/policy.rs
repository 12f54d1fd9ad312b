//! What an Engine lets a repair do, and when.

use super::catalog::Cluster;
use crate::{
    api::{Engine, Timing, annotation},
    clock::Clock,
    schema::ServerId,
    status::StatusMessage,
};

#[derive(Clone)]
pub struct RepairPolicy {
    pub timing: Timing,
    /// Why faults are only reported, if so.
    pub disabled_reason: Option<StatusMessage>,
    pub retired: Vec<ServerId>,
    /// The digest that the Engine's annotation approves.
    pub approval: Option<String>,
    pub clock: Clock,
}

impl RepairPolicy {
    /// For a table that has a Table.
    pub fn of(engine: &Engine, clock: &Clock) -> Self {
        Self {
            timing: engine.spec.timing().unwrap_or_default(),
            disabled_reason: engine.spec.repair_disabled_reason(),
            retired: engine.spec.retired_servers.clone(),
            approval: engine.annotation(annotation::APPROVE).map(String::from),
            clock: clock.clone(),
        }
    }

    pub fn with_disabled_reason(&self, disabled_reason: Option<StatusMessage>) -> Self {
        Self { disabled_reason, ..self.clone() }
    }

    /// A retired server that answers after all is asked like any other.
    pub fn is_gone(&self, server: ServerId, cluster: &Cluster) -> bool {
        self.retired.contains(&server) && !cluster.servers.contains_key(&server)
    }
}
