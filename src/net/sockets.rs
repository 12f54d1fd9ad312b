//! The real network: TCP, ZooKeeper's client and the MySQL protocol.

use std::{fmt::Display, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};
use zookeeper_client::MultiReadResult;

use super::{
    mysql,
    network::{Network, Node, Sql, SqlError, SqlTarget, Stream, ZooKeeper},
};

pub struct Sockets;

#[async_trait]
impl Network for Sockets {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let stream = match TcpStream::connect(address).await {
            Ok(stream) => stream,
            Err(error) => return Err(io::Error::new(error.kind(), advise(address, error).await)),
        };
        stream.set_nodelay(true)?;
        // A connection to a slow server is kept, so only TCP's own timers can find a dead peer.
        let idle = Duration::from_secs(10);
        let interval = Duration::from_secs(3);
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

/// Says why a connection failed. A Service's short name resolves only in its own namespace, and the
/// operator usually runs in another. So if a short name does not resolve, the message suggests the
/// qualified form.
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
            MultiReadResult::Data { data, stat } => {
                let created_at =
                    Timestamp::from_millisecond(stat.ctime).map_err(io::Error::other)?;
                Ok(Some(Node { data, version: stat.mzxid, created_at }))
            }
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
