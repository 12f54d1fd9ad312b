//! Stops a repair whose finding covers so much of the cluster that it may be mistaken.

use std::collections::BTreeSet;

use crate::{
    plan::digest,
    schema::AssignmentId,
    status::{Reason, StatusMessage},
};

/// A finding with fewer tables and partitions is never stopped. In a small cluster, one lost
/// request can really affect every table.
const FEWEST_TO_STOP: usize = 10;

/// Guards the repairs for one kind of finding, and remembers what a person has approved.
#[derive(Debug, Default)]
pub struct MassRepairGuard {
    approved: BTreeSet<AssignmentId>,
}

/// How much of the cluster a finding covers.
pub struct Affected {
    /// Each affected table or partition, with its part of `total`.
    pub affected: Vec<(AssignmentId, usize)>,
    pub total: usize,
    /// The words that name what `total` counts and the fault, such as "tables wait for no job".
    pub fault: &'static str,
}

/// The digest that a person has confirmed, and the words that tell them how.
#[derive(Clone, Copy)]
pub struct Approval<'a> {
    pub given: Option<&'a str>,
    /// The instructions for approving. The digest is appended to them.
    pub how: &'a str,
}

impl MassRepairGuard {
    /// Returns why no repair of this kind may be sent, or `None` if repairs may go ahead. They are
    /// stopped if the unapproved part of the finding has at least [`FEWEST_TO_STOP`] tables or
    /// partitions and covers more than half of the total.
    pub fn check(&mut self, finding: &Affected, approval: Approval<'_>) -> Option<StatusMessage> {
        let Affected { affected, total, fault } = finding;
        let ids: BTreeSet<AssignmentId> = affected.iter().map(|(id, _)| *id).collect();
        self.approved.retain(|id| ids.contains(id));
        let unapproved = affected.iter().filter(|(id, _)| !self.approved.contains(id));
        let share: usize = unapproved.map(|(_, part)| part).sum();
        if ids.len() - self.approved.len() < FEWEST_TO_STOP || 2 * share <= *total {
            return None;
        }
        let digest = digest::of_finding(fault, &ids);
        if approval.given == Some(&digest) {
            self.approved = ids;
            return None;
        }
        Some(Reason::Implausible.because(format!(
            "{share} of {total} {fault}, which is too many to repair without approval; if that is right, \
             {}{digest}",
            approval.how
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::TableId;

    fn given(given: Option<&str>) -> Approval<'_> {
        Approval { given, how: "=" }
    }

    fn finding(ids: std::ops::Range<i64>, total: usize) -> Affected {
        let affected = ids.map(|id| (AssignmentId::Table(TableId(id)), 1)).collect();
        Affected { affected, total, fault: "tables are odd" }
    }

    #[test]
    fn a_repair_is_stopped_from_ten_tables_and_more_than_half_of_the_cluster() {
        let stops = |ids, total| {
            MassRepairGuard::default().check(&finding(ids, total), given(None)).is_some()
        };
        assert_eq!([stops(0..9, 9), stops(0..10, 20), stops(0..10, 19)], [false, false, true]);
    }

    #[test]
    fn an_approval_lasts_while_its_tables_are_repaired_and_covers_no_others() {
        let mut guard = MassRepairGuard::default();
        let asked = guard.check(&finding(0..40, 40), given(None)).unwrap().message;
        let digest = asked.rsplit('=').next();
        assert_eq!(guard.check(&finding(0..40, 40), given(digest)), None);
        assert_eq!(guard.check(&finding(16..40, 24), given(digest)), None);
        assert_eq!(guard.check(&finding(39..49, 10), given(None)), None);
        assert!(guard.check(&finding(40..80, 40), given(digest)).is_some());
    }
}
