//! Reads ids and states for a user who has rights only on some databases. The ids come from a SELECT,
//! which needs a live backend.

use std::collections::BTreeMap;

use super::pool::{Session, refused};
use crate::{
    engine::{doris::dialect::quote, error::Result},
    net::Row,
    schema::{SchemaState, TableId, TablePath},
};

pub const UNCHECKED: &str = "the health of tablets, the faults of the whole cluster, and tables that are \
    stuck in WAITING_STABLE, which are not mended either; that needs ADMIN_PRIV ON *.*.* for the Engine's user";

const IDS: &str = "FROM information_schema.metadata_name_ids WHERE CATALOG_NAME = 'internal'";

/// A table or a view. A view has no state.
pub struct Entry {
    pub name: String,
    pub id: TableId,
    pub state: Option<SchemaState>,
}

/// Returns the id of each database that the user may see, by name.
pub async fn databases(session: &mut Session<'_>) -> Result<BTreeMap<String, i64>> {
    let rows = session.read(&format!("SELECT DATABASE_NAME, DATABASE_ID {IDS}")).await?;
    rows.iter()
        .map(|row| Ok((row.text("DATABASE_NAME").into(), row.number("DATABASE_ID")?)))
        .collect()
}

async fn ids(session: &mut Session<'_>, condition: &str) -> Result<Vec<Row>> {
    let columns = "DATABASE_NAME, DATABASE_ID, TABLE_NAME, TABLE_ID";
    let mut rows = session.read(&format!("SELECT {columns} {IDS} AND {condition}")).await?;
    // A database without tables has one row, with no table in it.
    rows.retain(|row| row.get("TABLE_ID").is_some());
    Ok(rows)
}

/// Returns the id of the table's database, or `None` unless the table with `id` is named `path`.
pub async fn database_of(
    session: &mut Session<'_>,
    path: &TablePath,
    id: TableId,
) -> Result<Option<i64>> {
    let database = quote::value(&path.database).map_err(refused)?;
    let rows = ids(session, &format!("DATABASE_NAME = {database} AND TABLE_ID = {id}")).await?;
    let row = rows.iter().find(|row| row.text("TABLE_NAME") == path.table);
    Ok(row.map(|row| row.number("DATABASE_ID")).transpose()?)
}

/// No statement gives a table's state, so it is taken from the live jobs. A table that is stuck
/// without one seems NORMAL, until it refuses a change.
pub async fn tables(session: &mut Session<'_>, database: i64) -> Result<Vec<Entry>> {
    let rows = ids(session, &format!("DATABASE_ID = {database}")).await?;
    let Some(first) = rows.first() else { return Ok(Vec::new()) };
    let name = quote::name(first.text("DATABASE_NAME")).map_err(refused)?;
    let mut states = BTreeMap::new();
    for row in session.read(&format!("SHOW FULL TABLES FROM {name}")).await? {
        let state = (row.text("Table_type") == "BASE TABLE").then_some(SchemaState::Normal);
        states.extend(row.cells.into_iter().next().flatten().map(|table| (table, state)));
    }
    for (list, state) in [("COLUMN", SchemaState::SchemaChange), ("ROLLUP", SchemaState::Rollup)] {
        for stage in ["PENDING", "WAITING_TXN", "RUNNING"] {
            let jobs = format!(r#"SHOW ALTER TABLE {list} FROM {name} WHERE State = "{stage}""#);
            for job in session.read(&jobs).await? {
                states.entry(job.text("TableName").into()).and_modify(|it| *it = Some(state));
            }
        }
    }
    let entry = |row: &Row| {
        let name = row.text("TABLE_NAME").to_owned();
        let state = states.get(&name).copied().unwrap_or(Some(SchemaState::Normal));
        Ok(Entry { name, id: TableId(row.number("TABLE_ID")?), state })
    };
    rows.iter().map(entry).collect()
}
