//! Reads databases, tables and partitions from the Fluss coordinator.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{
    descriptor,
    servers::Servers,
    wire::{
        code,
        messages::{
            DatabaseInfoRequest, ListDatabasesRequest, ListPartitionsRequest, ListTablesRequest,
            MetadataRequest, PartitionInfo, Path, TableInfoRequest, TableMetadata,
        },
    },
};
use crate::{
    engine::{
        error::{EngineError, ErrorKind, Result},
        fluss::dialect::{names::PARTITION_SEPARATOR, validate},
    },
    schema::{LiveTable, Partition, PartitionId, TableId, TablePath},
};

const TABLES_PER_CALL: usize = 500;

/// Reads a table without its partitions. Returns `None` if there is no such table.
pub async fn describe(servers: &Servers, path: &TablePath) -> Result<Option<LiveTable>> {
    // Fluss would put any name into a ZooKeeper path unchecked, so an invalid one is not sent.
    if !validate::is_name(&path.database) || !validate::is_name(&path.table) {
        return Ok(None);
    }
    match servers.call(&TableInfoRequest { path: path.into() }).await {
        Ok(info) => descriptor::decode(path, &info).map(Some),
        Err(failure) if failure.has_code(code::TABLE_MISSING) => Ok(None),
        Err(failure) => Err(failure),
    }
}

pub async fn describe_with_partitions(
    servers: &Servers,
    path: &TablePath,
) -> Result<Option<LiveTable>> {
    let mut table = describe(servers, path).await?;
    if let Some(table) = table.as_mut().filter(|table| table.definition.is_partitioned()) {
        table.definition.partitions =
            partitions(servers, path).await?.into_iter().map(Into::into).collect();
    }
    Ok(table)
}

pub async fn database_created_at(servers: &Servers, database: &str) -> Result<Option<Timestamp>> {
    if !validate::is_name(database) {
        return Ok(None);
    }
    match servers.call(&DatabaseInfoRequest { database: database.into() }).await {
        Ok(info) => Ok(Timestamp::from_millisecond(info.created_time).ok()),
        Err(failure) if failure.has_code(code::DATABASE_MISSING) => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// Returns the table's partitions, in order of id.
pub async fn partitions(servers: &Servers, path: &TablePath) -> Result<Vec<Partition>> {
    let reply = servers.call(&ListPartitionsRequest { path: path.into() }).await?;
    let partition = |info: PartitionInfo| {
        let values: Vec<String> = info.spec.values.into_iter().map(|pair| pair.value).collect();
        Partition { id: PartitionId(info.id), name: values.join(PARTITION_SEPARATOR) }
    };
    let mut partitions: Vec<Partition> = reply.partitions.into_iter().map(partition).collect();
    partitions.sort();
    Ok(partitions)
}

/// Returns the coordinator's cached view of each table, which may lag behind [`describe`].
pub async fn metadata(servers: &Servers, paths: &[TablePath]) -> Vec<Result<TableMetadata>> {
    let mut found = HashMap::<TablePath, Result<TableMetadata>>::new();
    let mut batches: Vec<&[TablePath]> = paths.chunks(TABLES_PER_CALL).collect();
    while let Some(batch) = batches.pop() {
        let tables = batch.iter().map(Path::from).collect();
        match servers.metadata(&MetadataRequest { tables, partitions: Vec::new() }).await {
            Ok(reply) => found.extend(reply.tables.into_iter().map(|table| {
                let Path { database, table: name, .. } = table.path.clone();
                (TablePath { database, table: name }, Ok(table))
            })),
            Err(failure) if batch.len() > 1 && concerns_one_table(servers, &failure).await => {
                batches.extend(batch.chunks(batch.len().div_ceil(2)));
            }
            Err(failure) => {
                found.extend(batch.iter().map(|path| (path.clone(), Err(failure.clone()))))
            }
        }
    }
    // The coordinator silently leaves out the tables that the user may not describe.
    let hidden = |path| {
        ErrorKind::NotAuthorized.because(format!(
            "Fluss does not let this user describe {path}; grant the user DESCRIBE on it"
        ))
    };
    paths.iter().map(|path| found.get(path).cloned().unwrap_or_else(|| Err(hidden(path)))).collect()
}

/// Whether it helps to split a batch that has failed. One missing table fails its whole batch, with
/// Fluss's catch-all code. An unhealthy coordinator gives that code to every call, and splitting
/// would only add to its load.
async fn concerns_one_table(servers: &Servers, failure: &EngineError) -> bool {
    failure.has_code(code::TABLE_MISSING)
        || (failure.has_code(code::UNKNOWN) && is_answering(servers).await)
}

/// Whether the coordinator answers a call that concerns no table.
pub async fn is_answering(servers: &Servers) -> bool {
    servers.call(&ListDatabasesRequest {}).await.is_ok()
}

pub async fn tables(servers: &Servers) -> Result<Vec<TablePath>> {
    let mut paths = Vec::new();
    for database in servers.call(&ListDatabasesRequest {}).await?.names {
        match servers.call(&ListTablesRequest { database: database.clone() }).await {
            Ok(tables) => {
                let path = |table| TablePath { database: database.clone(), table };
                paths.extend(tables.names.into_iter().map(path));
            }
            Err(failure) if failure.has_code(code::DATABASE_MISSING) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(paths)
}

/// Finds the live table that has `id`, among those that this user may list.
pub async fn find_by_id(servers: &Servers, id: TableId) -> Result<Option<TablePath>> {
    for paths in tables(servers).await?.chunks(TABLES_PER_CALL) {
        for (path, listed) in paths.iter().zip(metadata(servers, paths).await) {
            let is_another = listed.is_ok_and(|table| table.table_id != id.0);
            if !is_another && describe(servers, path).await?.is_some_and(|table| table.id == id) {
                return Ok(Some(path.clone()));
            }
        }
    }
    Ok(None)
}
