//! Reads the list of backends.

use std::fmt;

use jiff::Timestamp;
use serde_json::Value;

use super::pool::{Pool, Session};
use crate::{
    engine::{doris::dialect::quote, error::Result},
    schema::ServerId,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Backend {
    pub id: ServerId,
    /// The host and the heartbeat port, by which statements name a backend.
    pub address: String,
    pub is_alive: bool,
    pub is_decommissioned: bool,
    /// Whether the master has had a report of the backend's tablets since the backend started. A
    /// heartbeat says nothing about them.
    pub has_reported: bool,
    /// When the backend last answered the master, if it ever has.
    pub last_heartbeat: Option<Timestamp>,
}

pub async fn all(session: &mut Session<'_>) -> Result<Vec<Backend>> {
    let mut backends = Vec::new();
    for row in session.read("SHOW BACKENDS").await? {
        let status: Value = serde_json::from_str(row.text("Status")).unwrap_or_default();
        let reported = status.get("lastSuccessReportTabletsTime").and_then(Value::as_str);
        let reported = reported.and_then(|time| session.time(time));
        backends.push(Backend {
            is_decommissioned: row.text("SystemDecommissioned") == "true",
            has_reported: reported.is_some() && reported >= session.time(row.text("LastStartTime")),
            id: ServerId(row.number("BackendId")?),
            address: format!("{}:{}", row.text("Host"), row.text("HeartbeatPort")),
            is_alive: row.text("Alive") == "true",
            last_heartbeat: session.time(row.text("LastHeartbeat")),
        });
    }
    Ok(backends)
}

/// Returns the backends that are down, in the order of their ids.
pub async fn dead(session: &mut Session<'_>) -> Result<Vec<Backend>> {
    let mut backends = all(session).await?;
    backends.retain(|backend| !backend.is_alive);
    backends.sort();
    Ok(backends)
}

/// Whether a backend may be down. Only ADMIN can tell that none is.
pub async fn may_be_down(pool: &Pool) -> Result<bool> {
    let mut session = pool.session().await?;
    Ok(!session.is_admin() || !dead(&mut session).await?.is_empty())
}

impl Backend {
    /// Says what to do about this backend while it is down. The advice is to decommission and not
    /// to drop, because a decommission waits until each replica has been copied.
    pub fn cure(&self) -> String {
        let address = quote::value(&self.address).unwrap_or_else(|_| r#""HOST:PORT""#.into());
        format!(
            "start it again, or if it is gone for good, add another backend and run ALTER SYSTEM \
             DECOMMISSION BACKEND {address}"
        )
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id, self.address)
    }
}
