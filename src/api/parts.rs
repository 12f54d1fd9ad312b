//! Validates the parts that Tables and AlterJobs share. The caller adds the field to an error.

use std::collections::BTreeMap;

use super::{
    scalar::{Scalar, Tuple},
    table::{ColumnSpec, DefaultSpec, IndexSpec, PartitionSpec, RollupSpec},
};
use crate::schema::{
    Aggregate, Bounds, Column, ColumnDefault, Dialect, Index, PartitionDefinition, Rollup,
};

/// As `to`, a range without an end.
pub const OPEN_END: &str = "MAXVALUE";
const MAX_PROPERTY_KEY: usize = 256;

pub fn column(spec: &ColumnSpec, dialect: &dyn Dialect) -> Result<Column, String> {
    let mut data_type = dialect.parse_type(spec.data_type.as_deref().ok_or("needs a type")?)?;
    match spec.nullable {
        Some(true) if !data_type.nullable => {
            return Err("is nullable, but its type says NOT NULL".into());
        }
        Some(nullable) => data_type.nullable = nullable,
        None => {}
    }
    let parameters = properties(&spec.aggregate_parameters)?;
    if spec.aggregate.is_none() && !parameters.is_empty() {
        return Err("has aggregateParameters but no aggregate".into());
    }
    let function = spec.aggregate.as_ref().map(|name| name.trim().to_lowercase().replace('-', "_"));
    let call = |name: &String| name.to_uppercase().replace(' ', "").replace("(0)", "");
    let default = match &spec.default {
        Some(DefaultSpec { value: Some(value), .. }) => Some(ColumnDefault::Value(
            value.text().map_err(|problem| format!("its default {problem}"))?,
        )),
        other => other
            .as_ref()
            .and_then(|other| other.function.as_ref())
            .map(call)
            .map(ColumnDefault::Function),
    };
    Ok(Column {
        name: spec.name.clone(),
        nullable_by_default: spec.nullable.is_none() && data_type.nullable,
        data_type,
        comment: spec.comment.clone(),
        aggregate: function.map(|function| Aggregate { function, parameters }),
        auto_increment: spec.auto_increment,
        default,
        on_update: spec.on_update.as_ref().map(call),
    })
}

pub fn partition(spec: &PartitionSpec) -> Result<PartitionDefinition, String> {
    let end = |tuple: &Option<Tuple>| tuple.as_ref().map_or(Ok(Vec::new()), Tuple::texts);
    let bounds = match (spec.from.is_some() || spec.to.is_some(), spec.values.is_empty()) {
        (false, true) => Bounds::Unstated,
        (false, false) => {
            Bounds::List(spec.values.iter().map(Tuple::texts).collect::<Result<_, _>>()?)
        }
        (true, true) => {
            let to = Some(end(&spec.to)?).filter(|to| *to != [OPEN_END]);
            Bounds::Range { from: end(&spec.from)?, to: to.unwrap_or_default() }
        }
        (true, false) => return Err("has both a range and values".into()),
    };
    Ok(PartitionDefinition { name: spec.name.clone(), bounds, ..PartitionDefinition::default() })
}

pub fn index(spec: &IndexSpec) -> Result<Index, String> {
    Ok(Index {
        name: spec.name.clone(),
        columns: some_columns(&spec.columns.0)?,
        kind: spec.kind.as_deref().unwrap_or("INVERTED").trim().to_uppercase(),
        properties: properties(&spec.properties)?,
        comment: spec.comment.clone(),
    })
}

pub fn rollup(spec: &RollupSpec) -> Result<Rollup, String> {
    Ok(Rollup { name: spec.name.clone(), columns: some_columns(&spec.columns)? })
}

pub fn properties(values: &BTreeMap<String, Scalar>) -> Result<BTreeMap<String, String>, String> {
    let text = |(key, value): (&String, &Scalar)| {
        if !(1..=MAX_PROPERTY_KEY).contains(&key.len()) {
            return Err(format!("a key must have 1 to {MAX_PROPERTY_KEY} bytes"));
        }
        Ok((key.clone(), value.text().map_err(|problem| format!("{key:?} {problem}"))?))
    };
    values.iter().map(text).collect()
}

fn some_columns(names: &[String]) -> Result<Vec<String>, String> {
    if names.is_empty() { Err("needs columns".into()) } else { Ok(names.to_vec()) }
}
