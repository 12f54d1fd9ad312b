//! Finds and mends the faults that no Table looks after, from one sweep of a whole cluster.
//!
//! It keeps nothing that must outlive it. After a restart, the next sweep finds the same faults.

mod graves;
mod leaders;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use futures::future::join_all;

use self::{graves::Graves, leaders::Leaders};
use super::{
    Observer, Rules,
    orphan::{self, Finding, Orphan},
};
use crate::{
    decide::{
        brake::{Approval, Brake, Extent},
        safety::Safety,
    },
    driver::Replicas,
    model::{
        AssignmentId, BucketId, Cluster, Inventory, Note, Overview, Reason, ServerId, TablePath,
        TableState,
    },
};

/// Tables and partitions in one round, for each kind of fault.
const REPAIRS_PER_ROUND: usize = 16;

#[derive(Default)]
pub struct Patrol {
    graves: Graves,
    leaders: Leaders,
    orphan_brake: Brake,
}

/// What the Tables already look after, and what may be done about the rest.
pub struct Orders<'a> {
    /// For a table that has no Table.
    pub rules: Rules,
    /// The tables that have one, each with its own ban. Their leaders and states are left alone.
    pub kept: HashMap<Arc<TablePath>, Option<Note>>,
    /// The deletions that some ledger holds, each with its name.
    pub owed: BTreeMap<AssignmentId, String>,
    /// What may be mended whatever `rules` bans.
    pub exempt: BTreeSet<AssignmentId>,
    pub approval: Approval<'a>,
}

/// What would be sent if it were not banned.
pub struct Remedy {
    pub id: AssignmentId,
    pub path: TablePath,
    pub what: String,
}

impl Orders<'_> {
    fn ban(&self, id: AssignmentId) -> Option<Note> {
        self.rules.ban.clone().filter(|_| !self.exempt.contains(&id))
    }

    fn rules_with(&self, ban: Option<Note>) -> Rules {
        Rules { ban, ..self.rules.clone() }
    }
}

#[derive(Default)]
pub struct Report {
    /// Faults that are not being mended. The path is empty if it is unknown, or there are many.
    pub findings: Vec<(TablePath, Note)>,
    /// What was mended, for Events.
    pub repairs: Vec<Note>,
    pub remedies: Vec<Remedy>,
    /// Whether something is amiss that is not a finding yet, or is still being mended.
    pub is_in_doubt: bool,
    /// How many there are.
    pub tables: usize,
    /// For the caller to claim and reset.
    pub orphans: Vec<Orphan>,
    pub safety: Safety,
    /// What only a restart of the coordinator clears, with the servers that must be up for it.
    pub leftovers: BTreeMap<AssignmentId, BTreeSet<ServerId>>,
    /// The tables whose short ISRs nothing but a server's restart will refill.
    awaiting_restart: HashSet<TablePath>,
}

impl Report {
    /// For a sweep that failed, which shows neither that a fault is gone nor that a restart is safe.
    pub fn blind(findings: Vec<(TablePath, Note)>, why: Note) -> Self {
        Self { findings, safety: Safety::unknown(why), ..Self::default() }
    }
}

/// What every part of one round is given.
struct Round<'a> {
    observer: &'a Observer,
    replicas: &'a dyn Replicas,
    cluster: &'a Cluster,
    overview: &'a Overview,
    inventory: &'a Inventory,
    orders: &'a Orders<'a>,
}

impl Patrol {
    pub async fn round(
        &mut self,
        observer: &Observer,
        cluster: &Cluster,
        overview: &Overview,
        orders: &Orders<'_>,
    ) -> Result<Report, Note> {
        let inventory = overview.inventory.as_ref().map_err(Note::clone)?;
        let mut report = Report {
            tables: inventory.tables.len(),
            awaiting_restart: observer.awaiting_restart(),
            ..Report::default()
        };
        self.find_orphans(observer, inventory, orders, &mut report).await;
        if let Some(replicas) = observer.driver.replicas() {
            let round = Round { observer, replicas, cluster, overview, inventory, orders };
            self.graves.tend(&round, &mut report).await;
            self.leaders.tend(&round, &mut report).await;
            round.judge_safety(&mut report).await;
        }
        Ok(report)
    }

    async fn find_orphans(
        &mut self,
        observer: &Observer,
        Inventory { tables, waiting, .. }: &Inventory,
        orders: &Orders<'_>,
        report: &mut Report,
    ) {
        let mut orphans = Vec::new();
        for (path, id) in waiting.iter().filter(|(path, _)| !orders.kept.contains_key(path)) {
            let (table, id) = ((*id, TableState::WaitingStable), AssignmentId::Table(*id));
            match orphan::examine(
                &*observer.driver,
                path,
                table,
                &orders.rules_with(orders.ban(id)),
            )
            .await
            {
                Ok(Finding::Nothing | Finding::Owned(_)) => {}
                Ok(Finding::Orphan(orphan)) => orphans.push(orphan),
                Ok(Finding::Banned(note)) => {
                    let what =
                        observer.driver.jobs().and_then(|jobs| jobs.reset_statement(path).ok());
                    report.remedies.extend(what.map(|what| Remedy {
                        id,
                        path: path.clone(),
                        what,
                    }));
                    report.findings.push((path.clone(), note));
                }
                Err(note) => report.findings.push((path.clone(), note)),
            }
        }
        let extent = Extent {
            affected: orphans.iter().map(|orphan| (AssignmentId::Table(orphan.id), 1)).collect(),
            total: tables.len(),
            fault: "tables wait for no job",
        };
        match self.orphan_brake.check(&extent, orders.approval) {
            Some(stop) => {
                report.findings.extend(orphans.into_iter().map(|it| (it.path, it.evidence)));
                report.findings.push((TablePath::default(), stop));
            }
            None => report.orphans = orphans.into_iter().take(REPAIRS_PER_ROUND).collect(),
        }
    }
}

impl Round<'_> {
    async fn judge_safety(&self, Report { safety, awaiting_restart, .. }: &mut Report) {
        safety.deletions.extend(self.orders.owed.values().cloned());
        let last_resend = *self.observer.last_resend.lock();
        safety.has_resent =
            last_resend.is_some_and(|at| at.elapsed() < self.orders.rules.timing.repair_after);
        for (path, sighting) in self.overview.tables() {
            match sighting {
                Ok(sighting) => safety.add(path, sighting, awaiting_restart.contains(path)),
                Err(why) => {
                    let why = Reason::NotProven.because(format!("cannot see table {path}: {why}"));
                    safety.unknown.get_or_insert(why);
                }
            }
        }
        // A server logs an error for each replica that it lacks, so it is asked last.
        let worth_asking =
            self.cluster.servers.keys().filter(|id| safety.allows_server(**id).is_ok());
        if worth_asking.count() > 0 {
            let in_sync = &in_sync(self.overview);
            let ask = |&server: &ServerId| async move {
                let buckets = in_sync.get(&server).map_or(&[][..], Vec::as_slice);
                (self.replicas.has_recovered(server, buckets).await != Ok(true)).then_some(server)
            };
            let absent = join_all(self.cluster.servers.keys().map(ask)).await;
            safety.absent.extend(absent.into_iter().flatten());
        }
    }
}

/// For each server, the buckets whose records count it as in sync.
pub fn in_sync(overview: &Overview) -> BTreeMap<ServerId, Vec<BucketId>> {
    let mut by_server = BTreeMap::<ServerId, Vec<BucketId>>::new();
    for bucket in overview.seen().flat_map(|(_, sighting)| &sighting.buckets) {
        for server in bucket.record.iter().flat_map(|record| &record.isr) {
            by_server.entry(*server).or_default().push(bucket.id);
        }
    }
    by_server
}
