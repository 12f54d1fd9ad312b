//! Finds tables in Doris's catalog. A table's state comes from the master, and only SHOW PROC
//! gives it.

use std::collections::BTreeMap;

use super::{
    pool::{Session, refused},
    without_admin,
    without_admin::Entry,
};
use crate::{
    engine::{
        catalog::Inventory,
        doris::dialect::quote,
        error::{EngineError, ErrorKind, Result},
    },
    net::Row,
    schema::{Definition, SchemaState, TableId, TablePath},
};

/// The kind of a table that Doris stores itself.
const STORED: &str = "OLAP";

/// One row of a database's list of tables.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableRow {
    pub id: TableId,
    /// The state is `None` for a view, or anything else that Doris does not store.
    pub state: Option<SchemaState>,
    /// This is Doris's word for what the row is, such as OLAP or VIEW.
    pub kind: String,
    index_count: String,
    partition_count: String,
}

/// Returns the id of each database, by name.
pub async fn databases(session: &mut Session<'_>) -> Result<BTreeMap<String, i64>> {
    if !session.is_admin() {
        return without_admin::databases(session).await;
    }
    let database = |row: &Row| {
        Ok((row.text("DbName").trim_start_matches("default_cluster:").into(), row.number("DbId")?))
    };
    session.read(r#"SHOW PROC "/dbs""#).await?.iter().map(database).collect()
}

/// Returns the row of each table in the database with that id, by name.
pub async fn tables(
    session: &mut Session<'_>,
    database: i64,
) -> Result<BTreeMap<String, TableRow>> {
    if !session.is_admin() {
        let row = |Entry { name, id, state }| {
            let kind = if state.is_some() { STORED } else { "VIEW" }.into();
            (
                name,
                TableRow {
                    id,
                    state,
                    kind,
                    index_count: String::new(),
                    partition_count: String::new(),
                },
            )
        };
        return Ok(without_admin::tables(session, database).await?.into_iter().map(row).collect());
    }
    let mut tables = BTreeMap::new();
    for row in session.read(&format!(r#"SHOW PROC "/dbs/{database}""#)).await? {
        let is_stored = row.text("Type") == STORED;
        let entry = TableRow {
            id: TableId(row.number("TableId")?),
            state: if is_stored { row.get("State").map(schema_state) } else { None },
            kind: row.text("Type").into(),
            index_count: row.text("IndexNum").into(),
            partition_count: row.text("PartitionNum").into(),
        };
        tables.insert(row.text("TableName").into(), entry);
    }
    Ok(tables)
}

fn schema_state(state: &str) -> SchemaState {
    match state {
        "NORMAL" => SchemaState::Normal,
        "WAITING_STABLE" => SchemaState::WaitingStable,
        "ROLLUP" => SchemaState::Rollup,
        "RESTORE" | "RESTORE_WITH_LOAD" | "BACKUP" => SchemaState::Restoring,
        _ => SchemaState::SchemaChange,
    }
}

/// Returns Doris's word for a state.
pub fn state_name(state: SchemaState) -> &'static str {
    match state {
        SchemaState::WaitingStable => "WAITING_STABLE",
        SchemaState::SchemaChange => "SCHEMA_CHANGE",
        SchemaState::Rollup => "ROLLUP",
        SchemaState::Restoring => "RESTORE",
        SchemaState::Creating | SchemaState::Normal | SchemaState::Deleting => "NORMAL",
    }
}

/// Every table of a cluster, apart from those in Doris's own databases.
pub struct Listing {
    pub databases: Vec<Database>,
}

pub struct Database {
    pub id: i64,
    pub name: String,
    pub tables: BTreeMap<String, TableRow>,
}

pub async fn list(session: &mut Session<'_>) -> Result<Listing> {
    const SYSTEM_DATABASES: [&str; 3] = ["__internal_schema", "information_schema", "mysql"];
    let mut listing = Listing { databases: Vec::new() };
    for (name, id) in databases(session).await? {
        if !SYSTEM_DATABASES.contains(&&*name) {
            listing.databases.push(Database { id, name, tables: tables(session, id).await? });
        }
    }
    Ok(listing)
}

impl Listing {
    pub fn inventory(&self) -> Inventory {
        let (mut stored, mut unstored) = (Vec::new(), Vec::new());
        for database in &self.databases {
            for (name, row) in &database.tables {
                let path = database.path(name);
                if row.state.is_some() { stored.push(path) } else { unstored.push(path) }
            }
        }
        Inventory { tables: stored, unstored }
    }

    /// The tables in state WAITING_STABLE.
    pub fn waiting(&self) -> Vec<(TablePath, TableId)> {
        let mut waiting = Vec::new();
        for database in &self.databases {
            for (name, row) in &database.tables {
                if row.state == Some(SchemaState::WaitingStable) {
                    waiting.push((database.path(name), row.id));
                }
            }
        }
        waiting
    }
}

impl Database {
    pub fn path(&self, table: &str) -> TablePath {
        TablePath { database: self.name.clone(), table: table.into() }
    }

    /// The tables that Doris stores, without the temporary tables that only their own session can
    /// read.
    pub fn stored(&self) -> impl Iterator<Item = (&String, &TableRow)> {
        self.tables.iter().filter(|(name, row)| row.state.is_some() && !name.contains("#TEMP#"))
    }
}

/// The database's id, and the table's row.
pub type Listed = (i64, TableRow);

/// Returns one result for each path. Finding one table's row takes the list of its whole database,
/// so each database is listed once for all of its paths.
pub async fn find_all(
    session: &mut Session<'_>,
    paths: &[TablePath],
) -> Result<Vec<Result<Option<Listed>>>> {
    let mut lists = BTreeMap::new();
    for (name, id) in databases(session).await? {
        if paths.iter().any(|path| path.database == name) {
            lists.insert(name, (id, tables(session, id).await));
        }
    }
    let find = |path: &TablePath| match lists.get(&path.database) {
        Some((id, Ok(tables))) => Ok(tables.get(&path.table).map(|entry| (*id, entry.clone()))),
        Some((_, Err(why))) => Err(why.clone()),
        None => Ok(None),
    };
    let mut found: Vec<_> = paths.iter().map(find).collect();
    // A list leaves out what the user may not see, so only Doris's own word shows a table to be absent.
    for (result, path) in found.iter_mut().zip(paths) {
        if matches!(result, Ok(None)) && !session.is_admin() {
            let exists = exists(session, path).await;
            *result =
                exists.and_then(|it| if it { Err(EngineError::table_changed()) } else { Ok(None) });
        }
    }
    Ok(found)
}

/// Finds a table that was created a moment ago, without listing its database. Such a table is in
/// state NORMAL. Returns `None` without ADMIN, or if it has no partition, since only a partition leads to its id.
pub async fn find_created(session: &mut Session<'_>, path: &TablePath) -> Result<Option<Listed>> {
    if !session.is_admin() {
        return Ok(None);
    }
    let name = quote::table(path).map_err(refused)?;
    let partitions = session.read(&format!("SHOW PARTITIONS FROM {name}")).await?;
    let Some(first) = partitions.first() else { return Ok(None) };
    let found = session.read(&format!("SHOW PARTITION {}", first.number("PartitionId")?)).await?;
    let row = found.first().ok_or_else(EngineError::table_changed)?;
    let entry = TableRow {
        id: TableId(row.number("TableId")?),
        state: Some(SchemaState::Normal),
        kind: STORED.into(),
        index_count: String::new(),
        partition_count: partitions.len().to_string(),
    };
    Ok(Some((row.number("DbId")?, entry)))
}

impl TableRow {
    /// How many partitions the list shows. That is 1 unless the table is partitioned by RANGE.
    pub fn partitions(&self) -> i64 {
        self.partition_count.parse().unwrap_or_default()
    }

    /// Sets the index count to the one that the database's list would show for `table`.
    pub fn with_indexes_of(self, table: &Definition) -> Self {
        Self { index_count: (1 + table.rollups.len()).to_string(), ..self }
    }
}

/// Returns the id of the table's database, or `None` unless the table with `id` is named `path`.
pub async fn database_of(
    session: &mut Session<'_>,
    path: &TablePath,
    id: TableId,
) -> Result<Option<i64>> {
    if !session.is_admin() {
        return without_admin::database_of(session, path, id).await;
    }
    let rows = session.read(&format!("SHOW TABLE {id}")).await?;
    let has_name = |row: &&Row| {
        row.text("DbName").trim_start_matches("default_cluster:") == path.database
            && row.text("TableName") == path.table
    };
    Ok(rows.iter().find(has_name).map(|row| row.number("DbId")).transpose()?)
}

pub async fn exists(session: &mut Session<'_>, path: &TablePath) -> Result<bool> {
    match show_create(session, path).await {
        Err(error) if is_missing(&error) => Ok(false),
        read => read.map(|_| true),
    }
}

/// Whether Doris has said that the table or its database does not exist.
pub fn is_missing(error: &EngineError) -> bool {
    error.says("Unknown table '") || error.says("Unknown database '")
}

/// Whether a read has failed because what it names was dropped after it was listed. Each statement
/// and each release has its own words for that.
pub fn was_dropped(error: &EngineError) -> bool {
    let phrases = ["table not found", "unknown table", "does not exist", "/tablet_health/"];
    is_missing(error)
        || error.kind == ErrorKind::TableBusy
        || phrases.iter().any(|it| error.says(it))
}

pub async fn show_create(session: &mut Session<'_>, path: &TablePath) -> Result<String> {
    let rows = session
        .read(&format!("SHOW CREATE TABLE {}", quote::table(path).map_err(refused)?))
        .await?;
    Ok(rows.first().map_or("", |row| row.text("Create Table")).into())
}

/// Returns the table's name as it is stored, where that may be in another letter case.
pub async fn stored_name(session: &mut Session<'_>, path: &TablePath) -> Result<String> {
    let release = session.release();
    let Some(database) = databases(session).await?.remove(&path.database) else {
        return Ok(path.table.clone());
    };
    let mut names = tables(session, database).await?.into_keys();
    Ok(names.find(|name| release.is_same_name(name, &path.table)).unwrap_or(path.table.clone()))
}
