//! What Doris accepts in a table, and how that differs from one cluster to another.

pub mod alter;
mod bounds;
mod conversion;
pub mod create;
mod expression;
mod import;
pub mod known_properties;
pub mod marker;
mod obstacles;
pub mod properties;
pub mod quote;
pub mod read;
pub mod release;
mod retention;
pub mod schedule;
pub mod show_create;
pub mod storage;
mod successor;
pub mod types;
mod variant;
mod vet;
pub mod views;

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use self::release::{NameCase, Release};
use crate::{
    schema::{
        Buckets, Change, DataType, Declaration, Definition, Dialect, Effect, Feature, Instruction,
        Invalid, Part, PartitionDefinition, Rollup, Succession, TableId, TablePath, TableStatement,
        TypeKind, imply,
    },
    sql::{Cursor, Parsed, Syntax},
    status::text,
};

pub struct DorisDialect(pub Release);

impl DorisDialect {
    pub const ANY: Self = Self(Release::ANY);
}

impl Dialect for DorisDialect {
    fn parse_type(&self, spelling: &str) -> Result<DataType, String> {
        types::parse(spelling)
    }

    fn spell(&self, kind: &TypeKind) -> String {
        types::spell(kind)
    }

    fn syntax(&self) -> Syntax {
        Syntax::Doris
    }

    fn read_table(&self, sql: &mut Cursor<'_>) -> Parsed<TableStatement> {
        read::table(sql)
    }

    fn other_engine(&self, sql: Cursor<'_>) -> Option<String> {
        read::other_engine(sql)
    }

    fn trim_copy(&self, table: &mut Declaration) {
        table.definition.rollups.clear();
    }

    fn refusal(&self, feature: Feature) -> Option<&'static str> {
        matches!(feature, Feature::ComputedColumn | Feature::Watermark)
            .then_some("it is for Flink on Fluss, not for Doris")
    }

    fn accept(&self, path: &TablePath, mut declared: Declaration) -> Result<Declaration, Invalid> {
        quote::name(&path.database).map_err(|problem| Invalid::new("spec.database", problem))?;
        quote::name(&path.table).map_err(|problem| Invalid::new("spec.name", problem))?;
        add_auto_partitioning(&mut declared)?;
        check_text(&declared.definition)?;
        for column in &mut declared.definition.columns {
            if column.auto_increment || types::is_never_null(&column.data_type.kind) {
                column.data_type.nullable = false;
                column.nullable_by_default = false;
            }
        }
        let table = &mut declared.definition;
        bounds::sort(&mut table.partitions);
        if self.0.name_case == NameCase::Lower {
            table.name = table.name.to_lowercase();
        }
        if table.properties.get(properties::ROW_STORE_COLUMNS).is_some_and(|it| !it.is_empty()) {
            table.properties.insert(properties::ROW_STORE.into(), "true".into());
        }
        if table.is_random && !table.bucket_key.is_empty() {
            return Err(Invalid::new("spec.randomBuckets", "give either this or bucketKey"));
        }
        if table.replicas.is_some() && table.properties.contains_key(properties::ALLOCATION) {
            return Err(Invalid::property(
                properties::ALLOCATION,
                "give either this or spec.replicas",
            ));
        }
        // Dynamic partitions have a bucket count of their own, which an edit of the table's count
        // would otherwise leave as it was.
        if let Some(Buckets::Count(count)) = table.buckets
            && properties::is_dynamic(&table.properties)
        {
            table.properties.entry("dynamic_partition.buckets".into()).or_insert(count.to_string());
        }
        Ok(declared)
    }

    fn vet(&self, declared: &Declaration, live: &Definition) -> Result<(), Invalid> {
        let is_new = live.columns.is_empty() && !declared.definition.columns.is_empty();
        if is_new { vet::new_table(&declared.definition, &self.0) } else { Ok(()) }
    }

    /// Adjusts the declaration where Doris would only seem to differ from it. Doris ignores the
    /// letter case of column names, fills in the schema of a VARIANT, and adds a new primary key column to every rollup.
    fn align(&self, mut declared: Declaration, live: &Definition) -> Declaration {
        let spellings: HashMap<String, &String> =
            live.columns.iter().map(|c| (c.name.to_lowercase(), &c.name)).collect();
        let respell = |name: &mut String| {
            if let Some(spelling) = spellings.get(&name.to_lowercase()) {
                name.clone_from(spelling);
            }
        };
        declared.definition.columns.iter_mut().map(|column| &mut column.name).for_each(respell);
        declared.definition.column_lists().flatten().for_each(respell);
        declared.absent.columns.iter_mut().for_each(respell);
        declared.renames.iter_mut().map(|rename| &mut rename.from).for_each(respell);
        if self.0.is_same_name(&declared.definition.name, &live.name) {
            declared.definition.name.clone_from(&live.name);
        }
        storage::align(&mut declared.definition, live);
        let kinds: HashMap<&String, &TypeKind> =
            live.columns.iter().map(|it| (&it.name, &it.data_type.kind)).collect();
        for column in &mut declared.definition.columns {
            let Some(actual) = kinds.get(&column.name) else { continue };
            types::inherit_comments(&mut column.data_type.kind, actual);
            if types::is_described_variant(&column.data_type.kind, actual) {
                column.data_type.kind.clone_from(actual);
            }
        }
        for rollup in &mut declared.definition.rollups {
            let is_added =
                |name: &String| live.primary_key().contains(name) && !rollup.columns.contains(name);
            let is_same = |actual: &&Rollup| {
                actual.columns.iter().filter(|it| !is_added(it)).eq(&rollup.columns)
            };
            if let Some(actual) = live.rollup(&rollup.name).filter(is_same) {
                rollup.columns.clone_from(&actual.columns);
            }
        }
        declared
    }

    fn to_declaration(&self, live: &Definition) -> Declaration {
        import::to_declaration(live, self, &self.0)
    }

    fn creation(&self, path: &TablePath, table: &Definition) -> Result<String, String> {
        create::statement(path, table, &self.0)
    }

    fn partitions_at_creation(&self, table: &Definition) -> usize {
        create::partitions_at_creation(table)
    }

    fn is_same_name(&self, a: &str, b: &str) -> bool {
        self.0.is_same_name(a, b)
    }

    fn puts_key_first(&self) -> bool {
        true
    }

    fn same_value(&self, key: &str, a: &str, b: &str) -> bool {
        properties::same_value(key, a, b)
    }

    fn default_value(&self, key: &str) -> Option<&'static str> {
        match key {
            properties::COMPRESSION => Some(self.0.default_compression()),
            _ => known_properties::default_value(key),
        }
    }

    fn why_unreported(&self, key: &str, live: &Definition) -> Option<&'static str> {
        properties::why_unreported(key, &live.properties)
    }

    fn is_implicit(&self, key: &str) -> bool {
        properties::is_implicit(key)
    }

    fn names_columns(&self, key: &str) -> bool {
        properties::names_columns(key)
    }

    fn manages_partitions(&self, table: &Definition) -> bool {
        table.partition_scheme.on_write || properties::is_dynamic(&table.properties)
    }

    fn has_schedule(&self, table: &Definition) -> bool {
        properties::is_dynamic(&table.properties)
    }

    fn partition_changes(&self, declared: &Definition, live: &Definition) -> Vec<Change> {
        storage::changes(declared, live)
    }

    fn allow_for_time(&self, partition: &mut PartitionDefinition, exists: bool, now: Timestamp) {
        storage::leave_out_past_cooldown(partition, exists, now);
    }

    fn reorder(&self, changes: &mut Vec<Change>, table: &Definition) {
        alter::reorder(changes, table);
    }

    fn can_build(&self, index: &str, table: &Definition) -> bool {
        !self.0.is_cloud && table.index(index).is_some_and(|it| !types::is_on_variant(it, table))
    }

    fn endless_retention(&self) -> &'static [(&'static str, &'static str)] {
        &retention::ENDLESS
    }

    fn has_expired(
        &self,
        partition: &PartitionDefinition,
        table: &Definition,
        now: Timestamp,
    ) -> bool {
        retention::has_expired(partition, table, now)
    }

    fn steps(&self, change: Change, table: &Definition) -> Vec<Change> {
        alter::steps(change, table)
    }

    fn assess(
        &self,
        path: &TablePath,
        step: &Change,
        table: &Definition,
    ) -> Result<Effect, String> {
        if let Change::SetComment(text) = step {
            check_comment(text)?;
        }
        alter::effect(path, step, table, &self.0)
    }

    fn move_to_successor(&self, succession: &Succession<'_>) -> Vec<Instruction> {
        successor::instructions(succession)
    }

    fn recovery(&self, path: &TablePath, id: TableId) -> Option<String> {
        let table = quote::table(path).ok()?;
        let time = text::recycle_time(self.0.recycle_time);
        Some(format!(
            "it stays in the recycle bin for {time}; to undo, run RECOVER TABLE {table} {id}"
        ))
    }

    fn recovery_advice(&self, path: &TablePath, part: Option<&Part>) -> String {
        let table = quote::table(path).unwrap_or_default();
        match part {
            None => format!(
                "if it was dropped, run tablekeeper undo table/NAME for this Table, or RECOVER TABLE {table}, or RECOVER DATABASE if its database was; \
                 if it was renamed, set spec.name"
            ),
            Some(Part::Partition(name)) => {
                let name = quote::name(name).unwrap_or_default();
                format!(
                    "if it was dropped and the table has not been rewritten since, run RECOVER PARTITION {name} FROM {table}"
                )
            }
            Some(Part::Column(_)) => {
                "if it was renamed, rename it back or put the new name in the spec".into()
            }
        }
    }
}

fn check_comment(text: &str) -> Result<(), String> {
    if text.contains(marker::OPENING) {
        return Err("the owner marker is written by Tablekeeper".into());
    }
    quote::new_comment(text).map(|_| ())
}

/// Checks that all of the table's text can go into a statement, and will read back as it was
/// written.
fn check_text(table: &Definition) -> Result<(), Invalid> {
    check_comment(table.comment.as_deref().unwrap_or_default())
        .map_err(|problem| Invalid::new("spec.comment", problem))?;
    let mut names = HashSet::new();
    for column in &table.columns {
        create::column(column, false).map_err(|problem| Invalid::column(&column.name, problem))?;
        if !names.insert(column.name.to_lowercase()) {
            return Err(Invalid::column(
                &column.name,
                "appears twice, since Doris ignores letter case",
            ));
        }
    }
    for partition in &table.partitions {
        create::partition(partition)
            .and_then(|_| bounds::check_form(&partition.bounds, table))
            .map_err(|problem| Invalid::partition(&partition.name, problem))?;
    }
    for index in &table.indexes {
        create::index(index).map_err(|problem| Invalid::item("indexes", &index.name, problem))?;
    }
    for rollup in &table.rollups {
        create::rollup(rollup, table)
            .map_err(|problem| Invalid::item("rollups", &rollup.name, problem))?;
    }
    for (key, value) in &table.properties {
        if let Some(problem) = properties::refusal(key, &table.properties) {
            return Err(Invalid::property(key, problem));
        }
        quote::properties([(key, value)]).map_err(|problem| Invalid::property(key, problem))?;
    }
    Ok(())
}

/// Turns `partitioning.auto` into Doris's properties. Doris makes partitions either when they are
/// written to, or ahead of time by the calendar.
fn add_auto_partitioning(
    Declaration { definition: table, auto_partitioning, .. }: &mut Declaration,
) -> Result<(), Invalid> {
    let Some(auto) = auto_partitioning.clone() else { return Ok(()) };
    let scheme = &mut table.partition_scheme;
    let field = "partitioning.auto";
    let invalid = |problem| Err(Invalid::new(format!("spec.{field}"), problem));
    let by_time = !scheme.on_write || auto.unit.is_some();
    if scheme.has_ranges.replace(by_time).is_some_and(|has_ranges| has_ranges != by_time) {
        return invalid("range partitions go with a unit, and list partitions with onWrite alone");
    } else if by_time && table.partition_key.len() != 1 {
        return invalid("partitions by time need exactly one partition column");
    } else if scheme.on_write && (auto.precreate.is_some() || auto.time_zone.is_some()) {
        return invalid("precreate and timeZone do not go with onWrite");
    } else if !scheme.on_write
        && auto.unit.as_deref().is_some_and(|it| ["SECOND", "MINUTE", "QUARTER"].contains(&it))
    {
        return invalid("this unit needs onWrite");
    }
    let count = |count: Option<u32>| count.map(|count| count.to_string());
    let implied = if scheme.on_write {
        vec![(properties::RETENTION_COUNT, count(auto.retention))]
    } else {
        vec![
            (properties::DYNAMIC, Some("true".into())),
            ("dynamic_partition.time_unit", auto.unit),
            ("dynamic_partition.time_zone", auto.time_zone),
            ("dynamic_partition.end", count(auto.precreate)),
            (properties::START, auto.retention.map(|count| (-i64::from(count)).to_string())),
        ]
    };
    let mut given = implied.into_iter().filter_map(|(key, value)| Some((key, value?)));
    given.try_for_each(|(key, value)| imply(&DorisDialect::ANY, table, (key, &value), field))
}
