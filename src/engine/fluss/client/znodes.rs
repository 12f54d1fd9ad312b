//! Reads znodes below Fluss's root, on one session that is opened again when it fails. Nothing here
//! shows that they belong to the right cluster.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;

use crate::{
    api::{FlussSpec, ZooKeeperSpec},
    engine::error::{EngineError, ErrorKind, Result},
    net::{Network, Node, Reconnecting, Secrets, Target, ZooKeeper},
};

const DEADLINE: Duration = Duration::from_secs(3);
/// Keeps a request well under ZooKeeper's usual limit of 1 MB.
const NODES_PER_CALL: usize = 1000;

pub const LEADING_COORDINATOR: &str = "/coordinators/active";
/// From Fluss 1.0, each coordinator registers below this znode, whether it leads or stands by.
const COORDINATORS: &str = "/coordinators/ids";

pub struct Znodes {
    spec: Option<ZooKeeperSpec>,
    pub root: String,
    secrets: Secrets,
    network: Arc<dyn Network>,
    session: Reconnecting<Session, EngineError>,
}

struct Session {
    zookeeper: Arc<dyn ZooKeeper>,
    has_failed: AtomicBool,
}

/// The znode in which a coordinator gives its addresses.
#[derive(Deserialize)]
pub struct Coordinator {
    listeners: String,
}

impl Coordinator {
    /// Returns the name and the address of each listener.
    pub fn listeners(&self) -> impl Iterator<Item = (&str, &str)> {
        self.listeners.split(',').filter_map(|listener| listener.trim().split_once("://"))
    }
}

impl Znodes {
    pub fn new(spec: &FlussSpec, secrets: Secrets, network: Arc<dyn Network>) -> Self {
        let root = spec.zookeeper.as_ref().and_then(|zookeeper| zookeeper.root.as_deref());
        Self {
            spec: spec.zookeeper.clone(),
            root: root.unwrap_or("/fluss").trim_end_matches('/').into(),
            secrets,
            network,
            session: Reconnecting::default(),
        }
    }

    /// Returns the connect string. It fails if the Engine names no ZooKeeper.
    pub fn connect(&self) -> Result<&str> {
        let missing = || ErrorKind::NoZooKeeper.because("the Engine has no spec.fluss.zookeeper");
        self.spec.as_ref().map(|spec| spec.connect.as_str()).ok_or_else(missing)
    }

    /// Reads each znode, which is `None` if it is missing.
    pub async fn read(&self, paths: impl Iterator<Item = String>) -> Result<Vec<Option<Node>>> {
        let mut paths = Vec::from_iter(paths);
        paths.iter_mut().for_each(|path| path.insert_str(0, &self.root));
        let mut nodes = Vec::with_capacity(paths.len());
        for chunk in paths.chunks(NODES_PER_CALL) {
            let session = self.session().await?;
            let read = self.on(&session, session.zookeeper.read(chunk)).await?;
            if read.len() != chunk.len() {
                session.has_failed.store(true, Ordering::Relaxed);
                return Err(self.unavailable("a reply was incomplete"));
            }
            nodes.extend(read);
        }
        Ok(nodes)
    }

    /// Lists the children of a znode, of which a missing znode has none.
    pub async fn children(&self, path: &str) -> Result<Vec<String>> {
        let path = format!("{}{path}", self.root);
        let session = self.session().await?;
        self.on(&session, session.zookeeper.children(&path)).await
    }

    pub async fn leading_coordinator(&self) -> Result<Option<Coordinator>> {
        let node = self.read([LEADING_COORDINATOR.into()].into_iter()).await?.pop().flatten();
        node.as_ref().map(parse).transpose()
    }

    /// Lists the coordinators that are up. Fluss 0.9 lists none here.
    pub async fn coordinators(&self) -> Result<Vec<Coordinator>> {
        let ids = self.children(COORDINATORS).await?;
        let nodes = self.read(ids.iter().map(|id| format!("{COORDINATORS}/{id}"))).await?;
        nodes.iter().flatten().map(parse).collect()
    }

    pub fn unavailable(&self, why: impl Display) -> EngineError {
        let connect = self.connect().unwrap_or_default();
        ErrorKind::ZooKeeperUnavailable.because(format!("cannot use ZooKeeper at {connect}: {why}"))
    }

    async fn session(&self) -> Result<Arc<Session>> {
        let address = self.connect()?;
        let dial = || async {
            let Secrets { zookeeper_credentials, certificates, .. } = &self.secrets;
            let public = Default::default();
            let tls =
                self.spec.as_ref().and_then(|spec| spec.tls.as_ref()).map(|tls| {
                    (certificates.as_ref().unwrap_or(&public), tls.server_name.as_deref())
                });
            let target = Target { address, credentials: zookeeper_credentials.as_ref(), tls };
            let zookeeper = self.within_deadline(self.network.zookeeper(target)).await?;
            Ok(Session { zookeeper, has_failed: AtomicBool::new(false) })
        };
        let is_open =
            |it: &Session| it.zookeeper.is_open() && !it.has_failed.load(Ordering::Relaxed);
        self.session.get(is_open, dial).await
    }

    async fn on<T>(
        &self,
        session: &Session,
        call: impl Future<Output = std::io::Result<T>>,
    ) -> Result<T> {
        let result = self.within_deadline(call).await;
        result.inspect_err(|_| session.has_failed.store(true, Ordering::Relaxed))
    }

    async fn within_deadline<T>(
        &self,
        call: impl Future<Output = std::io::Result<T>>,
    ) -> Result<T> {
        let answered = timeout(DEADLINE, call).await.map_err(|_| self.unavailable("timed out"))?;
        answered.map_err(|cause| self.unavailable(cause))
    }
}

pub fn parse<T: DeserializeOwned>(node: &Node) -> Result<T> {
    serde_json::from_slice(&node.data).map_err(|error| {
        ErrorKind::ZooKeeperUnavailable.because("cannot read a ZooKeeper record").caused_by(error)
    })
}
