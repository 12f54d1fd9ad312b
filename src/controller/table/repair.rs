//! The repair stage finishes what the engine has left undone, before anything new is planned.

use std::collections::BTreeSet;

use super::status;
use crate::{
    api::Table,
    controller::{engine_access::EngineAccess, runtime::Draft, stop::Stop},
    engine::{
        Driver, Health, Observed, Replicas, Result, doris::stuck_state::StateCheck,
        fluss::leaders::LeaderTracker, scanner::Subscription,
    },
    plan::ownership::Ownership,
    schema::{LiveTable, SchemaState, TableId},
    status::{Outcome, Reason, StatusMessage},
};

/// A table that the coordinator misses is dropped and created again at most this often in a row.
const MOST_RECREATIONS: usize = 3;

#[derive(Default)]
pub struct RepairMemory {
    leaders: LeaderTracker,
    /// The tables of this name that the coordinator has missed, since one last served.
    missed: BTreeSet<TableId>,
    /// The findings that Events have already told of.
    warned: Vec<Reason>,
}

#[derive(Default)]
pub struct Repaired {
    /// The health is known only for a table that this Table holds.
    pub health: Option<Health>,
    /// Fluss's coordinator never noticed the table.
    pub never_activated: bool,
    pub state: StateRepair,
}

impl Repaired {
    /// Leaves a table that the coordinator has missed to a person.
    fn forgo_recreation(&mut self, why: &str) {
        self.never_activated = false;
        if let Some(health) = &mut self.health {
            let advice = format!("{why}, so it is not created again; restart the coordinator");
            health.outcome = Outcome::Stalled(Reason::NeverActivated.because(advice));
        }
    }
}

/// What became of a state that no job owns.
#[derive(Default)]
pub enum StateRepair {
    #[default]
    NotNeeded,
    /// The table must be read again.
    Reset,
    /// The table takes no change, and repairs are disabled or have failed.
    Stuck(StatusMessage),
}

pub async fn repair(
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    ownership: &Ownership,
    observed: Option<&mut Observed<'_>>,
    subscription: Option<&Subscription>,
    memory: &mut RepairMemory,
) -> Result<Repaired, Stop> {
    let mut repaired = Repaired::default();
    if let Some(observed) = observed
        && !matches!(ownership, Ownership::Blocked(_))
    {
        if *ownership == Ownership::Held {
            repaired = repair_replicas(table, engine, observed, &mut memory.leaders).await?;
            limit_recreations(&mut repaired, observed.live.id, &mut memory.missed);
            if let Some(subscription) = subscription {
                subscription.saw(Some(observed.fingerprint()));
            }
        }
        // A stuck table takes no marker, so it is freed before it is adopted or taken over.
        repaired.state = repair_state(table, engine, &observed.live).await?;
    }
    publish_findings(table, &repaired, subscription, &mut memory.warned);
    Ok(repaired)
}

async fn repair_replicas(
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    Observed { live, replicas }: &mut Observed<'_>,
    tracker: &mut LeaderTracker,
) -> Result<Repaired> {
    match replicas {
        Replicas::Doris(tablets) => {
            Ok(Repaired { health: Some(tablets.assess(&live.definition)), ..Repaired::default() })
        }
        Replicas::Fluss(fluss, status) => {
            let leaders = fluss
                .leaders
                .repair(&table.current_path(), status, tracker, &engine.policy)
                .await?;
            table.requeue_by(leaders.next);
            if let Some(resent) = &leaders.resent {
                table.announce(resent).await;
            }
            let mut repaired = Repaired {
                health: Some(leaders.health),
                never_activated: leaders.never_activated,
                ..Repaired::default()
            };
            if repaired.never_activated
                && let Err(why) = fluss.client.zookeeper.0.connect()
            {
                repaired.forgo_recreation(&format!(
                    "the coordinator never noticed the table, and {why} to show that it is empty"
                ));
            }
            Ok(repaired)
        }
    }
}

fn limit_recreations(repaired: &mut Repaired, id: TableId, missed: &mut BTreeSet<TableId>) {
    let Some(health) = &repaired.health else { return };
    if matches!(health.outcome, Outcome::Ready(_)) {
        missed.clear();
    } else if repaired.never_activated {
        missed.insert(id);
    }
    if repaired.never_activated && missed.len() > MOST_RECREATIONS {
        let count = missed.len();
        repaired.forgo_recreation(&format!(
            "the coordinator has missed the table {count} times in a row"
        ));
    }
}

/// Ends a state that no job owns, in the engine or only in the status. While an AlterJob holds the
/// Table, that job does this itself.
pub async fn repair_state(
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    live: &LiveTable,
) -> Result<StateRepair, Stop> {
    use SchemaState::{Normal, Rollup, SchemaChange, WaitingStable};
    if table.status().active_job.is_some() {
        return Ok(StateRepair::NotNeeded);
    }
    if let (Some(stale @ (WaitingStable | SchemaChange | Rollup)), Normal) =
        (table.status().state, live.state)
    {
        table.status().state = Some(Normal);
        table.save().await?;
        let message = format!(
            "state {stale:?} is cleared, since no job holds the Table and the table is normal"
        );
        table.announce(&Reason::StateCleared.because(message)).await;
    }
    let Driver::Doris(doris) = engine.driver() else { return Ok(StateRepair::NotNeeded) };
    let disabled_reason = engine.policy.disabled_reason.as_ref();
    Ok(
        match doris
            .resets
            .check(&doris.pool, &table.current_path(), live.id, live.state, disabled_reason)
            .await?
        {
            StateCheck::NotWaiting => StateRepair::NotNeeded,
            // No scan shows when the job that owns the state ends, since the state stays as it is.
            StateCheck::Owned(_) => {
                table.requeue_within(engine.policy.timing.check_interval);
                StateRepair::NotNeeded
            }
            StateCheck::LeftAlone(why) => StateRepair::Stuck(why),
            StateCheck::Stuck(stuck) => {
                status::write_intent(table, stuck.evidence.clone()).await?;
                table.announce(&doris.reset(&stuck).await?).await;
                table.status().state.take_if(|state| *state == WaitingStable);
                StateRepair::Reset
            }
        },
    )
}

/// Passes the findings on to the Engine, and warns of each once while it lasts.
fn publish_findings(
    table: &Draft<'_, Table>,
    repaired: &Repaired,
    subscription: Option<&Subscription>,
    warned: &mut Vec<Reason>,
) {
    let mut findings = repaired.health.as_ref().map(|it| it.findings.clone()).unwrap_or_default();
    if let StateRepair::Stuck(why) = &repaired.state {
        findings.push(why.clone());
    }
    findings
        .iter()
        .filter(|it| !warned.contains(&it.reason))
        .for_each(|finding| table.warn(finding));
    *warned = findings.iter().map(|finding| finding.reason).collect();
    if let Some(subscription) = subscription {
        subscription.report(findings, repaired.health.as_ref().is_some_and(|it| it.awaits_restart));
    }
}
