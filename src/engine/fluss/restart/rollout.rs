//! Chooses which tablet server's pod a rolling restart evicts next.

use std::collections::BTreeSet;

use super::safety::RestartSafety;
use crate::{
    schema::ServerId,
    status::{Reason, StatusMessage},
};

/// One pod of a StatefulSet of Fluss.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    /// The id of the pod's server, which is the pod's ordinal.
    pub server: ServerId,
    /// The UID is `None` while the pod is missing or terminating.
    pub uid: Option<String>,
    pub ip: Option<String>,
    pub is_outdated: bool,
    pub is_ready: bool,
    /// Whether the pod's data outlasts an eviction.
    pub is_durable: bool,
}

impl Pod {
    /// Checks whether the pod may be evicted while its server is up.
    pub fn may_stop(&self, safety: &RestartSafety) -> Result<(), StatusMessage> {
        if self.is_durable {
            safety.allows_server(self.server)
        } else {
            safety.allows_server_without_disk(self.server)
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum NextPod<'a> {
    /// No pod is outdated.
    Done,
    /// The pod's server is down and keeps its data, so the eviction needs no proof of safety.
    EvictDown(&'a Pod),
    /// The pod is outdated, and may be evicted while the proof of safety is fresh.
    EvictProven(&'a Pod),
    /// The pod is up to date, but holds up the others and will catch up only after a restart. It
    /// too needs a fresh proof.
    EvictStuck(&'a Pod),
}

/// What was evicted last.
#[derive(Clone, Copy, Default)]
pub struct LastEviction<'a> {
    /// The UID of a pod whose eviction may be on its way.
    pub claimed: Option<&'a str>,
    /// The name of a pod that was evicted for being stuck. That is not tried twice in a row.
    pub stuck: Option<&'a str>,
}

/// Chooses the next pod, or returns why none may go. `pods` are in order of ordinal, and `alive`
/// has the servers that the coordinator lists.
pub fn next<'a>(
    pods: &'a [Pod],
    alive: &BTreeSet<ServerId>,
    safety: &RestartSafety,
    LastEviction { claimed, stuck }: LastEviction<'_>,
) -> Result<NextPod<'a>, StatusMessage> {
    require_pods(pods, alive)?;
    let claimed = pods.iter().find(|pod| claimed.is_some() && pod.uid.as_deref() == claimed);
    let may_go = |pod: &Pod| {
        pod.is_outdated && pod.uid.is_some() && claimed.is_none_or(|claimed| claimed == pod)
    };
    let waiting = |pod: &Pod| {
        let why = format!("waiting for pod {} to be ready and its server to be listed", pod.name);
        Reason::Restarting.because(why)
    };
    let is_up = |pod: &Pod| pod.uid.is_some() && pod.is_ready && alive.contains(&pod.server);
    // Of the pods that are not up, the lowest comes first, since a StatefulSet makes no pod while a
    // lower one is unready.
    let not_up: Vec<&Pod> = pods.iter().filter(|pod| !is_up(pod)).collect();
    let candidates: Vec<&Pod> = match not_up[..] {
        [] => pods.iter().rev().filter(|pod| may_go(pod)).collect(),
        [first, ..] if may_go(first) && is_down(first, alive) => return evict_down(first, safety),
        [only] if may_go(only) && alive.contains(&only.server) => vec![only],
        [first, ..] => return Err(waiting(first)),
    };
    let Some(first) = candidates.first() else {
        let outdated = pods.iter().find(|pod| pod.is_outdated);
        return match outdated {
            Some(pod) => Err(waiting(claimed.unwrap_or(pod))),
            None => Ok(NextPod::Done),
        };
    };
    let Err(why) = first.may_stop(safety) else {
        return Ok(NextPod::EvictProven(first));
    };
    let is_allowed = |pod: &&Pod| pod.may_stop(safety).is_ok();
    let may_be_stuck = |pod: &&Pod| {
        safety.needs_restart(pod.server)
            && claimed.is_none()
            && stuck != Some(&pod.name)
            && pods.iter().all(is_up)
    };
    if let Some(pod) = candidates.iter().copied().find(is_allowed) {
        return Ok(NextPod::EvictProven(pod));
    }
    if let Some(pod) = pods.iter().filter(may_be_stuck).find(is_allowed) {
        return Ok(NextPod::EvictStuck(pod));
    }
    Err(Reason::RestartHeld.because(format!("pod {} is outdated, and waits: {why}", first.name)))
}

/// Fails unless every server that is `alive` has the pod whose ordinal is its id.
pub fn require_pods(pods: &[Pod], alive: &BTreeSet<ServerId>) -> Result<(), StatusMessage> {
    let Some(server) = alive.iter().find(|id| pods.iter().all(|pod| pod.server != **id)) else {
        return Ok(());
    };
    Err(Reason::CannotRestart.because(format!(
        "server {server} has no pod, and each server's id must be its pod's ordinal; name the right StatefulSet in the Engine's spec"
    )))
}

fn evict_down<'a>(pod: &'a Pod, safety: &RestartSafety) -> Result<NextPod<'a>, StatusMessage> {
    if pod.is_durable {
        return Ok(NextPod::EvictDown(pod));
    }
    safety.allows_erasing(pod.server).map(|()| NextPod::EvictProven(pod)).map_err(|why| {
        Reason::RestartHeld.because(format!(
            "pod {} is outdated and down, but has no volume claim of its own, so an eviction would \
             erase its data: {why}; bring the servers back, or delete the pod yourself",
            pod.name
        ))
    })
}

/// Whether the pod's server is known to be down. If no server at all is listed, ZooKeeper may be
/// what failed, and a ready pod may still serve.
pub fn is_down(pod: &Pod, alive: &BTreeSet<ServerId>) -> bool {
    !alive.contains(&pod.server) && (!pod.is_ready || !alive.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fluss::fixtures::lacking;

    /// Runs `next` on pods that are given as one letter each: `o` is outdated, `n` is new, and `-`
    /// is missing. Upper case means unready, and `E` is as `O` without a volume.
    fn decide(pods: &str, alive: &[i64], is_safe: bool, claimed: Option<&str>) -> String {
        let unknown = RestartSafety::unknown(Reason::NotProven.because(""));
        let safety = if is_safe { RestartSafety::default() } else { unknown };
        decide_by(pods, alive, &safety, LastEviction { claimed, stuck: None })
    }

    fn decide_by(
        pods: &str,
        alive: &[i64],
        safety: &RestartSafety,
        last: LastEviction<'_>,
    ) -> String {
        let pod = |(id, letter): (i64, char)| Pod {
            name: id.to_string(),
            server: ServerId(id),
            uid: (letter != '-').then(|| format!("uid-{id}")),
            ip: None,
            is_outdated: "oOE".contains(letter),
            is_durable: letter != 'E',
            is_ready: letter.is_lowercase(),
        };
        let pods: Vec<Pod> = (0..).zip(pods.chars()).map(pod).collect();
        match next(&pods, &alive.iter().copied().map(ServerId).collect(), safety, last) {
            Ok(NextPod::Done) => "done".into(),
            Ok(NextPod::EvictDown(pod)) => format!("down {}", pod.name),
            Ok(NextPod::EvictProven(pod)) => format!("proven {}", pod.name),
            Ok(NextPod::EvictStuck(pod)) => format!("stuck {}", pod.name),
            Err(why) => why.reason.to_string(),
        }
    }

    #[test]
    fn one_goes_at_a_time_and_only_with_proof() {
        let all = &[0, 1, 2];
        assert_eq!(decide("ooo", all, true, None), "proven 2");
        assert_eq!(decide("ooo", all, false, None), "RestartHeld");
        assert_eq!(decide("oo-", all, true, None), "Restarting");
        assert_eq!(decide("ooN", all, true, None), "Restarting");
        assert_eq!(decide("oon", &[0, 1], true, None), "Restarting");
        assert_eq!(decide("oon", all, true, Some("gone")), "proven 1");
        assert_eq!(decide("ooo", all, true, Some("uid-0")), "proven 0");
        assert_eq!(decide("nnn", all, false, None), "done");
    }

    #[test]
    fn an_outdated_pod_that_is_down_goes_first() {
        assert_eq!(decide("oOo", &[0, 2], false, None), "down 1");
        assert_eq!(decide("ooo", &[0, 2], false, None), "down 1");
        assert_eq!(decide("O-O", &[], false, None), "down 0");
        assert_eq!(decide("NoO", &[1], false, None), "Restarting");
    }

    #[test]
    fn a_pod_without_a_volume_goes_only_if_its_replicas_are_in_sync_elsewhere() {
        let with = |safety| decide_by("oEo", &[0, 2], &safety, LastEviction::default());
        assert_eq!(with(lacking(&[1], false)), "proven 1");
        assert_eq!(with(lacking(&[2], false)), "RestartHeld");
        assert_eq!(decide("EEE", &[], false, None), "RestartHeld");
    }

    #[test]
    fn a_server_that_only_a_restart_cures_goes_next_but_only_once_and_only_in_a_rollout() {
        let with = |pods, stuck| {
            decide_by(pods, &[0, 1, 2], &lacking(&[1], true), LastEviction { claimed: None, stuck })
        };
        assert_eq!(with("ooo", None), "proven 1");
        assert_eq!(with("onn", None), "stuck 1");
        assert_eq!(with("onn", Some("1")), "RestartHeld");
        assert_eq!(with("nnn", None), "done");
    }

    #[test]
    fn a_pod_is_not_taken_for_down_on_weak_evidence() {
        assert_eq!(decide("oOo", &[0, 1, 2], false, None), "RestartHeld");
        assert_eq!(decide("ooo", &[], true, None), "Restarting");
        assert_eq!(decide("ooo", &[1, 2, 3], true, None), "CannotRestart");
    }
}
