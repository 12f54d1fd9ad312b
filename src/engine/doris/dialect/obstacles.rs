//! Refuses a step that Doris would refuse or misread, so that a job is not left half done.

use super::{conversion, conversion::Conversion, properties, types, vet};
use crate::schema::{Buckets, Change, Column, Definition, KeyModel, Rename, TypeKind, generated};

pub fn check(step: &Change, table: &Definition) -> Result<(), String> {
    let is_aggregate = table.model == KeyModel::Aggregate;
    let is_colocated =
        table.properties.get(properties::COLOCATION).is_some_and(|it| !it.is_empty());
    let has_tags = || properties::names_other_tags(&table.properties);
    let problem = match step {
        Change::AddColumn { column, is_key: false, .. }
            if column.aggregate.is_some() != is_aggregate =>
        {
            "a column needs an aggregate if, and only if, it is outside an aggregate key"
        }
        Change::AddColumn { column, .. } if column.auto_increment => {
            "Doris cannot add an autoIncrement column"
        }
        Change::AddColumn { column, .. }
            if !column.data_type.nullable
                && column.default.is_none()
                && !types::is_never_null(&column.data_type.kind) =>
        {
            "a new column must be nullable or have a default"
        }
        Change::AddColumn { column, .. } if column.generated_as.is_some() => {
            "Doris takes a generated column only when a table is created"
        }
        Change::DropColumn(name) | Change::RenameColumn(Rename { from: name, .. })
            if table
                .columns
                .iter()
                .flat_map(|it| &it.generated_as)
                .any(|it| generated::mentions(it, name)) =>
        {
            "a generated column is worked out from it"
        }
        Change::DropColumn(name) if is_sequence(name, table) => {
            "Doris cannot drop the sequence column"
        }
        Change::DropColumn(name) | Change::RenameColumn(Rename { from: name, .. })
            if view_using(name, table).is_some() =>
        {
            "a materialized view uses it; drop that view first"
        }
        Change::DropColumn(name) if places_rows(name, table) => {
            "Doris cannot drop a partition or bucket column"
        }
        Change::DropColumn(name) if table.primary_key().contains(name) => {
            "Doris cannot drop a primary key's column"
        }
        Change::DropColumn(name)
            if table.rollups.iter().any(|rollup| rollup.columns.contains(name)) =>
        {
            "a rollup uses it; drop that rollup first"
        }
        Change::AddRollup(rollup)
            if !table.primary_key().iter().all(|key| rollup.columns.contains(key)) =>
        {
            "a rollup needs every column of the primary key"
        }
        Change::AddRollup(_)
            if table.properties.get(properties::ROW_STORE).is_some_and(|on| on == "true") =>
        {
            "a table with a row store cannot have rollups"
        }
        Change::SetBuckets(_) if is_colocated => "the table's colocation group sets its buckets",
        Change::SetBuckets(wanted)
            if [Some(*wanted), table.buckets].contains(&Some(Buckets::Auto)) =>
        {
            "Doris cannot change between a number of buckets and Auto, although some releases take the statement"
        }
        Change::SetBuckets(_) if !table.is_partitioned() || table.bucket_key.is_empty() => {
            "Doris changes it only for new partitions of a table with a bucket key"
        }
        Change::SetReplicas(_) | Change::SetPartitionReplicas(_) if has_tags() => {
            "the replicas are placed by tags; use the property replication_allocation"
        }
        Change::AddPartition(_) | Change::DropPartition(_) | Change::RecoverPartition(_)
            if !table.is_partitioned() =>
        {
            "the table is not partitioned"
        }
        Change::OrderColumns(names) if !names.starts_with(&table.key) => {
            "the key's columns must stay first"
        }
        Change::ModifyPartitions { replicas: None, properties, .. } if properties.is_empty() => {
            "give replicas or properties"
        }
        Change::ModifyPartitions { names, replicas: Some(_), .. }
            if names
                .iter()
                .filter_map(|name| table.partition(name))
                .any(|it| properties::names_other_tags(&it.properties)) =>
        {
            "its replicas are placed by tags; declare its property replication_allocation"
        }
        _ if changes_replicas(step) && is_colocated => {
            "the table's colocation group sets its replicas; use ALTER COLOCATE GROUP"
        }
        Change::AddColumn { column, is_key, .. } => return vet::column(column, *is_key, table),
        Change::AddIndex(index) => return vet::index(index, table),
        Change::AddPartition(partition) => return vet::new_partition(partition, table),
        Change::Properties { set, .. } => {
            return set.iter().try_for_each(|(key, value)| vet::property(key, value, table));
        }
        _ => return Ok(()),
    };
    Err(problem.into())
}

/// Whether the column decides which partition or bucket a row goes to.
fn places_rows(column: &String, table: &Definition) -> bool {
    table.partition_key.contains(column) || table.bucket_key.contains(column)
}

fn is_sequence(column: &str, table: &Definition) -> bool {
    table
        .properties
        .get(properties::SEQUENCE_COLUMN)
        .is_some_and(|it| it.eq_ignore_ascii_case(column))
}

fn changes_replicas(step: &Change) -> bool {
    match step {
        Change::SetReplicas(_)
        | Change::SetPartitionReplicas(_)
        | Change::ModifyPartitions { replicas: Some(_), .. } => true,
        Change::Properties { set: given, .. }
        | Change::ModifyPartitions { properties: given, .. } => {
            given.contains_key(properties::ALLOCATION)
        }
        _ => false,
    }
}

/// Checks a change of a column that goes beyond its comment.
pub fn check_modification(
    live: &Column,
    wanted: &Column,
    table: &Definition,
) -> Result<(), String> {
    if let Some(view) = view_using(&live.name, table) {
        return Err(format!(
            "materialized view {view:?} uses it, and Doris refuses the change or leaves the view \
             with wrong rows; drop the view first, and create it again afterwards"
        ));
    }
    let (from, to) = (&live.data_type, &wanted.data_type);
    let is_longer = matches!((&from.kind, &to.kind), (TypeKind::VarChar(_), TypeKind::VarChar(_)))
        && from.nullable == to.nullable;
    let conversion = format!("{} to {}", types::spell(&from.kind), types::spell(&to.kind));
    let refusals = [
        (conversion::judge(&from.kind, &to.kind) == Conversion::Refused, conversion.as_str()),
        (live.generated_as.is_some() || wanted.generated_as.is_some(), "a generated column"),
        (table.partition_key.contains(&live.name), "a partition column"),
        (
            table.bucket_key.contains(&live.name) && !is_longer,
            "a bucket column, but for the length of a VARCHAR",
        ),
        (is_sequence(&live.name, table), "the sequence column"),
        (
            wanted.auto_increment != live.auto_increment
                || wanted.first_number != live.first_number,
            "autoIncrement",
        ),
        (from.nullable && !to.nullable, "it to NOT NULL"),
        (wanted.aggregate != live.aggregate, "its aggregate"),
        (wanted.default != live.default || wanted.on_update != live.on_update, "its default"),
    ];
    let mut keys = table.rollups.iter().map(|rollup| &rollup.key).chain([&table.key]);
    let is_in_key = keys.any(|key| key.contains(&live.name));
    match refusals.into_iter().find(|(is_refused, _)| *is_refused) {
        Some((_, what)) => Err(format!("Doris cannot change {what}")),
        None if is_in_key => vet::column(wanted, true, table),
        None => Ok(()),
    }
}

/// Finds the first materialized view that has a WHERE clause or an expression, and uses the column. Doris 2.1
/// prefixes column names there with `mv_`, so an underscore counts as the edge of a name.
fn view_using<'a>(column: &str, table: &'a Definition) -> Option<&'a String> {
    let column = column.to_lowercase();
    let uses = |text: &str| {
        text.match_indices(&column).any(|(at, _)| {
            let before = text.get(..at).unwrap_or_default();
            let after = text.get(at + column.len()..).unwrap_or_default();
            !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
        })
    };
    table.filtered_views.iter().find(|(_, text)| uses(&text.to_lowercase())).map(|(name, _)| name)
}
