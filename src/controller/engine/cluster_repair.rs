//! Takes the result of each scan of the whole cluster, and repairs the faults that no Table's
//! reconcile handles.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    api::{Engine, Grant, Table, annotation},
    controller::{
        context::Context,
        runtime::{Draft, Key, KubeError},
    },
    engine::{
        Approval, Cluster, Driver, EngineFacts, Outage, RepairPolicy, RepairScope, Safety,
        doris::Inspection,
        fluss::{ClusterSnapshot, MoveFacts, ScanFacts},
    },
    schema::{AssignmentId, Deletion, ServerId, TablePath},
    status::{Reason, StatusMessage, text},
};

/// A reconcile waits this long for the first scan. Otherwise each restart of the operator would
/// write a status without findings, and then write the old one back.
const FIRST_SCAN_WITHIN: Duration = Duration::from_secs(5);
/// A scan stays valid for this long beyond `checkInterval`, because the next one is slow if a
/// server does not answer.
const SLOWEST_SCAN: Duration = Duration::from_secs(10);
/// A scan that is this late counts as failed.
const OVERDUE_SCAN: Duration = Duration::from_secs(120);

/// What the last scan has shown.
#[derive(Default)]
pub struct LastScan {
    pub findings: Vec<(TablePath, StatusMessage)>,
    pub outages: Vec<Outage>,
    /// The losses of rows that have yet to be taken into the findings.
    pub losses: Vec<StatusMessage>,
    /// These are the tables and partitions whose faults only a restart of the coordinator clears,
    /// each with the servers that must be up for that restart.
    pub leftovers: BTreeMap<AssignmentId, BTreeSet<ServerId>>,
    pub moves: MoveFacts,
    /// How many tables the cluster had. A map that has to grow hashes all their names again.
    tables: usize,
    safety: Option<Safety>,
    began: Option<Instant>,
    /// This says why the last scan failed. The findings are then those of an earlier scan.
    failure: Option<StatusMessage>,
    has_succeeded: bool,
    /// This holds the last value of the check annotation, and when the operator first saw it.
    asked: Option<(String, Instant)>,
}

impl LastScan {
    /// Returns what the last scan has proven about restarts. An old scan proves nothing.
    pub fn safety(&self, engine: &Engine) -> Safety {
        let good_for = engine.spec.timing().unwrap_or_default().check_interval + SLOWEST_SCAN;
        match &self.safety {
            Some(safety) if self.began.is_some_and(|began| began.elapsed() <= good_for) => {
                safety.clone()
            }
            _ => Safety::Unknown(
                Reason::NotProven.because("no recent scan of the cluster has finished"),
            ),
        }
    }

    pub fn began_after(&self, moment: Instant) -> bool {
        self.began >= Some(moment)
    }

    /// Whether any scan has succeeded since the connection was opened.
    pub fn has_succeeded(&self) -> bool {
        self.has_succeeded
    }

    /// Says why the cluster is not being scanned, if that is so.
    pub fn failure(&self, engine: &Engine) -> Option<StatusMessage> {
        let longest = engine.spec.timing().unwrap_or_default().check_interval + OVERDUE_SCAN;
        let why = match &self.failure {
            Some(why) => why.message.clone(),
            None if self.began?.elapsed() <= longest => return None,
            None => format!("none has ended in {}", text::duration(longest)),
        };
        Some(Reason::ScanFailed.because(format!(
            "the scan of the cluster fails, so faults go unnoticed and the findings may be old: {why}"
        )))
    }

    pub fn revoke_safety(&mut self, why: StatusMessage) {
        self.safety = Some(Safety::Unknown(why));
    }

    /// Returns the value of the check annotation, once a scan that began after it was seen has
    /// ended.
    pub fn checked(&self) -> Option<String> {
        let (token, _) = self.asked.as_ref().filter(|(_, at)| self.began_after(*at))?;
        Some(token.clone())
    }
}

/// Repairs what the newest scan has found, and stores the results in `last`. Returns the scan's
/// snapshot if the cluster is Fluss and a new scan has succeeded.
pub async fn repair(
    context: &Context,
    engine: &mut Draft<'_, Engine>,
    driver: &Driver,
    cluster: &Cluster,
    policy: &RepairPolicy,
    last: &mut LastScan,
) -> Result<Option<ClusterSnapshot>, KubeError> {
    if let Some(token) = annotation::check(&engine.metadata)
        && last.asked.as_ref().is_none_or(|(known, _)| *known != token)
    {
        last.asked = Some((token, Instant::now()));
        driver.scan_soon();
    }
    let is_first = driver.listen_to_scans(context.engine_queue.waker(&engine.key()));
    let longest_wait = if is_first { FIRST_SCAN_WITHIN } else { Duration::ZERO };
    let how = format!("annotate the Engine with {}=", annotation::APPROVE);
    let approval = Approval { given: policy.approval.as_deref(), how: &how };
    let scope = || scope(context, engine, policy, approval, last.tables);
    let Some(scan) = driver.repair_cluster(cluster, longest_wait, scope).await else {
        return Ok(None);
    };

    last.began = Some(scan.began);
    last.leftovers.clear();
    let (report, facts) = match scan.result {
        Ok(result) => result,
        // A failed scan shows neither that a fault is gone nor that a restart is safe.
        Err(error) => {
            last.failure = Some(error.clone().into());
            last.revoke_safety(error.into());
            return Ok(None);
        }
    };
    last.failure = None;
    last.has_succeeded = true;
    last.tables = report.tables;
    last.findings = report.findings;
    last.outages = report.outages;
    last.losses.extend(report.losses);
    driver.subscriptions().stall(report.stalled.into_iter().collect());
    for repair in &report.repairs {
        engine.announce(repair).await;
    }
    match facts {
        EngineFacts::Fluss(facts) => {
            let mut facts = *facts;
            add_what_tables_know(context, &engine.key(), &mut facts);
            let ScanFacts { safety, leftovers, moves, snapshot } = facts;
            last.safety = Some(Safety::Fluss(safety.into()));
            last.leftovers = leftovers;
            last.moves = moves;
            Ok(Some(snapshot))
        }
        EngineFacts::Doris(doris, Inspection { stuck, safety }) => {
            last.safety = Some(Safety::Doris(safety));
            for table in stuck {
                // A reset takes no precondition. The status is written first, so that an operator
                // with a stale Engine gets a conflict and sends nothing.
                engine.write_status().await?;
                match doris.reset(&table).await {
                    Ok(message) => engine.announce(&message).await,
                    Err(error) => last.findings.push((table.path, error.into())),
                }
            }
            Ok(None)
        }
    }
}

/// Adds the facts about restarts that only the Tables' statuses hold.
fn add_what_tables_know(context: &Context, engine: &Key, facts: &mut ScanFacts) {
    context.for_tables_of(engine, |table, summary| {
        // A tablet server that starts deletes the logs of tables that ZooKeeper does not know.
        if summary.has_loss {
            facts.safety.unknown.get_or_insert(Reason::NotProven.because(format!(
                "Table {} has lost data, and if ZooKeeper lost it, a restart would delete it; do as that Table says first",
                table.key()
            )));
        }
        // The coordinator never noticed this table, and its Table may not create it again, so only
        // a restart of the coordinator helps.
        if !summary.is_at_rest
            && let Ok(table) = table.decode()
            && is_stalled_by(&table, Reason::NeverActivated)
            && let Some(id) = table.status.and_then(|status| status.table_id)
        {
            facts.leftovers.insert(AssignmentId::Table(id), BTreeSet::new());
        }
    });
}

/// Collects what the cluster repair needs to know of the Tables: which tables they manage, and
/// which deletions are already in a ledger.
fn scope<'a>(
    context: &Context,
    engine: &Engine,
    policy: &RepairPolicy,
    approval: Approval<'a>,
    expected_tables: usize,
) -> RepairScope<'a> {
    let mut managed = HashMap::with_capacity(expected_tables);
    let mut untouchable = HashSet::new();
    let mut in_ledgers = BTreeMap::new();
    let mut add_ledger = |ledger: &[Deletion]| {
        for Deletion { target, .. } in ledger {
            in_ledgers.extend(target.assignments().map(|id| (id, target.to_string())));
        }
    };
    add_ledger(engine.status.as_ref().map_or(&[], |status| &status.deletions));
    context.for_tables_of(&Key::of(&engine.metadata), |table, summary| {
        let is_granted =
            engine.grant_to(table.namespace(), &summary.path.database) > Grant::Nothing;
        if is_granted && (summary.only_observes || summary.has_loss) {
            untouchable.insert(summary.path.clone());
        }
        if summary.is_at_rest {
            if is_granted {
                managed
                    .entry(summary.path.clone())
                    .or_insert_with(|| policy.disabled_reason.clone());
            }
            return;
        }
        let Ok(table) = &table.decode() else { return };
        add_ledger(table.status.as_ref().map_or(&[], |status| &status.ledger));
        if is_granted && !is_barred(table) {
            for path in [table.path(), table.current_path()] {
                let reason: &mut Option<StatusMessage> =
                    managed.entry(path.into()).or_insert(policy.disabled_reason.clone());
                *reason = table.suspension().or(reason.take());
            }
        }
    });
    let rebalance = engine.status.as_ref().and_then(|status| status.rebalance.as_ref());
    let moving_since = rebalance.filter(|_| policy.disabled_reason.is_none()).map(|it| it.since);
    let policy = policy.with_disabled_reason(engine.spec.cluster_repair_disabled_reason());
    RepairScope {
        policy,
        managed,
        untouchable,
        in_ledgers,
        exempt: BTreeSet::new(),
        approval,
        moving_since,
    }
}

fn is_stalled_by(table: &Table, reason: Reason) -> bool {
    table.stall().is_some_and(|stall| stall.reason == reason.to_string())
}

/// Whether the Table is stalled because the table is not its own. Such a Table repairs nothing, so
/// the table is treated as if it had no Table.
fn is_barred(table: &Table) -> bool {
    !table.spec.suspend
        && [Reason::Conflict, Reason::TableReplaced]
            .iter()
            .any(|reason| is_stalled_by(table, *reason))
}
