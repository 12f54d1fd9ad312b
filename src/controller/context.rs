//! What the reconcilers share.

use std::{collections::HashMap, sync::Arc};

use futures::channel::mpsc::UnboundedSender;
use kube::{
    Client,
    core::DeserializeGuard,
    runtime::reflector::{ObjectRef, Store},
};
use parking_lot::Mutex;

use super::{
    alter_job, engine,
    kubernetes::{Key, Kind},
    links::Links,
    table,
};
use crate::{
    api::{AlterJob, Engine, Table},
    decide::edits::Jobs,
    model::Ambient,
};

pub type Waker<K> = UnboundedSender<ObjectRef<DeserializeGuard<K>>>;

pub struct Context {
    pub client: Client,
    pub ambient: Ambient,
    pub installation: String,
    pub links: Links,
    pub tables: Store<DeserializeGuard<Table>>,
    pub engines: Store<DeserializeGuard<Engine>>,
    pub jobs: Store<DeserializeGuard<AlterJob>>,
    pub table_memos: Memos<table::Memo>,
    pub engine_memos: Memos<engine::Memo>,
    pub job_memos: Memos<alter_job::Memo>,
    pub wake_table: Waker<Table>,
    pub wake_engine: Waker<Engine>,
    pub wake_job: Waker<AlterJob>,
}

impl Context {
    /// Waits until every kind has been listed. False only during shutdown.
    pub async fn caches_filled(&self) -> bool {
        let (tables, engines, jobs) = (&self.tables, &self.engines, &self.jobs);
        futures::try_join!(
            tables.wait_until_ready(),
            engines.wait_until_ready(),
            jobs.wait_until_ready()
        )
        .is_ok()
    }

    /// The cached jobs that name `table`.
    pub fn jobs_of(&self, table: &Key) -> Jobs {
        let is_its = |job: &&AlterJob| {
            job.spec.table_ref.name == table.name
                && job.metadata.namespace.as_ref() == Some(&table.namespace)
        };
        Jobs(
            self.jobs
                .state()
                .iter()
                .filter_map(|object| object.0.as_ref().ok())
                .filter(is_its)
                .cloned()
                .collect(),
        )
    }

    /// Calls `visit` with each cached Table that refers to `engine`.
    pub fn for_tables_of(&self, engine: &Key, mut visit: impl FnMut(&Table)) {
        for object in self.tables.state() {
            if let Ok(table) = &object.0
                && table.spec.engine_ref.name == engine.name
                && table.engine_namespace() == engine.namespace
            {
                visit(table);
            }
        }
    }
}

pub fn wake<K: Kind>(waker: &Waker<K>, key: &Key) {
    // Fails only during shutdown.
    waker.unbounded_send(key.reference()).ok();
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
