//! The plan stage compares the table with the spec, and chooses the next step. It does no I/O.

use super::repair::Repaired;
use crate::{
    api::Table,
    controller::{engine_access::EngineAccess, runtime::Draft},
    engine::Health,
    plan::{
        approval, diff,
        diff::Diff,
        jobs,
        jobs::TableJobs,
        loss, next,
        next::{Found, OwnedTable, Plan, Situation},
        ownership::Ownership,
    },
    schema::{Declaration, LiveTable, Past},
    status::{Outcome, Reason},
};

pub struct Planned<'a> {
    pub plan: Plan<'a>,
    /// What the table has beyond the spec. It is known only for a table that this Table holds.
    pub drift: Option<Vec<String>>,
}

pub fn plan<'a>(
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    declared: &'a Declaration,
    ownership: Ownership,
    live: Option<&'a LiveTable>,
    repaired: &Repaired,
    jobs: &TableJobs,
) -> Planned<'a> {
    let mut drift = None;
    let found = match (ownership, live, &repaired.health) {
        (Ownership::Blocked(outcome), ..) => Found::Blocked(outcome),
        (_, None, _) => Found::Nothing,
        (_, Some(live), None) => Found::Unowned(live, first_diff(table, engine, declared, live)),
        (_, Some(live), Some(health)) => {
            let diff = compare_and_remember(table, engine, declared, live, jobs);
            drift = Some(diff.drift.clone());
            Found::Held(OwnedTable {
                live,
                diff,
                health: health.outcome.clone(),
                has_stale_marker: has_stale_marker(table, engine, live),
                never_activated: repaired.never_activated,
            })
        }
    };
    let plan = next::plan(&situation(table, engine), declared, found);
    let is_ready = matches!(plan, Plan::Done(Outcome::Ready(_))) && !jobs.has_edit_under_way(table);
    let plan = match job_under_way(table, jobs, &plan, repaired) {
        Some(waiting) if !is_ready => Plan::Done(waiting),
        _ => plan,
    };
    Planned { plan, drift }
}

/// Compares the table with the spec. Also notes in the status what the table has, what it has lost,
/// and which approvals have lapsed.
fn compare_and_remember(
    table: &mut Draft<'_, Table>,
    engine: &EngineAccess,
    declared: &Declaration,
    live: &LiveTable,
    jobs: &TableJobs,
) -> Diff {
    let dialect = engine.dialect();
    let now = table.clock().now();
    let spec = (declared, table.spec.management);
    let status = table.status();
    let diff = diff::remember_and_compare(spec, live, &mut status.past, dialect, now);
    if diff.vanished.is_empty() {
        status.vanished = None;
    } else {
        loss::record(status, &diff.vanished, now);
    }
    if diff.changes.is_empty() && !jobs.has_open_beside_waiting_edits(table) {
        let (table, stored) = table.with_stored();
        approval::lapse(table, stored, &jobs.digests(table));
    }
    diff
}

/// Compares the spec with a table of which this Table remembers nothing.
pub fn first_diff(
    table: &Draft<'_, Table>,
    engine: &EngineAccess,
    declared: &Declaration,
    live: &LiveTable,
) -> Diff {
    let mut past = Past::default();
    let current = diff::without_expired(
        declared,
        &live.definition,
        &mut past,
        engine.dialect(),
        table.clock().now(),
    );
    diff::compare(&current, &live.definition, &past, engine.dialect())
}

pub fn situation<'a>(table: &'a Table, engine: &'a EngineAccess) -> Situation<'a> {
    Situation {
        table,
        me: &engine.owner,
        dialect: engine.dialect(),
        grant: engine.grant,
        suspension: engine.suspension.as_ref(),
        repair_disabled_reason: engine.policy.disabled_reason.as_ref(),
    }
}

/// Whether the marker is this Table's, but not as it would be written now.
fn has_stale_marker(table: &Table, engine: &EngineAccess, live: &LiveTable) -> bool {
    let current = engine.owner.on(&table.current_path());
    live.marker.naming(&current).is_some_and(|it| {
        it.installation != current.installation || it.written_for != current.written_for
    })
}

/// The Table's outcome while a job is changing its table. A job that is parked must not hide the
/// step or the advice that would let it go on.
fn job_under_way(
    table: &Table,
    jobs: &TableJobs,
    plan: &Plan<'_>,
    repaired: &Repaired,
) -> Option<Outcome> {
    if jobs.waits_on(plan) {
        return None;
    }
    if let Some(Health { outcome: stalled @ Outcome::Stalled(_), .. }) = &repaired.health
        && jobs.waits_for_stable_table()
    {
        return Some(stalled.clone());
    }
    let starting =
        |name| Outcome::Waiting(Reason::Altering.because(format!("AlterJob {name} is starting")));
    let holder = table.status.as_ref().and_then(|status| status.active_job.as_ref());
    jobs.under_way().map(jobs::table_outcome).or(holder.map(starting))
}
