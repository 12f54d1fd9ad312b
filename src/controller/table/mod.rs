//! The Table reconciler: observe, heal, plan, act, report.

mod act;
mod finalize;
mod heal;
mod jobs;
mod observe;
mod report;

use std::{convert::Infallible, sync::Arc, time::Duration};

use kube::{Resource, core::DeserializeGuard, runtime::controller::Action};
use tokio::time::Instant;

use self::{heal::Healed, observe::Seen};
use super::{
    context::Context,
    events,
    kubernetes::{self, Key, Kind},
    reach::Reach,
};
use crate::{
    api::{Table, TableStatus, Verdict},
    decide::{
        activation::Marks,
        deletion, diff,
        edits::Jobs,
        health::Health,
        ownership::Standing,
        plan::{self, Found, Held, Plan, Situation},
    },
    model::{Declaration, Invalid, Note, Owner, Reason, TableState, Timing},
    repair::{Reservation, Watch, deletion::Pacing},
};

/// The longest honest run is reset, mark, discard, create and a last look.
const MAX_ROUNDS: usize = 6;

/// A stage either goes on, or ends the pass with a verdict.
type Stage<T> = Result<T, Verdict>;

#[derive(Default)]
pub struct Memo {
    marks: Marks,
    pacing: Pacing,
    watch: Option<Watch>,
    reservation: Option<Reservation>,
    /// The findings that Events have already told of.
    announced: Vec<Reason>,
    failures: u32,
    failing_since: Option<Instant>,
    unready_since: Option<Instant>,
    /// The version of our last write, until the cache shows it.
    written: Option<String>,
}

/// One reconcile of one Table.
struct Pass<'a> {
    context: &'a Context,
    memo: &'a mut Memo,
    /// Stages change its status, and `report` writes that.
    table: Table,
    stored: TableStatus,
    me: Owner,
    timing: Timing,
    /// As they were before the table was read, so that a finished job's changes are in what is seen.
    jobs: Jobs,
    engine_state: Option<TableState>,
    /// What was last seen of a table that this Table holds.
    health: Option<Health>,
    drift: Option<Vec<String>>,
    /// Why the engine would not take our marker.
    marker_refusal: Option<Note>,
    wake_at: Option<Instant>,
}

pub fn forget(context: &Context, key: &Key) {
    context.table_memos.forget(key);
}

/// Its jobs wait for its lock, its approval and its table.
pub fn changed(context: &Context, table: &Table) {
    for job in
        context.jobs_of(&Key::of(&table.metadata)).0.iter().filter(|job| !job.phase().is_final())
    {
        context.jobs.wake(&Key::of(&job.metadata));
    }
}

#[tracing::instrument(name = "Table", skip_all, fields(object = %Key::of(object.meta())))]
pub async fn reconcile(
    object: Arc<DeserializeGuard<Table>>,
    context: Arc<Context>,
) -> Result<Action, Infallible> {
    let memo = context.table_memos.of(&Key::of(object.meta()), &object.meta().uid);
    let memo = &mut *memo.lock().await;
    let pass = async {
        match &object.0 {
            Ok(table) => run(&context, memo, table).await,
            Err(object) => {
                memo.watch = None;
                kubernetes::report_undecodable::<Table>(&context, object).await
            }
        }
    };
    Ok(context.conclude("Table", pass).await.unwrap_or_else(|| context.retry(&mut memo.failures)))
}

async fn run(context: &Context, memo: &mut Memo, cached: &Table) -> Result<Action, Note> {
    let Some(table) = observe::current(context, memo, cached).await? else {
        return Ok(Action::await_change());
    };
    let mut pass = Pass::new(context, memo, table);
    let reach = pass.reach().await;
    let link = reach.as_ref().ok().map(|reach| reach.link.clone());
    let _slot = match &link {
        Some(link) => context.shutdown.run_until_cancelled(link.slots.acquire()).await,
        None => None,
    };
    if context.shutdown.is_cancelled() {
        return Ok(Action::await_change());
    }
    // Boxed, so that the Tables that wait for a slot stay small.
    if pass.table.metadata.deletion_timestamp.is_some() {
        return Box::pin(pass.finalize(reach)).await;
    }
    let (Ok(verdict) | Err(verdict)) = Box::pin(pass.converge(reach)).await;
    Box::pin(pass.report(verdict)).await
}

impl<'a> Pass<'a> {
    fn new(context: &'a Context, memo: &'a mut Memo, table: Table) -> Self {
        Self {
            context,
            memo,
            stored: table.status.clone().unwrap_or_default(),
            me: context.owner(&table),
            timing: context.timing(&table),
            jobs: context.jobs_of(&Key::of(&table.metadata)),
            table,
            engine_state: None,
            health: None,
            drift: None,
            marker_refusal: None,
            wake_at: None,
        }
    }

    async fn converge(&mut self, reach: Stage<Reach>) -> Stage<Verdict> {
        self.status().digest = None;
        self.heal_lock().await?;
        self.hold_finalizer().await?;
        let reach = reach?;
        let declared = self.table.declaration(reach.driver().dialect());
        for _ in 0..MAX_ROUNDS {
            // A bad spec is worth knowing of even while the engine is away.
            let prefer_invalid = |failure| declared.clone().err().map_or(failure, Verdict::from);
            let mut seen = self.observe(&reach).await.map_err(prefer_invalid)?;
            let standing = self.take_stand(seen.as_ref()).await;
            let never_activated = match self.heal(&reach, &standing, seen.as_mut()).await? {
                Healed::Reset => continue,
                Healed::Stuck(verdict) => return Ok(verdict),
                Healed::Done { never_activated } => never_activated,
            };
            let declared = declared.as_ref().map_err(Invalid::clone)?;
            let plan = self.plan(&reach, declared, standing, seen.as_ref(), never_activated);
            let waiting = self.job_under_way().filter(|_| !self.jobs.waits_on(&plan));
            match (plan, waiting) {
                (Plan::Rest(ready @ Verdict::Ready(_)), _)
                    if !self.jobs.has_edit_under_way(&self.table) =>
                {
                    return self.rest(ready).await;
                }
                (_, Some(waiting)) => return Ok(waiting),
                (Plan::Take(step), None) => self.act(&reach, step).await?,
                (Plan::Alter(name, changes), None) => {
                    return self.alter(&reach, &name, &changes).await;
                }
                (Plan::Rest(verdict), None) => return self.rest(verdict).await,
            }
        }
        Err(keeps_changing())
    }

    fn plan<'s>(
        &mut self,
        reach: &Reach,
        declared: &'s Declaration,
        standing: Standing,
        seen: Option<&'s Seen>,
        never_activated: bool,
    ) -> Plan<'s> {
        let dialect = reach.driver().dialect();
        let found = match (standing, seen, &self.health) {
            (Standing::Barred(verdict), ..) => Found::Barred(verdict),
            (_, None, _) => Found::Nothing,
            (_, Some(Seen { live, .. }), None) => Found::Unowned(live),
            (_, Some(Seen { live, sighting }), Some(health)) => {
                let past = &mut self.table.status.get_or_insert_default().past;
                past.record(declared, &live.definition, dialect);
                let diff = diff::compare(declared, &live.definition, past, dialect);
                self.drift = Some(diff.drift.clone());
                Found::Held(Held {
                    live,
                    diff,
                    health: health.verdict.clone(),
                    never_activated: never_activated.then_some(sighting),
                })
            }
        };
        let situation = Situation {
            table: &self.table,
            me: &self.me,
            dialect,
            grant: reach.grant,
            suspension: reach.suspension.as_ref(),
            repair_ban: reach.rules.ban.as_ref(),
        };
        plan::plan(&situation, declared, found)
    }

    /// Nothing is planned, so a drop that was only intended and a job that has not begun can go.
    async fn rest(&mut self, verdict: Verdict) -> Stage<Verdict> {
        if self.table.holder().is_none() {
            deletion::withdraw(&mut self.status().ledger);
        }
        if matches!(verdict, Verdict::Ready(_)) {
            self.remove_obsolete_jobs(None).await?;
        }
        Ok(verdict)
    }

    fn status(&mut self) -> &mut TableStatus {
        self.table.status.get_or_insert_default()
    }

    fn wake_by(&mut self, at: Option<Instant>) {
        self.wake_at = self.wake_at.into_iter().chain(at).min();
    }

    fn wake_within(&mut self, wait: Duration) {
        self.wake_by(Some(Instant::now() + wait));
    }

    async fn announce(&mut self, note: Note) {
        events::action::<Table>(self.context, &self.table.metadata, &note).await;
    }
}

fn keeps_changing() -> Verdict {
    Verdict::Failed(Reason::EngineError.because("the table keeps changing, or changes do not take"))
}
