//! Finds the leading coordinator. A standby refuses every call without naming the leader, and the
//! Service in Fluss's chart stands for the standbys too.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{
    wire::{
        Peer, code,
        messages::{MetadataRequest, ServerNode},
    },
    znodes::Znodes,
};
use crate::{
    engine::error::{EngineError, ErrorKind, Result},
    engine::fluss::dialect::release::Release,
    net::{Credentials, Network},
};

/// A load balancer has one address for all coordinators, and may pick the leader the next time.
const DIALS_OF_A_STANDBY: usize = 4;
const TABLETS_ASKED: usize = 3;

pub struct Discovery {
    pub bootstrap: Vec<String>,
    pub credentials: Option<Credentials>,
    pub network: Arc<dyn Network>,
    pub znodes: Arc<Znodes>,
    /// Whether a server has been seen whose release can have several coordinators.
    pub may_have_standbys: AtomicBool,
}

impl Discovery {
    pub async fn dial(&self, address: &str) -> Result<Peer> {
        Peer::open(&*self.network, address, self.credentials.as_ref()).await
    }

    /// The `tablets` are the servers that the last leader listed. They know its successor.
    pub async fn coordinator(&self, tablets: Vec<String>) -> Result<Peer> {
        let mut failure = ErrorKind::Unreachable.because("there is no bootstrap address");
        let mut standbys = Vec::new();
        for (index, address) in self.bootstrap.iter().enumerate() {
            match self.coordinator_behind(address).await {
                Ok(coordinator) => return Ok(coordinator),
                Err(error) if is_from_standby(&error) => standbys.push(address),
                // One server's refusal tells the user more than another's being unreachable.
                Err(error) if index == 0 || error.kind != ErrorKind::Unreachable => failure = error,
                Err(_) => {}
            }
        }
        for standby in &standbys {
            for address in self.addresses_beside(standby).await {
                if let Ok(coordinator) = self.coordinator_behind(&address).await {
                    return Ok(coordinator);
                }
            }
        }
        if failure.kind == ErrorKind::Unreachable && self.may_have_standbys.load(Relaxed) {
            for address in tablets.iter().take(TABLETS_ASKED) {
                if let Ok(coordinator) = self.coordinator_behind(address).await {
                    return Ok(coordinator);
                }
            }
        }
        Err(standbys.first().map_or(failure, |standby| {
            ErrorKind::Unreachable.because(format!(
                "{standby} leads to a standby coordinator, and no leading one was found; if that \
                 lasts, add a tablet server to the bootstrap addresses"
            ))
        }))
    }

    async fn coordinator_behind(&self, bootstrap: &str) -> Result<Peer> {
        let peer = self.dial(bootstrap).await?;
        let metadata = peer.call(&MetadataRequest::default()).await?;
        self.may_have_standbys.fetch_or(peer.capabilities.release > Release::V0_9, Relaxed);
        if peer.is_coordinator {
            return Ok(peer);
        }
        let unknown = || {
            ErrorKind::Unreachable.because(format!(
                "{bootstrap} knows of no coordinator; see whether the coordinator is running"
            ))
        };
        self.dial(&address(&metadata.coordinator.ok_or_else(unknown)?)).await
    }

    /// Returns the addresses at which the leader may be, the likeliest first.
    async fn addresses_beside(&self, standby: &str) -> Vec<String> {
        let mut resolved = self.network.resolve(standby).await;
        let registered = self.leader_in_zookeeper(standby, &resolved).await;
        if resolved.len() <= 1 {
            resolved = vec![standby.to_owned(); DIALS_OF_A_STANDBY];
        }
        registered.into_iter().chain(resolved).collect()
    }

    /// Returns the leader's address on the listener that the standby was reached on. ZooKeeper is
    /// believed only if it has that standby, since it may be another cluster's.
    async fn leader_in_zookeeper(&self, standby: &str, resolved: &[String]) -> Option<String> {
        let leader = self.znodes.leading_coordinator().await.ok()??;
        for coordinator in self.znodes.coordinators().await.ok()? {
            for (name, address) in Vec::from_iter(coordinator.listeners()) {
                let is_the_standby = address == standby
                    || self.network.resolve(address).await.iter().any(|it| resolved.contains(it));
                if is_the_standby {
                    return leader.listeners().find(|it| it.0 == name).map(|it| it.1.into());
                }
            }
        }
        None
    }
}

fn is_from_standby(error: &EngineError) -> bool {
    error.has_code(code::NOT_LEADING_COORDINATOR)
}

pub fn address(ServerNode { host, port, .. }: &ServerNode) -> String {
    let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
    if is_bare_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
