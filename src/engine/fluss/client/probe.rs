//! Probes many tables at once: it asks the coordinator first, then every replica, then ZooKeeper.
//!
//! The order matters. If a server answers as leader and ZooKeeper still names it afterwards, then
//! it was the elected leader when it answered.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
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
    engine::{
        error::{EngineError, ErrorKind, Result},
        fluss::dialect::names::HISTORICAL_PARTITION,
    },
    schema::{BucketId, LiveTable, Origin, Partition, PartitionId, ServerId, TableId, TablePath},
    status::text,
};

/// Each partitioned table takes two more calls to the coordinator, so only a few go at once.
const PARTITIONED_TABLES_AT_ONCE: usize = 8;
/// A reply that lists more replicas for one bucket is taken to be corrupt.
const MOST_REPLICAS: usize = 100;

/// Probes one table, in the same calls as any others that are asked for meanwhile.
pub async fn one(fluss: &FlussClient, path: &TablePath) -> Result<ReplicaStatus> {
    let probe_all = |paths: Vec<TablePath>| async move { many(fluss, &paths).await };
    fluss.probes.ask(path.clone(), probe_all).await.ok_or_else(EngineError::cut_short)?
}

/// Does what [`one`] does, and also returns the definition from the coordinator's cache, with no
/// further call.
pub async fn one_with_definition(
    fluss: &FlussClient,
    path: &TablePath,
) -> Result<(LiveTable, ReplicaStatus)> {
    let probe_all =
        |paths: Vec<TablePath>| async move { many_with_definitions(fluss, &paths).await };
    fluss.cached_reads.ask(path.clone(), probe_all).await.ok_or_else(EngineError::cut_short)?
}

/// Probes the tables together, and returns one result for each path.
pub async fn many(fluss: &FlussClient, paths: &[TablePath]) -> Vec<Result<ReplicaStatus>> {
    of_listed(fluss, paths, catalog::metadata(&fluss.servers, paths).await).await
}

async fn many_with_definitions(
    fluss: &FlussClient,
    paths: &[TablePath],
) -> Vec<Result<(LiveTable, ReplicaStatus)>> {
    let tables = catalog::metadata(&fluss.servers, paths).await;
    let statuses = of_listed(fluss, paths, tables.clone()).await;
    let both = paths.iter().zip(tables).zip(statuses);
    both.map(|((path, table), status)| with_definition(path, table?, status?)).collect()
}

fn with_definition(
    path: &TablePath,
    table: TableMetadata,
    status: ReplicaStatus,
) -> Result<(LiveTable, ReplicaStatus)> {
    let TableMetadata { table_id, schema_id, json, created_time, .. } = table;
    let info = TableInfoResponse { table_id, schema_id, json: json.into(), created_time };
    let mut live = descriptor::decode(path, &info)?;
    let listed = status.partitions.iter().filter(|it| it.name != HISTORICAL_PARTITION);
    live.definition.partitions = listed.cloned().map(Into::into).collect();
    Ok((live, status))
}

/// Probes the tables whose metadata the coordinator has already given.
async fn of_listed<'a>(
    fluss: &FlussClient,
    paths: &'a [TablePath],
    tables: Vec<Result<TableMetadata>>,
) -> Vec<Result<ReplicaStatus>> {
    let placements: Vec<_> =
        paths.iter().zip(tables).map(|(path, table)| placement(fluss, path, table)).collect();
    let mut statuses: Vec<Result<ReplicaStatus>> =
        stream::iter(placements).buffered(PARTITIONED_TABLES_AT_ONCE).collect().await;
    let with_id = |(path, status): (&'a TablePath, &Result<ReplicaStatus>)| {
        Some((status.as_ref().ok()?.id, path))
    };
    let names: BTreeMap<TableId, &TablePath> =
        paths.iter().zip(&statuses).filter_map(with_id).collect();
    let mut found: Vec<&mut ReplicaStatus> = statuses.iter_mut().flatten().collect();
    if !found.is_empty() {
        add_answers(fluss, &names, &mut found).await;
        add_znodes(fluss, &mut found).await;
        share_equal_sets(&mut found);
        fluss.history.observe(found.iter().flat_map(|status| &status.buckets));
    }
    statuses
}

/// Builds a status from where the coordinator says that the buckets are. No replica has been asked
/// yet, so each is `Silent`.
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
    let mut is_unnoticed = false;
    // Only a partitioned table has no buckets of its own.
    if buckets.is_empty() {
        partitions = catalog::partitions(&fluss.servers, path).await?;
        if descriptor::has_historical_partition(&table) {
            partitions.extend(historical_partition(fluss, path).await?);
            partitions.sort();
        }
        buckets = partition_buckets(fluss, path, id, &partitions).await?;
        is_unnoticed = !fluss.noticed.has(&fluss.servers, id).await?;
    }
    buckets.sort_by_key(|bucket| bucket.id);
    buckets.dedup_by_key(|bucket| bucket.id);
    fluss.bucket_counts.record(&buckets, table.bucket_count_epoch > Some(0));
    Ok(ReplicaStatus {
        id,
        origin: Origin::created(table.created_time),
        revision: revision.finish(),
        partitions,
        buckets,
        addresses: Arc::default(),
        silences: BTreeMap::new(),
        zookeeper_failure: None,
        min_in_sync: None,
        is_unnoticed,
        upkeep: descriptor::upkeep(&table).map(Box::new),
        replication: descriptor::replication(&table),
    })
}

/// Finds the partition that Fluss keeps for lookups in the lake, and leaves out of its lists.
async fn historical_partition(fluss: &FlussClient, path: &TablePath) -> Result<Option<Partition>> {
    let partitions = vec![Path { partition: Some(HISTORICAL_PARTITION.into()), ..path.into() }];
    let reply = fluss.servers.metadata(&MetadataRequest { tables: Vec::new(), partitions }).await?;
    let found = reply.partitions.into_iter().next();
    Ok(found.map(|it| Partition { id: PartitionId(it.partition_id), name: it.name }))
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

/// Checks and converts the coordinator's list of buckets. A deletion later counts up to the highest
/// bucket number, so a number that is out of range is refused.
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
    // Each scan keeps this list, so it is given no spare room.
    let mut buckets = Vec::with_capacity(listed.len());
    for bucket in listed {
        buckets.push(checked(bucket)?);
    }
    Ok(buckets)
}

fn bucket(table: TableId, partition: Option<PartitionId>, metadata: &BucketMetadata) -> Bucket {
    let leader = metadata.leader.filter(|leader| *leader >= 0).map(ServerId::from);
    let unasked = |server: &i32| (ServerId::from(*server), Leadership::Silent);
    Bucket {
        id: BucketId { table, partition, number: metadata.bucket },
        replicas: Arc::new(metadata.replicas.iter().map(unasked).collect()),
        election: leader
            .map(|leader| Election { leader, epoch: metadata.leader_epoch.unwrap_or_default() }),
        record: None,
    }
}

/// Asks every assigned server which buckets it leads, and writes the answers into `statuses`.
async fn add_answers(
    fluss: &FlussClient,
    names: &BTreeMap<TableId, &TablePath>,
    statuses: &mut [&mut ReplicaStatus],
) {
    let assigned = Bucket::by_server(statuses.iter().flat_map(|status| &status.buckets));
    let asked = assigned.into_iter().map(|(server, buckets)| async move {
        (server, ask_with_cache(fluss, server, names, buckets).await)
    });
    let replies: BTreeMap<ServerId, _> = join_all(asked).await.into_iter().collect();
    let with_addresses = |servers: &BTreeSet<ServerId>| {
        let address = |server| Some((server, replies.get(&server)?.as_ref().ok()?.0.clone()));
        Arc::new(BTreeMap::from_iter(servers.iter().copied().filter_map(address)))
    };
    let mut addresses = BTreeMap::new();
    for status in statuses {
        let mut answering = BTreeSet::new();
        for Bucket { id, replicas, .. } in &mut status.buckets {
            for (server, leadership) in Arc::make_mut(replicas) {
                let answer = match replies.get(server) {
                    Some(Ok((_, answers))) => answers.get(id).map(Result::as_ref),
                    Some(Err(error)) => Some(Err(error)),
                    None => None,
                };
                match answer {
                    Some(Ok(leads)) => {
                        *leadership =
                            if *leads { Leadership::Leads } else { Leadership::DoesNotLead };
                        answering.insert(*server);
                    }
                    Some(Err(error)) => {
                        status.silences.entry(*server).or_insert_with(|| error.clone().into());
                    }
                    None => {}
                }
            }
        }
        status.addresses = addresses.entry(answering).or_insert_with_key(with_addresses).clone();
        status.min_in_sync = fluss.settings.min_in_sync(status.addresses.keys());
    }
}

/// Does what [`ask`] does, after it has had the server read any table that its cache lacks. Any
/// client's Metadata request has that effect.
async fn ask_with_cache(
    fluss: &FlussClient,
    server: ServerId,
    names: &BTreeMap<TableId, &TablePath>,
    buckets: Vec<BucketId>,
) -> Result<(String, BTreeMap<BucketId, Result<bool>>)> {
    let (address, mut answers) = ask(fluss, server, buckets).await?;
    let uncached =
        answers.iter().filter(|(_, it)| it.as_ref().is_err_and(server_reads::is_uncached));
    let uncached = Vec::from_iter(uncached.map(|(bucket, _)| *bucket));
    if uncached.is_empty() {
        return Ok((address, answers));
    }
    let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
    let tables =
        uncached.chunk_by(|a, b| a.table == b.table).filter_map(|it| names.get(&it.first()?.table));
    // One table that has just been dropped would fail a request for several.
    for table in Vec::from_iter(tables.map(|path| Path::from(*path))) {
        peer.call(&MetadataRequest { tables: vec![table], partitions: Vec::new() }).await.ok();
    }
    answers.extend(ask(fluss, server, uncached).await?.1);
    Ok((address, answers))
}

/// Asks one server. Returns its address, and whether it leads each bucket.
pub async fn ask(
    fluss: &FlussClient,
    server: ServerId,
    mut buckets: Vec<BucketId>,
) -> Result<(String, BTreeMap<BucketId, Result<bool>>)> {
    // A bucket is listed twice if two Tables name the same table.
    buckets.sort();
    buckets.dedup();
    let tablet = fluss.servers.tablet(server)?;
    let peer = fluss.servers.probe_socket(&tablet).await?;
    fluss.settings.refresh(server, &peer).await?;
    let record_end = |bucket: BucketId, end: i64| {
        let mut ends = fluss.log_ends.lock();
        if end > 0 {
            ends.insert((bucket, server), end)
        } else {
            ends.remove(&(bucket, server))
        };
    };
    Ok((
        tablet.address.clone(),
        server_reads::leadership_and_ends(fluss, &peer, &buckets, record_end).await?,
    ))
}

/// Reads each bucket's LeaderAndIsr znode into `statuses`, or records why that failed.
async fn add_znodes(fluss: &FlussClient, statuses: &mut [&mut ReplicaStatus]) {
    let ids: Vec<BucketId> =
        statuses.iter().flat_map(|s| &s.buckets).map(|bucket| bucket.id).collect();
    match fluss.zookeeper.of_buckets(&fluss.servers, &ids).await {
        Ok(znodes) => {
            let buckets = statuses.iter_mut().flat_map(|status| &mut status.buckets);
            for (bucket, znode) in buckets.zip(znodes) {
                bucket.record = znode;
            }
        }
        Err(error) => {
            for status in statuses {
                status.zookeeper_failure = Some(error.clone().into());
            }
        }
    }
}

/// Makes equal sets of servers share their memory. A cluster has few different ones, and each scan
/// keeps them and goes through them several times.
fn share_equal_sets(statuses: &mut [&mut ReplicaStatus]) {
    fn share<T: Eq + Hash>(known: &mut HashSet<Arc<T>>, value: &mut Arc<T>) {
        match known.get(value) {
            Some(equal) => *value = equal.clone(),
            None => _ = known.insert(value.clone()),
        }
    }
    let (mut answers, mut isrs) = (HashSet::new(), HashSet::new());
    for bucket in statuses.iter_mut().flat_map(|status| &mut status.buckets) {
        share(&mut answers, &mut bucket.replicas);
        if let Some(record) = &mut bucket.record {
            share(&mut isrs, &mut record.isr);
        }
    }
}
