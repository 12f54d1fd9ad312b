//! Spares a large cluster most of each sweep. Every replica and every record is still asked, but
//! the coordinator only about the tables whose answers have changed, and a few more in turn.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    mem,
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
    is_well: bool,
}

impl Known {
    fn new(seen: Sighting, read_at: Instant) -> Self {
        let is_well = seen.silences.is_empty() && !has_pending_leader(&seen);
        Self { digest: digest(&seen), sighting: seen.into(), read_at, is_well }
    }
}

/// The last sweep.
#[derive(Default)]
pub struct Memory {
    listed: Vec<TablePath>,
    /// One for each of those. `None` unless it was well.
    known: Vec<Option<Known>>,
    swept: Option<Instant>,
}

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
        let known = |seen: Sighting| Known::new(seen, read_at);
        all.extend(driver.survey(paths).await.into_iter().map(|seen| seen.map(known)));
    }
    all
}

impl Memory {
    /// As [`survey`], of the inventory's tables and then the `unlisted`. `last_seen` has the places
    /// of those that someone watches, each with the digest that they last saw.
    pub async fn survey(
        &mut self,
        driver: &dyn Driver,
        inventory: &Inventory,
        unlisted: &[TablePath],
        last_seen: impl Iterator<Item = (usize, Option<u64>)>,
    ) -> Vec<Result<Known>> {
        let paths = inventory.tables.iter().chain(unlisted);
        let Some(replicas) = driver.replicas().filter(|_| inventory.tables.len() > FEW) else {
            *self = Self::default();
            return survey(driver, &Vec::from_iter(paths.cloned())).await;
        };
        let mut recalled = self.recall(&inventory.tables);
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
        recalled.resize(inventory.tables.len() + unlisted.len(), None);

        let unknown = paths.zip(&recalled).filter(|(_, known)| known.is_none());
        let unknown = Vec::from_iter(unknown.map(|(path, _)| path.clone()));
        let mut read = survey(driver, &unknown).await.into_iter();
        let all = Vec::from_iter(
            recalled.into_iter().map_while(|known| known.map(Ok).or_else(|| read.next())),
        );
        let if_well = |known: &Result<Known>| known.as_ref().ok().filter(|it| it.is_well).cloned();
        self.known = all.iter().take(self.listed.len()).map(if_well).collect();
        all
    }

    /// Takes out what is known of each table. The list is usually the last one, in the same order.
    fn recall(&mut self, listed: &[TablePath]) -> Vec<Option<Known>> {
        let known = mem::take(&mut self.known);
        if self.listed == listed {
            return known;
        }
        let before = mem::replace(&mut self.listed, listed.to_vec());
        let mut by_path: HashMap<_, _> = before.into_iter().zip(known).collect();
        listed.iter().map(|path| by_path.remove(path).flatten()).collect()
    }

    fn doubt_oldest(&mut self, recalled: &mut [Option<Known>]) {
        let passed =
            self.swept.replace(Instant::now()).map(|last| last.elapsed()).unwrap_or_default();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decide::fixtures::sighting, model::TableId};

    #[test]
    fn each_table_is_recalled_by_its_name_wherever_the_list_has_it() {
        let list = |ids: &[i64]| {
            Vec::from_iter(
                ids.iter().map(|id| TablePath { database: "d".into(), table: format!("t{id}") }),
            )
        };
        let recall = |ids: &[i64]| {
            let known =
                |id| Known::new(Sighting { id: TableId(id), ..sighting(vec![]) }, Instant::now());
            let known = vec![Some(known(1)), None, Some(known(3))];
            let mut memory = Memory { listed: list(&[1, 2, 3]), known, swept: None };
            let recalled = memory.recall(&list(ids));
            assert_eq!(memory.listed, list(ids));
            Vec::from_iter(recalled.into_iter().map(|known| Some(known?.sighting.id.0)))
        };
        assert_eq!(recall(&[1, 2, 3]), [Some(1), None, Some(3)]);
        assert_eq!(recall(&[3, 2, 1]), [Some(3), None, Some(1)]);
        assert_eq!(recall(&[4, 1, 2]), [None, Some(1), None]);
        assert_eq!(recall(&[3]), [Some(3)]);
    }
}
