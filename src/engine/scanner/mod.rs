//! The periodic scan of one engine.
//!
//! A scan checks all tables together, in a few batched calls, and wakes only the subscribers whose
//! tables have changed. So no Table polls its engine.

mod subscriptions;
mod task;

pub use subscriptions::{Agenda, Fingerprint, Subscription, Subscriptions};
pub use task::{Extent, Scan, Scanner};
