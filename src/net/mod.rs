//! Transports and concurrency helpers that know nothing about tables.

mod batcher;
mod keyed_semaphore;
mod mysql;
mod network;
mod reconnect;
mod sockets;
mod tls;
mod zookeeper;

pub use batcher::Batcher;
pub use keyed_semaphore::{KeyedSemaphore, Permit};
pub use network::{
    Certificates, Credentials, Network, Node, NotANumber, Row, Secrets, Sql, SqlError, Stream,
    Target, ZooKeeper,
};
pub use reconnect::Reconnecting;
pub use sockets::Sockets;
