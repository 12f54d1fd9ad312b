//! The pass for a Table that is being deleted. It needs no valid spec, and creates nothing.

use std::time::Duration;

use kube::runtime::controller::Action;
use tokio::time::{Instant, sleep};

use super::{BRIEF_WAIT, MAX_ROUNDS, Pass, Stage, heal::Healed, keeps_changing, observe::Seen};
use crate::{
    api::{DeletionPolicy, Grant, Table, Verdict, annotation},
    controller::{
        kubernetes::{self, Kind},
        reach::Reach,
    },
    decide::{deletion, ownership, plan},
    driver::ReadAt,
    model::{Deletion, DeletionTarget, Note, Reason, TablePath, TableState},
    repair::deletion::{Preparation, SHORTEST_POLL, prepare},
};

/// Argo CD prunes before it applies, where the other tools apply first.
const ARGO_TRACKING: &str = "argocd.argoproj.io/tracking-id";
const ARGO_APPLIES_WITHIN: Duration = Duration::from_secs(30);

impl Pass<'_> {
    pub(super) async fn finalize(mut self, reach: Stage<Reach>) -> Result<Action, Note> {
        if kubernetes::has_finalizer(&self.table.metadata) {
            self.status().state = Some(TableState::Deleting);
            if let Err(verdict) = self.wind_up(reach).await {
                return self.report(verdict).await;
            }
            self.set_finalizer(false).await?;
        }
        (self.memo.watch, self.memo.reservation) = (None, None);
        Ok(Action::await_change())
    }

    /// `Ok` once every server has proven the deletion, or a Warning has said what remains.
    async fn wind_up(&mut self, reach: Stage<Reach>) -> Stage<()> {
        if self.is_crd_being_removed().await? {
            return self.give_up(&Reason::Retained.because("the Table CRD is being removed")).await;
        }
        self.heal_lock().await?;
        if let Some(job) = self.table.holder() {
            return Err(Verdict::Waiting(
                Reason::Altering.because(format!("AlterJob {job} is being cancelled")),
            ));
        }
        let failure = match reach {
            Ok(reach) => match self.drop_and_prove(&reach).await {
                Ok(()) => return Ok(()),
                Err(waiting @ Verdict::Waiting(_)) => return Err(waiting),
                Err(failure) => failure,
            },
            Err(failure) => failure,
        };
        let is_for_good = match failure.note().reason {
            Reason::AccessDenied => true,
            Reason::EngineNotFound => {
                self.context.fetch_engine(&self.engine_key()).await?.is_none()
            }
            _ => false,
        };
        let failing_for = self.memo.failing_since.get_or_insert_with(Instant::now).elapsed();
        match self.timing.release_after.checked_sub(failing_for) {
            Some(left) if !left.is_zero() && !is_for_good => {
                self.wake_within(left);
                Err(Verdict::Failed(failure.note().clone()))
            }
            _ => self.give_up(failure.note()).await,
        }
    }

    /// A CRD is marked before any of its objects, so any recent read that began after this Table's
    /// mark was seen speaks for it.
    async fn is_crd_being_removed(&mut self) -> Result<bool, Note> {
        let (marked, now) =
            (*self.memo.deletion_seen.get_or_insert_with(Instant::now), Instant::now());
        let found = &self.context.table_crd_found;
        if found.lock().is_some_and(|read| read > marked && now - read < BRIEF_WAIT) {
            return Ok(false);
        }
        let is_removed = kubernetes::crd_is_being_removed::<Table>(&self.context.client).await?;
        *found.lock() = (!is_removed).then_some(now);
        Ok(is_removed)
    }

    async fn drop_and_prove(&mut self, reach: &Reach) -> Stage<()> {
        let mut dropped_at = None;
        for _ in 0..MAX_ROUNDS {
            let seen = self.observe(reach).await?;
            if let Some(at) = dropped_at.filter(|_| seen.is_none()) {
                self.await_servers(reach, at).await;
            }
            let no_room = self.heal_deletions(reach).await?;
            let doomed = seen.filter(|_| self.table.spec.deletion_policy == DeletionPolicy::Drop);
            let refusal = match &doomed {
                Some(seen) => match self.check_right_to_drop(reach, seen) {
                    Ok(()) => {
                        self.drop_table(reach, seen).await?;
                        dropped_at = Some(Instant::now());
                        continue;
                    }
                    Err(why) => Some(why),
                },
                None => None,
            };
            deletion::withdraw(&mut self.status().ledger);
            if let Some(entry) = self.status().ledger.first() {
                return Err(no_room.unwrap_or_else(|| {
                    Verdict::Waiting(Reason::DeletingReplicas.because(entry.remains()))
                }));
            }
            if let Some(why) = refusal {
                let path = ownership::whereabouts(&self.table);
                self.announce(
                    Reason::Retained.because(format!("table {path} is left alone, because {why}")),
                )
                .await;
            }
            return Ok(());
        }
        Err(keeps_changing())
    }

    /// Most drops are proven within moments, and then take no further pass and no write.
    async fn await_servers(&mut self, reach: &Reach, dropped_at: Instant) {
        let Some(replicas) = reach.driver().replicas() else { return };
        self.memo.unready_since.get_or_insert(dropped_at);
        for Deletion { target, servers, .. } in &self.status().ledger {
            for row in servers.iter().filter(|_| target.whole_table) {
                while dropped_at.elapsed() < BRIEF_WAIT
                    && replicas.held(row.server, target).await.is_ok_and(|held| held > 0)
                {
                    sleep((dropped_at.elapsed() / 2).max(SHORTEST_POLL)).await;
                }
            }
        }
    }

    fn check_right_to_drop(&self, reach: &Reach, seen: &Seen) -> Result<(), String> {
        if reach.grant < Grant::UseAndDrop {
            return Err("the Engine's access has no allowDrop for this namespace".into());
        }
        ownership::may_drop(&self.table, &self.me, &seen.live)?;
        // A marker that was never carried over may be from before only manageable tables got one.
        let (live, dialect) = (&seen.live, reach.driver().dialect());
        let is_adopted = live.marker.naming(&self.me).is_some_and(|marker| !marker.created);
        if is_adopted && self.has_stale_marker(live) {
            let declared =
                self.table.declaration(dialect).map_err(|invalid| invalid.to_string())?;
            let diff = self.first_diff(&declared, live, dialect);
            if let Some(why) =
                plan::refusal_to_adopt(&self.situation(reach), &declared, live, &diff)
            {
                return Err(why.message);
            }
        }
        Ok(())
    }

    /// A Table that is renamed in Git is deleted, and its table must outlast that.
    fn wait_for_heirs(&mut self, path: &TablePath) -> Stage<()> {
        let held = |why: String| Err(Verdict::Waiting(Reason::DropHeld.because(why)));
        if let Some(other) = self.context.other_table_naming(&self.table, path) {
            self.wake_within(self.timing.check_interval);
            return held(format!(
                "table {path} is not dropped while Table {other} names it; to keep the table, \
                 annotate that Table with {}=true, or to drop it, delete that Table too",
                annotation::TAKE_OVER
            ));
        }
        let waited = self.memo.deletion_seen.map(|at| at.elapsed()).unwrap_or_default();
        if self.table.annotation(ARGO_TRACKING).is_some() && waited < ARGO_APPLIES_WITHIN {
            self.wake_within(ARGO_APPLIES_WITHIN - waited);
            return held(format!("Argo CD may be about to apply another Table for table {path}"));
        }
        Ok(())
    }

    async fn drop_table(&mut self, reach: &Reach, seen @ Seen { live, .. }: &Seen) -> Stage<()> {
        if let Some(suspension) = &reach.suspension {
            return Err(Verdict::Waiting(suspension.clone()));
        }
        match self.heal_state(reach, live).await? {
            Some(Healed::Reset) => return Ok(()),
            Some(Healed::Stuck(verdict)) => return Err(Verdict::Waiting(verdict.note().clone())),
            _ if live.state != TableState::Normal => {
                let why = format!("the drop waits, since the table is in state {:?}", live.state);
                return Err(Verdict::Waiting(Reason::TableBusy.because(why)));
            }
            _ => {}
        }
        let path = ownership::whereabouts(&self.table);
        self.wait_for_heirs(&path)?;
        // From here on, no other table of this name can pass for ours.
        let status = self.status();
        (status.table_id, status.origin) = (Some(live.id), live.origin);
        (status.table_name, status.recreating) = (Some(path.table.clone()), None);
        self.memo.reservation = Some(reach.link.observer.reserve(&path));
        self.drop(reach, seen, &deletion::target(&path, &seen.sighting, None)).await
    }

    /// Writes the ledger, holds the drop while a server is away, and only then drops.
    async fn drop(
        &mut self,
        reach: &Reach,
        Seen { live, sighting, .. }: &Seen,
        target: &DeletionTarget,
    ) -> Stage<()> {
        let (ledger, logs_seen) = (&mut self.status().ledger, ReadAt::now());
        let Preparation { notes, hold } =
            prepare(reach.driver(), target, (live, sighting), ledger, &reach.rules).await?;
        for note in notes {
            self.announce(note).await;
        }
        if let Some((why, left)) = hold {
            self.wake_within(left);
            return Err(Verdict::Waiting(why));
        }
        self.claim(Reason::DeletingReplicas.because(format!("dropping {target}"))).await?;
        // A server that has restarted since has closed its logs again, so the next round looks anew.
        if reach.driver().replicas().is_some() && logs_seen.check().is_err() {
            return Ok(());
        }
        reach.driver().drop(target, &self.me).await?;
        let recovery = reach.driver().dialect().recovery(target).map(|how| format!("; {how}"));
        self.announce(
            Reason::Dropped.because(format!("dropped {target}{}", recovery.unwrap_or_default())),
        )
        .await;
        Ok(())
    }

    /// Leaves the open deletions to the Engine if it can have them, and says what else remains.
    async fn give_up(&mut self, why: &Note) -> Stage<()> {
        let has_begun = self.status().ledger.iter().any(|entry| entry.target.whole_table);
        if why.reason != Reason::AccessDenied
            && let Err(verdict) = self.hand_over(|_| true).await
            && verdict.note().reason != Reason::EngineNotFound
        {
            return Err(verdict);
        }
        for remains in std::mem::take(&mut self.status().ledger).iter().map(Deletion::remains) {
            self.announce(Reason::Abandoned.because(format!("{remains}: {why}"))).await;
        }
        if self.table.spec.deletion_policy == DeletionPolicy::Drop && !has_begun {
            let path = ownership::whereabouts(&self.table);
            self.announce(Reason::Retained.because(format!("table {path} is not dropped: {why}")))
                .await;
        }
        Ok(())
    }
}
