//! What the reconcilers share.

use std::{collections::HashMap, sync::Arc};

use kube::{Client, Resource, api::ObjectMeta, runtime::controller::Action};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    alter_job,
    cache::Cache,
    cached::Cached,
    engine,
    kinds::TableBrief,
    kubernetes::{self, Key},
    lanes::Lanes,
    links::Links,
    reach::engine_key,
    table,
};
use crate::{
    api::{AlterJob, Engine, Grant, Table},
    decide::edits::Jobs,
    metrics::METRICS,
    model::{Ambient, Note, Reason, TablePath},
};

pub struct Context {
    pub client: Client,
    pub ambient: Ambient,
    pub installation: String,
    /// Once it is cancelled, no new step is begun.
    pub shutdown: CancellationToken,
    pub links: Links,
    pub lanes: Lanes,
    /// When the last read began that found it in place.
    pub table_crd_found: Mutex<Option<Instant>>,
    pub tables: Cache<Table>,
    pub engines: Cache<Engine>,
    pub jobs: Cache<AlterJob>,
    pub table_memos: Memos<table::Memo>,
    pub engine_memos: Memos<engine::Memo>,
    pub job_memos: Memos<alter_job::Memo>,
}

impl Context {
    /// Waits until every kind has been listed. False only during shutdown.
    pub async fn caches_filled(&self) -> bool {
        let all = async {
            self.tables.filled().await && self.engines.filled().await && self.jobs.filled().await
        };
        self.shutdown.run_until_cancelled(all).await == Some(true)
    }

    /// Runs a pass once the caches are filled. A failure that it could not report is logged, and
    /// retried with backoff.
    pub async fn conclude(
        &self,
        kind: &'static str,
        pass: impl Future<Output = Result<Action, Note>>,
    ) -> Option<Action> {
        if !self.caches_filled().await {
            return Some(Action::await_change());
        }
        let (started, result) = (Instant::now(), pass.await);
        METRICS.reconciled(kind, result.as_ref().err(), started.elapsed());
        match &result {
            Err(note) if note.reason == Reason::Outdated => tracing::debug!("{note}"),
            Err(note) => tracing::warn!("{note}"),
            Ok(_) => {}
        }
        result.ok()
    }

    /// An Engine's finalizer follows those of its Tables. It is in no hurry to drop one.
    pub fn table_finalizer_changed(&self, key: &Key) {
        let is_settled = |meta: &ObjectMeta| {
            kubernetes::has_finalizer(meta) && meta.deletion_timestamp.is_none()
        };
        if !self.engines.get(key).is_some_and(|engine| is_settled(engine.meta())) {
            self.engines.wake(key);
        }
    }

    pub fn retry(&self, failures: &mut u32) -> Action {
        Action::requeue(self.ambient.next_backoff(failures))
    }

    /// Reads past the cache. An Engine in a namespace that is not watched is as good as none.
    pub async fn fetch_engine(&self, key: &Key) -> Result<Option<Result<Engine, Note>>, Note> {
        if self.engines.watches(key) {
            kubernetes::fetch(&self.client, key).await
        } else {
            Ok(None)
        }
    }

    /// The cached jobs that name `table`.
    pub fn jobs_of(&self, table: &Key) -> Jobs {
        Jobs(self.jobs.children_of(table).iter().filter_map(|job| job.decode().ok()).collect())
    }

    /// Another Table that may use that table of the same cluster, and is not being deleted.
    pub fn other_table_naming(&self, table: &Table, path: &TablePath) -> Option<Key> {
        let mut namesakes = Vec::new();
        self.tables.for_each(|other, brief| {
            if *brief.path == *path && other.meta().deletion_timestamp.is_none() {
                namesakes.push((other.meta().clone(), brief.engine.clone()));
            }
        });
        let ours = self.engines.get(&engine_key(table))?;
        let may_use = |(meta, engine): &(ObjectMeta, Key)| {
            let cached = self.engines.get(engine);
            let engines = cached.as_ref().and_then(|it| it.brief()).zip(ours.brief());
            engines.is_some_and(|(theirs, ours)| {
                theirs.spec.shares_an_address_with(&ours.spec)
                    && theirs.grant_to(meta, &path.database) > Grant::Nothing
            })
        };
        namesakes.iter().filter(|it| may_use(it)).map(|(meta, _)| Key::of(meta)).min()
    }

    /// Calls `visit` with each cached Table that refers to `engine`.
    pub fn for_tables_of(&self, engine: &Key, mut visit: impl FnMut(&Cached<Table>, &TableBrief)) {
        self.tables.for_each(|table, brief| {
            if brief.engine == *engine {
                visit(table, brief);
            }
        });
    }
}

/// What a reconciler remembers of each object between passes. No promise rests on it: a restart
/// only makes waits begin again.
pub struct Memos<M>(Mutex<HashMap<Key, (Uid, Memo<M>)>>);

type Uid = Option<String>;

type Memo<M> = Arc<tokio::sync::Mutex<M>>;

impl<M> Default for Memos<M> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<M: Default> Memos<M> {
    /// An object that was created again under its old name starts afresh.
    pub fn of(&self, key: &Key, uid: &Uid) -> Memo<M> {
        let mut memos = self.0.lock();
        let (known_uid, memo) = memos.entry(key.clone()).or_default();
        if known_uid != uid {
            (*known_uid, *memo) = (uid.clone(), Memo::default());
        }
        memo.clone()
    }

    /// `None` before its first pass, and during any.
    pub fn peek<T>(&self, key: &Key, read: impl FnOnce(&M) -> T) -> Option<T> {
        Some(read(&*self.0.lock().get(key)?.1.try_lock().ok()?))
    }

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}
