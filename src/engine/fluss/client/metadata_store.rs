//! Reads the coordinator's znodes in ZooKeeper. No call to Fluss returns the ISR or the bucket
//! epoch.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;

use super::{
    replica_status::{Election, LeaderAndIsr, ReplicaStatus},
    servers::Servers,
};
use crate::{
    api::FlussSpec,
    engine::error::{EngineError, ErrorKind, Result},
    net::{Network, Node, Reconnecting, ZooKeeper},
    schema::{AssignmentId, BucketId, PartitionId, ServerId, TableId, TablePath},
};

const DEADLINE: Duration = Duration::from_secs(3);
/// Keeps a request and its reply well under ZooKeeper's usual limit of 1 MB.
const NODES_PER_CALL: usize = 1000;

const COORDINATOR: &str = "/coordinators/active";
pub const DATABASES: &str = "/metadata/databases";
const TABLES: &str = "/tabletservers/tables";
const PARTITIONS: &str = "/tabletservers/partitions";

/// A read-only view of one cluster's ZooKeeper tree.
pub struct MetadataStore {
    /// The connect string, or `None` if the Engine names no ZooKeeper.
    connect: Option<String>,
    root: String,
    network: Arc<dyn Network>,
    session: Reconnecting<Session, EngineError>,
}

struct Session {
    zookeeper: Arc<dyn ZooKeeper>,
    has_failed: AtomicBool,
}

/// A bucket's LeaderAndIsr znode, and its assigned replicas in the coordinator's order.
pub type Assigned = (LeaderAndIsr, Vec<ServerId>);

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
}

#[derive(Deserialize)]
struct Coordinator {
    listeners: String,
}

impl MetadataStore {
    pub fn new(spec: &FlussSpec, network: Arc<dyn Network>) -> Self {
        let root = spec.zookeeper.as_ref().and_then(|zookeeper| zookeeper.root.as_deref());
        Self {
            connect: spec.zookeeper.as_ref().map(|zookeeper| zookeeper.connect.clone()),
            root: root.unwrap_or("/fluss").trim_end_matches('/').into(),
            network,
            session: Reconnecting::default(),
        }
    }

    /// Reads the LeaderAndIsr znode of each bucket. A bucket that has never had a leader has none.
    pub async fn of_buckets(
        &self,
        servers: &Servers,
        buckets: &[BucketId],
    ) -> Result<Vec<Option<LeaderAndIsr>>> {
        let znode = |node: Node| {
            let LeaderAndIsrJson { leader, leader_epoch, isr, bucket_epoch } = parse(&node)?;
            let election =
                (leader >= 0).then_some(Election { leader: leader.into(), epoch: leader_epoch });
            Ok(LeaderAndIsr { election, isr, bucket_epoch, version: node.version })
        };
        let nodes = self.read(servers, buckets.iter().map(leader_and_isr_path).collect()).await?;
        nodes.into_iter().map(|node| node.map(znode).transpose()).collect()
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
        let znodes = self.of_buckets(servers, buckets).await?;
        let assigned = |(bucket, znode): (&BucketId, Option<LeaderAndIsr>)| {
            let replicas =
                assignments.get(&assignment_path(*bucket))?.buckets.get(&bucket.number)?;
            Some((*bucket, (znode?, replicas.clone())))
        };
        Ok(buckets.iter().zip(znodes).filter_map(assigned).collect())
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
                let Registration { table_id, partition_id } = parse(registration)?;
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
        self.unchecked_children(path).await
    }

    async fn unchecked_children(&self, path: &str) -> Result<Vec<String>> {
        let connect = self.connect()?;
        let path = format!("{}{path}", self.root);
        let session = self.session(connect).await?;
        let listed = within_deadline(connect, session.zookeeper.children(&path)).await;
        listed.inspect_err(|_| session.has_failed.store(true, Ordering::Relaxed))
    }

    /// Reads znodes below the root. It fails unless this ZooKeeper names the coordinator that we
    /// talk to, so that a wrong root or another cluster's ensemble is never taken for missing
    /// znodes.
    pub async fn read(&self, servers: &Servers, paths: Vec<String>) -> Result<Vec<Option<Node>>> {
        let connect = self.connect()?;
        let all = [COORDINATOR.to_owned()].into_iter().chain(paths);
        let mut nodes = self.unchecked_read(all).await?.into_iter();
        let active = nodes.next().flatten().map(|node| parse::<Coordinator>(&node)).transpose()?;
        let ours =
            servers.advertised_coordinator().map(|node| format!("://{}:{}", node.host, node.port));
        match active.zip(ours) {
            Some((active, ours))
                if active.listeners.split(',').any(|listener| listener.ends_with(&ours)) =>
            {
                Ok(nodes.collect())
            }
            _ => Err(unavailable(
                connect,
                format!("its root {} does not name this cluster's coordinator", self.root),
            )),
        }
    }

    async fn unchecked_read(
        &self,
        paths: impl Iterator<Item = String>,
    ) -> Result<Vec<Option<Node>>> {
        let connect = self.connect()?;
        let paths: Vec<String> = paths.map(|path| [self.root.as_str(), &path].concat()).collect();
        let mut nodes = Vec::with_capacity(paths.len());
        for chunk in paths.chunks(NODES_PER_CALL) {
            nodes.extend(self.read_chunk(connect, chunk).await?);
        }
        Ok(nodes)
    }

    /// Lists the tables whose znodes are empty, if no coordinator is registered. With none to
    /// compare, nothing shows that this is the right ZooKeeper, so the result may only be reported.
    pub async fn unregistered_without_coordinator(&self) -> Result<Vec<TablePath>> {
        if self.unchecked_read([COORDINATOR.into()].into_iter()).await?.iter().any(Option::is_some)
        {
            return Ok(Vec::new());
        }
        let mut paths = Vec::new();
        for database in self.unchecked_children(DATABASES).await? {
            let tables = self.unchecked_children(&format!("{DATABASES}/{database}/tables")).await?;
            paths.extend(
                tables.into_iter().map(|table| TablePath { database: database.clone(), table }),
            );
        }
        let nodes =
            self.unchecked_read(paths.iter().map(|path| registration_path(path, None))).await?;
        let empty = paths.into_iter().zip(nodes).filter(|(_, node)| is_empty(node));
        Ok(empty.map(|(path, _)| path).collect())
    }

    /// Returns the command with which a person deletes a table's znode.
    pub fn command_to_delete(&self, path: &TablePath) -> String {
        let znode = format!("{}{}", self.root, registration_path(path, None));
        format!(
            "zkCli.sh -server {} deleteall {znode}",
            self.connect.as_deref().unwrap_or_default()
        )
    }

    fn connect(&self) -> Result<&str> {
        let missing = || ErrorKind::NoZooKeeper.because("the Engine has no spec.fluss.zookeeper");
        self.connect.as_deref().ok_or_else(missing)
    }

    async fn session(&self, connect: &str) -> Result<Arc<Session>> {
        let dial = || async {
            let zookeeper = within_deadline(connect, self.network.zookeeper(connect)).await?;
            Ok(Session { zookeeper, has_failed: AtomicBool::new(false) })
        };
        self.session.get(|session| !session.has_failed.load(Ordering::Relaxed), dial).await
    }

    async fn read_chunk(&self, connect: &str, paths: &[String]) -> Result<Vec<Option<Node>>> {
        let session = self.session(connect).await?;
        match within_deadline(connect, session.zookeeper.read(paths)).await {
            Ok(nodes) if nodes.len() == paths.len() => Ok(nodes),
            result => {
                session.has_failed.store(true, Ordering::Relaxed);
                result.and(Err(unavailable(connect, "a reply was incomplete")))
            }
        }
    }
}

async fn within_deadline<T>(
    connect: &str,
    call: impl Future<Output = std::io::Result<T>>,
) -> Result<T> {
    let answered = timeout(DEADLINE, call).await.map_err(|_| unavailable(connect, "timed out"))?;
    answered.map_err(|cause| unusable(connect).caused_by(cause))
}

fn unusable(connect: &str) -> EngineError {
    ErrorKind::ZooKeeperUnavailable.because(format!("cannot use ZooKeeper at {connect}"))
}

fn unavailable(connect: &str, why: impl Display) -> EngineError {
    ErrorKind::ZooKeeperUnavailable.because(format!("{}: {why}", unusable(connect)))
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
    match id.into() {
        AssignmentId::Table(table) => format!("{TABLES}/{table}"),
        AssignmentId::Partition(partition) => format!("{PARTITIONS}/{partition}"),
    }
}

fn leader_and_isr_path(bucket: &BucketId) -> String {
    format!("{}/buckets/{}/leader_isr", assignment_path(*bucket), bucket.number)
}

pub fn parse<T: DeserializeOwned>(node: &Node) -> Result<T> {
    serde_json::from_slice(&node.data).map_err(|error| {
        ErrorKind::ZooKeeperUnavailable.because("cannot read a ZooKeeper record").caused_by(error)
    })
}
