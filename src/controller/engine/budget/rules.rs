//! Decides which pods anyone may evict. It makes no calls.

use std::collections::BTreeSet;

use crate::{
    engine::{
        Safety,
        fluss::restart::{rollout, rollout::Pod},
    },
    schema::ServerId,
    status::{Reason, StatusMessage, text},
};

/// The pods of a cluster, and what is known of their servers.
pub struct Situation<'a> {
    pub servers: &'a [Pod],
    pub coordinators: &'a [Pod],
    pub safety: &'a Safety,
    /// The servers that the engine counts as alive, if it could be asked.
    pub alive: Option<BTreeSet<ServerId>>,
    /// Whether the scan behind `safety` began after the last change of any pod.
    pub is_scan_newer: bool,
}

pub struct Verdict<'a> {
    pub cleared: Vec<&'a Pod>,
    /// Whether the pods are cleared because they are down already.
    pub are_down: bool,
    /// Why the first of the other pods is held.
    pub held: Option<StatusMessage>,
}

impl<'a> Situation<'a> {
    pub fn judge(&self) -> Verdict<'a> {
        let all = || self.servers.iter().chain(self.coordinators);
        let hold_all = |why| Verdict { cleared: Vec::new(), are_down: false, held: Some(why) };
        let unready = Vec::from_iter(all().filter(|pod| !pod.is_ready).map(|pod| &pod.name));
        if !unready.is_empty() {
            let why = format!("it waits for {} to be ready", text::named("pod", unready));
            let servers = self.servers.iter().filter(|pod| self.is_down_and_may_go(pod));
            let down =
                servers.chain(self.coordinators).filter(|it| !it.is_ready && it.uid.is_some());
            let held = Some(Reason::Restarting.because(why));
            return Verdict { cleared: down.collect(), are_down: true, held };
        } else if let Some(why) = self.mismatch() {
            return hold_all(why);
        } else if !self.is_scan_newer {
            return hold_all(
                Reason::NotProven.because("no scan has ended since the pods last changed"),
            );
        }
        let fluss = self.safety.clone().on_fluss();
        let of_server = |pod: &Pod| match self.safety {
            Safety::Doris(verdict) => verdict.clone(),
            _ => pod.may_stop(&fluss),
        };
        let verdicts = self.servers.iter().map(|pod| (pod, of_server(pod)));
        let verdicts =
            verdicts.chain(self.coordinators.iter().map(|pod| (pod, fluss.allows_coordinator())));
        let (cleared, held): (Vec<_>, Vec<_>) = verdicts.partition(|(_, verdict)| verdict.is_ok());
        Verdict {
            cleared: cleared.into_iter().map(|(pod, _)| pod).collect(),
            are_down: false,
            held: held.into_iter().find_map(|(_, verdict)| verdict.err()),
        }
    }

    /// Whether an unready pod can be evicted without harm, so that a broken one holds up no node.
    fn is_down_and_may_go(&self, pod: &Pod) -> bool {
        match (self.safety, &self.alive) {
            (Safety::Fluss(safety), Some(alive)) => {
                rollout::is_down(pod, alive)
                    && (pod.is_durable || safety.allows_erasing(pod.server).is_ok())
            }
            _ => pod.is_durable,
        }
    }

    /// Fluss's servers are judged one by one, which needs each to be its pod's ordinal.
    fn mismatch(&self) -> Option<StatusMessage> {
        let alive = self.alive.as_ref().filter(|_| matches!(self.safety, Safety::Fluss(_)))?;
        rollout::require_pods(self.servers, alive).err()
    }
}
