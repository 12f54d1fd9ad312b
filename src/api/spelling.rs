//! Values that YAML changes on their way to the operator, such as `NO`, `1e3` and `2026_01`.
//!
//! A file shows what was written. The operator sees only JSON, where all that is left of such a
//! value is a boolean or a number in a place for text.

use serde_json::Value;

use super::{
    AlterJob, Table,
    document::{Flaw, child, has_leading_zero, is_respelled, resolve},
    scalar::Tuple,
    table::{ColumnSpec, PartitionSpec},
};
use crate::model::{Change, Definition, Invalid, Part};

/// Finds each key, and each value in a place for text, that does not arrive as it was `written`.
pub fn check(schema: &Value, value: &Value, written: &Value, field: &str, flaws: &mut Vec<Flaw>) {
    let mut refuse = |field: &str, text: &str, value: &Value| {
        // A number with a leading zero has its flaw already.
        if !value.is_number() || !has_leading_zero(text) {
            let flaw = Flaw::new(field, format!("kubectl reads {text} as {value}"));
            flaws.push(flaw.suggesting(format!("write {}", Value::from(text))));
        }
    };
    match written {
        Value::String(text) if is_respelled(text, value) => {
            // In a field of a known type, a null is the usual way to leave the field out.
            let is_text = schema.get("type").is_some_and(|it| it == "string") && !value.is_null();
            if is_text || schema.get("x-kubernetes-preserve-unknown-fields").is_some() {
                refuse(field, text, value);
            }
        }
        Value::Array(items) => {
            let schema = schema.get("items").unwrap_or(schema);
            let values = value.as_array().into_iter().flatten();
            for (index, (value, written)) in values.zip(items).enumerate() {
                check(schema, value, written, &format!("{field}[{index}]"), flaws);
            }
        }
        Value::Object(fields) => {
            let any = schema.get("additionalProperties");
            let is_changed =
                |key: &&String| value.get(key).is_none() && is_respelled(key, &resolve(key));
            let (changed, kept): (Vec<_>, Vec<_>) =
                fields.iter().partition(|(key, _)| any.is_some() && is_changed(key));
            changed.into_iter().for_each(|(key, _)| refuse(field, key, &resolve(key)));
            for (name, written) in kept {
                if let Some(schema) = schema.get("properties").and_then(|it| it.get(name)).or(any) {
                    let value = value.get(name).unwrap_or(&Value::Null);
                    check(schema, value, written, &child(field, name), flaws);
                }
            }
        }
        _ => {}
    }
}

/// A default or a partition's value that came as a boolean or a number. Neither can be corrected
/// once it is in the engine.
pub struct Unquoted<'a> {
    field: String,
    part: Part,
    /// In a partition, the place of its column in the partition key.
    place: usize,
    value: &'a Value,
}

impl Table {
    pub fn unquoted(&self) -> Vec<Unquoted<'_>> {
        let columns = self.spec.columns.iter();
        let columns = columns.filter_map(|it| in_column(Invalid::column(&it.name, "").field, it));
        let partitions = self.spec.partitioning.iter().flat_map(|it| &it.partitions);
        let partitions =
            partitions.flat_map(|it| in_partition(Invalid::partition(&it.name, "").field, it));
        columns.chain(partitions).collect()
    }
}

impl AlterJob {
    pub fn unquoted(&self) -> Vec<Unquoted<'_>> {
        let mut found = Vec::new();
        for (index, change) in self.spec.changes.iter().enumerate() {
            let field = || format!("spec.changes[{index}]");
            found
                .extend(change.add_column.iter().filter_map(|new| in_column(field(), &new.column)));
            found.extend(change.add_partition.iter().flat_map(|new| in_partition(field(), new)));
        }
        found
    }
}

fn in_column(field: String, spec: &ColumnSpec) -> Option<Unquoted<'_>> {
    let value = spec.default.as_ref()?.value.as_ref()?.unquoted()?;
    Some(Unquoted { field, part: Part::Column(spec.name.clone()), place: 0, value })
}

fn in_partition(field: String, spec: &PartitionSpec) -> impl Iterator<Item = Unquoted<'_>> {
    let values = spec.from.iter().chain(&spec.to).chain(&spec.values).flat_map(Tuple::unquoted);
    values.map(move |(place, value)| Unquoted {
        field: field.clone(),
        part: Part::Partition(spec.name.clone()),
        place,
        value,
    })
}

/// Refuses those that `changes` would put into a text column of `table`. With `None`, the whole
/// table is new. What a table already has is never sent, and so is left as it is.
pub fn require_quotes(
    unquoted: &[Unquoted<'_>],
    changes: Option<&[Change]>,
    table: &Definition,
) -> Result<(), Invalid> {
    for Unquoted { field, part, place, value } in unquoted {
        let adds_it = |change: &&Change| match (change, part) {
            (Change::AddColumn { column, .. }, Part::Column(name)) => column.name == *name,
            (Change::AddPartition(partition), Part::Partition(name)) => partition.name == *name,
            _ => false,
        };
        let column = match (changes.map(|all| all.iter().find(adds_it)), part) {
            (Some(None), _) => None,
            (Some(Some(Change::AddColumn { column, .. })), _) => Some(column),
            (_, Part::Column(name)) => table.column(name),
            (_, Part::Partition(_)) => {
                table.partition_key.get(*place).and_then(|it| table.column(it))
            }
        };
        if let Some(column) = column.filter(|column| column.data_type.kind.is_text()) {
            let problem = format!(
                "column {:?} is text, and YAML has read a value for it as {value}; put that value \
                 in quotes",
                column.name
            );
            return Err(Invalid::new(field, problem));
        }
    }
    Ok(())
}
