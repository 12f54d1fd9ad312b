//! Paces the attempts on servers that have failed to delete their replicas, and limits them.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::{
    clock::{Backoff, Clock},
    engine::{
        catalog::Cluster,
        policy::{MOST_ATTEMPTS, RepairPolicy},
    },
    schema::{Deletion, DeletionState, ServerId},
};

/// When the servers that have failed in one ledger are next tried. It is kept only in memory, since
/// losing it costs one early retry.
#[derive(Debug, Default)]
pub struct DeletionRetries {
    backoff: Backoff,
    not_before: Option<Instant>,
    circumstances: Circumstances,
    /// How many attempts in a row each server has refused or ignored.
    futile: BTreeMap<ServerId, u32>,
}

/// A change in any of these may let an attempt succeed, and so ends the wait.
#[derive(Debug, Default, PartialEq)]
struct Circumstances {
    servers: BTreeSet<ServerId>,
    is_disabled: bool,
    approval: Option<String>,
}

impl DeletionRetries {
    /// Whether some server gets no more StopReplica requests until a person acts.
    pub fn has_given_up(&self) -> bool {
        self.futile.keys().any(|server| self.attempts_left(*server) == 0)
    }

    pub(super) fn attempts_left(&self, server: ServerId) -> u32 {
        MOST_ATTEMPTS.saturating_sub(self.futile.get(&server).copied().unwrap_or(0))
    }

    pub(super) fn is_due(&mut self, cluster: &Cluster, policy: &RepairPolicy) -> bool {
        let circumstances = Circumstances {
            servers: cluster.servers.keys().copied().collect(),
            is_disabled: policy.disabled_reason.is_some(),
            approval: policy.approval.clone(),
        };
        if self.circumstances != circumstances {
            *self = Self { circumstances, ..Self::default() };
        }
        self.not_before.is_none_or(|at| at <= Instant::now())
    }

    /// Counts one futile attempt for each of `servers`, and forgets those that `ledger` has proven.
    pub(super) fn count_futile(&mut self, servers: Vec<ServerId>, ledger: &[Deletion]) {
        for server in BTreeSet::from_iter(servers) {
            *self.futile.entry(server).or_default() += 1;
        }
        let unproven =
            BTreeSet::from_iter(ledger.iter().flat_map(Deletion::unproven).map(|row| row.server));
        self.futile.retain(|server, _| unproven.contains(server));
    }

    /// Returns when the servers that have failed in `ledger` are next due, if any has.
    pub(super) fn plan_next(
        &mut self,
        ledger: &[Deletion],
        has_retried: bool,
        clock: &Clock,
    ) -> Option<Instant> {
        let mut rows = ledger.iter().flat_map(|entry| &entry.servers);
        if !rows.any(|row| row.state == DeletionState::DeletionIneligible) {
            self.backoff.reset();
            self.not_before = None;
        } else if has_retried {
            self.not_before = Some(Instant::now() + self.backoff.next(clock));
        }
        self.not_before
    }
}
