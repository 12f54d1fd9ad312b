//! Holds the stand-in's whole state, and advances it as time passes.

use std::collections::BTreeMap;

use jiff::{SignedDuration, civil::DateTime};

use super::{
    Outcome,
    jobs::Job,
    loads::Load,
    partitions::Partition,
    require,
    table::{NORMAL, ROLLUP, SCHEMA_CHANGE, Table},
    users::{self, User},
};

pub const BACKENDS: usize = 3;
/// Ids have 13 digits, as in a new cluster.
const FIRST_ID: i64 = 1_700_000_000_000;
/// How long replicas take to be added or removed, and a table dropped by force to be erased. A real
/// frontend takes about half a minute.
const BACKGROUND_DELAY: SignedDuration = SignedDuration::from_millis(500);

pub struct Cluster {
    pub site: Site,
    pub databases: Vec<Database>,
    pub users: BTreeMap<String, User>,
    /// The process list, by session id.
    pub processes: BTreeMap<u32, Process>,
    pub not_understood: Vec<String>,
    last_session: u32,
}

/// What all databases share.
pub struct Site {
    pub now: DateTime,
    pub is_alive: [bool; BACKENDS],
    pub last_heartbeat: [DateTime; BACKENDS],
    /// Whether missing replicas stay missing.
    pub are_repairs_held: bool,
    /// The number of holds on jobs. While there are any, the backends finish no task.
    pub holds: usize,
    /// Whether ending a parked schema change makes its table NORMAL.
    pub is_fixed: bool,
    last_id: i64,
    last_transaction: i64,
}

pub struct Database {
    pub id: i64,
    pub name: String,
    /// The tables, in the order of their ids.
    pub tables: Vec<Table>,
    /// The id and the statement of each view, by its name.
    pub views: BTreeMap<String, (i64, String)>,
    pub jobs: Vec<Job>,
    pub loads: Vec<Load>,
    pub bin: Vec<Binned>,
}

/// An entry of the recycle bin.
pub struct Binned {
    pub table: Table,
    /// The partition, if only a partition was dropped.
    pub partition: Option<Partition>,
    pub dropped: DateTime,
    pub was_forced: bool,
}

pub struct Process {
    pub user: String,
    pub peer: u16,
    pub since: DateTime,
    pub running: Option<String>,
}

impl Cluster {
    pub fn new(now: DateTime) -> Self {
        let is_alive = [true; BACKENDS];
        let last_id = Site::backend_id(BACKENDS);
        Self {
            site: Site {
                now,
                is_alive,
                last_heartbeat: [now; BACKENDS],
                are_repairs_held: false,
                holds: 0,
                is_fixed: false,
                last_id,
                last_transaction: 0,
            },
            databases: vec![Database::new(0, "information_schema"), Database::new(1, "mysql")],
            users: users::built_in(),
            processes: BTreeMap::new(),
            not_understood: Vec::new(),
            last_session: 0,
        }
    }

    pub fn next_session(&mut self) -> u32 {
        self.last_session += 1;
        self.last_session
    }

    pub fn database(&self, name: &str) -> Outcome<usize> {
        require!(!name.is_empty(), "database name is null or empty");
        let found = self.databases.iter().position(|database| database.name == name);
        found.ok_or(format!("Unknown database '{name}'"))
    }

    pub fn tick(&mut self, now: DateTime) {
        let site = &mut self.site;
        let is_due = |since| now.duration_since(since) >= BACKGROUND_DELAY;
        site.now = now;
        site.live_backends().for_each(|backend| site.last_heartbeat[backend] = now);
        for database in &mut self.databases {
            database.advance_jobs(site);
            database.bin.retain(|entry| !(entry.was_forced && is_due(entry.dropped)));
            let is_free = |table: &&mut Table| ![SCHEMA_CHANGE, ROLLUP].contains(&table.state);
            let partitions =
                database.tables.iter_mut().filter(is_free).flat_map(|t| &mut t.partitions);
            partitions
                .filter(|p| site.holds == 0 && !site.are_repairs_held && is_due(p.changed))
                .for_each(|p| p.repair_replicas(site));
        }
    }

    /// Forgets what was only in the master's memory.
    pub fn restart(&mut self) {
        self.processes.clear();
        for database in &mut self.databases {
            database.tables.iter_mut().for_each(|table| table.state = table.journalled_state);
            for job in &mut database.jobs {
                job.message.get_or_insert_default();
                job.saw_restart = true;
            }
        }
    }
}

impl Site {
    pub fn backend_id(backend: usize) -> i64 {
        FIRST_ID + backend as i64
    }

    pub fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn next_transaction(&mut self) -> i64 {
        self.last_transaction += 1;
        self.last_transaction
    }

    /// Returns the live backends, in the order in which they get replicas and are stopped.
    pub fn live_backends(&self) -> impl Iterator<Item = usize> + use<> {
        let is_alive = self.is_alive;
        (0..BACKENDS).rev().filter(move |backend| is_alive[*backend])
    }

    /// Chooses backends for that many replicas.
    pub fn place(&self, replicas: usize) -> Outcome<Vec<usize>> {
        let live = self.live_backends().count();
        require!(
            replicas <= live,
            "replication num should be less than the number of available backends. replication num \
             is {replicas}, available backend num is {live}"
        );
        Ok(self.live_backends().take(replicas).collect())
    }
}

impl Binned {
    pub fn partition(table: &Table, partition: Partition, site: &Site) -> Self {
        Self {
            table: table.clone(),
            partition: Some(partition),
            dropped: site.now,
            was_forced: false,
        }
    }
}

impl Database {
    pub fn new(id: i64, name: &str) -> Self {
        Self {
            id,
            name: name.into(),
            tables: Vec::new(),
            views: BTreeMap::new(),
            jobs: Vec::new(),
            loads: Vec::new(),
            bin: Vec::new(),
        }
    }

    fn position(&self, name: &str) -> Outcome<usize> {
        let found = self.tables.iter().position(|table| table.name == name);
        found.ok_or(format!("Unknown table '{name}'"))
    }

    pub fn table(&self, name: &str) -> Outcome<&Table> {
        Ok(&self.tables[self.position(name)?])
    }

    pub fn table_mut(&mut self, name: &str) -> Outcome<&mut Table> {
        self.position(name).map(|at| &mut self.tables[at])
    }

    pub fn drop_table(&mut self, name: &str, force: bool, site: &Site) -> Outcome {
        let at = self.position(name).map_err(|unknown| format!("{unknown} in {}", self.name))?;
        if !force {
            require_droppable(name, self.tables[at].state)?;
        }
        let table = self.tables.remove(at);
        self.bin.push(Binned { table, partition: None, dropped: site.now, was_forced: force });
        Ok(())
    }

    pub fn recover(&mut self, name: &str, id: Option<i64>, rename: Option<String>) -> Outcome {
        let new_name = rename.as_deref().unwrap_or(name);
        require!(self.table(new_name).is_err(), "Table '{new_name}' already exists");
        let found = self.bin.iter().rposition(|Binned { table, partition, was_forced, .. }| {
            partition.is_none()
                && !was_forced
                && table.name == name
                && id.is_none_or(|id| id == table.id)
        });
        let id = id.unwrap_or(-1);
        let at =
            found.ok_or(format!("Unknown table '{name}' or table id '{id}' in {}", self.name))?;
        let mut table = self.bin.remove(at).table;
        table.rename(new_name);
        self.tables.push(table);
        self.tables.sort_by_key(|table| table.id);
        Ok(())
    }

    pub fn recover_partition(&mut self, table: &str, name: &str, id: i64) -> Outcome {
        let holder = self.table(table)?;
        require!(
            holder.partition(name).is_none(),
            "partition[{name}] already exist in table[{table}]"
        );
        let found = self.bin.iter().position(|entry| {
            entry.table.id == holder.id
                && entry.partition.as_ref().is_some_and(|it| it.name == name && it.id == id)
        });
        let at = found.ok_or(format!(
            "No partition named '{name}' or partition id '{id}' in table {table}"
        ))?;
        let has_same_layouts = |it: &Partition| {
            holder.partitions.iter().all(|other| other.tablets.keys().eq(it.tablets.keys()))
        };
        require!(
            self.bin[at].partition.as_ref().is_some_and(has_same_layouts),
            "table's index not equal with partition's index."
        );
        let partition = self.bin.remove(at).partition.expect("a partition");
        self.table_mut(table)?.insert_partition(partition);
        Ok(())
    }

    /// Only the first table's state is checked, so a live job can end up under another name.
    pub fn replace(&mut self, name: &str, with: &str, swap: bool, site: &Site) -> Outcome {
        let (old, new) = (self.position(name)?, self.position(with)?);
        self.tables[old].require_normal()?;
        if swap {
            self.tables[old].rename(with);
        } else {
            self.drop_table(name, false, site)?;
        }
        let new = if swap { new } else { self.position(with)? };
        self.tables[new].rename(name);
        Ok(())
    }
}

pub fn require_droppable(name: &str, state: &str) -> Outcome {
    require!(
        state == NORMAL,
        "The table [{name}]'s state is {state}, cannot be dropped. please cancel the operation on \
         olap table firstly. If you want to forcibly drop(cannot be recovered), please use \"DROP \
         table FORCE\"."
    );
    Ok(())
}
