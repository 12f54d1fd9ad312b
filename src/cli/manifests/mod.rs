//! Reads Tablekeeper's resources from files and folders, which hold manifests or SQL.

mod budget;
mod files;
mod load;
mod problem;
mod scripts;
mod source;

use std::{collections::HashMap, mem, path::PathBuf};

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use kube::ResourceExt;

use self::load::Loader;
pub use self::{
    load::{Manifest, Manifests},
    problem::{Problem, Problems},
    scripts::Setting,
    source::Source,
};
use super::screen;
use crate::{
    api::{API_VERSION, Management},
    controller::engine_key,
    engine::{doris::DorisDialect, fluss::FlussDialect},
    schema::{Dialect, Invalid},
    status::text,
};

#[derive(Args)]
pub struct FileFlags {
    /// A manifest, an .sql file, a folder with all below it, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", required = true, num_args = 1..)]
    pub filenames: Vec<PathBuf>,
    /// Folders are always read whole
    #[arg(short = 'R', long, hide = true)]
    recursive: bool,
    /// The database of a table in SQL that names none
    #[arg(long, value_name = "NAME")]
    pub database: Option<String>,
}

/// A kind of engine, as `--dialect` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum EngineKind {
    Fluss,
    Doris,
}

impl EngineKind {
    pub fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Fluss => &FlussDialect::ANY,
            Self::Doris => &DorisDialect::ANY,
        }
    }

    /// Returns the name of the Engine for Tables that are given none.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Manifests {
    /// Reads the manifests, and finds the SQL files. Fails if a file cannot be opened or is too large.
    ///
    /// People keep other SQL beside their Tables, so a folder's SQL counts only if there is no Table.
    pub fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let found = files::find(paths, &[files::MANIFESTS, files::SCRIPTS].concat())?;
        let (scripts, others): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|file| files::has_ending(file, files::SCRIPTS));
        let mut loader = Loader::new();
        for file in others {
            if loader.manifests.problems.is_full() {
                break;
            }
            let name = files::name(&file);
            let context = || format!("cannot read {name}");
            let bytes = files::read(&file).with_context(context)?;
            loader.add_file(&name, bytes).with_context(context)?;
        }
        let has_tables = !loader.manifests.tables.is_empty();
        let (scripts, unread): (Vec<_>, Vec<_>) =
            scripts.into_iter().partition(|file| !has_tables || paths.contains(file));
        if !unread.is_empty() {
            let names = text::list(unread.iter().map(|file| files::name(file)));
            screen::warn(format!(
                "skipped {names}; beside Tables, an SQL file is read only if -f names it"
            ));
        }
        Ok(Self { scripts, ..loader.manifests })
    }

    /// Finds the SQL files in the folders, and takes any file that is named for SQL.
    pub fn of_scripts(paths: &[PathBuf]) -> anyhow::Result<Self> {
        Ok(Self { scripts: files::find(paths, files::SCRIPTS)?, ..Self::default() })
    }

    pub fn read_scripts(&mut self, setting: &Setting<'_>) -> anyhow::Result<()> {
        scripts::read(&mem::take(&mut self.scripts), setting, self)
    }

    /// Adds a problem for each Table that would own the same table as an earlier one.
    pub fn refuse_rivals(&mut self) {
        let mut owners = HashMap::new();
        for Manifest { resource: table, source } in &self.tables {
            if table.spec.management != Management::Observe
                && let Some(first) =
                    owners.insert((engine_key(table), table.path()), table.name_any())
            {
                let problem = format!(
                    "Table {first} names table {} too, and only one can own it",
                    table.path()
                );
                self.problems.add([source.invalid(&Invalid::new("spec.name", problem))]);
            }
        }
    }

    pub fn require_any(&self) -> anyhow::Result<()> {
        if self.problems.is_empty() && self.count() == 0 {
            bail!(
                "found no Engine, Table or AlterJob of {API_VERSION}, and no table in an .sql file; \
                 SQL is read only from files whose names end so"
            );
        }
        Ok(())
    }
}
