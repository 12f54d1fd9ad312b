//! `tablekeeper drain` and `tablekeeper rebalance` ask the operator to move replicas, and follow it.

use std::time::Duration;

use anyhow::bail;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::{
    check,
    cluster::{Cluster, ClusterFlags, split_kind},
    exit::Exit,
    progress,
    progress::Progress,
    screen,
    screen::{PLAIN, Text},
};
use crate::{
    api::{ConditionType, Engine, annotation},
    controller::runtime::Key,
    schema::ServerId,
    status::{Reason, text},
};

/// With these reasons, nothing moves until a person acts.
const REFUSALS: [Reason; 8] = [
    Reason::TooFewServers,
    Reason::CannotMove,
    Reason::AwaitingApproval,
    Reason::RepairDisabled,
    Reason::Suspended,
    Reason::NoZooKeeper,
    Reason::NotAuthorized,
    Reason::Cancelled,
];

#[derive(Args)]
pub struct DrainOptions {
    #[command(flatten)]
    common: Options,
    /// The ids of the tablet servers
    #[arg(value_name = "SERVER", required = true, value_delimiter = ',')]
    servers: Vec<u32>,
}

#[derive(Args)]
pub struct Options {
    /// The Engine of a Fluss cluster
    #[arg(value_name = "ENGINE")]
    engine: String,
    /// Take the request back; the bucket that is being moved then keeps an extra replica
    #[arg(long)]
    cancel: bool,
    /// Only ask, and do not wait
    #[arg(long)]
    no_wait: bool,
    /// When to stop waiting; the operator goes on
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn drain(DrainOptions { common, servers }: DrainOptions) -> anyhow::Result<Exit> {
    let (cluster, engine) = common.open().await?;
    let servers = Vec::from_iter(servers.into_iter().map(|id| ServerId(id.into())));
    let named = text::named("server", &servers);
    let listed = &engine.spec.drain_servers;
    if !common.cancel {
        require_known(&engine, &servers)?;
    } else if let Some(unlisted) = servers.iter().find(|server| !listed.contains(server)) {
        bail!("server {unlisted} is not being drained");
    }
    let edit = |engine: &Engine| {
        let mut list = engine.spec.drain_servers.clone();
        list.retain(|server| !servers.contains(server));
        list.extend(servers.iter().filter(|_| !common.cancel));
        list.sort();
        list.dedup();
        json!({"drainServers": (!list.is_empty()).then_some(list)})
    };
    let engine = cluster.edit_spec(&Key::of(&engine.metadata), edit).await?;
    if common.cancel {
        return say(format!(
            "Took {named} out of spec.drainServers. The operator stops the drain and removes its tag, as soon as the Engine allows repairs."
        ));
    } else if common.no_wait {
        return say(format!(
            "Added {named} to spec.drainServers. The condition Drained shows the progress."
        ));
    }
    common.follow(&cluster, &engine, ConditionType::Drained).await
}

pub async fn rebalance(options: Options) -> anyhow::Result<Exit> {
    let (cluster, engine) = options.open().await?;
    if options.cancel && engine.annotation(annotation::REBALANCE).is_none() {
        bail!("no rebalance has been asked for");
    }
    let created = engine.metadata.creation_timestamp.as_ref().map(|time| time.0);
    // The operator ignores a time from before the Engine's creation, which a slow clock could give.
    let now = Some(Timestamp::now()).max(created).map(|time| time.to_string());
    let standing = engine.annotation(annotation::REBALANCE).filter(|value| {
        let status = engine.status.as_ref();
        status.and_then(|it| it.rebalance.as_ref()?.request.as_deref()) == Some(value)
    });
    let value = if options.cancel { None } else { standing.map(String::from).or(now) };
    let annotations = json!({"annotations": {annotation::REBALANCE: value}});
    let engine = cluster.patch(&engine.metadata, "metadata", annotations).await?;
    if options.cancel {
        return say(
            "Took the request back. The operator cancels its rebalance, if one is running.".into(),
        );
    } else if options.no_wait {
        return say("Asked for a rebalance. The condition Rebalanced shows the progress.".into());
    }
    options.follow(&cluster, &engine, ConditionType::Rebalanced).await
}

impl Options {
    async fn open(&self) -> anyhow::Result<(Cluster, Engine)> {
        let ("Engine", name) = split_kind(&self.engine, "Engine")? else { bail!("name an Engine") };
        let cluster = self.cluster.connect().await?;
        let engine: Engine = cluster.get(&cluster.key(name)?).await?;
        if engine.spec.fluss.is_none() {
            bail!(
                "Doris spreads its replicas by itself; to empty a backend, run ALTER SYSTEM DECOMMISSION BACKEND"
            );
        }
        Ok((cluster, engine))
    }

    /// Follows a condition, once the status shows a scan that began after the request.
    async fn follow(
        &self,
        cluster: &Cluster,
        engine: &Engine,
        kind: ConditionType,
    ) -> anyhow::Result<Exit> {
        check::ask::<Engine>(cluster, &engine.metadata).await?;
        let key = Key::of(&engine.metadata);
        let read = async || Ok(cluster.find(&key).await?.map(|engine| progress_of(engine, kind)));
        let exit = progress::follow("Engine", &key, self.timeout, read).await?;
        let is_standing = cluster.get::<Engine>(&key).await?.status.is_some_and(|status| {
            status
                .conditions
                .get(kind)
                .is_some_and(|it| it.status != "True" && it.reason != Reason::Cancelled.to_string())
        });
        if is_standing {
            screen::aside(
                PLAIN,
                "The request stands, and goes ahead once it can. To take it back, run this again with --cancel.",
            );
        }
        Ok(exit)
    }
}

/// Fails for an id that is probably mistyped. A later server with that id would be kept empty.
fn require_known(engine: &Engine, servers: &[ServerId]) -> anyhow::Result<()> {
    let Some(status) = engine.status.as_ref().filter(|it| !it.servers.is_empty()) else {
        return Ok(());
    };
    let is_known = |id: &ServerId| {
        status.servers.iter().any(|server| server.id == *id)
            || status.findings.iter().any(|finding| finding.server == Some(*id))
            || engine.spec.drain_servers.contains(id)
    };
    match servers.iter().find(|id| !is_known(id)) {
        Some(unknown) => {
            let known = text::named("server", status.servers.iter().map(|server| server.id));
            bail!("the cluster has no server {unknown}; it has {known}")
        }
        None => Ok(()),
    }
}

fn progress_of(engine: Engine, kind: ConditionType) -> Progress {
    let status = engine.status.unwrap_or_default();
    if !check::is_answered(&engine.metadata, status.checked.as_ref()) {
        return Progress::unanswered();
    }
    let Some(condition) = status.conditions.get(kind) else {
        return Progress {
            end: Some(false),
            count: None,
            message: "the request has been taken back".into(),
        };
    };
    let is_refused = REFUSALS.iter().any(|reason| reason.to_string() == condition.reason);
    Progress {
        end: if condition.status == "True" { Some(true) } else { is_refused.then_some(false) },
        count: status
            .rebalance
            .map(|it| (it.moved, it.planned))
            .filter(|(_, planned)| *planned > 0),
        message: condition.message.clone(),
    }
}

fn say(line: String) -> anyhow::Result<Exit> {
    Text::default().line(PLAIN, line).print().map(|()| Exit::Fine)
}
