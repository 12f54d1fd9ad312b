//! Converts between the items in an AlterJob's `spec.changes` and the [`Change`]s that they stand
//! for.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::{
    alter_job::{AlterJob, ChangeSpec, PartitionChange, Recovery},
    annotation, parts,
    table::{ColumnSpec, Table},
};
use crate::schema::{
    Bounds, Buckets, Change, Column, ColumnDefault, Dialect, Index, Invalid, Partition,
    PartitionDefinition, Rollup,
};

impl AlterJob {
    /// Validates the job's spec, and returns its changes in order.
    pub fn changes(&self, dialect: &dyn Dialect) -> Result<Vec<Change>, Invalid> {
        let mut changes = Vec::new();
        for (index, spec) in self.spec.changes.iter().enumerate() {
            let invalid = |problem| Invalid::new(format!("spec.changes[{index}]"), problem);
            if let Some(recovery) = &spec.recover {
                changes.extend(recoveries(recovery, self.spec.changes.len()).map_err(invalid)?);
                continue;
            }
            match (change(spec, dialect).map_err(invalid)?, changes.last_mut()) {
                // An unset straight after a change to properties joins that change. Flink's
                // computed columns are stored in properties, and Flink could not open the table
                // between the set and the unset.
                (
                    Change::Properties { set: values, unset: keys },
                    Some(Change::Properties { set, unset }),
                ) if values.is_empty() => {
                    set.retain(|key, _| !keys.contains(key));
                    unset.extend(keys);
                }
                (change, _) => changes.push(change),
            }
        }
        Ok(changes)
    }
}

fn recoveries(spec: &Recovery, changes_in_job: usize) -> Result<Vec<Change>, String> {
    let of_partition = |partition: &Partition| {
        let drop = spec.replace.then(|| Change::DropPartition(partition.name.clone()));
        drop.into_iter().chain([Change::RecoverPartition(partition.clone())])
    };
    match (spec.table_id, spec.partitions.is_empty()) {
        (None, false) => Ok(spec.partitions.iter().flat_map(of_partition).collect()),
        (Some(id), true) if changes_in_job == 1 && !spec.replace => {
            Ok(vec![Change::RecoverTable(id)])
        }
        _ => Err("give either partitions, or a tableId with nothing else in the job".into()),
    }
}

fn change(spec: &ChangeSpec, dialect: &dyn Dialect) -> Result<Change, String> {
    let column = |spec: &ColumnSpec| {
        if spec.absent || spec.previous_name.is_some() || spec.expression.is_some() {
            return Err("absent, previousName and expression belong in a Table".into());
        }
        parts::column(spec, dialect)
    };
    let require_present =
        |absent: bool| if absent { Err("absent belongs in a Table") } else { Ok(()) };
    Ok(match spec.clone() {
        ChangeSpec { add_column: Some(new), .. } => {
            Change::AddColumn { column: column(&new.column)?, is_key: new.key, after: new.after }
        }
        ChangeSpec { drop_column: Some(named), .. } => Change::DropColumn(named.name),
        ChangeSpec { rename_column: Some(rename), .. } => Change::RenameColumn(rename),
        ChangeSpec { modify_column: Some(spec), .. } => Change::ModifyColumn(column(&spec)?),
        ChangeSpec { order_columns: Some(names), .. } => Change::OrderColumns(names),
        ChangeSpec {
            modify_partitions: Some(PartitionChange { names, replicas, properties }),
            ..
        } => Change::ModifyPartitions {
            names,
            replicas,
            properties: parts::properties(&properties)?,
        },
        ChangeSpec { set_comment: Some(text), .. } => Change::SetComment(text),
        ChangeSpec { set_buckets: Some(buckets), .. } => Change::SetBuckets(buckets.into()),
        ChangeSpec { set_replicas: Some(count), .. } => Change::SetReplicas(count),
        ChangeSpec { add_partition: Some(spec), .. } => {
            require_present(spec.absent)?;
            Change::AddPartition(parts::partition(&spec)?)
        }
        ChangeSpec { drop_partition: Some(named), .. } => Change::DropPartition(named.name),
        ChangeSpec { add_index: Some(spec), .. } => {
            require_present(spec.absent)?;
            Change::AddIndex(parts::index(&spec)?)
        }
        ChangeSpec { drop_index: Some(named), .. } => Change::DropIndex(named.name),
        ChangeSpec { add_rollup: Some(spec), .. } => {
            require_present(spec.absent)?;
            Change::AddRollup(parts::rollup(&spec)?)
        }
        ChangeSpec { drop_rollup: Some(named), .. } => Change::DropRollup(named.name),
        ChangeSpec { truncate: Some(truncation), .. } => Change::Truncate(truncation.partitions),
        ChangeSpec { rename: Some(named), .. } => Change::Rename(named.name),
        ChangeSpec { set_properties: Some(set), .. } => {
            Change::Properties { set: parts::properties(&set)?, unset: Vec::new() }
        }
        ChangeSpec { unset_properties: Some(unset), .. } => {
            Change::Properties { set: BTreeMap::new(), unset }
        }
        _ => return Err("this release does not know the change".into()),
    })
}

impl Table {
    /// Returns the manifest of the AlterJob that carries out an edit of this Table. The job gets
    /// none of the Table's labels, because a GitOps tool would take it for its own and prune it.
    pub fn job(&self, name: &str, changes: &[Change], dialect: &dyn Dialect) -> Value {
        let items = |change| {
            let mut fields = spec(change, dialect);
            remove_blanks(&mut fields);
            let fields = fields.as_object().cloned().unwrap_or_default();
            fields.into_iter().map(|(kind, detail)| json!({kind: detail}))
        };
        let changes: Vec<Value> = changes.iter().flat_map(items).collect();
        let generation = self.metadata.generation.unwrap_or_default().to_string();
        json!({
            "apiVersion": AlterJob::api_version(&()),
            "kind": AlterJob::kind(&()),
            "metadata": {
                "name": name,
                "annotations": {annotation::TABLE_GENERATION: generation},
                "ownerReferences": Vec::from_iter(self.controller_owner_ref(&())),
            },
            "spec": {"tableRef": {"name": self.name_any()}, "changes": changes},
        })
    }
}

fn spec(change: &Change, dialect: &dyn Dialect) -> Value {
    match change {
        Change::AddColumn { column, is_key, after } => {
            let mut column = column_spec(column, dialect);
            if let Some(fields) = column.as_object_mut() {
                fields.insert("key".into(), json!(is_key.then_some(true)));
                fields.insert("after".into(), json!(after));
            }
            json!({"addColumn": column})
        }
        Change::DropColumn(name) => json!({"dropColumn": {"name": name}}),
        Change::RenameColumn(rename) => json!({"renameColumn": rename}),
        Change::ModifyColumn(column) => json!({"modifyColumn": column_spec(column, dialect)}),
        Change::Properties { set, unset } => {
            json!({"setProperties": set, "unsetProperties": unset})
        }
        Change::SetComment(text) => json!({"setComment": text}),
        Change::SetBuckets(Buckets::Count(count)) => json!({"setBuckets": count}),
        Change::SetBuckets(Buckets::Auto) => json!({"setBuckets": "Auto"}),
        Change::SetReplicas(count) | Change::SetPartitionReplicas(count) => {
            json!({"setReplicas": count})
        }
        Change::AddPartition(partition) => json!({"addPartition": partition_spec(partition)}),
        Change::DropPartition(name) => json!({"dropPartition": {"name": name}}),
        Change::AddIndex(index) => json!({"addIndex": index_spec(index)}),
        Change::DropIndex(name) => json!({"dropIndex": {"name": name}}),
        Change::AddRollup(rollup) => json!({"addRollup": rollup_spec(rollup)}),
        Change::OrderColumns(names) => json!({"orderColumns": names}),
        Change::ModifyPartitions { names, replicas, properties } => {
            json!({"modifyPartitions": {"names": names, "replicas": replicas, "properties": properties}})
        }
        Change::RecoverPartition(partition) => json!({"recover": {"partitions": [partition]}}),
        Change::DropRollup(name) => json!({"dropRollup": {"name": name}}),
        Change::Rename(name) => json!({"rename": {"name": name}}),
        // No Table's spec asks for these.
        Change::BuildIndex(_)
        | Change::ResumePartitioning
        | Change::Truncate(_)
        | Change::RecoverTable(_) => json!({}),
    }
}

pub fn partition_spec(partition: &PartitionDefinition) -> Value {
    let tuple = |values: &Vec<String>| match &values[..] {
        [only] if only != Bounds::NULL => json!(only),
        all => json!(Vec::from_iter(all.iter().map(|it| (it != Bounds::NULL).then_some(it)))),
    };
    let (from, to, rows) = match &partition.bounds {
        Bounds::Unstated => (None, None, None),
        Bounds::Range { from, to } => {
            let to = if to.is_empty() { json!(Bounds::MAX) } else { tuple(to) };
            (Some(tuple(from)), Some(to), None)
        }
        Bounds::List(rows) => (None, None, Some(Vec::from_iter(rows.iter().map(tuple)))),
    };
    json!({
        "name": partition.name,
        "from": from,
        "to": to,
        "in": rows,
        "default": rows.is_some_and(|rows| rows.is_empty()).then_some(true),
        "buckets": partition.buckets,
        "replicas": partition.replicas,
        "properties": partition.properties,
    })
}

pub fn rollup_spec(Rollup { name, columns, key }: &Rollup) -> Value {
    json!({"name": name, "columns": columns, "key": key})
}

pub fn index_spec(index: &Index) -> Value {
    json!({
        "name": index.name,
        "columns": index.columns,
        "type": index.kind,
        "properties": index.properties,
        "comment": index.comment,
    })
}

pub fn column_spec(column: &Column, dialect: &dyn Dialect) -> Value {
    json!({
        "name": column.name,
        "type": dialect.spell(&column.data_type.kind),
        "nullable": (!column.nullable_by_default).then_some(column.data_type.nullable),
        "comment": column.comment,
        "aggregate": column.aggregate.as_ref().map(|aggregate| &aggregate.function),
        "aggregateParameters": column.aggregate.as_ref().map(|aggregate| &aggregate.parameters),
        "autoIncrement": column.auto_increment.then_some(true),
        "autoIncrementStart": column.first_number,
        "default": column.default.as_ref().map(|default| match default {
            ColumnDefault::Value(value) => json!({"value": value}),
            ColumnDefault::Function(function) => json!({"function": function}),
        }),
        "onUpdate": column.on_update,
        "generatedAs": column.generated_as,
    })
}

/// Removes every field that is null, an empty list or an empty object, at any depth.
pub fn remove_blanks(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_blanks),
        Value::Object(fields) => fields.retain(|_, field| {
            remove_blanks(field);
            ![Value::Null, json!([]), json!({})].contains(field)
        }),
        _ => {}
    }
}
