//! A table in the catalog.

use std::collections::BTreeSet;

use jiff::civil::DateTime;

use super::{
    Outcome,
    cluster::Site,
    column::{Column, position},
    index::Index,
    partitions::{Partition, Partitioning},
    require,
    sql::Properties,
    types::Type,
};

pub const DEFAULT_BUCKETS: usize = 10;

pub const NORMAL: &str = "NORMAL";
pub const SCHEMA_CHANGE: &str = "SCHEMA_CHANGE";
pub const ROLLUP: &str = "ROLLUP";
pub const WAITING_STABLE: &str = "WAITING_STABLE";
pub const STATES: [&str; 7] =
    [NORMAL, SCHEMA_CHANGE, ROLLUP, WAITING_STABLE, "BACKUP", "RESTORE", "RESTORE_WITH_LOAD"];

#[derive(Clone)]
pub struct Table {
    pub id: i64,
    pub name: String,
    pub state: &'static str,
    /// The state that a restart brings back. A job's WAITING_STABLE is never written down.
    pub journalled_state: &'static str,
    pub model: Model,
    pub schema: Schema,
    pub cluster_by: Vec<String>,
    pub comment: String,
    pub partitioning: Option<Partitioning>,
    /// The partitions, in the order of their values. A table without partitioning has one, under
    /// its own name.
    pub partitions: Vec<Partition>,
    pub temporary_partitions: Vec<Partition>,
    /// When the settings of dynamic partitions were last changed.
    pub dynamic_changed: Option<DateTime>,
    /// When dynamic partitions were last made.
    pub dynamic_scheduled: Option<DateTime>,
    pub distribution: Distribution,
    /// The number of replicas for new partitions.
    pub replication: usize,
    pub properties: Properties,
    pub version: u64,
}

/// All that a schema change can change.
#[derive(Clone, PartialEq)]
pub struct Schema {
    /// The base layout comes first, and then the rollups.
    pub layouts: Vec<Layout>,
    pub indexes: Vec<Index>,
    pub bloom_filter: BTreeSet<String>,
}

/// What Doris calls a materialized index: one sorted copy of some columns.
#[derive(Clone, PartialEq)]
pub struct Layout {
    pub id: i64,
    /// The rollup's name. The base layout goes by the table's name instead.
    pub rollup: Option<String>,
    pub version: u32,
    pub columns: Vec<Column>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Model {
    Duplicate,
    Unique,
    Aggregate,
}

#[derive(Clone)]
pub struct Distribution {
    /// The hash columns. There are none if the distribution is random.
    pub columns: Vec<String>,
    pub buckets: usize,
    pub is_auto: bool,
}

impl Model {
    pub fn clause(self) -> &'static str {
        ["DUPLICATE KEY", "UNIQUE KEY", "AGGREGATE KEY"][self as usize]
    }

    pub fn label(self) -> &'static str {
        ["DUP_KEYS", "UNIQUE_KEYS", "AGG_KEYS"][self as usize]
    }
}

impl Layout {
    /// Returns the schema hash. Any number would do that changes with the id.
    pub fn hash(&self) -> i64 {
        self.id * 7919 % i64::from(i32::MAX)
    }

    pub fn keys(&self) -> Vec<String> {
        self.columns.iter().filter(|column| column.is_key).map(|key| key.name.clone()).collect()
    }
}

/// How many leading columns Doris makes keys when it is not told: up to three, and none after a
/// VARCHAR.
pub fn natural_keys(columns: &[Column]) -> usize {
    let fit = columns.iter().take(3).take_while(|c| c.kind.objection_to_key("").is_none());
    let last = fit.clone().position(|column| matches!(column.kind, Type::Varchar(_)));
    last.map_or(fit.count(), |last| last + 1)
}

impl Table {
    pub fn columns(&self) -> &[Column] {
        &self.schema.layouts[0].columns
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns().iter().find(|column| column.is_named(name))
    }

    pub fn name_of<'a>(&'a self, layout: &'a Layout) -> &'a str {
        layout.rollup.as_deref().unwrap_or(&self.name)
    }

    pub fn partition_columns(&self) -> &[String] {
        self.partitioning.as_ref().map_or(&[], |partitioning| &partitioning.columns)
    }

    pub fn set_state(&mut self, state: &'static str) {
        (self.state, self.journalled_state) = (state, state);
    }

    pub fn require_normal(&self) -> Outcome {
        let Self { name, state, .. } = self;
        require!(
            *state == NORMAL,
            "Table[{name}]'s state({state}) is not NORMAL. Do not allow doing ALTER ops"
        );
        Ok(())
    }

    pub fn require_no_temporary_partitions(&self) -> Outcome {
        require!(
            self.temporary_partitions.is_empty(),
            "Can not alter table when there are temp partitions in table"
        );
        Ok(())
    }

    pub fn rename(&mut self, name: &str) {
        self.name = name.into();
        if self.partitioning.is_none() {
            self.partitions[0].name = name.into();
        }
    }

    /// The aggregate that value columns have without saying so.
    pub fn implied_aggregate(&self) -> Option<&'static str> {
        match self.model {
            Model::Aggregate => None,
            Model::Unique if !self.merges_on_write() => Some("REPLACE"),
            _ => Some("NONE"),
        }
    }

    pub fn merges_on_write(&self) -> bool {
        self.model == Model::Unique && self.is_on("enable_unique_key_merge_on_write")
    }

    /// Whether every replica is where it should be, and alive.
    pub fn is_stable(&self, site: &Site) -> bool {
        self.partitions.iter().all(|partition| partition.problem(site).is_none())
    }

    /// Checks a new rollup, and lays it out.
    pub fn plan_rollup(&self, name: &str, names: &[String], site: &mut Site) -> Outcome<Layout> {
        let is_taken = self.schema.layouts.iter().any(|layout| self.name_of(layout) == name);
        require!(!is_taken, "Rollup index[{name}] already exists");
        let find = |name: &String| {
            self.column(name).cloned().ok_or(format!("Column[{name}] does not exist in base index"))
        };
        let mut columns = names.iter().map(find).collect::<Outcome<Vec<_>>>()?;
        if self.model == Model::Duplicate {
            require!(
                !self.columns().starts_with(&columns),
                "Rollup contain the columns of the base table in prefix order for duplicate table \
                 is useless."
            );
            let keys = natural_keys(&columns);
            require!(keys > 0, "The first column could not be float, double or complex type");
            for (at, column) in columns.iter_mut().enumerate() {
                column.is_key = at < keys;
                column.aggregate = (at >= keys).then_some("NONE");
            }
        }
        require!(
            columns.is_sorted_by_key(|column| !column.is_key),
            "Invalid column order. value should be after key"
        );
        if self.schema.layouts[0].keys().iter().any(|key| position(&columns, key).is_none()) {
            require!(
                self.model != Model::Unique,
                "Rollup should contains all unique keys in basetable"
            );
            require!(
                !columns.iter().any(Column::replaces),
                "Rollup should contains all keys if there is a REPLACE value"
            );
        }
        Ok(Layout { id: site.next_id(), rollup: Some(name.into()), version: 0, columns })
    }

    /// The columns that a `bloom_filter_columns` property names.
    pub fn bloom_filter(&self, list: &str) -> Outcome<BTreeSet<String>> {
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        let find = |name| match self.column(name) {
            Some(column) => Ok(column.name.clone()),
            None => {
                Err(format!("Bloom filter column does not exist in table. invalid column: {name}"))
            }
        };
        names.map(find).collect()
    }

    /// Gives ids to the tablets of new partitions and layouts.
    pub fn make_tablets(&mut self, site: &mut Site) {
        for partition in &mut self.partitions {
            self.schema.layouts.iter().for_each(|layout| partition.make_tablets(layout.id, site));
        }
    }
}
