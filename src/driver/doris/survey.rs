//! Looks at many tables at once. While all is well, that takes two statements for each database.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Doris,
    catalog::{self, Entry},
    frontends::Session,
    quote, refused,
};
use crate::{
    driver::{Result, network::Row},
    model::{Origin, Reason, Sighting, TablePath, Tablets},
};

/// No list shows that a definition has changed, so each survey reads this many of them again.
const DEFINITIONS_PER_SURVEY: usize = 64;
/// And any that it has not read for this long, however many those are.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(90);
const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

/// The hash of each table's definition, and when that was read.
#[derive(Default)]
pub struct Revisions(Mutex<HashMap<TablePath, (Instant, u64)>>);

struct Database {
    tables: BTreeMap<String, Entry>,
    unhealthy: HashSet<String>,
    unrecoverable: HashSet<String>,
}

pub async fn survey(doris: &Doris, paths: &[TablePath]) -> Vec<Result<Sighting>> {
    if paths.is_empty() {
        return Vec::new();
    }
    let all = async {
        let mut session = doris.frontends.session().await?;
        let (ids, mut databases) = (catalog::databases(&mut session).await?, HashMap::new());
        for (name, id) in
            ids.into_iter().filter(|(name, _)| paths.iter().any(|path| path.database == *name))
        {
            databases.insert(name, database(&mut session, id).await);
        }
        doris.revisions.refresh(&mut session, paths).await;
        let mut sightings = Vec::new();
        for path in paths {
            sightings
                .push(sighting(doris, &mut session, databases.get(&path.database), path).await);
        }
        Ok(sightings)
    };
    all.await.unwrap_or_else(|note| vec![Err(note); paths.len()])
}

async fn database(session: &mut Session<'_>, id: i64) -> Result<Database> {
    let tables = catalog::tables(session, id).await?;
    let health =
        session.read(&format!(r#"SHOW PROC "/cluster_health/tablet_health/{id}""#)).await?;
    let ids = |list: &str| {
        list.split(',').filter(|id| !id.is_empty()).map(String::from).collect::<Vec<_>>()
    };
    let lists = health.iter().flat_map(|row| row.columns.iter().map(|name| (name, row.text(name))));
    Ok(Database {
        tables,
        unhealthy: lists
            .filter(|(name, _)| *name != "OversizeTablets")
            .flat_map(|(_, list)| ids(list))
            .collect(),
        unrecoverable: health
            .iter()
            .flat_map(|row| ids(row.text("UnrecoverableTablets")))
            .collect(),
    })
}

async fn sighting(
    doris: &Doris,
    session: &mut Session<'_>,
    database: Option<&Result<Database>>,
    path: &TablePath,
) -> Result<Sighting> {
    let missing = || Reason::EngineBusy.because(format!("Doris does not list table {path}"));
    let database = database.ok_or_else(missing)?.as_ref().map_err(Clone::clone)?;
    let entry = database.tables.get(&path.table).ok_or_else(missing)?;
    let is_well = database.unhealthy.is_empty() || entry.state.is_none();
    let tablets =
        if is_well { Tablets::default() } else { tablets(session, database, path).await? };
    Ok(Sighting {
        id: entry.id,
        origin: Origin::default(),
        revision: hash((entry, doris.revisions.0.lock().get(path).map(|(_, hash)| *hash))),
        partitions: Vec::new(),
        buckets: Vec::new(),
        tablets: Some(tablets),
        addresses: BTreeMap::new(),
        silences: BTreeMap::new(),
        records_unread: None,
    })
}

async fn tablets(
    session: &mut Session<'_>,
    database: &Database,
    path: &TablePath,
) -> Result<Tablets> {
    let mut counts = HashMap::<String, (usize, usize)>::new();
    for (tablet, is_healthy) in replicas(session, path).await? {
        if database.unhealthy.contains(&tablet) {
            let (healthy, all) = counts.entry(tablet).or_default();
            (*healthy, *all) = (*healthy + usize::from(is_healthy), *all + 1);
        }
    }
    let lacks_majority = |(tablet, (healthy, all)): &(&String, &(usize, usize))| {
        2 * healthy <= *all || database.unrecoverable.contains(*tablet)
    };
    Ok(Tablets {
        unhealthy: counts.len(),
        without_majority: counts.iter().filter(lacks_majority).count(),
    })
}

/// Each replica's tablet, and whether the replica is healthy. Clones under way are left out.
async fn replicas(session: &mut Session<'_>, path: &TablePath) -> Result<Vec<(String, bool)>> {
    let name = quote::table(path).map_err(refused)?;
    let judge = |rows: Vec<Row>, is_healthy: &dyn Fn(&Row) -> bool| {
        let settled = rows.iter().filter(|row| row.text("State") != "CLONE");
        settled.map(|row| (row.text("TabletId").into(), is_healthy(row))).collect()
    };
    if let Ok(rows) = session.read(&format!("SHOW REPLICA STATUS FROM {name}")).await {
        return Ok(judge(rows, &|row| matches!(row.text("Status"), "OK" | "DROP")));
    }
    // A missing replica's row is one cell short, and breaks that reply. This way shows less.
    session.mend().await?;
    let backends = session.read("SHOW BACKENDS").await?;
    let alive: HashSet<&str> = backends
        .iter()
        .filter(|row| row.text("Alive") == "true")
        .map(|row| row.text("BackendId"))
        .collect();
    let rows = session.read(&format!("SHOW TABLETS FROM {name}")).await?;
    Ok(judge(rows, &|row| {
        alive.contains(row.text("BackendId")) && row.text("LstFailedVersion") == "-1"
    }))
}

impl Revisions {
    async fn refresh(&self, session: &mut Session<'_>, paths: &[TablePath]) {
        let mut stalest = {
            let (mut known, now) = (self.0.lock(), Instant::now());
            known.retain(|_, (read, _)| now - *read < FORGET_AFTER);
            Vec::from_iter(paths.iter().map(|path| (known.get(path).map(|(read, _)| *read), path)))
        };
        stalest.sort_by_key(|(read, _)| *read);
        let overdue = stalest
            .iter()
            .rposition(|(read, _)| read.is_some_and(|at| at.elapsed() > READ_AGAIN_AFTER));
        stalest.truncate(DEFINITIONS_PER_SURVEY.max(overdue.map_or(0, |last| last + 1)));
        for (_, path) in stalest {
            // A failure is a change too, and the Table that it wakes will say what is wrong.
            let definition = catalog::show_create(session, path).await.ok();
            self.0.lock().insert(path.clone(), (Instant::now(), hash(definition)));
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
