//! What a Table remembers of its earlier specs, so that reverting an edit is safe.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Declaration, Definition, Dialect, Feature, Rename, TypeKind};

const MAX_RENAMES: usize = 256;
const MAX_TYPES: usize = 8;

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
}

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

fn remember<T: PartialEq>(list: &mut Vec<T>, item: T, most: usize) {
    if !list.contains(&item) {
        list.push(item);
        list.drain(..list.len().saturating_sub(most));
    }
}
