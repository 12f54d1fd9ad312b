//! Reads and writes an Engine's PodDisruptionBudgets.
//!
//! Each pod is labelled with its own UID. One budget selects the pods that are cleared, and lets one
//! of them go. For each StatefulSet, another selects all its other pods, and lets none go. A pod's
//! replacement has no such label, so it does not count as cleared, and the first budget stays spent
//! until the operator has a new proof.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
        util::intstr::IntOrString,
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, PostParams},
    core::{Selector, SelectorExt},
};

use crate::{
    api::Engine,
    controller::runtime::{Key, KubeError, client::call},
    plan::digest::digest,
};

pub const POD_UID: &str = "tablekeeper.dev/pod-uid";
/// A selector's list of values must not be empty.
const NO_POD: &str = "none";

/// The pods that may be evicted.
#[derive(Clone, Debug, Default)]
pub struct Clearance {
    /// The UIDs of the pods of which our own budget lets one go.
    pub ours: BTreeSet<String>,
    /// The UIDs of the pods that are left to someone else's budget. Kubernetes evicts no pod that
    /// two budgets select.
    pub theirs: BTreeSet<String>,
    /// Whether the pods are cleared because they are down, so that they may go only while unready.
    pub are_down: bool,
}

impl Clearance {
    /// Whether a pod that is up may be evicted.
    pub fn is_open(&self) -> bool {
        !self.are_down && self.ours.len() + self.theirs.len() > 0
    }
}

pub struct Budgets<'a> {
    api: Api<PodDisruptionBudget>,
    engine: &'a Engine,
    ours: BTreeMap<String, PodDisruptionBudget>,
    theirs: Vec<PodDisruptionBudget>,
}

impl<'a> Budgets<'a> {
    pub async fn read(client: &Client, engine: &'a Engine) -> Result<Self, KubeError> {
        let api = Api::<PodDisruptionBudget>::namespaced(
            client.clone(),
            &Key::of(&engine.metadata).namespace,
        );
        let listed =
            call("list the PodDisruptionBudgets", api.list(&ListParams::default())).await?;
        // The name decides, so that an Engine that is restored from a backup takes over its budgets.
        let is_ours = |budget: &PodDisruptionBudget| {
            let mut owners = budget.owner_references().iter();
            owners.any(|it| {
                it.api_version == Engine::api_version(&()) && it.name == engine.name_any()
            })
        };
        let (ours, theirs): (Vec<_>, Vec<_>) = listed.into_iter().partition(is_ours);
        Ok(Self {
            api,
            engine,
            ours: ours.into_iter().map(|it| (it.name_any(), it)).collect(),
            theirs,
        })
    }

    /// Returns the budgets of others that select a pod with these labels.
    pub fn theirs_for(&self, labels: &BTreeMap<String, String>) -> Vec<&PodDisruptionBudget> {
        let selects = |budget: &&PodDisruptionBudget| {
            let selector = selector(budget).and_then(|it| Selector::try_from(it.clone()).ok());
            selector.is_some_and(|selector| selector.matches(labels))
        };
        self.theirs.iter().filter(selects).collect()
    }

    /// Makes the budgets hold every pod of `sets` that is not cleared. A set whose selector is
    /// unknown keeps the one that its budget has.
    ///
    /// No pod is left without a budget in between: one is held before it leaves the cleared pods,
    /// and is let go only after it has joined them.
    pub async fn write(
        &mut self,
        sets: &BTreeMap<String, Option<LabelSelector>>,
        clearance: &Clearance,
    ) -> Result<(), KubeError> {
        let cleared = &clearance.ours | &clearance.theirs;
        let mut holds = BTreeMap::new();
        for (set, known) in sets {
            let name = self.name(&format!("holds-{set}"));
            let (stored, excepted) = split(self.ours.get(&name).and_then(selector));
            if let Some(all) = known.clone().or(stored) {
                self.put(&name, hold(&all, &(&excepted & &cleared))).await?;
                holds.insert(name, all);
            }
        }
        let gate_name = self.name("allows-one");
        self.put(&gate_name, gate(clearance)).await?;
        for (name, all) in &holds {
            self.put(name, hold(all, &cleared)).await?;
        }
        self.remove(|name| name != gate_name && !holds.contains_key(name)).await
    }

    pub async fn remove(&self, is_unwanted: impl Fn(&str) -> bool) -> Result<(), KubeError> {
        for name in self.ours.keys().filter(|name| is_unwanted(name)) {
            let params = DeleteParams::default();
            call(&format!("delete PodDisruptionBudget {name}"), self.api.delete(name, &params))
                .await?;
        }
        Ok(())
    }

    /// The write is conditional on the version that was read, which every eviction changes.
    async fn put(&mut self, name: &str, spec: PodDisruptionBudgetSpec) -> Result<(), KubeError> {
        let owners = Vec::from_iter(self.engine.owner_ref(&()));
        let (what, params) = (format!("write PodDisruptionBudget {name}"), PostParams::default());
        let stored = self.ours.get(name);
        if stored
            .is_some_and(|it| it.spec.as_ref() == Some(&spec) && it.owner_references() == owners)
        {
            return Ok(());
        }
        let mut metadata: ObjectMeta = stored.map(|it| it.metadata.clone()).unwrap_or_default();
        metadata.name = Some(name.into());
        metadata.owner_references = Some(owners);
        let budget = PodDisruptionBudget { metadata, spec: Some(spec), status: None };
        let written = match stored {
            Some(_) => call(&what, self.api.replace(name, &params, &budget)).await?,
            None => call(&what, self.api.create(&params, &budget)).await?,
        };
        self.ours.insert(name.into(), written);
        Ok(())
    }

    fn name(&self, purpose: &str) -> String {
        const LONGEST_NAME: usize = 253;
        let name = format!("{}-{purpose}", self.engine.name_any());
        if name.len() <= LONGEST_NAME { name } else { format!("tablekeeper-{}", digest(&name)) }
    }
}

fn selector(budget: &PodDisruptionBudget) -> Option<&LabelSelector> {
    budget.spec.as_ref()?.selector.as_ref()
}

/// Splits the selector of a hold into that of its StatefulSet, and the UIDs that it leaves out.
fn split(selector: Option<&LabelSelector>) -> (Option<LabelSelector>, BTreeSet<String>) {
    let mut all = selector.cloned();
    let terms = all.as_mut().and_then(|it| it.match_expressions.as_mut());
    let ours = terms.and_then(|terms| terms.pop_if(|term| term.key == POD_UID));
    (all, ours.and_then(|term| term.values).into_iter().flatten().collect())
}

fn term(operator: &str, uids: &BTreeSet<String>) -> LabelSelectorRequirement {
    let values = if uids.is_empty() { vec![NO_POD.into()] } else { uids.iter().cloned().collect() };
    LabelSelectorRequirement {
        key: POD_UID.into(),
        operator: operator.into(),
        values: Some(values),
    }
}

fn hold(all: &LabelSelector, except: &BTreeSet<String>) -> PodDisruptionBudgetSpec {
    let mut selector = all.clone();
    selector.match_expressions.get_or_insert_default().push(term("NotIn", except));
    PodDisruptionBudgetSpec {
        selector: Some(selector),
        max_unavailable: Some(IntOrString::Int(0)),
        ..PodDisruptionBudgetSpec::default()
    }
}

fn gate(Clearance { ours, are_down, .. }: &Clearance) -> PodDisruptionBudgetSpec {
    let stay = if *are_down { ours.len() } else { ours.len().saturating_sub(1) };
    PodDisruptionBudgetSpec {
        selector: Some(LabelSelector {
            match_expressions: Some(vec![term("In", ours)]),
            match_labels: None,
        }),
        min_available: Some(IntOrString::Int(stay.try_into().unwrap_or(i32::MAX))),
        max_unavailable: None,
        unhealthy_pod_eviction_policy: are_down.then(|| "AlwaysAllow".into()),
    }
}
