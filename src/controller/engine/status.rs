//! Writes an Engine's status if it has changed.

use super::findings::{FindingsMemory, Sources};
use crate::{
    api::{ConditionType, Engine, Server, annotation},
    controller::runtime::{Draft, KubeError},
    engine::{Cluster, Safety},
    status::{Outcome, text},
};

/// What the stages of a reconcile have learned, apart from its outcome.
pub struct EngineView<'a> {
    pub cluster: Option<&'a Cluster>,
    pub sources: Sources<'a>,
    pub safety: &'a Safety,
    /// Whether every stage has run. The Engine may have a fault of its own all the same.
    pub has_run_stages: bool,
}

pub async fn report(
    engine: &mut Draft<'_, Engine>,
    outcome: &Outcome,
    view: &EngineView<'_>,
    findings: &mut FindingsMemory,
) -> Result<(), KubeError> {
    let is_news = !engine.stored().conditions.says(outcome);
    findings.list(engine, &view.sources);
    let now = engine.clock().now();
    let generation = engine.metadata.generation.unwrap_or_default();
    let repair = engine.spec.repair;
    // An Engine that cannot be scanned has answered the check with that fact.
    let checked = if view.has_run_stages {
        view.sources.scan.checked()
    } else {
        annotation::check(&engine.metadata)
    };
    let status = engine.status();
    status.observed_generation = generation;
    status.checked = checked.or(status.checked.take());
    let (is_safe, why) = view.safety.condition();
    status.conditions.set(ConditionType::SafeToRestart, is_safe, &why, now);
    status.conditions.set_outcome(outcome, generation, now);
    status.repair = Some(repair);
    status.version = view.cluster.map(|cluster| cluster.version.clone()).or(status.version.take());
    status.server_count =
        view.cluster.filter(|it| !it.hides_servers).map(|cluster| cluster.servers.len());
    let servers = view.cluster.iter().flat_map(|cluster| &cluster.servers);
    status.servers = servers
        .map(|(id, address)| Server {
            id: *id,
            address: text::one_line(address),
            safe_to_restart: view.safety.allows_server(*id),
        })
        .collect();
    engine.save().await?;

    if is_news {
        engine.announce_outcome(outcome);
    }
    findings.warn(engine, &view.sources);
    Ok(())
}
