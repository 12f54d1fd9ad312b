//! The Engine reconciler. It checks the connection, finishes the deletions that Tables handed
//! over, patrols what no Table looks after, and restarts servers if it is asked to.

mod patrol;
mod pods;
mod report;
mod restart;

use std::{
    collections::HashSet,
    convert::Infallible,
    sync::{Arc, Weak},
    time::Duration,
};

use kube::{Resource, runtime::controller::Action};
use tokio::time::Instant;

use self::restart::Facts;
use super::{
    cached::Cached,
    context::Context,
    events,
    kubernetes::{self, Key, has_finalizer},
    links::{Freshness, Link},
    table,
};
use crate::{
    api::{Engine, EngineStatus, Grant, Verdict, annotation},
    decide::rollout::Pod,
    model::{Cluster, Note, Reason, TablePath, Timing},
    repair::{
        Rules,
        deletion::{self, Pacing},
        patrol::{Patrol, Report},
    },
};

/// A namespace's objects are deleted kind by kind. Its Tables are marked well within this time.
const TABLES_FOLLOW_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Memo {
    failures: u32,
    pacing: Pacing,
    terminating_since: Option<Instant>,
    /// What the Tables were last woken for.
    generation: Option<i64>,
    consent: [Option<String>; 3],
    link: Weak<Link>,
    cluster: Option<Cluster>,
    patrol: Patrol,
    /// Of the last sweep, and when that began.
    report: Report,
    swept: Option<Instant>,
    /// The check that was last asked for, and when.
    asked: Option<(String, Instant)>,
    /// The findings that Events have already told of.
    warned: HashSet<(TablePath, Reason)>,
    /// The tablet servers' pods, and since when they have been so.
    fleet: Option<(Vec<Pod>, Instant)>,
    coordinator_held: Option<Note>,
}

pub fn forget(context: &Context, key: &Key) {
    context.engine_memos.forget(key);
    context.links.forget(key);
    context.tables.wake_all(|table| table.engine == *key);
}

#[tracing::instrument(name = "Engine", skip_all, fields(object = %Key::of(object.meta())))]
pub async fn reconcile(
    object: Arc<Cached<Engine>>,
    context: Arc<Context>,
) -> Result<Action, Infallible> {
    let key = Key::of(object.meta());
    let memo = context.engine_memos.of(&key, &object.meta().uid);
    let memo = &mut *memo.lock().await;
    let pass = async {
        match object.decode() {
            Ok(cached) => {
                let Some(engine) = current(&context, cached).await? else {
                    return Ok(Action::await_change());
                };
                let status = engine.status.clone().unwrap_or_default();
                let timing = engine.spec.timing().unwrap_or_default();
                Pass { context: &context, key, engine, status, timing, memo, retry_at: None }
                    .run()
                    .await
            }
            Err(why) => {
                kubernetes::report_undecodable::<Engine>(&context, object.meta(), why).await
            }
        }
    };
    Ok(context.conclude("Engine", pass).await.unwrap_or_else(|| context.retry(&mut memo.failures)))
}

/// A deletion that is over must not be taken up again from the cache: its purge opens logs, and a
/// crash would leave them with no ledger.
async fn current(context: &Context, cached: Engine) -> Result<Option<Engine>, Note> {
    match &cached.status {
        Some(status) if !status.deletions.is_empty() => {
            kubernetes::refresh(&context.client, &cached.metadata).await
        }
        _ => Ok(Some(cached)),
    }
}

struct Pass<'a> {
    context: &'a Context,
    key: Key,
    engine: Engine,
    status: EngineStatus,
    timing: Timing,
    memo: &'a mut Memo,
    retry_at: Option<Instant>,
}

impl Pass<'_> {
    async fn run(mut self) -> Result<Action, Note> {
        let link =
            self.context.links.get(&self.context.client, &self.engine, Freshness::ReadAgain).await;
        let cluster = match &link {
            Ok(link) => link.observer.driver.cluster().await.map_err(Verdict::from),
            Err(verdict) => Err(verdict.clone()),
        };
        self.wake_tables(link.as_ref().ok(), cluster.as_ref().ok());
        self.context.for_tables_of(&self.key, |it, _| table::wake_if_overwritten(self.context, it));
        let verdict = match (&link, &cluster) {
            (Ok(link), Ok(cluster)) => match self.heal(link, cluster).await {
                Err(lost) if lost.reason == Reason::Outdated => return Err(lost),
                healed => healed.unwrap_or_else(Verdict::from),
            },
            (Err(verdict), _) | (_, Err(verdict)) => verdict.clone(),
        };
        self.report(&verdict, link.as_deref().ok(), cluster.as_ref().ok()).await?;
        self.keep_finalizer().await?;

        let wait = if matches!(verdict, Verdict::Failed(_)) {
            self.context.ambient.next_backoff(&mut self.memo.failures)
        } else {
            self.memo.failures = 0;
            // Each sweep wakes it. This is for one that is late.
            self.timing.check_interval * 3 / 2
        };
        let retry = self.retry_at.map(|at| at.saturating_duration_since(Instant::now()));
        Ok(Action::requeue(wait.min(retry.unwrap_or(wait))))
    }

    /// An edit concerns every Table. An annotation, or a server that comes or goes, concerns those
    /// that wait.
    fn wake_tables(&mut self, link: Option<&Arc<Link>>, cluster: Option<&Cluster>) {
        let observer = link.map(|link| &link.observer);
        // After a start, every Table is looked at without being woken.
        if let Some(link) = link.filter(|_| self.memo.generation.is_none()) {
            (self.memo.generation, self.memo.link) = (link.generation, Arc::downgrade(link));
        }
        let link = link.map(Arc::downgrade).unwrap_or_default();
        let is_relinked = !self.memo.link.ptr_eq(&link);
        let is_edited = is_relinked || self.memo.generation != self.engine.metadata.generation;
        if is_relinked {
            (self.memo.patrol, self.memo.report, self.memo.swept) = Default::default();
        }
        let consent = [annotation::TAKE_OVER, annotation::APPROVE, annotation::FORGET]
            .map(|key| self.engine.annotation(key).map(String::from));
        let before = std::mem::replace(&mut self.memo.consent, consent.clone());
        // A Table that is Ready may still have a marker to take over.
        let is_edited = is_edited || before.first() != consent.first();
        if !is_edited && before == consent && self.memo.cluster.as_ref() == cluster {
            return;
        }
        (self.memo.generation, self.memo.link) = (self.engine.metadata.generation, link);
        self.memo.cluster = cluster.cloned();
        observer.inspect(|observer| observer.sweep_soon());
        self.context
            .tables
            .wake_all(|table| table.engine == self.key && (is_edited || !table.is_at_rest));
    }

    async fn heal(&mut self, link: &Link, cluster: &Cluster) -> Result<Verdict, Note> {
        let (driver, ledger) = (&*link.observer.driver, &mut self.status.deletions);
        let rules = Rules::of(&self.engine, &self.context.ambient);
        let abandoned = deletion::settle_intents(driver, ledger, &rules).await?;
        let progress =
            deletion::advance(driver, cluster, ledger, &mut self.memo.pacing, &rules).await;
        self.retry_at = progress.next;
        for note in abandoned.iter().chain(&progress.notes) {
            self.announce(note).await;
        }
        let overview = self.patrol(link, cluster, &rules).await?;
        self.restart(&Facts { link, cluster, overview: overview.as_ref() }).await?;

        let mut caveat = rules
            .ban
            .or(cluster.repair_ban.clone())
            .map(|why| format!("; faults are only reported: {why}"));
        if let Some(replicas) = driver.replicas().filter(|_| caveat.is_none()) {
            caveat = replicas
                .check_records()
                .await
                .err()
                .map(|why| format!("; leaders are checked but not repaired: {why}"));
        }
        let message = format!("connected to {}{}", cluster.version, caveat.unwrap_or_default());
        Ok(Verdict::Ready(Reason::Connected.because(message)))
    }

    async fn announce(&self, note: &Note) {
        events::action::<Engine>(self.context, &self.engine.metadata, note).await;
    }

    /// Held from before any Table could drop, since the Engine may be deleted together with it.
    async fn keep_finalizer(&mut self) -> Result<(), Note> {
        let (mut may_drop, mut is_dropping) = (false, false);
        self.context.for_tables_of(&self.key, |table, brief| {
            let (meta, is_deleted) = (table.meta(), table.meta().deletion_timestamp.is_some());
            let needs_us = ((brief.drops && !is_deleted) || has_finalizer(meta))
                && self.engine.grant_to(meta, &brief.path.database) > Grant::Nothing;
            may_drop |= needs_us;
            is_dropping |= needs_us && is_deleted;
        });
        let (meta, owes) = (&mut self.engine.metadata, !self.status.deletions.is_empty());
        if meta.deletion_timestamp.is_none() {
            return kubernetes::set_finalizer::<Engine>(
                &self.context.client,
                meta,
                may_drop || owes,
            )
            .await;
        }
        let waited = self.memo.terminating_since.get_or_insert_with(Instant::now).elapsed();
        let is_needed = owes || is_dropping || (may_drop && waited < TABLES_FOLLOW_WITHIN);
        if !has_finalizer(meta) || (is_needed && waited < self.timing.release_after) {
            return Ok(());
        }
        for entry in &self.status.deletions {
            let note = Reason::Abandoned
                .because(format!("the Engine is deleted, and {}", entry.remains()));
            events::action::<Engine>(self.context, meta, &note).await;
        }
        kubernetes::set_finalizer::<Engine>(&self.context.client, meta, false).await
    }
}
