//! Lists an Engine's findings in its status, and warns of each once.

use std::collections::BTreeSet;

use super::cluster_repair::LastScan;
use crate::{
    api::{Engine, Finding, annotation},
    controller::runtime::{Draft, Key},
    engine::{Driver, Summary},
    plan::digest,
    schema::ServerId,
    status::{Reason, StatusMessage},
};

const FINDINGS_SHOWN: usize = 32;
/// The status keeps this many losses that nobody has acknowledged. Older ones give way.
const LOSSES_KEPT: usize = 8;
/// One reconcile publishes at most this many Warnings about findings. The rest follow in the next.
const WARNINGS_AT_ONCE: usize = 16;

/// What is remembered of an Engine's findings from one reconcile to the next.
#[derive(Default)]
pub struct FindingsMemory {
    /// The subjects of the findings that a Warning has told of.
    warned: BTreeSet<(String, String, Option<ServerId>)>,
    /// The losses of rows that have yet to reach the stored status. No scan shows one twice.
    unstored_losses: Vec<Finding>,
}

/// Where the findings of one reconcile come from.
pub struct Sources<'a> {
    pub driver: Option<&'a Driver>,
    pub scan: &'a LastScan,
    /// This says why the coordinator is not restarted, although a restart would clear a fault.
    pub coordinator_held: Option<&'a StatusMessage>,
}

impl FindingsMemory {
    /// Warns of a loss of rows, and keeps it as a finding until a person acknowledges it.
    pub async fn add_loss(&mut self, engine: &Draft<'_, Engine>, loss: &StatusMessage) {
        engine.announce(loss).await;
        let now = engine.clock().now();
        let forget = digest::digest(&format!("{now} {loss}"));
        let how =
            format!("to clear this finding, annotate the Engine with {}=", annotation::FORGET);
        let fault = loss.reason.because(format!("{:.850}; {how}{forget:.12}", loss.message));
        let summary =
            Summary { earlier: &[], now: Some(now), restart_advice: "", has_lost_rows: true };
        self.unstored_losses.extend(summary.of([&(Default::default(), fault)], &[]));
    }

    /// Puts the findings into the status.
    pub fn list(&mut self, engine: &mut Draft<'_, Engine>, sources: &Sources<'_>) {
        let of_tables = sources.driver.map(|driver| driver.subscriptions().findings());
        let faults = of_tables.iter().flatten().chain(&sources.scan.findings);
        let mut findings = self.losses(engine);
        let earlier = &engine.stored().findings;
        if sources.scan.has_succeeded() {
            let restart_advice = &restart_advice(engine, sources);
            let (now, has_lost_rows) = (Some(engine.clock().now()), !findings.is_empty());
            let summary = Summary { earlier, now, restart_advice, has_lost_rows };
            findings.extend(summary.of(faults, &sources.scan.outages));
        } else {
            // Nothing has shown yet that the stored findings are over.
            findings.extend(earlier.iter().filter(|finding| !finding.is_loss()).cloned());
            if findings == *earlier {
                return;
            }
        }
        let status = engine.status();
        status.finding_counts.clear();
        for finding in &findings {
            *status.finding_counts.entry(finding.kind.clone()).or_default() += 1;
        }
        findings.truncate(FINDINGS_SHOWN);
        status.findings = findings;
    }

    /// Returns the losses that nobody has acknowledged, oldest first.
    fn losses(&mut self, engine: &Draft<'_, Engine>) -> Vec<Finding> {
        let stored = engine.stored().findings.iter().filter(|finding| finding.is_loss());
        let mut losses: Vec<Finding> = stored.cloned().collect();
        self.unstored_losses.retain(|loss| !losses.contains(loss));
        losses.extend(self.unstored_losses.iter().cloned());
        if let Some(value) = engine.annotation(annotation::FORGET) {
            losses.retain(|loss| !loss.detail.ends_with(&format!("={value}")));
        }
        losses.split_off(losses.len().saturating_sub(LOSSES_KEPT))
    }

    /// Publishes one Warning for each finding of the scan, and no more while the finding lasts. A
    /// Table publishes the Warnings about its own faults.
    pub fn warn(&mut self, engine: &Draft<'_, Engine>, sources: &Sources<'_>) {
        let Sources { scan, .. } = sources;
        let restart_advice = &restart_advice(engine, sources);
        let (earlier, has_lost_rows) = (&engine.stored().findings, !self.losses(engine).is_empty());
        let summary = Summary { earlier, now: None, restart_advice, has_lost_rows };
        let findings = summary.of(&scan.findings, &scan.outages);
        let subject = |it: &Finding| (it.kind.clone(), it.table.clone(), it.server);
        let current: BTreeSet<_> = findings.iter().map(subject).collect();
        self.warned.retain(|subject| current.contains(subject));
        let news = findings.iter().filter(|finding| self.warned.insert(subject(finding)));
        for Finding { kind, table, detail, .. } in news.take(WARNINGS_AT_ONCE) {
            let mut reasons = scan.findings.iter().map(|(_, fault)| fault.reason);
            let reason = reasons.find(|it| it.to_string() == *kind).unwrap_or(Reason::ServerDown);
            let is_named = detail.contains(table);
            let message =
                if is_named { detail.clone() } else { format!("table {table}: {detail}") };
            engine.warn(&reason.because(message));
        }
    }
}

/// Says who restarts the coordinator, for the faults that only its restart clears.
fn restart_advice(engine: &Engine, sources: &Sources<'_>) -> String {
    let own = engine.spec.restarts.as_ref().and_then(|restarts| restarts.coordinator.as_deref());
    let set = own.unwrap_or("coordinator-server");
    let leader = match sources.driver {
        Some(Driver::Fluss(fluss)) => fluss.client.servers.advertised_coordinator(),
        _ => None,
    };
    // Of several coordinators, only the leader's restart helps. Fluss's chart advertises pod names.
    let ordinal = leader.and_then(|node| {
        node.host.split('.').next()?.strip_prefix(set)?.strip_prefix('-')?.parse::<u16>().ok()
    });
    let by_hand = format!(
        "while all servers are up, restart the coordinator, as by kubectl delete pod {set}-{} --namespace {}",
        ordinal.unwrap_or(0),
        Key::of(&engine.metadata).namespace
    );
    match (own, sources.coordinator_held) {
        (None, _) => by_hand,
        (Some(_), Some(why)) if why.reason != Reason::Restarting => format!(
            "Tablekeeper holds back its restart of the coordinator ({why}); if that cannot wait, then {by_hand}"
        ),
        (Some(_), _) => "Tablekeeper is restarting the coordinator".into(),
    }
}
