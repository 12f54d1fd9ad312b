//! The few changes that Fluss can make to a table.

use std::collections::BTreeMap;

use super::{
    losses,
    names::{
        AUTO_PARTITIONING, IN_LAKE, KEEPS_HISTORY, LAKE_FORMAT, MERGE_ENGINE, PRECREATED, STANDBY,
        STORAGE_PREFIX, TTL, is_in_lake, makes_partitions,
    },
    properties,
    release::Release,
    retention, validate, vet, write,
};
use crate::schema::{Buckets, Change, Column, Definition, Effect, TablePath};

const ALTERABLE: [&str; 3] =
    [IN_LAKE, "table.datalake.freshness", "table.log.tiered.local-segments"];
const ALTERABLE_FROM_1_0: [&str; 9] = [
    AUTO_PARTITIONING,
    KEEPS_HISTORY,
    PRECREATED,
    STANDBY,
    TTL,
    retention::KEPT,
    "table.datalake.auto-compaction",
    "table.log.local-ttl",
    "table.statistics.columns",
];

fn cannot<T>(what: &str) -> Result<T, String> {
    Err(format!("Fluss cannot {what}"))
}

/// Returns the statement for `step` with its consequences, or why Fluss cannot take the step.
/// Fluss has no SQL, so the statement is Flink's for the same call.
pub fn effect(
    path: &TablePath,
    step: &Change,
    table: &Definition,
    release: Option<Release>,
) -> Result<Effect, String> {
    let statement = |clause: String| format!("ALTER TABLE {} {clause}", path.quoted());
    let alter = |clause: String| Effect::safe(statement(clause));
    match step {
        Change::AddColumn { is_key: true, .. } => cannot("add a column to a key"),
        Change::AddColumn { after: Some(_), .. } => {
            cannot("add a column anywhere but last; move it to the end")
        }
        Change::AddColumn { column, .. } if !column.data_type.nullable => {
            cannot("add a NOT NULL column")
        }
        Change::AddColumn { column, .. } if column.auto_increment => {
            cannot("add a column with autoIncrement")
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
            check_new_column(column, table, release)?;
            let added = alter(format!("ADD {}", write::column(column)));
            let Some(aggregate) = &column.aggregate else { return Ok(added) };
            Ok(added.noting(format!(
                "its aggregate is {}, which this statement cannot say",
                aggregate.function
            )))
        }
        Change::Properties { set, unset } => {
            let after = with_properties(table, set, unset, release)?;
            // Run by hand, the first statement must not leave the table with a retention in force.
            let resets_first = unset.iter().any(|key| key == AUTO_PARTITIONING)
                || (makes_partitions(&after)
                    && !makes_partitions(table)
                    && unset.iter().any(|key| key == retention::KEPT));
            let set = (!set.is_empty()).then(|| format!("SET {}", write::options(set)));
            let reset = (!unset.is_empty()).then(|| format!("RESET {}", write::keys(unset)));
            let clauses = if resets_first { [reset, set] } else { [set, reset] };
            let statements =
                Vec::from_iter(clauses.into_iter().flatten().map(statement)).join("; ");
            Ok(Effect::safe(statements).perhaps_losing(losses::of_properties(table, &after)))
        }
        Change::SetBuckets(Buckets::Count(count)) if table.is_partitioned() => {
            if release.is_some_and(|it| it < Release::V1) {
                return cannot("change it before release 1.0.0");
            }
            let note = "only new partitions get this count, and clients from before Fluss 1.0 may \
                        no longer be able to use the table";
            Ok(alter(format!("SET ('bucket.num' = '{count}')")).noting(note))
        }
        Change::AddPartition(partition) => {
            validate::check_partition(&partition.name, &partition.bounds, table)?;
            Ok(alter(format!("ADD {}", write::partition(&partition.name, table))))
        }
        Change::DropPartition(name) => {
            let left = losses::left_in_lake(table).map(|lake| format!(", but for those in {lake}"));
            Ok(alter(format!("DROP {}", write::partition(name, table)))
                .losing(format!("its rows are deleted{}", left.unwrap_or_default())))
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

fn check_new_column(
    column: &Column,
    table: &Definition,
    release: Option<Release>,
) -> Result<(), String> {
    let has = |key: &str, value: &str| {
        table.properties.get(key).is_some_and(|it| it.eq_ignore_ascii_case(value))
    };
    if release == Some(Release::V0_9) && is_in_lake(table) && has(LAKE_FORMAT, "iceberg") {
        return cannot("add a column to an Iceberg table before release 1.0");
    } else if release == Some(Release::V0_9) && column.aggregate.is_some() {
        return cannot("add a column with an aggregate before release 1.0");
    } else if column.aggregate.is_some() && !has(MERGE_ENGINE, "aggregation") {
        return cannot("add an aggregate to a table that was created without any");
    }
    validate::check_column(column, table)?;
    vet::check_aggregate(column)
}

/// Returns the table with the changed properties, or why Fluss would refuse them.
fn with_properties(
    table: &Definition,
    set: &BTreeMap<String, String>,
    unset: &[String],
    release: Option<Release>,
) -> Result<Definition, String> {
    for (key, value) in set {
        properties::check(key, value, release).map_err(|problem| format!("{key}: {problem}"))?;
    }
    for key in set.keys().chain(unset) {
        validate::check_property(key)?;
        check_alterable(key, table, release)?;
    }
    let mut after = table.clone();
    after.properties.extend(set.clone());
    after.properties.retain(|key, _| !unset.contains(key));
    properties::check_local_ttl(&after)
        .and_then(|()| properties::check_statistics(&after))
        .map_err(|invalid| invalid.to_string())?;
    if makes_partitions(&after) && !makes_partitions(table) {
        properties::check_together(&after)
            .and_then(|()| properties::check_date_partitions(&after))
            .map_err(|invalid| invalid.to_string())?;
    }
    Ok(after)
}

fn check_alterable(key: &str, table: &Definition, release: Option<Release>) -> Result<(), String> {
    let is_0_9 = release == Some(Release::V0_9);
    // The rows of a log table without a bucket key need no lake's way of choosing a bucket.
    let fits_any_lake =
        !is_0_9 && key == IN_LAKE && table.key.is_empty() && table.bucket_key.is_empty();
    let needs_lake =
        key == IN_LAKE || (release > Some(Release::V0_9) && key.starts_with("table.datalake."));
    if needs_lake && !table.properties.contains_key(LAKE_FORMAT) && !fits_any_lake {
        cannot(&format!("change {key} on a table that was created while the cluster had no lake"))
    } else if !key.starts_with(STORAGE_PREFIX) || ALTERABLE.contains(&key) {
        Ok(())
    } else if !ALTERABLE_FROM_1_0.contains(&key) {
        let field = if key == MERGE_ENGINE { ", which aggregates need" } else { "" };
        cannot(&format!("change {key}{field}"))
    } else if is_0_9 {
        cannot(&format!("change {key} before release 1.0"))
    } else if key == STANDBY && table.key.is_empty() {
        cannot(&format!("change {key} on a table without a primaryKey"))
    } else {
        Ok(())
    }
}
