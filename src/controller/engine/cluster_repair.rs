//! Takes in each scan of the whole cluster, and has the faults mended that no Table looks after.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use kube::Resource;
use tokio::time::Instant;

use crate::{
    api::{ConditionType, Engine, Grant, MAX_CHECK_LENGTH, Table, annotation},
    controller::{
        context::Context,
        runtime::{Draft, Key, KubeError},
    },
    engine::{
        Approval, Cluster, Driver, EngineFacts, RepairPolicy, RepairScope,
        fluss::{ClusterSnapshot, RestartFacts, restart::safety::RestartSafety},
    },
    schema::{AssignmentId, Deletion, ServerId, TablePath},
    status::{Reason, StatusMessage},
};

/// The first scan is waited for, so that a restart of the operator writes nothing.
const FIRST_SCAN_WITHIN: Duration = Duration::from_secs(5);
/// The time beyond `checkInterval` for a scan that meets a server that does not answer.
const SLOWEST_SCAN: Duration = Duration::from_secs(10);

/// What the last scan has shown.
#[derive(Default)]
pub struct LastScan {
    pub findings: Vec<(TablePath, StatusMessage)>,
    /// What only a restart of the coordinator clears, with the servers that must be up for it.
    pub leftovers: BTreeMap<AssignmentId, BTreeSet<ServerId>>,
    safety: RestartSafety,
    began: Option<Instant>,
    /// The last value of the annotation that asks for a check, and when it was first seen.
    asked: Option<(String, Instant)>,
}

impl LastScan {
    /// What the last scan has proven about restarts, unless that is too long ago.
    pub fn safety(&self, engine: &Engine) -> RestartSafety {
        let good_for = engine.spec.timing().unwrap_or_default().check_interval + SLOWEST_SCAN;
        if self.began.is_some_and(|began| began.elapsed() <= good_for) {
            return self.safety.clone();
        }
        RestartSafety::unknown(
            Reason::NotProven.because("no recent scan of the cluster has finished"),
        )
    }

    pub fn revoke_safety(&mut self, why: StatusMessage) {
        self.safety = RestartSafety::unknown(why);
    }

    /// The value of the annotation that asks for a check, once a later scan has been taken in.
    pub fn checked(&self) -> Option<String> {
        let (token, _) = self.asked.as_ref().filter(|(_, at)| self.began >= Some(*at))?;
        Some(token.chars().take(MAX_CHECK_LENGTH).collect())
    }
}

/// Returns the snapshot of a Fluss cluster, if a new scan has ended.
pub async fn repair(
    context: &Context,
    engine: &mut Draft<'_, Engine>,
    driver: &Driver,
    cluster: &Cluster,
    policy: &RepairPolicy,
    last: &mut LastScan,
) -> Result<Option<ClusterSnapshot>, KubeError> {
    if let Some(token) = engine.annotation(annotation::CHECK)
        && last.asked.as_ref().is_none_or(|(known, _)| known != token)
    {
        last.asked = Some((token.into(), Instant::now()));
        driver.scan_soon();
    }
    let is_first = driver.listen_to_scans(context.engine_queue.waker(&engine.key()));
    let patience = if is_first { FIRST_SCAN_WITHIN } else { Duration::ZERO };
    let how = format!("annotate the Engine with {}=", annotation::APPROVE);
    let approval = Approval { given: policy.approval.as_deref(), how: &how };
    let Some(scan) =
        driver.repair_cluster(cluster, patience, || scope(context, engine, policy, approval)).await
    else {
        return Ok(None);
    };

    last.began = Some(scan.began);
    last.leftovers.clear();
    let (report, facts) = match scan.result {
        Ok(result) => result,
        // A failed scan shows neither that a fault is gone nor that a restart is safe.
        Err(error) => {
            last.revoke_safety(error.into());
            return Ok(None);
        }
    };
    last.findings = report.findings;
    for repair in &report.repairs {
        engine.announce(repair).await;
    }
    match facts {
        EngineFacts::Fluss(RestartFacts { safety, leftovers, snapshot }) => {
            last.safety = safety;
            last.leftovers = leftovers;
            add_what_tables_know(context, &engine.key(), last);
            Ok(Some(snapshot))
        }
        EngineFacts::Doris(doris, stuck) => {
            for table in stuck {
                // A reset takes no precondition, so an operator with a stale Engine must lose here.
                engine.write_status().await?;
                match table.reset(&doris.pool).await {
                    Ok(message) => engine.announce(&message).await,
                    Err(error) => last.findings.push((table.path, error.into())),
                }
            }
            Ok(None)
        }
    }
}

fn add_what_tables_know(context: &Context, engine: &Key, last: &mut LastScan) {
    context.for_tables_of(engine, |table, summary| {
        // A tablet server that starts deletes the logs of tables that ZooKeeper does not know.
        if summary.has_loss {
            last.safety.unknown.get_or_insert(Reason::NotProven.because(format!(
                "Table {} has lost data, and if ZooKeeper lost it, a restart would delete it",
                table.key()
            )));
        }
        // The coordinator never noticed such a table, and its Table may not create it again.
        if !summary.is_at_rest
            && let Ok(table) = table.decode()
            && is_stalled_by(&table, Reason::NeverActivated)
            && let Some(id) = table.status.and_then(|status| status.table_id)
        {
            last.leftovers.insert(AssignmentId::Table(id), BTreeSet::new());
        }
    });
}

fn scope<'a>(
    context: &Context,
    engine: &Engine,
    policy: &RepairPolicy,
    approval: Approval<'a>,
) -> RepairScope<'a> {
    let mut managed = HashMap::new();
    let mut in_ledgers = BTreeMap::new();
    let mut add_ledger = |ledger: &[Deletion]| {
        for Deletion { target, .. } in ledger {
            in_ledgers.extend(target.assignments().map(|id| (id, target.to_string())));
        }
    };
    add_ledger(engine.status.as_ref().map_or(&[], |status| &status.deletions));
    context.for_tables_of(&Key::of(&engine.metadata), |table, summary| {
        let is_granted = engine.grant_to(table.meta(), &summary.path.database) > Grant::Nothing;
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
    let policy = policy.with_disabled_reason(engine.spec.cluster_repair_disabled_reason());
    RepairScope { policy, managed, in_ledgers, exempt: BTreeSet::new(), approval }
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
