//! Wakes an Engine's Tables when something about the Engine has changed for them.

use std::sync::{Arc, Weak};

use crate::{
    api::{Engine, annotation},
    controller::{connections::EngineConnection, context::Context, runtime::Key},
    engine::Cluster,
};

/// The state of the Engine when its Tables were last woken.
#[derive(Default)]
pub struct WokenFor {
    generation: Option<i64>,
    connection: Weak<EngineConnection>,
    take_over: Option<String>,
    /// The annotations that approve a repair and forget a loss.
    consent: [Option<String>; 2],
    cluster: Option<Cluster>,
}

pub struct Woken {
    /// The Engine has a new connection, so nothing that the last one has shown still holds.
    pub is_reconnected: bool,
}

impl WokenFor {
    /// An edit concerns every Table. An annotation, or a server that comes or goes, concerns only
    /// the Tables that wait for something.
    pub fn update(
        &mut self,
        context: &Context,
        engine: &Engine,
        connection: Option<&Arc<EngineConnection>>,
        cluster: Option<&Cluster>,
    ) -> Woken {
        // After a start, every Table is reconciled without being woken.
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
        // A Table that is Ready may still have a marker to take over.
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
