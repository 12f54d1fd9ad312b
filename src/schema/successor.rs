//! The move from a table to a new one, for an edit that the engine cannot make in place.

use serde::Serialize;

use super::{
    definition::{Column, Declaration, Definition},
    ids::TablePath,
};
use crate::status::text;

pub struct Succession<'a> {
    pub old_path: &'a TablePath,
    pub old: &'a Definition,
    pub new_path: &'a TablePath,
    pub new: &'a Declaration,
}

/// One step for a person to take, with the SQL or the manifest that it needs.
#[derive(Debug, Serialize)]
pub struct Instruction {
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
}

impl Instruction {
    pub fn new(text: impl Into<String>, sql: Option<String>) -> Self {
        Self { text: text.into(), sql, manifest: None }
    }
}

impl Succession<'_> {
    /// Returns the old table's column that has the values for `column`.
    pub fn source(&self, column: &Column) -> Option<&Column> {
        let previous = self.new.renames.iter().find(|rename| rename.to == column.name);
        self.old.column(&column.name).or_else(|| self.old.column(&previous?.from))
    }

    /// Returns sentences on what the copy of the rows leaves behind, changes or cannot fill in.
    pub fn caveats(&self) -> String {
        let columns = &self.new.definition.columns;
        let is_used = |old: &Column| columns.iter().any(|new| self.source(new) == Some(old));
        let is_required =
            |new: &&Column| !new.data_type.nullable && new.default.is_none() && !new.auto_increment;
        let is_narrowed = |new: &&Column| {
            self.source(new).is_some_and(|old| !new.data_type.kind.holds(&old.data_type.kind))
        };
        let left = Vec::from_iter(self.old.columns.iter().filter(|old| !is_used(old)));
        let unfilled = columns.iter().filter(is_required).filter(|it| self.source(it).is_none());
        let mut caveats = String::new();
        for (start, columns) in [
            ("It leaves out", left),
            ("Add a value for", unfilled.collect()),
            ("Not every value may fit", columns.iter().filter(is_narrowed).collect()),
        ] {
            if !columns.is_empty() {
                let names = columns.iter().map(|column| format!("{:?}", column.name));
                caveats += &format!(" {start} {}.", text::named("column", names));
            }
        }
        let key = self.new.definition.primary_key();
        if !key.is_empty() && key != self.old.primary_key() {
            caveats += " Rows that share the new key become one.";
        }
        caveats
    }
}
