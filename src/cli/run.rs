//! `tablekeeper run` starts the operator with the real clock, network and API server.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use kube::Client;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use super::{cluster::ClusterFlags, leader::while_holding, routes::Routes};
use crate::{
    clock::Clock,
    controller,
    controller::{OperatorConfig, runtime::Lease, setup},
    metrics::METRICS,
    net::Sockets,
    schema::DEFAULT_INSTALLATION,
    status::{Reason, StatusMessage},
};

const SETUP_RETRY: Duration = Duration::from_secs(2);
const NAMESPACE_RETRY: Duration = Duration::from_secs(15);

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// Serve /healthz, /readyz and /metrics here, as in 127.0.0.1:8080 or :8080
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The name in this operator's owner markers; the default stands for the cluster's own id
    #[arg(long, value_name = "NAME", default_value = DEFAULT_INSTALLATION, value_parser = word)]
    installation: String,
    /// Watch only this namespace; may be repeated
    #[arg(long = "namespace", value_name = "NAME", value_parser = word)]
    namespaces: Vec<String>,
    /// Work only while holding this Lease, in the operator's own namespace
    #[arg(long, value_name = "NAME", value_parser = word)]
    lease: Option<String>,
    /// How long a replica that has stopped renewing the Lease keeps it
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = lease_duration)]
    lease_duration: Duration,
    /// This replica's name in the Lease, which no other may share [default: a random one]
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    identity: Option<String>,
    /// How to write log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Accepts only plain names, because these flags go into URLs and into a Doris table's comment.
fn word(name: &str) -> Result<String, &'static str> {
    let is_word = (1..=63).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_word.then(|| name.into()).ok_or("must be 1 to 63 letters, digits, -, _ or .")
}

fn lease_duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(3)..=Duration::from_secs(3600);
    humantime::parse_duration(text)
        .ok()
        .filter(|time| allowed.contains(time))
        .ok_or("must be from 3s to 1h")
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    start_logging(options.log_format);
    let routes = Routes::new();
    if let Some(address) = &options.listen {
        routes.clone().serve(address).await?;
    }
    let client = ClusterFlags::default().connect().await?.client;
    let shutdown = shutdown_on_signal().context("cannot listen for signals")?;
    let Some(Scope { installation, namespaces }) =
        shutdown.run_until_cancelled(wait_for_setup(&client, &options, &routes)).await
    else {
        return Ok(());
    };
    for barred in options.namespaces.iter().filter(|name| !namespaces.contains(name)) {
        tokio::spawn(restart_once_allowed(client.clone(), barred.clone(), shutdown.clone()));
    }

    let clock = Clock::new(Timestamp::now, fastrand::u64(..));
    let liveness = routes.liveness.clone();
    let config = OperatorConfig {
        client,
        network: Arc::new(Sockets),
        clock: clock.clone(),
        liveness,
        installation,
        namespaces,
    };
    let work = controller::run(config, shutdown.clone(), |gauges| {
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            "watching Engines, Tables and AlterJobs"
        );
        routes.add(gauges);
        routes.set_obstacle(None);
        METRICS.active.set(1);
    });
    let Some(name) = options.lease else {
        work.await;
        return Ok(());
    };
    // A standby reports that it is ready, or a rolling update could never replace the holder of the
    // Lease.
    routes.set_obstacle(None);
    let identity = options.identity.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
    let lease = move |client| Lease::new(client, name, identity, options.lease_duration, clock);
    while_holding(lease, &shutdown, work).await
}

fn start_logging(format: LogFormat) {
    // By default the libraries' logs are off, since they log each failed call and the operator
    // reports those itself.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "tablekeeper=info".into());
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(io::stderr);
    match format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// Who the operator is, and the namespaces that it watches.
struct Scope {
    installation: String,
    namespaces: Vec<String>,
}

/// Waits until the CRDs and permissions are in place. Meanwhile the operator is not ready, and logs
/// each new obstacle once.
async fn wait_for_setup(client: &Client, options: &Options, routes: &Routes) -> Scope {
    loop {
        match check_setup(client, options).await {
            Ok(scope) => return scope,
            Err(why) if routes.set_obstacle(Some(why.to_string())) => {
                tracing::error!("cannot start yet: {why}")
            }
            Err(_) => {}
        }
        sleep(SETUP_RETRY).await;
    }
}

/// Checks the CRDs and permissions. A listed namespace where the operator lacks permission is left
/// out, so that deleting one namespace with its RoleBinding does not stop work in the others.
async fn check_setup(client: &Client, options: &Options) -> Result<Scope, StatusMessage> {
    setup::check_crds(client).await?;
    if let Some(lease) = &options.lease {
        setup::check_lease_rights(client, lease).await?;
    }
    if options.namespaces.is_empty() {
        setup::check_rights(client, None).await?;
    }
    let mut allowed = Vec::new();
    let mut barred = Vec::new();
    for namespace in &options.namespaces {
        match setup::check_rights(client, Some(namespace)).await {
            Ok(()) if allowed.contains(namespace) => {}
            Ok(()) => allowed.push(namespace.clone()),
            Err(why) if why.reason == Reason::NotAuthorized => barred.push(why),
            Err(failure) => return Err(failure),
        }
    }
    if allowed.is_empty()
        && let Some(why) = barred.first()
    {
        return Err(why.clone());
    }
    let installation = match &*options.installation {
        DEFAULT_INSTALLATION => setup::cluster_id(client).await?,
        given => given.into(),
    };
    for why in &barred {
        tracing::error!("a namespace is not watched: {why}");
    }
    Ok(Scope { installation, namespaces: allowed })
}

/// Shuts the operator down once it has permission in `namespace`, so that its next start watches
/// that namespace too.
async fn restart_once_allowed(client: Client, namespace: String, shutdown: CancellationToken) {
    while setup::check_rights(&client, Some(&namespace)).await.is_err() {
        sleep(NAMESPACE_RETRY).await;
    }
    tracing::info!("exiting, to start again with namespace {namespace}");
    shutdown.cancel();
}

/// The first signal lets the running reconciles finish. A second one ends the process at once.
fn shutdown_on_signal() -> io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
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
