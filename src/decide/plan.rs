//! The next step for a Table, or the reason why there is none.

use sha2::{Digest, Sha256};

use super::{deletion, diff::Diff, ownership};
use crate::{
    api::{DeletionPolicy, Grant, MAX_LEDGER_ENTRIES, Management, Table, Verdict, annotation},
    model::{
        Declaration, DeletionTarget, LiveTable, Note, Owner, Partition, Reason, Sighting, TableId,
        text,
    },
};

/// Each step carries the observation that it rests on, for the driver to check again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    Create(&'a Declaration),
    /// Write our marker, over none or over another Table's.
    Mark(&'a LiveTable),
    /// Drop a table that never had a leader, so that it is created again.
    Discard(&'a Sighting),
    CreatePartitions(&'a LiveTable, Vec<String>),
    Drop(&'a LiveTable, &'a Sighting, DeletionTarget),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Plan<'a> {
    Take(Step<'a>),
    AwaitApproval { digest: String, note: Note },
    Rest(Verdict),
}

/// What the Table asks for, and what it is allowed.
pub struct Situation<'a> {
    pub table: &'a Table,
    pub me: &'a Owner,
    pub grant: Grant,
    pub suspension: Option<&'a Note>,
    pub repair_ban: Option<&'a Note>,
}

/// What stands under the Table's name.
pub enum Found<'a> {
    Nothing,
    Unowned(&'a LiveTable),
    Held(Held<'a>),
    Barred(Verdict),
}

pub struct Held<'a> {
    pub live: &'a LiveTable,
    pub sighting: &'a Sighting,
    pub diff: Diff,
    pub health: Verdict,
    /// Whether it is proven that the coordinator never noticed the table.
    pub never_activated: bool,
}

pub fn plan<'a>(
    situation: &Situation<'_>,
    declared: &'a Declaration,
    found: Found<'a>,
) -> Plan<'a> {
    let table = situation.table;
    if table.spec.deletion_policy == DeletionPolicy::Drop && situation.grant < Grant::UseAndDrop {
        return stalled(
            Reason::AccessDenied,
            "deletionPolicy: Drop needs allowDrop in the Engine's access",
        );
    }
    let path = ownership::whereabouts(table);
    let plan = match found {
        Found::Barred(verdict) => Plan::Rest(verdict),
        _ if path != table.path() => {
            let message = format!(
                "the table is named {:?} and cannot be renamed; restore spec.name",
                path.table
            );
            stalled(Reason::SpecDiffers, message)
        }
        Found::Nothing => Plan::Take(Step::Create(declared)),
        Found::Unowned(live) => Plan::Take(Step::Mark(live)),
        Found::Held(held) => converge(situation, held),
    };
    match (plan, situation.suspension) {
        (Plan::Take(_), Some(suspension)) => Plan::Rest(Verdict::Waiting(suspension.clone())),
        (plan, _) => plan,
    }
}

fn stalled(reason: Reason, message: impl std::fmt::Display) -> Plan<'static> {
    Plan::Rest(Verdict::Stalled(reason.because(message)))
}

fn converge<'a>(situation: &Situation<'_>, held: Held<'a>) -> Plan<'a> {
    let Diff { differences, partitions_to_create, partitions_to_drop, .. } = &held.diff;
    let mut differences = differences.clone();
    if situation.table.spec.management == Management::Observe {
        let missing =
            partitions_to_create.iter().map(|name| format!("partition {name:?} is missing"));
        let surplus =
            partitions_to_drop.iter().map(|p| format!("partition {:?} still exists", p.name));
        differences.extend(missing.chain(surplus));
    }
    if !differences.is_empty() {
        let differences = text::list(differences);
        return stalled(
            Reason::SpecDiffers,
            format!("the table differs from the spec: {differences}"),
        );
    }
    if held.never_activated {
        return match situation
            .repair_ban
            .map(Note::to_string)
            .or_else(|| recreation_obstacle(situation, &held))
        {
            None => Plan::Take(Step::Discard(held.sighting)),
            Some(obstacle) => stalled(
                Reason::NeverActivated,
                format!(
                    "the coordinator never noticed the table, which is not created again because \
                     {obstacle}; restart the coordinator"
                ),
            ),
        };
    }
    if !partitions_to_create.is_empty() {
        return Plan::Take(Step::CreatePartitions(held.live, partitions_to_create.clone()));
    }
    if !partitions_to_drop.is_empty() {
        return drop_partitions(situation, &held);
    }
    Plan::Rest(held.health)
}

fn recreation_obstacle(situation: &Situation<'_>, held: &Held<'_>) -> Option<String> {
    let is_our_creation = held.live.marker.naming(situation.me).is_some_and(|owner| owner.created);
    let obstacle = if situation.table.spec.management != Management::Full {
        "management is not Full"
    } else if !is_our_creation {
        "Tablekeeper did not create it"
    } else if held.live.in_lake {
        "a lake table cannot be created twice"
    } else if !held.diff.drift.is_empty() {
        "it has more than the spec names"
    } else {
        return None;
    };
    Some(obstacle.into())
}

fn drop_partitions<'a>(situation: &Situation<'_>, held: &Held<'a>) -> Plan<'a> {
    let (table, doomed) = (situation.table, &held.diff.partitions_to_drop);
    let names = text::named("partition", doomed.iter().map(|partition| &partition.name));
    if situation.grant < Grant::UseAndDrop {
        return stalled(
            Reason::AccessDenied,
            format!("dropping {names} needs allowDrop in the Engine's access"),
        );
    }
    if let Err(why) = ownership::may_drop(table, situation.me, held.live) {
        return stalled(
            Reason::Conflict,
            format!("cannot drop {names} from the table, because {why}"),
        );
    }
    let digest = digest(held.live.id, doomed);
    if table.annotation(annotation::APPROVE) != Some(&digest) {
        let note = Reason::AwaitingApproval.because(format!(
            "dropping {names} loses data; to approve, annotate the Table with {}={digest}",
            annotation::APPROVE
        ));
        return Plan::AwaitApproval { digest, note };
    }
    let ledger = table.status.iter().flat_map(|status| &status.ledger);
    if ledger.filter(|entry| entry.dropped_at.is_some()).count() + 1 >= MAX_LEDGER_ENTRIES {
        let note =
            Reason::LedgerFull.because(format!("dropping {names} waits for earlier deletions"));
        return Plan::Rest(Verdict::Waiting(note));
    }
    Plan::Take(Step::Drop(
        held.live,
        held.sighting,
        deletion::target(&table.path(), held.sighting, Some(doomed.clone())),
    ))
}

/// Covers ids, not only names, so that an old approval cannot drop a new partition.
/// Approvals are kept in Git: the same drop must give the same digest in every release.
fn digest(table: TableId, partitions: &[Partition]) -> String {
    let mut partitions = partitions.to_vec();
    partitions.sort();
    let mut hash = Sha256::new_with_prefix(format!("table {table}\n"));
    for Partition { id, name } in partitions {
        hash.update(format!("dropPartition {id} {name}\n"));
    }
    hash.finalize().iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::PartitionId;

    #[test]
    fn a_digest_is_fixed_and_covers_every_id() {
        let of = |table, ids: &[i64]| {
            let partition = |id: &i64| Partition { id: PartitionId(*id), name: "eu".into() };
            digest(TableId(table), &ids.iter().map(partition).collect::<Vec<_>>())
        };
        assert_eq!(of(7, &[1]), "940b4d30f992");
        assert_eq!(of(7, &[1, 2]), of(7, &[2, 1]));
        assert_ne!(of(7, &[1]), of(7, &[2]));
        assert_ne!(of(7, &[1]), of(8, &[1]));
    }
}
