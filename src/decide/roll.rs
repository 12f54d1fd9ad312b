//! The ids that have been seen alive, and which of them the catalog no longer has.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use super::deletion;
use crate::model::{AssignmentId, Bucket, Overview, Placement, Sighting, TablePath};

#[derive(Debug, Default)]
pub struct Roll(HashMap<AssignmentId, Entry>);

#[derive(Debug)]
struct Entry {
    placement: Placement,
    /// In the call that is under way.
    has_answered: bool,
}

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
        let unread = overview.tables().filter(|(_, sighting)| sighting.is_err());
        let unread: HashSet<&TablePath> = unread.map(|(path, _)| path).collect();
        for (path, sighting) in overview.seen() {
            for buckets in sighting.buckets.chunk_by(|a, b| a.id.partition == b.id.partition) {
                let Some(first) = buckets.first() else { continue };
                match self.0.get_mut(&first.id.into()) {
                    Some(known)
                        if known.placement.target.path == *path
                            && known.placement.target.origin == sighting.origin =>
                    {
                        known.has_answered = true
                    }
                    _ => {
                        let placement = placement(path, sighting, buckets);
                        self.0.insert(first.id.into(), Entry { placement, has_answered: true });
                    }
                }
            }
        }
        let gone = self.0.extract_if(|_, Entry { placement, has_answered }| {
            !mem::take(has_answered) && !unread.contains(&placement.target.path)
        });
        gone.map(|(id, entry)| (id, entry.placement)).collect()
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
        model::{Answer, Inventory, Note, PartitionId, Reason, TableId},
    };

    fn overview(sightings: Vec<(TablePath, Result<Arc<Sighting>, Note>)>) -> Overview {
        let (now, (tables, sightings)) = (Instant::now(), sightings.into_iter().unzip());
        let assignments = Ok(Default::default());
        let inventory = Ok(Inventory { tables, unstored: vec![], waiting: vec![], assignments });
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
