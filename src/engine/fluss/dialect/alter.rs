//! The few changes that Fluss can make to a table.

use super::{
    names::{IN_LAKE, LAKE_FORMAT, MERGE_ENGINE, STORAGE_PREFIX},
    properties, validate, write,
};
use crate::{
    schema::{Change, Definition, Effect, TablePath},
    status::text,
};

const ALTERABLE: [&str; 3] =
    ["table.datalake.enabled", "table.datalake.freshness", "table.log.tiered.local-segments"];

/// Returns the statement for `step` with its consequences, or why Fluss cannot take the step.
/// Fluss has no SQL, so the statement is Flink's for the same call.
pub fn effect(path: &TablePath, step: &Change, table: &Definition) -> Result<Effect, String> {
    let statement = |clause: String| format!("ALTER TABLE {} {clause}", path.quoted());
    let alter = |clause: String| Effect::safe(statement(clause));
    let cannot = |what: &str| Err(format!("Fluss cannot {what}"));
    match step {
        Change::AddColumn { is_key: true, .. } => cannot("add a column to a key"),
        Change::AddColumn { after: Some(_), .. } => {
            cannot("add a column anywhere but last; move it to the end")
        }
        Change::AddColumn { column, .. } if !column.data_type.nullable => {
            cannot("add a NOT NULL column")
        }
        Change::AddColumn { column, .. } if column.aggregate.is_some() || column.auto_increment => {
            cannot("add a column with an aggregate or autoIncrement")
        }
        Change::AddColumn { column, .. }
            if column.default.is_some() || column.on_update.is_some() =>
        {
            cannot("give a column a default")
        }
        Change::AddColumn { column, .. } if column.generated_as.is_some() => {
            cannot("store a generated column")
        }
        Change::AddPartition(partition)
            if partition.buckets.or(partition.replicas).is_some()
                || !partition.properties.is_empty() =>
        {
            cannot("give one partition its own settings")
        }
        Change::AddColumn { column, .. } => {
            validate::check_column(column, table)?;
            Ok(alter(format!("ADD {}", write::column(column))))
        }
        Change::Properties { set, unset } => {
            for (key, value) in set {
                properties::check(key, value).map_err(|problem| format!("{key}: {problem}"))?;
            }
            for key in set.keys().chain(unset) {
                validate::check_property(key)?;
                if key == IN_LAKE && !table.properties.contains_key(LAKE_FORMAT) {
                    return cannot(&format!(
                        "change {key} on a table that was created while the cluster had no lake"
                    ));
                }
                if key.starts_with(STORAGE_PREFIX) && !ALTERABLE.contains(&key.as_str()) {
                    let field = if key == MERGE_ENGINE { ", which aggregates need" } else { "" };
                    return cannot(&format!(
                        "change {key}{field}; of its own it changes only {}",
                        text::list(ALTERABLE)
                    ));
                }
            }
            let set = (!set.is_empty()).then(|| format!("SET {}", write::options(set)));
            let reset = (!unset.is_empty()).then(|| format!("RESET {}", write::keys(unset)));
            Ok(Effect::safe(Vec::from_iter(set.into_iter().chain(reset).map(statement)).join("; ")))
        }
        Change::AddPartition(partition) => {
            validate::check_partition(&partition.name, &partition.bounds, table)?;
            Ok(alter(format!("ADD {}", write::partition(&partition.name, table))))
        }
        Change::DropPartition(name) => {
            Ok(alter(format!("DROP {}", write::partition(name, table)))
                .losing("its rows are deleted"))
        }
        Change::DropColumn(_) => cannot("drop a column"),
        Change::RenameColumn(_) => cannot("rename a column"),
        Change::ModifyColumn(_) => cannot("change a column"),
        Change::RecoverPartition(_) | Change::RecoverTable(_) => {
            cannot("bring back what was dropped")
        }
        Change::OrderColumns(_)
        | Change::ModifyPartitions { .. }
        | Change::ResumePartitioning
        | Change::SetComment(_)
        | Change::SetBuckets(_)
        | Change::SetReplicas(_)
        | Change::SetPartitionReplicas(_) => cannot("change it"),
        Change::AddIndex(_) | Change::BuildIndex(_) | Change::DropIndex(_) => {
            cannot("keep indexes")
        }
        Change::AddRollup(_) | Change::DropRollup(_) => cannot("keep rollups"),
        Change::Truncate(_) => cannot("truncate a table"),
        Change::Rename(_) => cannot("rename a table"),
    }
}
