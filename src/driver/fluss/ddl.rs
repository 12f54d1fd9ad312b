//! Changes to the catalog. Fluss takes them by name with no precondition, so each is sent only
//! just after a read has shown that the name still stands for the table that the caller means.

use super::{
    Fluss, ReadAt,
    catalog::{self, PARTITION_SEPARATOR},
    descriptor,
    wire::{
        Release, code,
        messages::{
            AlterTableRequest, CreateDatabaseRequest, CreatePartitionRequest, CreateTableRequest,
            DropPartitionRequest, DropTableRequest, KeyValue, PartitionSpec, PropertyChange,
        },
    },
};
use crate::{
    driver::Result,
    model::{Definition, DeletionTarget, LiveTable, Owner, Reason, Sighting, TableId, TablePath},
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
    Ok(())
}

pub async fn mark(fluss: &Fluss, path: &TablePath, seen: &LiveTable, owner: &Owner) -> Result<()> {
    const SET: i32 = 0;
    let _turn = fluss.tables.take(path).await;
    let read = ReadAt::now();
    if is_unchanged(fluss, path, seen).await? {
        let (key, value) = (descriptor::MARKER_KEY.into(), Some(owner.encode()));
        let properties = vec![PropertyChange { key, value, operation: SET }];
        read.check()?;
        let request = AlterTableRequest { path: path.into(), ignore_if_missing: false, properties };
        fluss.servers.call(&request).await?;
    }
    Ok(())
}

pub async fn create_partitions(
    fluss: &Fluss,
    path: &TablePath,
    seen: &LiveTable,
    names: &[String],
) -> Result<()> {
    let _turn = fluss.tables.take(path).await;
    for name in names {
        if !is_unchanged(fluss, path, seen).await? {
            break;
        }
        let spec = partition_spec(seen, name);
        fluss
            .servers
            .call(&CreatePartitionRequest { path: path.into(), spec, ignore_if_exists: true })
            .await?;
    }
    Ok(())
}

pub async fn drop_target(fluss: &Fluss, target: &DeletionTarget, owner: &Owner) -> Result<()> {
    let path = &target.path;
    let _turn = fluss.tables.take(path).await;
    if target.whole_table {
        return drop_table(fluss, path, target.table_id, owner, ReadAt::now()).await;
    }
    for partition in &target.partitions {
        let read = ReadAt::now();
        let Some(table) = owned(fluss, path, target.table_id, owner).await? else { break };
        if catalog::partitions(&fluss.servers, path).await?.contains(partition) {
            let spec = partition_spec(&table, &partition.name);
            read.check()?;
            fluss
                .servers
                .call(&DropPartitionRequest { path: path.into(), spec, ignore_if_missing: true })
                .await?;
        }
    }
    Ok(())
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
        drop_table(fluss, path, seen.id, owner, read).await?;
    }
    Ok(())
}

async fn drop_table(
    fluss: &Fluss,
    path: &TablePath,
    id: TableId,
    owner: &Owner,
    read: ReadAt,
) -> Result<()> {
    if owned(fluss, path, id, owner).await?.is_some() {
        read.check()?;
        fluss
            .servers
            .call(&DropTableRequest { path: path.into(), ignore_if_missing: true })
            .await?;
    }
    Ok(())
}

async fn owned(
    fluss: &Fluss,
    path: &TablePath,
    id: TableId,
    owner: &Owner,
) -> Result<Option<LiveTable>> {
    let table = catalog::describe(&fluss.servers, path).await?;
    Ok(table.filter(|table| table.id == id && table.marker.naming(owner).is_some()))
}

async fn is_unchanged(fluss: &Fluss, path: &TablePath, seen: &LiveTable) -> Result<bool> {
    let table = catalog::describe(&fluss.servers, path).await?;
    Ok(table.is_some_and(|table| table.id == seen.id && table.marker == seen.marker))
}

fn partition_spec(table: &LiveTable, name: &str) -> PartitionSpec {
    let pairs = table.definition.partition_key.iter().zip(name.split(PARTITION_SEPARATOR));
    let pair = |(key, value): (&String, &str)| KeyValue { key: key.clone(), value: value.into() };
    PartitionSpec { values: pairs.map(pair).collect() }
}
