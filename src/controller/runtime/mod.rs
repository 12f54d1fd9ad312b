//! What any reconciler needs, for any kind of resource. It imports no reconciler.
//!
//! A watch fills a [`Store`], whose listener wakes keys in a [`Queue`]. The scheduler runs a
//! [`Reconciler`] for each woken key, and that edits its resource through a [`Draft`].
//!
//! A new kind implements [`Kind`] and [`Reconciler`] in a folder of its own.

mod cached;
pub mod client;
mod draft;
mod error;
mod events;
mod key;
mod kind;
mod lease;
mod received;
pub mod scheduler;
mod store;
pub mod unreadable;
pub mod watch;

pub use cached::{Cached, undecodable};
pub use draft::{Draft, Runtime};
pub use error::KubeError;
pub use events::Events;
pub use key::Key;
pub use kind::{Kind, has_finalizer};
pub use lease::Lease;
pub use scheduler::{Next, Queue, Reconciler};
pub use store::{Difference, Store};
#[cfg(test)]
pub use {cached::Dictionary, received::Received};
