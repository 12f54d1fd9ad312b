//! Turns the faults of a cluster into findings, with one finding for each cause.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::findings::Outage;
use crate::{
    api::Finding,
    schema::TablePath,
    status::{Reason, StatusMessage, text},
};

const KEEP_THE_LAST_COPY: &str = "do not start it yet: it may have the last copy of the rows that are \
     lost, and would cut its logs to match the leader's; copy its data directory first";

/// What a list of findings needs beside the faults themselves.
pub struct Summary<'a> {
    /// The findings that were reported before. One that is still there keeps its time.
    pub earlier: &'a [Finding],
    /// The time for a new finding, or `None` if the caller has not watched for long enough to tell.
    pub now: Option<Timestamp>,
    /// What is added to a fault that only a restart of the coordinator clears.
    pub restart_advice: &'a str,
    /// Whether a loss of rows is among the findings. A server that is down may then have the last copy.
    pub has_lost_rows: bool,
}

impl Summary<'_> {
    /// Returns the findings, with causes before what they may explain.
    pub fn of<'a>(
        &self,
        faults: impl IntoIterator<Item = &'a (TablePath, StatusMessage)>,
        outages: &[Outage],
    ) -> Vec<Finding> {
        let mut by_cause = BTreeMap::<&StatusMessage, BTreeSet<&TablePath>>::new();
        for (path, fault) in faults {
            by_cause.entry(fault).or_default().extend(Some(path).filter(|path| path.is_known()));
        }
        let restart_advice = if by_cause.keys().any(|fault| fault.reason == Reason::HalfCreated) {
            "remove the half-created table, and only then restart the coordinator"
        } else {
            self.restart_advice
        };
        let summary = Self { restart_advice, ..*self };
        let of_tables = by_cause.into_iter().map(|(fault, paths)| summary.of_fault(fault, &paths));
        let mut findings: Vec<Finding> =
            outages.iter().map(|outage| self.of_outage(outage)).chain(of_tables).collect();
        findings.sort_by(|a, b| (rank(a), a).cmp(&(rank(b), b)));
        findings
    }

    fn of_fault(&self, fault: &StatusMessage, paths: &BTreeSet<&TablePath>) -> Finding {
        let (table, mut detail) = match paths.first() {
            Some(only) if paths.len() == 1 => (only.to_string(), fault.message.clone()),
            Some(_) => (String::new(), format!("{}: {fault}", text::named("table", paths))),
            None => (String::new(), fault.message.clone()),
        };
        if needs_new_coordinator(fault.reason) {
            detail += &format!("; {}", self.restart_advice);
        }
        let mut finding = Finding {
            kind: fault.reason.to_string(),
            table: text::one_line(&table),
            detail: text::one_line(&detail),
            server: None,
            since: None,
        };
        finding.since = self.earlier_time(&finding).or(self.now.map(whole_second));
        finding
    }

    fn of_outage(&self, Outage { server, name, since, tables, advice }: &Outage) -> Finding {
        let mut finding = Finding {
            kind: Reason::ServerDown.to_string(),
            table: String::new(),
            detail: String::new(),
            server: Some(*server),
            since: None,
        };
        finding.since = self.earlier_time(&finding).or(since.or(self.now).map(whole_second));
        let state = match finding.since {
            Some(since) => format!("has been down since at least {}", text::time(since)),
            None => "is down".into(),
        };
        let tables = text::count(*tables, "table");
        let advice = if self.has_lost_rows { KEEP_THE_LAST_COPY } else { advice };
        finding.detail =
            text::one_line(&format!("{name} {state}, which affects {tables}; {advice}"));
        finding
    }

    fn earlier_time(&self, finding: &Finding) -> Option<Timestamp> {
        let same = self.earlier.iter().filter(|earlier| earlier.subject() == finding.subject());
        same.filter_map(|earlier| earlier.since).min()
    }
}

/// Whether only a restart of Fluss's coordinator clears a fault of this kind.
fn needs_new_coordinator(kind: Reason) -> bool {
    matches!(kind, Reason::DeletionUnfinished | Reason::NeverActivated | Reason::ElectionsStopped)
}

/// A status shows only the first findings, so those that ask for an approval or explain others come
/// first.
fn rank(finding: &Finding) -> usize {
    use Reason::{ElectionsStopped, HalfCreated, Implausible, ServerDown};
    let first = [Implausible, ServerDown, HalfCreated, ElectionsStopped];
    first.iter().position(|kind| kind.to_string() == finding.kind).unwrap_or(first.len())
}

fn whole_second(at: Timestamp) -> Timestamp {
    Timestamp::from_second(at.as_second()).unwrap_or(at)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::ServerId;

    const SUMMARY: Summary<'_> =
        Summary { earlier: &[], now: None, restart_advice: "restart it", has_lost_rows: false };

    fn fault(table: &str, reason: Reason, message: &str) -> (TablePath, StatusMessage) {
        (TablePath { database: "shop".into(), table: table.into() }, reason.because(message))
    }

    fn outage() -> Outage {
        let (name, advice) = ("server 2".into(), "start it".into());
        Outage { server: ServerId(2), name, since: None, tables: 11, advice }
    }

    #[test]
    fn one_message_about_many_tables_is_one_finding() {
        let faults = [
            fault("b", Reason::NeverActivated, "it was missed"),
            fault("a", Reason::NeverActivated, "it was missed"),
            fault("c", Reason::IsrShort, "server 1 lags"),
        ];
        let findings = SUMMARY.of(&faults, &[outage()]);
        let shown: Vec<_> = findings.iter().map(|it| (&*it.table, &*it.detail)).collect();
        assert_eq!(
            shown,
            [
                ("", "server 2 is down, which affects 11 tables; start it"),
                ("shop.c", "server 1 lags"),
                ("", "tables shop.a and shop.b: it was missed; restart it"),
            ]
        );
    }

    #[test]
    fn after_a_loss_of_rows_nobody_is_told_to_start_a_server() {
        let findings = Summary { has_lost_rows: true, ..SUMMARY }.of([], &[outage()]);
        assert!(findings[0].detail.contains("11 tables; do not start it yet"), "{findings:?}");
    }

    #[test]
    fn a_finding_keeps_the_time_at_which_it_was_first_reported() {
        let at = |time: &str| Some(time.parse().unwrap());
        let first = Summary { now: at("2026-03-01T09:30:00.5Z"), ..SUMMARY }.of([], &[outage()]);
        assert!(first[0].detail.contains("since at least 2026-03-01 09:30:00 UTC"), "{first:?}");
        let later = Summary { earlier: &first, now: at("2026-03-02T00:00:00Z"), ..SUMMARY };
        assert_eq!(later.of([], &[outage()]), first);
    }
}
