//! Reads and cancels Doris's own jobs: schema changes, rollups and index builds.

use std::{collections::BTreeMap, fmt};

use super::{
    catalog,
    pool::{Pool, Session, refused},
};
use crate::{
    engine::{
        catalog::RecentRead,
        doris::dialect::quote,
        error::{EngineError, Result},
    },
    guard::Guard,
    net::Row,
    schema::{Change, EngineJob, EngineJobState, SchemaState, TableId, TablePath},
};

/// The states are in the order in which a job passes through them, so that reading them in turn
/// misses no job.
const LIVE_STATES: [&str; 3] = ["PENDING", "WAITING_TXN", "RUNNING"];
/// The text of the error from a list that has an unprintable row. A job whose table was reset while
/// it ran has no message, and Doris fails every list that would show that job.
const UNPRINTABLE_ROW: &str = "because \"column\" is null";

/// The live jobs of one database, with its tables' states read both before and after the jobs.
#[derive(Clone, Debug, Default)]
pub struct JobListing {
    pub before: BTreeMap<String, (TableId, SchemaState)>,
    pub live_jobs: Vec<LiveJob>,
    pub after: BTreeMap<String, (TableId, SchemaState)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveJob {
    pub id: i64,
    /// The name that the job's table had when the job began.
    pub table: String,
    pub is_rollup: bool,
}

/// A job that cannot go on at present.
#[derive(Clone, Debug)]
pub struct WaitingJob {
    pub id: i64,
    /// The name that the job's table had when the job began.
    pub table: String,
    pub obstacle: Obstacle,
    list: List,
}

/// What a job waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Every replica of the table must be healthy, and none may be on the move.
    Replicas,
    /// Every transaction on the table must end whose id is `newest` or less.
    Transactions { newest: i64 },
}

impl WaitingJob {
    /// Returns the statement that cancels the job on the table with the quoted name `table`.
    pub fn cancel_statement(&self, table: &str) -> String {
        // Without ids, Doris cancels the builds of all partitions.
        match self.list {
            List::Index => format!("CANCEL BUILD INDEX ON {table}"),
            list => list.cancel_statement(table, &self.id.to_string()),
        }
    }
}

impl fmt::Display for WaitingJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.list {
            List::Column => "schema change",
            List::Rollup => "rollup",
            List::Index => "index build",
        };
        write!(f, "{kind} job {}", self.id)
    }
}

/// Doris keeps each kind of job in a list of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum List {
    Column,
    Rollup,
    Index,
}

impl List {
    /// Returns the list in which the step's job will be, or `None` if the step has no job.
    fn of(step: &Change) -> Option<Self> {
        use Change::*;
        match step {
            AddColumn { .. }
            | DropColumn(_)
            | ModifyColumn(_)
            | OrderColumns(_)
            | AddIndex(_)
            | DropIndex(_)
            | Properties { .. } => Some(Self::Column),
            AddRollup(_) => Some(Self::Rollup),
            BuildIndex(_) => Some(Self::Index),
            _ => None,
        }
    }

    fn cancel_statement(self, table: &str, ids: &str) -> String {
        match self {
            // Doris ignores an id here, and cancels whichever schema change is live.
            Self::Column => format!("CANCEL ALTER TABLE COLUMN FROM {table}"),
            Self::Rollup => format!("CANCEL ALTER TABLE ROLLUP FROM {table} ({ids})"),
            Self::Index => format!("CANCEL BUILD INDEX ON {table} ({ids})"),
        }
    }

    async fn read(
        self,
        session: &mut Session<'_>,
        database: &str,
        filter: &str,
    ) -> Result<Vec<Row>> {
        let what = match self {
            Self::Column => "ALTER TABLE COLUMN",
            Self::Rollup => "ALTER TABLE ROLLUP",
            Self::Index => "BUILD INDEX",
        };
        session
            .read(&format!(
                "SHOW {what} FROM {} WHERE {filter}",
                quote::name(database).map_err(refused)?
            ))
            .await
    }

    /// Returns one row for each of the table's jobs, by job id.
    async fn of_table(
        self,
        session: &mut Session<'_>,
        path: &TablePath,
    ) -> Result<BTreeMap<i64, Row>> {
        let table = format!("TableName = {}", quote::prose(&path.table).map_err(refused)?);
        let rows = match self.read(session, &path.database, &table).await {
            Err(error) if error.says(UNPRINTABLE_ROW) => {
                // The unprintable job is CANCELLED, so the other states can still be listed.
                let mut rows = Vec::new();
                for state in LIVE_STATES.into_iter().chain(["FINISHED"]) {
                    let filter = format!(r#"{table} AND State = "{state}""#);
                    rows.extend(self.read(session, &path.database, &filter).await?);
                }
                rows
            }
            rows => rows?,
        };
        rows.into_iter().map(|row| Ok((row.number("JobId")?, row))).collect()
    }
}

/// Returns the first job with an id above `after` that the step could have begun. For an index
/// build it returns all such jobs, since there is one for each partition.
async fn rows(
    session: &mut Session<'_>,
    path: &TablePath,
    step: &Change,
    after: i64,
) -> Result<Vec<(i64, Row)>> {
    let Some(list) = List::of(step) else { return Ok(Vec::new()) };
    let is_for_step = |row: &Row| match step {
        Change::AddRollup(rollup) => row.text("RollupIndexName") == rollup.name,
        Change::BuildIndex(name) => {
            row.text("AlterInvertedIndexes").starts_with(&format!("[ADD INDEX {name} "))
        }
        _ => true,
    };
    let rows = list
        .of_table(session, path)
        .await?
        .into_iter()
        .filter(|(id, row)| *id > after && is_for_step(row));
    Ok(rows.take(if list == List::Index { usize::MAX } else { 1 }).collect())
}

fn state(row: &Row) -> EngineJobState {
    match (row.text("State"), row.text("Msg")) {
        ("FINISHED", _) => EngineJobState::Finished,
        ("CANCELLED", "user cancelled" | "Timeout") => EngineJobState::Cancelled,
        // A restart of the master cancels a job in this way, because its journal lacks a value that
        // the job needs to convert rows.
        ("CANCELLED", why) if why.contains("'now_string' was not present") => EngineJobState::Lost,
        ("CANCELLED", _) => EngineJobState::Failed,
        (_, why) if why.contains("table is unstable") => EngineJobState::WaitingStable,
        _ => EngineJobState::Running,
    }
}

fn is_live(row: &Row) -> bool {
    matches!(state(row), EngineJobState::WaitingStable | EngineJobState::Running)
}

fn obstacle(row: &Row) -> Option<Obstacle> {
    if state(row) == EngineJobState::WaitingStable {
        return Some(Obstacle::Replicas);
    }
    let newest = row.number("TransactionId").ok().filter(|_| row.text("State") == "WAITING_TXN")?;
    Some(Obstacle::Transactions { newest })
}

/// Lists the oldest waiting job of each of the database's tables. Without `has_busy_table` it reads
/// only the index builds.
pub async fn waiting(
    session: &mut Session<'_>,
    database: &str,
    has_busy_table: bool,
) -> Result<Vec<WaitingJob>> {
    let mut queries = vec![(List::Index, "WAITING_TXN")];
    for list in [List::Column, List::Rollup].into_iter().filter(|_| has_busy_table) {
        queries.extend([(list, "PENDING"), (list, "WAITING_TXN")]);
    }
    let mut jobs = Vec::new();
    for (list, state) in queries {
        for row in list.read(session, database, &format!(r#"State = "{state}""#)).await? {
            let Some(obstacle) = obstacle(&row) else { continue };
            let table = row.text("TableName").into();
            jobs.push(WaitingJob { id: row.number("JobId")?, table, obstacle, list });
        }
    }
    jobs.sort_by(|a, b| (&a.table, a.id).cmp(&(&b.table, b.id)));
    jobs.dedup_by(|later, first| later.table == first.table);
    Ok(jobs)
}

/// Returns the name of a table in the database whose index is being built, if there is one.
pub async fn building_index(session: &mut Session<'_>, database: &str) -> Result<Option<String>> {
    for state in ["WAITING_TXN", "RUNNING"] {
        let rows = List::Index.read(session, database, &format!(r#"State = "{state}""#)).await?;
        if let Some(row) = rows.first() {
            return Ok(Some(row.text("TableName").into()));
        }
    }
    Ok(None)
}

/// Returns the id of the table's newest schema change or rollup, or 0 if Doris lists none. A list
/// that Doris cannot print counts as empty, since that lasts until the master restarts.
pub async fn newest_of_table(session: &mut Session<'_>, path: &TablePath) -> Result<i64> {
    let mut newest = 0;
    for list in [List::Column, List::Rollup] {
        match list.of_table(session, path).await {
            Ok(jobs) => newest = jobs.into_keys().fold(newest, i64::max),
            Err(error) if error.is_answer() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(newest)
}

/// Lists the database's live schema changes and rollups. It fails unless every job could be seen.
pub async fn list_live(session: &mut Session<'_>, database: &str) -> Result<JobListing> {
    // Job lists silently leave out the tables that the user may not alter. This statement needs
    // ADMIN, so its success shows that no job is left out.
    session.read(r#"SHOW CATALOG RECYCLE BIN WHERE NAME = "tablekeeper""#).await?;
    let id = catalog::databases(session)
        .await?
        .remove(database)
        .ok_or_else(EngineError::table_changed)?;
    let mut listing = JobListing { before: states(session, id).await?, ..JobListing::default() };
    let lists: &[List] = if Guard::RollupOwnsState.is_on() {
        &[List::Column, List::Rollup]
    } else {
        &[List::Column]
    };
    for &list in lists {
        for state in LIVE_STATES {
            for row in list.read(session, database, &format!(r#"State = "{state}""#)).await? {
                listing.live_jobs.push(LiveJob {
                    id: row.number("JobId")?,
                    table: row.text("TableName").into(),
                    is_rollup: list == List::Rollup,
                });
            }
        }
    }
    Ok(JobListing { after: states(session, id).await?, ..listing })
}

async fn states(
    session: &mut Session<'_>,
    database: i64,
) -> Result<BTreeMap<String, (TableId, SchemaState)>> {
    let tables = catalog::tables(session, database).await?.into_iter();
    Ok(tables.filter_map(|(name, entry)| Some((name, (entry.id, entry.state?)))).collect())
}

/// Returns an id that any new job for this step will exceed, since Doris's job ids only grow.
pub async fn newest(pool: &Pool, path: &TablePath, step: &Change) -> Result<i64> {
    let Some(list) = List::of(step) else { return Ok(0) };
    let jobs = list.of_table(&mut pool.session().await?, path).await?;
    Ok(jobs.into_keys().max().unwrap_or_default())
}

/// Finds the first job with an id above `after` that this step could have begun.
pub async fn find(
    pool: &Pool,
    path: &TablePath,
    step: &Change,
    after: i64,
) -> Result<Option<EngineJob>> {
    let rows = rows(&mut pool.session().await?, path, step, after).await?;
    let Some((id, first)) = rows.first() else { return Ok(None) };
    let open: Vec<&Row> = rows
        .iter()
        .map(|(_, row)| row)
        .filter(|row| state(row) != EngineJobState::Finished)
        .collect();
    // Of an index build's jobs, a live one is reported before one that has failed or finished.
    let row = open.iter().find(|row| is_live(row)).or(open.first()).unwrap_or(&first);
    let of_partitions = || format!("{}/{}", rows.len() - open.len(), rows.len());
    Ok(Some(EngineJob {
        id: *id,
        state: state(row),
        awaits_transactions_up_to: match obstacle(row) {
            Some(Obstacle::Transactions { newest }) => Some(newest),
            _ => None,
        },
        is_recognised: List::of(step) != Some(List::Column),
        progress: if rows.len() > 1 { Some(of_partitions()) } else { row.nonempty("Progress") },
        message: row.text("Msg").rsplit("detailMessage = ").next().unwrap_or_default().into(),
    }))
}

/// Cancels the step's job if it is still live and has the expected `id`.
pub async fn cancel(
    pool: &Pool,
    path: &TablePath,
    step: &Change,
    after: i64,
    id: i64,
) -> Result<()> {
    let mut session = pool.session().await?;
    let name = quote::table(path).map_err(refused)?;
    let read = RecentRead::now();
    let rows = rows(&mut session, path, step, after).await?;
    let live: Vec<String> =
        rows.iter().filter(|(_, row)| is_live(row)).map(|(id, _)| id.to_string()).collect();
    if live.is_empty() || rows.first().is_none_or(|(first, _)| *first != id) {
        return Ok(());
    }
    read.check()?;
    let list = List::of(step).unwrap_or(List::Column);
    session.run(&list.cancel_statement(&name, &live.join(", "))).await
}

/// Whether some connection's statement to change the table has yet to return.
pub async fn is_changing(pool: &Pool, path: &TablePath) -> Result<bool> {
    let name = quote::table(path).map_err(refused)?;
    let connections = pool.session().await?.read("SHOW FULL PROCESSLIST").await?;
    // An idle connection goes on showing its last statement.
    let running =
        connections.iter().filter(|row| row.text("Command") != "Sleep").map(|row| row.text("Info"));
    let mut changes = running
        .filter(|text| ["ALTER ", "TRUNCATE ", "BUILD "].iter().any(|verb| text.starts_with(verb)));
    Ok(changes.any(|text| text.contains(&name)))
}
