//! The connections to one Fluss cluster, which every read and repair of it shares.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    bucket_counts::BucketCounts, catalog, discovery::Discovery, history::ReplicaHistory,
    metadata_store::MetadataStore, noticed::NoticedTables, replica_status::ReplicaStatus,
    servers::Servers, settings::ServerSettings, znodes::Znodes,
};
use crate::{
    api::FlussSpec,
    engine::{
        catalog::Cluster,
        error::{EngineError, Result},
    },
    net::{Batcher, KeyedSemaphore, Network, Secrets},
    schema::{BucketId, LiveTable, ServerId, TablePath},
};

pub type LogEnds = HashMap<(BucketId, ServerId), i64>;

pub struct FlussClient {
    pub servers: Servers,
    pub zookeeper: MetadataStore,
    pub history: ReplicaHistory,
    pub bucket_counts: BucketCounts,
    pub noticed: NoticedTables,
    pub settings: ServerSettings,
    /// Where each leader's log ended at the last probe, unless it was empty. These are kept out of
    /// the replica statuses, which would otherwise change with every row.
    pub log_ends: Mutex<LogEnds>,
    /// Changes to one table wait for each other, so that a re-sent NotifyLeaderAndIsr cannot revive
    /// a replica that a drop has just deleted.
    pub table_locks: KeyedSemaphore<TablePath>,
    pub(super) probes: Batcher<TablePath, Result<ReplicaStatus>>,
    pub(super) cached_reads: Batcher<TablePath, Result<(LiveTable, ReplicaStatus)>>,
    cluster_reads: Batcher<(), Result<Cluster>>,
    database_reads: Batcher<String, Result<Option<Timestamp>>>,
}

impl FlussClient {
    pub fn new(spec: &FlussSpec, secrets: Secrets, network: Arc<dyn Network>) -> Self {
        let credentials = secrets.credentials.clone();
        let znodes = Arc::new(Znodes::new(spec, secrets, network.clone()));
        let bootstrap = spec.bootstrap.0.clone();
        Self {
            zookeeper: MetadataStore(znodes.clone()),
            servers: Servers::new(Discovery {
                may_have_standbys: false.into(),
                bootstrap,
                credentials,
                network,
                znodes,
            }),
            bucket_counts: BucketCounts::default(),
            history: ReplicaHistory::default(),
            noticed: NoticedTables::default(),
            settings: ServerSettings::default(),
            log_ends: Mutex::default(),
            table_locks: KeyedSemaphore::new(1),
            probes: Batcher::default(),
            cached_reads: Batcher::default(),
            cluster_reads: Batcher::default(),
            database_reads: Batcher::default(),
        }
    }

    /// Lists the servers. Callers that ask together share one call.
    pub async fn cluster(&self) -> Result<Cluster> {
        let read =
            |callers: Vec<()>| async move { vec![self.servers.cluster().await; callers.len()] };
        self.cluster_reads.ask((), read).await.ok_or_else(EngineError::cut_short)?
    }

    /// Fails with the reason if ZooKeeper, which leader repairs need, cannot be read.
    pub async fn check_zookeeper(&self) -> Result<()> {
        self.zookeeper.of_buckets(&self.servers, &[]).await.map(|_| ())
    }

    /// Returns when the database was created, or `None` if there is no such database.
    ///
    /// Another time shows that the cluster or the database has been rebuilt. It is the only such
    /// sign that a user with rights on a single database may read. Drops that ask together share
    /// one call.
    pub async fn database_created_at(&self, database: &str) -> Result<Option<Timestamp>> {
        let read_all = |databases: Vec<String>| async move {
            let mut times = BTreeMap::new();
            for name in BTreeSet::from_iter(&databases) {
                times.insert(name, catalog::database_created_at(&self.servers, name).await);
            }
            databases.iter().filter_map(|name| times.get(name).cloned()).collect()
        };
        self.database_reads
            .ask(database.into(), read_all)
            .await
            .ok_or_else(EngineError::cut_short)?
    }
}
