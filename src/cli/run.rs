//! `tablekeeper run`: gives the operator the real clock, network and API server.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use anyhow::Context;
use clap::Args;
use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use super::health::Health;
use crate::{
    controller::{self, Surroundings},
    driver::Sockets,
    model::Ambient,
};

#[derive(Args)]
pub struct Options {
    /// Serve /healthz and /readyz here, as in 0.0.0.0:8080 or :8080
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The name in this operator's owner markers; give each cluster that shares an engine its own
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = installation_name)]
    installation: String,
}

/// It is one word of a Doris table's comment.
fn installation_name(name: &str) -> Result<String, &'static str> {
    let is_word = (1..=63).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_word.then(|| name.into()).ok_or("must be 1 to 63 letters, digits, -, _ or .")
}

#[tokio::main]
pub async fn run(Options { listen, installation }: Options) -> anyhow::Result<()> {
    // The libraries log each failed call, which the operator reports itself.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "tablekeeper=info".into());
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();

    let health = Health::default();
    if let Some(address) = listen {
        health.serve(&address).await?;
    }
    let client = kube::Client::try_default()
        .await
        .map_err(|error| anyhow::anyhow!("found no Kubernetes cluster: {error}"))?;
    controller::check_installation(&client).await?;

    let ambient = Ambient::new(Timestamp::now, fastrand::u64(..));
    let surroundings = Surroundings { client, network: Arc::new(Sockets), ambient, installation };
    let shutdown = shutdown_on_signal().context("cannot listen for signals")?;
    controller::run(surroundings, shutdown, || {
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            "watching Engines, Tables and AlterJobs"
        );
        health.set_ready();
    })
    .await;
    Ok(())
}

/// The first signal lets the reconciles in hand finish, and a second does not wait.
fn shutdown_on_signal() -> io::Result<CancellationToken> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let shutdown = CancellationToken::new();
    let requested = shutdown.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if requested.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("shutting down");
            requested.cancel();
        }
    });
    Ok(shutdown)
}
