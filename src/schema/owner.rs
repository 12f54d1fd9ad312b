//! The owner marker, which is stored on a table in its engine and says which Table owns it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A Table resource, as recorded on the table that it owns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub installation: String,
    pub namespace: String,
    pub name: String,
    /// This is the uid of the resource that wrote the marker. A later resource of the same name, as
    /// after a restore, still owns the table.
    pub uid: String,
    /// Whether Tablekeeper created the table, rather than adopted it.
    pub created: bool,
}

/// What a live table has where its owner marker belongs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Marker {
    None,
    Owner(Owner),
    /// The marker is damaged, or comes from a later release. Either way the table is not ours.
    Unreadable(String),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    owner: Owner,
}

const FORMAT_VERSION: u32 = 1;

/// As the value of `--installation`, this stands for the Kubernetes cluster's own id. In a marker,
/// it does not say which cluster wrote the marker.
pub const DEFAULT_INSTALLATION: &str = "default";

impl Owner {
    /// Whether the two are the same Table. A uid is unique across clusters, so a matching uid
    /// counts even if the installation has been given another name.
    pub fn is(&self, other: &Self) -> bool {
        let is_same_object = !self.uid.is_empty() && self.uid == other.uid;
        self.is_namesake_of(other) && (self.installation == other.installation || is_same_object)
    }

    /// Whether the two have the same namespace and name, in whichever installations.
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

    /// Returns the marker's content, if it names `table` as the owner.
    pub fn naming(&self, table: &Owner) -> Option<&Owner> {
        match self {
            Self::Owner(owner) if owner.is(table) => Some(owner),
            _ => None,
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.escape_debug();
        let name = self.name.escape_debug();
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
