//! Looks at many tables at once: the coordinator first, then every replica, then ZooKeeper.
//!
//! In that order, a leader that passes while ZooKeeper still names it led when it was asked.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use futures::{StreamExt, future::join_all, stream};

use super::{
    catalog, descriptor,
    fluss_client::FlussClient,
    replica_status::{Bucket, Election, Leadership, ReplicaStatus},
    server_reads,
    wire::messages::{BucketMetadata, MetadataRequest, Path, TableInfoResponse, TableMetadata},
};
use crate::{
    engine::error::{EngineError, ErrorKind, Result},
    schema::{BucketId, LiveTable, Origin, Partition, PartitionId, ServerId, TableId, TablePath},
    status::text,
};

const PARTITIONED_TABLES_AT_ONCE: usize = 8;
const MOST_REPLICAS: usize = 100;

/// Checks one table, in the same calls as any others that are asked for meanwhile.
pub async fn one(fluss: &FlussClient, path: &TablePath) -> Result<ReplicaStatus> {
    let probe_all = |paths: Vec<TablePath>| async move { many(fluss, &paths).await };
    fluss.probes.ask(path.clone(), probe_all).await.ok_or_else(EngineError::cut_short)?
}

/// As [`one`], and also returns the definition from the coordinator's cache, in no more calls.
pub async fn one_with_definition(
    fluss: &FlussClient,
    path: &TablePath,
) -> Result<(LiveTable, ReplicaStatus)> {
    let probe_all =
        |paths: Vec<TablePath>| async move { many_with_definitions(fluss, &paths).await };
    fluss.cached_reads.ask(path.clone(), probe_all).await.ok_or_else(EngineError::cut_short)?
}

/// Returns one result for each path.
pub async fn many(fluss: &FlussClient, paths: &[TablePath]) -> Vec<Result<ReplicaStatus>> {
    of_listed(fluss, paths, catalog::metadata(&fluss.servers, paths).await).await
}

async fn many_with_definitions(
    fluss: &FlussClient,
    paths: &[TablePath],
) -> Vec<Result<(LiveTable, ReplicaStatus)>> {
    let tables = catalog::metadata(&fluss.servers, paths).await;
    let replica_statuses = of_listed(fluss, paths, tables.clone()).await;
    let both = |((path, table), replica_status): (
        (&TablePath, Result<TableMetadata>),
        Result<ReplicaStatus>,
    )| {
        let (TableMetadata { table_id, schema_id, json, created_time, .. }, replica_status) =
            (table?, replica_status?);
        let mut live = descriptor::decode(
            path,
            &TableInfoResponse { table_id, schema_id, json: json.into(), created_time },
        )?;
        live.definition.partitions =
            replica_status.partitions.iter().cloned().map(Into::into).collect();
        Ok((live, replica_status))
    };
    paths.iter().zip(tables).zip(replica_statuses).map(both).collect()
}

async fn of_listed(
    fluss: &FlussClient,
    paths: &[TablePath],
    tables: Vec<Result<TableMetadata>>,
) -> Vec<Result<ReplicaStatus>> {
    let placements: Vec<_> =
        paths.iter().zip(tables).map(|(path, table)| placement(fluss, path, table)).collect();
    let mut replica_statuses: Vec<Result<ReplicaStatus>> =
        stream::iter(placements).buffered(PARTITIONED_TABLES_AT_ONCE).collect().await;
    let mut found: Vec<&mut ReplicaStatus> = replica_statuses.iter_mut().flatten().collect();
    if !found.is_empty() {
        add_answers(fluss, &mut found).await;
        add_records(fluss, &mut found).await;
    }
    replica_statuses
}

/// Where the coordinator says that the buckets are. Every replica is silent so far.
async fn placement(
    fluss: &FlussClient,
    path: &TablePath,
    table: Result<TableMetadata>,
) -> Result<ReplicaStatus> {
    let table = table?;
    let id = TableId(table.table_id);
    let mut revision = DefaultHasher::new();
    table.json.hash(&mut revision);
    let mut buckets = buckets(id, None, &table.buckets)?;
    let mut partitions = Vec::new();
    // Only a partitioned table has no buckets of its own.
    if buckets.is_empty() {
        partitions = catalog::partitions(&fluss.servers, path).await?;
        buckets = partition_buckets(fluss, path, id, &partitions).await?;
    }
    buckets.sort_by_key(|bucket| bucket.id);
    buckets.dedup_by_key(|bucket| bucket.id);
    Ok(ReplicaStatus {
        id,
        origin: Origin::created(table.created_time),
        revision: revision.finish(),
        partitions,
        buckets,
        addresses: BTreeMap::new(),
        silences: BTreeMap::new(),
        records_unread: None,
    })
}

async fn partition_buckets(
    fluss: &FlussClient,
    path: &TablePath,
    table: TableId,
    partitions: &[Partition],
) -> Result<Vec<Bucket>> {
    let named = |p: &Partition| Path { partition: Some(p.name.clone()), ..path.into() };
    let request =
        MetadataRequest { tables: Vec::new(), partitions: partitions.iter().map(named).collect() };
    let reply = fluss.servers.metadata(&request).await?;
    let placed = reply.partitions.iter().filter(|p| p.table_id == table.0 && !p.buckets.is_empty());
    let mut placed: BTreeMap<i64, _> = placed.map(|p| (p.partition_id, &p.buckets)).collect();
    let mut all = Vec::new();
    for Partition { id, name } in partitions {
        let behind = || {
            ErrorKind::Busy.because(format!("the coordinator has not yet placed partition {name}"))
        };
        all.extend(buckets(table, Some(*id), placed.remove(&id.0).ok_or_else(behind)?)?);
    }
    Ok(all)
}

/// A deletion counts up to the highest number, so that must not be a wild one.
fn buckets(
    table: TableId,
    partition: Option<PartitionId>,
    listed: &[BucketMetadata],
) -> Result<Vec<Bucket>> {
    let checked = |it: &BucketMetadata| {
        let fault = if !usize::try_from(it.bucket).is_ok_and(|number| number < listed.len()) {
            format!("among only {}", text::count(listed.len(), "bucket"))
        } else if it.replicas.len() > MOST_REPLICAS {
            format!("with more than {MOST_REPLICAS} replicas")
        } else {
            return Ok(bucket(table, partition, it));
        };
        let number = it.bucket;
        Err(ErrorKind::Failed.because(format!("the coordinator lists bucket {number} {fault}")))
    };
    listed.iter().map(checked).collect()
}

fn bucket(table: TableId, partition: Option<PartitionId>, metadata: &BucketMetadata) -> Bucket {
    let leader = metadata.leader.filter(|leader| *leader >= 0).map(ServerId::from);
    Bucket {
        id: BucketId { table, partition, number: metadata.bucket },
        replicas: metadata
            .replicas
            .iter()
            .map(|server| (ServerId::from(*server), Leadership::Silent))
            .collect(),
        election: leader
            .map(|leader| Election { leader, epoch: metadata.leader_epoch.unwrap_or_default() }),
        record: None,
    }
}

async fn add_answers(fluss: &FlussClient, replica_statuses: &mut [&mut ReplicaStatus]) {
    let assigned = Bucket::by_server(
        replica_statuses.iter().flat_map(|replica_status| &replica_status.buckets),
    );
    let asked = assigned
        .into_iter()
        .map(|(server, buckets)| async move { (server, ask(fluss, server, buckets).await) });
    let replies: BTreeMap<ServerId, _> = join_all(asked).await.into_iter().collect();
    for ReplicaStatus { buckets, addresses, silences, .. } in
        replica_statuses.iter_mut().map(|replica_status| &mut **replica_status)
    {
        for Bucket { id, replicas, .. } in buckets {
            for (server, answer) in replicas {
                let reply = replies.get(server).and_then(|reply| match reply {
                    Ok((address, answers)) => {
                        Some(answers.get(id)?.as_ref().map(|leads| (address, *leads)))
                    }
                    Err(error) => Some(Err(error)),
                });
                match reply {
                    Some(Ok((address, leads))) => {
                        *answer = if leads { Leadership::Leads } else { Leadership::DoesNotLead };
                        addresses.entry(*server).or_insert_with(|| address.clone());
                    }
                    Some(Err(error)) => {
                        _ = silences.entry(*server).or_insert_with(|| error.to_string())
                    }
                    None => {}
                }
            }
        }
    }
}

/// The server's address, and whether it leads each bucket.
pub async fn ask(
    fluss: &FlussClient,
    server: ServerId,
    mut buckets: Vec<BucketId>,
) -> Result<(String, BTreeMap<BucketId, Result<bool>>)> {
    // Two Tables may watch one table.
    buckets.sort();
    buckets.dedup();
    let tablet = fluss.servers.tablet(server)?;
    let peer = fluss.servers.probe_socket(&tablet).await?;
    Ok((tablet.address.clone(), server_reads::leadership(&peer, &buckets).await?))
}

async fn add_records(fluss: &FlussClient, replica_statuses: &mut [&mut ReplicaStatus]) {
    let ids: Vec<BucketId> =
        replica_statuses.iter().flat_map(|s| &s.buckets).map(|bucket| bucket.id).collect();
    match fluss.zookeeper.of_buckets(&fluss.servers, &ids).await {
        Ok(records) => {
            let buckets =
                replica_statuses.iter_mut().flat_map(|replica_status| &mut replica_status.buckets);
            buckets.zip(records).for_each(|(bucket, record)| bucket.record = record);
            fluss.history.observe(
                replica_statuses.iter().flat_map(|replica_status| &replica_status.buckets),
            );
        }
        Err(error) => {
            replica_statuses.iter_mut().for_each(|s| s.records_unread = Some(error.clone().into()))
        }
    }
}
