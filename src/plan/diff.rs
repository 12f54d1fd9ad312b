//! Compares a live table with its spec, and lists the changes that make it match, in an order in
//! which they can run. Whatever the spec does not name is reported as drift, and is left alone.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
};

use jiff::Timestamp;

use super::{apply, order, order::Placer};
use crate::{
    api::Management,
    guard::Guard,
    schema::{
        Change, Column, Declaration, Definition, Dialect, Feature, Invalid, KeyModel, LiveTable,
        Part, PartitionDefinition, Past, Rename, generated,
    },
    status::text,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diff {
    pub changes: Vec<Change>,
    /// These are the differences that no change could remove.
    pub impossible: Vec<String>,
    /// These are the differences that are only reported, and that a person should look at.
    pub drift: Vec<String>,
    /// This is the drift in the order of the columns, if there is any.
    pub other_order: Option<String>,
    /// These are the partitions and labels that the spec does not name. Writers add those in the
    /// course of their work, so they are no drift.
    pub extras: Vec<String>,
    /// These are the columns and partitions that the table once had and the spec still names. They
    /// are not added again, because empty ones would hide the loss.
    pub vanished: Vec<Part>,
    /// This says why the changes would fail, or would leave a table that clients cannot use.
    pub invalid: Option<Invalid>,
}

pub fn compare(
    declared: &Declaration,
    live: &Definition,
    past: &Past,
    dialect: &dyn Dialect,
) -> Diff {
    let spec = past.with_withdrawn(declared.clone());
    let declared = &dialect.align(spec.clone(), live);
    let mut planner =
        Planner { declared, live: live.clone(), past, dialect, diff: Diff::default() };
    planner.rename_columns();
    planner.check_layout();
    planner.drop_indexes_and_rollups();
    planner.columns();
    planner.properties();
    planner.drop_columns();
    planner.order_columns();
    planner.settings();
    // A partition that is dropped before a rewrite could not be recovered.
    planner.add_indexes_and_rollups();
    planner.partitions();
    dialect.reorder(&mut planner.diff.changes, live);
    planner.rename_table();
    let mut diff = planner.diff;
    if !diff.changes.is_empty() {
        diff.invalid = dialect.vet(&spec, live).err();
    } else if !spec.computed_columns.is_empty() {
        diff.other_order = order::difference_with_computed(&spec, live, dialect);
    }
    diff.drift.extend(diff.other_order.clone());
    diff
}

/// Compares a table with its Table's spec, once `past` has been brought up to date with both.
pub fn remember_and_compare(
    (declared, management): (&Declaration, Management),
    live: &LiveTable,
    past: &mut Past,
    dialect: &dyn Dialect,
    now: Timestamp,
) -> Diff {
    past.record(declared, &live.definition, dialect);
    if management == Management::Observe {
        past.computed.clear();
        past.watermark = false;
    } else {
        past.record_expressions(declared, live, dialect);
    }
    past.record_generated(&declared.definition, live);
    let current = without_expired(declared, &live.definition, past, dialect, now);
    let mut diff = compare(&current, &live.definition, past, dialect);
    diff.drift.extend(never_made(&declared.definition, &current.definition, past));
    let can_reorder = dialect.refusal(Feature::Reordering).is_none();
    let has_same_order = !declared.definition.columns.is_empty() && diff.other_order.is_none();
    past.ordered = can_reorder && management != Management::Observe && has_same_order;
    diff
}

/// Returns the declaration without what has run out by `now`. A partition that the table had until
/// its retention expired it is remembered in `past`, since a longer retention does not bring it back.
pub fn without_expired(
    declared: &Declaration,
    live: &Definition,
    past: &mut Past,
    dialect: &dyn Dialect,
    now: Timestamp,
) -> Declaration {
    let present: HashSet<&String> = live.partitions.iter().map(|it| &it.name).collect();
    let part = |partition: &PartitionDefinition| Part::Partition(partition.name.clone());
    let edited = LazyCell::new(|| {
        let mut edited = live.clone();
        edited.properties.extend(declared.definition.properties.clone());
        edited
    });
    let has_expired = |it: &mut PartitionDefinition| {
        let exists = present.contains(&it.name);
        dialect.allow_for_time(it, exists, now);
        let keeper = || if past.seen.has(&part(it)) { live } else { &*edited };
        !exists && (past.expired.has(&part(it)) || dialect.has_expired(it, keeper(), now))
    };
    let mut current = declared.clone();
    let expired = current.definition.partitions.extract_if(.., has_expired).map(|it| part(&it));
    past.expired = expired.filter(|it| past.seen.has(it) || past.expired.has(it)).collect();
    past.seen = past.seen.without(&past.expired);
    current
}

/// Describes the declared partitions that the table has never had, and is not going to get.
fn never_made(declared: &Definition, current: &Definition, past: &Past) -> Option<String> {
    let wanted: HashSet<&String> = current.partitions.iter().map(|it| &it.name).collect();
    let names = declared.partitions.iter().map(|it| &it.name).filter(|it| !wanted.contains(it));
    let names =
        Vec::from_iter(names.filter(|it| !past.expired.has(&Part::Partition((*it).clone()))));
    (!names.is_empty()).then(|| {
        format!("the table's retention is too short for {}", text::named("partition", names))
    })
}

struct Planner<'a> {
    declared: &'a Declaration,
    /// This is the live table, updated with those planned changes that later stages depend on.
    live: Definition,
    past: &'a Past,
    dialect: &'a dyn Dialect,
    diff: Diff,
}

impl Planner<'_> {
    fn plan(&mut self, change: Change) {
        self.diff.changes.push(change);
    }

    /// Plans the change and applies it to `self.live`, so that later stages see its result.
    fn plan_and_assume(&mut self, change: Change) {
        match apply::apply(&mut self.live, &change, self.dialect) {
            Ok(_) => self.plan(change),
            Err(why) => self.diff.impossible.push(why),
        }
    }

    fn is_named(&self, column: &String) -> bool {
        self.declared.definition.column(column).is_some()
            || self.declared.absent.columns.contains(column)
    }

    /// Plans the renames that the spec asks for with `previousName`, and those that revert an
    /// earlier rename.
    fn rename_columns(&mut self) {
        for Column { name, data_type, .. } in &self.declared.definition.columns {
            if self.live.column(name).is_some() {
                continue;
            }
            let previous = self.declared.renames.iter().filter(|rename| rename.to == *name);
            // A revert gives a column the type that it had, so any other type asks for a new column.
            let fits = |other: &&String| {
                self.live.column(other).is_some_and(|it| it.data_type.kind.holds(&data_type.kind))
            };
            let reverted = self.past.later_names(name).into_iter().filter(fits);
            let previous = Vec::from_iter(previous.map(|rename| &rename.from));
            // A second rename may have been asked for before the first was made.
            let is_unmade = |rename: &&Rename| {
                previous.contains(&&rename.to)
                    && !self.past.seen.has(&Part::Column(rename.to.clone()))
            };
            let earlier = self.past.renames.iter().filter(is_unmade).map(|rename| &rename.from);
            let mut others = previous.iter().copied().chain(earlier).chain(reverted);
            let is_free =
                |other: &&String| self.live.column(other).is_some() && !self.is_named(other);
            if let Some(from) = others.find(is_free).cloned() {
                self.plan_and_assume(Change::RenameColumn(Rename { from, to: name.clone() }));
            }
        }
    }

    /// Reports the differences in keys and partitioning that no change can remove.
    fn check_layout(&mut self) {
        let wanted = &self.declared.definition;
        let live = &self.live;
        let mut wanted_key = wanted.key.clone();
        let mut live_key = live.key.clone();
        // A spec with columns describes the whole layout. If it has no key, it declares a table
        // that keeps every row.
        let is_complete = !wanted.columns.is_empty();
        if is_complete && self.dialect.refusal(Feature::GrowingKey).is_none() {
            wanted_key.retain(|name| live.column(name).is_some());
            live_key.retain(|name| wanted.column(name).is_some());
        }
        let mut impossible = Vec::new();
        if wanted.model != live.model && (is_complete || !wanted.key.is_empty()) {
            let actual = describe(live.model);
            let wanted = describe(wanted.model);
            impossible.push(format!("it has {actual}, and the spec has {wanted}"));
        }
        for (name, wanted, actual, is_named) in [
            ("key", &wanted_key, &live_key, !wanted.key.is_empty() && wanted.model == live.model),
            (
                "partition key",
                &wanted.partition_key,
                &live.partition_key,
                is_complete || wanted.is_partitioned(),
            ),
            ("bucket key", &wanted.bucket_key, &live.bucket_key, !wanted.bucket_key.is_empty()),
            ("cluster key", &wanted.cluster_key, &live.cluster_key, !wanted.cluster_key.is_empty()),
        ] {
            if is_named && wanted != actual {
                impossible.push(format!("the {name} is {actual:?}, not {wanted:?}"));
            }
        }
        if wanted.is_random && !live.bucket_key.is_empty() {
            impossible.push(format!("its buckets are not random, but go by {:?}", live.bucket_key));
        }
        let scheme = &wanted.partition_scheme;
        let actual = &live.partition_scheme;
        let has_other_kind = scheme.has_ranges.zip(actual.has_ranges).is_some_and(|(a, b)| a != b);
        if has_other_kind || (scheme.on_write && (!actual.on_write || scheme.unit != actual.unit)) {
            impossible.push("it is partitioned in another way".into());
        }
        self.diff.impossible.extend(impossible);
    }

    /// Indexes and rollups hold no data of their own, so one that differs from the spec is dropped
    /// here and added again later.
    fn drop_indexes_and_rollups(&mut self) {
        let Declaration { definition: wanted, absent, .. } = self.declared;
        for live in self.live.rollups.clone() {
            let name = live.name.clone();
            match wanted.rollup(&name) {
                Some(rollup) if rollup.describes(&live) => {}
                None if !absent.rollups.contains(&name) => self.undeclared("rollup", &name),
                _ => self.plan_and_assume(Change::DropRollup(name)),
            }
        }
        for live in self.live.indexes.clone() {
            let name = live.name.clone();
            match wanted.index(&name) {
                Some(index) if !index.describes(&live) => {
                    self.plan_and_assume(Change::DropIndex(name))
                }
                Some(index) if comment_differs(&index.comment, &live.comment) => {
                    self.diff.drift.push(format!("index {name:?} has another comment"));
                }
                Some(_) => {}
                None if absent.indexes.contains(&name) => {
                    self.plan_and_assume(Change::DropIndex(name))
                }
                // An index goes with its column.
                None if live.columns.iter().any(|it| absent.columns.contains(it)) => {}
                None => self.undeclared("index", &name),
            }
        }
    }

    fn add_indexes_and_rollups(&mut self) {
        let wanted = &self.declared.definition;
        let live = &self.live;
        let indexes = wanted.indexes.iter().filter(|index| live.index(&index.name).is_none());
        let rollups = wanted.rollups.iter().filter(|rollup| live.rollup(&rollup.name).is_none());
        let changes = &mut self.diff.changes;
        changes.extend(indexes.cloned().map(Change::AddIndex));
        changes.extend(rollups.cloned().map(Change::AddRollup));
    }

    fn rename_table(&mut self) {
        let name = &self.declared.definition.name;
        if *name != self.live.name {
            self.plan(Change::Rename(name.clone()));
        }
    }

    fn columns(&mut self) {
        let wanted = &self.declared.definition;
        let live = self.live.columns.clone();
        let mut unnamed: HashMap<&String, &Column> = live.iter().map(|c| (&c.name, c)).collect();
        let mut placer = Placer::new(wanted, &self.live, self.dialect);
        for (index, column) in order::of(wanted, self.dialect).into_iter().enumerate() {
            match unnamed.remove(&column.name) {
                Some(actual) => self.column(column, actual),
                None => self.add_column(column, placer.place(index)),
            }
        }
        for Column { name, .. } in live.iter().filter(|column| unnamed.contains_key(&column.name)) {
            if !wanted.columns.is_empty() && !self.declared.absent.columns.contains(name) {
                self.undeclared("column", name);
            }
        }
    }

    fn add_column(&mut self, column: &Column, place: Result<Option<String>, String>) {
        let previous = self.declared.renames.iter().filter(|rename| rename.to == column.name);
        let previous = previous.map(|rename| &rename.from);
        let other_names = previous.chain(self.past.later_names(&column.name));
        let missing = other_names.filter(|name| self.live.column(name).is_none());
        let mut lost = missing.map(|name| Part::Column(name.clone()));
        if let Some(part) = lost.find(|part| self.past.seen.has(part)) {
            self.diff.vanished.push(part);
            return;
        }
        let is_key = self.declared.definition.key.contains(&column.name);
        match place {
            Ok(after) => self.plan(Change::AddColumn { column: column.clone(), is_key, after }),
            Err(why) => self.diff.impossible.push(format!("column {:?} {why}", column.name)),
        }
    }

    fn column(&mut self, wanted: &Column, actual: &Column) {
        let name = &wanted.name;
        let mut target = wanted.clone();
        let kind = &wanted.data_type.kind;
        let live_kind = &actual.data_type.kind;
        // Pipelines widen columns by themselves, and narrowing one back would lose data.
        if kind != live_kind
            && live_kind.holds(kind)
            && !self.past.is_new_type(name, kind, self.dialect)
        {
            let actual = self.dialect.spell(live_kind);
            let wanted = self.dialect.spell(kind);
            self.diff
                .drift
                .push(format!("column {name:?} is {actual}, which is wider than {wanted}"));
            target.data_type.kind = live_kind.clone();
        }
        if actual.data_type.nullable && !wanted.data_type.nullable {
            self.diff.drift.push(format!("column {name:?} is nullable"));
            target.data_type.nullable = true;
        }
        if let Some(expression) = target.generated_as.take() {
            self.generated_column(&expression, actual);
        }
        if target.over(actual) != *actual {
            self.plan(Change::ModifyColumn(target));
        }
    }

    /// The engine rewords an expression, so an edit of one is told by what the spec said before.
    fn generated_column(&mut self, wanted: &str, Column { name, generated_as, .. }: &Column) {
        let Some(actual) = generated_as else {
            return self.diff.impossible.push(format!("column {name:?} is not generated"));
        };
        let difference = format!("column {name:?} is generated as {actual}");
        match self.past.generated.get(name) {
            _ if generated::is_same(wanted, actual) => {}
            Some(first) if !generated::is_same(wanted, first) => {
                self.diff.impossible.push(difference)
            }
            None if !generated::resembles(wanted, actual) => self.diff.drift.push(difference),
            _ => {}
        }
    }

    /// A table that has never had the spec's order keeps its own, since its writers may rely on it.
    fn order_columns(&mut self) {
        let difference = order::difference(self.declared, &self.live, self.dialect);
        if difference.is_none() || !self.past.ordered {
            let can_reorder = self.dialect.refusal(Feature::Reordering).is_none();
            let cure =
                if can_reorder { " (an AlterJob with orderColumns changes that)" } else { "" };
            self.diff.other_order = difference.map(|difference| difference + cure);
            return;
        }
        let mut table = self.live.clone();
        let moves_others =
            |it: &&Change| matches!(it, Change::AddColumn { .. } | Change::DropColumn(_));
        for change in self.diff.changes.iter().filter(moves_others) {
            // A change that cannot be made is reported when the steps are planned.
            apply::apply(&mut table, change, self.dialect).ok();
        }
        let names = order::corrected(&self.declared.definition, &table, self.dialect);
        self.plan(Change::OrderColumns(names));
    }

    fn drop_columns(&mut self) {
        let present =
            self.declared.absent.columns.iter().filter(|name| self.live.column(name).is_some());
        // A generated column goes before those that it is worked out from.
        let mut present = Vec::from_iter(present.cloned());
        present
            .sort_by_key(|name| self.live.column(name).is_some_and(|it| it.generated_as.is_none()));
        self.diff.changes.extend(present.into_iter().map(Change::DropColumn));
    }

    /// The drift names properties but never their values, since people keep credentials in
    /// properties.
    fn properties(&mut self) {
        let dialect = self.dialect;
        let Declaration { definition: wanted, absent, .. } = self.declared;
        let mut set = wanted.properties.clone();
        // A retention that has left the spec is turned off, or the engine would go on dropping old
        // partitions.
        for (key, never) in dialect.endless_retention() {
            let key = key.to_string();
            if self.past.retention.contains(&key) && !absent.properties.contains(&key) {
                set.entry(key).or_insert(never.to_string());
            }
        }
        set.retain(|key, value| !dialect.has_property(&self.live, key, value));
        set.retain(|key, _| {
            let why = dialect.why_unreported(key, &self.live);
            self.diff
                .drift
                .extend(why.map(|why| format!("property {key:?} has no effect, since {why}")));
            why.is_none()
        });
        let mut unset = absent.properties.clone();
        unset.retain(|key| !dialect.lacks_property(&self.live, key));
        for key in self.live.properties.clone().keys() {
            let is_named = wanted.properties.contains_key(key)
                || set.contains_key(key)
                || absent.properties.contains(key);
            if is_named || dialect.is_implicit(key) || dialect.lacks_property(&self.live, key) {
                continue;
            } else if dialect.is_label(key) {
                self.diff.extras.push(format!("property {key:?} is not in the spec"));
            } else {
                self.undeclared("property", key);
            }
        }
        if !set.is_empty() || !unset.is_empty() {
            self.plan(Change::Properties { set, unset });
        }
    }

    fn settings(&mut self) {
        let wanted = &self.declared.definition;
        let live = &self.live;
        let comment = if comment_differs(&wanted.comment, &live.comment) {
            wanted.comment.clone()
        } else {
            None
        };
        let buckets = wanted.buckets.filter(|buckets| Some(*buckets) != live.buckets);
        let replicas = wanted.replicas.filter(|replicas| Some(*replicas) != live.replicas);
        self.diff.changes.extend(comment.map(Change::SetComment));
        self.diff.changes.extend(buckets.map(Change::SetBuckets));
        self.diff.changes.extend(replicas.map(Change::SetReplicas));
        let mut staying = live.clone();
        staying.partitions.retain(|it| !self.declared.absent.partitions.contains(&it.name));
        self.diff.changes.extend(self.dialect.partition_changes(wanted, &staying));
    }

    fn partitions(&mut self) {
        let Declaration { definition: wanted, absent, .. } = self.declared;
        let live = &self.live;
        if !live.is_partitioned() {
            return;
        }
        let unwanted: HashSet<&String> = absent.partitions.iter().collect();
        let mut unnamed: HashMap<&String, _> =
            live.partitions.iter().map(|p| (&p.name, p)).collect();
        let surplus = live.partitions.iter().filter(|partition| unwanted.contains(&partition.name));
        self.diff
            .changes
            .extend(surplus.map(|partition| Change::DropPartition(partition.name.clone())));
        for partition in &wanted.partitions {
            let part = Part::Partition(partition.name.clone());
            match unnamed.remove(&partition.name) {
                None if !Guard::VanishedPartition.allows(!self.past.seen.has(&part)) => {
                    self.diff.vanished.push(part)
                }
                None => self.diff.changes.push(Change::AddPartition(partition.clone())),
                Some(PartitionDefinition { name, buckets: Some(count), .. })
                    if partition.buckets.is_some_and(|wanted| wanted != *count) =>
                {
                    self.diff.impossible.push(format!("partition {name:?} has {count} buckets"))
                }
                Some(actual) if partition.bounds.describe(&actual.bounds) => {}
                Some(_) => self
                    .diff
                    .impossible
                    .push(format!("partition {:?} has other bounds", partition.name)),
            }
        }
        let names = live.partitions.iter().map(|partition| &partition.name);
        let extra: Vec<_> =
            names.filter(|name| unnamed.contains_key(name) && !unwanted.contains(name)).collect();
        if !extra.is_empty()
            && !wanted.partitions.is_empty()
            && !self.dialect.manages_partitions(live)
        {
            self.diff
                .extras
                .push(format!("the spec does not name {}", text::named("partition", extra)));
        }
    }

    fn undeclared(&mut self, kind: &str, name: &str) {
        self.diff.drift.push(format!("{kind} {name:?} is not in the spec"));
    }
}

fn describe(model: KeyModel) -> &'static str {
    match model {
        KeyModel::Duplicate => "no primary or aggregate key",
        KeyModel::Primary => "a primary key",
        KeyModel::Aggregate => "an aggregate key",
    }
}

fn comment_differs(declared: &Option<String>, live: &Option<String>) -> bool {
    declared.as_ref().is_some_and(|declared| declared != live.as_deref().unwrap_or_default())
}

#[cfg(test)]
mod tests;
