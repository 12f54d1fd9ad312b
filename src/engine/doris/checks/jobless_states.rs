//! Finds the tables that stay in state SCHEMA_CHANGE or ROLLUP although they have no job.
//!
//! No known bug leaves a table so, and a job may exist that no list shows. A person therefore has
//! to approve each reset.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::round::Round;
use crate::{
    engine::{
        doris::{
            client::{catalog::Database, jobs},
            stuck_state,
            stuck_state::StuckTable,
        },
        error::Result,
        findings::Remedy,
    },
    plan::digest::digest,
    schema::{AssignmentId, SchemaState, TableId},
    status::Reason,
};

pub const WHAT: &str = "states without a job";

#[derive(Default)]
pub struct JoblessStates(BTreeMap<TableId, Occurrence>);

/// One unbroken time for which a table has been seen in one state, with no job.
struct Occurrence {
    /// This is [`StuckTable::occurrence`] with the number of its resets, so that a state which
    /// returns after a reset needs an approval of its own.
    facts: String,
    since: Instant,
    /// The digest that approves the reset.
    digest: String,
}

impl JoblessStates {
    pub async fn check(&mut self, round: &mut Round<'_>, database: &Database) -> Result<()> {
        let busy = database.stored().filter_map(|(name, row)| {
            let state = row
                .state
                .filter(|it| matches!(it, SchemaState::SchemaChange | SchemaState::Rollup));
            Some((name, row.id, state?))
        });
        let busy: Vec<_> = busy.collect();
        self.0.retain(|known, _| busy.iter().any(|(_, id, _)| id == known));
        if busy.is_empty() || (!round.is_full && self.0.is_empty()) {
            return Ok(());
        }
        let listing = jobs::list_live(&mut round.session, &database.name).await?;
        for (name, id, state) in busy {
            if stuck_state::judge(&listing, name, (id, state)).is_err() {
                self.0.remove(&id);
                continue;
            }
            let table =
                StuckTable::read(&mut round.session, database.path(name), id, state).await?;
            let facts = format!("{} {}", table.occurrence, round.resets.attempts(&table));
            let known = self.0.remove(&id).filter(|known| known.facts == facts);
            let occurrence = known.unwrap_or_else(|| Occurrence::new(round, facts));
            if round.has_lasted(occurrence.since) {
                occurrence.report(round, table);
            }
            self.0.insert(id, occurrence);
        }
        Ok(())
    }
}

impl Occurrence {
    fn new(round: &Round<'_>, facts: String) -> Self {
        // Two occurrences can look alike in Doris. An annotation that is already on the Engine
        // was meant for an earlier one, so this one then asks for another digest.
        let mut asked = digest(&facts);
        if round.scope.policy.approval.as_ref() == Some(&asked) {
            asked = digest(&asked);
        }
        Self { facts, since: Instant::now(), digest: asked }
    }

    fn report(&self, round: &mut Round<'_>, table: StuckTable) {
        let id = AssignmentId::Table(table.id);
        let (path, approval) = (table.path.clone(), round.scope.approval);
        let evidence = format!("{}, and takes no DDL", table.evidence);
        let why = if let Some(failure) = round.resets.failure(&table) {
            failure
        } else if approval.given != Some(&self.digest) {
            let (how, digest) = (approval.how, &self.digest);
            Reason::Orphaned.because(format!("{evidence}; to reset it to NORMAL, {how}{digest}"))
        } else if let Some(why) = round.scope.disabled_reason_of(&path, id) {
            let remedy = |what| Remedy { id, path: path.clone(), what };
            round.report.remedies.extend(table.statement().ok().map(remedy));
            table.left_alone(&why)
        } else {
            return round.stuck.push(table);
        };
        round.report.findings.push((path, why));
    }
}
