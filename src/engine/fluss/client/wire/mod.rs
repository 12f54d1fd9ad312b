//! Fluss's RPC protocol: length-prefixed frames with protobuf bodies, matched by request id.

mod bulk;
mod capabilities;
mod connection;
pub mod failure;
mod handshake;
pub mod messages;

pub use capabilities::Capabilities;
pub use failure::code;
pub use handshake::Peer;
