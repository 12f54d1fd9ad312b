//! The transports beneath the drivers. A simulation replaces these and runs everything above.

use std::{fmt::Display, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
};
use zookeeper_client::MultiReadResult;

use super::mysql;
use crate::model::{Note, Reason};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Callers set the deadlines.
#[async_trait]
pub trait Network: Send + Sync {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>>;

    async fn zookeeper(&self, connect: &str) -> io::Result<Arc<dyn ZooKeeper>>;

    async fn mysql(&self, target: SqlTarget<'_>) -> Result<Box<dyn Sql>, SqlError>;
}

/// None of these can be printed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets {
    pub credentials: Option<Credentials>,
    pub certificates: Option<Certificates>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

/// In PEM.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Certificates {
    /// Without it, the public authorities are trusted.
    pub authority: Option<Vec<u8>>,
    /// The chain, and the key.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

pub struct SqlTarget<'a> {
    pub address: &'a str,
    pub credentials: Option<&'a Credentials>,
    /// With the server's name, if that is not its host.
    pub tls: Option<(&'a Certificates, Option<&'a str>)>,
}

#[async_trait]
pub trait Sql: Send {
    async fn query(&mut self, statement: &str) -> Result<Vec<Row>, SqlError>;
}

pub enum SqlError {
    Server { code: u16, message: String },
    Connection(String),
}

/// Cells are found by name, since their order changes between versions.
pub struct Row {
    pub columns: Arc<[String]>,
    pub cells: Vec<Option<String>>,
}

impl Row {
    pub fn get(&self, column: &str) -> Option<&str> {
        self.cells.get(self.columns.iter().position(|name| name == column)?)?.as_deref()
    }

    /// Empty for NULL.
    pub fn text(&self, column: &str) -> &str {
        self.get(column).unwrap_or_default()
    }

    pub fn nonempty(&self, column: &str) -> Option<String> {
        self.get(column).filter(|text| !text.is_empty()).map(String::from)
    }

    pub fn number(&self, column: &str) -> Result<i64, Note> {
        self.text(column)
            .parse()
            .map_err(|_| Reason::EngineError.because(format!("a reply has no number for {column}")))
    }
}

/// A session that has no way to write.
#[async_trait]
pub trait ZooKeeper: Send + Sync {
    /// Catches up with the ensemble's leader, then reads one snapshot. `None` is a missing node.
    async fn read(&self, paths: &[String]) -> io::Result<Vec<Option<Node>>>;

    /// None for a missing node.
    async fn children(&self, path: &str) -> io::Result<Vec<String>>;
}

#[derive(Clone, Debug)]
pub struct Node {
    pub data: Vec<u8>,
    /// The transaction that last wrote it.
    pub version: i64,
}

/// The real network.
pub struct Sockets;

#[async_trait]
impl Network for Sockets {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let stream = match TcpStream::connect(address).await {
            Ok(stream) => stream,
            Err(error) => return Err(io::Error::new(error.kind(), advise(address, error).await)),
        };
        stream.set_nodelay(true)?;
        // A connection to a slow server is kept, so TCP must be the one to find a dead peer.
        let (idle, interval) = (Duration::from_secs(10), Duration::from_secs(3));
        let socket = SockRef::from(&stream);
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle).with_interval(interval))?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(Duration::from_secs(30)))?;
        Ok(Box::new(stream))
    }

    async fn zookeeper(&self, connect: &str) -> io::Result<Arc<dyn ZooKeeper>> {
        let connector = zookeeper_client::Client::connector().with_fail_eagerly();
        match connector.connect(connect).await {
            Ok(session) => Ok(Arc::new(session)),
            Err(error) => Err(io::Error::other(advise(connect, error).await)),
        }
    }

    async fn mysql(&self, target: SqlTarget<'_>) -> Result<Box<dyn Sql>, SqlError> {
        let address = target.address;
        match mysql::connect(target).await {
            Ok(connection) => Ok(Box::new(connection)),
            Err(SqlError::Connection(why)) => Err(SqlError::Connection(advise(address, why).await)),
            Err(refusal) => Err(refusal),
        }
    }
}

/// Says why a connection failed. A Service's short name resolves only in its own namespace, and
/// the operator usually runs in another, so one that is not found gets the qualified form.
async fn advise(addresses: &str, error: impl Display) -> String {
    for (host, _) in addresses.split(',').filter_map(|address| address.rsplit_once(':')) {
        if !host.contains(['.', ':']) && lookup_host((host, 0)).await.is_err() {
            return format!(
                "{error}; a short name is looked up in the operator's namespace, so write \
                 {host}.<its namespace>.svc.cluster.local"
            );
        }
    }
    error.to_string()
}

#[async_trait]
impl ZooKeeper for zookeeper_client::Client {
    async fn read(&self, paths: &[String]) -> io::Result<Vec<Option<Node>>> {
        self.sync("/").await.map_err(io::Error::other)?;
        let mut reader = self.new_multi_reader();
        for path in paths {
            reader.add_get_data(path).map_err(io::Error::other)?;
        }
        let node = |result| match result {
            MultiReadResult::Data { data, stat } => Ok(Some(Node { data, version: stat.mzxid })),
            MultiReadResult::Error { err: zookeeper_client::Error::NoNode } => Ok(None),
            MultiReadResult::Error { err } => Err(io::Error::other(err)),
            _ => Err(io::Error::other("unexpected kind of reply")),
        };
        reader.commit().await.map_err(io::Error::other)?.into_iter().map(node).collect()
    }

    async fn children(&self, path: &str) -> io::Result<Vec<String>> {
        match self.list_children(path).await {
            Err(zookeeper_client::Error::NoNode) => Ok(Vec::new()),
            listed => listed.map_err(io::Error::other),
        }
    }
}
