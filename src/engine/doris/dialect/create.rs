//! Writes CREATE TABLE, and the clauses that ALTER TABLE shares with it.

use std::collections::BTreeMap;

use super::{expression, properties, quote, quote::Quoted, release::Release, storage, types};
use crate::schema::{
    Bounds, Buckets, Column, ColumnDefault, Definition, Index, KeyModel, PartitionDefinition,
    Rollup, TablePath, TypeKind,
};

pub const AGGREGATES: [&str; 9] = [
    "SUM",
    "MIN",
    "MAX",
    "REPLACE",
    "REPLACE_IF_NOT_NULL",
    "HLL_UNION",
    "BITMAP_UNION",
    "QUANTILE_UNION",
    "GENERIC",
];

pub fn statement(path: &TablePath, table: &Definition, release: &Release) -> Quoted {
    if table.columns.is_empty() {
        return Err("a table needs at least one column".into());
    }
    // Doris wants the key's columns first, and in its order.
    let columns = table.columns_by_key();
    let items =
        columns.into_iter().map(|c| column(c, false)).chain(table.indexes.iter().map(index));
    let mut clauses =
        vec![format!("CREATE TABLE {} {}", quote::table(path)?, quote::list(items, |item| item)?)];
    if !table.key.is_empty() {
        let model = match table.model {
            KeyModel::Duplicate => "DUPLICATE",
            KeyModel::Primary => "UNIQUE",
            KeyModel::Aggregate => "AGGREGATE",
        };
        clauses.push(format!("{model} KEY {}", quote::names(&table.key)?));
    }
    if !table.cluster_key.is_empty() {
        clauses.push(format!(
            "{} {}",
            release.cluster_key_clause(),
            quote::names(&table.cluster_key)?
        ));
    }
    clauses.extend(comment(&table.comment)?);
    if table.is_partitioned() {
        clauses.push(partitioning(table)?);
    }
    // Rows with the same key must meet in one bucket to be merged. A duplicate table merges
    // nothing, so its rows can go anywhere.
    let by_key =
        table.bucket_key.is_empty() && !table.is_random && table.model != KeyModel::Duplicate;
    clauses.push(distribution(if by_key { &table.key } else { &table.bucket_key }, table.buckets)?);
    if !table.rollups.is_empty() {
        clauses.push(format!("ROLLUP {}", quote::list(&table.rollups, |it| rollup(it, table))?));
    }
    let mut given = properties::completed(&table.properties, &BTreeMap::new());
    given.extend(
        table.replicas.map(|count| (properties::REPLICATION_NUM.into(), count.to_string())),
    );
    if !given.is_empty() {
        clauses.push(format!("PROPERTIES {}", quote::properties(&given)?));
    }
    Ok(clauses.join(" "))
}

/// Writes a column's definition. `says_key` adds the word KEY, which ALTER TABLE needs for a key
/// column.
pub fn column(column: &Column, says_key: bool) -> Quoted {
    if column.data_type.kind == TypeKind::Unknown {
        return Err("this release does not know its type".into());
    }
    let mut words = vec![quote::name(&column.name)?, types::spell(&column.data_type.kind)];
    if says_key {
        words.push("KEY".into());
    }
    if let Some(aggregate) = &column.aggregate {
        if !aggregate.parameters.is_empty() {
            return Err("Doris's aggregates take no parameters".into());
        }
        words.push(quote::one_of(&AGGREGATES, "aggregate", &aggregate.function)?);
    }
    if let Some(text) = &column.generated_as {
        words.push(format!("AS ({})", expression::checked(text)?));
    }
    let is_nullable = column.data_type.nullable && !types::is_never_null(&column.data_type.kind);
    words.push(if is_nullable { "NULL" } else { "NOT NULL" }.into());
    if column.auto_increment {
        let first = column.first_number.map(|first| format!("({first})"));
        words.push(format!("AUTO_INCREMENT{}", first.unwrap_or_default()));
    }
    match &column.default {
        Some(ColumnDefault::Value(value)) => {
            words.push(format!("DEFAULT {}", quote::prose(value)?))
        }
        Some(ColumnDefault::Function(name)) => words.push(format!("DEFAULT {}", function(name)?)),
        None => {}
    }
    if let Some(name) = &column.on_update {
        words.push(format!("ON UPDATE {}", function(name)?));
    }
    words.extend(comment(&column.comment)?);
    Ok(words.join(" "))
}

pub fn function(name: &str) -> Quoted {
    let precise = (0..=6).map(|digits| format!("CURRENT_TIMESTAMP({digits})"));
    let mut known =
        ["CURRENT_DATE", "CURRENT_TIMESTAMP"].map(String::from).into_iter().chain(precise);
    known.find(|known| known == name).ok_or_else(|| {
        format!(
            "Doris has no function {name:?} here; it has CURRENT_DATE and CURRENT_TIMESTAMP[(n)]"
        )
    })
}

pub fn index(index: &Index) -> Quoted {
    let kind = quote::one_of(&["INVERTED", "NGRAM_BF", "ANN"], "index type", &index.kind)?;
    let mut words = vec![format!(
        "INDEX {} {} USING {kind}",
        quote::name(&index.name)?,
        quote::names(&index.columns)?
    )];
    if !index.properties.is_empty() {
        words.push(format!("PROPERTIES {}", quote::properties(&index.properties)?));
    }
    words.extend(comment(&index.comment)?);
    Ok(words.join(" "))
}

pub fn rollup(rollup: &Rollup, table: &Definition) -> Quoted {
    let key = match (&rollup.key[..], table.model) {
        ([], _) => String::new(),
        (key, KeyModel::Duplicate) => format!(" DUPLICATE KEY {}", quote::names(key)?),
        _ => return Err("a rollup has a key of its own only in a table that merges no rows".into()),
    };
    Ok(format!("{} {}{key}", quote::name(&rollup.name)?, quote::names(&rollup.columns)?))
}

/// CREATE TABLE cannot give a partition its own number of buckets. So it ends before the first such
/// partition, since the start of a later one may depend on that.
pub fn partitions_at_creation(table: &Definition) -> usize {
    let has_own = |it: &PartitionDefinition| {
        it.buckets.is_some_and(|count| table.buckets != Some(Buckets::Count(count)))
    };
    table.partitions.iter().position(has_own).unwrap_or(table.partitions.len())
}

/// Writes the list of properties that gives a partition these replicas and properties.
pub fn partition_settings(replicas: Option<u32>, given: &BTreeMap<String, String>) -> Quoted {
    storage::check(replicas, given)?;
    let mut given = storage::completed(given);
    given.extend(replicas.map(|count| (properties::REPLICATION_NUM.into(), count.to_string())));
    quote::properties(&given)
}

pub fn partition(partition: &PartitionDefinition) -> Quoted {
    Ok(format!("{}{}", bounded(partition)?, own_settings(partition, "")?))
}

/// Writes a partition for ALTER TABLE. There, master ignores settings that lack the word PROPERTIES.
pub fn added_partition(partition: &PartitionDefinition, table: &Definition) -> Quoted {
    let buckets = match partition.buckets.map(Buckets::Count) {
        None => String::new(),
        own => format!(" {}", distribution(&table.bucket_key, own)?),
    };
    Ok(format!("{}{buckets}{}", bounded(partition)?, own_settings(partition, "PROPERTIES ")?))
}

fn own_settings(partition: &PartitionDefinition, keyword: &str) -> Quoted {
    let settings = partition_settings(partition.replicas, &partition.properties)?;
    Ok(if settings == "()" { String::new() } else { format!(" {keyword}{settings}") })
}

fn bounded(partition: &PartitionDefinition) -> Quoted {
    let is_range = matches!(partition.bounds, Bounds::Range { .. });
    let value = |value: &String| match value.as_str() {
        Bounds::NULL => Ok("NULL".into()),
        Bounds::MAX if is_range => Ok(Bounds::MAX.into()),
        // Doris prints dates between apostrophes and later parses that text, which an apostrophe in
        // a value would break.
        _ if value.contains('\'') => Err("Doris cannot keep ' here".into()),
        _ => quote::value(value),
    };
    let row = |values: &Vec<String>| match &values[..] {
        [] => Ok("(MAXVALUE)".into()),
        _ => quote::list(values, value),
    };
    let values = match &partition.bounds {
        Bounds::Unstated => return Err("Doris needs its range or its values".into()),
        Bounds::Range { from, to } if from.is_empty() => format!(" VALUES LESS THAN {}", row(to)?),
        Bounds::Range { from, to } => format!(" VALUES [{}, {})", row(from)?, row(to)?),
        Bounds::List(rows) if rows.iter().any(Vec::is_empty) => {
            return Err("has an empty row".into());
        }
        Bounds::List(rows) if rows.is_empty() => String::new(),
        Bounds::List(rows) => format!(" VALUES IN {}", quote::list(rows, row)?),
    };
    Ok(format!("PARTITION {}{values}", quote::name(&partition.name)?))
}

fn partitioning(table: &Definition) -> Quoted {
    let scheme = &table.partition_scheme;
    let key = quote::names(&table.partition_key)?;
    let key = match &scheme.unit {
        Some(unit) => format!(
            "(date_trunc{}, {}))",
            key.trim_end_matches(')'),
            quote::value(&unit.to_lowercase())?
        ),
        None => key,
    };
    let is_text =
        |name: &String| table.column(name).is_some_and(|column| column.data_type.kind.is_text());
    let has_ranges = scheme.has_ranges.unwrap_or(!table.partition_key.iter().any(is_text));
    let auto = if scheme.on_write { "AUTO " } else { "" };
    let kind = if has_ranges { "RANGE" } else { "LIST" };
    let partitions = table.partitions.iter().take(partitions_at_creation(table));
    Ok(format!("{auto}PARTITION BY {kind} {key} {}", quote::list(partitions, partition)?))
}

pub fn distribution(key: &[String], buckets: Option<Buckets>) -> Quoted {
    let by = if key.is_empty() { "RANDOM".into() } else { format!("HASH {}", quote::names(key)?) };
    Ok(match buckets {
        Some(Buckets::Count(count)) => format!("DISTRIBUTED BY {by} BUCKETS {count}"),
        Some(Buckets::Auto) => format!("DISTRIBUTED BY {by} BUCKETS AUTO"),
        None => format!("DISTRIBUTED BY {by}"),
    })
}

fn comment(text: &Option<String>) -> Result<Option<String>, String> {
    text.as_deref().map(|text| Ok(format!("COMMENT {}", quote::new_comment(text)?))).transpose()
}
