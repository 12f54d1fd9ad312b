//! The owner marker, which is stored on a table in its engine and says which Table owns it.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ids::TablePath;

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
    /// This is a fingerprint of the name of the table that the marker was written for. A marker of
    /// format version 1 has none, and counts on any table.
    #[serde(rename = "table", default, skip_serializing_if = "Option::is_none")]
    pub written_for: Option<String>,
}

/// What a live table has where its owner marker belongs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Marker {
    None,
    Owner(Owner),
    /// The marker was written for a table of another name. It came along with a copy, a swap or a
    /// rename, so it counts only for a Table that knows this table by its id.
    Displaced(Owner),
    /// The marker is damaged, or comes from a later release. Either way the table is not ours.
    Unreadable(String),
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    owner: Owner,
}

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

    /// Returns the marker to write on the table at `path`.
    pub fn on(&self, path: &TablePath) -> Self {
        Self { written_for: Some(fingerprint(path)), ..self.clone() }
    }

    pub fn format_version(&self) -> u32 {
        if self.written_for.is_some() { 2 } else { 1 }
    }

    pub fn encode(&self) -> String {
        let stored = Stored { version: self.format_version(), owner: self.clone() };
        serde_json::json!(stored).to_string()
    }
}

/// Fingerprints are stored in users' engines, so this function must never change.
fn fingerprint(TablePath { database, table }: &TablePath) -> String {
    let hash = Sha256::digest(format!("{database}.{table}"));
    hash.iter().take(4).map(|byte| format!("{byte:02x}")).collect()
}

impl Marker {
    pub fn decode(stored: Option<String>, path: &TablePath) -> Self {
        let Some(text) = stored else { return Self::None };
        match serde_json::from_str(&text) {
            Ok(Stored { version, owner }) if version == owner.format_version() => {
                Self::found_on(path, owner)
            }
            _ => Self::Unreadable(text),
        }
    }

    pub fn found_on(path: &TablePath, owner: Owner) -> Self {
        match &owner.written_for {
            Some(table) if *table != fingerprint(path) => Self::Displaced(owner),
            _ => Self::Owner(owner),
        }
    }

    /// Whether the marker keeps other Tables from adopting the table.
    pub fn is_claim(&self) -> bool {
        matches!(self, Self::Owner(_) | Self::Unreadable(_))
    }

    /// Returns the Table that wrote the marker, for this table or another.
    pub fn writer(&self) -> Option<&Owner> {
        match self {
            Self::Owner(owner) | Self::Displaced(owner) => Some(owner),
            Self::None | Self::Unreadable(_) => None,
        }
    }

    /// Returns the marker's content, if `table` wrote it. It may be displaced, so only the table's
    /// id proves that this is that Table's table.
    pub fn naming(&self, table: &Owner) -> Option<&Owner> {
        self.writer().filter(|owner| owner.is(table))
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

    /// Markers in these forms are stored in users' engines, so these texts must always decode.
    const VERSION_1: &str = r#"{"version":1,"installation":"default","namespace":"shop","name":"orders","uid":"u1","created":true}"#;
    const VERSION_2: &str = r#"{"version":2,"installation":"default","namespace":"shop","name":"orders","uid":"u1","created":true,"table":"7458f44c"}"#;

    fn decode(text: &str, table: &str) -> Marker {
        let path = TablePath { database: "shop".into(), table: table.into() };
        Marker::decode(Some(text.into()), &path)
    }

    #[test]
    fn each_format_version_decodes_and_round_trips() {
        for text in [VERSION_1, VERSION_2] {
            let Marker::Owner(owner) = decode(text, "orders") else { panic!("{text}") };
            assert_eq!((&*owner.namespace, &*owner.name, owner.created), ("shop", "orders", true));
            assert_eq!(decode(&owner.encode(), "orders"), Marker::Owner(owner));
        }
    }

    #[test]
    fn a_marker_that_knows_its_table_is_no_claim_on_a_copy() {
        assert!(decode(VERSION_1, "copy").is_claim() && !decode(VERSION_2, "copy").is_claim());
    }

    #[test]
    fn damage_or_a_later_version_is_not_taken_for_no_marker() {
        for text in ["", "{}", &VERSION_1.replace(":1,", ":2,"), &VERSION_2.replace(":2,", ":3,")] {
            assert_eq!(decode(text, "orders"), Marker::Unreadable(text.into()));
        }
    }
}
