//! Turns a list of changes into statements, and refuses the whole list if one of them cannot be
//! made.

use std::{collections::HashSet, mem};

use super::{apply::apply, diff, digest::digest};
use crate::{
    api::{MAX_CHANGES, MAX_PARTITIONS_IN_CHANGE, StepSource},
    schema::{
        Change, Declaration, Definition, Dialect, Effect, LiveTable, Partition, PartitionId, Past,
        TablePath, Undo, View,
    },
    status::text,
};

const REPLACED: &str =
    "the table is without it until the new one is built, and for good if that fails";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatementPlan {
    /// There is one line for each of the [`steps`].
    pub lines: Vec<PlannedStep>,
    /// A person must approve this digest. It is `None` if no step is destructive or breaks a view.
    pub digest: Option<String>,
    /// This is the table's definition after all the steps.
    pub result: Definition,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedStep {
    pub source: StepSource,
    /// The effect is `None` if the table already is as the step would make it.
    pub effect: Option<Effect>,
    pub subject: String,
    pub partition_ids: Vec<PartitionId>,
    pub recoverable: Vec<Partition>,
}

/// Splits the changes into steps of one statement each.
pub fn steps(
    changes: &[Change],
    table: &Definition,
    dialect: &dyn Dialect,
) -> Vec<(StepSource, Change)> {
    let mut all = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        let steps = dialect.steps(change.clone(), table).into_iter();
        all.extend(steps.map(|step| (StepSource::of(&step, index, change), step)));
    }
    all
}

/// Works out the statement and the effect of each step against `live`. It sends nothing.
pub fn plan(
    changes: &[Change],
    database: &str,
    live: &LiveTable,
    dialect: &dyn Dialect,
) -> Result<StatementPlan, String> {
    let steps = steps(changes, &live.definition, dialect);
    let added =
        changes.iter().filter(|it| matches!(it, Change::AddIndex(_) | Change::AddRollup(_)));
    let added: HashSet<String> = added.flat_map(Change::subjects).collect();
    let mut table = live.definition.clone();
    let mut lines = Vec::new();
    let mut losses = String::new();
    // The engine recovers a partition only into a table whose files have the same layout.
    let mut last_rewrite = None;
    for (source, step) in steps {
        let subject = text::list(step.subjects());
        let path = TablePath { database: database.into(), table: table.name.clone() };
        // Everything that depends on the table before the step is read first, so that the table
        // need not be copied for each step.
        let assessed = dialect.assess(&path, &step, &table);
        let emptied = step.emptied_partitions(&table);
        let loss = loss(&step, &table, &live.schema_version, dialect);
        let broken = View::list(live.views.iter().filter(|view| view.is_broken_by(&step, &table)));
        let mut effect = None;
        if apply(&mut table, &step, dialect)? {
            let mut assessed = assessed.map_err(|why| format!("{subject}: {why}"))?;
            // An index or a rollup that is dropped to be built again counts as a loss. Nobody has
            // asked for the table to be without it, and that is the result if the build fails.
            if matches!(step, Change::DropIndex(_) | Change::DropRollup(_))
                && added.contains(&subject)
            {
                assessed = assessed.losing(REPLACED).undone_by(Undo::Revert);
            }
            if assessed.is_destructive {
                losses += &loss;
            }
            if let Some(views) = broken {
                losses += &format!("break {views} by {}\n", assessed.statement);
                assessed = assessed.breaking(&views);
            }
            if changes_layout(&step, assessed.rewrites) {
                last_rewrite = Some(lines.len());
            }
            effect = Some(assessed);
        }
        let partition_ids = emptied.iter().map(|partition| partition.id).collect();
        lines.push(PlannedStep { source, effect, subject, partition_ids, recoverable: emptied });
    }
    for (index, line) in lines.iter_mut().enumerate() {
        line.settle_undo(last_rewrite > Some(index));
    }
    let digest = (!losses.is_empty()).then(|| digest(&format!("table {}\n{losses}", live.id)));
    Ok(StatementPlan { lines, digest, result: table })
}

/// Whether the step keeps the partitions that were dropped before it from being recovered.
pub fn changes_layout(step: &Change, rewrites: bool) -> bool {
    match step {
        Change::DropRollup(_) => true,
        Change::BuildIndex(_) => false,
        _ => rewrites,
    }
}

impl PlannedStep {
    /// Says in the step's note whether its loss can be undone, and keeps as `recoverable` only what
    /// can be.
    fn settle_undo(&mut self, is_rewritten_later: bool) {
        let partitions = mem::take(&mut self.recoverable);
        let Some(effect) = self.effect.as_mut().filter(|it| it.is_destructive) else { return };
        let verdict = match effect.undo {
            Some(Undo::Revert) => return,
            Some(Undo::Recover(_)) if is_rewritten_later => {
                "this cannot be undone, since a later step rewrites the table".into()
            }
            Some(Undo::Recover(time)) if partitions.len() <= MAX_PARTITIONS_IN_CHANGE => {
                self.recoverable = partitions;
                let time = text::recycle_time(time);
                format!(
                    "tablekeeper undo can bring them back for {time}, or until the table is next rewritten"
                )
            }
            _ => "this cannot be undone".into(),
        };
        effect.note = Some(format!("{}; {verdict}", effect.note.take().unwrap_or_default()));
    }
}

/// Does what [`plan()`] does, for the changes of a whole edit, but leaves out the new partitions
/// that do not fit into the first job. They have been validated with the spec, and checking each
/// against thousands of others would hold up every other Table.
pub fn check_edit(
    changes: &[Change],
    database: &str,
    live: &LiveTable,
    dialect: &dyn Dialect,
) -> Result<StatementPlan, String> {
    let mut checked = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        if index < MAX_CHANGES || !matches!(change, Change::AddPartition(_)) {
            checked.push(change.clone());
        }
    }
    plan(&checked, database, live, dialect)
}

/// Returns the text that a destructive step adds to the digest. It names the step and what it acts
/// on, so that an old approval cannot cover a new loss. Approvals are kept in Git, so the same loss
/// must give the same text in every release.
fn loss(step: &Change, table: &Definition, schema: &str, dialect: &dyn Dialect) -> String {
    let ids: Vec<String> =
        step.partitions_losing_rows(table).iter().map(ToString::to_string).collect();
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
        Change::ModifyPartitions { replicas, properties, .. } => {
            let values =
                String::from_iter(properties.iter().map(|(key, new)| format!(" {key} {new}")));
            format!("{} {}{values}\n", step.subjects().concat(), replicas.unwrap_or_default())
        }
        other => format!("{schema} {}\n", other.subjects().concat()),
    }
}

/// Returns a message if the Table's spec would undo these changes. The message says which edit to
/// make instead.
pub fn contradiction(
    changes: &[Change],
    (before, after): (&Definition, &Definition),
    declared: &Declaration,
    past: &Past,
    dialect: &dyn Dialect,
) -> Option<String> {
    let [old, new] = [before, after].map(|table| diff::compare(declared, table, past, dialect));
    // What the spec itself asks for cannot contradict it, whatever else follows from it.
    if changes.iter().all(|change| old.changes.contains(change)) {
        return None;
    }
    let differences = |diff: diff::Diff| {
        let subjects = diff.changes.iter().flat_map(Change::subjects);
        let vanished = diff.vanished.iter().map(ToString::to_string);
        subjects.chain(vanished).chain(diff.impossible).collect::<Vec<_>>()
    };
    let old = differences(old);
    let subject = differences(new).into_iter().find(|subject| !old.contains(subject))?;
    let edit = match changes.iter().find(|change| change.subjects().contains(&subject)) {
        Some(
            Change::DropColumn(_)
            | Change::DropPartition(_)
            | Change::DropIndex(_)
            | Change::DropRollup(_),
        ) => "mark it absent: true in the Table",
        Some(Change::RecoverPartition(_)) => "name it without absent: true in the Table",
        Some(Change::RenameColumn(_)) => "give it the new name and a previousName in the Table",
        Some(Change::Rename(_)) => "set spec.name in the Table",
        _ => "make the change in the Table",
    };
    Some(format!("the job contradicts its Table in {subject}; {edit} instead"))
}

#[cfg(test)]
mod tests;
