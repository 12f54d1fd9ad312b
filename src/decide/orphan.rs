//! Tells a table that waits for a job from one that only thinks so.
//!
//! Doris leaves a table in WAITING_STABLE when its waiting schema change is cancelled. A rollup
//! uses the same state, and a reset under any live job silently loses later changes.

use std::collections::BTreeMap;

use crate::model::{Note, Reason, TableId, TableState};

/// One database, with its tables read both before and after its jobs.
#[derive(Clone, Debug, Default)]
pub struct Look {
    pub before: BTreeMap<String, (TableId, TableState)>,
    pub live_jobs: Vec<LiveJob>,
    pub after: BTreeMap<String, (TableId, TableState)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveJob {
    pub id: i64,
    /// The name that its table had when it began.
    pub table: String,
    pub is_rollup: bool,
}

/// `Ok` only for an orphan. The error says why the table must be left alone.
pub fn judge(look: &Look, name: &str, id: TableId) -> Result<(), Note> {
    let busy = |why: String| Err(Reason::TableBusy.because(why));
    let stuck = Some(&(id, TableState::WaitingStable));
    if look.before.get(name) != stuck || look.after.get(name) != stuck {
        return busy("the table's state is changing".into());
    }
    if let Some(job) = look.live_jobs.iter().find(|job| job.table == name) {
        let kind = if job.is_rollup { "rollup" } else { "schema change" };
        return busy(format!("{kind} job {} waits for the table's replicas to be stable", job.id));
    }
    match look.live_jobs.iter().find(|job| !is_explained(job, look)) {
        Some(LiveJob { id, table, .. }) => busy(format!(
            "job {id} began on a table named {table:?}, and may be this table's after a swap"
        )),
        None => Ok(()),
    }
}

/// A table has one schema change, or any number of rollups, and is not normal while it does.
fn is_explained(job: &LiveJob, look: &Look) -> bool {
    let is_busy = [&look.before, &look.after].iter().any(|tables| {
        tables.get(&job.table).is_some_and(|(_, state)| *state != TableState::Normal)
    });
    let mut rivals =
        look.live_jobs.iter().filter(|other| other.table == job.table && other.id != job.id);
    is_busy && rivals.all(|other| other.is_rollup && job.is_rollup)
}

#[cfg(test)]
mod tests {
    use super::{TableState::*, *};

    /// Table 1 is named `t`, and table 2 `other`.
    fn look(t: TableState, other: TableState, jobs: &[(&str, bool)]) -> Look {
        let tables =
            BTreeMap::from([("t".into(), (TableId(1), t)), ("other".into(), (TableId(2), other))]);
        let job = |(id, (table, is_rollup)): (i64, &(&str, bool))| LiveJob {
            id,
            table: table.to_string(),
            is_rollup: *is_rollup,
        };
        Look {
            before: tables.clone(),
            live_jobs: (1..).zip(jobs).map(job).collect(),
            after: tables,
        }
    }

    fn is_orphan(look: &Look) -> bool {
        judge(look, "t", TableId(1)).is_ok()
    }

    #[test]
    fn other_tables_jobs_do_not_matter_unless_they_could_be_ours() {
        assert!(is_orphan(&look(WaitingStable, Normal, &[])));
        assert!(is_orphan(&look(WaitingStable, Rollup, &[("other", true), ("other", true)])));
        assert!(!is_orphan(&look(WaitingStable, Normal, &[("other", false)])));
        assert!(!is_orphan(&look(WaitingStable, Normal, &[("gone", true)])));
        assert!(!is_orphan(&look(
            WaitingStable,
            SchemaChange,
            &[("other", false), ("other", false)]
        )));
    }

    #[test]
    fn only_rollups_can_share_a_table() {
        let with = |jobs: &[(&str, bool)]| is_orphan(&look(WaitingStable, SchemaChange, jobs));
        assert!(with(&[("other", false)]));
        assert!(!with(&[("other", false), ("other", true)]));
    }

    #[test]
    fn a_job_that_ends_between_the_two_reads_is_explained_by_either() {
        let mut look = look(WaitingStable, Rollup, &[("other", true), ("third", false)]);
        look.before.insert("third".into(), (TableId(3), SchemaChange));
        look.after.insert("third".into(), (TableId(3), Normal));
        assert!(is_orphan(&look));
    }

    #[test]
    fn a_live_job_another_state_or_another_id_is_never_an_orphan() {
        assert!(!is_orphan(&look(WaitingStable, Normal, &[("t", true)])));
        assert!(!is_orphan(&look(SchemaChange, Normal, &[])));
        assert!(judge(&look(WaitingStable, Normal, &[]), "t", TableId(9)).is_err());
        let before = look(Normal, Normal, &[]).before;
        assert!(!is_orphan(&Look { before, ..look(WaitingStable, Normal, &[]) }));
    }
}
