//! The transports beneath the drivers. A simulation replaces these and runs everything above.

use std::{io, sync::Arc, time::Duration};

use async_trait::async_trait;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use zookeeper_client::MultiReadResult;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Callers set the deadlines.
#[async_trait]
pub trait Network: Send + Sync {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>>;

    async fn zookeeper(&self, connect: &str) -> io::Result<Arc<dyn ZooKeeper>>;
}

/// A session that has no way to write.
#[async_trait]
pub trait ZooKeeper: Send + Sync {
    /// Catches up with the ensemble's leader, then reads one snapshot. `None` is a missing node.
    async fn read(&self, paths: &[String]) -> io::Result<Vec<Option<Node>>>;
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
        let stream = TcpStream::connect(address).await?;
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
        Ok(Arc::new(connector.connect(connect).await.map_err(io::Error::other)?))
    }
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
}
