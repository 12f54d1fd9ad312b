//! Turns a list of changes into statements, and refuses the whole list if one cannot be made.

use std::collections::HashSet;

use super::{apply::apply, diff, digest::digest};
use crate::model::{
    Change, Declaration, Definition, Dialect, Effect, LiveTable, PartitionId, Past, TablePath, text,
};

const REPLACED: &str =
    "the table is without it until the new one is built, and for good if that fails";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    /// One for each of [`steps`].
    pub lines: Vec<Line>,
    /// What must be approved, if any line is destructive.
    pub digest: Option<String>,
    pub result: Definition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// `None` if the table already is as the step would make it.
    pub effect: Option<Effect>,
    pub subject: String,
    pub partition_ids: Vec<PartitionId>,
}

pub fn steps(changes: &[Change], table: &Definition, dialect: &dyn Dialect) -> Vec<Change> {
    changes.iter().flat_map(|change| dialect.steps(change.clone(), table)).collect()
}

pub fn write(
    changes: &[Change],
    database: &str,
    live: &LiveTable,
    dialect: &dyn Dialect,
) -> Result<Script, String> {
    let (mut table, mut lines, mut losses) = (live.definition.clone(), Vec::new(), String::new());
    let steps = steps(changes, &live.definition, dialect);
    let added =
        steps.iter().filter(|step| matches!(step, Change::AddIndex(_) | Change::AddRollup(_)));
    let added: HashSet<String> = added.flat_map(Change::subjects).collect();
    for step in steps {
        let (before, subject) = (table.clone(), text::list(step.subjects()));
        let path = TablePath { database: database.into(), table: before.name.clone() };
        let effect =
            apply(&mut table, &step, dialect)?.then(|| dialect.assess(&path, &step, &before));
        let effect = effect.transpose().map_err(|why| format!("{subject}: {why}"))?;
        // Nobody has asked for the table to be without it, and that may be the result.
        let is_replaced = matches!(step, Change::DropIndex(_) | Change::DropRollup(_))
            && added.contains(&subject);
        let effect =
            effect.map(|effect| if is_replaced { effect.losing(REPLACED) } else { effect });
        if effect.as_ref().is_some_and(|effect| effect.is_destructive) {
            losses += &loss(&step, &before, &live.schema_version, dialect);
        }
        lines.push(Line { effect, subject, partition_ids: doomed_partitions(&step, &before) });
    }
    let digest = (!losses.is_empty()).then(|| digest(&format!("table {}\n{losses}", live.id)));
    Ok(Script { lines, digest, result: table })
}

/// The partitions whose rows the step removes.
pub fn doomed_partitions(step: &Change, table: &Definition) -> Vec<PartitionId> {
    let is_doomed = |name: &String| match step {
        Change::DropPartition(doomed) => doomed == name,
        Change::Truncate(names) => names.is_empty() || names.contains(name),
        _ => false,
    };
    let mut ids: Vec<_> =
        table.partitions.iter().filter(|p| is_doomed(&p.name)).filter_map(|p| p.id).collect();
    ids.sort();
    ids
}

/// Names the step and what it acts on, so that an old approval cannot fire again. Approvals are
/// kept in Git: the same loss must give the same text in every release.
fn loss(step: &Change, table: &Definition, schema: &str, dialect: &dyn Dialect) -> String {
    let ids: Vec<String> = doomed_partitions(step, table).iter().map(ToString::to_string).collect();
    let ids = ids.join(",");
    match step {
        Change::DropPartition(name) => format!("dropPartition {ids} {name}\n"),
        Change::Truncate(names) => format!("truncate {ids} {}\n", names.join(",")),
        Change::DropColumn(name) => format!("dropColumn {schema} {name}\n"),
        Change::ModifyColumn(column) => {
            format!(
                "modifyColumn {schema} {} {}\n",
                dialect.spell(&column.data_type.kind),
                column.name
            )
        }
        Change::Properties { set, unset } => {
            let changed =
                set.iter().map(|(key, new)| (key, &**new)).chain(unset.iter().map(|key| (key, "")));
            let line = |(key, new): (&String, &str)| {
                format!(
                    "setProperty {key} {} {new}\n",
                    table.properties.get(key).map_or("", |old| old)
                )
            };
            changed.map(line).collect()
        }
        Change::SetReplicas(count) | Change::SetPartitionReplicas(count) => {
            format!("setReplicas {} {count}\n", table.replicas.unwrap_or_default())
        }
        other => format!("{schema} {}\n", other.subjects().concat()),
    }
}

/// Why the Table would undo these changes, with the edit to make instead.
pub fn contradiction(
    changes: &[Change],
    (before, after): (&Definition, &Definition),
    declared: &Declaration,
    past: &Past,
    dialect: &dyn Dialect,
) -> Option<String> {
    let differences = |table| {
        let diff = diff::compare(declared, table, past, dialect);
        let subjects = diff.changes.iter().flat_map(Change::subjects);
        let vanished = diff.vanished.iter().map(ToString::to_string);
        subjects.chain(vanished).chain(diff.impossible).collect::<Vec<_>>()
    };
    let (old, new) = (differences(before), differences(after));
    let subject = new.into_iter().find(|subject| !old.contains(subject))?;
    let edit = match changes.iter().find(|change| change.subjects().contains(&subject)) {
        Some(
            Change::DropColumn(_)
            | Change::DropPartition(_)
            | Change::DropIndex(_)
            | Change::DropRollup(_),
        ) => "mark it absent: true in the Table",
        Some(Change::RenameColumn(_)) => "give it the new name and a previousName in the Table",
        Some(Change::Rename(_)) => "set spec.name in the Table",
        _ => "make the change in the Table",
    };
    Some(format!("the job contradicts its Table in {subject}; {edit} instead"))
}

#[cfg(test)]
mod tests;
