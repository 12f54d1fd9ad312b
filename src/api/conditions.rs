//! The conditions in a status. They follow the kstatus convention, so that tools such as Flux can
//! tell whether a resource is ready.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status::{Outcome, StatusMessage};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(extend(
    "maxItems" = 16,
    "x-kubernetes-list-type" = "map",
    "x-kubernetes-list-map-keys" = ["type"],
))]
pub struct Conditions(Vec<Condition>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    Ready,
    Reconciling,
    Stalled,
    LeadersActive,
    ReplicasInSync,
    Drifted,
    SafeToRestart,
    RolledOut,
    Evictable,
    Drained,
    Rebalanced,
}

impl Conditions {
    pub fn get(&self, kind: ConditionType) -> Option<&Condition> {
        self.position(kind).and_then(|index| self.0.get(index))
    }

    pub fn is_true(&self, kind: ConditionType) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == "True")
    }

    /// Sets one condition, to Unknown if `holds` is `None`. Its transition time moves only when its
    /// status changes.
    pub fn set(
        &mut self,
        kind: ConditionType,
        holds: Option<bool>,
        message: &StatusMessage,
        now: Timestamp,
    ) {
        let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
        let unchanged = self.get(kind).filter(|old| old.status == status);
        // The API keeps whole seconds, and a fraction would make equal statuses differ.
        let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        let condition = Condition {
            type_: format!("{kind:?}"),
            status: status.into(),
            reason: message.reason.to_string(),
            message: message.message.clone(),
            last_transition_time: unchanged.map_or(now, |old| old.last_transition_time.clone()),
            observed_generation: None,
        };
        match self.position(kind).and_then(|index| self.0.get_mut(index)) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    /// Whether the Ready condition already has the reason of `outcome`.
    pub fn says(&self, outcome: &Outcome) -> bool {
        let reason = outcome.message().reason.to_string();
        self.get(ConditionType::Ready).is_some_and(|ready| ready.reason == reason)
    }

    pub fn remove(&mut self, kind: ConditionType) {
        if let Some(index) = self.position(kind) {
            self.0.remove(index);
        }
    }

    /// Sets Ready, Reconciling and Stalled so that exactly one is true, and stamps every
    /// condition with `generation`.
    pub fn set_outcome(&mut self, outcome: &Outcome, generation: i64, now: Timestamp) {
        use ConditionType::{Ready, Reconciling, Stalled};
        let holding = match outcome {
            Outcome::Ready(_) => Ready,
            Outcome::Waiting(_) | Outcome::Failed(_) => Reconciling,
            Outcome::Stalled(_) => Stalled,
        };
        for kind in [Ready, Reconciling, Stalled] {
            self.set(kind, Some(kind == holding), outcome.message(), now);
        }
        self.0.sort_by_key(|condition| condition.type_ != "Ready");
        for condition in &mut self.0 {
            condition.observed_generation = Some(generation);
        }
    }

    fn position(&self, kind: ConditionType) -> Option<usize> {
        let name = format!("{kind:?}");
        self.0.iter().position(|condition| condition.type_ == name)
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::{ConditionType::*, Conditions};
    use crate::status::{Outcome, Reason};

    fn at(millisecond: i64) -> Timestamp {
        Timestamp::from_millisecond(millisecond).unwrap()
    }

    #[test]
    fn the_same_outcome_later_changes_nothing_even_after_storage() {
        let outcome = Outcome::Ready(Reason::Serving.because("fine"));
        let mut conditions = Conditions::default();
        conditions.set_outcome(&outcome, 1, at(1500));
        let stored: Conditions = serde_json::from_value(serde_json::json!(conditions)).unwrap();
        conditions.set_outcome(&outcome, 1, at(9900));
        assert_eq!(conditions, stored);
    }

    #[test]
    fn only_a_change_of_status_moves_the_transition_time() {
        let message = Reason::Conflict.because("taken");
        let mut conditions = Conditions::default();
        conditions.set_outcome(&Outcome::Failed(Reason::EngineError.because("x")), 1, at(1000));
        conditions.set_outcome(&Outcome::Stalled(message), 1, at(2000));
        let since = |kind| conditions.get(kind).unwrap().last_transition_time.0;
        assert_eq!([since(Ready), since(Stalled)], [at(1000), at(2000)]);
        assert!(conditions.is_true(Stalled) && !conditions.is_true(Reconciling));
    }
}
