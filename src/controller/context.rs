//! What the reconcilers share.

use std::{collections::HashMap, sync::Arc};

use kube::{Client, runtime::controller::Action};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    alter_job,
    cache::Cache,
    engine,
    kubernetes::{self, Key},
    links::Links,
    reach::engine_key,
    table,
};
use crate::{
    api::{AlterJob, Engine, Table},
    decide::edits::Jobs,
    metrics::METRICS,
    model::{Ambient, Note, Reason},
};

pub struct Context {
    pub client: Client,
    pub ambient: Ambient,
    pub installation: String,
    /// Once it is cancelled, no new step is begun.
    pub shutdown: CancellationToken,
    pub links: Links,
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
        let mut jobs = Jobs::default();
        self.jobs.for_each(|job| {
            if job.spec.table_ref.name == table.name && alter_job::table_key(job) == *table {
                jobs.0.push(job.clone());
            }
        });
        jobs
    }

    /// Calls `visit` with each cached Table that refers to `engine`.
    pub fn for_tables_of(&self, engine: &Key, mut visit: impl FnMut(&Table)) {
        self.tables.for_each(|table| {
            if table.spec.engine_ref.name == engine.name && engine_key(table) == *engine {
                visit(table);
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

    pub fn forget(&self, key: &Key) {
        self.0.lock().remove(key);
    }
}
