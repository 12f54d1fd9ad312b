//! The transports beneath the drivers. A simulation replaces these and runs everything above.

use std::{io, sync::Arc};

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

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

    pub fn number(&self, column: &'static str) -> Result<i64, NotANumber> {
        self.text(column).parse().map_err(|_| NotANumber { column })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a reply has no number for {column}")]
pub struct NotANumber {
    column: &'static str,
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
