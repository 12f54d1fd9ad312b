//! Fluss's RPC protocol: length-prefixed frames with protobuf bodies, matched by request id.

mod bulk;
mod connection;
mod failure;
mod handshake;
pub mod messages;

pub use connection::Connection;
pub use failure::{Failure, code};
pub use handshake::{Peer, Release};
