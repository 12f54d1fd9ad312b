//! Runs ALTER TABLE, TRUNCATE TABLE and BUILD INDEX.

use std::mem;

use super::{
    Outcome,
    cluster::{Binned, Database, Site},
    index::Index,
    jobs::{Job, Stage, Work},
    partitions::Partition,
    properties, require,
    schema_change::Plan,
    sql::{Change, Clause, JobList, Properties, Timeout},
    table::{Layout, ROLLUP, SCHEMA_CHANGE, Table},
};

/// An edit works on a copy of the table, so that a refused statement leaves nothing behind.
pub struct Edit<'a> {
    database: &'a Database,
    site: &'a mut Site,
    table: Table,
    jobs: Vec<Job>,
    binned: Vec<Binned>,
}

impl Database {
    pub fn edit(
        &mut self,
        name: &str,
        site: &mut Site,
        change: impl FnOnce(&mut Edit) -> Outcome,
    ) -> Outcome {
        let table = self.table(name)?.clone();
        table.require_normal()?;
        let mut edit = Edit { database: self, site, table, jobs: Vec::new(), binned: Vec::new() };
        change(&mut edit)?;
        let Edit { mut table, jobs, binned, .. } = edit;
        table.make_tablets(site);
        *self.table_mut(name)? = table;
        self.jobs.extend(jobs);
        self.bin.extend(binned);
        Ok(())
    }
}

/// Doris's name for the kind of clause, and whether a statement may have several of it.
fn operation(clause: &Clause) -> (&'static str, bool) {
    match clause {
        Clause::Schema(_) => ("SCHEMA_CHANGE", true),
        Clause::CommentColumn(..) => ("MODIFY_COLUMN_COMMENT", true),
        Clause::AddRollup(..) => ("ADD_ROLLUP", true),
        Clause::DropRollup(_) => ("DROP_ROLLUP", true),
        Clause::Comment(_) => ("MODIFY_TABLE_COMMENT", false),
        Clause::Set(_) => ("MODIFY_TABLE_PROPERTY", false),
        Clause::AddPartition { .. } | Clause::AddTemporaryPartition(..) => ("ADD_PARTITION", false),
        Clause::DropPartition { .. } | Clause::DropTemporaryPartition(_) => {
            ("DROP_PARTITION", false)
        }
        Clause::ModifyPartitions(..) => ("MODIFY_PARTITION", false),
        Clause::Distribute(_) => ("MODIFY_DISTRIBUTION", false),
        _ => ("RENAME", false),
    }
}

impl Edit<'_> {
    pub fn alter(&mut self, clauses: Vec<Clause>, timeout: Timeout) -> Outcome {
        let (first, repeats) = operation(&clauses[0]);
        for (other, _) in clauses[1..].iter().map(operation) {
            require!(
                repeats && other == first,
                "Alter operation {other} conflicts with operation {first}"
            );
        }
        let mut changes = Vec::new();
        for clause in clauses {
            match clause {
                Clause::Schema(change) => changes.push(change),
                other => self.apply(other, timeout)?,
            }
        }
        if changes.is_empty() { Ok(()) } else { self.change_schema(changes, timeout) }
    }

    fn apply(&mut self, clause: Clause, timeout: Timeout) -> Outcome {
        let Self { table, site, .. } = self;
        let rollup = |table: &Table, name: &str| {
            table.schema.layouts.iter().position(|layout| table.name_of(layout) == name)
        };
        match clause {
            Clause::Schema(change) => self.change_schema(vec![change], timeout)?,
            Clause::Comment(comment) => table.comment = comment,
            Clause::CommentColumn(name, comment) => {
                require!(table.column(&name).is_some(), "Unknown column: {name}");
                let columns =
                    table.schema.layouts.iter_mut().flat_map(|layout| &mut layout.columns);
                columns.filter(|c| c.is_named(&name)).for_each(|c| c.comment.clone_from(&comment));
            }
            Clause::Rename(name) => {
                require!(name != table.name, "Same table name");
                require!(self.database.table(&name).is_err(), "Table name[{name}] is already used");
                table.rename(&name);
            }
            Clause::RenameColumn(old, new) => table.rename_column(&old, &new)?,
            Clause::RenamePartition(old, new) => {
                let at =
                    table.partition(&old).ok_or(format!("Partition[{old}] does not exists"))?;
                require!(table.partition(&new).is_none(), "Partition name[{new}] is already used");
                table.partitions[at].name = new;
            }
            Clause::RenameRollup(old, new) => {
                let at = rollup(table, &old).filter(|at| *at > 0);
                let at = at.ok_or(format!("Rollup index[{old}] does not exists"))?;
                require!(rollup(table, &new).is_none(), "Rollup name[{new}] is already used");
                table.schema.layouts[at].rollup = Some(new);
            }
            Clause::Set(properties) => table.set(&self.database.name, &properties, site)?,
            Clause::AddPartition { name, bounds, buckets, if_absent } => {
                table.require_manual_partitions()?;
                if !if_absent || table.partition(&name).is_none() {
                    let shape = (buckets.unwrap_or(table.distribution.buckets), table.replication);
                    table.add_partition(&name, &bounds, shape, site)?;
                }
            }
            Clause::DropPartition { name, if_present, force } => {
                table.require_manual_partitions()?;
                let found = table.partition(&name);
                require!(found.is_some() || if_present, "Error in list of partitions to {name}");
                if let Some(partition) = found.map(|at| table.partitions.remove(at)) {
                    self.discard(partition, force);
                }
            }
            Clause::AddTemporaryPartition(name, bounds) => {
                // A temporary partition's range is checked only against the other temporary ones.
                let partitions = mem::take(&mut table.temporary_partitions);
                let mut apart = Table { partitions, ..table.clone() };
                let shape = (table.distribution.buckets, table.replication);
                apart.add_partition(&name, &bounds, shape, site)?;
                table.temporary_partitions = apart.partitions;
            }
            Clause::DropTemporaryPartition(name) => {
                let at = table.temporary_partitions.iter().position(|it| it.name == name);
                let at = at.ok_or(format!("Error in list of partitions to {name}"))?;
                table.temporary_partitions.remove(at);
            }
            Clause::ModifyPartitions(names, properties) => self.replicate(names, &properties)?,
            Clause::Distribute(new) => table.distribute(&new)?,
            Clause::AddRollup(name, columns) => {
                table.require_no_temporary_partitions()?;
                let work = Work::Rollup(table.plan_rollup(&name, &columns, site)?);
                self.jobs.push(Job::new(table, work, timeout, site));
                table.set_state(ROLLUP);
            }
            Clause::DropRollup(name) => {
                let at = rollup(table, &name).ok_or(format!(
                    "errCode = 7, detailMessage = Materialized view [{name}] does not exist in \
                     table [{}]",
                    table.name
                ))?;
                require!(
                    at > 0,
                    "Cannot drop base index by using DROP ROLLUP or DROP MATERIALIZED VIEW."
                );
                table.schema.layouts.remove(at);
            }
        }
        Ok(())
    }

    fn change_schema(&mut self, changes: Vec<Change>, timeout: Timeout) -> Outcome {
        self.table.require_no_temporary_partitions()?;
        let may_be_idle = changes.iter().all(|change| matches!(change, Change::DropIndex { .. }));
        let mut plan = Plan::new(&self.table);
        changes.into_iter().try_for_each(|change| plan.apply(change))?;
        let Plan { schema, is_heavy, .. } = plan;
        let old = self.table.schema.clone();
        if schema == old {
            require!(may_be_idle, "Nothing is changed. please check your alter stmt.");
            return Ok(());
        }
        // A light change gives every layout a new version. A heavy one rewrites those it touches.
        let pairs = old.layouts.iter().zip(&schema.layouts);
        let touched = pairs.filter(|(old, new)| !is_heavy || old != new || old.rollup.is_none());
        let successor = |(old, new): (&Layout, &Layout)| {
            let id = if is_heavy { self.site.next_id() } else { old.id };
            (old.id, Layout { id, version: old.version + 1, ..new.clone() })
        };
        let work = Work::Schema(touched.map(successor).collect(), schema.clone());
        let timeout = if is_heavy { timeout } else { Some(1) };
        let mut job = Job::new(&self.table, work, timeout, self.site);
        if is_heavy {
            self.table.set_state(SCHEMA_CHANGE);
        } else {
            job.work.install(&mut self.table, self.site);
            job.end(Stage::Finished, Some(""), self.site);
        }
        self.jobs.push(job);
        for index in old.indexes.iter().filter(|_| may_be_idle && !is_heavy) {
            if !schema.indexes.contains(index) {
                self.start_index_jobs("DROP", index)?;
            }
        }
        Ok(())
    }

    pub fn build_index(&mut self, name: &str) -> Outcome {
        let index = self.table.schema.indexes.iter().find(|i| i.name.eq_ignore_ascii_case(name));
        let missing = format!("Index[{name}] is not exist in table[{}]", self.table.name);
        let index = index.ok_or(missing)?.clone();
        require!(!index.is_ngram, "NGRAM_BF index is not needed to build.");
        self.start_index_jobs("ADD", &index)
    }

    /// Starts one index job for each partition. These jobs leave the table's state alone.
    fn start_index_jobs(&mut self, verb: &str, index: &Index) -> Outcome {
        let text = format!("[{verb} {}], ", index.definition());
        for Partition { name, buckets, backends, .. } in self.table.partitions.iter().rev() {
            let is_twin = |job: &Job| {
                matches!(&job.work, Work::Index { partition, change }
                    if partition == name && *change == text)
            };
            require!(
                !self.database.live_jobs(self.table.id, JobList::Index).any(is_twin),
                "partition {name} has been built specified index. please check your build stmt."
            );
            let work = Work::Index { partition: name.clone(), change: text.clone() };
            let mut job = Job::new(&self.table, work, None, self.site);
            job.tasks = buckets * backends.len();
            job.begin(self.site);
            self.jobs.push(job);
        }
        Ok(())
    }

    pub fn truncate(&mut self, names: Option<Vec<String>>, force: bool) -> Outcome {
        let places = self.table.choose(names, |name| format!("Partition {name} does not exist"))?;
        // FORCE leaves empty partitions alone, and here all are empty.
        for at in places.into_iter().filter(|_| !force) {
            let old = &mut self.table.partitions[at];
            let id = self.site.next_id();
            let backends = self.site.place(old.replication)?;
            let new = Partition { id, backends, tablets: [].into(), ..old.clone() };
            let old = mem::replace(old, new);
            self.discard(old, false);
        }
        self.table.version = 1;
        Ok(())
    }

    fn discard(&mut self, partition: Partition, force: bool) {
        self.table.version += 1;
        self.binned.extend((!force).then(|| Binned::partition(&self.table, partition, self.site)));
    }

    fn replicate(&mut self, names: Option<Vec<String>>, properties: &Properties) -> Outcome {
        let places =
            self.table.choose(names, |name| format!("Partition[{name}] does not exist"))?;
        for (key, value) in properties {
            let count = properties::replication(key, value);
            let count = count.ok_or(format!("Unknown properties: {{{key}={value}}}"))??;
            require!(
                self.site.place(count).is_ok(),
                "Failed to find enough host with tag({{\"location\" : \"default\"}}) in all \
                 backends. need: {count}"
            );
            for at in &places {
                let partition = &mut self.table.partitions[*at];
                partition.replication = count;
                partition.changed = self.site.now;
            }
        }
        Ok(())
    }
}
