//! Writes the statement for each change to a Doris table, and says what it would lose or rewrite.

use std::collections::BTreeMap;

use super::{
    conversion, conversion::Conversion, create, obstacles, properties, quote, release::Release,
    retention, types,
};
use crate::schema::{
    Change, Column, Definition, Effect, PartitionDefinition, Rename, TablePath, TypeKind, Undo,
};

type Assessed = Result<Effect, String>;

const RECYCLED: &str = "its rows go to the recycle bin";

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
        Change::AddPartition(_) | Change::DropPartition(_)
            if properties::is_dynamic(&table.properties) =>
        {
            vec![change, Change::ResumePartitioning]
        }
        Change::Properties { set, unset } => properties::statements(set, unset),
        other => vec![other],
    }
}

/// Moves the changes that Doris takes only before or only after others of the same edit.
pub fn reorder(changes: &mut Vec<Change>, table: &Definition) {
    let minimum = |text: Option<&String>| text.and_then(|it| it.parse::<i32>().ok());
    let needs_new_replicas = |key: &String, value: &mut String| match key.as_str() {
        properties::MIN_LOAD => minimum(Some(value)) > minimum(table.properties.get(key)),
        key => key == properties::COLOCATION && !value.is_empty(),
    };
    let (mut first, mut last) = (BTreeMap::new(), BTreeMap::new());
    changes.retain_mut(|change| {
        let Change::Properties { set, unset } = change else { return true };
        first.extend(set.remove_entry(properties::LIGHT_CHANGE));
        last.extend(set.extract_if(.., needs_new_replicas));
        !set.is_empty() || !unset.is_empty()
    });
    let change = |set: BTreeMap<String, String>| {
        (!set.is_empty()).then_some(Change::Properties { set, unset: Vec::new() })
    };
    changes.splice(..0, change(first));
    changes.extend(change(last));
}

/// Returns the statement for `step` with its consequences, or why Doris cannot take the step.
pub fn effect(path: &TablePath, step: &Change, table: &Definition, release: &Release) -> Assessed {
    let name = quote::table(path)?;
    let alter = |clause: String| Effect::safe(format!("ALTER TABLE {name} {clause}"));
    let set = |key: &str, value: &u32| format!(r#"SET ("{key}" = "{value}")"#);
    release.check_step(step, table)?;
    obstacles::check(step, table)?;
    let recovery = Undo::Recover(release.recycle_time);
    let all_partitions = || table.partitions.iter();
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
            let indexes = table.indexes.iter().filter(|it| it.columns.contains(column));
            let indexes = String::from_iter(indexes.map(|it| format!(", and so is index {:?}", it.name)));
            alter(format!("DROP COLUMN {}", quote::name(column)?)).losing(format!("its values are lost{indexes}"))
        }
        Change::RenameColumn(Rename { from, to }) => {
            alter(format!("RENAME COLUMN {} {}", quote::name(from)?, quote::name(to)?))
        }
        Change::ModifyColumn(column) => modify_column(column, table, alter)?,
        Change::OrderColumns(names) => alter(format!("ORDER BY {}", quote::names(names)?))
            .noting("an INSERT without a list of columns must follow the new order"),
        Change::Properties { set, unset } => {
            let given = properties::to_send(set, unset, table)?;
            let adds_sequence = given.contains_key(properties::SEQUENCE_TYPE);
            let verb = if adds_sequence { r#"ENABLE FEATURE "SEQUENCE_LOAD" WITH PROPERTIES"# } else { "SET" };
            let effect = alter(format!("{verb} {}", quote::properties(&given)?));
            match properties::replicas(&given) {
                Some(count) => with_copies(effect, count, all_partitions()),
                None if adds_sequence => effect.noting("every load must then give a sequence value"),
                None => effect.perhaps_losing(retention::loss(&given, &table.properties)),
            }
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
        Change::SetReplicas(count) => {
            let effect = alter(set(properties::REPLICATION_NUM, count)).noting("for the existing rows");
            with_copies(effect, *count, all_partitions())
        }
        Change::SetPartitionReplicas(count) => {
            let effect = alter(format!("MODIFY PARTITION (*) {}", set(properties::REPLICATION_NUM, count)));
            with_copies(effect.noting("for every existing partition"), *count, all_partitions())
        }
        Change::ModifyPartitions { names, replicas, properties: given } => {
            let settings = create::partition_settings(*replicas, given)?;
            let effect = alter(format!("MODIFY PARTITION {} SET {settings}", quote::names(names)?));
            let count = replicas.or(properties::replicas(given)).unwrap_or(u32::MAX);
            with_copies(effect, count, all_partitions().filter(|it| names.contains(&it.name)))
        }
        Change::AddPartition(partition) => {
            alter(format!("ADD {}", create::added_partition(partition, table)?))
                .perhaps_losing(retention::loss_by_adding(table))
        }
        Change::DropPartition(partition) => {
            alter(format!("DROP PARTITION {}", quote::name(partition)?)).losing(RECYCLED).undone_by(recovery)
        }
        Change::ResumePartitioning => Effect::safe(switch_schedule(path, true)?)
            .noting("dynamic partitions are off during the step before, and this makes sure that they are on again"),
        Change::RecoverPartition(partition) => Effect::safe(format!(
            "RECOVER PARTITION {} {} FROM {name}",
            quote::name(&partition.name)?,
            partition.id
        )),
        Change::RecoverTable(id) => Effect::safe(format!("RECOVER TABLE {name} {id}")),
        Change::AddIndex(index) => {
            let effect = alter(format!("ADD {}", create::index(index)?));
            match (release.is_cloud, types::is_on_variant(index, table)) {
                (_, true) => effect.noting("Doris cannot build it for the rows that exist"),
                (true, _) => effect.noting("in cloud mode it is not built for the rows that exist"),
                _ => effect,
            }
        }
        Change::BuildIndex(index) => {
            Effect::safe(format!("BUILD INDEX {} ON {name}", quote::name(index)?))
        }
        Change::DropIndex(index) => alter(format!("DROP INDEX {}", quote::name(index)?)),
        Change::AddRollup(rollup) => alter(format!("ADD ROLLUP {}", create::rollup(rollup, table)?)),
        Change::DropRollup(rollup) => alter(format!("DROP ROLLUP {}", quote::name(rollup)?)),
        Change::Truncate(names) => {
            let some = if names.is_empty() { String::new() } else { format!(" PARTITION {}", quote::names(names)?) };
            let effect = Effect::safe(format!("TRUNCATE TABLE {name}{some}"));
            // A table without partitions has no place for its old rows to come back to.
            if release.recycles_truncated_rows() && table.is_partitioned() {
                effect.losing(RECYCLED).undone_by(recovery)
            } else {
                effect.losing("its rows are lost")
            }
        }
        Change::Rename(new) => alter(format!("RENAME {}", quote::name(new)?)),
    };
    Ok(Effect { rewrites: rewrites(step, table), ..effect })
}

pub fn switch_schedule(path: &TablePath, is_on: bool) -> Result<String, String> {
    Ok(format!(
        r#"ALTER TABLE {} SET ("{}" = "{is_on}")"#,
        quote::table(path)?,
        properties::DYNAMIC
    ))
}

/// Makes the effect a loss if `count` is fewer replicas than one of the `partitions` has.
fn with_copies<'a>(
    effect: Effect,
    count: u32,
    partitions: impl Iterator<Item = &'a PartitionDefinition>,
) -> Effect {
    match partitions.filter_map(|it| it.replicas).max().filter(|most| count < *most) {
        Some(most) => effect
            .losing(format!("Doris deletes all but {count} of the {most} copies of each row"))
            .undone_by(Undo::Revert),
        None => effect,
    }
}

/// Whether Doris must go through the table's existing rows for this step.
fn rewrites(step: &Change, table: &Definition) -> bool {
    let is_light = table.properties.get(properties::LIGHT_CHANGE).is_some_and(|on| on == "true");
    match step {
        Change::AddColumn { is_key, .. } => *is_key || !is_light,
        Change::DropColumn(name) => table.key.contains(name) || !is_light,
        Change::ModifyColumn(column) => table.column(&column.name).is_some_and(|live| {
            let from = &live.data_type;
            let to = column.over(live).data_type;
            let is_longer = from.kind.is_nested()
                || matches!((&from.kind, &to.kind), (TypeKind::VarChar(_), TypeKind::VarChar(_)));
            *from != to && !(is_light && is_longer && from.nullable == to.nullable)
        }),
        Change::Properties { set, unset } => set.keys().chain(unset).any(|key| {
            properties::names_columns(key)
                || key == properties::ROW_STORE
                || (key == properties::SEQUENCE_TYPE && !is_light)
        }),
        Change::AddIndex(index) => index.kind == "NGRAM_BF",
        Change::BuildIndex(_) | Change::AddRollup(_) | Change::OrderColumns(_) => true,
        _ => false,
    }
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
    obstacles::check_modification(live, &wanted, table)?;
    let conversion = conversion::judge(&live.data_type.kind, &wanted.data_type.kind);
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
