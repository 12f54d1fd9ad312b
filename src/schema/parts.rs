//! The columns and partitions of a table, as a set that is small enough to store.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::definition::{Declaration, Definition};

/// A fingerprint is stored as this many hex digits.
const FINGERPRINT_LENGTH: usize = 8;

/// A part of a table that holds data of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Column(String),
    Partition(String),
}

/// A set of parts. It holds only their fingerprints, so that the parts of even the largest table
/// fit in an annotation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Parts(BTreeSet<u32>);

impl Part {
    /// Fingerprints are stored in statuses and annotations, so this function must never change.
    fn fingerprint(&self) -> u32 {
        let text = match self {
            Self::Column(name) => format!("column {name}"),
            Self::Partition(name) => format!("partition {name}"),
        };
        Sha256::digest(text).iter().take(4).fold(0, |sum, byte| sum << 8 | u32::from(*byte))
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Column(name) => write!(f, "column {name:?}"),
            Self::Partition(name) => write!(f, "partition {name:?}"),
        }
    }
}

impl Parts {
    pub fn of(table: &Definition) -> Self {
        let columns = table.columns.iter().map(|column| Part::Column(column.name.clone()));
        columns.chain(table.partitions.iter().map(|it| Part::Partition(it.name.clone()))).collect()
    }

    /// Returns the parts that a declaration names, including those that must be absent.
    pub fn named_by(Declaration { definition, absent, .. }: &Declaration) -> Self {
        let columns = absent.columns.iter().cloned().map(Part::Column);
        let absent: Self =
            columns.chain(absent.partitions.iter().cloned().map(Part::Partition)).collect();
        Self(&Self::of(definition).0 | &absent.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, part: &Part) -> bool {
        self.0.contains(&part.fingerprint())
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    pub fn at_most(&self, count: usize) -> Self {
        Self(self.0.iter().copied().take(count).collect())
    }

    pub fn union(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }
}

impl FromIterator<Part> for Parts {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.fingerprint()).collect())
    }
}

impl From<String> for Parts {
    fn from(text: String) -> Self {
        let number = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        Self(text.as_bytes().chunks(FINGERPRINT_LENGTH).filter_map(number).collect())
    }
}

impl From<Parts> for String {
    fn from(parts: Parts) -> Self {
        parts.0.iter().map(|fingerprint| format!("{fingerprint:08x}")).collect()
    }
}
