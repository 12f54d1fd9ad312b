//! Frees a table that is stuck in a state which no job owns.

use super::Rules;
use crate::{
    decide::orphan,
    driver::{Driver, Jobs, Result},
    model::{LiveTable, Note, Reason, TableId, TablePath, TableState},
};

pub enum Finding<'a> {
    /// The table is not in a state that can be orphaned.
    Nothing,
    /// A live job owns the state, or may.
    Owned(Note),
    /// It is an orphan, and may not be mended.
    Banned(Note),
    Orphan(Orphan<'a>),
}

/// The first of two looks. The caller claims the reset between them, by a conditional write.
pub struct Orphan<'a> {
    jobs: &'a dyn Jobs,
    path: &'a TablePath,
    id: TableId,
    pub evidence: Note,
}

pub async fn examine<'a>(
    driver: &'a dyn Driver,
    path: &'a TablePath,
    live: &LiveTable,
    rules: &Rules,
) -> Result<Finding<'a>> {
    let Some(jobs) = driver.jobs().filter(|_| live.state == TableState::WaitingStable) else {
        return Ok(Finding::Nothing);
    };
    let (id, look) = (live.id, jobs.look(&path.database).await?);
    let evidence =
        format!("table {path} (id {id}) is WAITING_STABLE with no live schema change or rollup");
    Ok(match (orphan::judge(&look, &path.table, id), &rules.ban) {
        (Err(owner), _) => Finding::Owned(owner),
        (Ok(()), Some(ban)) => {
            Finding::Banned(Reason::Orphaned.because(format!("{evidence}; {ban}")))
        }
        (Ok(()), None) => {
            Finding::Orphan(Orphan { jobs, path, id, evidence: Reason::Orphaned.because(evidence) })
        }
    })
}

impl Orphan<'_> {
    /// Gives the note for an Event.
    pub async fn reset(self) -> Result<Note> {
        self.jobs.reset(self.path, self.id).await?;
        Ok(Reason::StateReset
            .because(format!("{}, on two looks, so it was reset to NORMAL", self.evidence)))
    }
}
