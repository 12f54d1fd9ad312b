//! Creates a table, with its database and its first partitions.

use std::time::Duration;

use tokio::time::sleep;

use super::{
    catalog,
    ddl::{create_partition, mark},
    descriptor,
    fluss_client::FlussClient,
    servers::Servers,
    wire::{
        code,
        messages::{CreateDatabaseRequest, CreateTableRequest},
    },
};
use crate::{
    engine::{
        catalog::{Applied, Requester},
        error::{ErrorKind, Result},
        fluss::dialect::names::{IN_LAKE, KEEPS_HISTORY, is_in_lake},
    },
    schema::{Definition, Marker, Owner, TablePath},
};

pub async fn create(
    fluss: &FlussClient,
    path: &TablePath,
    table: &Definition,
    owner: &Owner,
    requester: &mut dyn Requester,
) -> Result<Applied> {
    let servers = &fluss.servers;
    if table.columns.is_empty() {
        return Err(ErrorKind::Refused.because("a table needs at least one column"));
    }
    let owner = owner.on(path);
    let created = if is_in_lake(table) {
        create_in_lake(fluss, path, table, &owner, requester).await
    } else {
        create_with_database(servers, &creation(path, table, Some(&owner)), requester).await
    };
    let applied = match created {
        // The table is someone else's, or an earlier attempt's. Its partitions are not ours to add.
        Err(error) if error.has_code(code::TABLE_EXISTS) => Applied::Skipped,
        created => created?,
    };
    // The partitions that are not added here are left to a later edit.
    if applied == Applied::Done
        && !table.partitions.is_empty()
        && is_ours_and_noticed(fluss, path, &owner).await?
    {
        for partition in &table.partitions {
            if !requester.still_asks().await {
                break;
            }
            servers.change(&create_partition(path, table, &partition.name)).await?;
        }
    }
    Ok(applied)
}

async fn send(
    servers: &Servers,
    request: &CreateTableRequest,
    requester: &mut dyn Requester,
) -> Result<Applied> {
    // Connecting can be slow, so it comes before the question.
    servers.coordinator().await?;
    if !requester.still_asks().await {
        return Ok(Applied::Skipped);
    }
    servers.change(request).await.map(|()| Applied::Done)
}

fn creation(path: &TablePath, table: &Definition, owner: Option<&Owner>) -> CreateTableRequest {
    let json = descriptor::encode(table, owner);
    CreateTableRequest { path: path.into(), json, ignore_if_exists: false }
}

/// Fluss validates the table before it looks for the database, so an invalid table leaves no empty
/// database behind.
async fn create_with_database(
    servers: &Servers,
    request: &CreateTableRequest,
    requester: &mut dyn Requester,
) -> Result<Applied> {
    match send(servers, request, requester).await {
        Err(error) if error.has_code(code::DATABASE_MISSING) => {
            create_database(servers, &request.path.database).await?;
            send(servers, request, requester).await
        }
        created => created,
    }
}

async fn create_database(servers: &Servers, name: &str) -> Result<()> {
    servers.call(&CreateDatabaseRequest { database: name.into(), ignore_if_exists: true }).await?;
    Ok(())
}

/// Fluss creates the lake's table first, and leaves it there if the rest fails. It then blocks the
/// name. So whatever could fail is tried beforehand.
async fn create_in_lake(
    fluss: &FlussClient,
    path: &TablePath,
    table: &Definition,
    owner: &Owner,
    requester: &mut dyn Requester,
) -> Result<Applied> {
    let servers = &fluss.servers;
    rehearse(servers, path, table).await?;
    match catalog::database_created_at(servers, &path.database).await {
        Ok(None) => create_database(servers, &path.database).await?,
        Err(error) if error.kind != ErrorKind::NotAuthorized => return Err(error),
        _ => {}
    }
    match send(servers, &creation(path, table, Some(owner)), requester).await {
        Err(error) if error.has_code(code::LAKE_TABLE_EXISTS) => {}
        created => return created,
    }
    // Fluss reuses an empty lake table only if that has each of the new table's properties, and an
    // earlier Table's marker differs from ours. After a crash here, the Table adopts its table.
    match send(servers, &creation(path, table, None), requester).await {
        Err(error) if error.has_code(code::LAKE_TABLE_EXISTS) => {
            return Err(ErrorKind::Refused.because(format!(
                "the lake already has a table {path} that Fluss will not use again, since a drop \
                 leaves it there; drop it in the lake's catalog, or choose another name ({error})"
            )));
        }
        Ok(Applied::Done) => {}
        other => return other,
    }
    let created = catalog::describe(servers, path).await?;
    if let Some(live) = created.filter(|live| live.marker == Marker::None) {
        mark(fluss, path, &live, Some(owner)).await?;
    }
    Ok(Applied::Done)
}

/// Has Fluss validate the table and create nothing, by naming no lake and a database that does not
/// exist. With ACLs, the user may lack the right to that, and then nothing is learned.
async fn rehearse(servers: &Servers, path: &TablePath, table: &Definition) -> Result<()> {
    let mut table = table.clone();
    table.properties.retain(|key, _| ![IN_LAKE, KEEPS_HISTORY].contains(&key.as_str()));
    let database = format!("tablekeeper-rehearsal-{:016x}", fastrand::u64(..));
    match servers.call(&creation(&TablePath { database, ..path.clone() }, &table, None)).await {
        Err(error) if error.has_code(code::DATABASE_MISSING) => Ok(()),
        Err(error) if error.kind == ErrorKind::NotAuthorized => Ok(()),
        answer => answer.map(|_| ()),
    }
}

/// Whether the table that was just created still has the name, and the coordinator notices it within
/// a moment.
async fn is_ours_and_noticed(fluss: &FlussClient, path: &TablePath, owner: &Owner) -> Result<bool> {
    let live = catalog::describe(&fluss.servers, path).await?;
    let Some(live) = live.filter(|live| live.marker.naming(owner).is_some()) else {
        return Ok(false);
    };
    for pause in [5, 20, 100, 400].map(Duration::from_millis) {
        if fluss.noticed.has(&fluss.servers, live.id).await? {
            return Ok(true);
        }
        sleep(pause).await;
    }
    Ok(false)
}
