//! Makes Tables of the CREATE TABLE statements in SQL files.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::Context;
use serde_json::Value;

use super::{
    budget::Budget,
    files,
    load::{Manifest, Manifests},
    problem::{Problem, Problems},
    source::{Source, SqlFile, SqlSource},
};
use crate::{
    api::Table,
    cli::screen,
    manifest::{
        self, Admission, FieldError, Namer, import,
        import::Heading,
        limits,
        script::{Refusal, Session, Statement},
    },
    schema::{Dialect, TablePath, TableStatement},
    sql::SqlError,
};

// These are the bytes that a table and each of its parts are expected to take, beside their text.
const TABLE_BYTES: usize = 2048;
const PART_BYTES: usize = 1024;
/// `plan` copies the text of a statement into its own, and those into its output.
const TEXT_COPIES: usize = 8;

/// In a migration for goose, dbmate or sql-migrate, the rest of the file undoes what came before.
const DOWN_SECTIONS: [&str; 3] = ["\n-- +goose Down", "\n-- migrate:down", "\n-- +migrate Down"];

/// What the statements do not say about their Tables.
pub struct Setting<'a> {
    pub dialect: &'a dyn Dialect,
    pub database: Option<String>,
    pub engine_ref: Value,
    pub namespace: Option<&'a str>,
}

#[derive(Clone)]
struct Created {
    file: Arc<SqlFile>,
    start: usize,
    table: Box<TableStatement>,
}

/// The tables that would exist after the statements so far.
#[derive(Default)]
struct Catalog {
    /// A table is `None` if it is not known what it is like, since a statement that creates or
    /// changes it was refused. No later `IF NOT EXISTS` can then stand in for it.
    tables: BTreeMap<TablePath, Option<Created>>,
    /// The place of a change to each table that no statement has created so far.
    changed_early: BTreeMap<TablePath, String>,
    /// Each statement that was skipped, with its first place and how often it came.
    skipped: Vec<(String, String, usize)>,
    budget: Budget,
}

/// Adds a Table for each table that the files create, and a problem for each that they cannot.
pub fn read(
    paths: &[PathBuf],
    setting: &Setting<'_>,
    manifests: &mut Manifests,
) -> anyhow::Result<()> {
    let mut session = Session::new(setting.dialect, setting.database.clone());
    let mut catalog = Catalog::default();
    for path in paths {
        let name = files::name(path);
        let context = || format!("cannot read {name}");
        match manifest::decode(&files::read(path).with_context(context)?) {
            Ok(mut text) => {
                if let Some(start) = DOWN_SECTIONS.iter().find_map(|marker| text.find(marker)) {
                    screen::warn(format!("{name}: skipped the part that undoes the migration"));
                    text.truncate(start);
                }
                let file = Arc::new(SqlFile::new(name.clone(), text));
                catalog.run(&mut session, &file, &mut manifests.problems).with_context(context)?;
            }
            Err(error) => {
                manifests.problems.add([Problem::new(
                    &name,
                    error.line,
                    FieldError::new("", error.problem),
                )]);
            }
        }
    }
    for (what, place, count) in &catalog.skipped {
        let others =
            if *count > 1 { format!(", and {} more like it", count - 1) } else { String::new() };
        screen::warn(format!("{place}: skipped {what}{others}"));
    }
    let admission = Admission::new();
    let mut namer = Namer::new(catalog.tables.keys());
    for (path, created) in catalog.tables {
        let name = namer.name(&path, None);
        match created.map(|created| created.into_table(&name, &path, setting, &admission)) {
            Some(Ok(table)) => manifests.tables.push(table),
            Some(Err(problem)) => manifests.problems.add([*problem]),
            None => {}
        }
    }
    Ok(())
}

impl Catalog {
    fn run(
        &mut self,
        session: &mut Session<'_>,
        file: &Arc<SqlFile>,
        problems: &mut Problems,
    ) -> anyhow::Result<()> {
        self.budget.begin_file();
        self.budget.reserve(file.text.len())?;
        let dialect = session.dialect;
        for read in session.read(&file.text) {
            let applied = match read {
                Ok((start, statement)) => self.apply(file, start, statement, dialect),
                Err(Refusal { error, path }) => {
                    self.tables.extend(path.map(|path| (path, None)));
                    Err(error)
                }
            };
            self.budget.reserve(*applied.as_ref().unwrap_or(&0))?;
            problems
                .add(applied.err().map(|it| file.problem(it.at, FieldError::new("", it.problem))));
            if problems.is_full() {
                break;
            }
        }
        Ok(())
    }

    /// Returns an estimate of the memory that the statement has taken.
    fn apply(
        &mut self,
        file: &Arc<SqlFile>,
        start: usize,
        statement: Statement,
        dialect: &dyn Dialect,
    ) -> Result<usize, SqlError> {
        let skipped = match statement {
            Statement::Create { path, if_absent: true, .. }
            | Statement::Copy { path, if_absent: true, .. }
                if self.tables.contains_key(&path) =>
            {
                format!("table {path}, since an earlier statement creates it")
            }
            Statement::Create { path, table, .. } => {
                return self.add(path, Created { file: file.clone(), start, table }, start);
            }
            Statement::Copy { path, model, .. } => {
                let Some(Some(mut copy)) = self.tables.get(&model).cloned() else {
                    let problem = format!("no earlier statement says what table {model} is like");
                    self.tables.insert(path, None);
                    return Err(SqlError::new(start, problem));
                };
                dialect.trim_copy(&mut copy.table.declared);
                return self.add(path, copy, start);
            }
            Statement::Alter(path) if self.tables.contains_key(&path) => {
                let problem = format!(
                    "this changes table {path}; put the change into its CREATE TABLE, or import the live table"
                );
                self.tables.insert(path, None);
                return Err(SqlError::new(start, problem));
            }
            Statement::Alter(path) => {
                self.changed_early.entry(path.clone()).or_insert_with(|| file.place(start));
                format!("a change to table {path}")
            }
            Statement::Drop(path) => {
                self.changed_early.remove(&path);
                match self.tables.remove(&path) {
                    Some(_) => format!("table {path}, since this statement drops it"),
                    None => "DROP TABLE".into(),
                }
            }
            Statement::Other(what) => what,
        };
        self.skip(skipped, || file.place(start));
        Ok(0)
    }

    fn add(&mut self, path: TablePath, created: Created, start: usize) -> Result<usize, SqlError> {
        if let Some(place) = self.changed_early.get(&path) {
            let problem = format!(
                "table {path} is also changed at {place}; put the change into this statement"
            );
            return Err(SqlError::new(start, problem));
        }
        let bytes = memory(&created.table);
        let is_new = !self.tables.contains_key(&path);
        let Some(first) = self.tables.insert(path.clone(), is_new.then_some(created)) else {
            return Ok(bytes);
        };
        let place = first.map(|it| format!(" at {}", it.file.place(it.start)));
        Err(SqlError::new(
            start,
            format!("table {path} is also created{}", place.unwrap_or_default()),
        ))
    }

    fn skip(&mut self, what: String, place: impl FnOnce() -> String) {
        let what =
            if self.skipped.len() < limits::PROBLEMS { what } else { "another statement".into() };
        match self.skipped.iter_mut().rfind(|(known, ..)| *known == what) {
            Some((.., count)) => *count += 1,
            None => self.skipped.push((what, place(), 1)),
        }
    }
}

fn memory(TableStatement { declared, places, .. }: &TableStatement) -> usize {
    let offsets = places.iter().map(|(_, at)| *at);
    let text_bytes = offsets.clone().max().unwrap_or(0) - offsets.min().unwrap_or(0);
    let parts = places.len() + declared.definition.partitions.len();
    TABLE_BYTES + parts * PART_BYTES + text_bytes * TEXT_COPIES
}

impl Created {
    fn into_table(
        self,
        name: &str,
        path: &TablePath,
        setting: &Setting<'_>,
        admission: &Admission,
    ) -> Result<Manifest<Table>, Box<Problem>> {
        let Self { file, start, mut table } = self;
        for key in import::take_secrets(&mut table.declared) {
            let at = table.place_of_property(&key);
            table.left_out.push((at, format!("property {key:?}: {}", import::SECRET)));
        }
        for (at, what) in &table.left_out {
            screen::warn(format!("{}: left out {what}", file.place(*at)));
        }
        let heading =
            Heading { name, namespace: setting.namespace, engine_ref: &setting.engine_ref };
        let manifest = import::manifest(&heading, path, &table.declared, setting.dialect);
        let left_out = table.left_out.into_iter().map(|(_, what)| what).collect();
        let source = SqlSource {
            file,
            start,
            places: table.places,
            manifest: manifest.to_string(),
            left_out,
        };
        if let Some(error) = admission.field_errors("Table", &manifest).into_iter().next() {
            return Err(source.problem(error).into());
        }
        match serde_json::from_value(manifest) {
            Ok(resource) => Ok(Manifest { resource, source: Source::Sql(source.into()) }),
            Err(error) => Err(source.problem(FieldError::new("", error.to_string())).into()),
        }
    }
}
