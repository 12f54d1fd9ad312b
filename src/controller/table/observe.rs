//! Observe: the Table as it is now, its Engine, and the live table.

use super::{Memo, Pass, Stage};
use crate::{
    api::{ConditionType, Management, Table},
    controller::{
        context::Context,
        kubernetes::{self, Key, Kind},
        reach::{self, Reach},
    },
    decide::{
        deletion, loss,
        ownership::{self, Standing},
    },
    model::{LiveTable, Marker, Note, Reason, Sighting, TablePath, TableState},
};

pub struct Seen {
    pub live: LiveTable,
    pub sighting: Sighting,
    /// `live` may be a moment old, so it can show only that all is well.
    pub is_glance: bool,
}

/// The cached Table, unless it may predate our last write or a job's, or has a deletion that may
/// be over. `None` if another event is due.
pub async fn current(
    context: &Context,
    memo: &mut Memo,
    cached: Table,
) -> Result<Option<Table>, Note> {
    let is_current = memo.written.is_none() || memo.written == cached.metadata.resource_version;
    let is_deleting = cached.metadata.deletion_timestamp.is_some()
        || cached.status.as_ref().is_some_and(|status| !status.ledger.is_empty());
    if is_current && !is_deleting && cached.holder().is_none() {
        memo.written = None;
        return Ok(Some(cached));
    }
    let live: Option<Table> = kubernetes::refresh(&context.client, &cached.metadata).await?;
    memo.written = live.as_ref().and_then(|live| live.metadata.resource_version.clone());
    Ok(live)
}

impl Pass<'_> {
    pub(super) fn engine_key(&self) -> Key {
        reach::engine_key(&self.table)
    }

    pub(super) async fn reach(&mut self) -> Stage<Reach> {
        let reach = self.context.reach(&self.table).await;
        self.memo.watch.take_if(|_| reach.is_err());
        reach
    }

    /// `None` only if the engine says that there is no table of that name.
    pub(super) async fn observe(&mut self, reach: &Reach) -> Stage<Option<Seen>> {
        (self.health, self.drift) = (None, None);
        self.follow_rename(reach).await?;
        let path = ownership::whereabouts(&self.table);
        let seen = self.look(reach, &path).await;
        self.engine_state = seen.as_ref().ok().and_then(|seen| Some(seen.as_ref()?.live.state));
        let sighting = seen.as_ref().ok().and_then(|seen| Some(&seen.as_ref()?.sighting));
        if let Some(watch) = &self.memo.watch {
            watch.saw(sighting);
        }
        if let Ok(found) = &seen {
            self.memo.watch.take_if(|_| found.is_none());
            let now = self.context.ambient.now();
            deletion::confirm(&mut self.status().ledger, &path, sighting, now);
        }
        Ok(seen?)
    }

    /// Finds the table under the name in the spec, whoever gave it that name.
    async fn follow_rename(&mut self, reach: &Reach) -> Result<(), Note> {
        let wanted = self.table.path();
        if ownership::whereabouts(&self.table) != wanted
            && let Some(live) = reach.driver().describe(&wanted).await?
            && ownership::is_recorded(self.status(), &live)
        {
            self.status().table_name = Some(wanted.table);
        }
        Ok(())
    }

    async fn look(&mut self, reach: &Reach, path: &TablePath) -> Result<Option<Seen>, Note> {
        let (observer, driver) = (&reach.link.observer, reach.driver());
        let is_watched =
            self.memo.watch.as_ref().is_some_and(|watch| observer.is_watching(watch, path));
        let is_dropped = self.stored.ledger.iter().any(|entry| entry.target.whole_table);
        let is_known = is_watched || self.status().table_id.is_some() || self.memo.chore.is_some();
        // A table that is missing makes the survey dear for all who share it.
        if (is_dropped || !is_known) && driver.describe(path).await?.is_none() {
            return Ok(None);
        }
        if !is_watched {
            let (tables, key) = (self.context.tables.clone(), Key::of(&self.table.metadata));
            self.memo.watch = Some(observer.watch(path.clone(), move || tables.wake(&key)));
            if let Some(seen) = self.glance(reach, path).await {
                return Ok(Some(seen));
            }
        }
        // The definition is read second, so that a change in between is news to the observer.
        let sighting = observer.survey(path).await;
        let Some(live) = driver.describe(path).await? else { return Ok(None) };
        match sighting? {
            sighting if sighting.id == live.id && !sighting.origin.contradicts(&live.origin) => {
                Ok(Some(Seen { live, sighting, is_glance: false }))
            }
            _ => Err(Reason::EngineBusy
                .because(format!("the coordinator has not caught up with table {path}"))),
        }
    }

    /// After a start, every Table is looked at. Those that were Ready take no call of their own.
    async fn glance(&self, reach: &Reach, path: &TablePath) -> Option<Seen> {
        let (meta, status) = (&self.table.metadata, &self.stored);
        let was_ready = status.conditions.is_true(ConditionType::Ready)
            && Some(status.observed_generation) == meta.generation;
        if !was_ready || !status.ledger.is_empty() || meta.deletion_timestamp.is_some() {
            return None;
        }
        let (live, sighting) = reach.link.observer.glance(path).await?;
        ownership::is_recorded(status, &live).then_some(Seen { live, sighting, is_glance: true })
    }

    /// Works out whose table it is, and records the one that this Table holds, or has lost.
    pub(super) async fn take_stand(&mut self, reach: &Reach, seen: Option<&Seen>) -> Standing {
        let live = seen.map(|seen| &seen.live);
        let standing = self.standing(reach, live);
        let Some(Seen { live, sighting, .. }) = seen.filter(|_| standing == Standing::Held) else {
            // A stranger's table under the name is not for the Engine's annotation to hand over.
            let is_ours = live.is_none_or(|live| live.marker.naming(&self.me).is_some());
            let is_lost = matches!(&standing, Standing::Barred(verdict)
                if matches!(verdict.note().reason, Reason::TableVanished | Reason::TableReplaced));
            let (now, status) = (self.context.ambient.now(), self.status());
            if is_lost && is_ours {
                loss::notice(status, &[], now);
            } else {
                status.vanished = None;
            }
            status.state = (standing == Standing::Vacant).then_some(TableState::Creating);
            return standing;
        };
        let (path, status) = (ownership::whereabouts(&self.table), self.status());
        let was_expected =
            status.state == Some(TableState::Creating) || status.recreating == status.table_id;
        let other = status.table_id.filter(|_| !ownership::is_recorded(status, live));
        if other.is_some() {
            ownership::let_go(&mut self.table);
        }
        let status = self.status();
        (status.table_id, status.origin) = (Some(live.id), live.origin);
        status.table_name = Some(path.table.clone());
        let has_leader = sighting.buckets.iter().any(|bucket| bucket.election.is_some());
        status.recreating.take_if(|id| *id != live.id || has_leader);
        if let Some(old) = other.filter(|_| !was_expected) {
            let message =
                format!("table {path} is another now, with id {} in place of {old}", live.id);
            self.announce(Reason::TableReplaced.because(message)).await;
        }
        standing
    }

    fn standing(&self, reach: &Reach, live: Option<&LiveTable>) -> Standing {
        let is_inherited = match (live.map(|live| &live.marker), &reach.predecessor) {
            (Some(Marker::Owner(marker)), Some(predecessor)) => {
                ownership::is_inherited(marker, &self.me, predecessor)
                    && self.table.spec.management != Management::Observe
            }
            _ => false,
        };
        match ownership::standing(&self.table, &self.me, live, reach.driver().dialect()) {
            Standing::Unmarked if self.marker_refusal.is_some() => Standing::Held,
            Standing::Barred(verdict) if verdict.note().reason != Reason::Conflict => {
                Standing::Barred(verdict)
            }
            _ if is_inherited => Standing::Contested,
            standing => standing,
        }
    }
}
