//! Parses whole statements.

use super::{
    Action, Change, Clause, JobList, JobQuery, Show, Statement, View, alter, create,
    tokens::{Parsed, Tokens},
};
use crate::doris::standin::{
    show_cluster::VERSION,
    users::{Grant, PRIVILEGES},
};

/// Parses all the statements of a query. As in Doris, none runs unless all parse.
pub fn parse(query: &str) -> Parsed<Vec<Statement>> {
    let t = &mut Tokens::new(query)?;
    let mut statements = vec![statement(t)?];
    while t.eat(";") && !t.is_at_end() {
        statements.push(statement(t)?);
    }
    if t.is_at_end() { Ok(statements) } else { t.give_up() }
}

fn statement(t: &mut Tokens) -> Parsed<Statement> {
    let settings = ["SYNC", "SET forward_to_master = true", "SET NAMES utf8mb4"];
    Ok(if t.eat_any(&settings).is_some() {
        Statement::Nothing
    } else if t.eat("SET sql_mode =") {
        // Only the default mode is modelled.
        if t.string()?.is_empty() { Statement::Nothing } else { return t.give_up() }
    } else if t.eat("USE") {
        // Every other statement must name its database, so the current one changes nothing.
        t.identifier().map(|_| Statement::Nothing)?
    } else if t.eat("SELECT DATABASE_NAME , DATABASE_ID") {
        Statement::Show(ids(t)?)
    } else if t.eat("SELECT") {
        Statement::Select(t.several(selected)?)
    } else if t.eat("SHOW") {
        show(t)?
    } else if t.eat("CREATE DATABASE") {
        Statement::CreateDatabase { if_absent: t.eat("IF NOT EXISTS"), name: t.identifier()? }
    } else if t.eat("DROP DATABASE") {
        let if_present = t.eat("IF EXISTS");
        Statement::DropDatabase { if_present, name: t.identifier()?, force: t.eat("FORCE") }
    } else if t.eat("CREATE VIEW") {
        let name = t.name()?;
        t.expect("AS SELECT")?;
        let columns = t.several(Tokens::identifier)?;
        t.expect("FROM")?;
        Statement::CreateView { name, columns, from: t.name()? }
    } else if t.eat("CREATE USER") {
        let if_absent = t.eat("IF NOT EXISTS");
        let name = user(t)?;
        let password = t.after("IDENTIFIED BY", Tokens::string)?.unwrap_or_default();
        Statement::CreateUser { name, password, if_absent }
    } else if t.eat("DROP USER") {
        Statement::DropUser { if_present: t.eat("IF EXISTS"), name: user(t)? }
    } else if t.eat("GRANT") {
        grant(t)?
    } else {
        on_table(t)?
    })
}

fn on_table(t: &mut Tokens) -> Parsed<Statement> {
    let (name, action) = if t.eat("CREATE TABLE") {
        let if_absent = t.eat("IF NOT EXISTS");
        (t.name()?, Action::Create(create::definition(t, if_absent)?.into()))
    } else if t.eat("ALTER TABLE") {
        (t.name()?, alter::action(t)?)
    } else if t.eat("DROP TABLE") {
        let if_present = t.eat("IF EXISTS");
        (t.name()?, Action::Drop { if_present, force: t.eat("FORCE") })
    } else if t.eat("RECOVER TABLE") {
        let name = t.name()?;
        let id = t.number().ok();
        (name, Action::Recover { id, rename: t.after("AS", Tokens::identifier)? })
    } else if t.eat("RECOVER PARTITION") {
        let (partition, id) = (t.identifier()?, t.number()?);
        t.expect("FROM")?;
        (t.name()?, Action::RecoverPartition(partition, id))
    } else if t.eat("TRUNCATE TABLE") {
        let name = t.name()?;
        let partitions = t.after("PARTITION", Tokens::identifiers)?;
        (name, Action::Truncate { partitions, force: t.eat("FORCE") })
    } else if t.eat("BUILD INDEX") {
        let index = t.identifier()?;
        t.expect("ON")?;
        let name = t.name()?;
        (name, Action::BuildIndex(index))
    } else if t.eat("CREATE INDEX") {
        let index = t.identifier()?;
        t.expect("ON")?;
        let name = t.name()?;
        let change = Change::AddIndex(create::index(t, index)?);
        (name, Action::Alter(vec![Clause::Schema(change)], None))
    } else if t.eat("DROP INDEX") {
        let if_present = t.eat("IF EXISTS");
        let name = t.identifier()?;
        t.expect("ON")?;
        let change = Change::DropIndex { name, if_present };
        (t.name()?, Action::Alter(vec![Clause::Schema(change)], None))
    } else if t.eat("CANCEL") {
        let list = job_list(t)?;
        t.expect(if list == JobList::Index { "ON" } else { "FROM" })?;
        let name = t.name()?;
        let ids = if t.sees("(") { t.list(Tokens::number)? } else { Vec::new() };
        (name, Action::Cancel(list, ids))
    } else if t.eat("ADMIN SET TABLE") {
        let name = t.name()?;
        t.expect("STATUS")?;
        (name, Action::SetStatus(t.properties()?))
    } else if t.eat("ADMIN REPAIR TABLE") {
        (t.name()?, Action::Repair)
    } else {
        t.expect("DESC")?;
        (t.name()?, Action::Read(if t.eat("ALL") { View::Layouts } else { View::Description }))
    };
    Ok(Statement::Table(name, action))
}

fn ids(t: &mut Tokens) -> Parsed<Show> {
    let with_tables = t.eat(", TABLE_NAME , TABLE_ID");
    t.expect("FROM information_schema . metadata_name_ids WHERE CATALOG_NAME =")?;
    t.string()?;
    Ok(Show::Ids {
        with_tables,
        database_id: t.after("AND DATABASE_ID =", Tokens::number)?,
        database: t.after("AND DATABASE_NAME =", Tokens::string)?,
        table_id: t.after("AND TABLE_ID =", Tokens::number)?,
    })
}

fn selected(t: &mut Tokens) -> Parsed<(String, &'static str)> {
    let known = [
        ("1", "1"),
        ("@ @ max_allowed_packet", "16777216"),
        ("@ @ wait_timeout", "28800"),
        ("@ @ version_comment", VERSION),
    ];
    let found = known.into_iter().find(|(phrase, _)| t.eat(phrase));
    found.map_or_else(|| t.give_up(), |(phrase, value)| Ok((phrase.replace(' ', ""), value)))
}

fn show(t: &mut Tokens) -> Parsed<Statement> {
    let read = |name, view| Ok(Statement::Table(name, Action::Read(view)));
    for (phrase, view) in [
        ("CREATE TABLE", View::Definition),
        ("FULL COLUMNS FROM", View::Columns),
        ("INDEX FROM", View::Indexes),
        ("PARTITIONS FROM", View::Partitions),
        ("TEMPORARY PARTITIONS FROM", View::TemporaryPartitions),
    ] {
        if t.eat(phrase) {
            return read(t.name()?, view);
        }
    }
    Ok(Statement::Show(if t.eat("REPLICA STATUS FROM") {
        return read(t.name()?, View::Replicas(t.after("PARTITION", Tokens::identifiers)?));
    } else if t.eat("TABLETS FROM") {
        return read(t.name()?, View::Tablets(limit(t)?));
    } else if t.eat("VARIABLES LIKE") {
        match &*t.string()? {
            "version_comment" => Show::Version,
            "time_zone" => Show::TimeZone,
            "lower_case_table_names" => Show::NameCase,
            "show_all_fe_connection" => Show::NoSuchVariable,
            _ => return t.give_up(),
        }
    } else if t.eat("FRONTEND CONFIG LIKE") {
        match &*t.string()? {
            "default_compression_type" => {
                Show::Setting(["default_compression_type", "ZSTD", "String", "false"])
            }
            "inverted_index_storage_format" => {
                Show::Setting(["inverted_index_storage_format", "V3", "String", "true"])
            }
            "catalog_trash_expire_second" => {
                Show::Setting(["catalog_trash_expire_second", "86400", "long", "true"])
            }
            _ => return t.give_up(),
        }
    } else if t.eat("FULL TABLES FROM") {
        Show::FullTables(t.identifier()?)
    } else if t.eat("DYNAMIC PARTITION TABLES FROM") {
        Show::DynamicTables(t.identifier()?)
    } else if t.eat("CREATE VIEW") {
        Show::CreateView(t.name()?)
    } else if t.eat("BACKENDS") {
        Show::Backends
    } else if t.eat("FRONTENDS") {
        Show::Frontends
    } else if t.eat("FULL PROCESSLIST") {
        Show::Processes
    } else if t.eat("CATALOG RECYCLE BIN") {
        Show::RecycleBin(t.after("WHERE NAME =", Tokens::string)?)
    } else if t.eat("DATABASES") {
        Show::Databases(t.after("LIKE", plain_pattern)?)
    } else if t.eat("TABLES FROM") {
        Show::Tables(t.identifier()?, t.after("LIKE", plain_pattern)?)
    } else if t.eat("TABLE") {
        Show::TableById(t.number()?)
    } else if t.eat("PARTITION") {
        Show::PartitionById(t.number()?)
    } else if t.eat("TABLET") {
        Show::TabletById(t.number()?)
    } else if t.eat("PROC") {
        match t.string()?.split('/').collect::<Vec<_>>()[..] {
            ["", "dbs"] => Show::ProcDatabases,
            ["", "dbs", id] => Show::ProcTables(id.into()),
            ["", "dbs", id, table, "index_schema"] => Show::ProcLayouts(id.into(), table.into()),
            ["", "cluster_health", "tablet_health", id] => Show::ProcHealth(id.into()),
            ["", "statistic"] => Show::ProcTotals,
            ["", "transactions", id, "running"] => Show::ProcTransactions(id.into()),
            _ => return t.give_up(),
        }
    } else {
        Show::Jobs(job_query(t)?)
    }))
}

fn plain_pattern(t: &mut Tokens) -> Parsed<String> {
    let pattern = t.string()?;
    if pattern.contains('%') { t.give_up() } else { Ok(pattern) }
}

fn job_list(t: &mut Tokens) -> Parsed<JobList> {
    if t.eat("ALTER TABLE COLUMN") {
        Ok(JobList::Column)
    } else if t.eat("ALTER TABLE ROLLUP") || t.eat("ALTER TABLE MATERIALIZED VIEW") {
        Ok(JobList::Rollup)
    } else {
        t.expect("BUILD INDEX").map(|()| JobList::Index)
    }
}

fn job_query(t: &mut Tokens) -> Parsed<JobQuery> {
    let list = job_list(t)?;
    t.expect("FROM")?;
    let database = t.identifier()?;
    let mut filters = std::collections::BTreeMap::new();
    let mut joint = "WHERE";
    while t.eat(joint) {
        let Some(column) = t.eat_any(&["TableName", "State"]) else { return t.give_up() };
        let must_equal = !t.eat("!");
        t.expect("=")?;
        // As in Doris, a second condition on one column replaces the first.
        filters.insert(column.into(), (must_equal, t.string()?));
        joint = "AND";
    }
    let newest_first = t.eat("ORDER BY JobId DESC");
    Ok(JobQuery { list, database, filters, newest_first, limit: limit(t)? })
}

fn limit(t: &mut Tokens) -> Parsed<usize> {
    Ok(t.after("LIMIT", Tokens::number)?.unwrap_or(usize::MAX))
}

/// Parses a user's name. The host is ignored, since everyone comes from loopback.
fn user(t: &mut Tokens) -> Parsed<String> {
    let name = t.string().or_else(|_| t.identifier())?;
    t.after("@", Tokens::string)?;
    Ok(name)
}

fn grant(t: &mut Tokens) -> Parsed<Statement> {
    let privileges = t.several(|t| t.eat_any(&PRIVILEGES).map_or_else(|| t.give_up(), Ok))?;
    t.expect("ON")?;
    let part = |t: &mut Tokens| (!t.eat("*")).then(|| t.identifier()).transpose();
    let first = part(t)?;
    t.expect(".")?;
    let second = part(t)?;
    let (database, table) = match t.after(".", part)? {
        Some(third) => (second, third),
        None => (first, second),
    };
    t.expect("TO")?;
    Ok(Statement::Grant(user(t)?, Grant { privileges, database, table }))
}
