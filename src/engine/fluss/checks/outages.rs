//! Finds the servers that are down, and sums up what each of them affects.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{
    engine::{
        findings::Outage,
        fluss::{
            client::{Bucket, ReplicaStatus},
            leaders::tracker,
            round::{FirstSeen, FlussReport, ScanRound},
        },
    },
    schema::{ServerId, TablePath},
    status::text,
};

#[derive(Default)]
pub struct Outages {
    silent: FirstSeen<ServerId>,
    /// When each server was first found down, or `None` if it was so at the first scan.
    since: BTreeMap<ServerId, Option<Timestamp>>,
    has_scanned: bool,
}

/// What depends on one server that is down.
#[derive(Default)]
struct Affected {
    tables: usize,
    /// How many of those tables have a bucket that has no leader without this server.
    leaderless: usize,
    /// The tables in which some bucket has no other replica in its ISR.
    only_copies: BTreeSet<TablePath>,
    failure: String,
}

impl Outages {
    /// A server that the coordinator no longer lists is reported at once. One that it still lists
    /// may only be slow, so it is reported once it has been silent for `repairAfter`.
    pub fn check(&mut self, round: &ScanRound<'_>, report: &mut FlussReport) {
        let mut down = BTreeMap::<ServerId, Affected>::new();
        for (path, status) in round.snapshot.seen() {
            for server in status.silences.keys().filter(|server| status.is_down(**server)) {
                down.entry(*server).or_default().add(*server, path, status);
            }
        }
        for (server, dropped) in &report.awaited {
            down.entry(*server).or_default().tables += dropped;
        }
        let now = self.has_scanned.then(|| round.scope.policy.clock.now());
        self.has_scanned = true;
        self.since.retain(|server, _| down.contains_key(server));

        let listed =
            down.keys().copied().filter(|server| round.cluster.servers.contains_key(server));
        let overdue: BTreeSet<ServerId> = self.silent.overdue(listed, round, report);
        for (server, affected) in down {
            let since = *self.since.entry(server).or_insert(now);
            if !round.cluster.servers.contains_key(&server) || overdue.contains(&server) {
                report.common.outages.push(Outage {
                    server,
                    name: format!("server {server}"),
                    since,
                    tables: affected.tables,
                    advice: affected.advice(server, round),
                });
            }
        }
    }
}

impl Affected {
    fn add(&mut self, server: ServerId, path: &TablePath, status: &ReplicaStatus) {
        let its_own =
            || status.buckets.iter().filter(|bucket| bucket.replicas.contains_key(&server));
        let is_electable =
            |bucket: &Bucket| bucket.record.as_ref().is_none_or(|it| it.isr.contains(&server));
        self.tables += 1;
        self.leaderless +=
            usize::from(its_own().any(|it| is_electable(it) && tracker::leader(it).is_err()));
        if its_own().any(|bucket| bucket.has_only_copy_on(server)) {
            self.only_copies.insert(path.clone());
        }
        if let Some(why) = status.silences.get(&server).filter(|_| self.failure.is_empty()) {
            self.failure.clone_from(&why.message);
        }
    }

    fn advice(&self, server: ServerId, round: &ScanRound<'_>) -> String {
        let mut parts = Vec::new();
        if self.leaderless > 0 {
            parts.push(format!(
                "a bucket has no leader in {}",
                text::count(self.leaderless, "table")
            ));
        }
        if round.cluster.servers.contains_key(&server) {
            parts.push(format!("the coordinator still lists it, but {}", self.failure));
        }
        let is_retired = round.scope.policy.is_gone(server, round.cluster);
        let only_copy = format!(
            "it has the only in-sync copy of some rows of {}",
            text::named("table", &self.only_copies)
        );
        parts.push(match (is_retired, !self.only_copies.is_empty()) {
            (false, true) => format!("start it again with its data, since {only_copy}, and an empty disk would lose them"),
            (false, false) => format!("start it again, or if it is gone for good, {}", replacement(server)),
            (true, true) => format!(
                "it is retired, but {only_copy}; if you accept their loss, copy the other servers' data directories, and {}",
                replacement(server)
            ),
            (true, false) => format!(
                "it is retired, but Fluss keeps its replicas assigned to its id and moves none while it is down; {}",
                replacement(server)
            ),
        });
        parts.join("; ")
    }
}

/// Says how to replace a dead server. No call takes a replica from a server that is down.
fn replacement(server: ServerId) -> String {
    format!(
        "start an empty server with the id {server}, which copies its replicas from the others and \
         can then be kept or drained"
    )
}
