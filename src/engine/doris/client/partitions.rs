//! Reads what a table's definition does not show about partitions: the work of the scheduler of
//! dynamic partitions, and temporary partitions.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::pool::{Session, refused};
use crate::{
    engine::{
        doris::dialect::quote,
        error::{ErrorKind, Result},
    },
    schema::TablePath,
};

/// What the master remembers of one table with dynamic partitions. It forgets this at a restart.
#[derive(Clone, Debug)]
pub struct Scheduling {
    /// When the table's settings for dynamic partitions were last changed.
    pub changed: Option<Timestamp>,
    /// When the scheduler last came to the table.
    pub visited: Option<Timestamp>,
    /// Why the scheduler's last attempt to add a partition failed. A later success clears this,
    /// even if it was for another partition.
    pub error: Option<String>,
}

#[derive(Clone, Debug)]
pub struct TemporaryPartition {
    pub name: String,
    /// When the partition was made, or when a load into it last became visible.
    pub written: Timestamp,
}

/// How many tables a database has, and how many partitions, with the temporary ones.
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub tables: i64,
    pub partitions: i64,
}

/// Returns the database's tables that have dynamic partitions switched on, by name.
pub async fn scheduled(
    session: &mut Session<'_>,
    database: &str,
) -> Result<BTreeMap<String, Scheduling>> {
    let name = quote::name(database).map_err(refused)?;
    let rows = session.read(&format!("SHOW DYNAMIC PARTITION TABLES FROM {name}")).await?;
    let mut tables = BTreeMap::new();
    for row in rows.iter().filter(|row| row.text("Enable") == "true") {
        let error = row.text("LastCreatePartitionMsg").rsplit("detailMessage = ").next();
        let scheduling = Scheduling {
            changed: session.time(row.text("LastUpdateTime")),
            visited: session.time(row.text("LastSchedulerTime")),
            error: error.filter(|text| !["", "N/A"].contains(text)).map(String::from),
        };
        tables.insert(row.text("TableName").into(), scheduling);
    }
    Ok(tables)
}

pub async fn temporary(
    session: &mut Session<'_>,
    path: &TablePath,
) -> Result<Vec<TemporaryPartition>> {
    let name = quote::table(path).map_err(refused)?;
    let mut partitions = Vec::new();
    for row in session.read(&format!("SHOW TEMPORARY PARTITIONS FROM {name}")).await? {
        let written = session.time(row.text("VisibleVersionTime")).ok_or_else(|| {
            ErrorKind::Failed.because("a partition's time, or Doris's time zone, cannot be read")
        })?;
        partitions.push(TemporaryPartition { name: row.text("PartitionName").into(), written });
    }
    partitions.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(partitions)
}

/// Returns the fewest replicas that any partition of the table has, or `None` if it has no partition.
pub async fn fewest_replicas(session: &mut Session<'_>, path: &TablePath) -> Result<Option<i64>> {
    let name = quote::table(path).map_err(refused)?;
    let rows = session.read(&format!("SHOW PARTITIONS FROM {name}")).await?;
    let counts = rows.iter().map(|row| row.number("ReplicationNum"));
    Ok(counts.collect::<Result<Vec<i64>, _>>()?.into_iter().min())
}

/// Returns the totals of every database, by its id.
pub async fn totals(session: &mut Session<'_>) -> Result<BTreeMap<i64, Totals>> {
    let rows = session.read(r#"SHOW PROC "/statistic""#).await?;
    let mut totals = BTreeMap::new();
    for row in rows.iter().filter(|row| row.text("DbId") != "Total") {
        let (tables, partitions) = (row.number("TableNum")?, row.number("PartitionNum")?);
        totals.insert(row.number("DbId")?, Totals { tables, partitions });
    }
    Ok(totals)
}
