//! Reads what only SHOW CREATE TABLE tells: keys, comment, partitioning, buckets and properties.
//!
//! Doris does not escape what it prints there. So the parser relies on the layout of one clause to
//! a line, and takes the comment to be whatever lies between the clauses around it.

use std::collections::BTreeMap;

use crate::schema::{Bounds, Buckets, Definition, KeyModel, PartitionDefinition};

/// Parses everything but the columns, indexes and rollups, which are read with other statements.
pub fn parse(text: &str) -> Option<Definition> {
    let (_, rest) = text.split_once("\n) ENGINE=")?;
    let (rest, properties) = rest.rsplit_once("\nPROPERTIES (\n")?;
    let (rest, distribution) = rest.rsplit_once("\nDISTRIBUTED BY ")?;
    let mut table = Definition {
        properties: properties.lines().flat_map(pairs).collect(),
        ..Definition::default()
    };

    let (by, buckets) = distribution.rsplit_once(" BUCKETS ")?;
    table.bucket_key = names(by);
    table.buckets = Some(if buckets.trim() == "AUTO" {
        Buckets::Auto
    } else {
        Buckets::Count(buckets.trim().parse().ok()?)
    });

    // A list of partitions ends with a parenthesis, and a comment with a quote. So if the text ends
    // with a quote, any PARTITION BY in it is part of the comment.
    let start = if rest.ends_with('\'') {
        None
    } else {
        ["\nPARTITION BY ", "\nAUTO PARTITION BY "]
            .iter()
            .filter_map(|start| rest.rfind(start))
            .max()
    };
    let (rest, partitioning) = rest.split_at(start.unwrap_or(rest.len()));
    add_partitioning(&mut table, partitioning.trim());

    let (keys, comment) = rest.split_once("\nCOMMENT '").unwrap_or((rest, "'"));
    table.comment = Some(comment.strip_suffix('\'')?.replace("\\\"", "\""));
    for line in keys.lines() {
        match line.split([' ', '(']).next() {
            Some("DUPLICATE") => table.key = names(line),
            Some("UNIQUE") => {
                table.model = KeyModel::Primary;
                table.key = names(line);
            }
            Some("AGGREGATE") => {
                table.model = KeyModel::Aggregate;
                table.key = names(line);
            }
            Some("CLUSTER" | "ORDER") => table.cluster_key = names(line),
            _ => {}
        }
    }
    Some(table)
}

fn add_partitioning(table: &mut Definition, text: &str) {
    let mut lines = text.lines();
    let Some(head) = lines.next() else { return };
    let scheme = &mut table.partition_scheme;
    let kind = head.split('(').next().unwrap_or_default();
    table.partition_key = names(head);
    scheme.has_ranges = Some(kind.contains("RANGE"));
    scheme.on_write = kind.starts_with("AUTO");
    let unit = head.rsplit_once("`, '").and_then(|(_, rest)| rest.split_once('\''));
    scheme.unit = unit.map(|(unit, _)| unit.to_uppercase());
    table.partitions = lines.filter_map(partition).collect();
}

fn partition(line: &str) -> Option<PartitionDefinition> {
    let (name, values) =
        line.trim_start_matches('(').strip_prefix("PARTITION ")?.split_once(" VALUES ")?;
    let bounds = match (values.strip_prefix("IN "), &rows(values)[..]) {
        (Some(list), [values]) if !list.starts_with("((") => {
            Bounds::List(values.iter().map(|value| vec![value.clone()]).collect())
        }
        (Some(_), rows) => Bounds::List(rows.to_vec()),
        (None, [from, to, ..]) => Bounds::Range { from: from.clone(), to: to.clone() },
        (None, _) => Bounds::Unstated,
    };
    Some(PartitionDefinition {
        name: name.trim_matches('`').into(),
        bounds,
        ..PartitionDefinition::default()
    })
}

/// Returns the quoted values in each innermost pair of parentheses. MAXVALUE and NULL are left out.
fn rows(text: &str) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    let mut row = None;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, &mut row) {
            ('(', _) => row = Some(Vec::new()),
            (')', _) => rows.extend(row.take()),
            ('"' | '\'', Some(row)) => {
                row.push(characters.by_ref().take_while(|c| *c != character).collect())
            }
            _ => {}
        }
    }
    rows
}

/// Returns the names in a list such as ``(`a`, `b`)``.
fn names(text: &str) -> Vec<String> {
    let list = text.split_once('`').and_then(|(_, rest)| rest.rsplit_once('`'));
    list.into_iter().flat_map(|(list, _)| list.split("`, `")).map(String::from).collect()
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
    pub on_update: Option<String>,
}

/// Returns a column's line, up to any quoted default or comment.
fn keywords<'a>(text: &'a str, column: &str) -> &'a str {
    let line = text.split_once(&format!("\n  `{column}` ")).map_or("", |(_, rest)| rest);
    line.split(['"', '\'', '\n']).next().unwrap_or_default()
}

/// Returns the first word of a column's type, such as `datetime(3)`.
pub fn type_of<'a>(text: &'a str, column: &str) -> &'a str {
    keywords(text, column).split([' ', ',']).next().unwrap_or_default()
}

/// Describes each part of the statement that a [`Definition`] cannot hold.
pub fn unmodelled(text: &str, table: &Definition) -> Vec<String> {
    let mut parts = Vec::new();
    for line in
        text.lines().filter(|line| line.contains(" AS (") || line.contains(" AUTO_INCREMENT("))
    {
        let name = line.split('`').nth(1).filter(|name| table.column(name).is_some());
        let words = name.map_or("", |name| keywords(text, name));
        let name = name.unwrap_or_default();
        if words.contains(" AS (") {
            parts.push(format!("the expression that generates column {name:?}"));
        } else if words.contains(" AUTO_INCREMENT(") && !words.contains(" AUTO_INCREMENT(1)") {
            parts.push(format!("the first number of column {name:?}"));
        }
    }
    let has_null = |line: &&str| {
        line.split(['"', '\''])
            .step_by(2)
            .any(|bare| bare.split(['(', ',', ' ', ')']).any(|it| it == "NULL"))
    };
    let with_null = text.lines().filter(has_null).filter_map(partition);
    parts.extend(with_null.map(|it| format!("the value NULL in partition {:?}", it.name)));
    parts
}

pub fn extras(text: &str, column: &str) -> Extras {
    let line = keywords(text, column);
    let on_update =
        line.split_once(" ON UPDATE ").and_then(|(_, rest)| rest.split([' ', ',']).next());
    Extras {
        auto_increment: line.contains(" AUTO_INCREMENT"),
        on_update: on_update.map(String::from),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::simulation::noise;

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
                assert!(text.contains(name), "{name} in {text}");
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
