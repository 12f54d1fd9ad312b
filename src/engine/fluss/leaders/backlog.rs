//! Tells a server that is behind from one that lost a notice.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::schema::ServerId;

/// A server took up a leadership by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaderStart {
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
    pub fn record(&mut self, leader_start: LeaderStart, now: Instant, memory: Duration) {
        let admitted = self.0.entry(leader_start.server).or_default();
        admitted.retain(|(pending_since, at)| {
            *pending_since < leader_start.pending_since && now.duration_since(*at) < memory
        });
        admitted.push((leader_start.pending_since, now));
    }

    /// When `server` last admitted a bucket that was already pending at `since`.
    pub fn last_progress(&self, server: ServerId, since: Instant) -> Option<Instant> {
        let mut newest_first = self.0.get(&server)?.iter().rev();
        newest_first.find(|(pending_since, _)| *pending_since <= since).map(|(_, at)| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_admission_is_kept_until_an_older_one_replaces_it_or_it_is_out_of_date() {
        let (start, server) = (Instant::now(), ServerId(0));
        let at = |second| start + Duration::from_secs(second);
        // Each is when it began to wait, and when it was admitted.
        let kept = |leader_starts: [(u64, u64); 2]| {
            let mut backlog = Backlog::default();
            for (since, now) in leader_starts {
                backlog.record(
                    LeaderStart { server, pending_since: at(since) },
                    at(now),
                    Duration::from_secs(30),
                );
            }
            backlog.0[&server].len()
        };
        assert_eq!(
            [kept([(1, 5), (2, 34)]), kept([(1, 5), (2, 35)]), kept([(1, 5), (1, 6)])],
            [2, 1, 1]
        );
    }
}
