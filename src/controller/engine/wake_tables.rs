//! Wakes an Engine's Tables when the Engine has changed in a way that affects them.

use std::sync::{Arc, Weak};

use crate::{
    api::{Engine, annotation},
    controller::{connections::EngineConnection, context::Context, runtime::Key},
    engine::Cluster,
};

/// The state of the Engine at its last reconcile, against which the next one is compared.
#[derive(Default)]
pub struct WokenFor {
    generation: Option<i64>,
    connection: Weak<EngineConnection>,
    take_over: Option<String>,
    /// These are the values of the annotations that approve a repair and forget a loss.
    consent: [Option<String>; 2],
    cluster: Option<Cluster>,
}

pub struct Woken {
    /// The Engine has a new connection, so nothing that the last one has shown still holds.
    pub is_reconnected: bool,
}

impl WokenFor {
    /// Wakes the Tables that the changes since the last call affect. An edit, a new connection or a
    /// take-over affects every Table. An approval, a forgotten loss, or a server that comes or goes
    /// affects only the Tables that wait for something.
    pub fn update(
        &mut self,
        context: &Context,
        engine: &Engine,
        connection: Option<&Arc<EngineConnection>>,
        cluster: Option<&Cluster>,
    ) -> Woken {
        // When the operator starts, it reconciles every Table anyway, so the first connection wakes
        // none by itself.
        if let (Some(connection), None) = (connection, self.generation) {
            self.generation = connection.generation;
            self.connection = Arc::downgrade(connection);
        }
        let annotation = |key| engine.annotation(key).map(String::from);
        let now = Self {
            generation: engine.metadata.generation,
            connection: connection.map(Arc::downgrade).unwrap_or_default(),
            take_over: annotation(annotation::TAKE_OVER),
            consent: [annotation::APPROVE, annotation::FORGET].map(annotation),
            cluster: cluster.cloned(),
        };
        let is_reconnected = !self.connection.ptr_eq(&now.connection);
        // A take-over concerns every Table, since one that is Ready may still have an owner marker
        // to replace.
        let concerns_all =
            is_reconnected || self.generation != now.generation || self.take_over != now.take_over;
        if concerns_all || self.consent != now.consent || self.cluster != now.cluster {
            if let Some(connection) = connection {
                connection.driver.scan_soon();
            }
            context.for_tables_of(&Key::of(&engine.metadata), |table, summary| {
                if concerns_all || !summary.is_at_rest {
                    context.table_queue.wake(&table.key());
                }
            });
        }
        *self = now;
        Woken { is_reconnected }
    }
}
