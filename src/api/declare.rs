//! Validates a Table's spec and turns it into a [`Declaration`], the only form that later stages
//! accept.

use std::collections::HashSet;

use super::{
    parts,
    scalar::BucketsSpec,
    table::{ColumnSpec, PartitionKind, PartitionSpec, Partitioning, Table, TableSpec, TimeUnit},
};
use crate::schema::{
    AutoPartitioning, ComputedColumn, Declaration, Definition, Dialect, Feature, Invalid, KeyModel,
    PartitionScheme, Rename, Watermark,
};

impl Table {
    pub fn declaration(&self, dialect: &dyn Dialect) -> Result<Declaration, Invalid> {
        let (spec, path) = (&self.spec, self.path());
        check_features(spec, dialect)?;
        check_names(spec)?;
        let (model, _, key) = key(spec);
        let mut declared = Declaration {
            definition: Definition {
                name: path.table.clone(),
                comment: spec.comment.clone(),
                model,
                key: key.clone(),
                cluster_key: spec.cluster_key.0.clone(),
                bucket_key: spec.bucket_key.0.clone(),
                is_random: spec.random_buckets,
                buckets: spec.buckets.clone().map(Into::into),
                replicas: spec.replicas,
                properties: parts::properties(&spec.properties)
                    .map_err(|problem| Invalid::new("spec.properties", problem))?,
                ..Definition::default()
            },
            watermark: spec
                .watermark
                .clone()
                .map(|w| Watermark { column: w.column, expression: w.expression }),
            ..Declaration::default()
        };
        declared.absent.properties.clone_from(&spec.unset_properties);
        for column in &spec.columns {
            add_column(&mut declared, column, dialect)
                .map_err(|problem| Invalid::column(&column.name, problem))?;
        }
        if let Some(partitioning) = &spec.partitioning {
            add_partitioning(&mut declared, partitioning)?;
        }
        add_indexes_and_rollups(&mut declared, spec)?;
        check_references(&declared, spec)?;

        let declared = dialect.accept(&path, declared)?;
        let is_set = |key: &&String| declared.definition.properties.contains_key(*key);
        match declared.absent.properties.iter().find(is_set) {
            Some(key) => Err(Invalid::new("spec.unsetProperties", format!("{key:?} is also set"))),
            None => Ok(declared),
        }
    }

    /// Whether the spec uses only fields that this dialect's engine has.
    pub fn has_only_fields_of(&self, dialect: &dyn Dialect) -> bool {
        check_features(&self.spec, dialect).is_ok()
    }
}

/// Returns the table's key model, the field of the spec that holds the key, and the key's columns.
fn key(spec: &TableSpec) -> (KeyModel, &'static str, &Vec<String>) {
    let keys = [
        (KeyModel::Primary, "spec.primaryKey", &spec.primary_key.0),
        (KeyModel::Aggregate, "spec.aggregateKey", &spec.aggregate_key.0),
    ];
    let duplicate = (KeyModel::Duplicate, "spec.duplicateKey", &spec.duplicate_key.0);
    keys.into_iter().find(|(_, _, key)| !key.is_empty()).unwrap_or(duplicate)
}

fn check_features(spec: &TableSpec, dialect: &dyn Dialect) -> Result<(), Invalid> {
    let any_column = |uses: fn(&ColumnSpec) -> bool| spec.columns.iter().any(uses);
    let partitioning = |uses: fn(&Partitioning) -> bool| spec.partitioning.iter().any(uses);
    let on_write = |p: &Partitioning| p.auto.as_ref().is_some_and(|auto| auto.on_write);
    let is_null_key =
        |c: &ColumnSpec| c.nullable == Some(true) && spec.primary_key.0.contains(&c.name);
    #[rustfmt::skip]
    let uses = [
        (Feature::DuplicateKey, "duplicateKey", !spec.duplicate_key.0.is_empty()),
        (Feature::AggregateKey, "aggregateKey", !spec.aggregate_key.0.is_empty()),
        (Feature::ClusterKey, "clusterKey", !spec.cluster_key.0.is_empty()),
        (Feature::NullableKey, "columns[].nullable", spec.columns.iter().any(is_null_key)),
        (Feature::AutoBuckets, "buckets", matches!(spec.buckets, Some(BucketsSpec::Auto(_)))),
        (Feature::ColumnDefault, "columns[].default", any_column(|c| c.default.is_some())),
        (Feature::FirstNumber, "columns[].autoIncrementStart", any_column(|c| c.auto_increment_start.is_some())),
        (Feature::OnUpdate, "columns[].onUpdate", any_column(|c| c.on_update.is_some())),
        (Feature::ComputedColumn, "columns[].expression", any_column(|c| c.expression.is_some())),
        (Feature::GeneratedColumn, "columns[].generatedAs", any_column(|c| c.generated_as.is_some())),
        (Feature::RandomBuckets, "randomBuckets", spec.random_buckets),
        (Feature::PartitionStorage, "partitioning.partitions", partitioning(|p| p.partitions.iter().any(has_own_storage))),
        (Feature::Watermark, "watermark", spec.watermark.is_some()),
        (Feature::RangePartitions, "partitioning", partitioning(|p| has_ranges(p) == Some(true))),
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

fn has_own_storage(spec: &PartitionSpec) -> bool {
    spec.default || spec.buckets.or(spec.replicas).is_some() || !spec.properties.is_empty()
}

/// Whether the partitions are ranges, going by `type` or else by their bounds. Returns `None` if
/// neither tells.
fn has_ranges(spec: &Partitioning) -> Option<bool> {
    let by_bounds = spec.partitions.iter().find_map(|partition| {
        let is_range = partition.from.is_some() || partition.to.is_some();
        (is_range || partition.default || !partition.values.is_empty()).then_some(is_range)
    });
    spec.kind
        .map(|kind| kind == PartitionKind::Range)
        .or(by_bounds)
        .or((!spec.series.is_empty()).then_some(true))
}

fn check_names(spec: &TableSpec) -> Result<(), Invalid> {
    let columns = spec.columns.iter();
    let names = columns.flat_map(|column| [Some(&column.name), column.previous_name.as_ref()]);
    unique("spec.columns", names.flatten())?;
    let partitions = spec.partitioning.iter().flat_map(|partitioning| &partitioning.partitions);
    unique("spec.partitioning.partitions", partitions.map(|partition| &partition.name))?;
    unique("spec.indexes", spec.indexes.iter().map(|index| &index.name))?;
    unique("spec.rollups", spec.rollups.iter().map(|rollup| &rollup.name))
}

fn check_references(declared: &Declaration, spec: &TableSpec) -> Result<(), Invalid> {
    let table = &declared.definition;
    let keys = [
        (key(spec).1, &table.key),
        ("spec.clusterKey", &table.cluster_key),
        ("spec.bucketKey", &table.bucket_key),
        ("spec.partitioning.columns", &table.partition_key),
    ];
    let indexes = table.indexes.iter().map(|index| ("spec.indexes", &index.columns));
    let rollups = table.rollups.iter().map(|rollup| ("spec.rollups", &rollup.columns));
    // A Table that only adopts or observes may name no columns at all.
    let is_unknown = |name: &&String| !table.columns.is_empty() && table.column(name).is_none();
    for (field, names) in keys.into_iter().chain(indexes).chain(rollups) {
        unique(field, names)?;
        if let Some(name) = names.iter().find(is_unknown) {
            return Err(Invalid::new(field, format!("{name:?} is not in spec.columns")));
        }
    }
    let is_computed = |name: &&String| declared.computed_columns.iter().any(|c| c.name == **name);
    if let Some(watermark) = &declared.watermark {
        let name = &watermark.column;
        if is_unknown(&name) && !is_computed(&name) {
            return Err(Invalid::new("spec.watermark", format!("{name:?} is not in spec.columns")));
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

fn add_column(
    declared: &mut Declaration,
    spec: &ColumnSpec,
    dialect: &dyn Dialect,
) -> Result<(), String> {
    let name = spec.name.clone();
    if spec.absent {
        declared.absent.columns.push(name);
        return Ok(());
    }
    if let Some(previous) = &spec.previous_name {
        declared.renames.push(Rename { from: previous.clone(), to: name.clone() });
    }
    match &spec.expression {
        Some(expression) => declared.computed_columns.push(ComputedColumn {
            position: declared.definition.columns.len() + declared.computed_columns.len(),
            name,
            expression: expression.clone(),
            data_type: spec
                .data_type
                .as_deref()
                .map(|text| dialect.parse_type(text))
                .transpose()?,
            comment: spec.comment.clone(),
        }),
        None => declared.definition.columns.push(parts::column(spec, dialect)?),
    }
    Ok(())
}

fn add_partitioning(declared: &mut Declaration, spec: &Partitioning) -> Result<(), Invalid> {
    let table = &mut declared.definition;
    let unit = spec.auto.as_ref().and_then(|auto| auto.unit).map(TimeUnit::word);
    let on_write = spec.auto.as_ref().is_some_and(|auto| auto.on_write);
    table.partition_key = spec.columns.clone();
    table.partition_scheme = PartitionScheme {
        has_ranges: has_ranges(spec),
        on_write,
        unit: if on_write { unit.clone() } else { None },
    };
    declared.auto_partitioning = spec.auto.as_ref().map(|auto| AutoPartitioning {
        unit,
        column: auto.column.clone(),
        time_zone: auto.time_zone.clone(),
        precreate: auto.precreate,
        retention: auto.retention,
    });
    for partition in &spec.partitions {
        if partition.absent {
            declared.absent.partitions.push(partition.name.clone());
        } else {
            let invalid = |problem| Invalid::partition(&partition.name, problem);
            table.partitions.push(parts::partition(partition).map_err(invalid)?);
        }
    }
    let field = "spec.partitioning.series";
    let of_series = spec.partitions_of_series().map_err(|problem| Invalid::new(field, problem))?;
    unique(field, of_series.iter().map(|partition| &partition.name))?;
    // A partition without a start begins where the one before it ends, so it must come later.
    table.partitions.splice(..0, of_series);
    Ok(())
}

fn add_indexes_and_rollups(
    Declaration { definition, absent, .. }: &mut Declaration,
    spec: &TableSpec,
) -> Result<(), Invalid> {
    for index in &spec.indexes {
        if index.absent {
            absent.indexes.push(index.name.clone());
        } else {
            let invalid = |problem| Invalid::item("indexes", &index.name, problem);
            definition.indexes.push(parts::index(index).map_err(invalid)?);
        }
    }
    for rollup in &spec.rollups {
        if rollup.absent {
            absent.rollups.push(rollup.name.clone());
        } else {
            let invalid = |problem| Invalid::item("rollups", &rollup.name, problem);
            definition.rollups.push(parts::rollup(rollup).map_err(invalid)?);
        }
    }
    Ok(())
}
