//! Tells a table that waits for a live job from one that is stuck in the same state.
//!
//! Doris leaves a table in WAITING_STABLE when its waiting schema change is cancelled. A rollup
//! uses the same state, and a reset under any live job silently loses later changes.

use crate::{
    engine::doris::client::jobs::{JobListing, LiveJob},
    schema::{SchemaState, TableId},
    status::{Reason, StatusMessage},
};

/// Returns `Ok` only if the table is stuck with the id and in the state that were `seen`. The error
/// says why the table must be left alone.
pub fn judge(
    listing: &JobListing,
    name: &str,
    seen: (TableId, SchemaState),
) -> Result<(), StatusMessage> {
    let busy = |why: String| Err(Reason::TableBusy.because(why));
    let stuck = Some(&seen);
    if listing.before.get(name) != stuck || listing.after.get(name) != stuck {
        return busy("the table's state is changing".into());
    }
    if let Some(job) = listing.live_jobs.iter().find(|job| job.table == name) {
        let kind = if job.is_rollup { "rollup" } else { "schema change" };
        return busy(format!(
            "{kind} job {} waits until every replica of the table is healthy; the \
             Engine's findings say why they are not",
            job.id
        ));
    }
    match listing.live_jobs.iter().find(|job| !is_explained(job, listing)) {
        Some(LiveJob { id, table, .. }) => busy(format!(
            "job {id} began on a table named {table:?}, and may be this table's after a swap; \
             wait for that job to end, or cancel it"
        )),
        None => Ok(()),
    }
}

/// Whether the table that the job names can really be the job's table. A table has one schema
/// change or any number of rollups, and is not NORMAL while it has any. A job that is not explained
/// may belong to the waiting table, after REPLACE WITH TABLE swapped their names.
fn is_explained(job: &LiveJob, listing: &JobListing) -> bool {
    let is_busy = [&listing.before, &listing.after].iter().any(|tables| {
        tables.get(&job.table).is_some_and(|(_, state)| *state != SchemaState::Normal)
    });
    let mut rivals =
        listing.live_jobs.iter().filter(|other| other.table == job.table && other.id != job.id);
    is_busy && rivals.all(|other| other.is_rollup && job.is_rollup)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::{SchemaState::*, *};

    /// Builds a listing in which table 1 is named `t`, and table 2 `other`.
    fn listing(t: SchemaState, other: SchemaState, jobs: &[(&str, bool)]) -> JobListing {
        let tables =
            BTreeMap::from([("t".into(), (TableId(1), t)), ("other".into(), (TableId(2), other))]);
        let job = |(id, (table, is_rollup)): (i64, &(&str, bool))| LiveJob {
            id,
            table: table.to_string(),
            is_rollup: *is_rollup,
        };
        JobListing {
            before: tables.clone(),
            live_jobs: (1..).zip(jobs).map(job).collect(),
            after: tables,
        }
    }

    fn is_stuck(listing: &JobListing) -> bool {
        judge(listing, "t", (TableId(1), WaitingStable)).is_ok()
    }

    #[test]
    fn other_tables_jobs_do_not_matter_unless_they_could_be_ours() {
        assert!(is_stuck(&listing(WaitingStable, Normal, &[])));
        assert!(is_stuck(&listing(WaitingStable, Rollup, &[("other", true), ("other", true)])));
        assert!(!is_stuck(&listing(WaitingStable, Normal, &[("other", false)])));
        assert!(!is_stuck(&listing(WaitingStable, Normal, &[("gone", true)])));
        assert!(!is_stuck(&listing(
            WaitingStable,
            SchemaChange,
            &[("other", false), ("other", false)]
        )));
    }

    #[test]
    fn only_rollups_can_share_a_table() {
        let with = |jobs: &[(&str, bool)]| is_stuck(&listing(WaitingStable, SchemaChange, jobs));
        assert!(with(&[("other", false)]));
        assert!(!with(&[("other", false), ("other", true)]));
    }

    #[test]
    fn a_job_that_ends_between_the_two_reads_is_explained_by_either() {
        let mut listing = listing(WaitingStable, Rollup, &[("other", true), ("third", false)]);
        listing.before.insert("third".into(), (TableId(3), SchemaChange));
        listing.after.insert("third".into(), (TableId(3), Normal));
        assert!(is_stuck(&listing));
    }

    #[test]
    fn a_table_with_a_live_job_another_state_or_another_id_is_not_stuck() {
        assert!(!is_stuck(&listing(WaitingStable, Normal, &[("t", true)])));
        assert!(!is_stuck(&listing(SchemaChange, Normal, &[])));
        assert!(
            judge(&listing(WaitingStable, Normal, &[]), "t", (TableId(9), WaitingStable)).is_err()
        );
        let before = listing(Normal, Normal, &[]).before;
        assert!(!is_stuck(&JobListing { before, ..listing(WaitingStable, Normal, &[]) }));
    }
}
