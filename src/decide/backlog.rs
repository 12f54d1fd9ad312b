//! Tells a server that is behind from one that lost a notice.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::model::ServerId;

/// A server took up a leadership by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    pub server: ServerId,
    pub pending_since: Instant,
}

/// Recent admissions on one cluster.
///
/// A server gets its notices in order. While it still admits buckets that have waited as long as
/// ours, ours may be next. Newer ones prove nothing, so a stream of new tables delays no repair.
#[derive(Debug, Default)]
pub struct Backlog(HashMap<ServerId, Vec<(Instant, Instant)>>);

impl Backlog {
    /// Admissions older than `memory` can no longer delay anything, and are dropped.
    pub fn record(&mut self, admission: Admission, now: Instant, memory: Duration) {
        let admitted = self.0.entry(admission.server).or_default();
        admitted.retain(|(pending_since, at)| {
            *pending_since < admission.pending_since && now.duration_since(*at) < memory
        });
        admitted.push((admission.pending_since, now));
    }

    /// When `server` last admitted a bucket that was already pending at `since`.
    pub fn last_progress(&self, server: ServerId, since: Instant) -> Option<Instant> {
        let mut newest_first = self.0.get(&server)?.iter().rev();
        newest_first.find(|(pending_since, _)| *pending_since <= since).map(|(_, at)| *at)
    }
}
