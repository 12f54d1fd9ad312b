//! Goes through a file of SQL statement by statement, and says what each one does to a table.

use std::collections::HashMap;

use super::split::{Flaw, Statements};
use crate::{
    schema::{Dialect, TablePath, TableStatement},
    sql::{Cursor, Parsed, SqlError, Syntax, Token},
    status::text,
};

/// A statement that begins with any other word is a mistake.
const VERBS: &str = "ADD ADMIN ALTER ANALYZE BACKUP BEGIN BUILD CALL CANCEL CLEAN COMMIT COMPILE COPY \
    CREATE DELETE DESC DESCRIBE DROP END EXECUTE EXIT EXPLAIN EXPORT GRANT INSERT INSTALL KILL LOAD \
    LOCK MERGE PAUSE QUIT RECOVER REFRESH REMOVE RESET RESTORE RESUME REVOKE ROLLBACK SELECT SET SHOW \
    SOURCE START STOP SWITCH SYNC TRUNCATE UNLOAD UNLOCK UNSET UPDATE USE WITH";
const NEEDS_COLUMNS: &str =
    "this takes columns from a query or another table; list them, or import the live table";

pub enum Statement {
    Create {
        path: TablePath,
        if_absent: bool,
        table: Box<TableStatement>,
    },
    /// It creates the table LIKE the one at `model`.
    Copy {
        path: TablePath,
        if_absent: bool,
        model: TablePath,
    },
    Drop(TablePath),
    /// It changes the table in more than its partitions.
    Alter(TablePath),
    /// It makes no table of ours, and this says what it is.
    Other(String),
}

/// A statement that cannot be read.
pub struct Refusal {
    pub error: SqlError,
    /// The table that it would create or replace, if it names one of the engine's.
    pub path: Option<TablePath>,
}

/// What the statements so far have set up. Catalogs last from one file to the next.
pub struct Session<'a> {
    pub dialect: &'a dyn Dialect,
    default_database: Option<String>,
    catalogs: HashMap<String, Scope>,
    current: Scope,
}

/// Where a table is created unless its name says otherwise.
#[derive(Clone, Default)]
struct Scope {
    database: Option<String>,
    /// This is the catalog's name, if its tables are not the engine's own.
    foreign_catalog: Option<String>,
}

impl<'a> Session<'a> {
    pub fn new(dialect: &'a dyn Dialect, default_database: Option<String>) -> Self {
        Self { dialect, default_database, catalogs: HashMap::new(), current: Scope::default() }
    }

    /// Returns each statement with the byte at which it begins. An error ends only its statement.
    pub fn read(
        &mut self,
        text: &str,
    ) -> impl Iterator<Item = Result<(usize, Statement), Refusal>> {
        self.current = Scope { database: self.default_database.clone(), foreign_catalog: None };
        let statements = Statements::new(Cursor::new(text, self.dialect.syntax(), "statement"));
        statements.filter_map(move |found| {
            let start = match found {
                Ok(start) => start,
                Err(Flaw { error, statement }) => {
                    let path = statement.and_then(|start| self.created_table(start));
                    return Some(Err(Refusal { error, path }));
                }
            };
            match self.statement(start) {
                Ok(statement) => statement.map(|statement| Ok((start.offset(), statement))),
                Err(error) => Some(Err(Refusal { error, path: self.created_table(start) })),
            }
        })
    }

    /// Returns `None` for a statement that only sets something for the later ones.
    fn statement(&mut self, start: Cursor<'_>) -> Parsed<Option<Statement>> {
        let mut cursor = start;
        let sql = &mut cursor;
        let statement = if sql.keywords("CREATE TABLE") {
            self.creation(sql)?
        } else if let Some(words) = sql.one_of(&["CREATE TEMPORARY TABLE", "CREATE EXTERNAL TABLE"])
        {
            sql.keywords("IF NOT EXISTS");
            Statement::Other(format!("{words} {}", dotted_name(sql)?.join(".")))
        } else if sql.one_of(&["CREATE OR REPLACE TABLE", "REPLACE TABLE"]).is_some() {
            return Err(start.error(NEEDS_COLUMNS));
        } else if sql.keywords("CREATE CATALOG") {
            return self.add_catalog(sql).map(|()| None);
        } else if sql.one_of(&["USE CATALOG", "SWITCH"]).is_some() {
            self.current = self.catalog(&sql.name("a catalog's name")?);
            return Ok(None);
        } else if !sql.sees("USE MODULES") && sql.keywords("USE") {
            let mut parts = dotted_name(sql)?;
            let database = parts.pop();
            let scope = parts.pop().map_or(self.current.clone(), |name| self.catalog(&name));
            self.current = Scope { database, ..scope };
            return Ok(None);
        } else if sql.one_of(&["SET", "RESET", "UNSET"]).is_some() {
            return Ok(None);
        } else {
            match self.change(sql) {
                Some(statement) => statement,
                None => Statement::Other(describe(start)?),
            }
        };
        Ok(Some(statement))
    }

    fn creation(&self, sql: &mut Cursor<'_>) -> Parsed<Statement> {
        let if_absent = sql.keywords("IF NOT EXISTS");
        let at = sql.offset();
        let (scope, table) = self.table_name(sql)?;
        let in_catalog = scope.foreign_catalog.map(|name| format!("it is in the catalog {name:?}"));
        if let Some(why) = in_catalog.or_else(|| self.dialect.other_engine(*sql)) {
            return Ok(Statement::Other(format!("table {table:?}, since {why}")));
        }
        let database = scope.database.ok_or_else(|| {
            SqlError::new(
                at,
                format!("table {table:?} has no database; add USE, or pass --database"),
            )
        })?;
        let path = TablePath { database, table };
        if let Some(model) = self.model(*sql) {
            return Ok(Statement::Copy { path, if_absent, model });
        } else if is_derived(*sql) {
            return Err(sql.error(NEEDS_COLUMNS));
        }
        let read = self.dialect.read_table(sql)?;
        if !sql.is_at_end_of_statement() {
            return Err(sql.expected("its end"));
        }
        Ok(Statement::Create { path, if_absent, table: read.into() })
    }

    fn created_table(&self, mut sql: Cursor<'_>) -> Option<TablePath> {
        sql.one_of(&["CREATE TABLE", "CREATE OR REPLACE TABLE", "REPLACE TABLE"])?;
        sql.keywords("IF NOT EXISTS");
        self.own_table(&mut sql)
    }

    /// Reads LIKE and the name of one of the engine's tables, if the statement has nothing else.
    fn model(&self, mut sql: Cursor<'_>) -> Option<TablePath> {
        sql.require("LIKE").ok()?;
        self.own_table(&mut sql).filter(|_| sql.is_at_end_of_statement())
    }

    fn own_table(&self, sql: &mut Cursor<'_>) -> Option<TablePath> {
        let (scope, table) =
            self.table_name(sql).ok().filter(|it| it.0.foreign_catalog.is_none())?;
        Some(TablePath { database: scope.database?, table })
    }

    /// Reads a statement that drops or changes a table of the engine's, if this is one.
    fn change(&self, sql: &mut Cursor<'_>) -> Option<Statement> {
        let verb = sql.one_of(&["DROP TABLE", "ALTER TABLE", "CREATE INDEX", "DROP INDEX"])?;
        sql.one_of(&["IF EXISTS", "IF NOT EXISTS"]);
        if verb.ends_with("INDEX") {
            sql.name("an index's name").and_then(|_| sql.require("ON")).ok()?;
        }
        let path = self.own_table(sql)?;
        if verb == "DROP TABLE" {
            return Some(Statement::Drop(path));
        }
        let adds_or_drops = sql.one_of(&["ADD", "DROP"]).is_some();
        sql.one_of(&["IF EXISTS", "IF NOT EXISTS", "TEMPORARY"]);
        (!(adds_or_drops && sql.sees("PARTITION"))).then_some(Statement::Alter(path))
    }

    fn table_name(&self, sql: &mut Cursor<'_>) -> Parsed<(Scope, String)> {
        let mut parts = dotted_name(sql)?;
        let table = parts.pop().unwrap_or_default();
        let database = parts.pop();
        let scope = parts.pop().map_or(self.current.clone(), |name| self.catalog(&name));
        Ok((Scope { database: database.or(scope.database), ..scope }, table))
    }

    /// Doris has one catalog of its own. In Flink, one that the files do not create is taken for Fluss's.
    fn catalog(&self, name: &str) -> Scope {
        let is_foreign = self.dialect.syntax() == Syntax::Doris && name != "internal";
        self.catalogs.get(name).cloned().unwrap_or_else(|| Scope {
            database: self.default_database.clone(),
            foreign_catalog: is_foreign.then(|| name.into()),
        })
    }

    fn add_catalog(&mut self, sql: &mut Cursor<'_>) -> Parsed<()> {
        sql.keywords("IF NOT EXISTS");
        let name = sql.name("a catalog's name")?;
        let mut options = HashMap::new();
        while !sql.is_at_end_of_statement() {
            if let Token::Quoted(_, key) = sql.take()
                && sql.symbol('=')
            {
                options.extend(sql.string("a value").ok().map(|value| (key, value)));
            }
        }
        let is_fluss = options.get("type").is_some_and(|kind| kind == "fluss");
        let database = options.remove("default-database").or(self.default_database.clone());
        let scope = Scope {
            database: database.or(Some("fluss".into())),
            foreign_catalog: (!is_fluss).then(|| name.clone()),
        };
        self.catalogs.insert(name, scope);
        Ok(())
    }
}

fn dotted_name(sql: &mut Cursor<'_>) -> Parsed<Vec<String>> {
    let mut parts = vec![sql.name("a name")?];
    while parts.len() < 3 && sql.symbol('.') {
        parts.push(sql.name("a name")?);
    }
    Ok(parts)
}

/// Whether the statement has LIKE or AS outside all parentheses.
fn is_derived(mut sql: Cursor<'_>) -> bool {
    let mut depth = 0;
    while !sql.is_at_end_of_statement() {
        if depth == 0 && (sql.sees("LIKE") || sql.sees("AS")) {
            return true;
        }
        match sql.take() {
            Token::Symbol('(' | '[') => depth += 1,
            Token::Symbol(')' | ']') => depth -= 1,
            _ => {}
        }
    }
    false
}

/// Names a statement by its first words, and by what it makes or changes.
fn describe(mut sql: Cursor<'_>) -> Parsed<String> {
    let start = sql.offset();
    let verbs = Vec::from_iter(VERBS.split(' '));
    let Some(verb) = sql.one_of(&verbs) else {
        let nearest = sql.name("a word").ok().and_then(|word| text::nearest(&word, verbs));
        let guess = nearest.map(|verb| format!("; did you mean {verb}?")).unwrap_or_default();
        return Err(SqlError::new(start, format!("no statement begins like this{guess}")));
    };
    if !["CREATE", "ALTER", "DROP"].contains(&verb) {
        return Ok(verb.into());
    }
    sql.keywords("OR REPLACE");
    let before = sql.one_of(&[
        "TEMPORARY SYSTEM",
        "TEMPORARY",
        "MATERIALIZED",
        "ROUTINE",
        "WORKLOAD",
        "STORAGE",
    ]);
    let at = sql.offset();
    let kind = sql.word("a kind of object")?.to_uppercase();
    if kind != "TABLE" && strsim::damerau_levenshtein(&format!("{kind:.16}"), "TABLE") == 1 {
        return Err(SqlError::new(at, format!("{kind:?} is unknown; did you mean TABLE?")));
    }
    sql.one_of(&["IF NOT EXISTS", "IF EXISTS"]);
    let name = dotted_name(&mut sql).ok().map(|parts| parts.join("."));
    let words = [Some(verb), before, Some(&kind), name.as_deref()];
    Ok(Vec::from_iter(words.into_iter().flatten()).join(" "))
}

#[cfg(test)]
mod tests;
