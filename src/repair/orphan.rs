//! Frees a table that is stuck in a state which no job owns.

use super::Rules;
use crate::{
    decide::orphan,
    driver::{Driver, Result},
    model::{Note, Reason, TableId, TablePath, TableState},
};

pub enum Finding {
    /// The table is not in a state that can be orphaned.
    Nothing,
    /// A live job owns the state, or may.
    Owned(Note),
    /// It is an orphan, and may not be mended.
    Banned(Note),
    Orphan(Orphan),
}

/// The first of two looks. The caller claims the reset between them, by a conditional write.
pub struct Orphan {
    pub path: TablePath,
    pub id: TableId,
    pub evidence: Note,
}

pub async fn examine(
    driver: &dyn Driver,
    path: &TablePath,
    (id, state): (TableId, TableState),
    rules: &Rules,
) -> Result<Finding> {
    let Some(jobs) = driver.jobs().filter(|_| state == TableState::WaitingStable) else {
        return Ok(Finding::Nothing);
    };
    let look = jobs.look(&path.database).await?;
    let evidence =
        format!("table {path} (id {id}) is WAITING_STABLE with no live schema change or rollup");
    Ok(match (orphan::judge(&look, &path.table, id), &rules.ban) {
        (Err(owner), _) => Finding::Owned(owner),
        (Ok(()), Some(ban)) => {
            Finding::Banned(Reason::Orphaned.because(format!("{evidence}; {ban}")))
        }
        (Ok(()), None) => Finding::Orphan(Orphan {
            path: path.clone(),
            id,
            evidence: Reason::Orphaned.because(evidence),
        }),
    })
}

impl Orphan {
    /// Gives the note for an Event.
    pub async fn reset(self, driver: &dyn Driver) -> Result<Note> {
        let jobs =
            driver.jobs().ok_or(Reason::Impossible.because("this engine has no such state"))?;
        jobs.reset(&self.path, self.id).await?;
        Ok(Reason::StateReset
            .because(format!("{}, on two looks, so it was reset to NORMAL", self.evidence)))
    }
}
