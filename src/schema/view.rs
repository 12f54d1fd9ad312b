//! A view that reads a table, and the changes to that table that would break it.

use std::collections::BTreeSet;

use super::{change::Change, definition::Definition, ids::TablePath};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub path: TablePath,
    pub is_materialized: bool,
    /// These are all the names in its query, in lower case. `None` stands for every column.
    pub names: Option<BTreeSet<String>>,
    /// These are the views that read this one, directly or through others, each with its kind.
    pub readers: Vec<String>,
}

impl View {
    /// Whether any view can be broken by a change of this kind.
    pub fn is_at_risk_from(change: &Change) -> bool {
        use Change::{DropColumn, ModifyColumn, Rename, RenameColumn};
        matches!(change, DropColumn(_) | RenameColumn(_) | ModifyColumn(_) | Rename(_))
    }

    /// A view holds its query as text, and a materialized one also holds the types of its result.
    pub fn is_broken_by(&self, change: &Change, table: &Definition) -> bool {
        let uses = |column: &str| {
            self.names.as_ref().is_none_or(|names| names.contains(&column.to_lowercase()))
        };
        match change {
            Change::Rename(_) => true,
            Change::DropColumn(name) => uses(name),
            Change::RenameColumn(rename) => {
                uses(&rename.from) && !rename.from.eq_ignore_ascii_case(&rename.to)
            }
            Change::ModifyColumn(new) => {
                let old = table.column(&new.name);
                self.is_materialized
                    && uses(&new.name)
                    && old.is_some_and(|old| old.data_type.kind != new.data_type.kind)
            }
            _ => false,
        }
    }

    pub fn describe(path: &TablePath, is_materialized: bool) -> String {
        format!("{}view {path}", if is_materialized { "materialized " } else { "" })
    }

    /// Names all of these views and their readers, or returns `None` if there is none.
    pub fn list<'a>(views: impl IntoIterator<Item = &'a Self>) -> Option<String> {
        let mut names = BTreeSet::new();
        for view in views {
            names.insert(Self::describe(&view.path, view.is_materialized));
            names.extend(view.readers.iter().cloned());
        }
        (!names.is_empty()).then(|| Vec::from_iter(names).join(", "))
    }
}
