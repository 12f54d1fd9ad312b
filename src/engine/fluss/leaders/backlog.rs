//! Tells a server that is working through a backlog from one that lost a NotifyLeaderAndIsr.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::schema::ServerId;

/// A server began to lead a bucket without any re-send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaderStart {
    pub server: ServerId,
    /// When the bucket was first seen waiting for that leader.
    pub pending_since: Instant,
}

/// The recent leader starts of each server, as pairs of when the bucket began to wait and when the
/// server began to lead it.
///
/// A server gets its NotifyLeaderAndIsr requests in order. While it still starts to lead buckets
/// that have waited as long as ours, ours may be next. Newer buckets prove nothing, so a stream of
/// new tables delays no repair.
#[derive(Debug, Default)]
pub struct Backlog(HashMap<ServerId, Vec<(Instant, Instant)>>);

impl Backlog {
    /// Records a leader start. Starts that are older than `memory` can no longer delay a repair,
    /// and are forgotten.
    pub fn record(&mut self, leader_start: LeaderStart, now: Instant, memory: Duration) {
        let starts = self.0.entry(leader_start.server).or_default();
        starts.retain(|(pending_since, at)| {
            *pending_since < leader_start.pending_since && now.duration_since(*at) < memory
        });
        starts.push((leader_start.pending_since, now));
    }

    /// Returns when `server` last began to lead a bucket that was already pending at `since`.
    pub fn last_progress(&self, server: ServerId, since: Instant) -> Option<Instant> {
        let mut newest_first = self.0.get(&server)?.iter().rev();
        newest_first.find(|(pending_since, _)| *pending_since <= since).map(|(_, at)| *at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_start_is_kept_until_an_older_buckets_start_replaces_it_or_it_is_out_of_date() {
        let start = Instant::now();
        let server = ServerId(0);
        let at = |second| start + Duration::from_secs(second);
        // Each pair is when a bucket began to wait, and when the server began to lead it.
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
