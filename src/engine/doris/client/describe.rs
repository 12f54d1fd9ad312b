//! Reads the whole definition of one table.

use std::collections::BTreeMap;

use super::{
    catalog,
    catalog::{Listed, TableRow},
    pool::{Session, refused},
};
use crate::{
    engine::{
        doris::dialect::{
            marker, properties, quote, read, release::Release, show_create, storage, types,
        },
        error::{EngineError, ErrorKind, Result},
        scanner::Fingerprint,
    },
    net::Row,
    plan::digest::digest,
    schema::{
        Aggregate, Bounds, Column, ColumnDefault, DataType, Definition, Index, KeyModel, LiveTable,
        Marker, Origin, PartitionDefinition, PartitionId, Rollup, TableId, TablePath, TypeKind,
    },
};

/// SHOW PARTITIONS gives this as the value of a default partition.
const DEFAULT_KEY: &str = "default key";

/// A table as it was read, with a hash of what the scans watch for a change.
pub struct Described {
    pub live: LiveTable,
    pub revision: u64,
}

/// Reads what a scan watches, since no list shows a change of it, and returns its hash.
pub async fn revision(session: &mut Session<'_>, path: &TablePath) -> Result<u64> {
    let created = catalog::show_create(session, path).await?;
    Ok(revision_of(&created, &partitions(session, path, &Definition::default()).await?))
}

fn revision_of(created: &str, partitions: &[PartitionDefinition]) -> u64 {
    let storage = Vec::from_iter(partitions.iter().map(|it| (&it.name, &it.properties)));
    Fingerprint::of((created, storage), false).digest
}

/// Returns the id and schema version of the table's base index. The read goes by table id, so it
/// also shows that the table with that id still has the name in `path`. Without ADMIN, a digest of the
/// columns in `created` stands in for the version.
pub async fn schema_version(
    session: &mut Session<'_>,
    path: &TablePath,
    database: i64,
    id: TableId,
    created: &str,
) -> Result<String> {
    if !session.is_admin() {
        catalog::database_of(session, path, id).await?.ok_or_else(EngineError::table_changed)?;
        return Ok(digest(created.split("\n) ENGINE=").next().unwrap_or_default()));
    }
    let schemas =
        session.read(&format!(r#"SHOW PROC "/dbs/{database}/{id}/index_schema""#)).await?;
    let base = schemas.iter().find(|row| row.text("IndexName") == path.table);
    let base = base.ok_or_else(EngineError::table_changed)?;
    Ok(format!("{}:{}", base.text("IndexId"), base.text("SchemaVersion")))
}

/// Reads what SHOW CREATE TABLE has: the keys, the properties, the comment and the owner marker.
pub fn parse(path: &TablePath, created: &str) -> Result<(Definition, Marker)> {
    let mut table = show_create::parse(created).ok_or_else(|| {
        ErrorKind::Failed.because(format!(
            "SHOW CREATE TABLE of {path} has a form that this release of Tablekeeper \
             cannot read; please report it"
        ))
    })?;
    let comment = table.comment.take().unwrap_or_default();
    table.name.clone_from(&path.table);
    table.comment = marker::without_marker(&comment);
    table.replicas = properties::replicas(&table.properties);
    Ok((table, marker::read(&comment, path)))
}

/// Reads the table's whole definition, which takes several statements. The state was read before
/// them, so a table that is reported NORMAL has every change of a job that has ended.
pub async fn describe(
    session: &mut Session<'_>,
    path: &TablePath,
    (database, TableRow { id, state, .. }): Listed,
) -> Result<Described> {
    let state = state.ok_or_else(|| {
        refused(format!(
            "{path} is a view, or another table that Doris does not store; choose another name"
        ))
    })?;
    let name = quote::table(path).map_err(refused)?;
    let created = catalog::show_create(session, path).await?;
    let (mut table, marker) = parse(path, &created)?;
    let columns = session.read(&format!("SHOW FULL COLUMNS FROM {name}")).await?;
    let release = session.release();
    let mut unmodelled = Vec::new();
    for row in &columns {
        let name = row.text("Field");
        let kind = kind(row, &created, &release).unwrap_or_else(|| {
            // SHOW CREATE TABLE has the type without the comments that can make it unreadable.
            let plain = show_create::full_type(&created, name).filter(TypeKind::is_nested);
            unmodelled
                .extend(plain.as_ref().map(|_| format!("the comments inside column {name:?}")));
            plain.unwrap_or(TypeKind::Unknown)
        });
        if types::is_of_first_version(row.text("Type")) {
            unmodelled.push(format!(
                "that column {name:?} has an old version of its type, such as DECIMALV2"
            ));
        }
        table.columns.push(column(row, kind, table.model, &created));
    }
    table.indexes =
        session.read(&format!("SHOW INDEX FROM {name}")).await?.iter().map(index).collect();
    (table.rollups, table.filtered_views) =
        rollups(&session.read(&format!("DESC {name} ALL")).await?);
    table.partitions = partitions(session, path, &table).await?;
    // The partitions that CREATE TABLE lists get their ids before the table does.
    for partition in &mut table.partitions {
        partition.is_initial = partition.id.is_some_and(|own| own.0 < id.0);
    }
    read::respell_columns(&mut table);
    let schema_version = schema_version(session, path, database, id, &created).await?;
    unmodelled.extend(show_create::unmodelled(&created, &table));
    let cluster_id = session.capabilities().cluster_id;
    let live = LiveTable {
        id,
        origin: Origin { cluster_id, created_at: None },
        definition: table,
        marker,
        state,
        schema_version,
        in_lake: false,
        unmodelled,
        views: Vec::new(),
    };
    Ok(Described { revision: revision_of(&created, &live.definition.partitions), live })
}

fn kind(row: &Row, created: &str, release: &Release) -> Option<TypeKind> {
    let parse = if release.is_2_1() { types::parse_from_2_1 } else { types::parse };
    let kind = parse(row.text("Type")).ok()?.kind;
    let with_schema =
        types::is_variant(&kind).then(|| show_create::full_type(created, row.text("Field")));
    Some(with_schema.flatten().unwrap_or(kind))
}

fn column(row: &Row, kind: TypeKind, model: KeyModel, created: &str) -> Column {
    let name = row.text("Field");
    let extras = show_create::extras(created, name);
    // Doris reports a default for such types as BITMAP, although none was declared.
    let default_text = if types::is_never_null(&kind) { None } else { row.get("Default") };
    let default = default_text.map(|text| {
        let is_function = !kind.is_text() && text.to_uppercase().starts_with("CURRENT_");
        if is_function {
            ColumnDefault::Function(text.to_uppercase())
        } else {
            ColumnDefault::Value(text.into())
        }
    });
    // A merge-on-read table shows REPLACE on columns that were declared without it.
    let function = row.text("Extra").split(',').next().filter(|word| {
        model == KeyModel::Aggregate && !["", "NONE", "BLOOM_FILTER"].contains(word)
    });
    Column {
        comment: row.nonempty("Comment"),
        aggregate: function
            .map(|name| Aggregate { function: name.to_lowercase(), parameters: BTreeMap::new() }),
        auto_increment: extras.auto_increment,
        first_number: extras.first_number,
        default,
        on_update: extras.on_update,
        generated_as: extras.generated_as,
        ..Column::new(
            name.into(),
            DataType { kind, nullable: row.text("Null").eq_ignore_ascii_case("yes") },
        )
    }
}

fn index(row: &Row) -> Index {
    Index {
        name: row.text("Key_name").into(),
        columns: row.text("Column_name").split(',').map(String::from).collect(),
        kind: row.text("Index_type").into(),
        properties: show_create::pairs(row.text("Properties")),
        comment: row.nonempty("Comment"),
    }
}

/// Reads the rollups from the rows of DESC ALL, and the text of each that has a WHERE clause or an expression. Only
/// the first row of an index has its name, and the base index comes first.
fn rollups(rows: &[Row]) -> (Vec<Rollup>, BTreeMap<String, String>) {
    let rows: Vec<&Row> = rows.iter().filter(|row| !row.text("Field").is_empty()).collect();
    let mut rollups = Vec::new();
    let mut filtered = BTreeMap::new();
    for rows in rows.chunk_by(|_, next| next.text("IndexName").is_empty()).skip(1) {
        let name = rows.first().map_or("", |row| row.text("IndexName")).to_owned();
        if name.starts_with("__doris_shadow_") {
            continue;
        }
        if rows
            .iter()
            .any(|row| !row.text("WhereClause").is_empty() || !row.text("DefineExpr").is_empty())
        {
            let cells = rows
                .iter()
                .flat_map(|row| ["Field", "DefineExpr", "WhereClause"].map(|it| row.text(it)));
            filtered.insert(name.clone(), cells.collect::<Vec<_>>().join(" "));
        }
        let field = |row: &&Row| row.text("Field").to_owned();
        let key = rows.iter().filter(|row| row.text("Key") == "true").map(field).collect();
        rollups.push(Rollup { name, columns: rows.iter().map(field).collect(), key });
    }
    (rollups, filtered)
}

/// Reads the partitions with their ids and counts. Their bounds are taken from `table`, which has
/// them from SHOW CREATE TABLE.
pub async fn partitions(
    session: &mut Session<'_>,
    path: &TablePath,
    table: &Definition,
) -> Result<Vec<PartitionDefinition>> {
    let name = quote::table(path).map_err(refused)?;
    let rows = session.read(&format!("SHOW PARTITIONS FROM {name}")).await?;
    let bounds: BTreeMap<&str, _> =
        table.partitions.iter().map(|p| (p.name.as_str(), &p.bounds)).collect();
    let has_storage = !session.release().is_cloud;
    let partition = |row: &Row| {
        let name = row.text("PartitionName");
        let property =
            |(key, column): &(&str, &str)| Some((key.to_string(), row.get(column)?.into()));
        let mut bounds = bounds.get(name).copied().cloned().unwrap_or_default();
        // SHOW CREATE TABLE of release 2.1 gives a default partition the lowest value of its type.
        if let Bounds::List(rows) = &mut bounds
            && row.text("Range").contains(&format!("keys: [{DEFAULT_KEY}"))
            && !rows.iter().flatten().any(|value| value.contains(DEFAULT_KEY))
        {
            rows.clear();
        }
        Ok(PartitionDefinition {
            name: name.into(),
            bounds,
            is_initial: false,
            id: Some(PartitionId(row.number("PartitionId")?)),
            buckets: row.text("Buckets").parse().ok(),
            replicas: row.text("ReplicationNum").parse().ok().filter(|_| has_storage),
            properties: storage::PROPERTIES
                .iter()
                .filter(|_| has_storage)
                .filter_map(property)
                .collect(),
        })
    };
    rows.iter().map(partition).collect()
}
