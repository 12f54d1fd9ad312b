//! The periodic scan of a Doris cluster. While all is healthy, it takes two statements for each
//! database, and reads a few definitions again.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::client::{
    catalog,
    catalog::{Listed, Listing, TableRow},
    describe,
    health::{TabletHealth, Tablets, Unchecked, UnhealthyTablets},
    pool::{Pool, Session},
};
use crate::{
    engine::{
        error::{EngineError, Result},
        scanner::{Extent, Scan, Subscriptions},
    },
    schema::TablePath,
};

/// No list shows that a definition has changed, so each scan reads this many of them again.
const DEFINITIONS_PER_SCAN: usize = 64;
/// A scan also reads every definition that has not been read for this long, however many there are.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(90);
/// A definition that has not been read for this long is forgotten, since no scan covers its table.
const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

pub struct DorisScan {
    pub pool: Arc<Pool>,
    pub definitions: Arc<Definitions>,
}

pub struct DorisSnapshot {
    pub began: Instant,
    pub listing: Result<Listing>,
    pub is_by_admin: bool,
}

/// The hash of each table's definition, and when that was read.
#[derive(Default)]
pub struct Definitions(Mutex<HashMap<TablePath, (Instant, u64)>>);

/// One table's row in its database's list, and the state of its tablets.
#[derive(Clone)]
pub struct Probed {
    pub listed: Listed,
    pub tablets: Tablets,
}

#[async_trait]
impl Scan for DorisScan {
    type Snapshot = DorisSnapshot;

    async fn scan(
        &mut self,
        subscriptions: &Subscriptions,
        extent: Extent,
    ) -> Option<DorisSnapshot> {
        let began = Instant::now();
        let agenda = subscriptions.agenda(&[], extent == Extent::Pending);
        let paths = &agenda.unlisted;
        let probed = probe(&self.pool, paths).await;
        if probed.iter().any(Result::is_ok) {
            self.definitions.refresh(&self.pool, paths).await;
        }
        subscriptions.publish(&agenda, |index| {
            let Probed { listed: (_, entry), tablets } =
                probed.get(index)?.as_ref().ok()?.as_ref()?;
            let definition = self.definitions.get(paths.get(index)?);
            Some(TabletHealth::new(tablets.clone(), entry, definition).fingerprint())
        });
        if extent != Extent::Cluster {
            return None;
        }
        let mut session = self.pool.session().await;
        let is_by_admin = session.as_ref().is_ok_and(Session::is_admin);
        let listing = match &mut session {
            Ok(session) => catalog::list(session).await,
            Err(error) => Err(error.clone()),
        };
        Some(DorisSnapshot { began, listing, is_by_admin })
    }
}

/// Returns one result for each path, which is `None` for a table that Doris does not list.
pub async fn probe(pool: &Pool, paths: &[TablePath]) -> Vec<Result<Option<Probed>>> {
    if paths.is_empty() {
        return Vec::new();
    }
    let all = async {
        let mut session = pool.session().await?;
        let mut results: Vec<Result<Option<Probed>>> = Vec::new();
        let mut by_database = BTreeMap::<i64, Vec<usize>>::new();
        for (index, listed) in catalog::find_all(&mut session, paths).await?.into_iter().enumerate()
        {
            if let Ok(Some((database, TableRow { state: Some(_), .. }))) = &listed {
                by_database.entry(*database).or_default().push(index);
            }
            let assume_healthy = |listed| Probed { listed, tablets: Tablets::default() };
            results.push(listed.map(|listed| listed.map(assume_healthy)));
        }
        for (database, indexes) in by_database {
            let database_paths =
                Vec::from_iter(indexes.iter().filter_map(|index| paths.get(*index)));
            let counts = count_tablets(&mut session, database, &database_paths).await;
            let counts = counts.unwrap_or_else(|error| vec![Err(error); indexes.len()]);
            for (index, count) in indexes.into_iter().zip(counts) {
                match (results.get_mut(index), count) {
                    (Some(Ok(Some(probed))), Ok(tablets)) => probed.tablets = tablets,
                    (Some(result), Err(error)) => *result = Err(error),
                    _ => {}
                }
            }
        }
        Ok(results)
    };
    all.await.unwrap_or_else(|error: EngineError| vec![Err(error); paths.len()])
}

/// Returns one result for each path. Only the tables that own an unhealthy tablet are asked.
async fn count_tablets(
    session: &mut Session<'_>,
    database: i64,
    paths: &[&TablePath],
) -> Result<Vec<Result<Tablets>>> {
    if let unchecked @ Some(_) = Unchecked::of(session) {
        return Ok(vec![Ok(Tablets { unchecked, ..Tablets::default() }); paths.len()]);
    }
    let unhealthy = UnhealthyTablets::read(session, database).await?;
    let owners = unhealthy.owners(session, paths.len()).await?;
    let mut counts = Vec::new();
    for path in paths {
        let is_healthy = owners.as_ref().is_some_and(|owners| !owners.contains(&path.table));
        counts.push(if is_healthy {
            Ok(Tablets::default())
        } else {
            unhealthy.of_table(session, path).await
        });
    }
    Ok(counts)
}

impl Definitions {
    fn get(&self, path: &TablePath) -> Option<u64> {
        self.0.lock().get(path).map(|(_, hash)| *hash)
    }

    /// Records the revision of a table that has just been read, or 0 if the read failed.
    pub fn record(&self, path: &TablePath, revision: u64) {
        self.0.lock().insert(path.clone(), (Instant::now(), revision));
    }

    async fn refresh(&self, pool: &Pool, paths: &[TablePath]) {
        let Ok(mut session) = pool.session().await else { return };
        for path in self.stalest(paths) {
            if session.reconnect_if_broken().await.is_err() {
                return;
            }
            // A failed read counts as a change too. It wakes the Table, whose reconcile says what
            // is wrong.
            self.record(path, describe::revision(&mut session, path).await.unwrap_or_default());
        }
    }

    /// Chooses the definitions to read again, beginning with those that were read longest ago.
    fn stalest<'a>(&self, paths: &'a [TablePath]) -> Vec<&'a TablePath> {
        let mut known = self.0.lock();
        known.retain(|_, (read, _)| read.elapsed() < FORGET_AFTER);
        let mut by_age =
            Vec::from_iter(paths.iter().map(|path| (known.get(path).map(|(read, _)| *read), path)));
        by_age.sort_by_key(|(read, _)| *read);
        let last_overdue = by_age
            .iter()
            .rposition(|(read, _)| read.is_some_and(|at| at.elapsed() > READ_AGAIN_AFTER));
        by_age.truncate(DEFINITIONS_PER_SCAN.max(last_overdue.map_or(0, |last| last + 1)));
        by_age.into_iter().map(|(_, path)| path).collect()
    }
}
