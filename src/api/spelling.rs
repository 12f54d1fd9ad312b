//! Refuses a value that YAML has changed on its way to the operator, such as `NO` or `1e3`.
//!
//! The operator sees only JSON. All that is left of such a value there is a boolean or a number in
//! a place for text, or a number with more digits than YAML keeps.

use std::sync::Arc;

use serde_json::Value;

use super::{
    alter_job::AlterJob,
    scalar::Tuple,
    table::{ColumnSpec, PartitionSpec, Table},
};
use crate::schema::{Change, Definition, Invalid, Part, TypeKind};

/// A column default or a partition bound that arrived as a boolean or a number. It is checked
/// before it is sent, because neither can be corrected once it is in the engine.
pub struct Unquoted<'a> {
    /// The values of one partition share these two, since there can be thousands.
    field: Arc<str>,
    part: Arc<Part>,
    /// For a partition bound, this is the index of its column in the partition key.
    place: usize,
    value: &'a Value,
}

impl Table {
    pub fn unquoted(&self) -> Vec<Unquoted<'_>> {
        let mut found = Vec::new();
        for column in &self.spec.columns {
            found.extend(in_column(Invalid::column(&column.name, "").field, column));
        }
        for partition in self.spec.partitioning.iter().flat_map(|it| &it.partitions) {
            found.extend(in_partition(Invalid::partition(&partition.name, "").field, partition));
        }
        found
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
    Some(Unquoted {
        field: field.into(),
        part: Part::Column(spec.name.clone()).into(),
        place: 0,
        value,
    })
}

fn in_partition(field: String, spec: &PartitionSpec) -> impl Iterator<Item = Unquoted<'_>> {
    let values = spec.from.iter().chain(&spec.to).chain(&spec.values).flat_map(Tuple::unquoted);
    let field: Arc<str> = field.into();
    let part = Arc::new(Part::Partition(spec.name.clone()));
    values.map(move |(place, value)| Unquoted {
        field: field.clone(),
        part: part.clone(),
        place,
        value,
    })
}

/// Refuses an unquoted value that `changes` would put into a text column of `table`, or that may
/// have been rounded on its way to a decimal column. If `changes` is `None`, the whole table is
/// new. A value that the table already has is never sent, so it is not refused.
pub fn require_quotes(
    unquoted: &[Unquoted<'_>],
    changes: Option<&[Change]>,
    table: &Definition,
) -> Result<(), Invalid> {
    for Unquoted { field, part, place, value } in unquoted {
        let part: &Part = part;
        let adds_it = |change: &&Change| match (change, part) {
            (Change::AddColumn { column, .. }, Part::Column(name)) => column.name == *name,
            (Change::AddPartition(partition), Part::Partition(name)) => partition.name == *name,
            _ => false,
        };
        let addition = changes.and_then(|changes| changes.iter().find(adds_it));
        if changes.is_some() && addition.is_none() {
            continue;
        }
        let column = match (addition, part) {
            (Some(Change::AddColumn { column, .. }), _) => Some(column),
            (_, Part::Column(name)) => table.column(name),
            (_, Part::Partition(_)) => {
                table.partition_key.get(*place).and_then(|name| table.column(name))
            }
        };
        let Some(column) = column else { continue };
        // A fraction with more digits than a float holds arrives as a whole number.
        let may_be_rounded = value.as_f64().is_some_and(|number| number.abs() >= 1e15);
        let kind = match &column.data_type.kind {
            kind if kind.is_text() => "text",
            TypeKind::Decimal { scale: 1.., .. } if may_be_rounded => "a decimal",
            _ => continue,
        };
        let problem = format!(
            "column {:?} is {kind}, and YAML has read a value for it as {value}; put that value in quotes",
            column.name
        );
        return Err(Invalid::new(&**field, problem));
    }
    Ok(())
}
