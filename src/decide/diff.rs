//! Compares a live table with what its Table names. Whatever the Table does not name is drift.

use std::collections::{HashMap, HashSet};

use crate::model::{Column, Declaration, Definition, Dialect, Partition, text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diff {
    /// Where the table contradicts the spec.
    pub differences: Vec<String>,
    /// Where it only goes beyond the spec.
    pub drift: Vec<String>,
    pub partitions_to_create: Vec<String>,
    pub partitions_to_drop: Vec<Partition>,
}

pub fn compare(
    declared: &Declaration,
    live: &Definition,
    partitions: &[Partition],
    dialect: &dyn Dialect,
) -> Diff {
    let mut diff = Diff::default();
    diff.layout(&declared.definition, live);
    diff.columns(declared, live);
    diff.properties(declared, live, dialect);
    diff.partitions(declared, partitions, dialect.manages_partitions(live));
    diff
}

impl Diff {
    fn layout(&mut self, declared: &Definition, live: &Definition) {
        // Columns without a key declare a table without one. A bucket key has a default.
        let is_complete = !declared.columns.is_empty();
        for (name, wanted, actual, empty_counts) in [
            ("primary key", &declared.primary_key, &live.primary_key, is_complete),
            ("partition key", &declared.partition_key, &live.partition_key, is_complete),
            ("bucket key", &declared.bucket_key, &live.bucket_key, false),
        ] {
            if wanted != actual && (empty_counts || !wanted.is_empty()) {
                self.differences.push(format!("the {name} is {actual:?}, not {wanted:?}"));
            }
        }
        for (name, wanted, actual) in [
            ("bucket count", declared.buckets, live.buckets),
            ("replica count", declared.replicas, live.replicas),
        ] {
            if let Some(wanted) = wanted.filter(|wanted| Some(*wanted) != actual) {
                let actual = actual.map_or("unknown".into(), |count| count.to_string());
                self.differences.push(format!("the {name} is {actual}, not {wanted}"));
            }
        }
        if comment_differs(declared.comment.as_deref(), live.comment.as_deref()) {
            self.differences.push("the comment differs".into());
        }
    }

    fn columns(&mut self, declared: &Declaration, live: &Definition) {
        let mut unnamed: HashMap<&String, &Column> =
            live.columns.iter().map(|c| (&c.name, c)).collect();
        for wanted in &declared.definition.columns {
            match unnamed.remove(&wanted.name) {
                Some(actual) => self.column(wanted, actual),
                None => self.differences.push(format!("column {:?} is missing", wanted.name)),
            }
        }
        for name in &declared.absent_columns {
            if unnamed.remove(name).is_some() {
                self.differences.push(format!("column {name:?} still exists"));
            }
        }
        if !declared.definition.columns.is_empty() {
            let extra = live.columns.iter().filter(|column| unnamed.contains_key(&column.name));
            self.drift
                .extend(extra.map(|column| format!("column {:?} is not in the spec", column.name)));
        }
    }

    fn column(&mut self, wanted: &Column, actual: &Column) {
        let name = &wanted.name;
        if actual.data_type != wanted.data_type {
            // Pipelines widen columns by themselves, and narrowing one back would lose data.
            let is_wider = actual.data_type.holds(&wanted.data_type);
            let findings = if is_wider { &mut self.drift } else { &mut self.differences };
            findings
                .push(format!("column {name:?} is {}, not {}", actual.data_type, wanted.data_type));
        }
        for (what, differs) in [
            ("comment", comment_differs(wanted.comment.as_deref(), actual.comment.as_deref())),
            ("aggregate", wanted.aggregate != actual.aggregate),
            ("autoIncrement", wanted.auto_increment != actual.auto_increment),
        ] {
            if differs {
                self.differences.push(format!("column {name:?} differs in its {what}"));
            }
        }
    }

    /// Values are never quoted, since people keep credentials in properties.
    fn properties(&mut self, declared: &Declaration, live: &Definition, dialect: &dyn Dialect) {
        let wanted = &declared.definition.properties;
        for (key, value) in wanted {
            match live.properties.get(key) {
                Some(actual) if dialect.same_value(key, actual, value) => {}
                Some(_) => self.differences.push(format!("property {key:?} has another value")),
                None => self.differences.push(format!("property {key:?} is not set")),
            }
        }
        for key in live.properties.keys().filter(|key| !wanted.contains_key(*key)) {
            if declared.absent_properties.contains(key) {
                self.differences.push(format!("property {key:?} is still set"));
            } else if !dialect.is_implicit(key) {
                self.drift.push(format!("property {key:?} is not in the spec"));
            }
        }
    }

    fn partitions(&mut self, declared: &Declaration, live: &[Partition], automatic: bool) {
        let exists: HashSet<&String> = live.iter().map(|partition| &partition.name).collect();
        let wanted: HashSet<&String> = declared.partitions.iter().collect();
        let unwanted: HashSet<&String> = declared.absent_partitions.iter().collect();
        let missing = declared.partitions.iter().filter(|name| !exists.contains(name));
        self.partitions_to_create = missing.cloned().collect();
        let (surplus, unnamed): (Vec<&Partition>, Vec<&Partition>) = live
            .iter()
            .filter(|partition| !wanted.contains(&partition.name))
            .partition(|partition| unwanted.contains(&partition.name));
        self.partitions_to_drop = surplus.into_iter().cloned().collect();
        if !automatic && !wanted.is_empty() && !unnamed.is_empty() {
            let names = text::named("partition", unnamed.iter().map(|partition| &partition.name));
            self.drift.push(format!("the spec does not name {names}"));
        }
    }
}

fn comment_differs(declared: Option<&str>, live: Option<&str>) -> bool {
    declared.is_some_and(|declared| declared != live.unwrap_or_default())
}
