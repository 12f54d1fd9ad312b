//! Opening a connection: the version check, then the login.

use std::{collections::HashSet, fmt, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    Connection, Failure,
    messages::{
        ApiVersionsRequest, ApiVersionsResponse, AuthenticateRequest, NotifyRequest, Request,
        StopReplicaRequest,
    },
};
use crate::{
    driver::{Credentials, Network, Result},
    metrics::METRICS,
    model::{Note, Reason},
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(3);

/// A server that has answered on this socket and accepted our login.
pub struct Peer {
    pub connection: Connection,
    pub release: Release,
    pub is_coordinator: bool,
    pub opened_at: Instant,
    api_keys: HashSet<i32>,
}

/// No call returns a version, so it is told from the calls that a server lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Release {
    Older,
    V0_9,
    Newer,
}

impl ApiVersionsRequest {
    pub fn ours() -> Self {
        Self { software: env!("CARGO_PKG_NAME").into(), version: env!("CARGO_PKG_VERSION").into() }
    }
}

impl Peer {
    pub async fn open(
        network: &dyn Network,
        address: &str,
        credentials: Option<&Credentials>,
    ) -> Result<Self> {
        const COORDINATOR: i32 = 1;
        let started = Instant::now();
        let unreachable = |why: &dyn fmt::Display| {
            let note =
                Reason::EngineUnreachable.because(format!("cannot connect to {address}: {why}"));
            METRICS.called("fluss", "Connect", Some(&note), started.elapsed());
            note
        };
        let stream = timeout(CONNECT_DEADLINE, network.connect(address)).await;
        let stream =
            stream.map_err(|_| unreachable(&"timed out"))?.map_err(|error| unreachable(&error))?;
        let connection = Connection::new(address, stream);
        let versions = connection.call(&ApiVersionsRequest::ours()).await?;
        if let Some(Credentials { username, password }) = credentials {
            let token = format!("\0{username}\0{password}").into_bytes();
            connection.call(&AuthenticateRequest { protocol: "PLAIN".into(), token }).await?;
        }
        Ok(Self {
            connection,
            release: Release::of(&versions),
            is_coordinator: versions.server_type == Some(COORDINATOR),
            opened_at: started,
            api_keys: versions.apis.iter().filter(|api| api.min == 0).map(|api| api.key).collect(),
        })
    }

    pub fn is_open(&self) -> bool {
        self.connection.is_open()
    }

    /// A server never answers a call that it does not list, so such a call is not sent.
    pub async fn call<R: Request>(&self, request: &R) -> std::result::Result<R::Reply, Failure> {
        if !self.api_keys.contains(&R::API_KEY.into()) {
            let (address, call) = (self.connection.address(), R::NAME);
            return Err(Reason::UnknownVersion
                .because(format!("{address} does not offer {call}"))
                .into());
        }
        let (started, reply) = (Instant::now(), self.connection.call(request).await);
        METRICS.called(
            "fluss",
            R::NAME,
            reply.as_ref().err().map(|failure| &failure.note),
            started.elapsed(),
        );
        reply
    }
}

impl Release {
    fn of(versions: &ApiVersionsResponse) -> Self {
        const LAST_KEY_OF_0_9: i32 = 1059;
        let control = [NotifyRequest::API_KEY, StopReplicaRequest::API_KEY].map(i32::from);
        let mut apis = versions.apis.iter();
        if apis.any(|api| api.key > LAST_KEY_OF_0_9 || (control.contains(&api.key) && api.max > 0))
        {
            Self::Newer
        } else if versions.server_type.is_some() {
            Self::V0_9
        } else {
            Self::Older
        }
    }

    /// Later releases add fields to the control messages, and fence them by a coordinator epoch.
    pub fn repair_ban(self) -> Option<Note> {
        let why = || format!("the control messages of {self} are not known, so no repair is sent");
        (self != Self::V0_9).then(|| Reason::UnknownVersion.because(why()))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Older => "Fluss <0.9",
            Self::V0_9 => "Fluss 0.9",
            Self::Newer => "Fluss >0.9",
        })
    }
}
