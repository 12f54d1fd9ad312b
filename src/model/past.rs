//! What a Table remembers, so that reverting an edit is safe, a loss is not taken for a new
//! wish, and consent that was given once is used once.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Declaration, Definition, Dialect, Feature, Rename, TypeKind};

const MAX_RENAMES: usize = 256;
const MAX_TYPES: usize = 8;
const MAX_SPENT: usize = 64;
const MAX_DIGEST_LENGTH: usize = 64;
const FINGERPRINT_LENGTH: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Past {
    /// The column renames that the spec has asked for, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_RENAMES))]
    pub renames: Vec<Rename>,
    /// For each column that could be narrowed, the types that both the spec and the table have had.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 4096))]
    pub types: BTreeMap<String, Types>,
    /// The retention properties that the spec has set. One that leaves the spec is lifted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 64)))]
    pub retention: Vec<String>,
    /// The declared columns and partitions that the table has had, as eight hex digits each.
    #[serde(skip_serializing_if = "Parts::is_empty")]
    #[schemars(with = "String", length(max = 262_144))]
    pub seen: Parts,
    /// The value of the annotation tablekeeper.dev/forget that was last heeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub forgotten: Option<String>,
    /// The latest approvals that have been used, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_SPENT))]
    pub spent: Vec<Spent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spent {
    /// What was approved.
    #[schemars(length(max = MAX_DIGEST_LENGTH))]
    pub digest: String,
    /// The uid of the AlterJob that used it. Absent if it lapsed, since nothing needed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub job: Option<String>,
}

/// A part of a table that holds data of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Column(String),
    Partition(String),
}

/// A set of parts, kept as fingerprints so that the largest table's fit in an annotation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Parts(BTreeSet<u32>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Types(#[schemars(length(max = MAX_TYPES), inner(length(max = 64)))] Vec<String>);

impl Past {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn record(&mut self, declared: &Declaration, live: &Definition, dialect: &dyn Dialect) {
        for rename in declared.renames.iter().take(MAX_RENAMES) {
            remember(&mut self.renames, rename.clone(), MAX_RENAMES);
        }
        self.forget_settled_renames(declared, live);
        self.record_parts(declared, live, dialect);
        let is_in_force = |(key, never): &&(&str, &str)| {
            declared.definition.properties.contains_key(*key)
                || (self.retention.iter().any(|it| it == key)
                    && !dialect.has_property(live, key, never))
        };
        let in_force = dialect.endless_retention().iter().filter(is_in_force);
        self.retention = in_force.map(|(key, _)| key.to_string()).collect();
        self.types.retain(|name, _| declared.definition.column(name).is_some());
        for column in &declared.definition.columns {
            let kind = &column.data_type.kind;
            if dialect.refusal(Feature::Narrowing).is_none()
                && kind.has_precision()
                && live.column(&column.name).is_some_and(|live| live.data_type.kind == *kind)
            {
                let types = self.types.entry(column.name.clone()).or_default();
                remember(&mut types.0, dialect.spell(kind), MAX_TYPES);
            }
        }
    }

    /// A rename can be reverted only from a spec that names the column. Once the column has left the
    /// spec, its old name is free for a new one.
    fn forget_settled_renames(&mut self, declared: &Declaration, live: &Definition) {
        let wanted = &declared.definition;
        let missing = wanted.columns.iter().filter(|column| live.column(&column.name).is_none());
        let reverted: BTreeSet<&String> =
            missing.flat_map(|it| self.later_names(&it.name)).collect();
        let is_open = |Rename { from, to }: &&Rename| {
            reverted.contains(from)
                || self.later_names(to).iter().any(|it| wanted.column(it).is_some())
        };
        self.renames = self.renames.iter().filter(is_open).cloned().collect();
    }

    /// A part is remembered for as long as the spec names it, even as absent, or is yet to rename
    /// it. So the revert of a drop makes no empty one either.
    fn record_parts(&mut self, declared: &Declaration, live: &Definition, dialect: &dyn Dialect) {
        // Only what the table has is respelled, so the rest has the names that the spec gives it.
        let aligned = dialect.align(declared.clone(), live);
        let missing = &Parts::named_by(&aligned).0 - &Parts::of(live).0;
        let is_missing =
            |name: &String| missing.contains(&Part::Column(name.clone()).fingerprint());
        let pending = declared.renames.iter().filter(|rename| is_missing(&rename.to));
        let previous: Parts = pending.map(|rename| Part::Column(rename.from.clone())).collect();
        let remembered = &self.seen.0 & &(&missing | &previous.0);
        self.seen.0 = &(&Parts::named_by(declared).0 - &missing) | &remembered;
    }

    pub fn spend(&mut self, digest: &str, job: Option<&str>) {
        if digest.len() <= MAX_DIGEST_LENGTH
            && self.spent.iter().all(|spent| spent.digest != digest)
        {
            let spent = Spent { digest: digest.into(), job: job.map(String::from) };
            remember(&mut self.spent, spent, MAX_SPENT);
        }
    }

    /// The names that a column called `name` may have been given since.
    pub fn later_names<'a>(&'a self, name: &'a String) -> Vec<&'a String> {
        let mut names = vec![name];
        for Rename { from, to } in &self.renames {
            if names.contains(&from) {
                names.push(to);
            }
        }
        names
    }

    /// Whether an edit asks for this type. If the spec has had it before, then either the edit was
    /// reverted or something else widened the column.
    pub fn is_new_type(&self, column: &str, kind: &TypeKind, dialect: &dyn Dialect) -> bool {
        self.types.get(column).is_some_and(|types| !types.0.contains(&dialect.spell(kind)))
    }
}

impl Part {
    /// It is stored, so it must stay the same.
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
    fn of(table: &Definition) -> Self {
        let columns = table.columns.iter().map(|column| Part::Column(column.name.clone()));
        columns.chain(table.partitions.iter().map(|it| Part::Partition(it.name.clone()))).collect()
    }

    fn named_by(Declaration { definition, absent, .. }: &Declaration) -> Self {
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

    pub fn remove(&mut self, parts: &Self) {
        self.0 = &self.0 - &parts.0;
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

fn remember<T: PartialEq>(list: &mut Vec<T>, item: T, most: usize) {
    if !list.contains(&item) {
        list.push(item);
        list.drain(..list.len().saturating_sub(most));
    }
}
