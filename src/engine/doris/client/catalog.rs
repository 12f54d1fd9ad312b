//! Reads tables from Doris's catalog. A table's state comes from the master, and only SHOW PROC
//! gives it.

use std::collections::BTreeMap;

use super::pool::{Session, refused};
use crate::{
    engine::{
        catalog::Inventory,
        doris::dialect::{marker, properties, quote, show_create, types},
        error::{EngineError, ErrorKind, Result},
    },
    net::Row,
    schema::{
        Aggregate, Buckets, Column, ColumnDefault, DataType, Definition, Index, KeyModel,
        LiveTable, Marker, Origin, PartitionDefinition, PartitionId, Rollup, SchemaState, TableId,
        TablePath, TypeKind,
    },
    status::text,
};

/// The kind of a table that Doris stores itself.
const STORED: &str = "OLAP";

/// One row of a database's list of tables.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableRow {
    pub id: TableId,
    /// The state is `None` for a view, or anything else that Doris does not store.
    pub state: Option<SchemaState>,
    /// This is Doris's word for what the row is, such as OLAP or VIEW.
    pub kind: String,
    index_count: String,
    partition_count: String,
}

/// A table as it was read, with the text from which most of it was parsed.
pub struct Described {
    pub live: LiveTable,
    pub show_create: String,
}

/// Returns the id of each database, by name.
pub async fn databases(session: &mut Session<'_>) -> Result<BTreeMap<String, i64>> {
    let database = |row: &Row| {
        Ok((row.text("DbName").trim_start_matches("default_cluster:").into(), row.number("DbId")?))
    };
    session.read(r#"SHOW PROC "/dbs""#).await?.iter().map(database).collect()
}

/// Returns the row of each table in the database with that id, by name.
pub async fn tables(
    session: &mut Session<'_>,
    database: i64,
) -> Result<BTreeMap<String, TableRow>> {
    let mut tables = BTreeMap::new();
    for row in session.read(&format!(r#"SHOW PROC "/dbs/{database}""#)).await? {
        let is_stored = row.text("Type") == STORED;
        let entry = TableRow {
            id: TableId(row.number("TableId")?),
            state: if is_stored { row.get("State").map(schema_state) } else { None },
            kind: row.text("Type").into(),
            index_count: row.text("IndexNum").into(),
            partition_count: row.text("PartitionNum").into(),
        };
        tables.insert(row.text("TableName").into(), entry);
    }
    Ok(tables)
}

fn schema_state(state: &str) -> SchemaState {
    match state {
        "NORMAL" => SchemaState::Normal,
        "WAITING_STABLE" => SchemaState::WaitingStable,
        "ROLLUP" => SchemaState::Rollup,
        "RESTORE" | "RESTORE_WITH_LOAD" | "BACKUP" => SchemaState::Restoring,
        _ => SchemaState::SchemaChange,
    }
}

/// Returns Doris's word for a state.
pub fn state_name(state: SchemaState) -> &'static str {
    match state {
        SchemaState::WaitingStable => "WAITING_STABLE",
        SchemaState::SchemaChange => "SCHEMA_CHANGE",
        SchemaState::Rollup => "ROLLUP",
        SchemaState::Restoring => "RESTORE",
        SchemaState::Creating | SchemaState::Normal | SchemaState::Deleting => "NORMAL",
    }
}

/// Every table of a cluster, apart from those in Doris's own databases.
pub struct Listing {
    pub databases: Vec<Database>,
}

pub struct Database {
    pub id: i64,
    pub name: String,
    pub tables: BTreeMap<String, TableRow>,
}

pub async fn list(session: &mut Session<'_>) -> Result<Listing> {
    const SYSTEM_DATABASES: [&str; 3] = ["__internal_schema", "information_schema", "mysql"];
    let mut listing = Listing { databases: Vec::new() };
    for (name, id) in databases(session).await? {
        if !SYSTEM_DATABASES.contains(&&*name) {
            listing.databases.push(Database { id, name, tables: tables(session, id).await? });
        }
    }
    Ok(listing)
}

impl Listing {
    pub fn inventory(&self) -> Inventory {
        let (mut stored, mut unstored) = (Vec::new(), Vec::new());
        for database in &self.databases {
            for (name, row) in &database.tables {
                let path = database.path(name);
                if row.state.is_some() { stored.push(path) } else { unstored.push(path) }
            }
        }
        Inventory { tables: stored, unstored }
    }

    /// The tables in state WAITING_STABLE.
    pub fn waiting(&self) -> Vec<(TablePath, TableId)> {
        let mut waiting = Vec::new();
        for database in &self.databases {
            for (name, row) in &database.tables {
                if row.state == Some(SchemaState::WaitingStable) {
                    waiting.push((database.path(name), row.id));
                }
            }
        }
        waiting
    }
}

impl Database {
    pub fn path(&self, table: &str) -> TablePath {
        TablePath { database: self.name.clone(), table: table.into() }
    }

    /// The tables that Doris stores, without the temporary tables that only their own session can
    /// read.
    pub fn stored(&self) -> impl Iterator<Item = (&String, &TableRow)> {
        self.tables.iter().filter(|(name, row)| row.state.is_some() && !name.contains("#TEMP#"))
    }
}

/// The database's id, and the table's row.
pub type Listed = (i64, TableRow);

/// Returns one result for each path. Finding one table's row takes the list of its whole database,
/// so each database is listed once for all of its paths.
pub async fn find_all(
    session: &mut Session<'_>,
    paths: &[TablePath],
) -> Result<Vec<Result<Option<Listed>>>> {
    let mut lists = BTreeMap::new();
    for (name, id) in databases(session).await? {
        if paths.iter().any(|path| path.database == name) {
            lists.insert(name, (id, tables(session, id).await));
        }
    }
    let find = |path: &TablePath| match lists.get(&path.database) {
        Some((id, Ok(tables))) => Ok(tables.get(&path.table).map(|entry| (*id, entry.clone()))),
        Some((_, Err(why))) => Err(why.clone()),
        None => Ok(None),
    };
    Ok(paths.iter().map(find).collect())
}

/// Finds a table that was created a moment ago, without listing its database. Such a table is in
/// state NORMAL. Returns `None` if it has no partition, since only a partition leads to its id.
pub async fn find_created(session: &mut Session<'_>, path: &TablePath) -> Result<Option<Listed>> {
    let name = quote::table(path).map_err(refused)?;
    let partitions = session.read(&format!("SHOW PARTITIONS FROM {name}")).await?;
    let Some(first) = partitions.first() else { return Ok(None) };
    let found = session.read(&format!("SHOW PARTITION {}", first.number("PartitionId")?)).await?;
    let row = found.first().ok_or_else(EngineError::table_changed)?;
    let entry = TableRow {
        id: TableId(row.number("TableId")?),
        state: Some(SchemaState::Normal),
        kind: STORED.into(),
        index_count: String::new(),
        partition_count: partitions.len().to_string(),
    };
    Ok(Some((row.number("DbId")?, entry)))
}

impl TableRow {
    /// How many partitions the list shows. That is 1 unless the table is partitioned by RANGE.
    pub fn partitions(&self) -> i64 {
        self.partition_count.parse().unwrap_or_default()
    }

    /// Sets the index count to the one that the database's list would show for `table`.
    pub fn with_indexes_of(self, table: &Definition) -> Self {
        Self { index_count: (1 + table.rollups.len()).to_string(), ..self }
    }
}

/// Returns the id of the table's database, or `None` unless the table with `id` is named `path`.
pub async fn database_of(
    session: &mut Session<'_>,
    path: &TablePath,
    id: TableId,
) -> Result<Option<i64>> {
    let rows = session.read(&format!("SHOW TABLE {id}")).await?;
    let has_name = |row: &&Row| {
        row.text("DbName").trim_start_matches("default_cluster:") == path.database
            && row.text("TableName") == path.table
    };
    Ok(rows.iter().find(has_name).map(|row| row.number("DbId")).transpose()?)
}

pub async fn exists(session: &mut Session<'_>, path: &TablePath) -> Result<bool> {
    match show_create(session, path).await {
        Err(error) if is_missing(&error) => Ok(false),
        read => read.map(|_| true),
    }
}

/// Whether Doris has said that the table or its database does not exist.
pub fn is_missing(error: &EngineError) -> bool {
    error.says("Unknown table '") || error.says("Unknown database '")
}

/// Whether a read has failed because what it names was dropped after it was listed. Each statement
/// and each release has its own words for that.
pub fn was_dropped(error: &EngineError) -> bool {
    let phrases = ["table not found", "unknown table", "does not exist", "/tablet_health/"];
    is_missing(error)
        || error.kind == ErrorKind::TableBusy
        || phrases.iter().any(|it| error.says(it))
}

/// Returns the id and schema version of the table's base index. The read goes by table id, so it
/// also shows that the table with that id still has the name in `path`.
pub async fn schema_version(
    session: &mut Session<'_>,
    path: &TablePath,
    database: i64,
    id: TableId,
) -> Result<String> {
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

pub async fn show_create(session: &mut Session<'_>, path: &TablePath) -> Result<String> {
    let rows = session
        .read(&format!("SHOW CREATE TABLE {}", quote::table(path).map_err(refused)?))
        .await?;
    Ok(rows.first().map_or("", |row| row.text("Create Table")).into())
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
    let created = show_create(session, path).await?;
    let (mut table, marker) = parse(path, &created)?;
    let columns = session.read(&format!("SHOW FULL COLUMNS FROM {name}")).await?;
    table.columns = columns.iter().map(|row| column(row, table.model, &created)).collect();
    table.indexes =
        session.read(&format!("SHOW INDEX FROM {name}")).await?.iter().map(index).collect();
    (table.rollups, table.filtered_views) =
        rollups(&session.read(&format!("DESC {name} ALL")).await?);
    table.partitions = partitions(session, path, &table).await?;
    let schema_version = schema_version(session, path, database, id).await?;

    let mut unmodelled = show_create::unmodelled(&created, &table);
    let has_own_counts = |partition: &&PartitionDefinition| {
        let has_own_buckets = table.buckets != Some(Buckets::Auto)
            && partition.buckets.is_some_and(|count| Some(Buckets::Count(count)) != table.buckets);
        partition.replicas != table.replicas || has_own_buckets
    };
    let odd: Vec<&String> =
        table.partitions.iter().filter(has_own_counts).map(|it| &it.name).collect();
    if !odd.is_empty() {
        unmodelled
            .push(format!("the own bucket or replica count of {}", text::named("partition", odd)));
    }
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
    Ok(Described { live, show_create: created })
}

fn column(row: &Row, model: KeyModel, created: &str) -> Column {
    let name = row.text("Field");
    let kind = types::parse(row.text("Type")).map_or(TypeKind::Unknown, |parsed| parsed.kind);
    let with_schema = types::is_variant(&kind).then(|| show_create::full_type(created, name));
    let kind = with_schema.flatten().unwrap_or(kind);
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

/// Reads the rollups from the rows of DESC ALL, and the text of each that has a WHERE clause. Only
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
        if rows.iter().any(|row| !row.text("WhereClause").is_empty()) {
            let cells = rows
                .iter()
                .flat_map(|row| ["Field", "DefineExpr", "WhereClause"].map(|it| row.text(it)));
            filtered.insert(name.clone(), cells.collect::<Vec<_>>().join(" "));
        }
        rollups.push(Rollup {
            name,
            columns: rows.iter().map(|row| row.text("Field").into()).collect(),
        });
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
    let partition = |row: &Row| {
        let name = row.text("PartitionName");
        Ok(PartitionDefinition {
            name: name.into(),
            bounds: bounds.get(name).copied().cloned().unwrap_or_default(),
            id: Some(PartitionId(row.number("PartitionId")?)),
            buckets: row.text("Buckets").parse().ok(),
            replicas: row.text("ReplicationNum").parse().ok(),
        })
    };
    rows.iter().map(partition).collect()
}
