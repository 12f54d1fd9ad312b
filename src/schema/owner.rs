//! The marker on an engine's table that says which Table owns it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A Table resource, as recorded on the table that it owns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub installation: String,
    pub namespace: String,
    pub name: String,
    /// Of the resource that wrote the marker. Ownership outlives it, as after a restore.
    pub uid: String,
    /// Whether Tablekeeper created the table, rather than adopted it.
    pub created: bool,
}

/// What stands in the marker's place on a live table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Marker {
    None,
    Owner(Owner),
    /// Damaged, or from a later release. Either way the table is not ours.
    Unreadable(String),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    owner: Owner,
}

const FORMAT_VERSION: u32 = 1;

/// As a flag, it stands for the Kubernetes cluster's own id. In a marker it names no one cluster.
pub const DEFAULT_INSTALLATION: &str = "default";

impl Owner {
    /// A uid is unique across clusters, so it holds even if the installation was given another name.
    pub fn is(&self, other: &Self) -> bool {
        let is_same_object = !self.uid.is_empty() && self.uid == other.uid;
        self.is_namesake_of(other) && (self.installation == other.installation || is_same_object)
    }

    pub fn is_namesake_of(&self, other: &Self) -> bool {
        self.namespace == other.namespace && self.name == other.name
    }

    pub fn encode(&self) -> String {
        serde_json::json!(Stored { version: FORMAT_VERSION, owner: self.clone() }).to_string()
    }
}

impl Marker {
    pub fn decode(stored: Option<String>) -> Self {
        let Some(text) = stored else { return Self::None };
        match serde_json::from_str(&text) {
            Ok(Stored { version: FORMAT_VERSION, owner }) => Self::Owner(owner),
            _ => Self::Unreadable(text),
        }
    }

    /// The marker's content, if it names `table`.
    pub fn naming(&self, table: &Owner) -> Option<&Owner> {
        match self {
            Self::Owner(owner) if owner.is(table) => Some(owner),
            _ => None,
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (namespace, name) = (self.namespace.escape_debug(), self.name.escape_debug());
        write!(f, "Table {namespace}/{name} of installation {:?}", self.installation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Markers in this form are stored in users' engines, so this text must always decode.
    const VERSION_1: &str = r#"{"version":1,"installation":"default","namespace":"shop","name":"orders","uid":"u1","created":true}"#;

    #[test]
    fn format_version_1_decodes_and_round_trips() {
        let Marker::Owner(owner) = Marker::decode(Some(VERSION_1.into())) else {
            panic!("not decoded");
        };
        assert_eq!((&*owner.namespace, &*owner.name, owner.created), ("shop", "orders", true));
        assert_eq!(Marker::decode(Some(owner.encode())), Marker::Owner(owner));
    }

    #[test]
    fn damage_or_a_later_version_is_not_taken_for_no_marker() {
        for text in ["", "{}", &VERSION_1.replace(":1,", ":2,")] {
            assert_eq!(Marker::decode(Some(text.into())), Marker::Unreadable(text.into()));
        }
    }
}
