//! Writes the statement for each change to a Doris table, and says what it would lose or rewrite.

use std::collections::BTreeMap;

use super::{create, properties, quote, retention, types, types::Conversion};
use crate::schema::{
    Buckets, Change, Column, Definition, Effect, KeyModel, Rename, TablePath, TypeKind,
};

type Assessed = Result<Effect, String>;

const RECYCLED: &str = "its rows go to the recycle bin";
const TRUNCATED: &str =
    "its rows are lost, and not every release of Doris keeps them in the recycle bin";

/// Splits a change into steps, each of which is one statement.
pub fn steps(change: Change, table: &Definition) -> Vec<Change> {
    match change {
        // An NGRAM_BF index is built by the schema change itself.
        Change::AddIndex(ref index) if index.kind != "NGRAM_BF" => {
            let build = Change::BuildIndex(index.name.clone());
            vec![change, build]
        }
        // The table's default goes last, so that a job that stops halfway still leaves the table
        // different from its spec.
        Change::SetReplicas(count) if table.is_partitioned() => {
            vec![Change::SetPartitionReplicas(count), Change::SetReplicas(count)]
        }
        Change::Properties { set, unset } => properties::statements(set, unset),
        other => vec![other],
    }
}

/// Returns the statement for `step` with its consequences, or why Doris cannot take the step.
pub fn effect(path: &TablePath, step: &Change, table: &Definition) -> Assessed {
    let name = quote::table(path)?;
    let alter = |clause: String| Effect::safe(format!("ALTER TABLE {name} {clause}"));
    let set = |key: &str, value: &u32| format!(r#"SET ("{key}" = "{value}")"#);
    check(step, table)?;
    let effect = match step {
        Change::AddColumn { column, is_key, after } => {
            // A new key column goes after the last key column, unless it is given a place.
            let last_key = if *is_key { table.key.last() } else { None };
            let definition = create::column(column, *is_key)?;
            let position = match after.as_ref().or(last_key) {
                Some(after) => format!(" AFTER {}", quote::name(after)?),
                None => String::new(),
            };
            alter(format!("ADD COLUMN {definition}{position}"))
        }
        Change::DropColumn(column) => {
            alter(format!("DROP COLUMN {}", quote::name(column)?)).losing("its values are lost")
        }
        Change::RenameColumn(Rename { from, to }) => {
            alter(format!("RENAME COLUMN {} {}", quote::name(from)?, quote::name(to)?))
        }
        Change::ModifyColumn(column) => modify_column(column, table, alter)?,
        Change::Properties { set, unset } => {
            let given = properties::to_send(set, unset, table)?;
            alter(format!("SET {}", quote::properties(&given)?))
                .perhaps_losing(retention::loss(&given, &table.properties))
                .perhaps_losing(
                    properties::replicas(&given).and_then(|new| fewer_copies(new, table)),
                )
        }
        Change::SetComment(text) => alter(format!("MODIFY COMMENT {}", quote::prose(text)?)),
        Change::SetBuckets(buckets) => alter(format!(
            "MODIFY DISTRIBUTION {}",
            create::distribution(&table.bucket_key, Some(*buckets))?
        ))
        .noting("existing partitions keep their buckets"),
        Change::SetReplicas(count) if table.is_partitioned() => {
            alter(set("default.replication_num", count)).noting("for new partitions")
        }
        Change::SetReplicas(count) => alter(set(properties::REPLICATION_NUM, count))
            .noting("for the existing rows")
            .perhaps_losing(fewer_copies(*count, table)),
        Change::SetPartitionReplicas(count) => {
            alter(format!("MODIFY PARTITION (*) {}", set(properties::REPLICATION_NUM, count)))
                .noting("for every existing partition")
                .perhaps_losing(fewer_copies(*count, table))
        }
        Change::AddPartition(partition) => alter(format!("ADD {}", create::partition(partition)?))
            .perhaps_losing(retention::loss_by_adding(table)),
        Change::DropPartition(partition) => {
            alter(format!("DROP PARTITION {}", quote::name(partition)?)).losing(RECYCLED)
        }
        Change::AddIndex(index) => alter(format!("ADD {}", create::index(index)?)),
        Change::BuildIndex(index) => {
            Effect::safe(format!("BUILD INDEX {} ON {name}", quote::name(index)?))
        }
        Change::DropIndex(index) => alter(format!("DROP INDEX {}", quote::name(index)?)),
        Change::AddRollup(rollup) => alter(format!("ADD ROLLUP {}", create::rollup(rollup)?)),
        Change::DropRollup(rollup) => alter(format!("DROP ROLLUP {}", quote::name(rollup)?)),
        Change::Truncate(partitions) if partitions.is_empty() => {
            Effect::safe(format!("TRUNCATE TABLE {name}")).losing(TRUNCATED)
        }
        Change::Truncate(partitions) => {
            Effect::safe(format!("TRUNCATE TABLE {name} PARTITION {}", quote::names(partitions)?))
                .losing(TRUNCATED)
        }
        Change::Rename(new) => alter(format!("RENAME {}", quote::name(new)?)),
    };
    Ok(Effect { rewrites: rewrites(step, table), ..effect })
}

/// Returns what is lost if `count` is fewer replicas than the table has now.
fn fewer_copies(count: u32, table: &Definition) -> Option<String> {
    let most = table.partitions.iter().filter_map(|it| it.replicas).max().or(table.replicas)?;
    (count < most)
        .then(|| format!("Doris deletes all but {count} of the {most} copies of each row"))
}

/// Finds the first materialized view that has a WHERE clause and uses the column. Doris 2.1
/// prefixes column names there with `mv_`, so an underscore counts as the edge of a name.
fn filtered_view<'a>(column: &str, table: &'a Definition) -> Option<&'a String> {
    let column = column.to_lowercase();
    let uses = |text: &str| {
        text.match_indices(&column).any(|(at, _)| {
            let before = text.get(..at).unwrap_or_default();
            let after = text.get(at + column.len()..).unwrap_or_default();
            !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
        })
    };
    table.filtered_views.iter().find(|(_, text)| uses(&text.to_lowercase())).map(|(name, _)| name)
}

/// Whether Doris must go through the table's existing rows for this step.
fn rewrites(step: &Change, table: &Definition) -> bool {
    let is_light = table.properties.get("light_schema_change").is_some_and(|on| on == "true");
    match step {
        Change::AddColumn { is_key, .. } => *is_key || !is_light,
        Change::DropColumn(name) => table.key.contains(name) || !is_light,
        Change::ModifyColumn(column) => table.column(&column.name).is_some_and(|live| {
            let from = &live.data_type;
            let to = column.over(live).data_type;
            let is_longer =
                matches!((&from.kind, &to.kind), (TypeKind::VarChar(_), TypeKind::VarChar(_)));
            *from != to && !(is_light && is_longer && from.nullable == to.nullable)
        }),
        Change::Properties { set, unset } => set
            .keys()
            .chain(unset)
            .any(|key| properties::names_columns(key) || key == "store_row_column"),
        Change::AddIndex(index) => index.kind == "NGRAM_BF",
        Change::BuildIndex(_) | Change::AddRollup(_) => true,
        _ => false,
    }
}

/// Refuses a step that Doris would refuse or misread, so that a job is not left half done.
fn check(step: &Change, table: &Definition) -> Result<(), String> {
    let is_aggregate = table.model == KeyModel::Aggregate;
    let has_tags = || properties::names_other_tags(&table.properties);
    let problem = match step {
        Change::AddColumn { column, is_key: false, .. }
            if column.aggregate.is_some() != is_aggregate =>
        {
            "a column needs an aggregate if, and only if, it is outside an aggregate key"
        }
        Change::AddColumn { column, .. } if column.auto_increment => {
            "Doris cannot add an autoIncrement column"
        }
        Change::AddColumn { column, .. }
            if !column.data_type.nullable
                && column.default.is_none()
                && !types::is_never_null(&column.data_type.kind) =>
        {
            "a new column must be nullable or have a default"
        }
        Change::DropColumn(name) if places_rows(name, table) => {
            "Doris cannot drop a partition or bucket column"
        }
        Change::DropColumn(name) if table.primary_key().contains(name) => {
            "Doris cannot drop a primary key's column"
        }
        Change::DropColumn(name)
            if table.rollups.iter().any(|rollup| rollup.columns.contains(name)) =>
        {
            "a rollup uses it; drop that rollup first"
        }
        Change::AddRollup(rollup)
            if !table.primary_key().iter().all(|key| rollup.columns.contains(key)) =>
        {
            "a rollup needs every column of the primary key"
        }
        Change::SetBuckets(wanted)
            if [Some(*wanted), table.buckets].contains(&Some(Buckets::Auto)) =>
        {
            "Doris cannot change between a number of buckets and Auto"
        }
        Change::SetBuckets(_) if !table.is_partitioned() || table.bucket_key.is_empty() => {
            "Doris changes it only for new partitions of a table with a bucket key"
        }
        Change::SetReplicas(_) | Change::SetPartitionReplicas(_) if has_tags() => {
            "the replicas are placed by tags; use the property replication_allocation"
        }
        Change::AddPartition(_) | Change::DropPartition(_) if !table.is_partitioned() => {
            "the table is not partitioned"
        }
        Change::AddPartition(_) | Change::DropPartition(_)
            if properties::is_dynamic(&table.properties) =>
        {
            "Doris allows that only while dynamic partitions are off; first set the property \
             dynamic_partition.enable to false"
        }
        _ => return Ok(()),
    };
    Err(problem.into())
}

/// Whether the column decides which partition or bucket a row goes to.
fn places_rows(column: &String, table: &Definition) -> bool {
    table.partition_key.contains(column) || table.bucket_key.contains(column)
}

fn modify_column(
    column: &Column,
    table: &Definition,
    alter: impl Fn(String) -> Effect,
) -> Assessed {
    let live = table.column(&column.name).ok_or("the table has no such column")?;
    let wanted = column.over(live);
    // Restating a column only for its comment would rewrite the table.
    if (Column { comment: live.comment.clone(), ..wanted.clone() }) == *live {
        let comment = quote::prose(wanted.comment.as_deref().unwrap_or_default())?;
        return Ok(alter(format!("MODIFY COLUMN {} COMMENT {comment}", quote::name(&live.name)?)));
    }
    if let Some(view) = filtered_view(&live.name, table) {
        return Err(format!(
            "materialized view {view:?} uses it, and Doris may drop that view's WHERE clause while \
             queries still read it; drop the view first, and create it again afterwards"
        ));
    }
    let from = &live.data_type;
    let to = &wanted.data_type;
    let conversion = types::conversion(&from.kind, &to.kind);
    let refusals = BTreeMap::from([
        (
            "its default".into(),
            wanted.default != live.default || wanted.on_update != live.on_update,
        ),
        ("its aggregate".into(), wanted.aggregate != live.aggregate),
        (
            "autoIncrement".into(),
            wanted.auto_increment != live.auto_increment
                || wanted.first_number != live.first_number,
        ),
        ("it to NOT NULL".into(), from.nullable && !to.nullable),
        ("a partition or bucket column".into(), places_rows(&live.name, table)),
        (
            format!("{} to {}", types::spell(&from.kind), types::spell(&to.kind)),
            conversion == Conversion::Refused,
        ),
    ]);
    if let Some((what, _)) = refusals.iter().find(|(_, is_refused)| **is_refused) {
        return Err(format!("Doris cannot change {what}"));
    }
    let effect = alter(format!(
        "MODIFY COLUMN {}",
        create::column(&wanted, table.key.contains(&live.name))?
    ));
    Ok(if conversion == Conversion::Lossy {
        effect.losing("not every value fits the new type")
    } else {
        effect
    })
}
