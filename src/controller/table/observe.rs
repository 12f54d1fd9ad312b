//! Observe: the Table as it is now, its Engine, and the live table.

use std::sync::Arc;

use super::{Memo, Pass, Stage};
use crate::{
    api::{Engine, Grant, Table, TableState, Verdict},
    controller::{
        context::{Context, wake},
        kubernetes::{self, Key},
        links::{Link, Secrets},
    },
    decide::{
        deletion,
        ownership::{self, Standing},
    },
    driver::Driver,
    model::{LiveTable, Note, Reason, Sighting, TablePath},
    repair::Rules,
};

/// The way to a Table's engine, and what the Table may do there.
pub struct Reach {
    pub link: Arc<Link>,
    pub grant: Grant,
    pub suspension: Option<Note>,
    pub rules: Rules,
}

impl Reach {
    pub fn driver(&self) -> &dyn Driver {
        &*self.link.observer.driver
    }
}

pub struct Seen {
    pub live: LiveTable,
    pub sighting: Sighting,
}

/// The cached Table, unless it may predate our own last write. `None` if another event is due.
pub async fn current(
    context: &Context,
    memo: &mut Memo,
    cached: &Table,
) -> Result<Option<Table>, Note> {
    if memo.written.is_none() || memo.written == cached.metadata.resource_version {
        memo.written = None;
        return Ok(Some(cached.clone()));
    }
    let live = kubernetes::fetch::<Table>(&context.client, &Key::of(&cached.metadata)).await?;
    let live = live.and_then(Result::ok).filter(|live| live.metadata.uid == cached.metadata.uid);
    memo.written = live.as_ref().and_then(|live| live.metadata.resource_version.clone());
    Ok(live)
}

impl Pass<'_> {
    pub(super) fn engine_key(&self) -> Key {
        Key {
            namespace: self.table.engine_namespace().into(),
            name: self.table.spec.engine_ref.name.clone(),
        }
    }

    pub(super) async fn reach(&mut self) -> Stage<Reach> {
        let reach = self.find_engine().await;
        if reach.is_err() {
            self.memo.watch = None;
        }
        reach
    }

    async fn find_engine(&mut self) -> Stage<Reach> {
        let (context, key) = (self.context, self.engine_key());
        context.engines.wait_until_ready().await.ok();
        let missing = || {
            Verdict::Waiting(Reason::EngineNotFound.because(format!("Engine {key} does not exist")))
        };
        let engine = context.engines.get(&key.reference::<Engine>()).ok_or_else(missing)?;
        let engine = engine.0.as_ref().map_err(kubernetes::undecodable::<Engine>)?;
        let grant = engine.grant(&self.table);
        if grant == Grant::Nothing {
            let (namespace, database) = (&self.me.namespace, &self.table.spec.database);
            let message = format!(
                "Engine {key} does not let namespace {namespace} use database {database:?}"
            );
            return Err(Verdict::Stalled(Reason::AccessDenied.because(message)));
        }
        self.timing = engine.spec.timing().unwrap_or_default();
        // Whatever is wrong with the Engine, nothing is wrong with this Table.
        let blame_engine = |verdict: Verdict| {
            let Note { reason, message } = verdict.note();
            Verdict::Failed(reason.because(format!("Engine {key}: {message}")))
        };
        let link = context
            .links
            .get(&context.client, engine, Secrets::Cached)
            .await
            .map_err(blame_engine)?;
        let own =
            self.table.spec.suspend.then(|| Reason::Suspended.because("the Table is suspended"));
        let ban = own.clone().or(engine.spec.repair_ban());
        let rules = Rules { timing: self.timing, ban, ambient: context.ambient.clone() };
        Ok(Reach { link, grant, suspension: own.or(engine.spec.suspension()), rules })
    }

    /// `None` only if the engine says that there is no table of that name.
    pub(super) async fn observe(&mut self, reach: &Reach) -> Stage<Option<Seen>> {
        let path = ownership::whereabouts(&self.table);
        (self.health, self.drift) = (None, None);
        let seen = self.look(reach, &path).await;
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

    async fn look(&mut self, reach: &Reach, path: &TablePath) -> Result<Option<Seen>, Note> {
        let (observer, driver) = (&reach.link.observer, reach.driver());
        if !self.memo.watch.as_ref().is_some_and(|watch| observer.is_watching(watch, path)) {
            if driver.describe(path).await?.is_none() {
                return Ok(None);
            }
            let (waker, key) = (self.context.wake_table.clone(), Key::of(&self.table.metadata));
            self.memo.watch = Some(observer.watch(path.clone(), move || wake(&waker, &key)));
        }
        // The definition is read second, so that a change in between is news to the observer.
        let sighting = driver.survey(std::slice::from_ref(path)).await.pop();
        let Some(live) = driver.describe(path).await? else { return Ok(None) };
        match sighting.transpose()?.filter(|sighting| sighting.id == live.id) {
            Some(sighting) => Ok(Some(Seen { live, sighting })),
            None => Err(Reason::EngineBusy
                .because(format!("the coordinator has not caught up with table {path}"))),
        }
    }

    /// Works out whose table it is, and records the id of one that this Table holds.
    pub(super) async fn take_stand(&mut self, seen: Option<&Seen>) -> Standing {
        let standing = match ownership::standing(&self.table, &self.me, seen.map(|seen| &seen.live))
        {
            Standing::Unmarked if self.marker_refusal.is_some() => Standing::Held,
            standing => standing,
        };
        let path = ownership::whereabouts(&self.table);
        let Some(Seen { live, sighting }) = seen.filter(|_| standing == Standing::Held) else {
            self.status().state = (standing == Standing::Vacant).then_some(TableState::Creating);
            return standing;
        };
        let was_expected =
            self.table.status.as_ref().is_some_and(|s| s.state == Some(TableState::Creating));
        let status = self.status();
        let replaced =
            status.table_id.replace(live.id).filter(|old| *old != live.id && !was_expected);
        status.table_name = Some(path.table.clone());
        let has_leader = sighting.buckets.iter().any(|bucket| bucket.election.is_some());
        status.recreating.take_if(|id| *id != live.id || has_leader);
        if let Some(old) = replaced {
            let message = format!("table {path} now has id {}, in place of {old}", live.id);
            self.announce(Reason::TableReplaced.because(message)).await;
        }
        standing
    }
}
