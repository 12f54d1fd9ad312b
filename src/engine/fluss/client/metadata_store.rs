//! Reads the coordinator's znodes in ZooKeeper. No call to Fluss returns the ISR or the bucket
//! epoch.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    replica_status::{Election, LeaderAndIsr, ReplicaStatus},
    servers::Servers,
    wire::messages::{NotifyEntry, Path, wire_ids},
    znodes::{Coordinator, LEADING_COORDINATOR, Znodes, parse},
};
use crate::{
    engine::error::Result,
    net::Node,
    schema::{AssignmentId, BucketId, PartitionId, ServerId, TableId, TablePath},
};

pub const DATABASES: &str = "/metadata/databases";
const TABLES: &str = "/tabletservers/tables";
const SERVERS: &str = "/tabletservers/ids";
const PARTITIONS: &str = "/tabletservers/partitions";
/// Each scan builds a path for every bucket. With this much room, that takes one allocation.
const USUAL_PATH_LENGTH: usize = 80;

/// A read-only view of one cluster's ZooKeeper tree.
pub struct MetadataStore(pub Arc<Znodes>);

/// Everything that ZooKeeper has for one bucket's NotifyLeaderAndIsr.
pub struct Assigned {
    pub znode: LeaderAndIsr,
    /// The assigned replicas, in the coordinator's order.
    pub replicas: Vec<ServerId>,
    /// When each of those that are up last registered with ZooKeeper, by ZooKeeper's clock.
    pub registered_at: BTreeMap<ServerId, Timestamp>,
    /// Whether ZooKeeper shows that the leader has not restarted since its election. It does if the
    /// leader is older than the znode, or younger than the coordinator, which then saw it come up.
    pub has_steady_leader: bool,
    pub standby: Vec<i32>,
    /// The buckets of the table, or of this partition.
    pub bucket_count: usize,
    pub bucket_count_epoch: i64,
    /// A key of the LeaderAndIsr znode that no known release writes.
    pub unknown_key: Option<String>,
}

impl Assigned {
    /// Builds the bucket's entry for a NotifyLeaderAndIsr, or returns `None` if it has no leader.
    pub fn notice(&self, path: Path, bucket: BucketId) -> Option<NotifyEntry> {
        let election = self.znode.election?;
        Some(NotifyEntry {
            path,
            bucket: bucket.into(),
            leader: election.leader.0.try_into().ok()?,
            leader_epoch: election.epoch,
            replicas: wire_ids(&self.replicas),
            isr: wire_ids(&*self.znode.isr),
            bucket_epoch: self.znode.bucket_epoch,
            standby: self.standby.clone(),
            bucket_count: Some(self.bucket_count.try_into().ok()?),
            bucket_count_epoch: Some(self.bucket_count_epoch),
        })
    }
}

/// The rest of a LeaderAndIsr znode, which only a re-send needs.
#[derive(Deserialize)]
struct OtherKeys {
    #[serde(default)]
    standby_replicas: Vec<i32>,
    #[serde(flatten)]
    keys: BTreeMap<String, IgnoredAny>,
}

const KNOWN_KEYS: [&str; 6] =
    ["version", "leader", "leader_epoch", "isr", "coordinator_epoch", "bucket_epoch"];

#[derive(Deserialize)]
struct LeaderAndIsrJson {
    leader: i32,
    leader_epoch: i32,
    isr: BTreeSet<ServerId>,
    bucket_epoch: i32,
}

/// The znode that says on which servers the buckets of a table or partition are.
#[derive(Deserialize)]
pub struct Assignment {
    /// Only the assignment of a partition names its table.
    pub table_id: Option<TableId>,
    pub buckets: BTreeMap<i32, Vec<ServerId>>,
}

/// The znode that gives the name of a table or partition its id. A drop deletes it.
#[derive(Deserialize)]
pub struct Registration {
    pub table_id: i64,
    pub partition_id: Option<i64>,
    /// How often the table's bucket count has been changed.
    #[serde(default)]
    bucket_count_epoch: i64,
}

impl MetadataStore {
    /// Reads the LeaderAndIsr znode of each bucket. A bucket that has never had a leader has none.
    pub async fn of_buckets(
        &self,
        servers: &Servers,
        buckets: &[BucketId],
    ) -> Result<Vec<Option<LeaderAndIsr>>> {
        let nodes = self.read(servers, buckets.iter().map(leader_and_isr_path).collect()).await?;
        nodes.iter().map(|node| node.as_ref().map(leader_and_isr).transpose()).collect()
    }

    /// Reads only the version of each bucket's LeaderAndIsr znode.
    pub async fn versions(
        &self,
        servers: &Servers,
        buckets: &[BucketId],
    ) -> Result<Vec<Option<i64>>> {
        let nodes = self.read(servers, buckets.iter().map(leader_and_isr_path).collect()).await?;
        Ok(nodes.into_iter().map(|node| Some(node?.version)).collect())
    }

    /// Reads everything that a NotifyLeaderAndIsr holds, for those of `buckets` whose ids are still
    /// registered.
    pub async fn for_resend(
        &self,
        servers: &Servers,
        path: &TablePath,
        seen: &ReplicaStatus,
        buckets: &[BucketId],
    ) -> Result<BTreeMap<BucketId, Assigned>> {
        let assignments = self.assignments(servers, path, seen, buckets).await?;
        let others = [registration_path(path, None), LEADING_COORDINATOR.into()];
        let paths = buckets.iter().map(leader_and_isr_path).chain(others);
        let holders = assignments.values().flat_map(|it| it.buckets.values().flatten());
        let holders = BTreeSet::from_iter(holders.copied());
        let paths = paths.chain(holders.iter().map(|server| format!("{SERVERS}/{server}")));
        let mut nodes = self.read(servers, paths.collect()).await?;
        let registrations = nodes.split_off(nodes.len().saturating_sub(holders.len()));
        let registrations: BTreeMap<_, _> = holders.into_iter().zip(registrations).collect();
        let registered_at =
            |server: &ServerId| Some((*server, registrations.get(server)?.as_ref()?.created_at));
        let coordinator_since = nodes.pop().flatten().map(|node| node.created_at);
        let mut assigned = BTreeMap::new();
        let Some(table) = nodes.pop().flatten().filter(|it| !it.data.is_empty()) else {
            return Ok(assigned);
        };
        let Registration { bucket_count_epoch, .. } = parse(&table)?;
        for (bucket, node) in buckets.iter().zip(nodes) {
            if let Some(node) = node
                && let Some(assignment) = assignments.get(&assignment_path(*bucket))
                && let Some(replicas) = assignment.buckets.get(&bucket.number)
            {
                let OtherKeys { standby_replicas, keys } = parse(&node)?;
                let znode = leader_and_isr(&node)?;
                let leader = znode.election.and_then(|election| registered_at(&election.leader));
                let entry = Assigned {
                    znode,
                    has_steady_leader: leader.is_some_and(|(_, since)| {
                        since <= node.created_at || coordinator_since.is_some_and(|it| it <= since)
                    }),
                    replicas: replicas.clone(),
                    registered_at: replicas.iter().filter_map(registered_at).collect(),
                    standby: standby_replicas,
                    bucket_count: assignment.buckets.len(),
                    bucket_count_epoch,
                    unknown_key: keys.into_keys().find(|key| !KNOWN_KEYS.contains(&key.as_str())),
                };
                assigned.insert(*bucket, entry);
            }
        }
        Ok(assigned)
    }

    /// Whether the buckets that were `seen` are still registered, and none has ever had a leader.
    /// The first election makes a `buckets` znode under the assignment, and that znode stays.
    pub async fn never_led(
        &self,
        servers: &Servers,
        path: &TablePath,
        seen: &ReplicaStatus,
    ) -> Result<bool> {
        servers.capabilities().await?.require_repairs()?;
        let buckets: Vec<BucketId> = seen.buckets.iter().map(|bucket| bucket.id).collect();
        let expected: BTreeSet<String> = buckets.iter().copied().map(assignment_path).collect();
        let assigned = self.assignments(servers, path, seen, &buckets).await?;
        let elections = expected.iter().map(|assignment| format!("{assignment}/buckets"));
        let elections = self.read(servers, elections.collect()).await?;
        Ok(assigned.len() == expected.len() && elections.iter().all(Option::is_none))
    }

    /// Reads a table's znode, if that gives its name this id.
    pub async fn registration(
        &self,
        servers: &Servers,
        path: &TablePath,
        id: TableId,
    ) -> Result<Option<Node>> {
        let node = self.read(servers, vec![registration_path(path, None)]).await?.pop().flatten();
        let Some(node) = node.filter(|node| !node.data.is_empty()) else { return Ok(None) };
        let Registration { table_id, .. } = parse(&node)?;
        Ok((table_id == id.0).then_some(node))
    }

    /// Reads the assignments of `buckets`, by znode path. It leaves out any table or partition
    /// whose name is no longer registered under the id that was `seen`.
    async fn assignments(
        &self,
        servers: &Servers,
        path: &TablePath,
        seen: &ReplicaStatus,
        buckets: &[BucketId],
    ) -> Result<BTreeMap<String, Assignment>> {
        let by_assignment: BTreeMap<String, &BucketId> =
            buckets.iter().map(|id| (assignment_path(*id), id)).collect();
        let paths = by_assignment.iter().flat_map(|(assignment, bucket)| {
            let partition = seen.partition(bucket.partition).map(|partition| &*partition.name);
            [registration_path(path, partition), assignment.clone()]
        });
        let nodes = self.read(servers, paths.collect()).await?;
        let mut assignments = BTreeMap::new();
        for ((path, bucket), pair) in by_assignment.into_iter().zip(nodes.chunks(2)) {
            // A table's znode is empty while the table is being created.
            if let [Some(registration), Some(assignment)] = pair
                && !registration.data.is_empty()
            {
                let Registration { table_id, partition_id, .. } = parse(registration)?;
                if (table_id, partition_id) == (bucket.table.0, bucket.partition.map(|id| id.0)) {
                    assignments.insert(path, parse(assignment)?);
                }
            }
        }
        Ok(assignments)
    }

    /// Lists every table and partition that has an assignment, whether or not it is registered.
    pub async fn assignment_ids(&self, servers: &Servers) -> Result<BTreeSet<AssignmentId>> {
        let numbers = |names: Vec<String>| names.into_iter().filter_map(|name| name.parse().ok());
        let tables = numbers(self.children(servers, TABLES).await?).map(TableId);
        let partitions = numbers(self.children(servers, PARTITIONS).await?).map(PartitionId);
        Ok(tables.map(AssignmentId::Table).chain(partitions.map(AssignmentId::Partition)).collect())
    }

    /// Lists the children of a znode, of which a missing znode has none. It first makes the same
    /// check as [`Self::read`].
    pub async fn children(&self, servers: &Servers, path: &str) -> Result<Vec<String>> {
        self.read(servers, Vec::new()).await?;
        self.0.children(path).await
    }

    /// Reads znodes below the root. It fails unless this ZooKeeper names the coordinator that we
    /// talk to, so that a wrong root or another cluster's ensemble is never taken for missing
    /// znodes.
    pub async fn read(&self, servers: &Servers, paths: Vec<String>) -> Result<Vec<Option<Node>>> {
        let mut nodes =
            self.0.read([LEADING_COORDINATOR.into()].into_iter().chain(paths)).await?.into_iter();
        let active = nodes.next().flatten().map(|node| parse::<Coordinator>(&node)).transpose()?;
        let ours =
            servers.advertised_coordinator().map(|node| format!("{}:{}", node.host, node.port));
        match active.zip(ours) {
            Some((active, ours)) if active.listeners().any(|(_, address)| address == ours) => {
                Ok(nodes.collect())
            }
            _ => Err(self.0.unavailable(format!(
                "its root {} does not name this cluster's coordinator",
                self.0.root
            ))),
        }
    }

    /// Lists the tables whose znodes are empty, if no coordinator is registered. With none to
    /// compare, nothing shows that this is the right ZooKeeper, so the result may only be reported.
    pub async fn unregistered_without_coordinator(&self) -> Result<Vec<TablePath>> {
        if self.0.leading_coordinator().await?.is_some() {
            return Ok(Vec::new());
        }
        let mut paths = Vec::new();
        for database in self.0.children(DATABASES).await? {
            let tables = self.0.children(&format!("{DATABASES}/{database}/tables")).await?;
            paths.extend(
                tables.into_iter().map(|table| TablePath { database: database.clone(), table }),
            );
        }
        let nodes = self.0.read(paths.iter().map(|path| registration_path(path, None))).await?;
        let empty = paths.into_iter().zip(nodes).filter(|(_, node)| is_empty(node));
        Ok(empty.map(|(path, _)| path).collect())
    }

    /// Returns the command with which a person deletes a table's znode.
    pub fn command_to_delete(&self, path: &TablePath) -> String {
        let znode = format!("{}{}", self.0.root, registration_path(path, None));
        format!("zkCli.sh -server {} deleteall {znode}", self.0.connect().unwrap_or_default())
    }
}

fn leader_and_isr(node: &Node) -> Result<LeaderAndIsr> {
    let LeaderAndIsrJson { leader, leader_epoch, isr, bucket_epoch } = parse(node)?;
    let election = (leader >= 0).then_some(Election { leader: leader.into(), epoch: leader_epoch });
    Ok(LeaderAndIsr { election, isr: isr.into(), bucket_epoch, version: node.version })
}

/// Whether a table's znode exists and is empty, as it is while the table is being created.
pub fn is_empty(node: &Option<Node>) -> bool {
    node.as_ref().is_some_and(|node| node.data.is_empty())
}

pub fn registration_path(
    TablePath { database, table }: &TablePath,
    partition: Option<&str>,
) -> String {
    let partition = partition.map(|name| format!("/partitions/{name}")).unwrap_or_default();
    format!("{DATABASES}/{database}/tables/{table}{partition}")
}

pub fn assignment_path(id: impl Into<AssignmentId>) -> String {
    let (parent, id) = match id.into() {
        AssignmentId::Table(table) => (TABLES, table.0),
        AssignmentId::Partition(partition) => (PARTITIONS, partition.0),
    };
    let mut path = String::with_capacity(USUAL_PATH_LENGTH);
    // A write to a string cannot fail.
    write!(path, "{parent}/{id}").ok();
    path
}

fn leader_and_isr_path(bucket: &BucketId) -> String {
    let mut path = assignment_path(*bucket);
    write!(path, "/buckets/{}/leader_isr", bucket.number).ok();
    path
}
