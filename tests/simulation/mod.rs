//! The whole operator on a virtual clock, for what takes too long or must be timed exactly.
//!
//! The API server and Fluss are stand-ins. They sit beneath the drivers, so every guard runs.

mod api_server;
mod fluss;
mod timing;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::{api_server::ApiServer, fluss::Fluss};
use crate::{
    controller::{self, Surroundings},
    model::Ambient,
};

struct World {
    api: ApiServer,
    fluss: Fluss,
    start: Instant,
    _operator: AbortOnDropHandle<()>,
}

impl World {
    /// An operator, and an Engine with that `timing`.
    fn new(timing: Value) -> Self {
        let (api, fluss, start) = (ApiServer::default(), Fluss::default(), Instant::now());
        let surroundings = Surroundings {
            client: api.client(),
            network: Arc::new(fluss.clone()),
            ambient: Ambient::new(move || Timestamp::UNIX_EPOCH + start.elapsed(), 1),
            installation: "default".into(),
            namespaces: Vec::new(),
        };
        let operator =
            tokio::spawn(controller::run(surroundings, CancellationToken::new(), |_| ()));
        api.create("Engine", "fluss", json!({"fluss": Fluss::spec(), "timing": timing}));
        Self { api, fluss, start, _operator: AbortOnDropHandle::new(operator) }
    }

    /// Applies a Table with one bucket for each server to lead.
    fn create_table(&self, name: &str) {
        let spec = json!({
            "engineRef": {"name": "fluss"},
            "database": "shop",
            "columns": [{"name": "id", "type": "INT"}],
            "buckets": 3,
            "replicas": 3,
        });
        self.api.create("Table", name, spec);
    }

    /// The time at which the Table's status first counts that many proven leaders.
    async fn time_of_active(&self, name: &str, count: usize) -> Duration {
        let written = self.api.wait(name, |table| table["status"]["buckets"]["active"] == count);
        timeout(Duration::from_secs(3600), written).await.expect("the count within an hour");
        self.start.elapsed()
    }
}
