//! A ZooKeeper client that can only read.
//!
//! The crates for ZooKeeper open their own sockets and keep a reply of any size, so a server could
//! fill the operator's memory. The four calls that are needed here are written out instead.

mod login;
mod records;
mod session;

pub use session::Session;
