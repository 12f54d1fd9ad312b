//! Checks whether a table is stuck, and resets its state if it is.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::rules;
use crate::{
    engine::{
        catalog::RecentRead,
        doris::{
            client::{
                catalog, jobs,
                pool::{Pool, Session, refused},
            },
            dialect::quote,
        },
        error::{EngineError, ErrorKind, Result},
    },
    guard::Guard,
    schema::{SchemaState, TableId, TablePath},
    status::{Reason, StatusMessage},
};

/// One occurrence is reset this often. If the state is still there, something keeps setting it.
const MAX_RESETS: u32 = 3;
/// The resets of an occurrence are forgotten once it has not been seen for this long.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// What [`Resets::check`] found out about a table's state.
pub enum StateCheck {
    /// The table is not in the state in which it can be stuck.
    NotWaiting,
    /// A live job owns the state, or may own it.
    Owned(StatusMessage),
    /// The table is stuck, and repairs are disabled or have failed.
    LeftAlone(StatusMessage),
    /// The table is stuck, and may be reset.
    Stuck(StuckTable),
}

/// A table that one listing of the jobs has shown to be stuck. Before it calls [`Resets::reset`],
/// the caller makes a conditional write to Kubernetes, which fails if its view is out of date.
pub struct StuckTable {
    pub path: TablePath,
    pub id: TableId,
    state: SchemaState,
    /// This tells one occurrence from the next. It has the id of the table's newest job, since
    /// only a job leaves a table stuck, unless a person sets the state.
    pub occurrence: String,
    pub evidence: StatusMessage,
}

/// Sends the resets of one cluster, and counts them by occurrence.
#[derive(Default)]
pub struct Resets(Mutex<HashMap<String, Attempts>>);

struct Attempts {
    count: u32,
    last_seen: Instant,
    /// Doris's answer to the last reset, if that was a refusal.
    refusal: Option<EngineError>,
}

impl StuckTable {
    /// Describes a table for which [`rules::judge`] has found no job.
    pub async fn read(
        session: &mut Session<'_>,
        path: TablePath,
        id: TableId,
        state: SchemaState,
    ) -> Result<Self> {
        let name = catalog::state_name(state);
        let cluster = session.capabilities().cluster_id.unwrap_or_default();
        let newest_job = jobs::newest_of_table(session, &path).await?;
        let occurrence = format!("{name} {cluster} {id} {newest_job}");
        let evidence = Reason::Orphaned.because(format!(
            "table {path} (id {id}) is {name} with no live schema change or rollup"
        ));
        Ok(Self { path, id, state, occurrence, evidence })
    }

    pub fn statement(&self) -> Result<String> {
        let name = quote::table(&self.path).map_err(refused)?;
        Ok(format!(r#"ADMIN SET TABLE {name} STATUS PROPERTIES ("state" = "NORMAL")"#))
    }

    /// Says that the table stays stuck because repairs are disabled, and how a person resets it.
    pub fn left_alone(&self, why: &StatusMessage) -> StatusMessage {
        let by_hand = self.statement().map(|it| format!("; to reset it by hand, run {it}"));
        Reason::Orphaned.because(format!(
            "{}, and takes no DDL; {why}{}",
            self.evidence,
            by_hand.unwrap_or_default()
        ))
    }
}

impl Resets {
    /// Checks whether a table that was read in `state` is stuck in WAITING_STABLE. It changes
    /// nothing.
    pub async fn check(
        &self,
        pool: &Pool,
        path: &TablePath,
        id: TableId,
        state: SchemaState,
        disabled_reason: Option<&StatusMessage>,
    ) -> Result<StateCheck> {
        if state != SchemaState::WaitingStable {
            return Ok(StateCheck::NotWaiting);
        }
        let mut session = pool.session().await?;
        let listing = jobs::list_live(&mut session, &path.database).await?;
        if let Err(owner) = rules::judge(&listing, &path.table, (id, state)) {
            return Ok(StateCheck::Owned(owner));
        }
        let table = StuckTable::read(&mut session, path.clone(), id, state).await?;
        let obstacle = self.failure(&table).or(disabled_reason.map(|why| table.left_alone(why)));
        Ok(obstacle.map_or(StateCheck::Stuck(table), StateCheck::LeftAlone))
    }

    /// Says what a person can do, if this occurrence has had all of its resets.
    pub fn failure(&self, table: &StuckTable) -> Option<StatusMessage> {
        let mut known = self.0.lock();
        known.retain(|_, attempts| attempts.last_seen.elapsed() < FORGET_AFTER);
        let attempts = known.get_mut(&table.occurrence)?;
        attempts.last_seen = Instant::now();
        if attempts.count < MAX_RESETS {
            return None;
        }
        let cause = match &attempts.refusal {
            Some(refusal) => {
                format!("were refused ({:.300}); remove that cause", refusal.to_string())
            }
            None => "have not lasted; find what sets the state in the master's fe.log and \
                     fe.audit.log, and stop it or restart the master"
                .into(),
        };
        Some(Reason::RepairFailed.because(format!(
            "{}, and {MAX_RESETS} resets {cause}, and then run {}",
            table.evidence,
            table.statement().ok()?
        )))
    }

    /// Returns the table to NORMAL, if a second listing also shows that no job owns its state.
    /// Returns the message for an Event.
    pub async fn reset(&self, pool: &Pool, table: &StuckTable) -> Result<StatusMessage> {
        let StuckTable { path, id, state, occurrence, evidence } = table;
        let statement = table.statement()?;
        let mut session = pool.session().await?;
        // Any other state is reset on an approval, which covers only one occurrence.
        if *state != SchemaState::WaitingStable {
            let again = StuckTable::read(&mut session, path.clone(), *id, *state).await?;
            if again.occurrence != *occurrence {
                return Err(EngineError::table_changed());
            }
        }
        let read = RecentRead::now();
        if Guard::SecondJobListing.is_on() {
            let listing = jobs::list_live(&mut session, &path.database).await?;
            rules::judge(&listing, &path.table, (*id, *state))
                .map_err(|owner| ErrorKind::TableBusy.because(owner))?;
        }
        read.check()?;
        let sent = session.run(&statement).await;
        if sent.as_ref().err().is_none_or(EngineError::is_answer) {
            self.count(occurrence, sent.clone().err());
        }
        sent?;
        Ok(Reason::StateReset
            .because(format!("{evidence}, on two checks, so it was reset to NORMAL")))
    }

    /// How many resets this occurrence has had.
    pub fn attempts(&self, table: &StuckTable) -> u32 {
        self.0.lock().get(&table.occurrence).map_or(0, |attempts| attempts.count)
    }

    fn count(&self, occurrence: &str, refusal: Option<EngineError>) {
        let mut known = self.0.lock();
        let count = known.get(occurrence).map_or(0, |attempts| attempts.count) + 1;
        known.insert(occurrence.into(), Attempts { count, last_seen: Instant::now(), refusal });
    }
}
