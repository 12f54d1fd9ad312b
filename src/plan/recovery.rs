//! Offers to bring back the partitions that a Table's own jobs have dropped, once the spec names
//! them again.

use super::digest::digest;
use crate::{
    api::{MAX_CHANGES, Management, Table, annotation},
    schema::{Change, Dropped, Part},
};

pub struct Offer {
    pub changes: Vec<Change>,
    /// It covers the approval of each drop, so that a second drop of a partition needs a second
    /// approval of its recovery.
    pub digest: String,
}

/// Returns `None` if none of the `vanished` parts is known to be recoverable.
pub fn offer(table: &Table, vanished: &[Part]) -> Option<Offer> {
    let status = table.status.as_ref().filter(|_| table.spec.management != Management::Observe)?;
    let is_wanted = |it: &&Dropped| vanished.contains(&Part::Partition(it.partition.name.clone()));
    let wanted = Vec::from_iter(status.past.dropped.iter().filter(is_wanted).take(MAX_CHANGES));
    let drops =
        String::from_iter(wanted.iter().map(|it| format!(" {} {}", it.partition.id, it.digest)));
    (!wanted.is_empty()).then(|| Offer {
        changes: wanted.iter().map(|it| Change::RecoverPartition(it.partition.clone())).collect(),
        digest: digest(&format!("recover{drops}")),
    })
}

impl Offer {
    pub fn is_accepted_by(&self, table: &Table) -> bool {
        table.annotation(annotation::APPROVE) == Some(&self.digest)
    }

    pub fn advice(&self) -> String {
        format!(
            "to recover it with its rows from the recycle bin, annotate the Table with {}={}",
            annotation::APPROVE,
            self.digest
        )
    }
}
