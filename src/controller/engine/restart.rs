//! Restarts Fluss's servers by evicting their pods, one at a time. A server that is up is evicted
//! only after a fresh scan has proven that safe.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{cluster_repair::LastScan, pods::Pods};
use crate::{
    api::{ConditionType, Engine, Eviction, Restarts},
    controller::{
        context::Context,
        runtime::{Draft, Key, KubeError},
    },
    engine::{
        Cluster,
        fluss::{
            ClusterSnapshot, Fluss,
            restart::{
                coordinators,
                coordinators::NextCoordinator,
                recovery, rollout,
                rollout::{LastEviction, NextPod, Pod},
            },
        },
    },
    plan::digest,
    status::{Reason, StatusMessage, text},
};

/// At most this much time may pass between the end of the scan that proves a restart safe and the
/// eviction.
const PROOF_GOOD_FOR: Duration = Duration::from_secs(3);
/// An eviction that is recorded in the status, perhaps by another operator, has taken effect or
/// failed within this time.
const CLAIM_LASTS: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct RestartMemory {
    /// These are the tablet servers' pods as last read, and the time since which they have not
    /// changed.
    pods: Option<(Vec<Pod>, Instant)>,
    /// This says why the coordinator is not restarted, although a restart would clear a fault.
    pub coordinator_held: Option<StatusMessage>,
}

/// The restarts of one Fluss cluster, in one reconcile.
pub struct Restarter<'a> {
    pub context: &'a Context,
    pub fluss: &'a Fluss,
    pub cluster: &'a Cluster,
    /// This is the result of the scan, if a new one ended before this reconcile took it.
    pub snapshot: Option<&'a ClusterSnapshot>,
    pub scan: &'a mut LastScan,
    pub memory: &'a mut RestartMemory,
}

/// Why a restart has not finished.
enum NotDone {
    Because(StatusMessage),
    /// The Engine has changed since it was read.
    Conflict(KubeError),
}

impl<Why: Into<StatusMessage>> From<Why> for NotDone {
    fn from(why: Why) -> Self {
        Self::Because(why.into())
    }
}

/// Separates an obstacle, which is reported in the status, from a conflict, which ends the
/// reconcile.
fn obstacle(result: Result<(), NotDone>) -> Result<Option<StatusMessage>, KubeError> {
    match result {
        Ok(()) => Ok(None),
        Err(NotDone::Because(why)) => Ok(Some(why)),
        Err(NotDone::Conflict(error)) => Err(error),
    }
}

impl<'a> Restarter<'a> {
    pub async fn run(mut self, engine: &mut Draft<'_, Engine>) -> Result<(), KubeError> {
        let Restarts { tablet_servers, coordinator, .. } =
            engine.spec.restarts.clone().unwrap_or_default();
        let mut is_rolled_out = true;
        if let Some(name) = &tablet_servers {
            let pending = obstacle(self.roll_out(engine, name, coordinator.as_deref()).await)?;
            is_rolled_out = pending.is_none();
            let message = pending.unwrap_or_else(|| {
                Reason::PodsCurrent.because("every tablet server's pod is current and up")
            });
            let now = engine.clock().now();
            engine.status().conditions.set(
                ConditionType::RolledOut,
                Some(is_rolled_out),
                &message,
                now,
            );
        } else {
            engine.status().conditions.remove(ConditionType::RolledOut);
        }

        // No tablet server may stop while the coordinator elects no leaders.
        let is_its_turn = is_rolled_out || self.scan.safety(engine).on_fluss().elections.is_some();
        self.memory.coordinator_held = match &coordinator {
            _ if self.scan.leftovers.is_empty() => None,
            Some(name) if is_its_turn => obstacle(self.restart_coordinator(engine, name).await)?,
            Some(_) => {
                let why = "the tablet servers come first, and the condition RolledOut says what they wait for";
                Some(Reason::RestartHeld.because(why))
            }
            None => None,
        };
        Ok(())
    }

    /// Evicts the next outdated or stuck tablet server, if that is safe. Returns `Ok` only once
    /// every pod is current and up.
    async fn roll_out(
        &mut self,
        engine: &mut Draft<'_, Engine>,
        name: &str,
        coordinator: Option<&str>,
    ) -> Result<(), NotDone> {
        let set = self.pods(engine).of(name).await?;
        if !set.is_on_delete {
            let why = format!("StatefulSet {name} needs updateStrategy.type: OnDelete");
            return Err(Reason::CannotRestart.because(why).into());
        }
        self.memory.pods.take_if(|(pods, _)| *pods != set.pods);
        let steady_since = self.memory.pods.get_or_insert((set.pods.clone(), Instant::now())).1;
        let last = engine.status().last_eviction.clone();
        let last = last.as_ref();
        let is_recent =
            |last: &&Eviction| self.context.runtime.clock.elapsed_since(last.at) < CLAIM_LASTS;
        let took_place =
            |last: &&Eviction| set.pods.iter().all(|pod| pod.uid.as_ref() != Some(&last.uid));
        let last = LastEviction {
            claimed: last.filter(is_recent).map(|last| &*last.uid),
            stuck: last
                .filter(took_place)
                .filter(|last| last.cures.is_some())
                .map(|last| &*last.pod),
        };
        let alive = self.cluster.servers.keys().copied().collect();
        let next = rollout::next(&set.pods, &alive, &self.scan.safety(engine).on_fluss(), last);
        // A server that is down comes back before all else, since no coordinator goes without it.
        let is_for_down = matches!(next, Ok(NextPod::EvictDown(pod) | NextPod::EvictProven(pod)) if !alive.contains(&pod.server));
        if let Some(name) = coordinator.filter(|_| !is_for_down) {
            self.roll_out_coordinators(engine, name, last.claimed).await?;
        }
        let next = next?;
        let (pod, why) = match next {
            NextPod::Done => return Ok(()),
            NextPod::EvictDown(pod) => (pod, "it is outdated, and its server is already down"),
            NextPod::EvictProven(pod) => {
                (pod, "it is outdated, and a scan has shown that restarting it is safe")
            }
            NextPod::EvictStuck(pod) => (pod, "only a restart will bring it back in sync"),
        };
        require_repairs(engine, pod)?;
        let needs_proof = next != NextPod::EvictDown(pod);
        let proof =
            if needs_proof { Some(self.fresh_scan(pod, Some(steady_since))?) } else { None };
        if let Some(proof) = proof
            && alive.contains(&pod.server)
        {
            let in_sync = proof.in_sync_buckets(|_| true).remove(&pod.server).unwrap_or_default();
            recovery::prepare(&self.fluss.client, pod.server, &in_sync).await?;
        }
        // This is a dry run, so that an eviction that would be refused is not recorded.
        self.pods(engine).evict(pod, true).await?;
        let cures = (next == NextPod::EvictStuck(pod)).then(|| Reason::IsrShort.to_string());
        engine.status().last_eviction = Some(self.eviction(pod, cures));
        Err(self.record_and_evict(engine, pod, proof, why).await?)
    }

    /// Evicts the next outdated coordinator, and returns `Ok` once there is none. They go before the
    /// tablet servers, since a server of Fluss 1.0.0 does not lead under an older coordinator.
    async fn roll_out_coordinators(
        &mut self,
        engine: &mut Draft<'_, Engine>,
        name: &str,
        claimed: Option<&str>,
    ) -> Result<(), NotDone> {
        let set = self.pods(engine).of(name).await?;
        if !set.pods.iter().any(|pod| pod.is_outdated) {
            return Ok(());
        } else if !set.is_on_delete {
            let why = format!("the rollout of StatefulSet {name} comes first");
            return Err(Reason::Restarting.because(why).into());
        }
        let next = coordinators::next_outdated(&set.pods, &self.leading_host())?;
        let (NextCoordinator::Standby(pod) | NextCoordinator::Leader(pod)) = next;
        require_repairs(engine, pod)?;
        if set.pods.iter().any(|it| it != pod && claimed.is_some() && it.uid.as_deref() == claimed)
        {
            return Err(Reason::Restarting.because("an eviction may still be under way").into());
        }
        let (proof, why) = if next == NextCoordinator::Standby(pod) {
            (None, "it is outdated, and only stands by")
        } else {
            self.scan.safety(engine).on_fluss().allows_coordinator().map_err(|why| {
                Reason::RestartHeld
                    .because(format!("pod {} is outdated, and waits: {why}", pod.name))
            })?;
            (
                Some(self.fresh_scan(pod, None)?),
                "it is outdated, and a scan has shown that restarting it is safe",
            )
        };
        // This is a dry run, so that an eviction that would be refused is not recorded.
        self.pods(engine).evict(pod, true).await?;
        engine.status().last_eviction = Some(self.eviction(pod, None));
        Err(self.record_and_evict(engine, pod, proof, why).await?)
    }

    fn leading_host(&self) -> String {
        self.fluss.client.servers.advertised_coordinator().map(|it| it.host).unwrap_or_default()
    }

    /// Evicts the leading coordinator's pod, if that is safe. It always returns `Err`, with what the faults
    /// now wait for.
    async fn restart_coordinator(
        &mut self,
        engine: &mut Draft<'_, Engine>,
        name: &str,
    ) -> Result<(), NotDone> {
        let held = |why: String| NotDone::Because(Reason::RestartHeld.because(why));
        let pods = self.pods(engine).of(name).await?.pods;
        let pod = coordinators::leader(&pods, &self.leading_host())?;
        require_repairs(engine, pod)?;
        let interval = engine.spec.coordinator_interval().map_err(|why| held(why.to_string()))?;
        let leftovers = &self.scan.leftovers;
        let digest = digest::of_leftovers(leftovers.keys());
        if let Some(last) = engine.status().coordinator_eviction.clone() {
            let age = self.context.runtime.clock.elapsed_since(last.at);
            let took_place = pods.iter().all(|pod| pod.uid.as_ref() != Some(&last.uid));
            if took_place && last.cures.as_ref() == Some(&digest) {
                return Err(held(
                    "one restart has not cleared it; read the coordinator's log".into(),
                ));
            }
            if took_place && age < interval {
                let next = last.at.saturating_add(interval).unwrap_or(last.at);
                return Err(held(format!(
                    "it was restarted at {}, and is not restarted again before {}",
                    text::time(last.at),
                    text::time(next)
                )));
            }
            if !took_place && age < CLAIM_LASTS {
                return Err(held("an eviction of its pod may still be under way".into()));
            }
        }
        let mut safety = self.scan.safety(engine).on_fluss();
        let needed: BTreeSet<_> = leftovers.values().flatten().copied().collect();
        safety
            .absent
            .extend(needed.into_iter().filter(|id| !self.cluster.servers.contains_key(id)));
        safety.allows_coordinator()?;
        let proof = self.fresh_scan(pod, None)?;
        // This is a dry run, so that an eviction that would be refused is not recorded.
        self.pods(engine).evict(pod, true).await?;
        engine.status().coordinator_eviction = Some(self.eviction(pod, Some(digest)));
        let why = "only a restart clears what the coordinator has left undone";
        Err(self.record_and_evict(engine, pod, Some(proof), why).await?)
    }

    /// Writes the eviction to the status, and then evicts the pod. If two operators try this at
    /// once, only the one whose write succeeds goes on. `Ok` holds the message that the pod is
    /// being replaced.
    async fn record_and_evict(
        &mut self,
        engine: &mut Draft<'_, Engine>,
        pod: &Pod,
        proof: Option<&ClusterSnapshot>,
        why: &str,
    ) -> Result<NotDone, NotDone> {
        let restarting = Reason::Restarting.because(format!("pod {} is being replaced", pod.name));
        let now = self.context.runtime.clock.now();
        engine.status().conditions.set(ConditionType::SafeToRestart, None, &restarting, now);
        engine.write_status().await.map_err(|error| {
            if error.is_conflict() { NotDone::Conflict(error) } else { error.into() }
        })?;
        if proof.is_some_and(|proof| proof.ended.elapsed() > PROOF_GOOD_FOR) {
            return Err(awaiting_proof(pod).into());
        }
        self.pods(engine).evict(pod, false).await?;
        self.scan.revoke_safety(restarting.clone());
        engine.announce(&Reason::Evicted.because(format!("evicted pod {}: {why}", pod.name))).await;
        Ok(restarting.into())
    }

    /// Returns this reconcile's scan, if it has only just ended and began no earlier than `after`.
    /// Otherwise it asks for a new scan, and fails.
    fn fresh_scan(
        &self,
        pod: &Pod,
        after: Option<Instant>,
    ) -> Result<&'a ClusterSnapshot, StatusMessage> {
        match self.snapshot {
            Some(snapshot)
                if Some(snapshot.began) >= after && snapshot.ended.elapsed() <= PROOF_GOOD_FOR =>
            {
                Ok(snapshot)
            }
            _ => {
                self.fluss.scanner.scan_soon();
                Err(awaiting_proof(pod))
            }
        }
    }

    fn eviction(&self, pod: &Pod, cures: Option<String>) -> Eviction {
        let at = self.context.runtime.clock.now();
        Eviction { pod: pod.name.clone(), uid: pod.uid.clone().unwrap_or_default(), at, cures }
    }

    fn pods(&self, engine: &Engine) -> Pods<'a> {
        Pods {
            client: &self.context.runtime.client,
            namespace: Key::of(&engine.metadata).namespace.to_string(),
        }
    }
}

fn require_repairs(engine: &Engine, pod: &Pod) -> Result<(), StatusMessage> {
    match engine.spec.repair_disabled_reason() {
        Some(why) => {
            Err(why.reason.because(format!("pod {} is not evicted, since {why}", pod.name)))
        }
        None => Ok(()),
    }
}

fn awaiting_proof(pod: &Pod) -> StatusMessage {
    Reason::Restarting.because(format!("pod {} is next, after one more scan", pod.name))
}
