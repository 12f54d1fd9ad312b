//! Decides the next operation for a Table, or the reason why there is none.

use super::{diff::Diff, digest, loss, recovery, statements};
use crate::{
    api::{DeletionPolicy, Grant, MAX_CHANGES, Management, Table, annotation, require_quotes},
    schema::{Change, Column, Declaration, Definition, Dialect, LiveTable, Owner, SchemaState},
    status::{Outcome, Reason, StatusMessage, text},
};

const CANNOT: &str = "cannot be changed to match the spec";

/// A call to the engine that a Table needs. Each carries the data that it was decided on, so that
/// the driver can check that again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation<'a> {
    Create(&'a Declaration),
    /// Write this Table's owner marker on a table that has none, or has another Table's.
    Mark(&'a LiveTable),
    /// Rewrite this Table's owner marker, which has a former name of the installation or the table, or an older format. If the write
    /// fails, the old marker still holds and the Table reports this outcome.
    RenewMarker(&'a LiveTable, Outcome),
    /// Drop a table that never had a leader, so that it is created again.
    Discard,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Plan<'a> {
    Apply(Operation<'a>),
    /// An AlterJob with this name is to make these changes.
    Alter(String, Vec<Change>),
    /// Nothing is to be sent, and the Table reports this outcome.
    Done(Outcome),
}

/// What the Table asks for, and what it is allowed.
pub struct Situation<'a> {
    pub table: &'a Table,
    pub me: &'a Owner,
    pub dialect: &'a dyn Dialect,
    pub grant: Grant,
    pub suspension: Option<&'a StatusMessage>,
    pub repair_disabled_reason: Option<&'a StatusMessage>,
}

/// What the engine has under the Table's name.
pub enum Found<'a> {
    Nothing,
    /// The Table may adopt this table.
    Unowned(&'a LiveTable, Diff),
    /// The Table owns or observes this table.
    Held(OwnedTable<'a>),
    /// The Table may do nothing, and reports this outcome.
    Blocked(Outcome),
}

pub struct OwnedTable<'a> {
    pub live: &'a LiveTable,
    pub diff: Diff,
    pub health: Outcome,
    /// Whether the owner marker is this Table's, but not as it would be written now.
    pub has_stale_marker: bool,
    /// Whether it is proven that the coordinator never noticed the table.
    pub never_activated: bool,
}

pub fn plan<'a>(
    situation: &Situation<'_>,
    declared: &'a Declaration,
    found: Found<'a>,
) -> Plan<'a> {
    if situation.table.spec.deletion_policy == DeletionPolicy::Drop
        && situation.grant < Grant::UseAndDrop
    {
        return stalled(
            Reason::AccessDenied,
            "deletionPolicy: Drop needs allowDrop in the Engine's access; add that, or use Retain",
        );
    }
    let plan = match found {
        Found::Blocked(outcome) => Plan::Done(outcome),
        Found::Nothing => {
            let quoted = require_quotes(&situation.table.unquoted(), None, &declared.definition);
            match quoted.and_then(|()| situation.dialect.vet(declared, &Definition::default())) {
                Ok(()) => Plan::Apply(Operation::Create(declared)),
                Err(invalid) => Plan::Done(invalid.into()),
            }
        }
        Found::Unowned(live, _) | Found::Held(OwnedTable { live, .. })
            if live.state == SchemaState::Restoring =>
        {
            busy("the table is being restored")
        }
        Found::Unowned(live, _) if live.state != SchemaState::Normal => {
            busy("the table cannot be marked while the engine has a job on it")
        }
        Found::Unowned(live, diff) => match refusal_to_adopt(situation, declared, live, &diff) {
            Some(why) => Plan::Done(Outcome::Stalled(why)),
            None => Plan::Apply(Operation::Mark(live)),
        },
        Found::Held(held) => converge(situation, held),
    };
    match (plan, situation.suspension) {
        (Plan::Apply(_) | Plan::Alter(..), Some(suspension)) => {
            Plan::Done(Outcome::Waiting(suspension.clone()))
        }
        (plan, _) => plan,
    }
}

/// Returns why the Table must not adopt `live`, if there is a reason. An owner marker gives the
/// right to drop, so a Table writes none on a table that it cannot manage. A Table with
/// `deletionPolicy: Drop` also refuses a table that is new to it and differs from the spec, since
/// that may be someone else's.
pub fn refusal_to_adopt(
    Situation { table, dialect, .. }: &Situation<'_>,
    declared: &Declaration,
    live: &LiveTable,
    diff: &Diff,
) -> Option<StatusMessage> {
    if let Some(invalid) = &diff.invalid {
        return Some(Reason::InvalidSpec.because(invalid));
    }
    let checked = if diff.impossible.is_empty() {
        statements::check_edit(&diff.changes, &table.spec.database, live, *dialect)
    } else {
        Err(text::list(&diff.impossible))
    };
    let result = match checked {
        Ok(statement_plan) => statement_plan.result,
        Err(why) => {
            let message = format!(
                "the table is not adopted, since it {CANNOT}: {why}; tablekeeper import writes a spec that matches"
            );
            return Some(Reason::SpecDiffers.because(message));
        }
    };
    let is_first_sight = table.status.as_ref().is_none_or(|status| status.table_id.is_none());
    let would_drop = table.spec.deletion_policy == DeletionPolicy::Drop;
    if !would_drop || !is_first_sight || table.annotation(annotation::TAKE_OVER) == Some("true") {
        return None;
    }
    let wanted = &dialect.align(declared.clone(), &live.definition).definition;
    let is_other = |column: &&Column| {
        wanted.column(&column.name).is_none_or(|it| it.data_type.kind != column.data_type.kind)
    };
    let others: Vec<&String> = result.columns.iter().filter(is_other).map(|it| &it.name).collect();
    let difference = if !wanted.columns.is_empty() && !others.is_empty() {
        format!(
            "has {} that the spec does not name, or gives another type",
            text::named("column", others)
        )
    } else if !diff.changes.is_empty() {
        format!(
            "differs from the spec in {}",
            text::list(diff.changes.iter().flat_map(Change::subjects))
        )
    } else {
        return None;
    };
    Some(Reason::Conflict.because(format!(
        "table {} {difference}, so it may be someone else's; to own it, and drop it with this \
         Table, annotate the Table with {}=true",
        table.path(),
        annotation::TAKE_OVER
    )))
}

fn stalled(reason: Reason, message: impl std::fmt::Display) -> Plan<'static> {
    Plan::Done(Outcome::Stalled(reason.because(message)))
}

fn busy(why: &str) -> Plan<'static> {
    Plan::Done(Outcome::Waiting(Reason::TableBusy.because(why)))
}

/// Plans for a table that the Table already owns or observes.
fn converge<'a>(situation: &Situation<'_>, held: OwnedTable<'a>) -> Plan<'a> {
    if !held.diff.vanished.is_empty() {
        let offer = recovery::offer(situation.table, &held.diff.vanished);
        // A partition that is to go may hold the range of the one that is to come back.
        let is_drop = |change: &&Change| matches!(change, Change::DropPartition(_));
        let changes = Vec::from_iter(held.diff.changes.iter().filter(is_drop).cloned());
        if offer.is_some() && !changes.is_empty() {
            return alter(situation, OwnedTable { diff: Diff { changes, ..held.diff }, ..held });
        }
        if let Some(offer) = offer.filter(|offer| offer.is_accepted_by(situation.table)) {
            return Plan::Alter(job_name(situation.table, &offer.changes), offer.changes);
        }
        let why = loss::of_parts(situation.table, &held.diff.vanished, situation.dialect);
        return Plan::Done(Outcome::Stalled(why));
    }
    if !held.diff.impossible.is_empty() {
        return cannot(text::list(&held.diff.impossible));
    }
    if held.never_activated {
        let obstacle = match situation.repair_disabled_reason {
            Some(why) => Some(why.to_string()),
            None => recreation_obstacle(situation, &held),
        };
        return match obstacle {
            None => Plan::Apply(Operation::Discard),
            Some(obstacle) => stalled(
                Reason::NeverActivated,
                format!(
                    "the coordinator never noticed the table, which is not created again because \
                     {obstacle}; restart the coordinator"
                ),
            ),
        };
    }
    // A partition of a table that the coordinator has not noticed would stop all its elections.
    if held.health.message().reason == Reason::NeverActivated {
        return Plan::Done(held.health);
    }
    let may_mark = situation.suspension.is_none()
        && situation.table.spec.management != Management::Observe
        && held.live.state == SchemaState::Normal;
    if !held.diff.changes.is_empty() {
        alter(situation, held)
    } else if held.has_stale_marker && may_mark {
        Plan::Apply(Operation::RenewMarker(held.live, held.health))
    } else {
        Plan::Done(held.health)
    }
}

fn alter(Situation { table, dialect, .. }: &Situation<'_>, held: OwnedTable<'_>) -> Plan<'static> {
    let mut changes = held.diff.changes;
    if table.spec.management == Management::Observe {
        let subjects = text::list(changes.iter().flat_map(Change::subjects));
        return stalled(
            Reason::SpecDiffers,
            format!(
                "the table differs from the spec in {subjects}, and is only observed; make the spec match, or change management"
            ),
        );
    }
    let quoted = require_quotes(&table.unquoted(), Some(&changes), &held.live.definition);
    if let Some(invalid) = quoted.err().or(held.diff.invalid) {
        return Plan::Done(invalid.into());
    }
    if held.live.state != SchemaState::Normal {
        return busy("the spec is applied once the engine's job on this table has ended");
    }
    if let Err(why) = statements::check_edit(&changes, &table.spec.database, held.live, *dialect) {
        return cannot(why);
    }
    changes.truncate(MAX_CHANGES);
    Plan::Alter(job_name(table, &changes), changes)
}

fn cannot(why: String) -> Plan<'static> {
    stalled(
        Reason::SpecDiffers,
        format!(
            "the table {CANNOT}: {why}; revert that edit, or move to a new table as tablekeeper plan shows"
        ),
    )
}

/// Names the job for these changes. The same plan for the same spec gets the same name, so it
/// cannot be started twice.
fn job_name(table: &Table, changes: &[Change]) -> String {
    let uid = table.metadata.uid.as_deref().unwrap_or_default();
    let generation = table.metadata.generation.unwrap_or_default();
    let stem = format!("{:.200}", table.metadata.name.as_deref().unwrap_or_default());
    let hash = digest::of_plan(uid, generation, changes);
    format!("{}-{generation}-{hash:.7}", stem.trim_end_matches('.'))
}

/// Returns why a table that never had a leader may not be dropped and created again, if there is a
/// reason.
fn recreation_obstacle(situation: &Situation<'_>, held: &OwnedTable<'_>) -> Option<String> {
    let is_our_creation = held.live.marker.naming(situation.me).is_some_and(|owner| owner.created);
    let obstacle = if situation.table.spec.management != Management::Full {
        "management is not Full"
    } else if !is_our_creation {
        "Tablekeeper did not create it"
    } else if held.live.in_lake {
        "a lake table cannot be created twice"
    } else if !held.diff.drift.is_empty()
        || !held.diff.extras.is_empty()
        || situation.table.current_path() != situation.table.path()
    {
        "it has more than the spec names"
    } else {
        return None;
    };
    Some(obstacle.into())
}

#[cfg(test)]
mod tests;
