//! Chooses the next step of a drain or a rebalance, from the Engine's status and one scan. It makes
//! no calls.
//!
//! A step is written into the status before it is taken, and no reply counts as its result. So after
//! a crash or a lost request, the next scan leads to the same step or to the one after it.

use super::readiness::Facts;
use crate::{
    api::{Drain, EngineStatus, Rebalance},
    engine::{
        fluss::client::rebalance::{Goal, Plan, Tag},
        policy::RepairPolicy,
    },
    schema::ServerId,
    status::{Reason, StatusMessage, text},
};

/// This many plans in a row may be refused, or end without progress.
const MOST_PLANS: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Tag(Vec<ServerId>),
    Untag(Vec<ServerId>),
    Start {
        goals: Vec<Goal>,
        record: Rebalance,
    },
    Cancel {
        id: String,
        why: &'static str,
    },
    /// The rebalance that the annotation asked for is over.
    Answer {
        request: String,
        is_cancelled: bool,
    },
}

/// The plans that have had no effect. It is kept only in memory.
#[derive(Debug, Default)]
pub struct Attempts {
    count: u32,
    /// How many replicas the draining servers had when the count began.
    replicas: usize,
    refusal: Option<String>,
}

impl Attempts {
    pub fn record_refusal(&mut self, why: String) {
        self.count += 1;
        self.refusal = Some(why);
    }

    fn require_one_more(&mut self, replicas: usize) -> Result<(), StatusMessage> {
        if replicas < self.replicas {
            self.count = 0;
        }
        self.replicas = replicas;
        if self.count < MOST_PLANS {
            return Ok(());
        }
        let why = self.refusal.as_deref().unwrap_or("read the coordinator's log");
        Err(Reason::CannotMove.because(format!(
            "{MOST_PLANS} rebalances have had no effect, and no more is started until the spec or the servers change; {why}"
        )))
    }
}

/// The moves of one cluster, after one scan.
pub struct Moves<'a> {
    pub status: &'a mut EngineStatus,
    pub attempts: &'a mut Attempts,
    pub policy: &'a RepairPolicy,
    /// The value of the annotation that asks for a rebalance, unless it has been answered.
    pub request: Option<&'a str>,
    pub facts: &'a Facts<'a>,
}

impl<'a> Moves<'a> {
    /// Brings the status up to date, and returns the next step if there is one. The error says what
    /// is being waited for.
    pub fn next(&mut self) -> Result<Option<Step>, StatusMessage> {
        self.count_replicas();
        if let Some(step) = self.release()? {
            return Ok(Some(step));
        } else if let Some(step) = self.follow()? {
            return Ok(Some(step));
        }
        let unproven = self.prove_empty();
        self.begin()?.map_or(unproven.map(|()| None), |step| Ok(Some(step)))
    }

    fn count_replicas(&mut self) {
        let Facts { replicas, moves, tags, up, safety, .. } = self.facts;
        let drains = &mut self.status.drains;
        for server in self.policy.draining.iter().copied() {
            if drains.iter().all(|drain| drain.server != server) {
                drains.push(Drain { server, replicas: 0, has_our_tag: false, is_empty: false });
            }
        }
        for Drain { server, replicas: left, is_empty, .. } in drains {
            let seen = replicas.get(server).copied().unwrap_or_default();
            *left = if safety.unknown.is_none() { seen } else { seen.max(*left) };
            // A server that was proven empty may be stopped. One that is up must stay so.
            *is_empty &= *left == 0
                && moves.strays.get(server).is_none_or(|count| *count == 0)
                && (!up.contains(server) || tags.get(server) == Some(&Tag::Permanent));
        }
    }

    /// Forgets the servers that have left the spec, once our tag is off them.
    fn release(&mut self) -> Result<Option<Step>, StatusMessage> {
        let is_wanted = |drain: &Drain| self.policy.draining.contains(&drain.server);
        let has_our_tag = |drain: &Drain| {
            drain.has_our_tag && self.facts.tags.get(&drain.server) == Some(&Tag::Permanent)
        };
        self.status.drains.retain(|drain| is_wanted(drain) || has_our_tag(drain));
        let unwanted = self.status.drains.iter().filter(|drain| !is_wanted(drain));
        let unwanted = Vec::from_iter(unwanted.map(|drain| drain.server));
        if unwanted.is_empty() {
            return Ok(None);
        }
        self.require_repairs()?;
        Ok(Some(Step::Untag(unwanted)))
    }

    /// Follows our rebalance, and forgets it once it is over and the cluster has settled. It waits
    /// until then.
    fn follow(&mut self) -> Result<Option<Step>, StatusMessage> {
        let Some(plan) = self.find_own_plan()? else { return Ok(None) };
        let Some(own) = &mut self.status.rebalance else { return Ok(None) };
        own.planned = plan.moves.len();
        own.moved = plan.moves.iter().filter(|it| it.is_over && !it.has_failed).count();
        if !plan.is_running {
            // A server that comes back has closed logs, which only this record leads anyone to open.
            let is_awaited = |it: &&ServerId| {
                self.policy.draining.contains(it) && !self.policy.retired.contains(it)
            };
            self.facts.require_settled()?;
            own.servers.iter().filter(is_awaited).try_for_each(|it| require_up(*it, self.facts))?;
            let request = self.status.rebalance.take().and_then(|own| own.request);
            let is_cancelled = plan.is_cancelled;
            return Ok(request.map(|request| Step::Answer { request, is_cancelled }));
        }
        let is_withdrawn = own.servers.iter().any(|server| !self.policy.draining.contains(server))
            || (own.servers.is_empty() && self.request.is_none());
        let why = if is_withdrawn {
            "it is no longer asked for"
        } else if self.facts.moves.awaits_dropped_bucket {
            "it waits for a bucket that has been dropped"
        } else if self.facts.moves.has_passed_idle_copy {
            "a server has stopped copying, and each further bucket would be left with an extra replica"
        } else {
            return Err(progress(self.facts));
        };
        // A request that still stands is then answered by the next plan.
        own.request = None;
        self.require_repairs()?;
        Ok(Some(Step::Cancel { id: plan.id.clone(), why }))
    }

    /// Returns the coordinator's plan if it is the one in the status. A record that it does not
    /// match is dropped. Fluss takes no token, so the first new id after our request counts as ours.
    fn find_own_plan(&mut self) -> Result<Option<&'a Plan>, StatusMessage> {
        let Some(own) = &mut self.status.rebalance else { return Ok(None) };
        let id = self.facts.plan.map(|plan| text::one_line(&plan.id));
        if id == own.previous {
            if self.policy.clock.elapsed_since(own.since) < self.policy.timing.repair_after {
                return Err(Reason::Rebalancing.because("Fluss has been asked for a rebalance"));
            }
        } else if own.id.is_none() || own.id == id {
            self.attempts.count += u32::from(own.id.is_none() && !own.servers.is_empty());
            own.id = id;
            return Ok(self.facts.plan);
        }
        self.status.rebalance = None;
        Ok(None)
    }

    /// Marks the servers that are proven empty. The error says why one that has no assignment is not.
    fn prove_empty(&mut self) -> Result<(), StatusMessage> {
        let mut result = Ok(());
        for drain in self.status.drains.iter_mut().filter(|it| !it.is_empty && it.replicas == 0) {
            let proof = require_empty(drain.server, self.facts);
            drain.is_empty = proof.is_ok();
            result = result.and(proof);
        }
        result
    }

    /// Tags the servers and starts a plan, if anything is left to move and all is ready for that.
    fn begin(&mut self) -> Result<Option<Step>, StatusMessage> {
        let (facts, draining) = (self.facts, &self.policy.draining);
        let is_untagged =
            |it: &ServerId| facts.up.contains(it) && facts.tags.get(it) != Some(&Tag::Permanent);
        let untagged =
            Vec::from_iter(self.status.drains.iter().map(|it| it.server).filter(is_untagged));
        let occupied = Vec::from_iter(self.status.drains.iter().filter(|drain| drain.replicas > 0));
        if untagged.is_empty() && occupied.is_empty() && self.request.is_none() {
            return Ok(None);
        }
        self.require_repairs()?;
        facts.require_all_up()?;
        facts.require_fitting_tags(draining)?;
        let mut goals = facts.goals_without(draining)?;
        if !untagged.is_empty() {
            for drain in &mut self.status.drains {
                drain.has_our_tag |= untagged.contains(&drain.server);
            }
            return Ok(Some(Step::Tag(untagged)));
        }
        self.attempts.require_one_more(occupied.iter().map(|drain| drain.replicas).sum())?;
        facts.require_settled()?;
        facts.require_full_acks(self.policy.approval.as_deref())?;
        goals.extend(self.request.map(|_| Goal::Leaders));
        let record = Rebalance {
            since: self.policy.clock.now(),
            id: None,
            previous: facts.plan.map(|plan| text::one_line(&plan.id)),
            servers: occupied.iter().map(|drain| drain.server).collect(),
            request: self.request.map(String::from),
            moved: 0,
            planned: 0,
        };
        Ok(Some(Step::Start { goals, record }))
    }

    fn require_repairs(&self) -> Result<(), StatusMessage> {
        let Some(why) = &self.policy.disabled_reason else { return Ok(()) };
        Err(why.reason.because(format!("no move is started or stopped, since {why}")))
    }
}

/// Fails unless a server that no assignment names holds nothing, and will be given nothing.
fn require_empty(server: ServerId, facts: &Facts<'_>) -> Result<(), StatusMessage> {
    if let Some(why) = &facts.safety.unknown {
        return Err(why.clone());
    }
    require_up(server, facts)?;
    if facts.tags.get(&server) != Some(&Tag::Permanent) {
        return Err(Reason::NotProven.because(format!("server {server} is not tagged yet")));
    } else if facts.plan.is_some_and(|plan| plan.is_running) {
        return Err(progress(facts));
    } else if let Some(open) = facts.safety.open_deletions() {
        return Err(Reason::DeletingReplicas.because(open));
    }
    facts.require_no_strays(server)
}

fn require_up(server: ServerId, facts: &Facts<'_>) -> Result<(), StatusMessage> {
    if facts.up.contains(&server) {
        return Ok(());
    }
    Err(Reason::ServerDown.because(format!(
        "server {server} is not up to say what it holds; start it, or take it out of spec.drainServers"
    )))
}

/// Says what a running rebalance is waiting for.
fn progress(facts: &Facts<'_>) -> StatusMessage {
    if let Some(why) = &facts.safety.unknown {
        return why.clone();
    } else if let Some(down) = facts.first_down() {
        return Reason::ServerDown
            .because(format!("the rebalance may have to wait for server {down}, which is down"));
    } else if facts.moves.awaits_dropped_bucket || facts.moves.has_idle_copy {
        let why = "the rebalance stands still; the finding MoveStalled says why";
        return Reason::Rebalancing.because(why);
    }
    let copying = facts.snapshot.seen().find_map(|(path, status)| {
        let mut moving = status.buckets.iter().filter(|bucket| status.has_extra_replicas(bucket));
        let (bucket, server) = moving.find_map(|bucket| {
            let planned = facts.plan?.move_of(bucket.id).filter(|it| !it.is_over)?;
            Some((bucket.id, planned.copying(bucket).next()?))
        })?;
        Some(format!("; server {server} is copying {} of table {path}", status.bucket_name(bucket)))
    });
    Reason::Rebalancing.because(format!("Fluss is moving buckets{}", copying.unwrap_or_default()))
}
