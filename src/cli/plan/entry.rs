//! One resource in a plan, and the words for what happens to it.

use kube::ResourceExt;
use serde::Serialize;

use crate::{
    api::{Table, annotation},
    plan::preview::{Action, Preview},
    schema::Instruction,
};

#[derive(Serialize)]
pub struct Entry {
    pub kind: &'static str,
    pub name: String,
    /// An Engine has no table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    #[serde(flatten)]
    pub preview: Preview,
    /// Whether the files already hold the digest.
    pub approved: bool,
    /// These are the steps to a new table, if the edit cannot be made in place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub successor: Vec<Instruction>,
}

impl Entry {
    pub fn of_table(table: &Table) -> Self {
        let path = Some(table.path().to_string());
        Self {
            kind: "Table",
            table: path,
            ..Self::of_engine(&table.name_any(), Preview::default())
        }
    }

    pub fn of_engine(name: &str, preview: Preview) -> Self {
        Self {
            kind: "Engine",
            name: name.into(),
            table: None,
            preview,
            approved: false,
            successor: Vec::new(),
        }
    }

    pub fn drops_table(&self) -> bool {
        self.preview.action == Action::Delete && !self.preview.steps.is_empty()
    }

    pub fn has_news(&self) -> bool {
        self.preview.action != Action::None || self.remarks().next().is_some()
    }

    pub fn title(&self) -> String {
        let table = self.table.as_ref().map(|table| format!(" ({table})")).unwrap_or_default();
        format!("{} {}{table}", self.kind, self.name)
    }

    pub fn outcome(&self) -> &'static str {
        match self.preview.action {
            Action::None => "needs no change",
            Action::Create => "will be created",
            Action::Change if self.kind == "AlterJob" => "will run",
            Action::Change => "will change",
            Action::Delete if self.drops_table() => "will be deleted, and its table dropped",
            Action::Delete => "will be deleted",
            Action::Refuse => "is refused",
        }
    }

    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let drift = self.preview.drift.iter().map(|drift| format!("left alone: {drift}"));
        self.preview.notes.iter().cloned().chain(drift)
    }

    pub fn approval(&self) -> Option<String> {
        let digest = self.preview.digest.as_ref()?;
        Some(match self.kind {
            _ if self.approved => {
                let loses_data = self.preview.steps.iter().any(|step| step.loses_data);
                let risk = if loses_data { "can lose data" } else { "breaks views" };
                format!("This {risk}, and digest {digest} is already approved.")
            }
            "AlterJob" => format!("To approve, set spec.approve: {digest}"),
            _ => format!("To approve, add the annotation {}: {digest}", annotation::APPROVE),
        })
    }
}
