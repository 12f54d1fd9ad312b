//! Turns a Table's spec into a [`Declaration`], the only form that later stages accept.

use std::collections::{BTreeMap, HashSet};

use super::{
    Table,
    scalar::{Buckets, Scalar, Tuple},
    table::{ColumnSpec, PartitionKind, Partitioning, TableSpec},
};
use crate::model::{
    Aggregate, AutoPartitioning, Column, Declaration, Definition, Dialect, Feature, Invalid,
};

const MAX_PROPERTY_KEY: usize = 256;

impl Table {
    pub fn declaration(&self, dialect: &dyn Dialect) -> Result<Declaration, Invalid> {
        let spec = &self.spec;
        check_features(spec, dialect)?;
        check_names(spec)?;
        let present = spec.columns.iter().filter(|column| !column.absent);
        let absent = spec.columns.iter().filter(|column| column.absent).map(|column| &column.name);
        let previous = spec.columns.iter().filter_map(|column| column.previous_name.as_ref());
        let mut declared = Declaration {
            definition: Definition {
                comment: spec.comment.clone(),
                columns: present.map(|c| column(c, spec, dialect)).collect::<Result<_, _>>()?,
                primary_key: spec.primary_key.0.clone(),
                bucket_key: spec.bucket_key.0.clone(),
                partition_key: Vec::new(),
                buckets: match spec.buckets {
                    Some(Buckets::Count(count)) => Some(count),
                    Some(Buckets::Auto(_)) | None => None,
                },
                replicas: spec.replicas,
                properties: texts(&spec.properties, Invalid::property)?,
            },
            absent_columns: absent.chain(previous).cloned().collect(),
            absent_properties: spec.unset_properties.clone(),
            ..Declaration::default()
        };
        if let Some(partitioning) = &spec.partitioning {
            add_partitioning(&mut declared, partitioning, dialect)?;
        }
        check_keys(&declared.definition)?;
        let declared = dialect.accept(&self.path(), declared)?;
        let is_set = |key: &&String| declared.definition.properties.contains_key(*key);
        match declared.absent_properties.iter().find(is_set) {
            Some(key) => Err(Invalid::new("spec.unsetProperties", format!("{key:?} is also set"))),
            None => Ok(declared),
        }
    }
}

fn check_features(spec: &TableSpec, dialect: &dyn Dialect) -> Result<(), Invalid> {
    let any_column = |uses: fn(&ColumnSpec) -> bool| spec.columns.iter().any(uses);
    let partitioning = |uses: fn(&Partitioning) -> bool| spec.partitioning.iter().any(uses);
    let has_ranges = |partitioning: &Partitioning| {
        partitioning.kind == Some(PartitionKind::Range)
            || partitioning.partitions.iter().any(|p| p.from.is_some() || p.to.is_some())
    };
    let on_write = |p: &Partitioning| p.auto.as_ref().is_some_and(|auto| auto.on_write);
    #[rustfmt::skip]
    let uses = [
        (Feature::DuplicateKey, "duplicateKey", !spec.duplicate_key.0.is_empty()),
        (Feature::AggregateKey, "aggregateKey", !spec.aggregate_key.0.is_empty()),
        (Feature::ClusterKey, "clusterKey", !spec.cluster_key.0.is_empty()),
        (Feature::AutoBuckets, "buckets", matches!(spec.buckets, Some(Buckets::Auto(_)))),
        (Feature::ColumnDefault, "columns[].default", any_column(|c| c.default.is_some())),
        (Feature::OnUpdate, "columns[].onUpdate", any_column(|c| c.on_update.is_some())),
        (Feature::ComputedColumn, "columns[].expression", any_column(|c| c.expression.is_some())),
        (Feature::Watermark, "watermark", spec.watermark.is_some()),
        (Feature::RangePartitions, "partitioning", partitioning(has_ranges)),
        (Feature::PartitionOnWrite, "partitioning.auto.onWrite", partitioning(on_write)),
        (Feature::Index, "indexes", !spec.indexes.is_empty()),
        (Feature::Rollup, "rollups", !spec.rollups.is_empty()),
    ];
    for (feature, field, used) in uses {
        if used && let Some(problem) = dialect.refusal(feature) {
            return Err(Invalid::new(format!("spec.{field}"), problem));
        }
    }
    Ok(())
}

fn check_names(spec: &TableSpec) -> Result<(), Invalid> {
    let columns = spec.columns.iter();
    let names = columns.flat_map(|column| [Some(&column.name), column.previous_name.as_ref()]);
    unique("spec.columns", names.flatten())?;
    let partitions = spec.partitioning.iter().flat_map(|partitioning| &partitioning.partitions);
    unique("spec.partitioning.partitions", partitions.map(|partition| &partition.name))?;
    match spec.properties.keys().find(|key| key.is_empty() || key.len() > MAX_PROPERTY_KEY) {
        Some(_) => {
            let problem = format!("a key must have 1 to {MAX_PROPERTY_KEY} bytes");
            Err(Invalid::new("spec.properties", problem))
        }
        None => Ok(()),
    }
}

fn check_keys(table: &Definition) -> Result<(), Invalid> {
    for (field, key) in [
        ("spec.primaryKey", &table.primary_key),
        ("spec.bucketKey", &table.bucket_key),
        ("spec.partitioning.columns", &table.partition_key),
    ] {
        unique(field, key)?;
        // A Table that only adopts or observes may name no columns at all.
        let is_unknown = |name: &&String| !table.columns.is_empty() && table.column(name).is_none();
        if let Some(name) = key.iter().find(is_unknown) {
            return Err(Invalid::new(field, format!("{name:?} is not in spec.columns")));
        }
    }
    Ok(())
}

fn unique<'a>(field: &str, names: impl IntoIterator<Item = &'a String>) -> Result<(), Invalid> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(Invalid::new(field, format!("{name:?} appears twice"))),
        None => Ok(()),
    }
}

fn column(spec: &ColumnSpec, table: &TableSpec, dialect: &dyn Dialect) -> Result<Column, Invalid> {
    let invalid = |problem: &str| Invalid::column(&spec.name, problem);
    let spelling = spec.data_type.as_deref().ok_or_else(|| invalid("needs a type"))?;
    let mut data_type = dialect.parse_type(spelling).map_err(|problem| invalid(&problem))?;
    match spec.nullable {
        Some(true) if !data_type.nullable => {
            return Err(invalid("is nullable, but its type says NOT NULL"));
        }
        Some(true) if table.primary_key.0.contains(&spec.name) && !dialect.allows_null_keys() => {
            return Err(invalid("is in the primary key, so it cannot be nullable"));
        }
        Some(nullable) => data_type.nullable = nullable,
        None => {}
    }
    let parameters = texts(&spec.aggregate_parameters, |key, problem| {
        invalid(&format!("aggregate parameter {key:?} {problem}"))
    })?;
    if spec.aggregate.is_none() && !parameters.is_empty() {
        return Err(invalid("has aggregateParameters but no aggregate"));
    }
    let function = spec.aggregate.as_ref().map(|name| name.trim().to_lowercase().replace('-', "_"));
    Ok(Column {
        name: spec.name.clone(),
        data_type,
        comment: spec.comment.clone(),
        aggregate: function.map(|function| Aggregate { function, parameters }),
        auto_increment: spec.auto_increment,
    })
}

fn texts(
    values: &BTreeMap<String, Scalar>,
    invalid: impl Fn(&str, &'static str) -> Invalid,
) -> Result<BTreeMap<String, String>, Invalid> {
    let text = |(key, value): (&String, &Scalar)| {
        Ok((key.clone(), value.text().map_err(|problem| invalid(key, problem))?))
    };
    values.iter().map(text).collect()
}

fn add_partitioning(
    declared: &mut Declaration,
    spec: &Partitioning,
    dialect: &dyn Dialect,
) -> Result<(), Invalid> {
    declared.definition.partition_key = spec.columns.clone();
    declared.auto_partitioning = spec.auto.as_ref().map(|auto| AutoPartitioning {
        unit: auto.unit.map(|unit| format!("{unit:?}").to_uppercase()),
        column: auto.column.clone(),
        time_zone: auto.time_zone.clone(),
        precreate: auto.precreate,
        retention: auto.retention,
    });
    for partition in &spec.partitions {
        let invalid = |problem: &str| Invalid::partition(&partition.name, problem);
        let rows: Result<Vec<_>, _> = partition.values.iter().map(Tuple::texts).collect();
        let checked = dialect.check_partition(&partition.name, &rows.map_err(invalid)?);
        checked.map_err(|problem| invalid(&problem))?;
        let names = if partition.absent {
            &mut declared.absent_partitions
        } else {
            &mut declared.partitions
        };
        names.push(partition.name.clone());
    }
    Ok(())
}
