//! Keeps the connections to the coordinator and the tablet servers.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    discovery::{Discovery, address},
    wire::{
        Capabilities, Peer, code,
        messages::{MetadataRequest, MetadataResponse, Request, ServerNode},
    },
};
use crate::{
    engine::{
        catalog::Cluster,
        error::{EngineError, ErrorKind, Result},
        fluss::dialect::release::Release,
    },
    net::Reconnecting,
    schema::ServerId,
};

pub struct Servers {
    discovery: Discovery,
    coordinator: Reconnecting<Peer, EngineError>,
    advertised: Mutex<Advertised>,
}

/// What the coordinator last said of the cluster.
#[derive(Default)]
struct Advertised {
    coordinator: Option<ServerNode>,
    tablets: BTreeMap<ServerId, Arc<TabletServer>>,
    racks: BTreeMap<ServerId, String>,
}

/// The connections to one tablet server. Control calls wait for a server-wide lock, so they have a
/// socket of their own and do not hold up the probes.
pub struct TabletServer {
    pub address: String,
    probes: Reconnecting<Peer, EngineError>,
    control: Reconnecting<Peer, EngineError>,
    /// This lock is held for each control call, so that a server has at most one of ours in flight.
    pub queue: tokio::sync::Mutex<()>,
}

impl Servers {
    pub fn new(discovery: Discovery) -> Self {
        Self { discovery, coordinator: Reconnecting::default(), advertised: Mutex::default() }
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        self.metadata(&MetadataRequest::default()).await?;
        let capabilities = self.capabilities().await?;
        let advertised = self.advertised.lock();
        let servers = advertised.tablets.iter().map(|(id, tablet)| (*id, tablet.address.clone()));
        Ok(Cluster {
            unchecked: None,
            hides_servers: false,
            version: capabilities.release.to_string(),
            servers: servers.collect(),
            repair_disabled_reason: capabilities.require_repairs().err().map(Into::into),
        })
    }

    /// Returns what the coordinator can do.
    pub async fn capabilities(&self) -> Result<Capabilities> {
        Ok(self.coordinator().await?.capabilities)
    }

    pub async fn release(&self) -> Result<Release> {
        Ok(self.capabilities().await?.release)
    }

    /// Returns a tablet server that runs Fluss 0.9, if there is one.
    pub async fn first_of_0_9(&self) -> Result<Option<ServerId>> {
        self.metadata(&MetadataRequest::default()).await?;
        let tablets = self.advertised.lock().tablets.clone();
        for (id, tablet) in tablets {
            if self.probe_socket(&tablet).await?.capabilities.release == Release::V0_9 {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Calls the coordinator. If it no longer leads, the connection is closed, so that the next
    /// call finds the one that does.
    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        let coordinator = self.coordinator().await?;
        coordinator.call(request).await.inspect_err(|failure| {
            if failure.has_code(code::NOT_LEADING_COORDINATOR) {
                coordinator.connection.close("it no longer leads");
            }
        })
    }

    /// Calls the coordinator for a change. A failure says whether the request may have been sent.
    pub async fn change<R: Request>(&self, request: &R) -> Result<()> {
        let coordinator = self.coordinator().await?;
        if coordinator.connection.is_stalled() {
            return Err(coordinator.connection.busy());
        }
        self.call(request).await.map(|_| ()).map_err(EngineError::of_change)
    }

    /// Calls Metadata on the coordinator, and brings the list of servers up to date from the reply.
    pub async fn metadata(&self, request: &MetadataRequest) -> Result<MetadataResponse> {
        let reply = self.call(request).await?;
        let mut advertised = self.advertised.lock();
        let tablet = |node: &ServerNode| {
            let id = ServerId::from(node.id);
            let address = address(node);
            let known = advertised.tablets.get(&id).filter(|tablet| tablet.address == address);
            (id, known.cloned().unwrap_or_else(|| Arc::new(TabletServer::new(address))))
        };
        let tablets = reply.servers.iter().map(tablet).collect();
        let rack = |node: &ServerNode| Some((node.id.into(), node.rack.clone()?));
        let racks = reply.servers.iter().filter_map(rack).collect();
        *advertised = Advertised { coordinator: reply.coordinator.clone(), tablets, racks };
        Ok(reply)
    }

    pub fn advertised_coordinator(&self) -> Option<ServerNode> {
        self.advertised.lock().coordinator.clone()
    }

    /// Returns the rack of each tablet server that is up and has one.
    pub fn racks(&self) -> BTreeMap<ServerId, String> {
        self.advertised.lock().racks.clone()
    }

    /// Returns the tablet server with that id. It fails if the coordinator did not list it last
    /// time.
    pub fn tablet(&self, server: ServerId) -> Result<Arc<TabletServer>> {
        let unlisted = || ErrorKind::Unreachable.because(format!("server {server} is down"));
        self.advertised.lock().tablets.get(&server).cloned().ok_or_else(unlisted)
    }

    pub async fn probe_socket(&self, tablet: &TabletServer) -> Result<Arc<Peer>> {
        tablet.probes.get(Peer::is_open, || self.discovery.dial(&tablet.address)).await
    }

    pub async fn control_socket(&self, tablet: &TabletServer) -> Result<Arc<Peer>> {
        tablet.control.get(Peer::is_open, || self.discovery.dial(&tablet.address)).await
    }

    pub async fn coordinator(&self) -> Result<Arc<Peer>> {
        let find = || {
            let tablets = Vec::from_iter(
                self.advertised.lock().tablets.values().map(|it| it.address.clone()),
            );
            self.discovery.coordinator(tablets)
        };
        self.coordinator.get(Peer::is_open, find).await
    }
}

impl TabletServer {
    fn new(address: String) -> Self {
        Self {
            address,
            probes: Reconnecting::default(),
            control: Reconnecting::default(),
            queue: Default::default(),
        }
    }
}
