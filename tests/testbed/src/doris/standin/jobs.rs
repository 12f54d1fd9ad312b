//! Runs schema changes, rollups and index builds, from their start to their end.

use jiff::civil::DateTime;

use super::{
    Outcome,
    cluster::{Database, Site},
    loads::Load,
    require,
    sql::{JobList, Timeout},
    table::{Layout, NORMAL, ROLLUP, SCHEMA_CHANGE, Schema, Table, WAITING_STABLE},
};

const DEFAULT_TIMEOUT: i64 = 30 * 24 * 3600;
const UNSTABLE: &str = "table is unstable";

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Stage {
    Pending,
    WaitingTxn,
    Running,
    Finished,
    Cancelled,
}

pub struct Job {
    pub id: i64,
    pub table: i64,
    /// The table's name when the job began.
    pub table_name: String,
    pub work: Work,
    pub stage: Stage,
    /// A job that found its table in the wrong state ends with no message, which breaks the job
    /// list.
    pub message: Option<String>,
    pub created: DateTime,
    pub finished: Option<DateTime>,
    pub transaction: i64,
    pub timeout: i64,
    pub tasks: usize,
    pub saw_restart: bool,
}

pub enum Work {
    /// Each new layout with the id of the one that it replaces, and the schema that they are of.
    Schema(Vec<(i64, Layout)>, Schema),
    Rollup(Layout),
    Index {
        partition: String,
        change: String,
    },
}

impl Stage {
    pub fn label(self) -> &'static str {
        ["PENDING", "WAITING_TXN", "RUNNING", "FINISHED", "CANCELLED"][self as usize]
    }
}

impl Job {
    pub fn new(table: &Table, work: Work, timeout: Timeout, site: &mut Site) -> Self {
        let layouts = if let Work::Schema(layouts, _) = &work { layouts.len() } else { 1 };
        let replicas: usize = table.partitions.iter().map(|p| p.buckets * p.backends.len()).sum();
        Self {
            id: site.next_id(),
            table: table.id,
            table_name: table.name.clone(),
            work,
            stage: Stage::Pending,
            message: Some(String::new()),
            created: site.now,
            finished: None,
            transaction: -1,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            tasks: layouts * replicas,
            saw_restart: false,
        }
    }

    pub fn list(&self) -> JobList {
        match self.work {
            Work::Schema(..) => JobList::Column,
            Work::Rollup(_) => JobList::Rollup,
            Work::Index { .. } => JobList::Index,
        }
    }

    pub fn is_live(&self) -> bool {
        self.stage < Stage::Finished
    }

    /// The state in which the job keeps its table. An index build leaves the table alone.
    fn table_state(&self) -> Option<&'static str> {
        [Some(SCHEMA_CHANGE), Some(ROLLUP), None][self.list() as usize]
    }

    pub fn begin(&mut self, site: &mut Site) {
        self.stage = Stage::WaitingTxn;
        self.transaction = site.next_transaction();
    }

    pub fn end(&mut self, stage: Stage, message: Option<&str>, site: &Site) {
        self.stage = stage;
        self.message = message.map(Into::into);
        self.finished = Some(site.now);
    }

    fn cancel(&mut self, message: &str, site: &Site) {
        self.end(Stage::Cancelled, Some(message), site);
    }

    fn step(&mut self, table: &mut Table, site: &mut Site) {
        let own_state = self.table_state();
        match self.stage {
            Stage::Pending if !table.is_stable(site) => {
                table.state = WAITING_STABLE;
                self.message = Some(UNSTABLE.into());
            }
            Stage::Pending => {
                table.state = own_state.unwrap_or(table.state);
                if self.message.replace(String::new()).as_deref() != Some(UNSTABLE) {
                    self.begin(site);
                }
            }
            Stage::WaitingTxn if own_state.is_none() && !table.is_stable(site) => {
                self.message = Some(UNSTABLE.into());
            }
            Stage::WaitingTxn => {
                self.message = Some(String::new());
                self.stage = Stage::Running;
            }
            _ if site.holds > 0 => {}
            _ if self.saw_restart && own_state.is_some() => {
                let what = match self.list() {
                    JobList::Rollup => {
                        "rollup tasks failed on same tablet reach threshold 2, reason="
                    }
                    _ => "schema change tasks failed, error reason: ",
                };
                let why = format!(
                    "errCode = 2, detailMessage = {what}task exec error: Required field \
                     'now_string' was not present! Struct: TQueryGlobals(now_string:null). \
                     backend[{}]",
                    Site::backend_id(2)
                );
                self.cancel(&why, site);
            }
            _ if own_state.is_some_and(|state| state != table.state) => {
                self.end(Stage::Cancelled, None, site);
            }
            _ => {
                self.work.install(table, site);
                self.end(Stage::Finished, Some(""), site);
            }
        }
    }
}

impl Work {
    /// Whatever was done to those layouts since the job began is lost, as in Doris.
    pub fn install(&self, table: &mut Table, site: &mut Site) {
        match self {
            Self::Schema(layouts, schema) => {
                for layout in &mut table.schema.layouts {
                    if let Some((_, new)) = layouts.iter().find(|(old, _)| *old == layout.id) {
                        *layout = new.clone();
                    }
                }
                table.schema.indexes.clone_from(&schema.indexes);
                table.schema.bloom_filter.clone_from(&schema.bloom_filter);
            }
            Self::Rollup(layout) => table.schema.layouts.push(layout.clone()),
            Self::Index { .. } => {}
        }
        table.make_tablets(site);
    }
}

impl Database {
    pub fn advance_jobs(&mut self, site: &mut Site) {
        // A table's rollups go one at a time.
        let mut rolling_up = Vec::new();
        for at in 0..self.jobs.len() {
            let job = &mut self.jobs[at];
            if !job.is_live() {
                continue;
            }
            let is_older =
                |load: &Load| load.table == job.table && load.transaction <= job.transaction;
            match self.tables.iter_mut().find(|table| table.id == job.table) {
                None => {
                    let prefix = "errCode = 2, detailMessage = errCode = 7, detailMessage =";
                    job.cancel(&format!("{prefix} table not found, tableId={}", job.table), site);
                }
                _ if site.now.duration_since(job.created).as_secs() >= job.timeout => {
                    job.cancel("Timeout", site);
                }
                _ if job.list() == JobList::Rollup && rolling_up.contains(&job.table) => {}
                _ if job.stage == Stage::WaitingTxn && self.loads.iter().any(is_older) => {}
                Some(table) => job.step(table, site),
            }
            rolling_up.extend((job.list() == JobList::Rollup).then_some(job.table));
            if !job.is_live() {
                self.release_table(at, site);
            }
        }
    }

    /// Sets a table's state after the job at that place has ended.
    fn release_table(&mut self, at: usize, site: &Site) {
        let id = self.jobs[at].table;
        let list = self.jobs[at].list();
        let is_last = self.live_jobs(id, list).next().is_none();
        let Some(table) = self.tables.iter_mut().find(|table| table.id == id) else { return };
        match (list, table.state) {
            // This is Doris's bug: the journal moves on, and the master's memory does not.
            (JobList::Column, WAITING_STABLE) if !site.is_fixed => table.journalled_state = NORMAL,
            (JobList::Column, SCHEMA_CHANGE | WAITING_STABLE) => table.set_state(NORMAL),
            (JobList::Rollup, _) if is_last => table.set_state(NORMAL),
            _ => {}
        }
    }

    pub fn live_jobs(&self, table: i64, list: JobList) -> impl Iterator<Item = &Job> {
        self.jobs
            .iter()
            .filter(move |job| job.is_live() && job.table == table && job.list() == list)
    }

    pub fn cancel(&mut self, name: &str, list: JobList, ids: &[i64], site: &Site) -> Outcome {
        let table = self.table(name)?;
        let own: Vec<i64> = self.live_jobs(table.id, list).map(|job| job.id).collect();
        let mut named = self.jobs.iter().filter(|job| job.list() == list && ids.contains(&job.id));
        let to_cancel = match list {
            // Doris ignores the ids when it cancels a schema change.
            JobList::Column => {
                require!(
                    [SCHEMA_CHANGE, WAITING_STABLE].contains(&table.state),
                    "Table[{name}] is not under SCHEMA_CHANGE."
                );
                require!(
                    !own.is_empty(),
                    "Table[{name}] is under schema change state but could not find related job"
                );
                &own[..1]
            }
            // Doris needs the ids to cancel a rollup, and they may be those of another table's
            // jobs.
            JobList::Rollup => {
                require!(
                    [ROLLUP, WAITING_STABLE].contains(&table.state),
                    "Table[{name}] is not under ROLLUP. Use 'ALTER TABLE DROP ROLLUP' if you \
                     want to."
                );
                require!(
                    named.any(Job::is_live),
                    "Table[{name}] is not under ROLLUP. Maybe it has old alter job"
                );
                ids
            }
            JobList::Index => {
                let found = if ids.is_empty() { !own.is_empty() } else { named.any(Job::is_live) };
                require!(found, "No job to cancel for Table[{name}]");
                if ids.is_empty() { &own } else { ids }
            }
        };
        for at in 0..self.jobs.len() {
            let job = &mut self.jobs[at];
            if job.is_live() && job.list() == list && to_cancel.contains(&job.id) {
                job.cancel("user cancelled", site);
                self.release_table(at, site);
            }
        }
        Ok(())
    }

    /// The layouts that jobs are filling, under the names that Doris lists them by.
    pub fn unfinished_layouts(&self, table: &Table) -> Vec<Layout> {
        let shadow = |(_, new): &(i64, Layout)| {
            let rollup = Some(format!("__doris_shadow_{}", table.name_of(new)));
            let mut shadow = Layout { rollup, ..new.clone() };
            for column in &mut shadow.columns {
                if table.column(&column.name).is_some_and(|old| old.kind != column.kind) {
                    column.name.insert_str(0, "__doris_shadow_");
                }
            }
            shadow
        };
        let jobs = self.jobs.iter().filter(|job| job.table == table.id);
        let jobs = jobs.filter(|job| job.is_live() && job.stage > Stage::Pending);
        jobs.flat_map(|job| match &job.work {
            Work::Schema(layouts, _) => layouts.iter().map(shadow).collect(),
            Work::Rollup(layout) => vec![layout.clone()],
            Work::Index { .. } => Vec::new(),
        })
        .collect()
    }
}
