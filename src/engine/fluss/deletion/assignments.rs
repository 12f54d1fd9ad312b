//! Tells the assignment of a dropped table from that of one being created, by ZooKeeper alone.
//!
//! The order of the reads is the safeguard: the election first, and the registration afterwards.
//! Only a registered id gets an election, so an id that has had one and then is not registered was
//! dropped.

use std::collections::{BTreeMap, HashMap};

use crate::{
    engine::{
        error::Result,
        fluss::client::{
            FlussClient,
            metadata_store::{
                Assignment, DATABASES, Registration, assignment_path, registration_path,
            },
            znodes::parse,
        },
    },
    schema::{
        AssignmentId, DeletionTarget, Origin, Partition, PartitionId, ServerId, TableId, TablePath,
    },
};

/// Where one assignment's replicas are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub target: DeletionTarget,
    pub replicas: BTreeMap<ServerId, u32>,
}

/// An assignment that the coordinator's list of tables does not explain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnlistedAssignment {
    /// The id is registered, so it is either new or hidden from this user.
    Registered,
    /// The id has had an election, and is no longer registered.
    Dropped(Placement),
    /// The id has no election and no registration, so it may be a creation in progress.
    NeverElected(Placement),
}

/// Finds out what each of these assignments is. One that has been deleted meanwhile is left out.
pub async fn explain(
    fluss: &FlussClient,
    ids: &[AssignmentId],
) -> Result<BTreeMap<AssignmentId, UnlistedAssignment>> {
    let paths = ids.iter().map(|id| assignment_path(*id));
    let paths = paths.flat_map(|path| [format!("{path}/buckets"), path]);
    let nodes = fluss.zookeeper.read(&fluss.servers, paths.collect()).await?;
    let tables = registered_tables(fluss).await?;
    let mut partitions = HashMap::new();
    let mut explained = BTreeMap::new();
    for (id, pair) in ids.iter().zip(nodes.chunks(2)) {
        let [elections, Some(assignment)] = pair else { continue };
        let assignment: Assignment = parse(assignment)?;
        let (table, partition) = match (*id, assignment.table_id) {
            (AssignmentId::Table(table), _) => (table, None),
            (AssignmentId::Partition(partition), Some(table)) => (table, Some(partition)),
            (AssignmentId::Partition(_), None) => continue,
        };
        let is_registered = match (tables.get(&table), partition) {
            (Some(path), Some(partition)) => {
                if !partitions.contains_key(path) {
                    partitions.insert(path, registered_partitions(fluss, path).await?);
                }
                partitions.get(path).is_none_or(|live| live.contains(&partition))
            }
            (path, _) => path.is_some(),
        };
        let placement = placement(tables.get(&table), table, partition, &assignment);
        let unlisted = if is_registered {
            UnlistedAssignment::Registered
        } else if elections.is_some() {
            UnlistedAssignment::Dropped(placement)
        } else {
            UnlistedAssignment::NeverElected(placement)
        };
        explained.insert(*id, unlisted);
    }
    Ok(explained)
}

/// Lists every registered table, including those that the Engine's user may not see.
pub async fn registered_tables(fluss: &FlussClient) -> Result<HashMap<TableId, TablePath>> {
    let mut tables = HashMap::new();
    for database in fluss.zookeeper.children(&fluss.servers, DATABASES).await? {
        for (table, entry) in
            registrations(fluss, &format!("{DATABASES}/{database}/tables")).await?
        {
            tables.insert(TableId(entry.table_id), TablePath { database: database.clone(), table });
        }
    }
    Ok(tables)
}

async fn registered_partitions(fluss: &FlussClient, path: &TablePath) -> Result<Vec<PartitionId>> {
    let parent = format!("{}/partitions", registration_path(path, None));
    let entries = registrations(fluss, &parent).await?;
    Ok(entries.iter().filter_map(|(_, entry)| entry.partition_id.map(PartitionId)).collect())
}

async fn registrations(fluss: &FlussClient, parent: &str) -> Result<Vec<(String, Registration)>> {
    let names = fluss.zookeeper.children(&fluss.servers, parent).await?;
    let paths = names.iter().map(|name| format!("{parent}/{name}")).collect();
    let nodes = names.into_iter().zip(fluss.zookeeper.read(&fluss.servers, paths).await?);
    let mut registrations = Vec::new();
    for (name, node) in nodes {
        // A table's znode is empty while the table is being created.
        if let Some(node) = node
            && !node.data.is_empty()
        {
            registrations.push((name, parse(&node)?));
        }
    }
    Ok(registrations)
}

/// Builds the placement of an assignment. The name of what was dropped is gone, so the target has a
/// stand-in for it. That is enough, because a server finds an open log by its ids.
fn placement(
    path: Option<&TablePath>,
    table_id: TableId,
    partition: Option<PartitionId>,
    Assignment { buckets, .. }: &Assignment,
) -> Placement {
    let mut replicas = BTreeMap::<ServerId, u32>::new();
    for server in buckets.values().flatten() {
        *replicas.entry(*server).or_default() += 1;
    }
    let target = DeletionTarget {
        path: path.cloned().unwrap_or_default(),
        table_id,
        origin: Origin::default(),
        database_created_at: None,
        whole_table: partition.is_none(),
        partitions: partition
            .iter()
            .map(|&id| Partition { id, name: format!("id-{id}") })
            .collect(),
        buckets: buckets.len().try_into().unwrap_or_default(),
    };
    Placement { target, replicas }
}
