//! Finds the coordinator and the tablet servers, and keeps the connections to them.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::wire::{
    Failure, Peer, Release, code,
    messages::{MetadataRequest, MetadataResponse, Request, ServerNode},
};
use crate::{
    driver::{Credentials, Network, Result, redial::Redial},
    model::{Cluster, Reason, ServerId},
};

pub struct Servers {
    bootstrap: Vec<String>,
    credentials: Option<Credentials>,
    network: Arc<dyn Network>,
    coordinator: Redial<Peer>,
    advertised: Mutex<Advertised>,
}

/// What the coordinator last said of the cluster.
#[derive(Default)]
struct Advertised {
    coordinator: Option<ServerNode>,
    tablets: BTreeMap<ServerId, Arc<Tablet>>,
}

/// Control calls wait for a server-wide lock, so they have a socket apart from the probes.
pub struct Tablet {
    pub address: String,
    probes: Redial<Peer>,
    control: Redial<Peer>,
    /// Held for each control call, so that a server has at most one of ours in flight.
    pub queue: tokio::sync::Mutex<()>,
}

impl Servers {
    pub fn new(
        bootstrap: Vec<String>,
        credentials: Option<Credentials>,
        network: Arc<dyn Network>,
    ) -> Self {
        Self {
            bootstrap,
            credentials,
            network,
            coordinator: Redial::default(),
            advertised: Mutex::default(),
        }
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        self.metadata(&MetadataRequest::default()).await?;
        let release = self.release().await?;
        let advertised = self.advertised.lock();
        let servers = advertised.tablets.iter().map(|(id, tablet)| (*id, tablet.address.clone()));
        Ok(Cluster {
            version: release.to_string(),
            servers: servers.collect(),
            repair_ban: release.repair_ban(),
        })
    }

    pub async fn release(&self) -> Result<Release> {
        Ok(self.coordinator().await?.release)
    }

    /// Calls the coordinator.
    pub async fn call<R: Request>(&self, request: &R) -> std::result::Result<R::Reply, Failure> {
        let coordinator = self.coordinator().await?;
        coordinator.call(request).await.inspect_err(|failure| {
            if failure.is(code::NOT_LEADING_COORDINATOR) {
                coordinator.connection.close("it no longer leads");
            }
        })
    }

    /// Also brings the list of servers up to date.
    pub async fn metadata(
        &self,
        request: &MetadataRequest,
    ) -> std::result::Result<MetadataResponse, Failure> {
        let reply = self.call(request).await?;
        let mut advertised = self.advertised.lock();
        let tablet = |node: &ServerNode| {
            let (id, address) = (ServerId::from(node.id), address(node));
            let known = advertised.tablets.get(&id).filter(|tablet| tablet.address == address);
            (id, known.cloned().unwrap_or_else(|| Arc::new(Tablet::new(address))))
        };
        let tablets = reply.servers.iter().map(tablet).collect();
        *advertised = Advertised { coordinator: reply.coordinator.clone(), tablets };
        Ok(reply)
    }

    pub fn advertised_coordinator(&self) -> Option<ServerNode> {
        self.advertised.lock().coordinator.clone()
    }

    pub fn tablet(&self, server: ServerId) -> Result<Arc<Tablet>> {
        let unlisted = || Reason::EngineUnreachable.because(format!("server {server} is down"));
        self.advertised.lock().tablets.get(&server).cloned().ok_or_else(unlisted)
    }

    pub async fn probe_socket(&self, tablet: &Tablet) -> Result<Arc<Peer>> {
        tablet.probes.get(Peer::is_open, || self.dial(&tablet.address)).await
    }

    pub async fn control_socket(&self, tablet: &Tablet) -> Result<Arc<Peer>> {
        tablet.control.get(Peer::is_open, || self.dial(&tablet.address)).await
    }

    pub async fn coordinator(&self) -> Result<Arc<Peer>> {
        self.coordinator.get(Peer::is_open, || self.find_coordinator()).await
    }

    async fn dial(&self, address: &str) -> Result<Peer> {
        Peer::open(&*self.network, address, self.credentials.as_ref()).await
    }

    async fn find_coordinator(&self) -> Result<Peer> {
        let mut failure = Reason::EngineUnreachable.because("there is no bootstrap address");
        for (index, address) in self.bootstrap.iter().enumerate() {
            match self.coordinator_behind(address).await {
                Ok(coordinator) => return Ok(coordinator),
                // A server's refusal says more than another's silence.
                Err(error) if index == 0 || error.reason != Reason::EngineUnreachable => {
                    failure = error
                }
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn coordinator_behind(&self, bootstrap: &str) -> Result<Peer> {
        let peer = self.dial(bootstrap).await?;
        let metadata = peer.call(&MetadataRequest::default()).await?;
        if peer.is_coordinator {
            return Ok(peer);
        }
        let unknown =
            || Reason::EngineUnreachable.because(format!("{bootstrap} knows of no coordinator"));
        self.dial(&address(&metadata.coordinator.ok_or_else(unknown)?)).await
    }
}

impl Tablet {
    fn new(address: String) -> Self {
        Self {
            address,
            probes: Redial::default(),
            control: Redial::default(),
            queue: Default::default(),
        }
    }
}

fn address(ServerNode { host, port, .. }: &ServerNode) -> String {
    let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
    if is_bare_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
