//! Reads the health of a database's tablets. While all are healthy, that takes one statement.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    backends,
    backends::Backend,
    catalog::TableRow,
    pool::{Session, refused},
};
use crate::{
    api::BucketCount,
    engine::{doris::dialect::quote, error::Result, health::Health, scanner::Fingerprint},
    net::Row,
    schema::{Definition, TablePath},
    status::{Outcome, Reason, text},
};

/// The state of one table's tablets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tablets {
    pub unhealthy: usize,
    /// How many of the unhealthy tablets lack a healthy majority, and so take no writes.
    pub without_majority: usize,
    /// The ids of the first few unhealthy tablets, beginning with those that lack a majority.
    pub first: Vec<i64>,
    /// The backends that are down, and have a replica of an unhealthy tablet.
    pub dead_backends: Vec<Backend>,
    pub unchecked: Option<Unchecked>,
}

/// Why a table's tablets are not looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unchecked {
    WithoutAdmin,
    InCloudMode,
}

impl Unchecked {
    pub fn of(session: &Session<'_>) -> Option<Self> {
        let in_cloud_mode = session.release().is_cloud.then_some(Self::InCloudMode);
        in_cloud_mode.or((!session.is_admin()).then_some(Self::WithoutAdmin))
    }
}

impl Tablets {
    /// Names the unhealthy tablets, as in "tablets 7 and 9". Returns `None` if there are none.
    pub fn named(&self) -> Option<String> {
        self.first.first()?;
        let mut ids: Vec<String> = self.first.iter().map(i64::to_string).collect();
        ids.resize(self.unhealthy, String::new());
        Some(text::named("tablet", ids))
    }

    /// Says why the tablets are unhealthy and what to do, in words that follow a clause about them.
    pub fn cause_and_cure(&self) -> String {
        match (&self.dead_backends[..], self.first.first()) {
            ([], None) => String::new(),
            ([], Some(tablet)) => format!(
                "; if Doris does not repair them by itself, SHOW TABLET DIAGNOSIS {tablet} says why"
            ),
            ([backend], _) => format!(", because backend {backend} is down; {}", backend.cure()),
            (several, _) => {
                format!(", because {} are down; start them again", text::named("backend", several))
            }
        }
    }
}

/// What a check of one Doris table found.
#[derive(Clone, Debug)]
pub struct TabletHealth {
    pub tablets: Tablets,
    /// A hash that changes when the table's definition does, or its row in its database's list.
    pub revision: u64,
}

impl TabletHealth {
    pub fn new(tablets: Tablets, entry: &TableRow, definition: Option<u64>) -> Self {
        Self { tablets, revision: Fingerprint::of((entry, definition), false).digest }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of((&self.tablets, self.revision), false)
    }

    pub fn assess(&self, table: &Definition) -> Health {
        of_tablets(table, &self.tablets)
    }
}

fn of_tablets(table: &Definition, tablets: &Tablets) -> Health {
    let Tablets { unhealthy, without_majority, .. } = *tablets;
    let buckets: usize =
        table.partitions.iter().filter_map(|p| p.buckets).map(|count| count as usize).sum();
    let total = (buckets * (1 + table.rollups.len())).max(unhealthy);
    let of_total = |count, fault| {
        format!("{count} of {} {fault}{}", text::count(total, "tablet"), tablets.cause_and_cure())
    };
    let health = Health {
        buckets: BucketCount { total, active: total.saturating_sub(without_majority) },
        leaders: None,
        pending: Vec::new(),
        outcome: match without_majority {
            0 => Outcome::Ready(Reason::Serving.because("every tablet has a healthy majority")),
            count => Outcome::Waiting(
                Reason::NoMajority.because(of_total(count, "without a healthy majority")),
            ),
        },
        in_sync: match unhealthy {
            0 => (Some(true), Reason::InSync.because("every tablet is healthy")),
            count => (
                Some(false),
                Reason::TabletsUnhealthy.because(of_total(count, "in need of repair")),
            ),
        },
        findings: Vec::new(),
        awaits_restart: false,
    };
    let in_sync = match tablets.unchecked {
        None => return health,
        Some(Unchecked::InCloudMode) => {
            (Some(true), Reason::InSync.because("cloud mode has no replicas"))
        }
        Some(Unchecked::WithoutAdmin) => (
            None,
            Reason::NotAuthorized
                .because("a check of its tablets needs ADMIN_PRIV ON *.*.* for the Engine's user"),
        ),
    };
    let message = format!("the table is as declared; {}", in_sync.1.message);
    Health { outcome: Outcome::Ready(Reason::Serving.because(message)), in_sync, ..health }
}

/// The ids of a database's tablets that Doris lists as in need of repair.
#[derive(Default, PartialEq, Eq)]
pub struct UnhealthyTablets {
    all: BTreeSet<String>,
    unrecoverable: HashSet<String>,
    /// The backends that are down. They are read only if some tablet is unhealthy.
    pub dead_backends: Vec<Backend>,
}

impl UnhealthyTablets {
    pub async fn read(session: &mut Session<'_>, database: i64) -> Result<Self> {
        let rows = session
            .read(&format!(r#"SHOW PROC "/cluster_health/tablet_health/{database}""#))
            .await?;
        let mut tablets = Self::default();
        for row in &rows {
            for list in row.columns.iter().filter(|name| *name != "OversizeTablets") {
                let ids = row
                    .text(list)
                    .split(',')
                    .filter(|id| id.parse::<i64>().is_ok_and(|id| id > 0))
                    .map(String::from);
                tablets.all.extend(ids.clone());
                if list == "UnrecoverableTablets" {
                    tablets.unrecoverable.extend(ids);
                }
            }
        }
        if !tablets.all.is_empty() {
            tablets.dead_backends = backends::dead(session).await?;
        }
        Ok(tablets)
    }

    pub fn first(&self) -> Option<&str> {
        self.all.first().map(String::as_str)
    }

    /// Returns the names of the tables that own these tablets, at one statement for each tablet.
    /// Returns `None` if there are at least as many tablets as `tables`, since asking each table is
    /// then no more work.
    pub async fn owners(
        &self,
        session: &mut Session<'_>,
        tables: usize,
    ) -> Result<Option<HashSet<String>>> {
        if self.all.len() >= tables {
            return Ok(None);
        }
        let mut names = HashSet::new();
        for tablet in &self.all {
            let rows = session.read(&format!("SHOW TABLET {tablet}")).await?;
            names.extend(rows.iter().filter_map(|row| row.nonempty("TableName")));
        }
        Ok(Some(names))
    }

    /// Counts the unhealthy tablets of one table.
    pub async fn of_table(&self, session: &mut Session<'_>, path: &TablePath) -> Result<Tablets> {
        #[derive(Default)]
        struct Count {
            healthy: usize,
            all: usize,
        }
        let mut counts = HashMap::<String, Count>::new();
        let mut hosts = HashSet::new();
        for Replica { tablet, backend, is_healthy } in replicas(session, path).await? {
            if self.all.contains(&tablet) {
                let count = counts.entry(tablet).or_default();
                count.healthy += usize::from(is_healthy);
                count.all += 1;
                hosts.insert(backend);
            }
        }
        let has_majority = |tablet: &String, count: &Count| {
            2 * count.healthy > count.all && !self.unrecoverable.contains(tablet)
        };
        let worst_first: BTreeSet<(bool, i64)> = counts
            .iter()
            .filter_map(|(tablet, count)| Some((has_majority(tablet, count), tablet.parse().ok()?)))
            .collect();
        let dead = self.dead_backends.iter().filter(|it| hosts.contains(&it.id.to_string()));
        Ok(Tablets {
            unhealthy: worst_first.len(),
            without_majority: worst_first.iter().filter(|(has_majority, _)| !has_majority).count(),
            first: worst_first.iter().map(|(_, id)| *id).take(text::MAX_LISTED).collect(),
            dead_backends: dead.cloned().collect(),
            unchecked: None,
        })
    }
}

struct Replica {
    tablet: String,
    backend: String,
    is_healthy: bool,
}

/// Returns the table's replicas, but for those that are still being cloned.
async fn replicas(session: &mut Session<'_>, path: &TablePath) -> Result<Vec<Replica>> {
    let name = quote::table(path).map_err(refused)?;
    let judge = |rows: Vec<Row>, is_healthy: &dyn Fn(&Row) -> bool| {
        let replica = |row: &Row| Replica {
            tablet: row.text("TabletId").into(),
            backend: row.text("BackendId").into(),
            is_healthy: is_healthy(row),
        };
        rows.iter().filter(|row| row.text("State") != "CLONE").map(replica).collect()
    };
    if let Ok(rows) = session.read(&format!("SHOW REPLICA STATUS FROM {name}")).await {
        return Ok(judge(rows, &|row| matches!(row.text("Status"), "OK" | "DROP")));
    }
    // Doris sends a missing replica's row with one cell too few, which breaks the whole reply. The
    // statements below still work then, but do not show a replica that is marked bad.
    session.reconnect_if_broken().await?;
    let backends = backends::all(session).await?;
    let alive: HashSet<String> =
        backends.iter().filter(|it| it.is_alive).map(|it| it.id.to_string()).collect();
    let rows = session.read(&format!("SHOW TABLETS FROM {name}")).await?;
    Ok(judge(rows, &|row| {
        alive.contains(row.text("BackendId")) && row.text("LstFailedVersion") == "-1"
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        engine::doris::dialect::DorisDialect,
        plan::fixtures::{created, furnished},
    };

    #[test]
    fn tablets_need_a_majority_to_be_ready_and_all_replicas_to_be_in_sync() {
        let mut table = created(&furnished(json!({})), &DorisDialect::ANY).definition;
        table.partitions.iter_mut().for_each(|partition| partition.buckets = Some(3));
        let with = |unhealthy, without_majority| {
            let Health { buckets, outcome, in_sync, .. } =
                of_tablets(&table, &Tablets { unhealthy, without_majority, ..Tablets::default() });
            (buckets.total, buckets.active, outcome.message().reason, in_sync.0)
        };
        assert_eq!(with(0, 0), (12, 12, Reason::Serving, Some(true)));
        assert_eq!(with(3, 0), (12, 12, Reason::Serving, Some(false)));
        assert_eq!(with(3, 2), (12, 10, Reason::NoMajority, Some(false)));
    }
}
