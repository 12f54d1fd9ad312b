//! The routes for Kubernetes' probes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use axum::{Router, extract::State, http::StatusCode, routing::get};
use tokio::net::TcpListener;

/// Neither route depends on an engine: restarting the operator would not bring one back.
#[derive(Clone, Default)]
pub struct Health {
    is_ready: Arc<AtomicBool>,
}

impl Health {
    pub fn set_ready(&self) {
        self.is_ready.store(true, Ordering::Relaxed);
    }

    pub async fn serve(&self, address: &str) -> anyhow::Result<()> {
        let full =
            if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.into() };
        let listener =
            TcpListener::bind(full).await.with_context(|| format!("cannot listen on {address}"))?;
        let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness));
        tokio::spawn(axum::serve(listener, routes.with_state(self.clone())).into_future());
        Ok(())
    }
}

async fn readiness(State(health): State<Health>) -> (StatusCode, &'static str) {
    if health.is_ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the resources are not listed yet\n")
    }
}
