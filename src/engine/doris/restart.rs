//! Judges whether any one backend can be restarted without an error for a client.
//!
//! The checks go from the cheap to the costly, and stop at the first that fails.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use tokio::time::Instant;

use super::client::{
    backends,
    backends::Backend,
    catalog::{Database, Listing, TableRow},
    health::UnhealthyTablets,
    jobs, partitions,
    pool::Session,
    transactions,
};
use crate::{
    engine::policy::{ALLOW_DOWNTIME, RepairPolicy},
    schema::{SchemaState, TableId},
    status::{Reason, StatusMessage, text},
};

/// A load needs a majority of each tablet's replicas, so two leave none to spare.
const REPLICAS_WITH_A_SPARE: i64 = 3;
/// No list shows that a table's replication has changed, so it is read again after this long.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(90);
/// One scan may spend this long on reading tables one by one. The next goes on with the rest.
const TIME_FOR_TABLES: Duration = Duration::from_secs(2);

/// What is remembered of one cluster from scan to scan.
#[derive(Default)]
pub struct RestartCheck {
    replication: HashMap<TableId, Replication>,
    /// The transactions that had committed, and were not visible, at the last scan.
    committed: BTreeSet<i64>,
}

struct Replication {
    /// The table's row in its database's list at the time, which counts its partitions.
    row: TableRow,
    read_at: Instant,
    fewest: Option<i64>,
}

impl RestartCheck {
    /// The error says why a restart is not proven safe.
    pub async fn run(
        &mut self,
        session: &mut Session<'_>,
        listing: &Listing,
        policy: &RepairPolicy,
    ) -> Result<(), StatusMessage> {
        let databases = listing.databases.iter().filter(|it| it.stored().next().is_some());
        let databases = Vec::from_iter(databases);
        let is_cloud = session.release().is_cloud;
        require_backends(&backends::all(session).await?, is_cloud)?;
        for database in &databases {
            require_no_job(session, database).await?;
        }
        // In cloud mode the rows are in shared storage, and a backend has no replicas.
        if !is_cloud {
            for database in &databases {
                require_healthy_tablets(session, database).await?;
            }
            self.require_published(session, &databases).await?;
            self.require_spare_replicas(session, &databases, policy).await?;
        }
        Ok(())
    }

    /// Every load is committed for a moment, so only one that two scans find so counts.
    async fn require_published(
        &mut self,
        session: &mut Session<'_>,
        databases: &[&Database],
    ) -> Result<(), StatusMessage> {
        let mut committed = BTreeSet::new();
        for database in databases {
            let open = transactions::open(session, database.id).await?;
            committed.extend(open.iter().filter(|it| it.has_committed).map(|it| it.id));
        }
        let before = std::mem::replace(&mut self.committed, committed);
        let lasting = Vec::from_iter(self.committed.intersection(&before));
        if lasting.is_empty() {
            return Ok(());
        }
        Err(Reason::LoadsUnpublished.because(format!(
            "the replicas have yet to publish {}, so a restart could leave too few with those rows",
            text::named("committed transaction", lasting)
        )))
    }

    async fn require_spare_replicas(
        &mut self,
        session: &mut Session<'_>,
        databases: &[&Database],
        policy: &RepairPolicy,
    ) -> Result<(), StatusMessage> {
        let tables =
            databases.iter().flat_map(|it| it.stored().map(|(name, row)| (it.path(name), row)));
        let mut tables = Vec::from_iter(tables.filter(|(path, _)| !policy.allows_downtime(path)));
        let rows: HashMap<TableId, &TableRow> =
            tables.iter().map(|(_, row)| (row.id, *row)).collect();
        self.replication.retain(|id, known| rows.get(id) == Some(&&known.row));
        tables.sort_by_key(|(_, row)| self.replication.get(&row.id).map(|known| known.read_at));

        let began = Instant::now();
        let mut exposed = BTreeSet::new();
        for (path, row) in tables {
            let age = self.replication.get(&row.id).map(|known| known.read_at.elapsed());
            if age.is_none_or(|age| age >= READ_AGAIN_AFTER) && began.elapsed() < TIME_FOR_TABLES {
                let fewest = partitions::fewest_replicas(session, &path).await?;
                let read = Replication { row: row.clone(), read_at: Instant::now(), fewest };
                self.replication.insert(row.id, read);
            }
            let unread = || Reason::NotProven.because("not every table's replicas are counted yet");
            let known = self.replication.get(&row.id).ok_or_else(unread)?;
            if known.fewest.is_some_and(|count| count < REPLICAS_WITH_A_SPARE) {
                exposed.insert(path);
            }
        }
        if exposed.is_empty() {
            return Ok(());
        }
        Err(Reason::NoSpareReplica.because(format!(
            "a partition has fewer than {REPLICAS_WITH_A_SPARE} replicas in {}, so a restart blocks \
             its loads; use more replicas, or {ALLOW_DOWNTIME}",
            text::named("table", exposed)
        )))
    }
}

fn require_backends(backends: &[Backend], is_cloud: bool) -> Result<(), StatusMessage> {
    let those = |is_faulty: &dyn Fn(&Backend) -> bool| {
        let faulty = Vec::from_iter(backends.iter().filter(|backend| is_faulty(backend)));
        (!faulty.is_empty()).then(|| text::named("backend", faulty))
    };
    if let Some(down) = those(&|it| !it.is_alive) {
        Err(Reason::NotRecovered.because(format!("it waits for {down} to be up")))
    } else if let Some(silent) = those(&|it| !it.has_reported && !is_cloud) {
        Err(Reason::NotRecovered.because(format!(
            "it waits for {silent} to report every tablet; the column Status of SHOW BACKENDS says \
             when each last did"
        )))
    } else if let Some(leaving) = those(&|it| it.is_decommissioned) {
        Err(Reason::Decommissioning.because(format!("Doris is moving the replicas off {leaving}")))
    } else {
        Ok(())
    }
}

/// A backend that restarts loses its tasks, and the job may then be cancelled.
async fn require_no_job(
    session: &mut Session<'_>,
    database: &Database,
) -> Result<(), StatusMessage> {
    let busy = database.stored().find(|(_, row)| row.state != Some(SchemaState::Normal));
    let (name, what) = match busy {
        Some((name, _)) => (Some(name.clone()), "is not in state NORMAL"),
        None => (jobs::building_index(session, &database.name).await?, "is building an index"),
    };
    name.map_or(Ok(()), |name| {
        let path = database.path(&name);
        Err(Reason::JobRunning
            .because(format!("table {path} {what}, and a restart could fail a job on it")))
    })
}

async fn require_healthy_tablets(
    session: &mut Session<'_>,
    database: &Database,
) -> Result<(), StatusMessage> {
    let unhealthy = UnhealthyTablets::read(session, database.id).await?;
    unhealthy.first().map_or(Ok(()), |tablet| {
        Err(Reason::TabletsUnhealthy.because(format!(
            "database {} has tablets that need repair; SHOW TABLET DIAGNOSIS {tablet} says why",
            database.name.escape_debug()
        )))
    })
}
