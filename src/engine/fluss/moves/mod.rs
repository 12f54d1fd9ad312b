//! Drains servers, and mends what a rebalance leaves undone.
//!
//! A rebalance moves one bucket at a time. It adds the new replicas, waits until the leader reports
//! them in sync, and then sends the old ones a StopReplica that it does not wait for. `drain` decides
//! when one is started, `stalls` frees one that waits in vain, and `strays` finds the replicas whose
//! StopReplica was lost. A notice that is lost during a move is left to the repair of leaders.

pub mod drain;
pub mod lag;
pub mod readiness;
mod removal;
mod rules;
pub mod stalls;
pub mod strays;
