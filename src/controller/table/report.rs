//! Report: the one place where a Table's status is written, and only when it has changed.

use std::time::Duration;

use kube::runtime::controller::Action;
use tokio::time::Instant;

use super::{BRIEF_WAIT, Pass};
use crate::{
    api::{ConditionType, DeletionPolicy, Phase, Table, Verdict},
    controller::{
        events,
        kubernetes::{self, Kind},
    },
    decide::{deletion, record},
    model::{Note, Reason, TableState, text},
    repair::Watch,
};

/// The observer and the watches bring the news. These only bound the cost of a missed wake-up.
const RECHECK_READY: Duration = Duration::from_secs(10 * 3600);
const RECHECK_UNREADY: Duration = Duration::from_secs(60);

impl Pass<'_> {
    pub(super) async fn report(mut self, verdict: Verdict) -> Result<Action, Note> {
        if verdict.note().reason == Reason::Outdated {
            return Err(verdict.note().clone());
        }
        if let Some(left) = self.may_keep_quiet(&verdict) {
            self.wake_within(left);
            self.memo.is_quiet = true;
            self.memo.watch.iter().for_each(Watch::be_patient);
        } else {
            let is_news = !self.stored.conditions.says(&verdict);
            self.compose(&verdict);
            if self.table.status.as_ref() != Some(&self.stored) {
                self.write().await?;
            }
            if is_news {
                events::verdict::<Table>(self.context, &self.table.metadata, &verdict).await;
            }
            if self.table.metadata.deletion_timestamp.is_none() {
                self.write_record().await?;
                if !self.needs_finalizer() {
                    self.set_finalizer(false).await?;
                }
            }
        }
        Ok(Action::requeue(self.next_turn(&verdict)))
    }

    /// Writes the status, changed or not, ahead of a call that takes no precondition. If anyone
    /// has touched the Table since it was read, this fails and the call is not made.
    pub(super) async fn claim(&mut self, note: Note) -> Result<(), Note> {
        self.compose(&Verdict::Waiting(note));
        self.write().await
    }

    pub(super) async fn hold_finalizer(&mut self) -> Result<(), Note> {
        if self.needs_finalizer() { self.set_finalizer(true).await } else { Ok(()) }
    }

    fn needs_finalizer(&mut self) -> bool {
        self.table.spec.deletion_policy == DeletionPolicy::Drop
            || !self.status().ledger.is_empty()
            || self.table.holder().is_some()
    }

    pub(super) async fn set_finalizer(&mut self, held: bool) -> Result<(), Note> {
        let meta = &mut self.table.metadata;
        if kubernetes::has_finalizer(meta) != held {
            kubernetes::set_finalizer::<Table>(&self.context.client, meta, held).await?;
            self.memo.written.clone_from(&meta.resource_version);
            self.context.table_finalizer_changed(&self.engine_key());
        }
        Ok(())
    }

    pub(super) async fn write(&mut self) -> Result<(), Note> {
        let status = self.status().clone();
        kubernetes::write_status::<Table>(&self.context.client, &mut self.table.metadata, &status)
            .await?;
        self.memo.written.clone_from(&self.table.metadata.resource_version);
        self.stored = status;
        Ok(())
    }

    async fn write_record(&mut self) -> Result<(), Note> {
        let (record, meta) = (record::of_table(&self.table), &mut self.table.metadata);
        let before = meta.resource_version.clone();
        kubernetes::write_record::<Table>(&self.context.client, meta, record).await?;
        if meta.resource_version != before {
            self.memo.written.clone_from(&meta.resource_version);
        }
        Ok(())
    }

    /// How much longer this verdict need not be written.
    fn may_keep_quiet(&mut self, verdict: &Verdict) -> Option<Duration> {
        if matches!(verdict, Verdict::Ready(_)) {
            self.memo.unready_since = None;
            return None;
        }
        let waited = self.memo.unready_since.get_or_insert_with(Instant::now).elapsed();
        let is_wait =
            matches!(verdict, Verdict::Waiting(_)) || verdict.note().reason == Reason::EngineBusy;
        let has_same_ledger = self.status().ledger.len() == self.stored.ledger.len();
        BRIEF_WAIT.checked_sub(waited).filter(|left| !left.is_zero() && is_wait && has_same_ledger)
    }

    fn compose(&mut self, verdict: &Verdict) {
        use ConditionType::{Drifted, LeadersActive, ReplicasInSync};
        let (now, health, drift) =
            (self.context.ambient.now(), self.health.clone(), self.drift_note());
        let generation = self.table.metadata.generation.unwrap_or_default();
        let is_serving = health.as_ref().map(|health| matches!(health.verdict, Verdict::Ready(_)));
        let state = self.state(is_serving);
        let status = self.status();
        for (kind, known) in [
            (
                LeadersActive,
                health.as_ref().map(|health| (is_serving, health.verdict.note().clone())),
            ),
            (ReplicasInSync, health.as_ref().map(|health| health.in_sync.clone())),
            (Drifted, drift),
        ] {
            match known {
                Some((holds, note)) => status.conditions.set(kind, holds, &note, now),
                None if status.table_id.is_some() => {
                    status.conditions.set(kind, None, verdict.note(), now)
                }
                None => status.conditions.remove(kind),
            }
        }
        if health.as_ref().is_some_and(|health| health.leaders.is_none()) {
            status.conditions.remove(LeadersActive);
        }
        status.conditions.conclude(verdict, generation, now);
        status.observed_generation = generation;
        status.state = state;
        status.buckets = health.as_ref().map(|health| health.buckets);
        (status.leaders, status.pending_leaders) =
            health.map(|h| (h.leaders.unwrap_or_default(), h.pending)).unwrap_or_default();
        status.deletion = deletion::by_server(&status.ledger);
    }

    /// What the engine says, or else what the job that holds the Table is doing.
    fn state(&self, is_serving: Option<bool>) -> Option<TableState> {
        let last = self.table.status.as_ref().and_then(|status| status.state);
        let job = self.table.holder().map(|name| self.jobs.named(name).map(|job| job.phase()));
        match (last, self.engine_state, job) {
            (Some(TableState::Deleting), ..) | (_, None, _) => last,
            (_, Some(busy), _) if busy != TableState::Normal => Some(busy),
            (.., Some(Some(Phase::WaitingStable))) => Some(TableState::WaitingStable),
            (.., Some(_)) => Some(TableState::SchemaChange),
            (Some(TableState::Creating), ..) if is_serving != Some(true) => last,
            _ => is_serving.map(|_| TableState::Normal),
        }
    }

    fn drift_note(&self) -> Option<(Option<bool>, Note)> {
        let unmarked = self
            .marker_refusal
            .iter()
            .map(|why| format!("the table has no owner marker, and so is never dropped ({why})"));
        let drift: Vec<String> = unmarked.chain(self.drift.clone()?).collect();
        Some(if drift.is_empty() {
            (
                Some(false),
                Reason::MatchesSpec.because("the table has nothing that the spec does not name"),
            )
        } else {
            (Some(true), Reason::Undeclared.because(text::list(drift)))
        })
    }

    fn next_turn(&mut self, verdict: &Verdict) -> Duration {
        let ambient = &self.context.ambient;
        let wait = match verdict {
            Verdict::Failed(_) => ambient.next_backoff(&mut self.memo.failures),
            Verdict::Ready(_) => {
                self.memo.rested.clone_from(&self.table.metadata.resource_version);
                ambient.jitter(RECHECK_READY)
            }
            // Nothing else will tell of a table that does not exist yet.
            Verdict::Waiting(note) if note.reason == Reason::TableNotFound => {
                self.timing.check_interval
            }
            Verdict::Waiting(_) | Verdict::Stalled(_) => ambient.jitter(RECHECK_UNREADY),
        };
        if !matches!(verdict, Verdict::Failed(_)) {
            (self.memo.failures, self.memo.failing_since) = (0, None);
        }
        self.wake_at.map_or(wait, |at| wait.min(at.saturating_duration_since(Instant::now())))
    }
}
