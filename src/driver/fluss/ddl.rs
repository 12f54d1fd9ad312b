//! Changes to the catalog. Fluss takes them by name with no precondition, so each is sent only
//! just after a read has shown that the name still stands for the table that the caller means.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Fluss, ReadAt,
    catalog::{self, PARTITION_SEPARATOR},
    descriptor,
    wire::{
        Release, code,
        messages::{
            AlterTableRequest, CreateDatabaseRequest, CreatePartitionRequest, CreateTableRequest,
            DropPartitionRequest, DropTableRequest, KeyValue, NewColumn, PartitionSpec,
            PropertyChange,
        },
    },
};
use crate::{
    decide::script::doomed_partitions,
    driver::{Result, has_changed},
    model::{
        Change, Definition, DeletionTarget, LiveTable, Origin, Owner, Reason, Sighting, TableId,
        TablePath,
    },
};

pub async fn create(
    fluss: &Fluss,
    path: &TablePath,
    table: &Definition,
    owner: &Owner,
) -> Result<()> {
    let servers = &fluss.servers;
    if table.columns.is_empty() {
        return Err(Reason::EngineRefused.because("a table needs at least one column"));
    }
    let needs_0_9 = table.columns.iter().any(|c| c.aggregate.is_some() || c.auto_increment);
    if needs_0_9 && servers.release().await? == Release::Older {
        let why = "Fluss before 0.9 would silently ignore aggregate and autoIncrement";
        return Err(Reason::EngineRefused.because(why));
    }
    let json = descriptor::encode(table, owner);
    let request = CreateTableRequest { path: path.into(), json, ignore_if_exists: true };
    // Fluss validates the table before it looks for the database, so a bad one leaves nothing.
    match servers.call(&request).await {
        Err(failure) if failure.is(code::DATABASE_MISSING) => {
            let database = path.database.clone();
            servers.call(&CreateDatabaseRequest { database, ignore_if_exists: true }).await?;
            servers.call(&request).await?
        }
        created => created?,
    };
    for partition in &table.partitions {
        servers.call(&create_partition(path, table, &partition.name)).await?;
    }
    Ok(())
}

pub async fn mark(
    fluss: &Fluss,
    path: &TablePath,
    seen: &LiveTable,
    owner: Option<&Owner>,
) -> Result<()> {
    let key = descriptor::MARKER_KEY.to_owned();
    let set = BTreeMap::from_iter(owner.map(|owner| (key.clone(), owner.encode())));
    let unset = Vec::from_iter(owner.is_none().then_some(key));
    alter(fluss, path, seen, &Change::Properties { set, unset }).await
}

pub async fn alter(fluss: &Fluss, path: &TablePath, seen: &LiveTable, step: &Change) -> Result<()> {
    let (servers, _turn, read) = (&fluss.servers, fluss.tables.take(path).await, ReadAt::now());
    let is_same = |live: &LiveTable| {
        (live.id, live.origin, &live.marker) == (seen.id, seen.origin, &seen.marker)
            && doomed_partitions(step, &live.definition)
                == doomed_partitions(step, &seen.definition)
    };
    catalog::describe_with_partitions(servers, path)
        .await?
        .filter(is_same)
        .ok_or_else(has_changed)?;
    read.check()?;
    let request = AlterTableRequest { path: path.into(), ..AlterTableRequest::default() };
    let sent = match step {
        Change::AddColumn { .. } if servers.release().await? == Release::Older => {
            return Err(Reason::EngineRefused
                .because("Fluss before 0.9 would silently ignore a new column"));
        }
        Change::AddColumn { column, .. } => {
            let (name, comment) = (column.name.clone(), column.comment.clone());
            let columns = vec![NewColumn {
                name,
                comment,
                type_json: descriptor::encode_new_type(&column.data_type),
                position: 0,
            }];
            servers.call(&AlterTableRequest { columns, ..request }).await
        }
        Change::Properties { set, unset } => {
            let changes = set
                .iter()
                .map(|(key, value)| (key, Some(value.clone())))
                .chain(unset.iter().map(|key| (key, None)));
            let change = |(key, value): (&String, Option<String>)| PropertyChange {
                key: key.clone(),
                is_reset: value.is_none(),
                value,
            };
            servers
                .call(&AlterTableRequest { properties: changes.map(change).collect(), ..request })
                .await
        }
        Change::AddPartition(partition) => {
            servers.call(&create_partition(path, &seen.definition, &partition.name)).await
        }
        Change::DropPartition(name) => {
            let spec = partition_spec(&seen.definition, name);
            servers
                .call(&DropPartitionRequest { path: path.into(), spec, ignore_if_missing: true })
                .await
        }
        _ => return Err(Reason::EngineRefused.because("Fluss has no call for that change")),
    };
    // Fluss refuses some changes, such as a new column on an Iceberg table, with its catch-all code.
    sent.map(|_| ()).map_err(|failure| match failure.code {
        Some(code::UNKNOWN) => Reason::EngineRefused.because(failure.note),
        _ => failure.note,
    })
}

pub async fn discard(
    fluss: &Fluss,
    path: &TablePath,
    seen: &Sighting,
    owner: &Owner,
) -> Result<()> {
    let _turn = fluss.tables.take(path).await;
    let read = ReadAt::now();
    let has_same_partitions = seen.partitions.is_empty()
        || catalog::partitions(&fluss.servers, path).await? == seen.partitions;
    if has_same_partitions && fluss.records.never_led(&fluss.servers, path, seen).await? {
        let live = catalog::describe(&fluss.servers, path).await?;
        drop_table(fluss, path, live, (seen.id, seen.origin, owner), read).await?;
    }
    Ok(())
}

/// A partition that has come since the ledger was written would leave replicas that nobody follows.
pub async fn drop(fluss: &Fluss, target: &DeletionTarget, owner: &Owner) -> Result<()> {
    let (path, _turn, read) = (&target.path, fluss.tables.take(&target.path).await, ReadAt::now());
    let live = catalog::describe_with_partitions(&fluss.servers, path).await?;
    let known: BTreeSet<_> = target.partitions.iter().map(|it| Some(it.id)).collect();
    let mut partitions = live.iter().flat_map(|live| &live.definition.partitions);
    if partitions.any(|partition| !known.contains(&partition.id)) {
        return Err(has_changed());
    }
    drop_table(fluss, path, live, (target.table_id, target.origin, owner), read).await
}

/// Only if the `live` one has that id, origin and owner.
async fn drop_table(
    fluss: &Fluss,
    path: &TablePath,
    live: Option<LiveTable>,
    (id, origin, owner): (TableId, Origin, &Owner),
    read: ReadAt,
) -> Result<()> {
    let is_same = |table: &LiveTable| table.id == id && table.origin == origin;
    if live.is_some_and(|table| is_same(&table) && table.marker.naming(owner).is_some()) {
        read.check()?;
        fluss
            .servers
            .call(&DropTableRequest { path: path.into(), ignore_if_missing: true })
            .await?;
    }
    Ok(())
}

fn create_partition(path: &TablePath, table: &Definition, name: &str) -> CreatePartitionRequest {
    CreatePartitionRequest {
        path: path.into(),
        spec: partition_spec(table, name),
        ignore_if_exists: true,
    }
}

fn partition_spec(table: &Definition, name: &str) -> PartitionSpec {
    let pairs = table.partition_key.iter().zip(name.split(PARTITION_SEPARATOR));
    let pair = |(key, value): (&String, &str)| KeyValue { key: key.clone(), value: value.into() };
    PartitionSpec { values: pairs.map(pair).collect() }
}
