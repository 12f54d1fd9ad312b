//! Tells a table that the coordinator has missed from one that it has yet to get to.
//!
//! The coordinator learns of new tables from ZooKeeper, in the order in which they were registered.
//! So once it has elected a leader for a later table, an earlier one that it does not know is missed.

use std::collections::VecDeque;

use tokio::time::Instant;

use crate::schema::TablePath;

/// Any one later creation is proof enough, so the older ones are forgotten.
const REMEMBERED: usize = 64;

/// The operator's own recent creations in one cluster.
#[derive(Default)]
pub struct Creations {
    /// The tables that have not been seen with a leader, each with the time at which it was asked for.
    unelected: VecDeque<(TablePath, Instant)>,
    /// When the newest of the others was asked for.
    newest_elected: Option<Instant>,
}

impl Creations {
    pub fn record(&mut self, path: &TablePath, asked_at: Instant) {
        self.unelected.retain(|(known, _)| known != path);
        self.unelected.push_front((path.clone(), asked_at));
        self.unelected.truncate(REMEMBERED);
    }

    pub fn record_election(&mut self, path: &TablePath) {
        let index = self.unelected.iter().position(|(known, _)| known == path);
        let asked_at = index.and_then(|index| self.unelected.remove(index)).map(|(_, at)| at);
        self.newest_elected = self.newest_elected.max(asked_at);
    }

    /// Whether a table that was asked for after `time` has had a leader elected.
    pub fn has_election_after(&self, time: Instant) -> bool {
        self.newest_elected > Some(time)
    }

    /// Whether a table that was asked for after `time` is still waiting for that.
    pub fn awaits_election_after(&self, time: Instant) -> bool {
        self.unelected.iter().any(|(_, asked_at)| *asked_at > time)
    }
}
