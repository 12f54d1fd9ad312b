//! The real network: TCP, and the protocols of ZooKeeper and MySQL.

use std::{fmt::Display, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

use super::{
    mysql,
    network::{Network, Sql, SqlError, Stream, Target, ZooKeeper},
    tls, zookeeper,
};

/// One of several ZooKeeper servers gets this long to open a session, before the next is tried.
const NEXT_SERVER_AFTER: Duration = Duration::from_millis(1400);

pub struct Sockets;

impl Sockets {
    async fn zookeeper_at(
        &self,
        address: &str,
        target: &Target<'_>,
    ) -> io::Result<zookeeper::Session> {
        let mut stream = self.connect(address).await?;
        if let Some((certificates, server_name)) = target.tls {
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
            let name = server_name.unwrap_or(host.trim_matches(['[', ']']));
            stream = tls::connect(stream, name, certificates).await?;
        }
        zookeeper::Session::open(stream, target.credentials).await
    }
}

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

    async fn resolve(&self, address: &str) -> Vec<String> {
        lookup_host(address).await.into_iter().flatten().map(|it| it.to_string()).collect()
    }

    async fn zookeeper(&self, target: Target<'_>) -> io::Result<Arc<dyn ZooKeeper>> {
        let with_port = |server: &str| {
            let has_port = server.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
            if has_port { server.to_owned() } else { format!("{server}:2181") }
        };
        let mut servers = Vec::from_iter(target.address.split(',').map(with_port));
        fastrand::shuffle(&mut servers);
        let last = servers.pop().unwrap_or_default();
        for server in servers {
            if let Ok(Ok(session)) =
                timeout(NEXT_SERVER_AFTER, self.zookeeper_at(&server, &target)).await
            {
                return Ok(Arc::new(session));
            }
        }
        Ok(Arc::new(self.zookeeper_at(&last, &target).await?))
    }

    async fn mysql(&self, target: Target<'_>) -> Result<Box<dyn Sql>, SqlError> {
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
