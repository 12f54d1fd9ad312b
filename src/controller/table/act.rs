//! Act: one step of the plan. The pass then looks again, and takes no reply for the result.

use std::time::Duration;

use super::{Pass, Stage, observe::Reach};
use crate::{
    api::{Table, Verdict},
    controller::kubernetes::{self, Key},
    decide::{deletion, plan::Step},
    model::{Declaration, DeletionTarget, LiveTable, Marker, Owner, Reason, Sighting, text},
};

const NAME_POLL: Duration = Duration::from_millis(500);

impl Pass<'_> {
    pub(super) async fn act(&mut self, reach: &Reach, step: Step<'_>) -> Stage<()> {
        match step {
            Step::Create(declared) => self.create(reach, declared).await,
            Step::Mark(live) => self.mark(reach, live).await,
            Step::Discard(sighting) => self.discard(reach, sighting).await,
            Step::CreatePartitions(live, names) => {
                self.create_partitions(reach, live, &names).await
            }
            Step::Drop(live, sighting, target) => self.drop(reach, live, sighting, &target).await,
        }
    }

    async fn create(&mut self, reach: &Reach, declared: &Declaration) -> Stage<()> {
        let path = self.table.path();
        if reach.link.observer.is_reserved(&path) {
            self.wake_within(NAME_POLL);
            let message =
                format!("the replicas of an earlier table {path} are still being deleted");
            return Err(Verdict::Waiting(Reason::NameInUse.because(message)));
        }
        reach
            .driver()
            .create(&path, &declared.definition, &Owner { created: true, ..self.me.clone() })
            .await?;
        self.announce(Reason::Created.because(format!("created table {path}"))).await;
        Ok(())
    }

    async fn mark(&mut self, reach: &Reach, live: &LiveTable) -> Stage<()> {
        let path = self.table.path();
        if let Marker::Owner(owner) = &live.marker
            && self.exists_here(owner).await?
        {
            let message =
                format!("table {path} belongs to {owner}, and cannot be taken while that exists");
            return Err(Verdict::Stalled(Reason::Conflict.because(message)));
        }
        match reach.driver().mark(&path, live, &self.me).await {
            Ok(()) => {
                self.announce(
                    Reason::Adopted.because(format!("adopted table {path} (id {})", live.id)),
                )
                .await
            }
            // Some tables take no property change at all. They can still be watched and healed.
            Err(note)
                if live.marker == Marker::None
                    && matches!(note.reason, Reason::EngineRefused | Reason::EngineError) =>
            {
                self.marker_refusal = Some(note);
            }
            Err(note) => return Err(note.into()),
        }
        Ok(())
    }

    async fn exists_here(&mut self, owner: &Owner) -> Stage<bool> {
        // Anyone who may alter the table can write its marker, and this goes into a URL.
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
        };
        if owner.installation != self.me.installation
            || !is_name(&owner.namespace)
            || !is_name(&owner.name)
        {
            return Ok(false);
        }
        let key = Key { namespace: owner.namespace.clone(), name: owner.name.clone() };
        Ok(kubernetes::fetch::<Table>(&self.context.client, &key).await?.is_some())
    }

    async fn discard(&mut self, reach: &Reach, sighting: &Sighting) -> Stage<()> {
        let (path, id) = (self.table.path(), sighting.id);
        let note = Reason::Recreated.because(format!(
            "the coordinator never noticed table {path} (id {id}), so it is created again"
        ));
        self.status().recreating = Some(id);
        self.claim(note.clone()).await?;
        reach.driver().discard(&path, sighting, &self.me).await?;
        self.announce(note).await;
        Ok(())
    }

    async fn create_partitions(
        &mut self,
        reach: &Reach,
        live: &LiveTable,
        names: &[String],
    ) -> Stage<()> {
        reach.driver().create_partitions(&self.table.path(), live, names).await?;
        self.announce(
            Reason::PartitionCreated
                .because(format!("created {}", text::named("partition", names))),
        )
        .await;
        Ok(())
    }

    /// Writes the ledger, holds the drop while a server is away, and only then drops.
    pub(super) async fn drop(
        &mut self,
        reach: &Reach,
        live: &LiveTable,
        sighting: &Sighting,
        target: &DeletionTarget,
    ) -> Stage<()> {
        if let Some(note) = deletion::stranded_files(&self.status().ledger, live, sighting) {
            self.announce(note).await;
        }
        let now = self.context.ambient.now();
        let since = deletion::intend(&mut self.status().ledger, target, sighting, now);
        self.hold_finalizer().await?;
        let longest_hold = self.timing.hold_drop.min(self.timing.release_after);
        let hold = longest_hold.saturating_sub(self.context.ambient.elapsed_since(since));
        let absentees = deletion::absentees(target, sighting);
        if !absentees.is_empty() && !hold.is_zero() {
            self.wake_within(hold);
            let servers = text::named("server", absentees);
            let message =
                format!("the drop of {target} waits for {servers} to answer, for at most holdDrop");
            return Err(Verdict::Waiting(Reason::DropHeld.because(message)));
        }
        self.claim(Reason::DeletingReplicas.because(format!("dropping {target}"))).await?;
        reach.driver().drop(target, &self.me).await?;
        self.announce(Reason::Dropped.because(format!("dropped {target}"))).await;
        Ok(())
    }
}
