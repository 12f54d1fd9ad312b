//! A Table's dealings with its AlterJobs: making them from edits, and outliving them.

use kube::ResourceExt;
use serde_json::json;

use super::{Pass, Stage};
use crate::{
    api::{AlterJob, FINALIZER, Verdict},
    controller::{
        kubernetes::{self, Key, Kind},
        reach::Reach,
    },
    decide::{
        deletion,
        edits::{self, Decision},
        plan::Plan,
    },
    model::{Change, Note, Reason, text},
};

impl Pass<'_> {
    /// Frees the Table from a job that can no longer do so itself.
    pub(super) async fn heal_lock(&mut self) -> Result<(), Note> {
        let Some(name) = self.status().active_job.clone() else { return Ok(()) };
        if self.jobs.named(&name).is_some_and(|job| !job.phase().is_final()) {
            return Ok(());
        }
        let key = Key { name, ..Key::of(&self.table.metadata) };
        let live = if key.is_valid() {
            kubernetes::fetch::<AlterJob>(&self.context.client, &key).await?
        } else {
            None
        };
        let evidence = match live.transpose()? {
            None => "does not exist".into(),
            Some(job) if job.phase().is_final() => format!("is {:?}", job.phase()),
            Some(job) if job.spec.table_ref.name != self.me.name => "is for another Table".into(),
            Some(_) => return Ok(()),
        };
        self.status().active_job = None;
        self.write().await?;
        self.announce(
            Reason::StateCleared
                .because(format!("activeJob is cleared, since AlterJob {} {evidence}", key.name)),
        )
        .await;
        Ok(())
    }

    /// The verdict while a job is changing the table. A parked job must not hide the step or the
    /// advice that would let it go on.
    pub(super) fn job_under_way(&self, plan: &Plan<'_>) -> Option<Verdict> {
        if self.jobs.waits_on(plan) {
            return None;
        }
        let health = self.health.as_ref().map(|health| &health.verdict);
        if let (Some(stalled @ Verdict::Stalled(_)), true) = (health, self.jobs.is_parked()) {
            return Some(stalled.clone());
        }
        let starting = |name| {
            Verdict::Waiting(Reason::Altering.because(format!("AlterJob {name} is starting")))
        };
        self.jobs.under_way().map(edits::mirror).or(self.table.holder().map(starting))
    }

    pub(super) async fn alter(
        &mut self,
        reach: &Reach,
        name: &str,
        changes: &[Change],
    ) -> Stage<Verdict> {
        deletion::withdraw(&mut self.status().ledger);
        self.remove_obsolete_jobs(Some(name)).await?;
        let subjects = text::list(changes.iter().flat_map(Change::subjects));
        let note = Reason::Altering.because(format!("AlterJob {name} is to change {subjects}"));
        match self.jobs.decide(&self.table, name, self.context.ambient.now()) {
            Decision::Rest(verdict) => {
                let awaiting = self
                    .jobs
                    .named(name)
                    .filter(|_| verdict.note().reason == Reason::AwaitingApproval);
                self.status().digest = awaiting.and_then(|job| job.status.as_ref()?.digest.clone());
                return Ok(verdict);
            }
            Decision::Replace => {
                if let Some(job) = self.jobs.named(name) {
                    kubernetes::delete::<AlterJob>(&self.context.client, &job.metadata).await?;
                }
            }
            Decision::Create => {
                // What a revert needs must be stored before anything is changed.
                self.claim(note.clone()).await?;
                let mut job = self.table.job(name, changes, reach.driver().dialect());
                json_patch::merge(&mut job, &json!({"metadata": {"finalizers": [FINALIZER]}}));
                if kubernetes::create::<AlterJob>(&self.context.client, &self.me.namespace, &job)
                    .await?
                {
                    self.keep_turn();
                    self.announce(note.clone()).await;
                }
            }
        }
        Ok(Verdict::Waiting(note))
    }

    pub(super) async fn remove_obsolete_jobs(&mut self, wanted: Option<&str>) -> Result<(), Note> {
        for job in self.jobs.obsolete(&self.table, wanted) {
            tracing::debug!(job = job.name_any(), "removing an obsolete job");
            kubernetes::delete::<AlterJob>(&self.context.client, &job.metadata).await?;
        }
        Ok(())
    }
}
