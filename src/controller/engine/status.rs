//! Writes an Engine's status if it has changed, and warns of each finding once.

use std::collections::HashSet;

use super::cluster_repair::LastScan;
use crate::{
    api::{ConditionType, Engine, Finding, Server},
    controller::runtime::{Draft, Key, KubeError},
    engine::{Cluster, Driver, fluss::restart::safety::RestartSafety},
    schema::TablePath,
    status::{Outcome, Reason, StatusMessage, text},
};

const FINDINGS_SHOWN: usize = 32;
/// One reconcile publishes at most this many Warnings about findings. The rest follow in the next.
const WARNINGS_AT_ONCE: usize = 16;

/// What the stages of a reconcile have learned, apart from its outcome.
pub struct EngineView<'a> {
    pub driver: Option<&'a Driver>,
    pub cluster: Option<&'a Cluster>,
    pub scan: &'a LastScan,
    /// This says why the coordinator is not restarted, although a restart would clear a fault.
    pub coordinator_held: Option<&'a StatusMessage>,
    pub secret_failure: Option<&'a StatusMessage>,
}

/// The faults that a Warning has already been published for.
#[derive(Default)]
pub struct Warned {
    findings: HashSet<(TablePath, Reason)>,
    of_secret: bool,
}

pub async fn report(
    engine: &mut Draft<'_, Engine>,
    outcome: &Outcome,
    view: &EngineView<'_>,
    warned: &mut Warned,
) -> Result<(), KubeError> {
    let is_news = !engine.stored().conditions.says(outcome);
    list_findings(engine, view);
    set_safe_to_restart(engine, outcome, view.scan);
    let now = engine.clock().now();
    let generation = engine.metadata.generation.unwrap_or_default();
    let repair = engine.spec.repair;
    let status = engine.status();
    status.observed_generation = generation;
    status.conditions.set_outcome(outcome, generation, now);
    status.repair = Some(repair);
    status.version = view.cluster.map(|cluster| cluster.version.clone()).or(status.version.take());
    status.server_count = view.cluster.map(|cluster| cluster.servers.len());
    let servers = view.cluster.iter().flat_map(|cluster| &cluster.servers);
    status.servers =
        servers.map(|(id, address)| Server { id: *id, address: text::one_line(address) }).collect();
    engine.save().await?;

    if is_news {
        engine.announce_outcome(outcome);
    }
    if let Some(why) = view.secret_failure
        && !warned.of_secret
    {
        engine.warn(&Reason::CredentialsUnavailable.because(secret_warning(why)));
    }
    warned.of_secret = view.secret_failure.is_some();
    warn_of_findings(engine, view, &mut warned.findings);
    Ok(())
}

pub fn secret_warning(why: &StatusMessage) -> String {
    format!("{why}, so the login that was read earlier is used, until the operator restarts")
}

fn set_safe_to_restart(engine: &mut Draft<'_, Engine>, outcome: &Outcome, scan: &LastScan) {
    let is_ready = matches!(outcome, Outcome::Ready(_));
    if engine.spec.fluss.is_some() {
        let safety = if is_ready {
            scan.safety(engine)
        } else {
            RestartSafety::unknown(outcome.message().clone())
        };
        let (holds, message) = safety.condition();
        let now = engine.clock().now();
        engine.status().conditions.set(ConditionType::SafeToRestart, holds, &message, now);
    }
    if is_ready && let Some(checked) = scan.checked() {
        engine.status().checked = Some(checked);
    }
}

fn list_findings(engine: &mut Draft<'_, Engine>, view: &EngineView<'_>) {
    let of_tables = view.driver.map(|driver| driver.subscriptions().findings()).unwrap_or_default();
    let all = of_tables.iter().chain(&view.scan.findings);
    let mut findings: Vec<Finding> =
        all.map(|(path, why)| finding(engine, view, path, why)).collect();
    // A finding that asks for an approval sorts first, so that it is not cut off with the end of
    // the list.
    let first = Reason::Implausible.to_string();
    findings.sort_by(|a, b| (a.kind != first, a).cmp(&(b.kind != first, b)));
    findings.dedup();
    let status = engine.status();
    status.finding_counts.clear();
    for finding in &findings {
        *status.finding_counts.entry(finding.kind.clone()).or_default() += 1;
    }
    findings.truncate(FINDINGS_SHOWN);
    status.findings = findings;
}

fn finding(
    engine: &Engine,
    view: &EngineView<'_>,
    path: &TablePath,
    why: &StatusMessage,
) -> Finding {
    let restarts_coordinator =
        engine.spec.restarts.as_ref().is_some_and(|it| it.coordinator.is_some());
    Finding::new(path, why, || match view.coordinator_held {
        _ if !restarts_coordinator => format!(
            "while all servers are up, restart the coordinator, as by kubectl delete pod \
             coordinator-server-0 --namespace {}",
            Key::of(&engine.metadata).namespace
        ),
        Some(why) => format!("it takes a restart of the coordinator, and {why}"),
        None => "it takes a restart of the coordinator".into(),
    })
}

/// Publishes one Warning for each finding of the scan, and no more while the finding lasts. A Table
/// publishes the Warnings about its own faults.
fn warn_of_findings(
    engine: &Draft<'_, Engine>,
    view: &EngineView<'_>,
    warned: &mut HashSet<(TablePath, Reason)>,
) {
    let findings = &view.scan.findings;
    let current: HashSet<_> = findings.iter().map(|(path, why)| (path, why.reason)).collect();
    warned.retain(|(path, reason)| current.contains(&(path, *reason)));
    let news = findings.iter().filter(|(path, why)| warned.insert((path.clone(), why.reason)));
    for (path, why) in news.take(WARNINGS_AT_ONCE) {
        let Finding { table, detail, .. } = finding(engine, view, path, why);
        let message =
            if detail.contains(&table) { detail } else { format!("table {table}: {detail}") };
        engine.warn(&why.reason.because(message));
    }
}
