//! What an Engine lets a repair do, and when.

use super::catalog::Cluster;
use crate::{
    api::{Engine, Timing, annotation, matches},
    clock::Clock,
    schema::{ServerId, TablePath},
    status::StatusMessage,
};

/// A control request is sent again at most this often while nothing changes. A person must then act.
pub const MOST_ATTEMPTS: u32 = 10;

/// The advice for a table that holds up a restart because it has no replica to spare.
pub const ALLOW_DOWNTIME: &str =
    "to accept that, name each table in the Engine's spec.allowDowntime";

/// The settings of an Engine that govern its repairs.
#[derive(Clone)]
pub struct RepairPolicy {
    pub timing: Timing,
    /// Why faults are only reported, or `None` if they may be repaired.
    pub disabled_reason: Option<StatusMessage>,
    /// The servers that a person has declared gone for good.
    pub retired: Vec<ServerId>,
    /// The servers that a person has asked to have drained.
    pub draining: Vec<ServerId>,
    /// The patterns of the tables that a restart may make unavailable.
    allow_downtime: Vec<String>,
    /// The digest that the Engine's annotation approves.
    pub approval: Option<String>,
    /// Whether a person has asked for repairs, and is about to be shown them. Questions that only
    /// a control request can ask are then allowed although repairs are disabled.
    pub is_rehearsal: bool,
    pub clock: Clock,
}

impl RepairPolicy {
    /// Returns the policy for the tables that have a Table.
    pub fn of(engine: &Engine, clock: &Clock) -> Self {
        Self {
            timing: engine.spec.timing().unwrap_or_default(),
            disabled_reason: engine.spec.repair_disabled_reason(),
            retired: engine.spec.retired_servers.clone(),
            draining: engine.spec.drain_servers.clone(),
            allow_downtime: engine.spec.allow_downtime.clone(),
            approval: engine.annotation(annotation::APPROVE).map(String::from),
            is_rehearsal: false,
            clock: clock.clone(),
        }
    }

    pub fn with_disabled_reason(&self, disabled_reason: Option<StatusMessage>) -> Self {
        Self { disabled_reason, ..self.clone() }
    }

    pub fn allows_downtime(&self, TablePath { database, table }: &TablePath) -> bool {
        self.allow_downtime.iter().any(|pattern| matches(pattern, &format!("{database}.{table}")))
    }

    /// Whether `server` is retired and the cluster no longer lists it. A retired server that is
    /// still listed is asked like any other.
    pub fn is_gone(&self, server: ServerId, cluster: &Cluster) -> bool {
        self.retired.contains(&server) && !cluster.servers.contains_key(&server)
    }
}
