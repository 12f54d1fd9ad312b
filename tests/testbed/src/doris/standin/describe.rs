//! Builds the text of SHOW CREATE TABLE.

use super::{
    column::escape,
    index::Index,
    partitions::Partitioning,
    table::{Distribution, Table},
};

/// As in Doris, quotes and backticks in names and comments are not escaped.
pub fn definition(table: &Table) -> String {
    let columns = table.columns().iter().map(|column| column.definition(table.model));
    let body: Vec<_> = columns.chain(table.schema.indexes.iter().map(Index::definition)).collect();
    let mut lines = vec![
        format!("CREATE TABLE `{}` (\n  {}\n) ENGINE=OLAP", table.name, body.join(",\n  ")),
        format!("{}({})", table.model.clause(), names(&table.schema.layouts[0].keys())),
    ];
    if !table.cluster_by.is_empty() {
        lines.push(format!("CLUSTER BY ({})", names(&table.cluster_by)));
    }
    if !table.comment.is_empty() {
        lines.push(format!("COMMENT '{}'", escape(&table.comment)));
    }
    if let Some(by) = &table.partitioning {
        let types = table.partition_types();
        let partitions = table.partitions.iter().map(|partition| {
            format!("PARTITION {} VALUES {}", partition.name, partition.bounds.definition(&types))
        });
        lines.push(format!(
            "{}\n({})",
            partitioning(by),
            partitions.collect::<Vec<_>>().join(",\n")
        ));
    }
    lines.push(distribution(&table.distribution));
    let properties = table.shown_properties().into_iter();
    let properties: Vec<_> =
        properties.map(|(key, value)| format!("\"{key}\" = \"{value}\"")).collect();
    format!("{}\nPROPERTIES (\n{}\n);", lines.join("\n"), properties.join(",\n"))
}

fn partitioning(by: &Partitioning) -> String {
    let auto = if by.is_auto { "AUTO " } else { "" };
    let columns = names(&by.columns);
    match &by.unit {
        Some(unit) => format!("{auto}PARTITION BY RANGE (date_trunc({columns}, '{unit}'))"),
        None if by.is_list => format!("{auto}PARTITION BY LIST ({columns})"),
        None => format!("{auto}PARTITION BY RANGE({columns})"),
    }
}

fn distribution(Distribution { columns, buckets, is_auto }: &Distribution) -> String {
    let by = if columns.is_empty() { "RANDOM".into() } else { format!("HASH({})", names(columns)) };
    let buckets = if *is_auto { "AUTO".into() } else { buckets.to_string() };
    format!("DISTRIBUTED BY {by} BUCKETS {buckets}")
}

fn names(names: &[String]) -> String {
    format!("`{}`", names.join("`, `"))
}
