//! Serves the HTTP routes for Kubernetes' probes and for Prometheus.

use std::sync::Arc;

use anyhow::Context;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use parking_lot::Mutex;
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;

use crate::{controller::StatusGauges, liveness::Liveness, metrics::METRICS};

/// The state behind the routes. No route depends on an engine, because restarting the operator
/// would not bring an engine back.
pub struct Routes {
    /// This says why the operator is not ready, and is `None` once it is.
    obstacle: Mutex<Option<String>>,
    registry: Mutex<Registry>,
    pub liveness: Liveness,
}

impl Routes {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            obstacle: Mutex::new(Some("starting".into())),
            registry: Mutex::new(METRICS.registry()),
            liveness: Liveness::default(),
        })
    }

    /// Sets why the operator is not ready, and returns whether that has changed.
    pub fn set_obstacle(&self, obstacle: Option<String>) -> bool {
        std::mem::replace(&mut *self.obstacle.lock(), obstacle.clone()) != obstacle
    }

    pub fn add(&self, gauges: StatusGauges) {
        self.registry.lock().register_collector(Box::new(gauges));
    }

    pub async fn serve(self: Arc<Self>, address: &str) -> anyhow::Result<()> {
        // A pod may have an IPv4 or an IPv6 address. So a bare port listens on both, or on IPv4
        // alone if the host has no IPv6.
        let listener = match address.strip_prefix(':') {
            Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
                Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
                bound => bound,
            },
            None => TcpListener::bind(address).await,
        };
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        let routes = Router::new()
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics));
        tokio::spawn(axum::serve(listener, routes.with_state(self)).into_future());
        Ok(())
    }
}

async fn health(State(routes): State<Arc<Routes>>) -> (StatusCode, String) {
    match routes.liveness.stopped_loop() {
        None => (StatusCode::OK, "ok\n".into()),
        Some(name) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{name} has stopped\n")),
    }
}

async fn readiness(State(routes): State<Arc<Routes>>) -> (StatusCode, String) {
    match &*routes.obstacle.lock() {
        None => (StatusCode::OK, "ok\n".into()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}

async fn metrics(State(routes): State<Arc<Routes>>) -> Result<impl IntoResponse, StatusCode> {
    let mut text = String::new();
    encode(&mut text, &routes.registry.lock()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
