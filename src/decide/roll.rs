//! The ids that have been seen alive, and which of them the catalog no longer has.

use std::collections::{HashMap, HashSet};

use super::deletion;
use crate::model::{AssignmentId, Bucket, Overview, Placement, Sighting, TablePath};

#[derive(Debug, Default)]
pub struct Roll(HashMap<AssignmentId, Placement>);

impl Roll {
    pub fn has(&self, id: AssignmentId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Takes in a sweep whose inventory is whole, and gives what has gone since the last. A table
    /// that could not be read has not gone.
    pub fn call(&mut self, overview: &Overview) -> HashMap<AssignmentId, Placement> {
        let unread = overview.sightings.iter().filter(|(_, sighting)| sighting.is_err());
        let unread: HashSet<&TablePath> = unread.map(|(path, _)| path).collect();
        let mut missing = std::mem::take(&mut self.0);
        for (path, sighting) in overview.seen() {
            for buckets in sighting.buckets.chunk_by(|a, b| a.id.partition == b.id.partition) {
                let Some(first) = buckets.first() else { continue };
                let known = missing.remove(&first.id.into()).filter(|old| old.target.path == *path);
                let placement = known.unwrap_or_else(|| placement(path, sighting, buckets));
                self.0.insert(first.id.into(), placement);
            }
        }
        self.0.extend(missing.extract_if(|_, old| unread.contains(&old.target.path)));
        missing
    }
}

fn placement(path: &TablePath, sighting: &Sighting, buckets: &[Bucket]) -> Placement {
    let partition = buckets.first().and_then(|bucket| sighting.partition(bucket.id.partition));
    let target =
        deletion::target(path, sighting, partition.map(|partition| vec![partition.clone()]));
    Placement { target, replicas: deletion::replica_counts(buckets) }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::time::Instant;

    use super::*;
    use crate::{
        decide::fixtures::{bucket, path, sighting},
        model::{Answer, Note, PartitionId, Reason, TableId},
    };

    fn overview(sightings: Vec<(TablePath, Result<Arc<Sighting>, Note>)>) -> Overview {
        let (now, inventory) = (Instant::now(), Err(Reason::EngineBusy.because("unused")));
        Overview { began: now, ended: now, inventory, sightings }
    }

    #[test]
    fn an_id_goes_only_when_its_table_is_known_not_to_have_it() {
        let seen = || (path(), Ok(sighting(vec![bucket(0, [Answer::Leads; 3])]).into()));
        let unread = (path(), Err(Reason::EngineBusy.because("slow")));
        let mut roll = Roll::default();
        let mut gone = |sightings| Vec::from_iter(roll.call(&overview(sightings)));
        assert_eq!([gone(vec![seen()]), gone(vec![seen()]), gone(vec![unread])], [[], [], []]);
        let (id, placement) = gone(vec![]).remove(0);
        assert_eq!((id, placement.replicas.len()), (AssignmentId::Table(TableId(7)), 3));
        assert_eq!(gone(vec![]), []);
    }

    #[test]
    fn each_partition_is_known_apart_and_under_its_latest_name() {
        let in_partition = |id| {
            let mut bucket = bucket(0, [Answer::Leads; 3]);
            bucket.id.partition = Some(PartitionId(id));
            bucket
        };
        let seen = |table: &str| {
            let path = TablePath { table: table.into(), ..path() };
            overview(vec![(path, Ok(sighting(vec![in_partition(1), in_partition(2)]).into()))])
        };
        let mut roll = Roll::default();
        assert!(roll.call(&seen("old")).is_empty() && roll.call(&seen("new")).is_empty());
        let has = [1, 2, 3].map(|id| roll.has(AssignmentId::Partition(PartitionId(id))));
        assert_eq!((has, roll.count()), ([true, true, false], 2));
        let gone = roll.call(&overview(vec![]));
        assert_eq!(Vec::from_iter(gone.values().map(|it| &it.target.path.table)), ["new", "new"]);
    }
}
