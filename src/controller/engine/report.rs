//! Report: an Engine's status, written only when it has changed.

use std::collections::{BTreeMap, HashSet};

use super::Pass;
use crate::{
    api::{ConditionType, Engine, Finding, Server, Verdict},
    controller::{events, kubernetes, links::Link},
    decide::safety::Safety,
    model::{Cluster, Note, Reason, TablePath, text},
};

const FINDINGS_SHOWN: usize = 32;
/// In one pass. The rest have their turn in the next.
const WARNINGS_AT_ONCE: usize = 16;

impl Pass<'_> {
    pub(super) async fn report(
        &mut self,
        verdict: &Verdict,
        link: Option<&Link>,
        cluster: Option<&Cluster>,
    ) -> Result<(), Note> {
        self.list_findings(link);
        self.state_safety(verdict);
        let (status, meta) = (&mut self.status, &self.engine.metadata);
        let is_news = !status.conditions.says(verdict);
        status.observed_generation = meta.generation.unwrap_or_default();
        status.conditions.conclude(verdict, status.observed_generation, self.context.ambient.now());
        status.repair = Some(self.engine.spec.repair);
        status.version = cluster.map(|cluster| cluster.version.clone()).or(status.version.take());
        status.server_count = cluster.map(|cluster| cluster.servers.len());
        let servers = cluster.iter().flat_map(|cluster| &cluster.servers);
        status.servers = servers
            .map(|(id, address)| Server { id: *id, address: text::one_line(address) })
            .collect();
        if self.engine.status.as_ref() != Some(status) {
            self.write().await?;
        }
        if is_news {
            events::verdict::<Engine>(self.context, &self.engine.metadata, verdict).await;
        }
        self.warn().await;
        Ok(())
    }

    /// Fails if anyone has touched the Engine since it was read.
    pub(super) async fn write(&mut self) -> Result<(), Note> {
        let (client, meta) = (&self.context.client, &mut self.engine.metadata);
        kubernetes::write_status::<Engine>(client, meta, &self.status).await?;
        self.engine.status = Some(self.status.clone());
        Ok(())
    }

    fn state_safety(&mut self, verdict: &Verdict) {
        let (safety, checked) = match verdict {
            Verdict::Ready(_) => (self.safety(), self.checked()),
            _ => (Safety::unknown(verdict.note().clone()), None),
        };
        if self.engine.spec.fluss.is_some() {
            let ((holds, note), now) = (safety.condition(), self.context.ambient.now());
            self.status.conditions.set(ConditionType::SafeToRestart, holds, &note, now);
        }
        self.status.checked = checked.or(self.status.checked.take());
    }

    fn list_findings(&mut self, link: Option<&Link>) {
        let of_tables = link.map(|link| link.observer.findings()).unwrap_or_default();
        let all = of_tables.iter().chain(&self.memo.report.findings);
        let mut findings: Vec<Finding> = all.map(|(path, note)| self.finding(path, note)).collect();
        // What asks for an approval must not be cut off.
        let first = Reason::Implausible.to_string();
        findings.sort_by(|a, b| (a.kind != first, a).cmp(&(b.kind != first, b)));
        findings.dedup();
        let mut counts = BTreeMap::<String, usize>::new();
        for finding in &findings {
            *counts.entry(finding.kind.clone()).or_default() += 1;
        }
        findings.truncate(FINDINGS_SHOWN);
        (self.status.findings, self.status.finding_counts) = (findings, counts);
    }

    fn finding(&self, path: &TablePath, note: &Note) -> Finding {
        Finding::new(path, note, || self.remedy())
    }

    fn remedy(&self) -> String {
        let restarts = self.engine.spec.restarts.as_ref();
        match (restarts.and_then(|it| it.coordinator.as_ref()), &self.memo.coordinator_held) {
            (Some(_), Some(why)) => format!("it takes a restart of the coordinator, and {why}"),
            (Some(_), None) => "it takes a restart of the coordinator".into(),
            (None, _) => format!(
                "while all servers are up, restart the coordinator, as by kubectl delete pod \
                 coordinator-server-0 --namespace {}",
                self.key.namespace
            ),
        }
    }

    /// Warns of each of the patrol's findings once while it lasts. Tables warn of their own.
    async fn warn(&mut self) {
        let findings = &self.memo.report.findings;
        let mut warned = std::mem::take(&mut self.memo.warned);
        let current: HashSet<_> = findings.iter().map(|(path, note)| (path, note.reason)).collect();
        warned.retain(|(path, reason)| current.contains(&(path, *reason)));
        let news =
            findings.iter().filter(|(path, note)| warned.insert((path.clone(), note.reason)));
        for (path, note) in news.take(WARNINGS_AT_ONCE).collect::<Vec<_>>() {
            let Finding { table, detail, .. } = self.finding(path, note);
            let is_named = detail.contains(&table);
            let message = if is_named { detail } else { format!("table {table}: {detail}") };
            let (meta, note) = (&self.engine.metadata, note.reason.because(message));
            events::publish::<Engine>(self.context, meta, &note, true).await;
        }
        self.memo.warned = warned;
    }
}
