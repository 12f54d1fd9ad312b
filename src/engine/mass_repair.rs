//! Stops a repair whose finding is too large to be believed.

use std::collections::BTreeSet;

use crate::{
    plan::digest,
    schema::AssignmentId,
    status::{Reason, StatusMessage},
};

/// In a small cluster, one lost request can honestly cover everything.
const FEWEST: usize = 10;

/// One for each kind of finding. It remembers what a person has approved.
#[derive(Debug, Default)]
pub struct MassRepairGuard {
    approved: BTreeSet<AssignmentId>,
}

/// How much of the cluster a finding covers.
pub struct Affected {
    /// Each table or partition, with its part of `total`.
    pub affected: Vec<(AssignmentId, usize)>,
    pub total: usize,
    /// What `total` counts, and what is wrong with the affected.
    pub fault: &'static str,
}

/// The digest that a person has confirmed, and the words that tell them how.
#[derive(Clone, Copy)]
pub struct Approval<'a> {
    pub given: Option<&'a str>,
    /// The digest follows it.
    pub how: &'a str,
}

impl MassRepairGuard {
    /// Why nothing of this kind may be mended, if so.
    pub fn check(&mut self, extent: &Affected, approval: Approval<'_>) -> Option<StatusMessage> {
        let Affected { affected, total, fault } = extent;
        let ids: BTreeSet<AssignmentId> = affected.iter().map(|(id, _)| *id).collect();
        self.approved.retain(|id| ids.contains(id));
        let open = affected.iter().filter(|(id, _)| !self.approved.contains(id));
        let share: usize = open.map(|(_, part)| part).sum();
        if ids.len() - self.approved.len() < FEWEST || 2 * share <= *total {
            return None;
        }
        let digest = digest::of_finding(fault, &ids);
        if approval.given == Some(&digest) {
            self.approved = ids;
            return None;
        }
        Some(Reason::Implausible.because(format!(
            "{share} of {total} {fault}, which is too many to mend unasked; if that is right, \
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

    fn extent(ids: std::ops::Range<i64>, total: usize) -> Affected {
        let affected = ids.map(|id| (AssignmentId::Table(TableId(id)), 1)).collect();
        Affected { affected, total, fault: "tables are odd" }
    }

    #[test]
    fn it_takes_ten_and_more_than_half() {
        let stops = |ids, total| {
            MassRepairGuard::default().check(&extent(ids, total), given(None)).is_some()
        };
        assert_eq!([stops(0..9, 9), stops(0..10, 20), stops(0..10, 19)], [false, false, true]);
    }

    #[test]
    fn an_approval_lasts_while_those_are_mended_and_covers_no_others() {
        let mut brake = MassRepairGuard::default();
        let asked = brake.check(&extent(0..40, 40), given(None)).unwrap().message;
        let digest = asked.rsplit('=').next();
        assert_eq!(brake.check(&extent(0..40, 40), given(digest)), None);
        assert_eq!(brake.check(&extent(16..40, 24), given(digest)), None);
        assert_eq!(brake.check(&extent(39..49, 10), given(None)), None);
        assert!(brake.check(&extent(40..80, 40), given(digest)).is_some());
    }
}
