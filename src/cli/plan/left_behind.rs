//! Finds what a successor would lack, because the old table has it and the spec does not say so.

use crate::{
    schema::{Column, Declaration, Dialect, Feature, LiveTable, Part, Parts},
    status::text,
};

pub fn list(declared: &Declaration, live: &LiveTable, dialect: &dyn Dialect) -> Vec<String> {
    let Declaration { definition: new, absent, .. } = declared;
    let whole = dialect.to_declaration(&live.definition);
    let old = &whole.definition;
    let mut lacking = live.unmodelled.clone();
    let mut add = |kind: &str, names: Vec<&String>, absent: &[String]| {
        let names = Vec::from_iter(
            names.into_iter().filter(|it| !absent.contains(it)).map(|it| format!("{it:?}")),
        );
        lacking.extend((!names.is_empty()).then(|| text::named(kind, names)));
    };
    for key in old.properties.keys().filter(|key| !new.properties.contains_key(*key)) {
        add("property", vec![key], &absent.properties);
    }
    for index in old.indexes.iter().filter(|it| new.index(&it.name).is_none()) {
        add("index", vec![&index.name], &absent.indexes);
    }
    add(
        "rollup",
        old.rollups.iter().map(|it| &it.name).filter(|it| new.rollup(it).is_none()).collect(),
        &absent.rollups,
    );
    let computed = whole.computed_columns.iter().map(|it| &it.name);
    add(
        "computed column",
        computed.filter(|it| declared.computed_column(it).is_none()).collect(),
        &absent.columns,
    );
    let needs_partitions = dialect.refusal(Feature::RangePartitions).is_none()
        && new.is_partitioned()
        && !new.partition_scheme.on_write;
    if needs_partitions && new.partition_key == old.partition_key {
        let named = Parts::named_by(declared);
        let names = live.definition.partitions.iter().map(|it| &it.name);
        add(
            "partition",
            names.filter(|it| !named.has(&Part::Partition(it.to_string()))).collect(),
            &absent.partitions,
        );
    }
    let says_less = |it: &&Column| {
        old.column(&it.name).is_some_and(|old| {
            let own = Column {
                data_type: old.data_type.clone(),
                nullable_by_default: old.nullable_by_default,
                ..(*it).clone()
            };
            own.over(old) != own
        })
    };
    add(
        "default, comment or other detail of column",
        new.columns.iter().filter(says_less).map(|it| &it.name).collect(),
        &[],
    );
    for (what, is_lacking) in [
        ("comment", old.comment.as_ref().is_some_and(|it| !it.is_empty()) && new.comment.is_none()),
        ("bucket key", !old.bucket_key.is_empty() && new.bucket_key.is_empty() && !new.is_random),
        ("cluster key", !old.cluster_key.is_empty() && new.cluster_key.is_empty()),
        ("number of buckets", new.buckets.is_none()),
        ("number of replicas", old.replicas.is_some() && new.replicas.is_none()),
        (
            "automatic partitioning",
            whole.auto_partitioning.is_some() && declared.auto_partitioning.is_none(),
        ),
        ("watermark", whole.watermark.is_some() && declared.watermark.is_none()),
    ] {
        lacking.extend(is_lacking.then(|| what.into()));
    }
    lacking
}
