//! What the reconcilers share. What only one of them needs is kept by that one.

use tokio_util::sync::CancellationToken;

use super::{
    connections::Connections,
    hand_over::HandOvers,
    kinds::TableSummary,
    runtime::{Cached, Key, Queue, Runtime, Store},
};
use crate::api::{AlterJob, Engine, Table, Timing};

pub struct Context {
    pub runtime: Runtime,
    pub installation: String,
    /// Once it is cancelled, no new step of a job is begun.
    pub shutdown: CancellationToken,
    pub connections: Connections,
    pub hand_overs: HandOvers,
    pub tables: Store<Table>,
    pub engines: Store<Engine>,
    pub jobs: Store<AlterJob>,
    pub table_queue: Queue,
    pub engine_queue: Queue,
}

impl Context {
    /// Calls `visit` with each Table that refers to `engine`, in order of key. It must not use the
    /// store of Tables.
    pub fn for_tables_of(
        &self,
        engine: &Key,
        mut visit: impl FnMut(&Cached<Table>, &TableSummary),
    ) {
        self.tables.for_each(|table| {
            if let Some(summary) = table.summary().filter(|it| it.engine == *engine) {
                visit(table, summary);
            }
        });
    }

    /// The Engine's waits, which hold even while it cannot be reached.
    pub fn timing(&self, engine: &Key) -> Timing {
        let engine = self.engines.get(engine);
        engine.and_then(|engine| engine.summary()?.spec.timing().ok()).unwrap_or_default()
    }
}
