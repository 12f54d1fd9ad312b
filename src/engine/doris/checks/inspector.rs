//! Runs every watch over every database, and makes one report of what they find.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    damage, damage::Damage, jobless_states, jobless_states::JoblessStates, missing_partitions,
    missing_partitions::MissingPartitions, round::Round, temporary_partitions,
    temporary_partitions::TemporaryPartitions, waiting_jobs, waiting_jobs::WaitingJobs,
};
use crate::{
    engine::{
        doris::{
            client::{
                backends,
                catalog::{Database, Listing},
                partitions,
                partitions::Totals,
                pool::Pool,
            },
            stuck_state,
            stuck_state::{Resets, StuckTable},
        },
        error::Result,
        findings::{ClusterReport, RepairScope},
        mass_repair::MassRepairGuard,
    },
    schema::TablePath,
};

/// A round may spend this long on reading tables one by one, or longer if its caller can wait.
const TIME_FOR_TABLES: Duration = Duration::from_secs(2);

/// What is remembered of one cluster from scan to scan.
#[derive(Default)]
pub struct Inspector {
    /// The watches of each database, by its id.
    databases: BTreeMap<i64, Watches>,
    last_full_round: Option<Instant>,
    /// Whether the last read of the databases' totals was refused.
    lacks_totals: bool,
    mass_repair: MassRepairGuard,
}

#[derive(Default)]
struct Watches {
    damage: Damage,
    missing_partitions: MissingPartitions,
    temporary_partitions: TemporaryPartitions,
    waiting_jobs: WaitingJobs,
    jobless_states: JoblessStates,
    /// A check that has failed is made again after the next scan, so that its finding stays for
    /// as long as it is true.
    has_failed: bool,
}

impl Inspector {
    /// Returns a report of the whole cluster, and the stuck tables that may be reset.
    pub async fn inspect(
        &mut self,
        pool: &Pool,
        resets: &Resets,
        listing: &Listing,
        scope: &RepairScope<'_>,
        patience: Duration,
    ) -> Result<(ClusterReport, Vec<StuckTable>)> {
        let (report, stuck) =
            stuck_state::find_unowned(pool, resets, listing, scope, &mut self.mass_repair).await;
        let began = Instant::now();
        let is_full =
            self.last_full_round.is_none_or(|at| at.elapsed() >= scope.policy.timing.repair_after);
        let mut session = pool.session().await?;
        let mut round = Round {
            dead_backends: backends::dead(&mut session).await?,
            session,
            resets,
            scope,
            is_full,
            deadline: began + patience.max(TIME_FOR_TABLES),
            effects: BTreeMap::new(),
            report,
            stuck,
            has_failed: false,
        };

        let mut totals = None;
        if is_full || self.lacks_totals {
            let read = partitions::totals(&mut round.session).await;
            totals = round.tolerate(temporary_partitions::WHAT, &TablePath::default(), read)?;
            self.lacks_totals = totals.is_none();
        }
        let databases = listing.databases.iter().filter(|it| it.stored().next().is_some());
        let ids: BTreeSet<i64> = databases.clone().map(|it| it.id).collect();
        self.databases.retain(|id, _| ids.contains(id));
        for database in databases {
            let watches = self.databases.entry(database.id).or_default();
            let totals = totals.as_ref().and_then(|all| all.get(&database.id));
            round.is_full = is_full || watches.has_failed;
            round.has_failed = false;
            watches.run(&mut round, database, totals).await?;
            watches.has_failed = round.has_failed;
        }
        if is_full {
            self.last_full_round = Some(began);
        }
        round.report.outages = damage::outages(&round);
        Ok((round.report, round.stuck))
    }
}

impl Watches {
    async fn run(
        &mut self,
        round: &mut Round<'_>,
        database: &Database,
        totals: Option<&Totals>,
    ) -> Result<()> {
        let anywhere = &TablePath::default();
        let checked = self.damage.check(round, database).await;
        round.tolerate(damage::WHAT, anywhere, checked)?;
        let checked = self.waiting_jobs.check(round, database).await;
        round.tolerate(waiting_jobs::WHAT, anywhere, checked)?;
        let checked = self.jobless_states.check(round, database).await;
        round.tolerate(jobless_states::WHAT, anywhere, checked)?;
        let checked = self.missing_partitions.check(round, database).await;
        round.tolerate(missing_partitions::WHAT, anywhere, checked)?;
        let checked = self.temporary_partitions.check(round, database, totals).await;
        round.tolerate(temporary_partitions::WHAT, anywhere, checked)?;
        Ok(())
    }
}
