//! When a Table's pass may begin.

use std::{sync::Arc, time::Duration};

use kube::{Resource, runtime::controller::Action};
use tokio::time::Instant;

use super::{BRIEF_WAIT, Memo};
use crate::{
    api::{AlterJob, Phase, Table},
    controller::{cached::Cached, context::Context, kubernetes::has_finalizer},
    driver::Turn,
};

#[derive(Default)]
pub struct Turns {
    pub chore: Option<Turn>,
    pub _pass: Option<Turn>,
}

/// Fails with what to do instead.
pub async fn admit(
    context: &Arc<Context>,
    memo: &mut Memo,
    table: &Cached<Table>,
) -> Result<Turns, Action> {
    if !context.caches_filled().await {
        return Err(Action::await_change());
    }
    let is_deleted = table.meta().deletion_timestamp.is_some();
    if is_deleted {
        memo.deletion_seen.get_or_insert_with(Instant::now);
    }
    let turns = take_turns(context, memo, table).ok_or_else(Action::await_change)?;
    match wait_for_job(context, memo, table).filter(|_| !is_deleted && turns.chore.is_none()) {
        Some(left) => Err(Action::requeue(left)),
        None => {
            memo.put_off_since = None;
            Ok(turns)
        }
    }
}

fn take_turns(context: &Arc<Context>, memo: &mut Memo, table: &Cached<Table>) -> Option<Turns> {
    let Some(brief) = table.brief() else {
        memo.ticket = Default::default();
        return Some(Turns::default());
    };
    let (engine, chore) = (brief.engine.clone(), brief.chore.filter(|_| memo.chore.is_none()));
    let (shared, tables, key) = (context.clone(), context.tables.clone(), table.key());
    let turns = async move {
        let chore = match chore {
            Some(chore) => Some(shared.lanes.chores.take(&(engine.clone(), chore)).await),
            None => None,
        };
        Turns { chore, _pass: Some(shared.lanes.tables.take(&engine).await) }
    };
    memo.ticket.redeem(turns, move || tables.wake(&key))
}

/// A pass during a short job would learn nothing that lasts, and its write would collide with the job's.
fn wait_for_job(context: &Context, memo: &mut Memo, table: &Cached<Table>) -> Option<Duration> {
    let is_moving = |job: &Arc<Cached<AlterJob>>| {
        job.brief().is_some_and(|brief| match brief.phase {
            Phase::Pending | Phase::Running => true,
            phase => phase.is_final() && has_finalizer(job.meta()),
        })
    };
    context.jobs.children_of(&table.key()).into_iter().find(is_moving)?;
    let waited = memo.put_off_since.get_or_insert_with(Instant::now).elapsed();
    BRIEF_WAIT.checked_sub(waited).filter(|left| !left.is_zero())
}
