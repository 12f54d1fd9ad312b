//! The Table reconciler: observe, heal, plan, act, report.

mod act;
mod finalize;
mod heal;
mod jobs;
mod observe;
mod queue;
mod report;

use std::{convert::Infallible, sync::Arc, time::Duration};

use kube::{Resource, runtime::controller::Action};
use tokio::time::Instant;

use self::{heal::Healed, observe::Seen, queue::Turns};
use super::{
    cached::Cached,
    context::Context,
    events,
    kubernetes::{self, Key, Kind},
    lanes::Ticket,
    reach::Reach,
};
use crate::{
    api::{Table, TableStatus, Verdict},
    decide::{
        activation::Marks,
        approval, deletion,
        diff::{self, Diff},
        edits::Jobs,
        health::Health,
        loss,
        ownership::Standing,
        plan::{self, Found, Held, Plan, Situation},
        record,
    },
    driver::Turn,
    model::{
        Declaration, Dialect, Invalid, LiveTable, Note, Owner, Past, Reason, TableState, Timing,
    },
    repair::{Reservation, Watch, deletion::Pacing},
};

/// The longest honest run is a glance, reset, mark, discard, create and a last look.
const MAX_ROUNDS: usize = 7;
/// Most waits, for a new table's leaders, a job or a drop's proof, are over before they are worth a write.
const BRIEF_WAIT: Duration = Duration::from_secs(1);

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
    /// The version at which its last pass left it Ready.
    rested: Option<String>,
    ticket: Ticket<Turns>,
    /// Since when its pass has been put off for a job.
    put_off_since: Option<Instant>,
    deletion_seen: Option<Instant>,
    /// The turn in which it created its table or a job. It is kept for as long as it is quiet.
    chore: Option<Turn>,
    /// The pass left a brief wait unreported.
    is_quiet: bool,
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
    /// Our own marker could not be brought up to date, and still holds.
    keeps_stale_marker: bool,
    wake_at: Option<Instant>,
    chore: Option<Turn>,
}

pub fn forget(context: &Context, key: &Key) {
    context.table_memos.forget(key);
}

/// No write of a status starts a pass, so one by a second operator or a restore would stand.
pub fn wake_if_overwritten(context: &Context, table: &Cached<Table>) {
    let (key, now) = (table.key(), &table.meta().resource_version);
    let has_moved = |memo: &Memo| memo.rested.is_some() && memo.rested != *now;
    if context.table_memos.peek(&key, has_moved) == Some(true) {
        context.tables.wake(&key);
    }
}

/// Its jobs wait for its lock, its approval and its table.
pub fn changed(context: &Context, table: &Cached<Table>) {
    for job in context.jobs.children_of(&table.key()) {
        if job.brief().is_some_and(|job| !job.phase.is_final()) {
            context.jobs.wake(&job.key());
        }
    }
}

#[tracing::instrument(name = "Table", skip_all, fields(object = %Key::of(object.meta())))]
pub async fn reconcile(
    object: Arc<Cached<Table>>,
    context: Arc<Context>,
) -> Result<Action, Infallible> {
    let memo = context.table_memos.of(&Key::of(object.meta()), &object.meta().uid);
    let memo = &mut *memo.lock().await;
    let turns = match queue::admit(&context, memo, &object).await {
        Ok(turns) => turns,
        Err(later) => return Ok(later),
    };
    // Boxed, so that the Tables that are not admitted stay small.
    let action = context.conclude("Table", Box::pin(run(&context, memo, &object, turns))).await;
    if !std::mem::take(&mut memo.is_quiet) {
        memo.chore = None;
    }
    Ok(action.unwrap_or_else(|| context.retry(&mut memo.failures)))
}

async fn run(
    context: &Context,
    memo: &mut Memo,
    cached: &Cached<Table>,
    Turns { chore, _pass }: Turns,
) -> Result<Action, Note> {
    memo.rested = None;
    let cached = match cached.decode() {
        Ok(table) => table,
        Err(why) => {
            memo.watch = None;
            return kubernetes::report_undecodable::<Table>(context, cached.meta(), why).await;
        }
    };
    let Some(table) = observe::current(context, memo, cached).await? else {
        return Ok(Action::await_change());
    };
    let mut pass = Pass { chore, ..Pass::new(context, memo, table) };
    let reach = pass.reach().await;
    if pass.table.metadata.deletion_timestamp.is_some() {
        return Box::pin(pass.finalize(reach)).await;
    }
    let (Ok(verdict) | Err(verdict)) = Box::pin(pass.converge(reach)).await;
    pass.report(verdict).await
}

impl<'a> Pass<'a> {
    fn new(context: &'a Context, memo: &'a mut Memo, mut table: Table) -> Self {
        let stored = table.status.clone().unwrap_or_default();
        record::restore_table(&mut table);
        Self {
            context,
            memo,
            stored,
            me: context.owner(&table),
            timing: context.timing(&table),
            jobs: context.jobs_of(&Key::of(&table.metadata)),
            table,
            engine_state: None,
            health: None,
            drift: None,
            marker_refusal: None,
            keeps_stale_marker: false,
            wake_at: None,
            chore: None,
        }
    }

    async fn converge(&mut self, reach: Stage<Reach>) -> Stage<Verdict> {
        self.status().digest = None;
        self.heal_lock().await?;
        self.hold_finalizer().await?;
        let reach = reach?;
        if let Some(note) = loss::forget(&mut self.table, reach.forget_until) {
            self.announce(note).await;
        }
        let declared = self.table.declaration(reach.driver().dialect());
        for _ in 0..MAX_ROUNDS {
            // A bad spec is worth knowing of even while the engine is away.
            let prefer_invalid = |failure| declared.clone().err().map_or(failure, Verdict::from);
            let mut seen = self.observe(&reach).await.map_err(prefer_invalid)?;
            let standing = self.take_stand(&reach, seen.as_ref()).await;
            let never_activated = match self.heal(&reach, &standing, seen.as_mut()).await? {
                Healed::Reset => continue,
                Healed::Stuck(verdict) => return Ok(verdict),
                Healed::Done { never_activated } => never_activated,
            };
            let declared = declared.as_ref().map_err(Invalid::clone)?;
            let plan = self.plan(&reach, declared, standing, seen.as_ref(), never_activated);
            let waiting = self.job_under_way(&plan);
            match (plan, waiting) {
                (Plan::Rest(ready @ Verdict::Ready(_)), _)
                    if !self.jobs.has_edit_under_way(&self.table) =>
                {
                    return self.rest(ready).await;
                }
                _ if seen.as_ref().is_some_and(|seen| seen.is_glance) => {}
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
            (_, Some(Seen { live, .. }), None) => {
                Found::Unowned(live, self.first_diff(declared, live, dialect))
            }
            (_, Some(Seen { live, sighting, .. }), Some(health)) => {
                let (health, now) = (health.verdict.clone(), self.context.ambient.now());
                let status = self.status();
                status.past.record(declared, &live.definition, dialect);
                let current = diff::without_expired(declared, &live.definition, dialect, now);
                let diff = diff::compare(&current, &live.definition, &status.past, dialect);
                if diff.vanished.is_empty() {
                    status.vanished = None;
                } else {
                    loss::notice(status, &diff.vanished, now);
                }
                if diff.changes.is_empty() && !self.jobs.has_open() {
                    approval::lapse(&mut self.table, &self.stored);
                }
                self.drift = Some(diff.drift.clone());
                Found::Held(Held {
                    live,
                    diff,
                    health,
                    has_stale_marker: self.has_stale_marker(live) && !self.keeps_stale_marker,
                    never_activated: never_activated.then_some(sighting),
                })
            }
        };
        plan::plan(&self.situation(reach), declared, found)
    }

    /// Of a table that this Table has no past with.
    fn first_diff(&self, declared: &Declaration, live: &LiveTable, dialect: &dyn Dialect) -> Diff {
        let (live, now) = (&live.definition, self.context.ambient.now());
        let current = diff::without_expired(declared, live, dialect, now);
        diff::compare(&current, live, &Past::default(), dialect)
    }

    fn situation<'s>(&'s self, reach: &'s Reach) -> Situation<'s> {
        Situation {
            table: &self.table,
            me: &self.me,
            dialect: reach.driver().dialect(),
            grant: reach.grant,
            suspension: reach.suspension.as_ref(),
            repair_ban: reach.rules.ban.as_ref(),
        }
    }

    fn has_stale_marker(&self, live: &LiveTable) -> bool {
        live.marker.naming(&self.me).is_some_and(|it| it.installation != self.me.installation)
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

    /// What was just begun is not over with this pass.
    fn keep_turn(&mut self) {
        self.memo.chore = self.chore.take().or(self.memo.chore.take());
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
