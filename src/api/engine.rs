//! The Engine resource, which says how to reach one Fluss or Doris cluster and what Tablekeeper may
//! do there.

use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{engine_status::EngineStatus, repair::Repair, scalar::Span};
use crate::{
    schema::{Invalid, ServerId},
    status::{Reason, StatusMessage},
};

/// How to reach the cluster, and what Tablekeeper may do there.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tablekeeper.dev",
    version = "v1alpha1",
    kind = "Engine",
    doc = "One Fluss or Doris cluster.",
    namespaced,
    status = "EngineStatus",
    category = "tablekeeper",
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version"),
    printcolumn(name = "Servers", type_ = "integer", json_path = ".status.serverCount"),
    printcolumn(name = "Repair", type_ = "string", json_path = ".status.repair"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
    ),
    printcolumn(
        name = "SafeToRestart",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="SafeToRestart")].status"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
        priority = 1
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.fluss) != has(self.doris)", "message": "set exactly one of fluss and doris"},
    {"rule": "has(self.fluss) == has(oldSelf.fluss)", "message": "an Engine cannot change between fluss and doris"},
    {"rule": "has(self.fluss) || !has(self.restarts)", "message": "restarts are only for fluss"},
    {"rule": "has(self.fluss) || !has(self.drainServers) || size(self.drainServers) == 0", "message": "drainServers is only for fluss; on Doris, run ALTER SYSTEM DECOMMISSION BACKEND"},
    {"rule": "has(self.fluss) || !has(self.disruptionBudget) || !has(self.disruptionBudget.coordinator)", "message": "disruptionBudget.coordinator is only for fluss"},
]))]
pub struct EngineSpec {
    /// An Apache Fluss cluster.
    pub fluss: Option<FlussSpec>,
    /// An Apache Doris cluster.
    pub doris: Option<DorisSpec>,
    /// A Secret in this namespace with the keys username and password.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub credentials_secret: Option<String>,
    /// Report only reports faults. Managed (the default) repairs tables that have a Table. Cluster
    /// also repairs every other table.
    #[serde(default)]
    pub repair: Repair,
    /// Other namespaces whose Tables may use this Engine. None by default.
    #[serde(default)]
    #[schemars(length(max = 256))]
    pub access: Vec<Access>,
    /// Stops DDL, drops and repairs on the whole cluster. The status is still updated.
    #[serde(default)]
    pub suspend: bool,
    /// How long Tablekeeper waits, as durations such as 500ms, 30s or 1h30m.
    #[serde(default)]
    pub timing: TimingSpec,
    /// Lets Tablekeeper evict Fluss's pods in this namespace. The chart must permit it too.
    pub restarts: Option<Restarts>,
    /// Servers that are gone for good. No deletion waits for one of these while it is down.
    #[serde(default)]
    #[schemars(length(max = 4096))]
    pub retired_servers: Vec<ServerId>,
    /// Fluss's tablet servers that are to be emptied. Taking one out of the list stops its drain.
    #[serde(default)]
    #[schemars(length(max = 256), inner(range(min = 0)))]
    pub drain_servers: Vec<ServerId>,
    /// Has Tablekeeper keep PodDisruptionBudgets in this namespace that allow one eviction while a
    /// restart is proven safe, and none otherwise. The chart must permit it too.
    pub disruption_budget: Option<DisruptionBudget>,
    /// Tables, as database.name, that may be unavailable while a server restarts. A * stands for
    /// any text. Any other table that has no replica to spare holds up the restart.
    #[serde(default)]
    #[schemars(length(max = 1024), inner(length(min = 1, max = 512), pattern(r"[.*]")))]
    pub allow_downtime: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DisruptionBudget {
    /// The StatefulSet of Fluss's tablet servers, or of Doris's backends.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub servers: String,
    /// The StatefulSet of Fluss's coordinators.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub coordinator: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restarts {
    /// The tablet servers' StatefulSet, with updateStrategy OnDelete. Its outdated pods are evicted
    /// one at a time, each once that is proven safe.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub tablet_servers: Option<String>,
    /// The coordinators' StatefulSet. The leader's pod is evicted when only a restart can clear a
    /// finding. Its rollout comes before that of the tablet servers.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub coordinator: Option<String>,
    /// The least time between two evictions of the coordinator. Defaults to 6h.
    pub coordinator_interval: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FlussSpec {
    /// Client listeners of coordinators or of tablet servers, as host:port.
    pub bootstrap: Addresses,
    /// The cluster's ZooKeeper, which is only read. Without it leaders are checked, not repaired.
    pub zookeeper: Option<ZooKeeperSpec>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ZooKeeperSpec {
    /// host:port, or several with commas between them.
    #[schemars(length(min = 1, max = 4096), pattern(r"^[^\s,/]+(,[^\s,/]+)*$"))]
    pub connect: String,
    /// Fluss's zookeeper.path.root. Defaults to /fluss.
    #[schemars(length(max = 1024), pattern(r"^(/[^\s/]+)+/?$"))]
    pub root: Option<String>,
    /// A Secret in this namespace with the keys username and password, for a SASL login.
    #[schemars(length(min = 1, max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub credentials_secret: Option<String>,
    /// Turns on TLS.
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DorisSpec {
    /// The frontends' MySQL ports, as host:port.
    pub endpoints: Addresses,
    /// Turns on TLS.
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret in this namespace with ca.crt and, for a client certificate, tls.crt and tls.key.
    #[schemars(length(min = 1, max = 253))]
    pub secret: Option<String>,
    /// The name in the server's certificate, if it is not the endpoint's host.
    #[schemars(length(min = 1, max = 253))]
    pub server_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Addresses(
    #[schemars(
        length(min = 1, max = 32),
        inner(length(max = 300), pattern(r"^([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}$"))
    )]
    pub Vec<String>,
);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    /// The namespaces. A * stands for any text.
    #[schemars(length(min = 1, max = 256), inner(length(min = 1, max = 63)))]
    pub namespaces: Vec<String>,
    /// The databases that they may use. A * stands for any text.
    #[schemars(length(min = 1, max = 256), inner(length(min = 1, max = 256)))]
    pub databases: Vec<String>,
    /// Whether they may drop tables there, and make changes that lose data.
    #[serde(default)]
    pub allow_drop: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TimingSpec {
    /// The time between two scans of the cluster. Defaults to 5s.
    pub check_interval: Option<Span>,
    /// The wait before a NotifyLeaderAndIsr request or an unanswered statement is sent again.
    /// Defaults to 30s. With less, the copy may overtake the original.
    pub repair_after: Option<Span>,
    /// The longest that a drop waits for a server that does not answer. Defaults to 2m.
    pub hold_drop: Option<Span>,
    /// The longest that a finalizer waits for proof of deletion. Defaults to 10m.
    pub release_after: Option<Span>,
}

/// An Engine's `spec.timing` after validation, with the defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub check_interval: Duration,
    pub repair_after: Duration,
    pub hold_drop: Duration,
    pub release_after: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            check_interval: Duration::from_secs(5),
            // With a shorter wait, a NotifyLeaderAndIsr that is sent again may overtake an original
            // that was only delayed.
            repair_after: Duration::from_secs(30),
            hold_drop: Duration::from_secs(120),
            release_after: Duration::from_secs(600),
        }
    }
}

/// Where an Engine's cluster is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Fluss(FlussSpec),
    Doris(DorisSpec),
}

impl EngineSpec {
    pub fn endpoint(&self) -> Result<Endpoint, Invalid> {
        match (&self.fluss, &self.doris) {
            (Some(fluss), None) => Ok(Endpoint::Fluss(fluss.clone())),
            (None, Some(doris)) => Ok(Endpoint::Doris(doris.clone())),
            _ => Err(Invalid::new("spec", "set exactly one of fluss and doris")),
        }
    }

    /// Whether two Engines have an address in common, which shows that they are one cluster.
    pub fn shares_an_address_with(&self, other: &Self) -> bool {
        self.addresses().any(|ours| other.addresses().any(|theirs| theirs == ours))
    }

    fn addresses(&self) -> impl Iterator<Item = &String> {
        let fluss = self.fluss.iter().flat_map(|fluss| &fluss.bootstrap.0);
        fluss.chain(self.doris.iter().flat_map(|doris| &doris.endpoints.0))
    }

    pub fn timing(&self) -> Result<Timing, Invalid> {
        const SHORTEST_WAIT: Duration = Duration::from_millis(100);
        let spec = &self.timing;
        let default = Timing::default();
        let read = |field: &str, span: &Option<Span>, default: Duration, least: Duration| {
            let field = format!("spec.timing.{field}");
            match span.as_ref().map(|span| span.duration(&field)).transpose()? {
                Some(duration) if duration < least => {
                    Err(Invalid::new(field, format!("must be at least {least:?}")))
                }
                duration => Ok(duration.unwrap_or(default)),
            }
        };
        Ok(Timing {
            check_interval: read(
                "checkInterval",
                &spec.check_interval,
                default.check_interval,
                SHORTEST_WAIT,
            )?,
            repair_after: read(
                "repairAfter",
                &spec.repair_after,
                default.repair_after,
                SHORTEST_WAIT,
            )?,
            hold_drop: read("holdDrop", &spec.hold_drop, default.hold_drop, Duration::ZERO)?,
            release_after: read(
                "releaseAfter",
                &spec.release_after,
                default.release_after,
                Duration::ZERO,
            )?,
        })
    }

    pub fn coordinator_interval(&self) -> Result<Duration, Invalid> {
        match self.restarts.as_ref().and_then(|restarts| restarts.coordinator_interval.as_ref()) {
            Some(span) => span.duration("spec.restarts.coordinatorInterval"),
            None => Ok(Duration::from_secs(6 * 3600)),
        }
    }

    /// Returns why nothing may be changed on this cluster, if the Engine is suspended.
    pub fn suspension(&self) -> Option<StatusMessage> {
        self.suspend.then(|| Reason::Suspended.because("the Engine is suspended"))
    }

    /// Returns why faults are only reported, or `None` if repairs are allowed.
    pub fn repair_disabled_reason(&self) -> Option<StatusMessage> {
        if self.suspend {
            self.suspension()
        } else if self.repair == Repair::Report {
            Some(Reason::RepairDisabled.because("the Engine has repair: Report"))
        } else {
            None
        }
    }

    /// Returns why the faults of a table that has no Table are only reported, or `None` if such a
    /// table may be repaired.
    pub fn cluster_repair_disabled_reason(&self) -> Option<StatusMessage> {
        let why = "it has no Table, and the Engine does not have repair: Cluster";
        let managed = (self.repair != Repair::Cluster).then(|| Reason::RepairDisabled.because(why));
        self.repair_disabled_reason().or(managed)
    }
}

impl Engine {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(|value| value.trim())
    }
}
