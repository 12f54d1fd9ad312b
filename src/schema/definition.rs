//! The definition of a table: its columns, keys, partitions, indexes and properties. The same types
//! describe a declared table and a live one.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    data_type::DataType,
    ids::{Partition, PartitionId},
};

/// The shape of a table. In a declared table, whatever is empty or `None` is left to the engine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Definition {
    pub name: String,
    pub comment: Option<String>,
    pub columns: Vec<Column>,
    pub model: KeyModel,
    pub key: Vec<String>,
    pub cluster_key: Vec<String>,
    pub bucket_key: Vec<String>,
    /// Whether a row goes to any bucket, although the table has a key to place it by.
    pub is_random: bool,
    pub partition_key: Vec<String>,
    pub partition_scheme: PartitionScheme,
    /// Doris gives a table without a partition key one partition, named after the table.
    pub partitions: Vec<PartitionDefinition>,
    pub buckets: Option<Buckets>,
    pub replicas: Option<u32>,
    pub indexes: Vec<Index>,
    pub rollups: Vec<Rollup>,
    /// For each rollup of a live table that has a WHERE clause or an expression, this holds the text of all its
    /// expressions.
    pub filtered_views: BTreeMap<String, String>,
    pub properties: BTreeMap<String, String>,
}

/// What becomes of rows that have the same key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyModel {
    #[default]
    Duplicate,
    Primary,
    Aggregate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buckets {
    Count(u32),
    Auto,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    /// Whether `data_type` is nullable only because the spec does not say.
    pub nullable_by_default: bool,
    pub comment: Option<String>,
    pub aggregate: Option<Aggregate>,
    pub auto_increment: bool,
    /// This is where the engine begins to number the rows, if that is not 1.
    pub first_number: Option<u64>,
    pub default: Option<ColumnDefault>,
    pub on_update: Option<String>,
    /// The engine works out the column's value by this expression, and stores it.
    pub generated_as: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Aggregate {
    /// The function's name is in lower case.
    pub function: String,
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnDefault {
    Value(String),
    /// The function's name is in upper case.
    Function(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionScheme {
    pub has_ranges: Option<bool>,
    /// Whether a partition is made when its first row is written.
    pub on_write: bool,
    /// This is the time that such a partition spans, in upper case.
    pub unit: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionDefinition {
    pub name: String,
    pub bounds: Bounds,
    /// Only a live partition has an id.
    pub id: Option<PartitionId>,
    /// Whether a live partition is known to have been listed when its table was created.
    pub is_initial: bool,
    /// A declared partition has these only where it does not follow its table.
    pub buckets: Option<u32>,
    pub replicas: Option<u32>,
    pub properties: BTreeMap<String, String>,
}

/// The values that belong in a partition. Each `Vec<String>` has one value for each partition
/// column.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Bounds {
    #[default]
    Unstated,
    /// An empty `from` or `to` means that the range is open at that end.
    Range { from: Vec<String>, to: Vec<String> },
    /// A list without rows takes the values that no other partition has.
    List(Vec<Vec<String>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    pub name: String,
    pub columns: Vec<String>,
    /// The index's type is in upper case.
    pub kind: String,
    pub properties: BTreeMap<String, String>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollup {
    pub name: String,
    pub columns: Vec<String>,
    /// These leading columns are the rollup's sort key.
    pub key: Vec<String>,
}

/// A Table's spec after validation: what must exist, and what must not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    pub definition: Definition,
    pub auto_partitioning: Option<AutoPartitioning>,
    pub computed_columns: Vec<ComputedColumn>,
    pub watermark: Option<Watermark>,
    pub renames: Vec<Rename>,
    pub absent: Absent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rename {
    /// The old name.
    #[schemars(length(min = 1, max = 256))]
    pub from: String,
    /// The new name.
    #[schemars(length(min = 1, max = 256))]
    pub to: String,
}

/// Names that must not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Absent {
    pub columns: Vec<String>,
    pub partitions: Vec<String>,
    pub indexes: Vec<String>,
    pub rollups: Vec<String>,
    pub properties: Vec<String>,
    /// No stored column is dropped for a name in this list.
    pub computed_columns: Vec<String>,
    pub watermark: bool,
}

/// Partitions that the engine makes by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AutoPartitioning {
    /// The unit is in upper case.
    pub unit: Option<String>,
    pub column: Option<String>,
    pub time_zone: Option<String>,
    pub precreate: Option<u32>,
    pub retention: Option<u32>,
}

/// A column that Flink works out, and the engine does not store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ComputedColumn {
    /// The position counts from 0, over stored and computed columns alike.
    pub position: usize,
    pub name: String,
    pub expression: String,
    pub data_type: Option<DataType>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watermark {
    pub column: String,
    pub expression: String,
}

impl Definition {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn partition(&self, name: &str) -> Option<&PartitionDefinition> {
        self.partitions.iter().find(|partition| partition.name == name)
    }

    pub fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| index.name == name)
    }

    pub fn rollup(&self, name: &str) -> Option<&Rollup> {
        self.rollups.iter().find(|rollup| rollup.name == name)
    }

    /// Returns the columns with those of the key first, in the key's order.
    pub fn columns_by_key(&self) -> Vec<&Column> {
        let mut columns = Vec::from_iter(&self.columns);
        columns.sort_by_key(|column| {
            self.key.iter().position(|key| *key == column.name).unwrap_or(usize::MAX)
        });
        columns
    }

    pub fn is_partitioned(&self) -> bool {
        !self.partition_key.is_empty()
    }

    pub fn primary_key(&self) -> &[String] {
        if self.model == KeyModel::Primary { &self.key } else { &[] }
    }

    /// Returns every list of column names, for a change such as a rename that must reach them all.
    pub fn column_lists(&mut self) -> impl Iterator<Item = &mut Vec<String>> {
        let Self { key, cluster_key, bucket_key, partition_key, indexes, rollups, .. } = self;
        [key, cluster_key, bucket_key, partition_key]
            .into_iter()
            .chain(indexes.iter_mut().map(|index| &mut index.columns))
            .chain(rollups.iter_mut().flat_map(|rollup| [&mut rollup.columns, &mut rollup.key]))
    }
}

impl Declaration {
    pub fn computed_column(&self, name: &str) -> Option<&ComputedColumn> {
        self.computed_columns.iter().find(|column| column.name == name)
    }

    /// Returns the names of the stored and the computed columns, in their order.
    pub fn column_names(&self) -> Vec<&String> {
        let mut names = Vec::from_iter(self.definition.columns.iter().map(|it| &it.name));
        for column in &self.computed_columns {
            names.insert(column.position.min(names.len()), &column.name);
        }
        names
    }
}

impl Column {
    pub fn new(name: String, data_type: DataType) -> Self {
        Self {
            name,
            data_type,
            nullable_by_default: false,
            comment: None,
            aggregate: None,
            auto_increment: false,
            first_number: None,
            default: None,
            on_update: None,
            generated_as: None,
        }
    }

    /// Returns this declared column, with whatever it does not state taken from the `live` one.
    pub fn over(&self, live: &Self) -> Self {
        let stated = &self.data_type;
        let nullable =
            if self.nullable_by_default { live.data_type.nullable } else { stated.nullable };
        let is_new_default = |default: &&ColumnDefault| match (default, &live.default) {
            (ColumnDefault::Value(a), Some(ColumnDefault::Value(b))) if !stated.kind.is_text() => {
                !same_literal(a, b)
            }
            _ => true,
        };
        Self {
            name: live.name.clone(),
            data_type: DataType { kind: stated.kind.clone(), nullable },
            nullable_by_default: live.nullable_by_default,
            comment: self.comment.clone().or(live.comment.clone()).filter(|text| !text.is_empty()),
            aggregate: self.aggregate.clone().or(live.aggregate.clone()),
            auto_increment: self.auto_increment || live.auto_increment,
            first_number: self.first_number.or(live.first_number),
            default: self
                .default
                .as_ref()
                .filter(is_new_default)
                .or(live.default.as_ref())
                .cloned(),
            on_update: self.on_update.clone().or(live.on_update.clone()),
            generated_as: live.generated_as.clone().or(self.generated_as.clone()),
        }
    }
}

impl From<Partition> for PartitionDefinition {
    fn from(Partition { id, name }: Partition) -> Self {
        Self { name, id: Some(id), ..Self::default() }
    }
}

impl Bounds {
    /// This value stands for NULL. No spec can hold it as text.
    pub const NULL: &str = "\0";
    /// As the end of a range, this value is above all others.
    pub const MAX: &str = "MAXVALUE";

    /// Whether `live` agrees with as much as these bounds state.
    pub fn describe(&self, live: &Self) -> bool {
        let same =
            |a: &Vec<String>, b: &Vec<String>| a.iter().zip(b).all(|(a, b)| same_literal(a, b));
        match (self, live) {
            (Self::Unstated, _) | (_, Self::Unstated) => true,
            (Self::Range { from, to }, Self::Range { from: live_from, to: live_to }) => {
                same(from, live_from) && same(to, live_to) && to.is_empty() == live_to.is_empty()
            }
            (Self::List(rows), Self::List(live)) => {
                rows.len() == live.len() && rows.iter().all(|a| live.iter().any(|b| same(a, b)))
            }
            _ => false,
        }
    }
}

impl Index {
    /// Whether `live` is the index that this one declares. It may have more properties, since the
    /// engine adds its own, but none that changes what the index finds. The comment is not worth a
    /// rebuild, and is ignored.
    pub fn describes(&self, live: &Self) -> bool {
        const CHOICES: [&str; 9] = [
            "analyzer",
            "char_filter_pattern",
            "char_filter_type",
            "field_pattern",
            "ignore_above",
            "normalizer",
            "parser",
            "parser_mode",
            "stopwords",
        ];
        let has = |(key, value): (&String, &String)| {
            live.properties.get(key).is_some_and(|actual| actual.eq_ignore_ascii_case(value))
        };
        let is_chosen = |(key, value): (&String, &String)| match (key.as_str(), value.as_str()) {
            ("parser", "none") => false,
            ("lower_case" | "support_phrase", "false") => true,
            (key, _) => CHOICES.contains(&key),
        };
        let mut extras = live.properties.iter().filter(|it| !self.properties.contains_key(it.0));
        self.columns == live.columns
            && self.kind == live.kind
            && self.properties.iter().all(has)
            && !extras.any(is_chosen)
    }
}

impl Rollup {
    /// Whether `live` agrees with as much as this rollup states.
    pub fn describes(&self, live: &Self) -> bool {
        self.columns == live.columns && (self.key.is_empty() || self.key == live.key)
    }
}

/// Whether two spellings stand for the same number, boolean or time.
fn same_literal(a: &str, b: &str) -> bool {
    fn plain(text: &str) -> &str {
        let text = text.strip_suffix("+00:00").unwrap_or(text);
        let has_fraction =
            text.rsplit_once('.').is_some_and(|(_, rest)| rest.parse::<u64>().is_ok());
        let text =
            if has_fraction { text.trim_end_matches('0').trim_end_matches('.') } else { text };
        match text {
            "true" | "TRUE" => "1",
            "false" | "FALSE" => "0",
            _ => text.strip_suffix(" 00:00:00").unwrap_or(text),
        }
    }
    plain(a) == plain(b)
}
