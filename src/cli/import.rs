//! `tablekeeper import` writes Table manifests for live tables, or for the tables that SQL creates.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use clap::{Args, ValueEnum};
use futures::{StreamExt, stream};
use kube::ResourceExt;
use serde_json::json;

use super::{
    exit::Exit,
    manifests::{EngineKind, Manifest, Manifests, Setting, Source},
    screen,
    screen::{Format, PLAIN},
    target::{TargetFlags, engine_ref},
    validate::check_table,
};
use crate::{
    api,
    controller::runtime::Key,
    engine::Inventory,
    manifest::{
        Admission, Namer, guess, import,
        import::{Heading, Imported},
        write,
    },
    schema::{LiveTable, Marker, TablePath},
    status::text,
};

const TABLES_AT_ONCE: usize = 4;

#[derive(Args)]
pub struct Options {
    /// DATABASE or DATABASE.TABLE, where * stands for any text [default: all]
    #[arg(value_name = "TABLES")]
    patterns: Vec<String>,
    /// Read this SQL file, folder or - for standard input, and reach no engine; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., requires = "dialect", conflicts_with_all = ["patterns", "address"])]
    filenames: Vec<PathBuf>,
    /// The engine that the SQL is for
    #[arg(long, value_name = "ENGINE", requires = "filenames")]
    dialect: Option<EngineKind>,
    /// The database of a table in the SQL that names none
    #[arg(long, value_name = "NAME", requires = "filenames")]
    database: Option<String>,
    /// Write one file for each table into this folder
    #[arg(short = 'd', long, value_name = "FOLDER", conflicts_with = "output")]
    output_dir: Option<PathBuf>,
    /// Replace files that are there
    #[arg(long, requires = "output_dir")]
    overwrite: bool,
    /// How to print the Tables
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Output,
    #[command(flatten)]
    target: TargetFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Output {
    Yaml,
    Json,
}

/// The imported Tables with their names, and whether any table could not be imported.
type Outcome = (Vec<(String, Imported)>, bool);

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let (tables, has_failed) = match options.dialect {
        Some(kind) => from_sql(&options, kind)?,
        None => from_engine(&options).await?,
    };
    match (&options.output_dir, options.output) {
        (Some(folder), _) => write_files(folder, &tables, options.overwrite)?,
        (None, Output::Yaml) => screen::print(
            &Vec::from_iter(tables.iter().map(|(_, table)| document(table))).join("---\n"),
        )?,
        (None, Output::Json) => {
            let items = Vec::from_iter(tables.iter().map(|(_, table)| &table.manifest));
            screen::show(
                Format::Json,
                &json!({"apiVersion": "v1", "kind": "List", "items": items}),
                |_| (),
            )?
        }
    }
    Ok(Exit::finding(has_failed))
}

fn from_sql(options: &Options, kind: EngineKind) -> anyhow::Result<Outcome> {
    let mut manifests = Manifests::of_scripts(&options.filenames)?;
    manifests.read_scripts(&Setting {
        dialect: kind.dialect(),
        database: options.database.clone(),
        engine_ref: engine_ref(&options.target.engine.clone().unwrap_or(kind.name())),
        namespace: options.target.cluster.namespace.as_deref(),
    })?;
    let Manifests { tables, mut problems, .. } = manifests;
    let mut imported = Vec::new();
    for Manifest { resource, source } in tables {
        match (check_table(&resource, kind.dialect()), &source) {
            (Ok(()), Source::Sql(sql)) => {
                let table =
                    Imported { manifest: source.manifest(), left_out: sql.left_out.clone() };
                imported.push((resource.name_any(), table));
            }
            (checked, _) => problems.add(checked.err().map(|invalid| source.invalid(&invalid))),
        }
    }
    problems.sort();
    problems.print_aside();
    if imported.is_empty() && problems.is_empty() {
        bail!("found no CREATE TABLE for {kind:?}");
    }
    Ok((imported, !problems.is_empty()))
}

async fn from_engine(options: &Options) -> anyhow::Result<Outcome> {
    let (target, _) = options.target.open().await?;
    let mut inventory = target.driver.inventory().await?;
    // A user with rights on single tables may describe them, and is shown none in a list.
    for (database, table) in options.patterns.iter().filter_map(|it| it.split_once('.')) {
        let path = TablePath { database: database.into(), table: table.into() };
        let is_listed = inventory
            .tables
            .iter()
            .chain(&inventory.unstored)
            .any(|it| target.dialect.is_same_name(&it.table, table) && it.database == database);
        if !is_listed && !path.to_string().contains('*') && target.driver.exists(&path).await? {
            inventory.tables.push(path);
        }
    }
    let paths = choose(&inventory, &options.patterns)?;
    let described =
        stream::iter(&paths).map(|path| target.driver.describe(path)).buffered(TABLES_AT_ONCE);
    let described: Vec<_> = described.collect().await;

    let admission = Admission::new();
    let engine_ref = engine_ref(&options.target.engine.clone().unwrap_or(target.engine.name_any()));
    let namespace = options.target.cluster.namespace.as_deref();
    let mut namer = Namer::new(&inventory.tables);
    let mut import_table = |path: &TablePath, live: Option<LiveTable>| -> Result<_, String> {
        let live = live.ok_or("it has just been dropped")?;
        let name = namer.name(path, marked_name(&live));
        let heading = Heading { name: &name, namespace, engine_ref: &engine_ref };
        let imported = import::import(&heading, path, &live, (&*target.dialect, &admission))?;
        for what in &imported.left_out {
            screen::warn(format!("{path}: left out {what}"));
        }
        if let Marker::Owner(owner) = &live.marker {
            screen::warn(format!("{path} belongs to {owner}"));
        }
        Ok((name, imported))
    };
    let mut tables = Vec::new();
    for (path, live) in paths.iter().zip(described) {
        match live.map_err(|why| why.to_string()).and_then(|live| import_table(path, live)) {
            Ok(table) => tables.push(table),
            Err(why) => screen::warn(format!("{path} is not imported: {why}")),
        }
    }
    let has_failed = tables.len() < paths.len();
    Ok((tables, has_failed))
}

/// Returns the tables that match the patterns, sorted by name. A pattern that matches nothing is an
/// error.
fn choose(
    Inventory { tables, unstored, .. }: &Inventory,
    patterns: &[String],
) -> anyhow::Result<Vec<TablePath>> {
    let fits = |pattern: &String, path: &TablePath| {
        let (database, table) = pattern.split_once('.').unwrap_or((pattern, "*"));
        api::matches(database, &path.database) && api::matches(table, &path.table)
    };
    if let Some(pattern) =
        patterns.iter().find(|it| !tables.iter().chain(unstored).any(|path| fits(it, path)))
    {
        let names: Vec<String> =
            tables.iter().flat_map(|path| [path.database.clone(), path.to_string()]).collect();
        let guess =
            guess(pattern, names.iter().map(String::as_str)).map(|guess| format!("; {guess}"));
        bail!("no table matches {pattern:?}{}", guess.unwrap_or_default());
    }
    let is_chosen =
        |path: &&TablePath| patterns.is_empty() || patterns.iter().any(|it| fits(it, path));
    for path in unstored.iter().filter(is_chosen) {
        screen::warn(format!(
            "{path} is not imported: it is a view, or the engine does not store it"
        ));
    }
    let mut chosen: Vec<TablePath> = tables.iter().filter(is_chosen).cloned().collect();
    chosen.sort();
    if chosen.is_empty() {
        screen::warn("there is no table to import");
    }
    Ok(chosen)
}

/// A table with an owner marker keeps the name of its Table, so that the manifest owns it again.
fn marked_name(live: &LiveTable) -> Option<String> {
    let Marker::Owner(owner) = &live.marker else { return None };
    let key = Key::new(&owner.namespace, &owner.name);
    (key.is_valid() && key.name.len() <= 200).then(|| owner.name.clone())
}

fn document(Imported { manifest, left_out }: &Imported) -> String {
    let notes = left_out.iter().map(|what| format!("# Left out {}\n", text::escape_controls(what)));
    notes.chain([write::by_hand(manifest)]).collect()
}

/// Writes one file for each Table. Without `overwrite`, it writes nothing if any of the files
/// exists.
fn write_files(
    folder: &Path,
    tables: &[(String, Imported)],
    overwrite: bool,
) -> anyhow::Result<()> {
    let files: Vec<PathBuf> =
        tables.iter().map(|(name, _)| folder.join(format!("{name}.yaml"))).collect();
    if let Some(file) = files.iter().find(|file| !overwrite && file.symlink_metadata().is_ok()) {
        return Err(anyhow!("{} exists, so nothing was written; pass --overwrite", file.display()));
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for (file, (_, table)) in files.iter().zip(tables) {
        fs::write(file, document(table))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    screen::aside(
        PLAIN,
        format!("Wrote {} to {}.", text::count(files.len(), "Table"), folder.display()),
    );
    Ok(())
}
