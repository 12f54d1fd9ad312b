//! The transports beneath the drivers. A simulation replaces these and runs everything above.

use std::{io, sync::Arc};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncWrite};

/// A stream of bytes to one server, such as a TCP socket.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Opens connections. No call here has a deadline, so callers must set their own.
#[async_trait]
pub trait Network: Send + Sync {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>>;

    /// Returns every address that a name stands for.
    async fn resolve(&self, address: &str) -> Vec<String> {
        vec![address.into()]
    }

    async fn zookeeper(&self, target: Target<'_>) -> io::Result<Arc<dyn ZooKeeper>>;

    async fn mysql(&self, target: Target<'_>) -> Result<Box<dyn Sql>, SqlError>;
}

/// What an Engine's Secrets hold. These types lack `Debug`, so that they cannot be printed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets {
    pub credentials: Option<Credentials>,
    pub zookeeper_credentials: Option<Credentials>,
    /// The certificates for Doris, or for Fluss's ZooKeeper.
    pub certificates: Option<Certificates>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

/// The certificates for TLS, in PEM format.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Certificates {
    /// The certificate authority to trust. Without one, the public authorities are trusted.
    pub authority: Option<Vec<u8>>,
    /// The client's certificate chain and its private key.
    pub client: Option<(Vec<u8>, Vec<u8>)>,
}

/// Where and how to connect to Doris or to ZooKeeper.
pub struct Target<'a> {
    pub address: &'a str,
    pub credentials: Option<&'a Credentials>,
    /// The certificates if TLS is used, and the name to verify if that is not the server's host.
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

/// One row of a reply. Cells are found by column name, since their order changes between versions.
pub struct Row {
    pub columns: Arc<[String]>,
    pub cells: Vec<Option<String>>,
}

impl Row {
    pub fn get(&self, column: &str) -> Option<&str> {
        self.cells.get(self.columns.iter().position(|name| name == column)?)?.as_deref()
    }

    /// Returns the cell's text, which is empty for NULL and for a missing column.
    pub fn text(&self, column: &str) -> &str {
        self.get(column).unwrap_or_default()
    }

    pub fn nonempty(&self, column: &str) -> Option<String> {
        self.get(column).filter(|text| !text.is_empty()).map(String::from)
    }

    pub fn number(&self, column: &'static str) -> Result<i64, NotANumber> {
        self.text(column).parse().map_err(|_| NotANumber { column })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a reply has no number for {column}")]
pub struct NotANumber {
    column: &'static str,
}

/// A ZooKeeper session that can only read.
#[async_trait]
pub trait ZooKeeper: Send + Sync {
    fn is_open(&self) -> bool {
        true
    }

    /// Catches up with the ensemble's leader, then reads all `paths` at one moment. A missing znode
    /// is `None`.
    async fn read(&self, paths: &[String]) -> io::Result<Vec<Option<Node>>>;

    /// Lists the names of a znode's children. A missing znode has none.
    async fn children(&self, path: &str) -> io::Result<Vec<String>>;
}

/// The content of one znode.
#[derive(Clone, Debug)]
pub struct Node {
    pub data: Vec<u8>,
    /// The id of the transaction that last wrote the znode, which ZooKeeper calls `mzxid`.
    pub version: i64,
    /// The id of the transaction that created it, which ZooKeeper calls `czxid`.
    pub first_version: i64,
    pub created_at: Timestamp,
}
