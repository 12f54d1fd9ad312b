//! Computes digests, and defines the text that each is computed from.
//!
//! Job names, approvals in Git and statuses hold these digests, so the text is a stored format.
//! A renamed type or a new field must leave what is written here as it is.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::schema::{
    Aggregate, AssignmentId, Bounds, Buckets, Change, Column, ColumnDefault, DataType, Deletion,
    Field, Index, PartitionDefinition, PartitionId, Rename, Rollup, TypeKind,
};

/// Hashes `text` to twelve hex digits. The first is always `d`, so that YAML never reads a digest
/// as a number.
pub fn digest(text: &str) -> String {
    let hex: String = Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("d{hex:.11}")
}

/// Returns the digest of the changes that one generation of a Table asks for.
pub fn of_plan(uid: &str, generation: i64, changes: &[Change]) -> String {
    digest(&format!("{uid} {generation} {}", changes.encode()))
}

/// Returns the digest of a finding that covers these assignments. The ids must be sorted.
pub fn of_finding<'a>(fault: &str, ids: impl IntoIterator<Item = &'a AssignmentId>) -> String {
    digest(&format!("{fault} {{{}}}", join(ids)))
}

/// Returns the digest of the assignments that a coordinator has left behind. The ids must be
/// sorted.
pub fn of_leftovers<'a>(ids: impl IntoIterator<Item = &'a AssignmentId>) -> String {
    digest(&format!("[{}]", join(ids)))
}

/// Returns the digest with which a person approves the deletion of replicas for which there is no
/// evidence of a drop. It covers the time, so that it does not hold for a later loss of the same table.
pub fn of_replicas(Deletion { target, since, .. }: &Deletion) -> String {
    let partitions = join(target.partitions.iter().map(|partition| &partition.id));
    digest(&format!("replicas {} {since} {partitions}", target.table_id))
}

/// Writes a value as text for a digest. The text resembles `Debug` output, but is written by hand
/// so that it cannot change with the types.
trait Encode {
    fn encode(&self) -> String;
}

fn join<'a, T: Encode + 'a>(items: impl IntoIterator<Item = &'a T>) -> String {
    items.into_iter().map(T::encode).collect::<Vec<_>>().join(", ")
}

fn tagged(tag: &str, value: &impl Encode) -> String {
    format!("{tag}({})", value.encode())
}

/// Encodes a field that a record has gained, so that the text stays as it was without the field.
fn if_present(is_present: bool, value: &impl Encode) -> String {
    if is_present { format!(" {}", value.encode()) } else { String::new() }
}

fn record(tag: &str, fields: &[(&str, &dyn Encode)]) -> String {
    let fields = fields.iter().map(|(name, value)| format!("{name}: {}", value.encode()));
    format!("{tag} {{ {} }}", fields.collect::<Vec<_>>().join(", "))
}

impl Encode for bool {
    fn encode(&self) -> String {
        self.to_string()
    }
}

impl Encode for u32 {
    fn encode(&self) -> String {
        self.to_string()
    }
}

impl Encode for String {
    fn encode(&self) -> String {
        let escape = |c: char| if c == '\'' { c.into() } else { c.escape_debug().to_string() };
        format!("\"{}\"", self.chars().map(escape).collect::<String>())
    }
}

impl<T: Encode> Encode for Option<T> {
    fn encode(&self) -> String {
        self.as_ref().map_or("None".into(), |value| tagged("Some", value))
    }
}

impl<T: Encode> Encode for [T] {
    fn encode(&self) -> String {
        format!("[{}]", join(self))
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self) -> String {
        self.as_slice().encode()
    }
}

impl Encode for BTreeMap<String, String> {
    fn encode(&self) -> String {
        let pairs = self.iter().map(|(key, value)| format!("{}: {}", key.encode(), value.encode()));
        format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
    }
}

impl Encode for AssignmentId {
    fn encode(&self) -> String {
        match self {
            Self::Table(id) => format!("Table(TableId({id}))"),
            Self::Partition(id) => tagged("Partition", id),
        }
    }
}

impl Encode for PartitionId {
    fn encode(&self) -> String {
        format!("PartitionId({self})")
    }
}

impl Encode for Change {
    fn encode(&self) -> String {
        match self {
            Self::AddColumn { column, is_key, after } => {
                record("AddColumn", &[("column", column), ("is_key", is_key), ("after", after)])
            }
            Self::DropColumn(name) => tagged("DropColumn", name),
            Self::RenameColumn(Rename { from, to }) => {
                format!("RenameColumn({})", record("Rename", &[("from", from), ("to", to)]))
            }
            Self::ModifyColumn(column) => tagged("ModifyColumn", column),
            Self::Properties { set, unset } => {
                record("Properties", &[("set", set), ("unset", unset)])
            }
            Self::SetComment(comment) => tagged("SetComment", comment),
            Self::SetBuckets(Buckets::Count(count)) => format!("SetBuckets(Count({count}))"),
            Self::SetBuckets(Buckets::Auto) => "SetBuckets(Auto)".into(),
            Self::SetReplicas(count) => tagged("SetReplicas", count),
            Self::SetPartitionReplicas(count) => tagged("SetPartitionReplicas", count),
            Self::AddPartition(partition) => tagged("AddPartition", partition),
            Self::DropPartition(name) => tagged("DropPartition", name),
            Self::AddIndex(index) => tagged("AddIndex", index),
            Self::BuildIndex(name) => tagged("BuildIndex", name),
            Self::DropIndex(name) => tagged("DropIndex", name),
            Self::AddRollup(Rollup { name, columns, key }) => {
                let rollup = record("Rollup", &[("name", name), ("columns", columns)]);
                format!("AddRollup({rollup}{})", if_present(!key.is_empty(), key))
            }
            Self::OrderColumns(names) => tagged("OrderColumns", names),
            Self::ModifyPartitions { names, replicas, properties } => record(
                "ModifyPartitions",
                &[("names", names), ("replicas", replicas), ("properties", properties)],
            ),
            Self::ResumePartitioning => "ResumePartitioning".into(),
            Self::RecoverPartition(partition) => tagged("RecoverPartition", &partition.id),
            Self::RecoverTable(id) => format!("RecoverTable({id})"),
            Self::DropRollup(name) => tagged("DropRollup", name),
            Self::Truncate(partitions) => tagged("Truncate", partitions),
            Self::Rename(name) => tagged("Rename", name),
        }
    }
}

impl Encode for Column {
    fn encode(&self) -> String {
        record(
            "Column",
            &[
                ("name", &self.name),
                ("data_type", &self.data_type),
                ("nullable_by_default", &self.nullable_by_default),
                ("comment", &self.comment),
                ("aggregate", &self.aggregate),
                ("auto_increment", &self.auto_increment),
                ("default", &self.default),
                ("on_update", &self.on_update),
            ],
        )
    }
}

impl Encode for Aggregate {
    fn encode(&self) -> String {
        record("Aggregate", &[("function", &self.function), ("parameters", &self.parameters)])
    }
}

impl Encode for ColumnDefault {
    fn encode(&self) -> String {
        match self {
            Self::Value(value) => tagged("Value", value),
            Self::Function(function) => tagged("Function", function),
        }
    }
}

impl Encode for DataType {
    fn encode(&self) -> String {
        record("DataType", &[("kind", &self.kind), ("nullable", &self.nullable)])
    }
}

impl Encode for TypeKind {
    fn encode(&self) -> String {
        match self {
            Self::Boolean => "Boolean".into(),
            Self::TinyInt => "TinyInt".into(),
            Self::SmallInt => "SmallInt".into(),
            Self::Int => "Int".into(),
            Self::BigInt => "BigInt".into(),
            Self::LargeInt => "LargeInt".into(),
            Self::Float => "Float".into(),
            Self::Double => "Double".into(),
            Self::Decimal { precision, scale } => {
                record("Decimal", &[("precision", precision), ("scale", scale)])
            }
            Self::Char(length) => tagged("Char", length),
            Self::VarChar(length) => tagged("VarChar", length),
            Self::String => "String".into(),
            Self::Binary(length) => tagged("Binary", length),
            Self::Bytes => "Bytes".into(),
            Self::Date => "Date".into(),
            Self::Time(precision) => tagged("Time", precision),
            Self::Timestamp(precision) => tagged("Timestamp", precision),
            Self::TimestampLtz(precision) => tagged("TimestampLtz", precision),
            Self::Array(element) => tagged("Array", &**element),
            Self::Map(key, value) => format!("Map({}, {})", key.encode(), value.encode()),
            Self::Row(fields) => tagged("Row", fields),
            Self::Other(spelling) => tagged("Other", spelling),
            Self::Unknown => "Unknown".into(),
        }
    }
}

impl Encode for Field {
    fn encode(&self) -> String {
        let Self { name, data_type, comment } = self;
        record("Field", &[("name", name), ("data_type", data_type), ("comment", comment)])
    }
}

impl Encode for PartitionDefinition {
    fn encode(&self) -> String {
        record(
            "PartitionDefinition",
            &[
                ("name", &self.name),
                ("bounds", &self.bounds),
                ("id", &self.id),
                ("buckets", &self.buckets),
                ("replicas", &self.replicas),
            ],
        ) + &if_present(!self.properties.is_empty(), &self.properties)
    }
}

impl Encode for Bounds {
    fn encode(&self) -> String {
        match self {
            Self::Unstated => "Unstated".into(),
            Self::Range { from, to } => record("Range", &[("from", from), ("to", to)]),
            Self::List(rows) => tagged("List", rows),
        }
    }
}

impl Encode for Index {
    fn encode(&self) -> String {
        record(
            "Index",
            &[
                ("name", &self.name),
                ("columns", &self.columns),
                ("kind", &self.kind),
                ("properties", &self.properties),
                ("comment", &self.comment),
            ],
        )
    }
}

#[cfg(test)]
mod tests;
