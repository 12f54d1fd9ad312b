//! Drains Fluss's servers and rebalances its cluster, by one step after each scan.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::cluster_repair::LastScan;
use crate::{
    api::{ConditionType, Engine, annotation},
    controller::runtime::{Draft, KubeError},
    engine::{
        Cluster, EngineError, ErrorKind, RepairPolicy,
        fluss::{
            ClusterSnapshot, Fluss,
            client::rebalance,
            moves::{
                drain::{Attempts, Moves, Step},
                lag,
                readiness::Facts,
            },
        },
    },
    schema::ServerId,
    status::{Reason, StatusMessage, text},
};

#[derive(Default)]
pub struct MoveMemory {
    attempts: Attempts,
    /// A change in the spec's generation, the request or the servers begins the attempts again.
    circumstances: (Option<i64>, Option<String>, BTreeSet<ServerId>),
    /// What the moves waited for after the last scan, if the circumstances are still those.
    waiting: Option<StatusMessage>,
}

/// The moves of one Fluss cluster, in a reconcile that has a new scan.
pub struct Mover<'a> {
    pub fluss: &'a Fluss,
    pub cluster: &'a Cluster,
    pub policy: &'a RepairPolicy,
    pub snapshot: &'a ClusterSnapshot,
    pub scan: &'a mut LastScan,
    pub memory: &'a mut MoveMemory,
}

impl Mover<'_> {
    pub async fn run(mut self, engine: &mut Draft<'_, Engine>) -> Result<(), KubeError> {
        let request = open_request(engine);
        let up = BTreeSet::from_iter(self.cluster.servers.keys().copied());
        let circumstances = (engine.metadata.generation, request.clone(), up);
        if self.memory.circumstances != circumstances {
            *self.memory = MoveMemory { circumstances, ..MoveMemory::default() };
        }
        let status = engine.status();
        let is_idle = status.drains.is_empty() && status.rebalance.is_none();
        if is_idle && request.is_none() && self.policy.draining.is_empty() {
            return Ok(());
        }
        self.memory.waiting = match self.next(engine, request.as_deref()) {
            Ok(Some(step)) => Some(self.take(engine, step).await?),
            Ok(None) => None,
            Err(why) => Some(why),
        };
        let were_empty = |server: ServerId| {
            engine.stored().drains.iter().any(|drain| drain.server == server && drain.is_empty)
        };
        let drains = engine.status.iter().flat_map(|status| &status.drains);
        let emptied = Vec::from_iter(
            drains.filter(|it| it.is_empty && !were_empty(it.server)).map(|it| it.server),
        );
        if !emptied.is_empty() {
            engine.announce(&drained(&emptied)).await;
        }
        Ok(())
    }

    fn next(
        &mut self,
        engine: &mut Draft<'_, Engine>,
        request: Option<&str>,
    ) -> Result<Option<Step>, StatusMessage> {
        let listing = self.snapshot.listing.as_ref().map_err(EngineError::clone)?;
        let facts = Facts {
            snapshot: self.snapshot,
            plan: listing.plan.as_ref().map_err(EngineError::clone)?.as_ref(),
            tags: listing.tags.as_ref().map_err(EngineError::clone)?,
            moves: &self.scan.moves,
            safety: &self.scan.safety(engine).on_fluss(),
            up: self.memory.circumstances.2.clone(),
            racks: self.fluss.client.servers.racks(),
            replicas: self.snapshot.replica_counts(),
        };
        let why_not =
            self.policy.disabled_reason.clone().or(self.cluster.repair_disabled_reason.clone());
        let policy = &self.policy.with_disabled_reason(why_not);
        let attempts = &mut self.memory.attempts;
        Moves { status: engine.status(), attempts, policy, request, facts: &facts }.next()
    }

    /// Takes one step, and returns what the moves wait for afterwards.
    async fn take(
        &mut self,
        engine: &mut Draft<'_, Engine>,
        step: Step,
    ) -> Result<StatusMessage, KubeError> {
        if let Step::Start { record, .. } = &step {
            if let Err(why) = self.last_checks(engine).await {
                return Ok(why);
            }
            engine.status().rebalance = Some(record.clone());
            self.scan.revoke_safety(Reason::Rebalancing.because("a rebalance is being started"));
        }
        // Fluss takes no precondition. The status is written first, so that it shows the step after
        // a crash, and so that an operator with a stale Engine gets a conflict and sends nothing.
        engine.write_status().await?;
        let sent = self.send(engine, step).await;
        self.fluss.scanner.discard();
        Ok(match sent {
            Ok(done) => {
                self.fluss.scanner.scan_soon();
                engine.announce(&done).await;
                next_scan()
            }
            Err(why) if why.kind == ErrorKind::NotAuthorized => Reason::NotAuthorized
                .because(format!("{why}; grant the Engine's user ALTER and WRITE on the cluster")),
            Err(why) => why.into(),
        })
    }

    /// A pod that has been evicted still serves for a moment, so no scan shows that yet.
    async fn last_checks(&self, engine: &Engine) -> Result<(), StatusMessage> {
        let rollout =
            engine.status.as_ref().and_then(|it| it.conditions.get(ConditionType::RolledOut));
        if rollout.is_some_and(|it| it.reason == Reason::Restarting.to_string()) {
            return Err(Reason::Restarting.because("the rollout of the pods comes first"));
        }
        lag::require_none(&self.fluss.client, self.snapshot).await
    }

    /// Returns the message for an Event.
    async fn send(
        &mut self,
        engine: &mut Draft<'_, Engine>,
        step: Step,
    ) -> Result<StatusMessage, EngineError> {
        let servers = &self.fluss.client.servers;
        Ok(match step {
            Step::Tag(ids) => {
                rebalance::add_tag(servers, &ids).await?;
                let named = text::named("server", ids);
                Reason::ServerTagged.because(format!(
                    "tagged {named} as offline, so that no new replica goes there"
                ))
            }
            Step::Untag(ids) => {
                rebalance::remove_tag(servers, &ids).await?;
                Reason::TagRemoved
                    .because(format!("took the tag off {}", text::named("server", ids)))
            }
            Step::Start { goals, record } => {
                if let Err(why) = rebalance::start(servers, &goals).await {
                    engine.status().rebalance.take_if(|_| !why.may_be_sent);
                    if why.kind == ErrorKind::Refused {
                        self.memory.attempts.record_refusal(why.to_string());
                    }
                    return Err(why);
                }
                let purpose = match &record.servers[..] {
                    [] => "spread the replicas and leaders".into(),
                    ids => format!("empty {}", text::named("server", ids)),
                };
                Reason::Rebalancing.because(format!("started a rebalance to {purpose}"))
            }
            Step::Cancel { id, why } => {
                rebalance::cancel(servers, &id).await?;
                Reason::Cancelled.because(format!("cancelled the rebalance, since {why}"))
            }
            Step::Answer { request, is_cancelled } => {
                let end = if is_cancelled {
                    Reason::Cancelled.because("someone else has cancelled the rebalance")
                } else {
                    Reason::Rebalanced
                        .because("the rebalance has ended, and left no replica behind")
                };
                let now = engine.clock().now();
                engine.status().conditions.set(
                    ConditionType::Rebalanced,
                    Some(!is_cancelled),
                    &end,
                    now,
                );
                engine.status().rebalanced = Some(request);
                end
            }
        })
    }
}

impl MoveMemory {
    /// Sets the conditions Drained and Rebalanced. Every reconcile does so, since a condition must
    /// not stay True for a server or a request that no scan has covered yet.
    pub fn report(&self, engine: &mut Draft<'_, Engine>, failure: Option<&StatusMessage>) {
        let (generation, request, _) = &self.circumstances;
        let is_current =
            *generation == engine.metadata.generation && *request == open_request(engine);
        let waiting = failure.or(self.waiting.as_ref().filter(|_| is_current));
        let waiting = waiting.cloned().unwrap_or_else(next_scan);
        let now = engine.clock().now();
        let asked = BTreeSet::from_iter(engine.spec.drain_servers.iter().copied());
        let request = request_of(engine);
        let status = engine.status();

        let mut drains = status.drains.iter();
        if asked.is_empty() && status.drains.is_empty() {
            status.conditions.remove(ConditionType::Drained);
        } else if drains.len() == asked.len()
            && drains.all(|it| it.is_empty && asked.contains(&it.server))
        {
            status.conditions.set(
                ConditionType::Drained,
                Some(true),
                &drained(&Vec::from_iter(asked)),
                now,
            );
        } else {
            status.conditions.set(ConditionType::Drained, Some(false), &waiting, now);
        }
        match request {
            Ok(None) => {
                status.rebalanced = None;
                status.conditions.remove(ConditionType::Rebalanced);
            }
            Ok(request) if request == status.rebalanced => {}
            Ok(_) => status.conditions.set(ConditionType::Rebalanced, Some(false), &waiting, now),
            Err(why) => status.conditions.set(ConditionType::Rebalanced, Some(false), &why, now),
        }
    }
}

/// Returns the value of the annotation that asks for a rebalance. The error says why it is ignored.
fn request_of(engine: &Engine) -> Result<Option<String>, StatusMessage> {
    let Some(value) = engine.annotation(annotation::REBALANCE) else { return Ok(None) };
    let created = engine.metadata.creation_timestamp.as_ref().map(|time| time.0);
    let fault = match value.parse::<Timestamp>() {
        _ if engine.spec.fluss.is_none() => "is only for Fluss",
        Ok(time) if Some(time) < created => "is older than the Engine, so nothing is moved",
        Ok(_) if value.len() <= annotation::MAX_CHECK_LENGTH => return Ok(Some(value.into())),
        _ => "must be a time, such as 2027-01-31T09:30:00Z",
    };
    Err(Reason::CannotMove.because(format!("the annotation {} {fault}", annotation::REBALANCE)))
}

fn open_request(engine: &Engine) -> Option<String> {
    let answered = engine.status.as_ref().and_then(|status| status.rebalanced.as_ref());
    request_of(engine).ok().flatten().filter(|request| Some(request) != answered)
}

fn drained(servers: &[ServerId]) -> StatusMessage {
    let servers = text::named("server", servers);
    Reason::Drained.because(format!("no replica is assigned to {servers} or held there"))
}

fn next_scan() -> StatusMessage {
    Reason::Rebalancing.because("it waits for the next scan of the cluster")
}
