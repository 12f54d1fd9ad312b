//! Keeps the PodDisruptionBudgets through which a scan's proof gates every eviction, whoever asks
//! for it. `rules` decides which pods are cleared, and `objects` turns that into budgets.

mod objects;
mod rules;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use tokio::time::Instant;

use self::{
    objects::{Budgets, Clearance, POD_UID},
    rules::{Situation, Verdict},
};
use super::{
    cluster_repair::LastScan,
    pods::{PodSet, Pods},
};
use crate::{
    api::{ConditionType, DisruptionBudget, Engine},
    controller::{
        context::Context,
        runtime::{Draft, Key, KubeError},
    },
    engine::{Cluster, Safety, fluss::restart::rollout::Pod},
    status::{Reason, StatusMessage, text},
};

const CONFLICT_PAUSE: Duration = Duration::from_millis(50);

/// The pods as last read, and the time since which they have not changed.
#[derive(Default)]
pub struct BudgetMemory(Option<(Vec<Pod>, Instant)>);

/// What the budgets are derived from, in one reconcile.
struct Evidence<'a> {
    safety: &'a Safety,
    scan: &'a LastScan,
    cluster: Option<&'a Cluster>,
}

impl BudgetMemory {
    /// Brings the budgets and the condition Evictable up to date. It runs in every reconcile, since
    /// an Engine that cannot be reached must close its budgets too.
    pub async fn keep(
        &mut self,
        context: &Context,
        engine: &mut Draft<'_, Engine>,
        safety: &Safety,
        scan: &LastScan,
        cluster: Option<&Cluster>,
    ) -> Result<(), KubeError> {
        let now = engine.clock().now();
        let has_budgets = engine.stored().conditions.get(ConditionType::Evictable).is_some();
        let result = match engine.spec.disruption_budget.clone() {
            None if !has_budgets => return Ok(()),
            None => match remove(context, engine).await {
                // An operator that may not list budgets has made none, or can do nothing about them.
                Err(error) if error.code() != Some(403) => Err(error.into()),
                _ => {
                    engine.status().conditions.remove(ConditionType::Evictable);
                    return Ok(());
                }
            },
            Some(spec) => {
                // The condition is stored first, since it shows that there are budgets to remove.
                if !has_budgets {
                    let why = Reason::NotProven.because("the budgets are being made");
                    engine.status().conditions.set(ConditionType::Evictable, None, &why, now);
                    engine.write_status().await?;
                }
                self.update(context, engine, &spec, &Evidence { safety, scan, cluster }).await
            }
        };
        let (holds, message) = match result {
            Ok((is_open, message)) => (Some(is_open), message),
            // An eviction or the disruption controller has just written a budget. Until the write is
            // repeated, two budgets may select one pod.
            Err(why) if why.reason == Reason::Outdated => {
                engine.requeue_within(CONFLICT_PAUSE);
                (Some(false), Reason::NotProven.because("the budgets are being changed"))
            }
            Err(why) => (None, why),
        };
        engine.status().conditions.set(ConditionType::Evictable, holds, &message, now);
        Ok(())
    }

    /// Returns whether a pod that is up may be evicted, and the message that says which or why not.
    async fn update(
        &mut self,
        context: &Context,
        engine: &Engine,
        spec: &DisruptionBudget,
        evidence: &Evidence<'_>,
    ) -> Result<(bool, StatusMessage), StatusMessage> {
        let client = &context.runtime.client;
        let pods = Pods { client, namespace: Key::of(&engine.metadata).namespace.to_string() };
        // The budgets are read before the pods, so that an eviction in between fails their write.
        let mut budgets = Budgets::read(client, engine).await?;
        let servers = pods.of(&spec.servers).await;
        let coordinators = match &spec.coordinator {
            Some(name) => pods.of(name).await.map(Some),
            None => Ok(None),
        };
        let selector = |set: Option<&PodSet>| set.map(|set| set.selector.clone());
        let mut sets = BTreeMap::from([(spec.servers.clone(), selector(servers.as_ref().ok()))]);
        if let Some(name) = &spec.coordinator {
            sets.insert(
                name.clone(),
                selector(coordinators.as_ref().ok().and_then(Option::as_ref)),
            );
        }
        let cleared = async {
            self.clear(&pods, &budgets, &servers?, coordinators?.as_ref(), evidence).await
        };
        let cleared = cleared.await;
        let nobody = Clearance::default();
        let clearance = cleared.as_ref().map_or(&nobody, |(clearance, _)| clearance);
        budgets.write(&sets, clearance).await?;
        let is_open = clearance.is_open();
        cleared.map(|(_, message)| (is_open, message))
    }

    /// Labels the pods that may be evicted, and returns them with the condition's message.
    async fn clear(
        &mut self,
        pods: &Pods<'_>,
        budgets: &Budgets<'_>,
        servers: &PodSet,
        coordinators: Option<&PodSet>,
        Evidence { safety, scan, cluster }: &Evidence<'_>,
    ) -> Result<(Clearance, StatusMessage), StatusMessage> {
        let sets = || [servers].into_iter().chain(coordinators);
        let all = Vec::from_iter(sets().flat_map(|set| set.pods.clone()));
        self.0.take_if(|(known, _)| *known != all);
        let steady_since = self.0.get_or_insert((all, Instant::now())).1;
        let situation = Situation {
            servers: &servers.pods,
            coordinators: coordinators.map_or(&[], |set| &set.pods),
            safety,
            alive: cluster.map(|cluster| cluster.servers.keys().copied().collect()),
            is_scan_newer: scan.began_after(steady_since),
        };
        let Verdict { cleared, are_down, held } = situation.judge();
        let mut clearance = Clearance { are_down, ..Clearance::default() };
        let mut beside = None;
        for pod in &cleared {
            let labels = sets().find_map(|set| set.labels.get(&pod.name));
            let (Some(labels), Some(uid)) = (labels, &pod.uid) else { continue };
            let theirs = budgets.theirs_for(labels);
            if let Some(budget) = theirs.first() {
                require_one_at_a_time(&theirs)?;
                beside = Some(budget.name_any());
            }
            if labels.get(POD_UID) != Some(uid) {
                pods.label(pod, POD_UID, uid).await?;
            }
            let uids = if theirs.is_empty() { &mut clearance.ours } else { &mut clearance.theirs };
            uids.insert(uid.clone());
        }
        let is_open = clearance.is_open();
        let which = text::list(cleared.iter().map(|pod| &pod.name));
        let counted = beside.map(|name| format!(", as far as PodDisruptionBudget {name} allows"));
        let counted = counted.unwrap_or_default();
        let message = match held {
            Some(why) if !is_open => why,
            Some(why) => Reason::OneEvictionAllowed.because(format!(
                "one of {which} may be evicted{counted}; the rest are held: {why}"
            )),
            None => {
                Reason::OneEvictionAllowed.because(format!("any one pod may be evicted{counted}"))
            }
        };
        Ok((clearance, message))
    }
}

async fn remove(context: &Context, engine: &Engine) -> Result<(), KubeError> {
    Budgets::read(&context.runtime.client, engine).await?.remove(|_| true).await
}

/// Fails unless someone else's budget, which takes the place of ours, lets at most one pod go.
fn require_one_at_a_time(theirs: &[&PodDisruptionBudget]) -> Result<(), StatusMessage> {
    let is_strict = |budget: &PodDisruptionBudget| {
        budget.status.as_ref().is_some_and(|status| {
            status.observed_generation == budget.metadata.generation
                && status.desired_healthy.saturating_add(1) >= status.expected_pods
        })
    };
    let fault = match theirs {
        [only] if is_strict(only) => return Ok(()),
        [_] => {
            "may let several pods go at once, so all are held; set its maxUnavailable to 1, or delete it"
        }
        _ => "select the same pod, which Kubernetes then never evicts; delete them",
    };
    let named = text::named("PodDisruptionBudget", theirs.iter().map(|budget| budget.name_any()));
    Err(Reason::CannotRestart.because(format!("{named} {fault}")))
}
