//! Takes in the observer's sweeps of the whole cluster, and has the patrol act on them.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use kube::Resource;
use tokio::time::{Instant, timeout};

use super::Pass;
use crate::{
    api::{ConditionType, Grant, MAX_CHECK_LENGTH, Table, annotation},
    controller::{kubernetes::Key, links::Link},
    decide::{brake::Approval, ownership, safety::Safety},
    model::{AssignmentId, Cluster, Deletion, Note, Overview, Reason},
    repair::{
        Rules,
        patrol::{Orders, Report},
    },
};

/// The first sweep is waited for, so that a restart of the operator writes nothing.
const FIRST_SWEEP_WITHIN: Duration = Duration::from_secs(5);
/// Beyond `checkInterval`, for a sweep that meets a server that does not answer.
const SLOWEST_SWEEP: Duration = Duration::from_secs(10);

impl Pass<'_> {
    /// Gives the sweep, if there was a new one.
    pub(super) async fn patrol(
        &mut self,
        link: &Link,
        cluster: &Cluster,
        rules: &Rules,
    ) -> Result<Option<Overview>, Note> {
        let Some(overview) = self.take_overview(link).await else { return Ok(None) };
        let approval = self.engine.annotation(annotation::APPROVE).map(String::from);
        let how = format!("annotate the Engine with {}=", annotation::APPROVE);
        let (orders, unnoticed) =
            self.orders(rules, Approval { given: approval.as_deref(), how: &how });
        let report = self.memo.patrol.round(&link.observer, cluster, &overview, &orders).await;
        self.memo.report = report.unwrap_or_else(|why| {
            let findings = std::mem::take(&mut self.memo.report.findings);
            Report::blind(findings, why)
        });
        self.memo.report.leftovers.extend(unnoticed.into_iter().map(|id| (id, Default::default())));
        if let Some(table) = self.table_with_a_loss() {
            self.memo.report.safety.unknown.get_or_insert(Reason::NotProven.because(format!(
                "Table {table} has lost data, and if ZooKeeper lost it, a restart would delete it"
            )));
        }
        self.memo.swept = Some(overview.began);
        for note in std::mem::take(&mut self.memo.report.repairs) {
            self.announce(&note).await;
        }
        for orphan in std::mem::take(&mut self.memo.report.orphans) {
            // A reset takes no precondition, so an operator with a stale Engine must lose here.
            self.write().await?;
            let path = orphan.path.clone();
            match orphan.reset(&*link.observer.driver).await {
                Ok(note) => self.announce(&note).await,
                Err(why) => self.memo.report.findings.push((path, why)),
            }
        }
        Ok(Some(overview))
    }

    /// A tablet server that starts deletes the logs of tables that ZooKeeper does not know.
    fn table_with_a_loss(&self) -> Option<Key> {
        let mut keys = Vec::new();
        self.context.for_tables_of(&self.key, |table, brief| {
            keys.extend(brief.has_loss.then(|| table.key()))
        });
        keys.into_iter().min()
    }

    async fn take_overview(&mut self, link: &Link) -> Option<Overview> {
        let asked = self.engine.annotation(annotation::CHECK);
        if let Some(token) = asked.filter(|_| asked != self.memo.asked.as_ref().map(|it| &*it.0)) {
            self.memo.asked = Some((token.into(), Instant::now()));
            link.observer.sweep_soon();
        }
        let (engines, key) = (self.context.engines.clone(), self.key.clone());
        if link.observer.subscribe(move || engines.wake(&key)) {
            return timeout(FIRST_SWEEP_WITHIN, link.observer.next_overview()).await.ok();
        }
        link.observer.take_overview()
    }

    /// Also gives the tables that the coordinator never noticed, and their Tables may not redo.
    fn orders<'a>(&self, rules: &Rules, approval: Approval<'a>) -> (Orders<'a>, Vec<AssignmentId>) {
        let mut kept = HashMap::with_capacity(self.memo.report.tables);
        let (mut owed, mut unnoticed) = (BTreeMap::new(), Vec::new());
        let mut owe = |ledger: &[Deletion]| {
            for Deletion { target, .. } in ledger {
                owed.extend(target.assignments().map(|id| (id, target.to_string())));
            }
        };
        owe(&self.status.deletions);
        self.context.for_tables_of(&self.key, |table, brief| {
            let is_granted =
                self.engine.grant_to(table.meta(), &brief.path.database) > Grant::Nothing;
            if brief.is_at_rest {
                if is_granted {
                    kept.entry(brief.path.clone()).or_insert_with(|| rules.ban.clone());
                }
                return;
            }
            let Ok(table) = &table.decode() else { return };
            let status = table.status.as_ref();
            owe(status.map_or(&[], |status| &status.ledger));
            if is_stalled_by(table, Reason::NeverActivated) {
                unnoticed
                    .extend(status.and_then(|status| status.table_id).map(AssignmentId::Table));
            }
            if is_granted && !is_barred(table) {
                let own = table.suspension();
                for path in [table.path(), ownership::whereabouts(table)] {
                    let ban: &mut Option<Note> =
                        kept.entry(path.into()).or_insert(rules.ban.clone());
                    *ban = own.clone().or(ban.take());
                }
            }
        });
        let rules = Rules { ban: self.engine.spec.cluster_repair_ban(), ..rules.clone() };
        (Orders { rules, kept, owed, exempt: Default::default(), approval }, unnoticed)
    }

    /// What the last sweep proved, unless that is too long ago.
    pub(super) fn safety(&self) -> Safety {
        let good_for = self.timing.check_interval + SLOWEST_SWEEP;
        if self.memo.swept.is_some_and(|began| began.elapsed() <= good_for) {
            return self.memo.report.safety.clone();
        }
        Safety::unknown(Reason::NotProven.because("no recent sweep of the cluster has finished"))
    }

    /// The value of the annotation that asks for a check, once a later sweep has been taken in.
    pub(super) fn checked(&self) -> Option<String> {
        let asked = self.memo.asked.as_ref().filter(|(_, at)| self.memo.swept >= Some(*at));
        asked.map(|(token, _)| token.chars().take(MAX_CHECK_LENGTH).collect())
    }
}

fn is_stalled_by(table: &Table, reason: Reason) -> bool {
    let stalled = table.status.as_ref().and_then(|it| it.conditions.get(ConditionType::Stalled));
    stalled.is_some_and(|it| it.status == "True" && it.reason == reason.to_string())
}

/// Such a Table heals nothing, so its table is as good as undeclared.
fn is_barred(table: &Table) -> bool {
    !table.spec.suspend
        && [Reason::Conflict, Reason::TableReplaced]
            .iter()
            .any(|reason| is_stalled_by(table, *reason))
}
