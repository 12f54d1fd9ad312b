//! The stand-in with no socket and no thread, for a caller that keeps the time.

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::{cluster::Cluster, sql::JobList, users::ADMINISTRATOR};
use crate::doris::Reply;

/// A frontend that moves only when it is called.
pub struct EmbeddedDoris(Cluster);

/// What is true of a table, whatever a statement would show.
#[derive(Clone, Debug)]
pub struct DorisTable {
    /// The table's id.
    pub id: i64,
    /// The table's comment, with any marker.
    pub comment: String,
    /// The table's state, such as `NORMAL`.
    pub state: &'static str,
    /// The ids of the table's live schema changes and rollups.
    pub live_jobs: Vec<i64>,
    /// The names of the table's columns and rollups.
    pub parts: Vec<String>,
    /// The names of the table's columns alone.
    pub columns: Vec<String>,
    /// The ids of the table's partitions. A truncated partition gets a new id.
    pub partitions: Vec<i64>,
}

impl EmbeddedDoris {
    /// Creates a frontend with three live backends, and no database.
    pub fn new(now: Timestamp) -> Self {
        Self(Cluster::new(civil(now)))
    }

    /// Runs a statement as the administrator. It panics on one that it does not understand.
    pub fn query(&mut self, statement: &str) -> Reply {
        let reply = self.0.query(0, ADMINISTRATOR.0, statement);
        assert_eq!(self.0.not_understood, [""; 0]);
        reply
    }

    /// Advances the clock, and lets each job take one step.
    pub fn tick(&mut self, now: Timestamp) {
        self.0.tick(civil(now));
    }

    /// Restarts the master.
    pub fn restart(&mut self) {
        self.0.restart();
    }

    /// Stops or starts the backend that has a replica of every tablet.
    pub fn set_backend_down(&mut self, is_down: bool) {
        self.0.site.is_alive[2] = !is_down;
    }

    /// Keeps jobs RUNNING, or lets them go.
    pub fn set_jobs_held(&mut self, are_held: bool) {
        self.0.site.holds = are_held.into();
    }

    /// The table of that name in any database.
    pub fn table(&self, name: &str) -> Option<DorisTable> {
        self.0.databases.iter().find_map(|database| {
            let table = database.table(name).ok()?;
            let jobs =
                [JobList::Column, JobList::Rollup].map(|it| database.live_jobs(table.id, it));
            let live_jobs = jobs.into_iter().flatten().map(|job| job.id).collect();
            let layouts = &table.schema.layouts;
            let columns = Vec::from_iter(layouts[0].columns.iter().map(|it| it.name.clone()));
            let rollups = layouts.iter().filter_map(|it| it.rollup.clone());
            let parts = columns.iter().cloned().chain(rollups).collect();
            let partitions = table.partitions.iter().map(|it| it.id).collect();
            let id = table.id;
            let comment = table.comment.clone();
            let state = table.state;
            Some(DorisTable { id, comment, state, live_jobs, parts, columns, partitions })
        })
    }
}

fn civil(time: Timestamp) -> DateTime {
    Offset::UTC.to_datetime(time)
}
