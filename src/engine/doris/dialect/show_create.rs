//! Reads what only SHOW CREATE TABLE tells: keys, comment, partitioning, buckets and properties.
//!
//! Doris does not escape what it prints there. So the text is first cut into clauses by its layout,
//! which has one to a line, and the comment is whatever lies between the clauses around it. The
//! grammar of CREATE TABLE then reads each clause that holds no free text.

use std::collections::BTreeMap;

use super::{expression, properties, read, types};
use crate::{
    schema::{Bounds, Definition, PartitionDefinition, TableStatement, TypeKind},
    sql::{Cursor, Syntax},
};

fn clause(text: &str) -> Cursor<'_> {
    Cursor::new(text, Syntax::Doris, "clause")
}

/// Parses everything but the columns, indexes and rollups, which are read with other statements.
pub fn parse(text: &str) -> Option<Definition> {
    let (_, rest) = text.split_once("\n) ENGINE=")?;
    let (rest, settings) = rest.rsplit_once("\nPROPERTIES (\n")?;
    let (rest, distribution) = rest.rsplit_once("\nDISTRIBUTED BY ")?;
    // A list of partitions ends with a parenthesis, and a comment with a quote. So if the text ends
    // with a quote, any PARTITION BY in it is part of the comment.
    let starts = ["\nPARTITION BY ", "\nAUTO PARTITION BY "].map(|start| rest.rfind(start));
    let start = starts.into_iter().flatten().max().filter(|_| !rest.ends_with('\''));
    let (rest, partitioning) = rest.split_at(start.unwrap_or(rest.len()));
    let (keys, comment) = rest.split_once("\nCOMMENT '").unwrap_or((rest, "'"));

    let mut statement = TableStatement::default();
    let mut keys = clause(keys);
    keys.word("an engine").ok()?;
    read::keys(&mut keys, &mut statement).ok()?;
    let mut table = statement.declared.definition;
    table.comment = Some(comment.strip_suffix('\'')?.replace("\\\"", "\""));
    read::partitions::scheme(&mut clause(partitioning), &mut table).ok()?;
    table.partitions = partitioning.lines().filter_map(partition).collect();
    read::distribution(&mut clause(distribution), &mut table).ok()?;
    table.properties = settings.lines().flat_map(pairs).collect();
    // Doris prints the columns of a row store in place of its switch.
    if table.properties.contains_key(properties::ROW_STORE_COLUMNS) {
        table.properties.insert(properties::ROW_STORE.into(), "true".into());
    }
    // Release 2.1 prints a precision here that it would not take.
    if let Some(kind) = table.properties.get_mut(properties::SEQUENCE_TYPE) {
        *kind = kind.trim_end_matches("(0)").into();
    }
    Some(table)
}

/// Bounds that cannot be read are left unstated.
fn partition(line: &str) -> Option<PartitionDefinition> {
    let rest = line.trim_start_matches('(').strip_prefix("PARTITION ")?;
    // The name is printed without quotes, although it may have a hyphen.
    let (name, bounds) = rest.split_at(rest.find([' ', ',', '(', ')'])?);
    Some(PartitionDefinition {
        name: name.trim_matches('`').into(),
        bounds: read::partitions::bounds(&mut clause(bounds)).unwrap_or_default(),
        ..PartitionDefinition::default()
    })
}

/// Returns the pairs in a list such as `("a" = "1", "b" = "2")`.
pub fn pairs(text: &str) -> BTreeMap<String, String> {
    let list = text.split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
    let pairs = list.into_iter().flat_map(|(list, _)| list.split("\", \""));
    pairs
        .filter_map(|pair| pair.split_once("\" = \""))
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

/// What only SHOW CREATE TABLE says about a column.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Extras {
    pub auto_increment: bool,
    pub first_number: Option<u64>,
    pub on_update: Option<String>,
    pub generated_as: Option<String>,
}

/// Returns the text from where a column's type begins.
fn after_name<'a>(text: &'a str, column: &str) -> &'a str {
    text.split_once(&format!("\n  `{column}` ")).map_or("", |(_, rest)| rest)
}

/// Returns a column's line, up to any quoted default or comment.
fn keywords<'a>(text: &'a str, column: &str) -> &'a str {
    after_name(text, column).split(['"', '\'', '\n']).next().unwrap_or_default()
}

/// Reads a column's type. No other statement shows the schema of a VARIANT.
pub fn full_type(text: &str, column: &str) -> Option<TypeKind> {
    types::read(&mut clause(after_name(text, column))).ok()
}

/// Returns the first word of a column's type, such as `datetime(3)`.
pub fn type_of<'a>(text: &'a str, column: &str) -> &'a str {
    keywords(text, column).split([' ', ',']).next().unwrap_or_default()
}

/// Describes each part of the statement that a [`Definition`] cannot hold.
pub fn unmodelled(text: &str, table: &Definition) -> Vec<String> {
    let mut parts = Vec::new();
    for line in text.lines().filter(|line| line.contains(" AS (")) {
        let name = line.split('`').nth(1).filter(|name| table.column(name).is_some());
        if let Some(name) = name.filter(|name| {
            keywords(text, name).contains(" AS (") && generation(text, name).is_none()
        }) {
            parts.push(format!("the expression that generates column {name:?}"));
        }
    }
    let unstated = text.lines().filter_map(partition).filter(|it| it.bounds == Bounds::Unstated);
    parts.extend(unstated.map(|it| format!("the values of partition {:?}", it.name)));
    parts
}

fn generation(text: &str, column: &str) -> Option<String> {
    let start = keywords(text, column).find(" AS (")? + " AS ".len();
    expression::read(&mut clause(after_name(text, column).get(start..)?)).ok()
}

pub fn extras(text: &str, column: &str) -> Extras {
    let line = keywords(text, column);
    let on_update =
        line.split_once(" ON UPDATE ").and_then(|(_, rest)| rest.split([' ', ',']).next());
    let first_number =
        line.split_once(" AUTO_INCREMENT(").and_then(|(_, rest)| rest.split_once(')'));
    Extras {
        auto_increment: line.contains(" AUTO_INCREMENT"),
        first_number: first_number
            .and_then(|(digits, _)| digits.parse().ok())
            .filter(|it| *it != 1),
        on_update: on_update.map(String::from),
        generated_as: generation(text, column),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{schema::Buckets, simulation::noise};

    #[test]
    fn nothing_is_read_from_a_damaged_reply_that_it_does_not_hold() {
        let recordings = [
            include_str!("../../../../tests/testbed/recordings/02-create-models.json"),
            include_str!("../../../../tests/testbed/recordings/02-create-partitions.json"),
            include_str!("../../../../tests/testbed/recordings/02-create-defaults-comments.json"),
        ];
        let steps =
            recordings.iter().flat_map(|it| serde_json::from_str::<Vec<Value>>(it).unwrap());
        let cells = steps.filter_map(|step| Some(step["rows"][0][1].as_str()?.to_owned()));
        let replies = Vec::from_iter(cells.filter(|cell| parse(cell).is_some()));
        assert!(replies.len() > 20);
        for seed in noise::rounds(5000) {
            let dice = &mut fastrand::Rng::with_seed(seed);
            let reply = dice.choice(&replies).unwrap();
            let text = noise::garbled(dice, reply);
            let Some(table) = parse(&text) else { continue };
            let names = table.key.iter().chain(&table.bucket_key).chain(&table.partition_key);
            for name in names.chain(table.properties.keys()) {
                assert!(
                    text.contains(&name.replace('`', "``")) || text.contains(name),
                    "{name} in {text}"
                );
                extras(&text, name);
            }
            unmodelled(&text, &table);
        }
    }

    #[test]
    fn a_comment_cannot_pass_for_another_clause() {
        let comment =
            "it's\nPARTITION BY LIST (`x`)\nDISTRIBUTED BY RANDOM BUCKETS 9\nPROPERTIES (\n";
        let text = format!(
            "CREATE TABLE `t` (\n  `id` int NULL COMMENT \" AUTO_INCREMENT\"\n) ENGINE=OLAP\nUNIQUE KEY(`id`)\n\
             COMMENT '{comment}'\nDISTRIBUTED BY HASH(`id`) BUCKETS 2\nPROPERTIES (\n\"a\" = \"b, c\"\n);"
        );
        let table = parse(&text).unwrap();
        assert_eq!(table.comment.as_deref(), Some(comment));
        assert_eq!((table.buckets, table.is_partitioned()), (Some(Buckets::Count(2)), false));
        assert_eq!(table.properties["a"], "b, c");
        assert_eq!(extras(&text, "id"), Extras::default());
    }
}
