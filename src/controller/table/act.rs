//! Act: one step of the plan. The pass then looks again, and takes no reply for the result.

use std::{sync::Arc, time::Duration};

use kube::Resource;

use super::{Pass, Stage};
use crate::{
    api::{Table, Verdict},
    controller::{
        cached::Cached,
        kubernetes::{self, Key},
        reach::Reach,
    },
    decide::{ownership, plan::Step},
    model::{Declaration, Definition, LiveTable, Marker, Owner, Reason, Sighting},
};

const NAME_POLL: Duration = Duration::from_millis(500);
const MARKER_RETRY: Duration = Duration::from_secs(60);

impl Pass<'_> {
    pub(super) async fn act(&mut self, reach: &Reach, step: Step<'_>) -> Stage<()> {
        match step {
            Step::Create(declared) => self.create(reach, declared).await,
            Step::Mark(live) => self.mark(reach, live).await,
            Step::Discard(sighting) => self.discard(reach, sighting).await,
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
        // A newer status may know of a table that has been lost since.
        let meta = &self.table.metadata;
        let now = kubernetes::refresh::<Table>(&self.context.client, meta).await?;
        if now.is_none_or(|now| now.metadata.resource_version != meta.resource_version) {
            return Err(Reason::Outdated.because("the Table has changed since it was read").into());
        }
        let table =
            reach.driver().dialect().align(declared.clone(), &Definition::default()).definition;
        reach.driver().create(&path, &table, &Owner { created: true, ..self.me.clone() }).await?;
        self.keep_turn();
        self.announce(Reason::Created.because(format!("created table {path}"))).await;
        Ok(())
    }

    async fn mark(&mut self, reach: &Reach, live: &LiveTable) -> Stage<()> {
        let path = ownership::whereabouts(&self.table);
        if let Some(own) = live.marker.naming(&self.me) {
            let marker = Owner { created: own.created, ..self.me.clone() };
            if let Err(why) = reach.driver().mark(&path, live, Some(&marker)).await {
                tracing::warn!("the owner marker keeps the installation's former name: {why}");
                self.keeps_stale_marker = true;
                self.wake_within(MARKER_RETRY);
            }
            return Ok(());
        }
        if let Marker::Owner(owner) = &live.marker
            && self.exists_here(owner).await?
        {
            let message =
                format!("table {path} belongs to {owner}, and cannot be taken while that exists");
            return Err(Verdict::Stalled(Reason::Conflict.because(message)));
        }
        match reach.driver().mark(&path, live, Some(&self.me)).await {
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

    /// A Table that is being deleted gives its table up.
    async fn exists_here(&mut self, owner: &Owner) -> Stage<bool> {
        // Anyone who may alter the table can write its marker.
        let key = Key { namespace: owner.namespace.clone(), name: owner.name.clone() };
        let has_uid = |table: Arc<Cached<Table>>| table.meta().uid.as_ref() == Some(&owner.uid);
        let may_be_here = owner.installation == self.me.installation
            || self.context.tables.get(&key).is_some_and(has_uid);
        if !may_be_here || !key.is_valid() {
            return Ok(false);
        }
        let table = kubernetes::fetch::<Table>(&self.context.client, &key).await?;
        Ok(table
            .is_some_and(|table| !table.is_ok_and(|it| it.metadata.deletion_timestamp.is_some())))
    }

    async fn discard(&mut self, reach: &Reach, sighting: &Sighting) -> Stage<()> {
        let (path, id) = (self.table.path(), sighting.id);
        let note = Reason::Recreated.because(format!(
            "the coordinator never noticed table {path} (id {id}), so it is created again"
        ));
        self.status().recreating = Some(id);
        self.claim(note.clone()).await?;
        if let Some(replicas) = reach.driver().replicas() {
            replicas.discard(&path, sighting, &self.me).await?;
        }
        self.announce(note).await;
        Ok(())
    }
}
