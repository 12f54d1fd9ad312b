//! Finds the views that read a table. Doris can list them only within the table's own database, and
//! not the materialized ones, so the definition of every view is read.

use super::{
    catalog,
    pool::{Session, refused},
};
use crate::{
    engine::{
        doris::dialect::{quote, views, views::Query},
        error::Result,
    },
    schema::{TablePath, View},
};

pub async fn of(session: &mut Session<'_>, table: &TablePath) -> Result<Vec<View>> {
    let mut queries = Vec::new();
    for database in catalog::list(session).await?.databases {
        for (name, row) in &database.tables {
            let (kind, cell) = match row.kind.as_str() {
                "VIEW" => ("VIEW", "Create View"),
                "MATERIALIZED_VIEW" => ("MATERIALIZED VIEW", "Create Materialized View"),
                _ => continue,
            };
            let path = database.path(name);
            let statement = format!("SHOW CREATE {kind} {}", quote::table(&path).map_err(refused)?);
            let rows = match session.read(&statement).await {
                Err(error) if catalog::was_dropped(&error) => continue,
                rows => rows?,
            };
            let text = rows.first().map_or("", |row| row.text(cell));
            queries.push(Query::read(path, kind != "VIEW", text));
        }
    }
    Ok(views::reading(table, &queries))
}
