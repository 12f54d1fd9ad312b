//! Spares a large cluster most of each sweep. Every replica and every record is still asked, but
//! the coordinator only about the tables whose answers have changed, and a few more in turn.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    decide::activation,
    driver::{Driver, Result},
    model::{AssignmentId, Inventory, Sighting, TablePath},
};

/// So many take one call to the coordinator, which is not worth saving.
const FEW: usize = 250;
/// Only the coordinator shows that a definition has changed.
const READ_AGAIN_WITHIN: Duration = Duration::from_secs(80);
/// Bounds the memory for their definitions.
const TABLES_PER_SURVEY: usize = 1000;

#[derive(Clone)]
pub struct Known {
    pub sighting: Arc<Sighting>,
    pub digest: u64,
    read_at: Instant,
}

/// The tables that were well in the last sweep, and when that was.
#[derive(Default)]
pub struct Memory(HashMap<TablePath, Known>, Option<Instant>);

pub fn digest(sighting: &Sighting) -> u64 {
    let mut hasher = DefaultHasher::new();
    sighting.hash(&mut hasher);
    hasher.finish()
}

pub fn has_pending_leader(sighting: &Sighting) -> bool {
    sighting.buckets.iter().any(|bucket| activation::leader(bucket).is_err())
}

/// Uses no memory. One result for each path.
pub async fn survey(driver: &dyn Driver, paths: &[TablePath]) -> Vec<Result<Known>> {
    let mut all = Vec::with_capacity(paths.len());
    let most = if driver.replicas().is_some() { TABLES_PER_SURVEY } else { usize::MAX };
    for paths in paths.chunks(most) {
        let read_at = Instant::now();
        let known =
            |seen: Sighting| Known { digest: digest(&seen), sighting: seen.into(), read_at };
        all.extend(driver.survey(paths).await.into_iter().map(|seen| seen.map(known)));
    }
    all
}

impl Memory {
    /// As [`survey`]. `paths` begin with the inventory's tables. `last_seen` has the places of those
    /// that someone watches, each with the digest that they last saw.
    pub async fn survey(
        &mut self,
        driver: &dyn Driver,
        inventory: &Inventory,
        paths: &[TablePath],
        last_seen: impl Iterator<Item = (usize, Option<u64>)>,
    ) -> Vec<Result<Known>> {
        let Some(replicas) = driver.replicas().filter(|_| inventory.tables.len() > FEW) else {
            *self = Self::default();
            return survey(driver, paths).await;
        };
        let mut recalled =
            Vec::from_iter(inventory.tables.iter().map(|path| self.0.get(path).cloned()));
        self.0.clear();
        for (place, digest) in last_seen {
            recalled
                .get_mut(place)
                .map(|known| known.take_if(|known| Some(known.digest) != digest));
        }
        doubt_partitions(&mut recalled, inventory);
        self.doubt_oldest(&mut recalled);
        let sightings = Vec::from_iter(recalled.iter().flatten().map(|known| &*known.sighting));
        let mut verdicts = replicas.confirm(&sightings).await.into_iter();
        for known in &mut recalled {
            known.take_if(|_| verdicts.next() != Some(true));
        }
        recalled.resize(paths.len(), None);

        let unknown = paths.iter().zip(&recalled).filter(|(_, known)| known.is_none());
        let unknown = Vec::from_iter(unknown.map(|(path, _)| path.clone()));
        let mut read = survey(driver, &unknown).await.into_iter();
        let all = Vec::from_iter(
            recalled.into_iter().map_while(|known| known.map(Ok).or_else(|| read.next())),
        );
        for (path, known) in paths.iter().zip(&all) {
            if let Ok(known) = known
                && known.sighting.silences.is_empty()
                && !has_pending_leader(&known.sighting)
            {
                self.0.insert(path.clone(), known.clone());
            }
        }
        all
    }

    fn doubt_oldest(&mut self, recalled: &mut [Option<Known>]) {
        let passed = self.1.replace(Instant::now()).map(|last| last.elapsed()).unwrap_or_default();
        let count = recalled.len() as f64 * passed.div_duration_f64(READ_AGAIN_WITHIN);
        let mut known = Vec::from_iter(recalled.iter_mut().filter(|known| known.is_some()));
        known.sort_by_key(|known| known.as_ref().map(|known| known.read_at));
        known.into_iter().take(count.ceil() as usize).for_each(|known| *known = None);
    }
}

/// No server speaks of a partition that it is not asked about. An assignment may be a new one's.
fn doubt_partitions(recalled: &mut [Option<Known>], inventory: &Inventory) {
    let partitions = recalled.iter().flatten().flat_map(|known| &known.sighting.partitions);
    let known: HashSet<_> = partitions.map(|partition| partition.id).collect();
    let is_explained =
        |id: &AssignmentId| !matches!(id, AssignmentId::Partition(id) if !known.contains(id));
    if !inventory.assignments.as_ref().is_ok_and(|ids| ids.iter().all(is_explained)) {
        for known in recalled {
            known.take_if(|it| {
                it.sighting.buckets.iter().all(|bucket| bucket.id.partition.is_some())
            });
        }
    }
}
