//! Guarded restarts: one pod at a time, each on a proof that is younger than the last.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{Pass, pods::Pods};
use crate::{
    api::{ConditionType, Eviction, Restarts},
    controller::links::Link,
    decide::{
        digest,
        rollout::{self, Last, Next, Pod},
        safety::Safety,
    },
    model::{Cluster, Note, Overview, Reason},
    repair::patrol,
};

/// From the end of the sweep that proves a restart safe to the eviction.
const PROOF_GOOD_FOR: Duration = Duration::from_secs(3);
/// An eviction that another operator has claimed has arrived or failed by then.
const CLAIM_LASTS: Duration = Duration::from_secs(60);

/// What a restart is judged by.
pub struct Facts<'a> {
    pub link: &'a Link,
    pub cluster: &'a Cluster,
    /// The sweep that this pass took in, if there was one.
    pub overview: Option<&'a Overview>,
}

impl Pass<'_> {
    pub(super) async fn restart(&mut self, facts: &Facts<'_>) -> Result<(), Note> {
        let Restarts { tablet_servers, coordinator, .. } =
            self.engine.spec.restarts.clone().unwrap_or_default();
        let rollout = match &tablet_servers {
            Some(name) => self.roll_out(name, facts).await,
            None => Ok(()),
        };
        let (conditions, now) = (&mut self.status.conditions, self.context.ambient.now());
        match &rollout {
            _ if tablet_servers.is_none() => conditions.remove(ConditionType::RolledOut),
            Ok(()) => {
                let note =
                    Reason::PodsCurrent.because("every tablet server's pod is current and up");
                conditions.set(ConditionType::RolledOut, Some(true), &note, now);
            }
            Err(why) if why.reason == Reason::Outdated => return Err(why.clone()),
            Err(why) => conditions.set(ConditionType::RolledOut, Some(false), why, now),
        }

        let attempt = match &coordinator {
            _ if self.memo.report.leftovers.is_empty() => Ok(()),
            Some(name) if rollout.is_ok() => self.restart_coordinator(name, facts).await,
            Some(_) => Err(Reason::RestartHeld.because("the tablet servers come first")),
            None => Ok(()),
        };
        match attempt {
            Err(why) if why.reason == Reason::Outdated => return Err(why),
            attempt => self.memo.coordinator_held = attempt.err(),
        }
        Ok(())
    }

    /// `Ok` once every pod is current and up.
    async fn roll_out(&mut self, name: &str, facts: &Facts<'_>) -> Result<(), Note> {
        let fleet = self.pods().of(name).await?;
        if !fleet.is_on_delete {
            let why = format!("StatefulSet {name} needs updateStrategy.type: OnDelete");
            return Err(Reason::CannotRestart.because(why));
        }
        self.memo.fleet.take_if(|(pods, _)| *pods != fleet.pods);
        let steady_since = self.memo.fleet.get_or_insert((fleet.pods.clone(), Instant::now())).1;
        let last = self.status.last_eviction.as_ref();
        let is_recent =
            |last: &&Eviction| self.context.ambient.elapsed_since(last.at) < CLAIM_LASTS;
        let last = Last {
            claimed: last.filter(is_recent).map(|last| &*last.uid),
            stuck: last.filter(|last| last.cures.is_some()).map(|last| &*last.pod),
        };
        let alive = facts.cluster.servers.keys().copied().collect();
        let next = rollout::next(&fleet.pods, &alive, &self.safety(), last)?;
        let (pod, why) = match next {
            Next::Done => return Ok(()),
            Next::EvictDown(pod) => (pod, "it is outdated, and its server is already down"),
            Next::EvictProven(pod) => {
                (pod, "it is outdated, and the cluster is proven to do without it")
            }
            Next::EvictStuck(pod) => (pod, "only a restart will bring it back in sync"),
        };
        self.require_repairs(pod)?;
        let needs_proof = next != Next::EvictDown(pod);
        let proof = needs_proof.then(|| fresh(facts, pod, Some(steady_since))).transpose()?;
        if let Some((proof, replicas)) = proof.zip(facts.link.observer.driver.replicas())
            && alive.contains(&pod.server)
        {
            let in_sync = patrol::in_sync(proof).remove(&pod.server).unwrap_or_default();
            replicas.prepare_restart(pod.server, &in_sync).await?;
        }
        self.pods().evict(pod, true).await?;
        let cures = (next == Next::EvictStuck(pod)).then(|| Reason::IsrShort.to_string());
        self.status.last_eviction = Some(self.eviction(pod, cures));
        Err(self.claim_and_evict(pod, proof, why).await?)
    }

    async fn restart_coordinator(&mut self, name: &str, facts: &Facts<'_>) -> Result<(), Note> {
        let held = |why: String| Reason::RestartHeld.because(why);
        let [pod] = &self.pods().of(name).await?.pods[..] else {
            return Err(held(format!("StatefulSet {name} does not have exactly one pod")));
        };
        if !pod.is_ready {
            return Err(held(format!("pod {} is not ready", pod.name)));
        }
        self.require_repairs(pod)?;
        let interval =
            self.engine.spec.coordinator_interval().map_err(|why| held(why.to_string()))?;
        let leftovers = &self.memo.report.leftovers;
        let digest = digest::of_leftovers(leftovers.keys());
        if let Some(last) = &self.status.coordinator_eviction {
            let (age, took_place) =
                (self.context.ambient.elapsed_since(last.at), pod.uid.as_ref() != Some(&last.uid));
            if took_place && last.cures.as_ref() == Some(&digest) {
                return Err(held(
                    "one restart has not cleared it; read the coordinator's log".into(),
                ));
            }
            if age < if took_place { interval } else { CLAIM_LASTS } {
                return Err(held("the last restart was within coordinatorInterval".into()));
            }
        }
        let mut safety = self.safety();
        let needed: BTreeSet<_> = leftovers.values().flatten().copied().collect();
        safety
            .absent
            .extend(needed.into_iter().filter(|id| !facts.cluster.servers.contains_key(id)));
        safety.allows_coordinator()?;
        let proof = fresh(facts, pod, None)?;
        self.pods().evict(pod, true).await?;
        self.status.coordinator_eviction = Some(self.eviction(pod, Some(digest)));
        let why = "only a restart clears what the coordinator has left undone";
        Err(self.claim_and_evict(pod, Some(proof), why).await?)
    }

    /// Of two operators, only the one whose write succeeds goes on.
    async fn claim_and_evict(
        &mut self,
        pod: &Pod,
        proof: Option<&Overview>,
        why: &str,
    ) -> Result<Note, Note> {
        let restarting = Reason::Restarting.because(format!("pod {} is being replaced", pod.name));
        let now = self.context.ambient.now();
        self.status.conditions.set(ConditionType::SafeToRestart, None, &restarting, now);
        self.write().await?;
        if proof.is_some_and(|proof| proof.ended.elapsed() > PROOF_GOOD_FOR) {
            return Err(awaiting_proof(pod));
        }
        self.pods().evict(pod, false).await?;
        self.memo.report.safety = Safety::unknown(restarting.clone());
        self.announce(&Reason::Evicted.because(format!("evicted pod {}: {why}", pod.name))).await;
        Ok(restarting)
    }

    fn require_repairs(&self, pod: &Pod) -> Result<(), Note> {
        self.engine.spec.repair_ban().map_or(Ok(()), |ban| {
            Err(ban.reason.because(format!("pod {} is not evicted, since {ban}", pod.name)))
        })
    }

    fn eviction(&self, pod: &Pod, cures: Option<String>) -> Eviction {
        let (uid, at) = (pod.uid.clone().unwrap_or_default(), self.context.ambient.now());
        Eviction { pod: pod.name.clone(), uid, at, cures }
    }

    fn pods(&self) -> Pods<'_> {
        Pods { client: &self.context.client, namespace: &self.key.namespace }
    }
}

/// This pass's sweep, if it began `after` the pods last changed. Otherwise it asks for another.
fn fresh<'a>(facts: &Facts<'a>, pod: &Pod, after: Option<Instant>) -> Result<&'a Overview, Note> {
    let is_fresh = |it: &&Overview| Some(it.began) >= after && it.ended.elapsed() <= PROOF_GOOD_FOR;
    facts.overview.filter(is_fresh).ok_or_else(|| {
        facts.link.observer.sweep_soon();
        awaiting_proof(pod)
    })
}

fn awaiting_proof(pod: &Pod) -> Note {
    Reason::Restarting.because(format!("pod {} is next, after one more sweep", pod.name))
}
