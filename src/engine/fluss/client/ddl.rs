//! Sends changes to Fluss's catalog.
//!
//! Fluss takes a change by table name, with no precondition. So each change is sent only just after
//! a read has shown that the name still stands for the table that the caller means.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    catalog, descriptor,
    fluss_client::FlussClient,
    replica_status::ReplicaStatus,
    wire::{
        code,
        messages::{
            AlterTableRequest, CreatePartitionRequest, DropPartitionRequest, DropTableRequest,
            KeyValue, NewBucketCount, NewColumn, PartitionSpec, PropertyChange, SetBucketsRequest,
        },
    },
};
use crate::{
    engine::{
        catalog::{Applied, RecentRead},
        error::{EngineError, ErrorKind, Result},
        fluss::dialect::{
            FlussDialect,
            names::{IN_LAKE, MARKER_KEY, PARTITION_SEPARATOR},
            release::Release,
            retention::KEPT,
        },
    },
    guard::Guard,
    schema::{
        Buckets, Change, Column, Definition, DeletionTarget, Dialect, LiveTable, Origin, Owner,
        PartitionDefinition, TableId, TablePath,
    },
};

/// Adds a partition to the table that was `seen`.
pub async fn add_partition(
    fluss: &FlussClient,
    path: &TablePath,
    seen: &ReplicaStatus,
    name: &str,
) -> Result<()> {
    let live = catalog::describe(&fluss.servers, path).await?;
    let live = live.filter(|live| live.id == seen.id && !live.origin.contradicts(&seen.origin));
    let partition = PartitionDefinition { name: name.into(), ..PartitionDefinition::default() };
    alter(
        fluss,
        path,
        &live.ok_or_else(EngineError::table_changed)?,
        &Change::AddPartition(partition),
    )
    .await
}

pub async fn mark(
    fluss: &FlussClient,
    path: &TablePath,
    seen: &LiveTable,
    owner: Option<&Owner>,
) -> Result<()> {
    let key = MARKER_KEY.to_owned();
    let set = BTreeMap::from_iter(owner.map(|owner| (key.clone(), owner.on(path).encode())));
    let unset = Vec::from_iter(owner.is_none().then_some(key));
    alter(fluss, path, seen, &Change::Properties { set, unset }).await
}

pub async fn alter(
    fluss: &FlussClient,
    path: &TablePath,
    seen: &LiveTable,
    step: &Change,
) -> Result<()> {
    let servers = &fluss.servers;
    let _lock = fluss.table_locks.acquire(path).await;
    let read = RecentRead::now();
    // Fluss reads a znode for each partition to list them, so they are listed only to drop one.
    let live = match step {
        Change::DropPartition(_) => catalog::describe_with_partitions(servers, path).await?,
        _ => catalog::describe(servers, path).await?,
    };
    if !live.is_some_and(|live| is_same_for(step, &live, seen)) {
        return Err(EngineError::table_changed());
    }
    if matches!(step, Change::AddPartition(_)) && !fluss.noticed.has(servers, seen.id).await? {
        return Err(ErrorKind::TableBusy.because(
            "the coordinator has not noticed the table, and a partition of it would stop all elections",
        ));
    }
    let release = servers.release().await?;
    if release > Release::V0_9
        && needs_tablets_of_1_0(path, step, &seen.definition)
        && let Some(server) = servers.first_of_0_9().await?
    {
        let why =
            format!("server {server} runs Fluss 0.9, and would not follow this change; upgrade it");
        return Err(ErrorKind::Failed.because(why));
    }
    read.check()?;
    let request = AlterTableRequest { path: path.into(), ..AlterTableRequest::default() };
    let sent = match step {
        // Fluss 0.9 would report success, and ignore the aggregate.
        Change::AddColumn { column: Column { aggregate: Some(_), .. }, .. }
            if release == Release::V0_9 =>
        {
            return Err(
                ErrorKind::Refused.because("Fluss 0.9 cannot add a column with an aggregate")
            );
        }
        Change::SetBuckets(Buckets::Count(count)) if release == Release::V1 => {
            let buckets = NewBucketCount { count: *count };
            servers
                .change(&SetBucketsRequest { path: path.into(), ignore_if_missing: false, buckets })
                .await
        }
        Change::AddColumn { column, .. } => {
            let parameters = column.aggregate.iter().flat_map(|it| it.parameters.clone());
            let columns = vec![NewColumn {
                name: column.name.clone(),
                comment: column.comment.clone(),
                type_json: descriptor::encode_new_type(&column.data_type),
                position: 0,
                aggregate: column.aggregate.as_ref().map(|it| it.function.clone()),
                aggregate_parameters: parameters
                    .map(|(key, value)| KeyValue { key, value })
                    .collect(),
            }];
            servers.change(&AlterTableRequest { columns, ..request }).await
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
                .change(&AlterTableRequest { properties: changes.map(change).collect(), ..request })
                .await
        }
        Change::AddPartition(partition) => {
            servers.change(&create_partition(path, &seen.definition, &partition.name)).await
        }
        Change::DropPartition(name) => {
            let spec = partition_spec(&seen.definition, name);
            servers
                .change(&DropPartitionRequest { path: path.into(), spec, ignore_if_missing: true })
                .await
        }
        _ => return Err(ErrorKind::Refused.because("Fluss has no call for that change")),
    };
    // Fluss refuses some changes with its catch-all code. An unhealthy coordinator gives the same
    // code, and so does a lake whose catalog is down. Neither of those is a refusal.
    let reaches_lake = seen.definition.properties.contains_key(IN_LAKE)
        || matches!(step, Change::Properties { set, .. } if set.contains_key(IN_LAKE));
    match sent {
        Err(error)
            if error.has_code(code::UNKNOWN) && error.kind == ErrorKind::Failed && reaches_lake =>
        {
            let why =
                format!("the change is tried again, since the lake's catalog may be down: {error}");
            Err(ErrorKind::Failed.because(why))
        }
        Err(error) if error.has_code(code::UNKNOWN) && catalog::is_answering(servers).await => {
            Err(ErrorKind::Refused.because(error))
        }
        sent => sent,
    }
}

/// Whether a tablet server of 0.9 would not follow the step. It would, for example, go on deleting
/// by the old TTL. Only the coordinator reads the retention.
fn needs_tablets_of_1_0(path: &TablePath, step: &Change, table: &Definition) -> bool {
    match step {
        Change::Properties { set, unset } if set.keys().chain(unset).all(|key| key == KEPT) => {
            false
        }
        _ => FlussDialect(Some(Release::V0_9)).assess(path, step, table).is_err(),
    }
}

/// Whether `live` is still the table that was `seen`, in everything that `step` depends on.
fn is_same_for(step: &Change, live: &LiveTable, seen: &LiveTable) -> bool {
    live.id == seen.id
        && live.origin == seen.origin
        && live.marker == seen.marker
        && live.definition.properties == seen.definition.properties
        && step.partitions_losing_rows(&live.definition)
            == step.partitions_losing_rows(&seen.definition)
}

/// Drops `owner`'s table if it has no partition, and ZooKeeper still shows that none of its buckets
/// has ever had a leader.
pub async fn discard(
    fluss: &FlussClient,
    path: &TablePath,
    seen: &ReplicaStatus,
    owner: &Owner,
) -> Result<Applied> {
    let _lock = fluss.table_locks.acquire(path).await;
    let read = RecentRead::now();
    if !fluss.zookeeper.never_led(&fluss.servers, path, seen).await? {
        return Ok(Applied::Skipped);
    }
    let live = catalog::describe_with_partitions(&fluss.servers, path).await?;
    match live.filter(|live| live.definition.partitions.is_empty()) {
        Some(live) if is_to_drop(&live, seen.id, seen.origin, owner) => {
            send_drop(fluss, path, read).await
        }
        _ => Ok(Applied::Skipped),
    }
}

pub async fn drop(fluss: &FlussClient, target: &DeletionTarget, owner: &Owner) -> Result<Applied> {
    let _lock = fluss.table_locks.acquire(&target.path).await;
    let read = RecentRead::now();
    let live = catalog::describe_with_partitions(&fluss.servers, &target.path).await?;
    let Some(live) = live.filter(|live| is_to_drop(live, target.table_id, target.origin, owner))
    else {
        return Ok(Applied::Skipped);
    };
    // A partition that is newer than the ledger would leave replicas whose deletion nobody checks.
    let recorded: BTreeSet<_> = target.partitions.iter().map(|it| Some(it.id)).collect();
    if live.definition.partitions.iter().any(|partition| !recorded.contains(&partition.id)) {
        return Err(EngineError::table_changed());
    }
    send_drop(fluss, &target.path, read).await
}

fn is_to_drop(live: &LiveTable, id: TableId, origin: Origin, owner: &Owner) -> bool {
    Guard::FlussIdBeforeDrop.allows(live.id == id && live.origin == origin)
        && Guard::Owner.allows(live.marker.naming(owner).is_some())
}

async fn send_drop(fluss: &FlussClient, path: &TablePath, read: RecentRead) -> Result<Applied> {
    read.check()?;
    let request = DropTableRequest { path: path.into(), ignore_if_missing: false };
    match fluss.servers.change(&request).await {
        Err(error) if error.has_code(code::TABLE_MISSING) => Ok(Applied::Skipped),
        dropped => dropped.map(|()| Applied::Done),
    }
}

pub(super) fn create_partition(
    path: &TablePath,
    table: &Definition,
    name: &str,
) -> CreatePartitionRequest {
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
