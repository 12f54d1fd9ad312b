//! Works out what a table's definition would be after a change, without calling an engine.

use std::collections::HashMap;

use crate::schema::{Change, Column, Definition, Dialect, PartitionDefinition, Rename};

/// Applies `change` to `table`, and returns whether it did anything. A change that does nothing has
/// been made already. That is how a job finds its place after a crash, and why a job that is
/// created again does no harm.
pub fn apply(
    table: &mut Definition,
    change: &Change,
    dialect: &dyn Dialect,
) -> Result<bool, String> {
    check_spelling(table, change)?;
    Ok(match change {
        Change::AddColumn { column, is_key, after } => add_column(table, column, *is_key, after)?,
        Change::DropColumn(name) => {
            table.key.retain(|key| key != name);
            table.indexes.retain(|index| !index.columns.contains(name));
            remove(&mut table.columns, |column| column.name == *name)
        }
        Change::RenameColumn(rename) => rename_column(table, rename, dialect)?,
        Change::ModifyColumn(column) => {
            let live = table.columns.iter_mut().find(|live| live.name == column.name);
            let live = live.ok_or_else(|| missing("column", &column.name))?;
            let modified = column.over(live);
            replace(live, modified)
        }
        Change::OrderColumns(names) => order_columns(table, names)?,
        Change::Properties { set, unset } => {
            let is_made = set.iter().all(|(key, value)| dialect.has_property(table, key, value))
                && unset.iter().all(|key| dialect.lacks_property(table, key));
            table.properties.extend(set.clone());
            table.properties.retain(|key, _| !unset.contains(key));
            if let Some(partition) = only_partition(table) {
                partition.properties.retain(|key, _| !set.contains_key(key));
            }
            !is_made
        }
        Change::SetComment(text) => {
            replace(&mut table.comment, Some(text.clone()).filter(|text| !text.is_empty()))
        }
        Change::SetBuckets(buckets) => replace(&mut table.buckets, Some(*buckets)),
        Change::SetReplicas(count) => {
            let has_changed = replace(&mut table.replicas, Some(*count));
            if let Some(partition) = only_partition(table).filter(|_| has_changed) {
                partition.replicas = Some(*count);
            }
            has_changed
        }
        Change::SetPartitionReplicas(count) => {
            let mut has_changed = false;
            for partition in &mut table.partitions {
                has_changed |= replace(&mut partition.replicas, Some(*count));
            }
            has_changed
        }
        Change::AddPartition(partition) => {
            let same = table
                .partition(&partition.name)
                .map(|live| partition.bounds.describe(&live.bounds));
            add(&mut table.partitions, partition, same, change)?
        }
        Change::ModifyPartitions { names, replicas, properties } => {
            let mut has_changed = false;
            for name in names {
                let live = table.partitions.iter_mut().find(|live| live.name == *name);
                let live = live.ok_or_else(|| missing("partition", name))?;
                has_changed |= replicas.is_some() && replace(&mut live.replicas, *replicas);
                for (key, value) in properties {
                    let old = live.properties.insert(key.clone(), value.clone());
                    has_changed |= old.is_none_or(|old| !dialect.same_value(key, &old, value));
                }
            }
            has_changed
        }
        Change::ResumePartitioning => dialect.has_schedule(table),
        Change::RecoverPartition(partition) => {
            let same = table.partition(&partition.name).map(|live| live.id == Some(partition.id));
            add(&mut table.partitions, &partition.clone().into(), same, change).map_err(|why| {
                format!("{why}; to drop it first, give the job recover.replace: true")
            })?
        }
        Change::RecoverTable(_) => return Err("the table exists, and cannot be recovered".into()),
        Change::DropPartition(name) => remove(&mut table.partitions, |p| p.name == *name),
        Change::AddIndex(index) => {
            require_columns(table, &index.columns)?;
            let same = table.index(&index.name).map(|live| index.describes(live));
            add(&mut table.indexes, index, same, change)?
        }
        Change::BuildIndex(name) => {
            table.index(name).ok_or_else(|| missing("index", name))?;
            dialect.can_build(name, table)
        }
        Change::DropIndex(name) => remove(&mut table.indexes, |index| index.name == *name),
        Change::AddRollup(rollup) => {
            require_columns(table, &rollup.columns)?;
            let same = table.rollup(&rollup.name).map(|live| rollup.describes(live));
            add(&mut table.rollups, rollup, same, change)?
        }
        Change::DropRollup(name) => {
            table.filtered_views.remove(name);
            remove(&mut table.rollups, |rollup| rollup.name == *name)
        }
        Change::Truncate(names) => truncate(table, names)?,
        Change::Rename(name) => replace(&mut table.name, name.clone()),
    })
}

/// Returns the partition of a table without a partition key. It follows a change of its table.
fn only_partition(table: &mut Definition) -> Option<&mut PartitionDefinition> {
    if table.is_partitioned() { None } else { table.partitions.first_mut() }
}

/// Refuses to drop a column whose name differs from a live one only in case. Doris ignores the case
/// of a column's name, so such a drop must not pass for one that has been made already.
fn check_spelling(table: &Definition, change: &Change) -> Result<(), String> {
    let Change::DropColumn(name) = change else { return Ok(()) };
    match table.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)) {
        Some(near) if table.column(name).is_none() => {
            Err(format!("the table has no column {name:?}, but has {:?}", near.name))
        }
        _ => Ok(()),
    }
}

fn add_column(
    table: &mut Definition,
    column: &Column,
    is_key: bool,
    after: &Option<String>,
) -> Result<bool, String> {
    match table.column(&column.name) {
        Some(live) if live.data_type.kind.holds(&column.data_type.kind) => return Ok(false),
        Some(_) => return Err(format!("column {:?} exists with another type", column.name)),
        None => require_columns(table, after.as_slice())?,
    }
    let after = after.as_ref().or(table.key.last().filter(|_| is_key)).cloned();
    if is_key {
        let place = table.key.iter().position(|key| Some(key) == after.as_ref());
        table.key.insert(place.map_or(table.key.len(), |place| place + 1), column.name.clone());
    }
    let place = table.columns.iter().position(|it| Some(&it.name) == after.as_ref());
    let column = Column { nullable_by_default: false, ..column.clone() };
    table.columns.insert(place.map_or(table.columns.len(), |place| place + 1), column);
    Ok(true)
}

fn order_columns(table: &mut Definition, names: &[String]) -> Result<bool, String> {
    let places: HashMap<&String, usize> = names.iter().zip(0..).collect();
    let is_named = |column: &Column| places.contains_key(&column.name);
    if names.len() != table.columns.len() || !table.columns.iter().all(is_named) {
        return Err("an order must name each of the table's columns once".into());
    }
    let is_made = table.columns.iter().map(|column| &column.name).eq(names);
    table.columns.sort_by_key(|column| places.get(&column.name));
    Ok(!is_made)
}

fn rename_column(
    table: &mut Definition,
    Rename { from, to }: &Rename,
    dialect: &dyn Dialect,
) -> Result<bool, String> {
    match (table.column(from), table.column(to)) {
        (None, Some(_)) => return Ok(false),
        (None, None) => return Err(missing("column", from)),
        (Some(_), Some(_)) => return Err(format!("column {to:?} already exists")),
        (Some(_), None) => {}
    }
    let rename = |name: &mut String| {
        if name == from {
            name.clone_from(to);
        }
    };
    table.columns.iter_mut().map(|column| &mut column.name).for_each(rename);
    table.column_lists().flatten().for_each(rename);
    for (_, list) in table.properties.iter_mut().filter(|(key, _)| dialect.names_columns(key)) {
        let names = list.split(',').map(str::trim).map(|name| if name == from { to } else { name });
        *list = names.collect::<Vec<_>>().join(", ");
    }
    Ok(true)
}

/// An emptied partition gets a new id from the engine, so its old id is cleared here.
fn truncate(table: &mut Definition, names: &[String]) -> Result<bool, String> {
    if let Some(name) = names.iter().find(|name| table.partition(name).is_none()) {
        return Err(missing("partition", name));
    }
    for partition in &mut table.partitions {
        if names.is_empty() || names.contains(&partition.name) {
            partition.id = None;
        }
    }
    Ok(!(table.is_partitioned() && table.partitions.is_empty()))
}

fn require_columns(table: &Definition, names: &[String]) -> Result<(), String> {
    let unknown = names.iter().find(|name| table.column(name).is_none());
    unknown.map_or(Ok(()), |name| Err(missing("column", name)))
}

/// Adds `item` unless its name is taken. `same` is `None` if the name is free, and otherwise says
/// whether the existing item matches the new one.
fn add<T: Clone>(
    list: &mut Vec<T>,
    item: &T,
    same: Option<bool>,
    change: &Change,
) -> Result<bool, String> {
    match same {
        Some(false) => return Err(format!("another {} exists", change.subjects().concat())),
        Some(true) => return Ok(false),
        None => list.push(item.clone()),
    }
    Ok(true)
}

fn remove<T>(list: &mut Vec<T>, matches: impl Fn(&T) -> bool) -> bool {
    list.extract_if(.., |item| matches(item)).count() > 0
}

/// Stores `value`, and returns whether it differs from the old one.
fn replace<T: PartialEq>(place: &mut T, value: T) -> bool {
    std::mem::replace(place, value) != *place
}

fn missing(kind: &str, name: &str) -> String {
    format!("the table has no {kind} {name:?}")
}

#[cfg(test)]
mod tests;
