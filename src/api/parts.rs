//! Validates the columns, partitions, indexes, rollups and properties that both Tables and
//! AlterJobs can hold. An error does not name its field, so the caller must add that.

use std::collections::BTreeMap;

use super::{
    scalar::{Scalar, Tuple},
    table::{ColumnSpec, DefaultSpec, IndexSpec, PartitionSpec, RollupSpec},
};
use crate::schema::{
    Aggregate, Bounds, Column, ColumnDefault, Dialect, Index, PartitionDefinition, Rollup,
};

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
    } else if spec.auto_increment_start.is_some() && !spec.auto_increment {
        return Err("has autoIncrementStart but no autoIncrement".into());
    }
    let function = spec.aggregate.as_ref().map(|name| name.trim().to_lowercase().replace('-', "_"));
    let normalize_call = |name: &String| name.to_uppercase().replace(' ', "").replace("(0)", "");
    let default = match &spec.default {
        Some(DefaultSpec { value: Some(value), .. }) => Some(ColumnDefault::Value(
            value.text().map_err(|problem| format!("its default {problem}"))?,
        )),
        Some(DefaultSpec { function: Some(name), .. }) => {
            Some(ColumnDefault::Function(normalize_call(name)))
        }
        _ => None,
    };
    Ok(Column {
        name: spec.name.clone(),
        nullable_by_default: spec.nullable.is_none() && data_type.nullable,
        data_type,
        comment: spec.comment.clone(),
        aggregate: function.map(|function| Aggregate { function, parameters }),
        auto_increment: spec.auto_increment,
        first_number: spec.auto_increment_start.filter(|first| *first != 1),
        default,
        on_update: spec.on_update.as_ref().map(normalize_call),
        generated_as: spec.generated_as.clone(),
    })
}

pub fn partition(spec: &PartitionSpec) -> Result<PartitionDefinition, String> {
    let end = |tuple: &Option<Tuple>| tuple.as_ref().map_or(Ok(Vec::new()), Tuple::texts);
    let has_range = spec.from.is_some() || spec.to.is_some();
    let has_values = !spec.values.is_empty();
    let bounds = if has_range && has_values {
        return Err("has both a range and values".into());
    } else if spec.default && (has_range || has_values) {
        return Err("is the default partition, and so takes no range and no values".into());
    } else if has_range {
        let mut to = end(&spec.to)?;
        if to.iter().all(|value| value == Bounds::MAX) {
            to.clear();
        }
        Bounds::Range { from: end(&spec.from)?, to }
    } else if has_values || spec.default {
        Bounds::List(spec.values.iter().map(Tuple::texts).collect::<Result<_, _>>()?)
    } else {
        Bounds::Unstated
    };
    Ok(PartitionDefinition {
        name: spec.name.clone(),
        bounds,
        id: None,
        is_initial: false,
        buckets: spec.buckets,
        replicas: spec.replicas,
        properties: properties(&spec.properties)?,
    })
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
    let key = spec.key.0.clone();
    if !spec.columns.starts_with(&key) {
        return Err("its columns must begin with its key".into());
    }
    Ok(Rollup { name: spec.name.clone(), columns: some_columns(&spec.columns)?, key })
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
