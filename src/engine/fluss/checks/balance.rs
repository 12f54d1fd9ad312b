//! Finds what a rebalance has left behind or could put right: a tag that nobody uses, an assignment
//! that is too long, and leaders that are spread unevenly.

use std::collections::BTreeMap;

use crate::{
    engine::fluss::{
        client::rebalance::Tags,
        round::{FirstSeen, FlussReport, ScanRound},
    },
    schema::{ServerId, TablePath},
    status::{Reason, StatusMessage, text},
};

/// A smaller difference between two servers' counts of leaders is not worth a rebalance.
const LEAST_SKEW: usize = 16;

#[derive(Default)]
pub struct Balance(FirstSeen<(TablePath, StatusMessage)>);

impl Balance {
    pub fn check(&mut self, round: &ScanRound<'_>, report: &mut FlussReport) {
        let mut faults = Vec::new();
        if round.listing.plan.is_ok() && round.listing.running_plan().is_none() {
            faults.extend(extra_replicas(round));
            if let Ok(tags) = &round.listing.tags {
                let is_calm = report.safety.allows_moves().is_ok();
                let skew = if is_calm { skew(&leader_counts(round, tags)) } else { None };
                let of_cluster = stale_tags(round, tags).chain(skew);
                faults.extend(of_cluster.map(|fault| (TablePath::default(), fault)));
            }
        }
        let lasting = self.0.overdue(faults, round, report);
        report.common.findings.extend(lasting);
    }
}

fn extra_replicas<'a>(
    round: &ScanRound<'a>,
) -> impl Iterator<Item = (TablePath, StatusMessage)> + 'a {
    round.snapshot.seen().filter_map(|(path, status)| {
        let bucket = status.buckets.iter().find(|bucket| status.has_extra_replicas(bucket))?;
        let why = format!(
            "{} has more replicas than the table asks for, on {}, since its move did not finish; \
             a drain needs room for them all, and Fluss has no call that takes one away",
            status.bucket_name(bucket.id),
            text::named("server", bucket.replicas.keys())
        );
        Some((path.clone(), Reason::ExtraReplicas.because(why)))
    })
}

fn stale_tags(round: &ScanRound<'_>, tags: &Tags) -> impl Iterator<Item = StatusMessage> {
    let unused = tags.iter().filter(|(server, _)| !round.scope.policy.draining.contains(server));
    unused.map(|(server, tag)| {
        Reason::StaleTag.because(format!(
            "server {server} is tagged as offline, so the next rebalance would empty it, or any later \
             server with its id; drain it, or in Flink run {}",
            tag.removal(*server)
        ))
    })
}

/// Counts the buckets that each server leads, among those that a rebalance would use.
fn leader_counts(round: &ScanRound<'_>, tags: &Tags) -> BTreeMap<ServerId, usize> {
    let untagged = round.cluster.servers.keys().filter(|server| !tags.contains_key(server));
    let mut counts: BTreeMap<ServerId, usize> = untagged.map(|server| (*server, 0)).collect();
    let buckets = round.snapshot.seen().flat_map(|(_, status)| &status.buckets);
    for election in buckets.filter_map(|bucket| bucket.election) {
        counts.entry(election.leader).and_modify(|count| *count += 1);
    }
    counts
}

/// Reports the servers that lead less than half of their share, or more than twice that share.
fn skew(counts: &BTreeMap<ServerId, usize>) -> Option<StatusMessage> {
    if counts.values().max()? - counts.values().min()? < LEAST_SKEW {
        return None;
    }
    let total: usize = counts.values().sum();
    let that = |is_off: &dyn Fn(usize) -> bool, how: &str| {
        let servers = counts.iter().filter(|(_, count)| is_off(**count * counts.len()));
        let servers = Vec::from_iter(servers.map(|(server, _)| server));
        (!servers.is_empty()).then(|| {
            format!(
                "far {how} buckets than the average are led by {}",
                text::named("server", servers)
            )
        })
    };
    let fault = that(&|scaled| 2 * scaled < total, "fewer")
        .or_else(|| that(&|scaled| scaled > 2 * total, "more"))?;
    Some(
        Reason::LeadersSkewed.because(format!("{fault}; tablekeeper rebalance spreads them again")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_and_uneven_spread_is_a_skew() {
        let of = |counts: &[usize]| {
            let counts = (0..).map(ServerId).zip(counts.iter().copied()).collect();
            skew(&counts).map(|why| why.message.split(';').next().unwrap().to_owned())
        };
        assert_eq!([of(&[]), of(&[0, 6, 6]), of(&[80, 100, 120])], [None, None, None]);
        assert_eq!(
            of(&[0, 16, 16]).unwrap(),
            "far fewer buckets than the average are led by server 0"
        );
        assert_eq!(
            of(&[10, 10, 10, 10, 40]).unwrap(),
            "far more buckets than the average are led by server 4"
        );
    }
}
