//! One version of a resource, as JSON.

use std::ops::Deref;

use serde_json::Value;

/// A resource as the API server returned it.
#[derive(Clone, Debug, PartialEq)]
pub struct Object(pub(super) Value);

/// Empty if the object has no such condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    /// True, False or Unknown.
    pub status: String,
    /// One word.
    pub reason: String,
    /// A sentence.
    pub message: String,
}

impl Object {
    /// The condition of that type, if it describes the current generation.
    pub fn condition(&self, kind: &str) -> Condition {
        let is_current = |condition: &&Value| {
            condition["type"] == kind
                && condition["observedGeneration"] == self["metadata"]["generation"]
        };
        let found = self.list("conditions").iter().find(is_current).unwrap_or(&Value::Null);
        let text = |field: &str| found[field].as_str().unwrap_or_default().to_owned();
        Condition { status: text("status"), reason: text("reason"), message: text("message") }
    }

    /// Whether that condition is True.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).status == "True"
    }

    /// A list in the status, which is empty if absent.
    pub fn list(&self, field: &str) -> &[Value] {
        self["status"][field].as_array().map_or(&[], Vec::as_slice)
    }

    /// `status.tableId`.
    #[track_caller]
    pub fn table_id(&self) -> i64 {
        self["status"]["tableId"].as_i64().expect("a table id in the status")
    }

    /// The row of `status.deletion` for that server.
    pub fn deletion_on(&self, server: usize) -> &Value {
        self.list("deletion").iter().find(|row| row["server"] == server).unwrap_or(&Value::Null)
    }

    /// Whether a row of `status.pendingLeaders` has that reason.
    pub fn holds_back(&self, reason: &str) -> bool {
        self.list("pendingLeaders").iter().any(|row| row["reason"] == reason)
    }

    /// How many buckets `status.leaders` gives that server.
    pub fn led_by(&self, server: usize) -> u64 {
        let row = self.list("leaders").iter().find(|row| row["server"] == server);
        row.and_then(|row| row["count"].as_u64()).unwrap_or_default()
    }
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}
