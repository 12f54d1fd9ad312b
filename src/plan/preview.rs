//! Previews what the operator would do about a Table or a job, for `tablekeeper plan`. It calls the
//! operator's own planner, so that the two agree.

use jiff::Timestamp;
use serde::Serialize;

use super::{
    approval, diff, next,
    next::{Found, Operation, OwnedTable, Plan, Situation},
    ownership,
    ownership::Ownership,
    statements,
};
use crate::{
    api::{MAX_CHANGES, Management},
    schema::{
        Buckets, Change, Column, ColumnDefault, Declaration, Definition, Dialect, Invalid,
        LiveTable, Past, View,
    },
    status::{Outcome, Reason, StatusMessage, text},
};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub action: Action,
    /// Each line begins with `+`, `-` or `~`.
    pub diff: Vec<String>,
    pub steps: Vec<Statement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// This lists what the table has beyond the spec, and keeps.
    pub drift: Vec<String>,
    pub notes: Vec<String>,
    /// This is the field that a refusal is about, if it is about one.
    #[serde(skip)]
    pub invalid: Option<Invalid>,
    /// Whether the refusal is of an edit that only a new table can have.
    #[serde(skip)]
    pub needs_successor: bool,
    /// Whether the changes are of a kind that can break a view.
    #[serde(skip)]
    pub puts_views_at_risk: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Action {
    #[default]
    None,
    Create,
    Change,
    Delete,
    Refuse,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    pub statement: String,
    pub rewrites: bool,
    pub loses_data: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub breaks_views: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Preview {
    pub fn refusal(why: impl ToString) -> Self {
        Self { action: Action::Refuse, notes: vec![why.to_string()], ..Self::default() }
    }

    fn stall(why: &StatusMessage, management: Management, invalid: Option<Invalid>) -> Self {
        let invalid = invalid.filter(|_| why.reason == Reason::InvalidSpec);
        let needs_successor =
            why.reason == Reason::SpecDiffers && management != Management::Observe;
        Self { invalid, needs_successor, ..Self::refusal(why) }
    }
}

pub fn of_table(
    situation: &Situation<'_>,
    declared: &Declaration,
    live: Option<&LiveTable>,
    now: Timestamp,
) -> Preview {
    let Situation { table, me, dialect, .. } = situation;
    let status = table.status.clone().unwrap_or_default();
    let mut drift = Vec::new();
    let mut notes = Vec::new();
    let mut invalid = None;
    let ownership = ownership::judge(table, me, live, *dialect);
    let adopts = matches!(ownership, Ownership::Unmarked | Ownership::Contested);
    if adopts {
        notes.push("it is adopted, and gets an owner marker".into());
    }
    let found = match (ownership, live) {
        (Ownership::Blocked(outcome), _) => Found::Blocked(outcome),
        (_, None) => {
            invalid = dialect.vet(declared, &Definition::default()).err();
            Found::Nothing
        }
        (_, Some(live)) => {
            let mut past = Past { seen: ownership::seen_in(&status, live), ..status.past.clone() };
            let spec = (declared, table.spec.management);
            let diff = diff::remember_and_compare(spec, live, &mut past, *dialect, now);
            invalid.clone_from(&diff.invalid);
            if adopts && let Some(why) = next::refusal_to_adopt(situation, declared, live, &diff) {
                return Preview::stall(&why, table.spec.management, invalid);
            }
            drift = [&diff.drift[..], &diff.extras].concat();
            if diff.changes.len() > MAX_CHANGES {
                notes.push(format!(
                    "these are the first {MAX_CHANGES} of {} changes",
                    diff.changes.len()
                ));
            }
            let health = Outcome::Ready(Reason::MatchesSpec.because("it matches"));
            Found::Held(OwnedTable {
                live,
                diff,
                health,
                has_stale_marker: false,
                never_activated: false,
            })
        }
    };
    let mut preview = match (next::plan(situation, declared, found), live) {
        (Plan::Apply(Operation::Create(declared)), _) => creation(situation, declared),
        (Plan::Alter(_, changes), Some(live)) => {
            of_changes(&changes, &table.spec.database, live, &status.past, *dialect)
        }
        (Plan::Done(Outcome::Ready(_)), _) => Preview::default(),
        (Plan::Done(outcome), _) => {
            return Preview::stall(outcome.message(), table.spec.management, invalid);
        }
        _ => return Preview::refusal("its next step depends on the health of its servers"),
    };
    preview.notes.extend(notes);
    Preview { drift, ..preview }
}

fn creation(Situation { table, dialect, .. }: &Situation<'_>, declared: &Declaration) -> Preview {
    let definition = dialect.align(declared.clone(), &Definition::default()).definition;
    let statement = match dialect.creation(&table.path(), &definition) {
        Ok(statement) => Statement { statement, ..Statement::default() },
        Err(why) => return Preview::refusal(why),
    };
    let mut steps = vec![statement];
    let empty = Definition { partitions: Vec::new(), ..definition.clone() };
    let later = definition.partitions.iter().skip(dialect.partitions_at_creation(&definition));
    for addition in later.cloned().map(Change::AddPartition) {
        let effect = dialect.assess(&table.path(), &addition, &empty);
        steps
            .extend(effect.map(|it| Statement { statement: it.statement, ..Statement::default() }));
    }
    let stored = definition.columns.iter().map(|new| format!("+ {}", column(new, *dialect)));
    let diff =
        stored.chain(expressions(declared).into_iter().map(|it| format!("+ {it}"))).collect();
    let notes = dialect.cautions(&definition);
    Preview { action: Action::Create, diff, steps, notes, ..Preview::default() }
}

/// Describes each computed column, and the watermark.
fn expressions(table: &Declaration) -> Vec<String> {
    let columns = table.computed_columns.iter().map(|it| {
        let comment = it.comment.as_ref().map(|text| format!(" COMMENT {text:?}"));
        format!("column {:?} AS {}{}", it.name, it.expression, comment.unwrap_or_default())
    });
    let watermark = table
        .watermark
        .iter()
        .map(|it| format!("watermark for {:?} AS {}", it.column, it.expression));
    columns.chain(watermark).collect()
}

/// Returns the lines of the diff for the computed columns and the watermark.
fn expression_lines(before: &Definition, after: &Definition, dialect: &dyn Dialect) -> Vec<String> {
    let [old, new] = [before, after].map(|table| expressions(&dialect.with_expressions(table)));
    let removed = old.iter().filter(|it| !new.contains(it)).map(|it| format!("- {it}"));
    removed.chain(new.iter().filter(|it| !old.contains(it)).map(|it| format!("+ {it}"))).collect()
}

pub fn of_changes(
    changes: &[Change],
    database: &str,
    live: &LiveTable,
    past: &Past,
    dialect: &dyn Dialect,
) -> Preview {
    let plan = match statements::plan(changes, database, live, dialect) {
        Ok(plan) => plan,
        Err(why) => return Preview::refusal(why),
    };
    let effects = plan.lines.into_iter().filter_map(|line| line.effect);
    let steps: Vec<Statement> = effects
        .map(|effect| Statement {
            statement: effect.statement,
            rewrites: effect.rewrites,
            loses_data: effect.is_destructive,
            breaks_views: effect.breaks_views,
            note: effect.note,
        })
        .collect();
    if steps.is_empty() {
        return Preview::default();
    }
    let diff = changes.iter().flat_map(|change| lines(change, &live.definition, dialect));
    let diff = diff.chain(expression_lines(&live.definition, &plan.result, dialect)).collect();
    let digest = plan.digest.map(|loss| approval::unspent(loss, past, None));
    let puts_views_at_risk = changes.iter().any(View::is_at_risk_from);
    Preview {
        action: Action::Change,
        diff,
        steps,
        digest,
        puts_views_at_risk,
        ..Preview::default()
    }
}

/// Returns the lines of the diff for one change.
fn lines(change: &Change, live: &Definition, dialect: &dyn Dialect) -> Vec<String> {
    let subject = change.subjects().concat();
    let from_to = |from: Option<String>, to: String| {
        format!("~ {subject}: {} -> {to}", from.unwrap_or("none".into()))
    };
    let buckets = |buckets: Buckets| match buckets {
        Buckets::Count(count) => count.to_string(),
        Buckets::Auto => "Auto".into(),
    };
    vec![match change {
        Change::AddColumn { column: new, .. } => format!("+ {}", column(new, dialect)),
        Change::ModifyColumn(new) => {
            let Some(old) = live.column(&new.name) else {
                return vec![format!("~ {}", column(new, dialect))];
            };
            return vec![
                format!("- {}", column(old, dialect)),
                format!("+ {}", column(&new.over(old), dialect)),
            ];
        }
        Change::RenameColumn(rename) => format!("~ {subject} -> {:?}", rename.to),
        Change::Properties { set, unset } => {
            let property = |sign, key: &String, value: &String| {
                let value =
                    if text::is_secret(key) { "(hidden)".into() } else { format!("{value:?}") };
                format!("{sign} property {key:?} = {value}")
            };
            let mut lines = Vec::new();
            for key in set.keys().chain(unset).filter(|key| !dialect.holds_expression(key)) {
                if let Some(old) = live.properties.get(key) {
                    lines.push(property('-', key, old));
                }
                if let Some(new) = set.get(key) {
                    lines.push(property('+', key, new));
                }
            }
            return lines;
        }
        Change::SetComment(new) => {
            from_to(live.comment.as_ref().map(|old| format!("{old:?}")), format!("{new:?}"))
        }
        Change::SetBuckets(new) => from_to(live.buckets.map(buckets), buckets(*new)),
        Change::SetReplicas(new) | Change::SetPartitionReplicas(new) => {
            from_to(live.replicas.map(|old| old.to_string()), new.to_string())
        }
        Change::Rename(new) => from_to(Some(live.name.clone()), new.clone()),
        Change::OrderColumns(names) => format!("~ {subject}: {}", names.join(", ")),
        Change::ModifyPartitions { names, replicas, properties } => {
            let replicas = replicas.map(|count| format!("replicas = {count}"));
            let settings = properties.iter().map(|(key, value)| format!("{key} = {value:?}"));
            format!(
                "~ {}: {}",
                text::named("partition", names),
                text::list(settings.chain(replicas))
            )
        }
        Change::RecoverPartition(_) | Change::RecoverTable(_) => {
            format!("+ {subject}, with its rows")
        }
        Change::ResumePartitioning => return Vec::new(),
        Change::AddPartition(_)
        | Change::AddIndex(_)
        | Change::BuildIndex(_)
        | Change::AddRollup(_) => format!("+ {subject}"),
        Change::DropColumn(_)
        | Change::DropPartition(_)
        | Change::DropIndex(_)
        | Change::DropRollup(_)
        | Change::Truncate(_) => {
            format!("- {subject}")
        }
    }]
}

fn column(column: &Column, dialect: &dyn Dialect) -> String {
    let words = [
        Some(format!("column {:?} {}", column.name, dialect.spell(&column.data_type.kind))),
        column.generated_as.as_ref().map(|expression| format!("AS ({expression})")),
        (!column.data_type.nullable).then(|| "NOT NULL".into()),
        column.aggregate.as_ref().map(|aggregate| aggregate.function.to_uppercase()),
        column.default.as_ref().map(|default| match default {
            ColumnDefault::Value(value) => format!("DEFAULT {value:?}"),
            ColumnDefault::Function(function) => format!("DEFAULT {function}"),
        }),
        column.comment.as_ref().map(|comment| format!("COMMENT {comment:?}")),
    ];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}

#[cfg(test)]
mod tests;
