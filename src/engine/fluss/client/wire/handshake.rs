//! Opens a connection to a Fluss server: it asks which calls the server offers, and then logs in.

use std::{collections::HashSet, io, sync::atomic::AtomicI32, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    capabilities::Capabilities,
    connection::Connection,
    messages::{ApiVersionsRequest, AuthenticateRequest, Request},
};
use crate::{
    engine::error::{ErrorKind, Result, count_call},
    net::{Credentials, Network},
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);

/// A server that has answered on this socket and accepted our login.
pub struct Peer {
    pub connection: Connection,
    pub capabilities: Capabilities,
    pub is_coordinator: bool,
    pub opened_at: Instant,
    /// The coordinator epoch that this server was last known to have. A restart resets it, and also
    /// closes this socket.
    pub coordinator_epoch: AtomicI32,
    api_keys: HashSet<i32>,
}

impl Peer {
    pub async fn open(
        network: &dyn Network,
        address: &str,
        credentials: Option<&Credentials>,
    ) -> Result<Self> {
        const COORDINATOR: i32 = 1;
        let started = Instant::now();
        let connected = timeout(CONNECT_DEADLINE, network.connect(address)).await;
        let stream = connected.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map_err(|cause| {
            let error = ErrorKind::Unreachable
                .because(format!("cannot connect to {address}"))
                .caused_by(cause);
            count_call("fluss", "Connect", Some(&error), started);
            error
        })?;
        let connection = Connection::new(address, stream);
        let versions = connection.call(&ApiVersionsRequest::ours()).await?;
        if let Some(Credentials { username, password }) = credentials {
            let token = format!("\0{username}\0{password}").into_bytes();
            connection.call(&AuthenticateRequest { protocol: "PLAIN".into(), token }).await?;
        }
        Ok(Self {
            connection,
            capabilities: Capabilities::of(&versions)?,
            coordinator_epoch: AtomicI32::new(0),
            is_coordinator: versions.server_type == Some(COORDINATOR),
            opened_at: started,
            api_keys: versions.apis.iter().filter(|api| api.min == 0).map(|api| api.key).collect(),
        })
    }

    pub fn is_open(&self) -> bool {
        self.connection.is_open()
    }

    /// A server never answers a call that it does not list, so such a call is not sent.
    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        if !self.api_keys.contains(&R::API_KEY.into()) {
            let address = self.connection.address();
            let call = R::NAME;
            return Err(
                ErrorKind::UnknownVersion.because(format!("{address} does not offer {call}"))
            );
        }
        let started = Instant::now();
        let reply = self.connection.call(request).await;
        count_call("fluss", R::NAME, reply.as_ref().err(), started);
        reply
    }
}
