//! Writes the Flink SQL that does what Tablekeeper's calls to Fluss do. It is for people to read, and
//! is never sent. It has every value but those of properties that look like secrets.

use std::collections::BTreeMap;

use super::{
    flink,
    names::{PARTITION_SEPARATOR, REPLICATION_FACTOR},
};
use crate::{
    schema::{Buckets, Column, Declaration, Definition, TablePath},
    sql::quote,
    status::text,
};

fn string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("({})", Vec::from_iter(items).join(", "))
}

fn names(names: &[String]) -> String {
    list(names.iter().map(|it| quote(it)))
}

fn comment(comment: &Option<String>) -> String {
    comment.as_ref().map(|text| format!(" COMMENT {}", string(text))).unwrap_or_default()
}

pub fn column(column: &Column) -> String {
    format!("{} {}{}", quote(&column.name), column.data_type, comment(&column.comment))
}

pub fn options(properties: &BTreeMap<String, String>) -> String {
    list(properties.iter().map(|(key, value)| {
        let value = if text::is_secret(key) { "(hidden)" } else { value };
        format!("{} = {}", string(key), string(value))
    }))
}

pub fn keys(keys: &[String]) -> String {
    list(keys.iter().map(|key| string(key)))
}

pub fn partition(partition: &str, table: &Definition) -> String {
    let pairs = table.partition_key.iter().zip(partition.split(PARTITION_SEPARATOR));
    format!(
        "PARTITION {}",
        list(pairs.map(|(key, value)| format!("{} = {}", quote(key), string(value))))
    )
}

pub fn creation(path: &TablePath, definition: &Definition) -> String {
    let Declaration { definition, computed_columns, watermark, .. } = flink::extract(definition);
    let mut elements = Vec::from_iter(definition.columns.iter().map(column));
    for it in computed_columns {
        let element = format!("{} AS {}{}", quote(&it.name), it.expression, comment(&it.comment));
        elements.insert(it.position.min(elements.len()), element);
    }
    elements.extend(
        watermark.map(|it| format!("WATERMARK FOR {} AS {}", quote(&it.column), it.expression)),
    );
    if !definition.key.is_empty() {
        elements.push(format!("PRIMARY KEY {} NOT ENFORCED", names(&definition.key)));
    }
    let mut statement = format!(
        "CREATE TABLE {} {}{}",
        path.quoted(),
        list(elements),
        comment(&definition.comment)
    );
    if definition.is_partitioned() {
        statement += &format!(" PARTITIONED BY {}", names(&definition.partition_key));
    }
    let all = connector_options(&definition);
    if !all.is_empty() {
        statement += &format!(" WITH {}", options(&all));
    }
    statement
}

/// Returns the properties, and the options through which Flink says the rest.
fn connector_options(table: &Definition) -> BTreeMap<String, String> {
    let mut all = table.properties.clone();
    all.retain(|key, _| !flink::is_derived(key));
    let numbered = table.columns.iter().filter(|it| it.auto_increment).map(|it| it.name.clone());
    let buckets = table.buckets.and_then(|buckets| match buckets {
        Buckets::Count(count) => Some(count),
        Buckets::Auto => None,
    });
    let count = |count: Option<u32>| count.map(|count| count.to_string()).unwrap_or_default();
    let layout = [
        ("bucket.num", count(buckets)),
        ("bucket.key", table.bucket_key.join(",")),
        ("auto-increment.fields", Vec::from_iter(numbered).join(",")),
        (REPLICATION_FACTOR, count(table.replicas)),
    ];
    all.extend(
        layout.into_iter().filter(|(_, it)| !it.is_empty()).map(|(key, it)| (key.into(), it)),
    );
    for Column { name, aggregate, .. } in &table.columns {
        let Some(aggregate) = aggregate else { continue };
        all.insert(format!("fields.{name}.agg"), aggregate.function.clone());
        for (key, value) in &aggregate.parameters {
            all.insert(format!("fields.{name}.{}.{key}", aggregate.function), value.clone());
        }
    }
    all
}
