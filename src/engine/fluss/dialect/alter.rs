//! The few changes that Fluss can make to a table.

use super::{
    names::{MERGE_ENGINE, STORAGE_PREFIX},
    validate,
};
use crate::{
    schema::{Change, Definition, Effect, TablePath},
    status::text,
};

const ALTERABLE: [&str; 3] =
    ["table.datalake.enabled", "table.datalake.freshness", "table.log.tiered.local-segments"];

/// Returns the statement for `step` with its consequences, or why Fluss cannot take the step.
///
/// Fluss has no SQL, so the statement is Flink's for the same call. It leaves out property values,
/// since people keep credentials in them.
pub fn effect(path: &TablePath, step: &Change, table: &Definition) -> Result<Effect, String> {
    let alter = |clause: String| Effect::safe(format!("ALTER TABLE {path} {clause}"));
    let cannot = |what: &str| Err(format!("Fluss cannot {what}"));
    match step {
        Change::AddColumn { is_key: true, .. } => cannot("add a column to a key"),
        Change::AddColumn { after: Some(_), .. } => cannot("add a column anywhere but last"),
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
        Change::AddColumn { column, .. } => {
            validate::check_column(column, table)?;
            Ok(alter(format!("ADD {:?} {}", column.name, column.data_type)))
        }
        Change::Properties { set, unset } => {
            for key in set.keys().chain(unset) {
                validate::check_property(key)?;
                if key.starts_with(STORAGE_PREFIX) && !ALTERABLE.contains(&key.as_str()) {
                    let field = if key == MERGE_ENGINE { ", which aggregates need" } else { "" };
                    return cannot(&format!(
                        "change {key}{field}; of its own it changes only {}",
                        text::list(ALTERABLE)
                    ));
                }
            }
            let clause =
                |verb, keys: Vec<&String>| (!keys.is_empty()).then(|| format!("{verb} {keys:?}"));
            let clauses =
                [clause("SET", set.keys().collect()), clause("RESET", unset.iter().collect())];
            Ok(alter(clauses.into_iter().flatten().collect::<Vec<_>>().join(" ")))
        }
        Change::AddPartition(partition) => {
            validate::check_partition(&partition.name, &partition.bounds, table)?;
            Ok(alter(format!("ADD PARTITION {}", partition.name)))
        }
        Change::DropPartition(name) => {
            Ok(alter(format!("DROP PARTITION {name}")).losing("its rows are deleted"))
        }
        Change::DropColumn(_) => cannot("drop a column"),
        Change::RenameColumn(_) => cannot("rename a column"),
        Change::ModifyColumn(_) => cannot("change a column"),
        Change::SetComment(_)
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

/// Returns a CREATE TABLE statement for people to read, in the same manner as [`effect`].
pub fn creation(path: &TablePath, table: &Definition) -> String {
    let columns =
        table.columns.iter().map(|column| format!("{:?} {}", column.name, column.data_type));
    let list = |title: &str, names: Vec<&String>| {
        (!names.is_empty()).then(|| format!(" {title} {names:?}"))
    };
    let clauses = [
        list("PRIMARY KEY", table.key.iter().collect()),
        list("PARTITIONED BY", table.partition_key.iter().collect()),
        list("WITH", table.properties.keys().collect()),
    ];
    let columns = Vec::from_iter(columns).join(", ");
    let clauses = String::from_iter(clauses.into_iter().flatten());
    format!("CREATE TABLE {path} ({columns}){clauses}")
}
