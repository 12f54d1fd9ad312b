//! `tablekeeper validate` applies the API server's rules and the operator's, with neither at hand.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Context;
use clap::Args;
use kube::ResourceExt;
use serde_json::json;

use super::{
    exit::Exit,
    manifests::{EngineKind, FileFlags, Manifest, Manifests, Problem, Problems, Setting, Source},
    screen,
    screen::{Format, GREEN, RED},
};
use crate::{
    api::{AlterJob, Engine, Management, Table, require_quotes},
    engine::{
        doris::{DorisDialect, dialect::release::Version},
        fluss,
        fluss::FlussDialect,
    },
    schema::{Definition, Dialect, Invalid},
    status::text,
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    files: FileFlags,
    /// Whose rules hold for SQL, and for a Table whose Engine is not among the files
    #[arg(long, value_name = "ENGINE")]
    dialect: Option<EngineKind>,
    /// The release of that engine, such as 0.9 or 2.1.8 [default: what any release accepts]
    #[arg(long, value_name = "VERSION", requires = "dialect")]
    release: Option<String>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub fn run(mut options: Options) -> anyhow::Result<Exit> {
    let dialects = Dialects::new(options.dialect.zip(options.release.as_deref()))?;
    let mut manifests = Manifests::read(&options.files.filenames)?;
    if !manifests.scripts.is_empty() {
        let kinds =
            HashSet::<_>::from_iter(manifests.engines.iter().map(|it| kind_of(&it.resource)));
        let only_kind = kinds.iter().next().filter(|_| kinds.len() == 1).copied();
        let kind = options
            .dialect
            .or(only_kind)
            .context("to read SQL, pass --dialect fluss or --dialect doris")?;
        options.dialect = Some(kind);
        manifests.read_scripts(&Setting {
            dialect: dialects.of(kind),
            database: options.files.database,
            engine_ref: json!({"name": kind.name()}),
            namespace: None,
        })?;
    }
    manifests.require_any()?;
    manifests.refuse_rivals();
    let engines = EngineKinds::new(&manifests, options.dialect);
    let mut problems = manifests.problems.clone();
    check_engines(&manifests, &mut problems);
    check_tables(&manifests, &engines, &dialects, &mut problems);
    check_jobs(&manifests, &engines, &dialects, &mut problems);
    problems.sort();
    let report = json!({"valid": problems.is_empty(), "problems": *problems});
    screen::show(options.output, &report, |text| {
        for problem in problems.iter() {
            problem.write(text);
        }
        if problems.is_empty() {
            let resources = text::count(manifests.count(), "resource");
            text.line(GREEN, format!("No problems in {resources}."));
        } else if !problems.is_full() {
            text.line(RED, format!("{}.", text::count(problems.len(), "problem")));
        }
    })?;
    Ok(Exit::finding(!problems.is_empty()))
}

/// The rules of each engine, which for one of them may be those of a release.
struct Dialects {
    fluss: FlussDialect,
    doris: DorisDialect,
}

impl Dialects {
    fn new(release: Option<(EngineKind, &str)>) -> anyhow::Result<Self> {
        let mut dialects = Self { fluss: FlussDialect::ANY, doris: DorisDialect::ANY };
        match release {
            Some((EngineKind::Fluss, version)) => {
                let why = "--release must be a version of Fluss from 0.9 on, such as 1.0";
                dialects.fluss.0 = Some(fluss::Release::parse(version).context(why)?);
            }
            Some((EngineKind::Doris, version)) => {
                let why = "--release must be a version of Doris, such as 2.1.8";
                dialects.doris.0.version = Some(Version::parse(version).context(why)?);
            }
            None => {}
        }
        Ok(dialects)
    }

    fn of(&self, kind: EngineKind) -> &dyn Dialect {
        match kind {
            EngineKind::Fluss => &self.fluss,
            EngineKind::Doris => &self.doris,
        }
    }
}

fn check_engines(manifests: &Manifests, problems: &mut Problems) {
    for engine in &manifests.engines {
        let spec = &engine.resource.spec;
        let refusals = [spec.timing().err(), spec.coordinator_interval().err()];
        problems.add(refusals.iter().flatten().map(|invalid| engine.source.invalid(invalid)));
    }
}

fn check_tables(
    manifests: &Manifests,
    engines: &EngineKinds,
    dialects: &Dialects,
    problems: &mut Problems,
) {
    for Manifest { resource: table, source } in &manifests.tables {
        let kind = if source.is_sql() { engines.fallback } else { engines.kind_for(table) };
        problems.add(check_on(kind, source, |kind| check_table(table, dialects.of(kind))));
    }
}

/// Applies the operator's rules to a Table whose table is not known.
pub fn check_table(table: &Table, dialect: &dyn Dialect) -> Result<(), Invalid> {
    let declared = table.declaration(dialect)?;
    require_quotes(&table.unquoted(), None, &declared.definition)?;
    // A Table that never creates its table is not held to the rules for a new one.
    let mut assumed = Definition::default();
    if table.spec.management != Management::Full {
        assumed.columns.clone_from(&declared.definition.columns);
    }
    dialect.vet(&declared, &assumed)
}

/// The jobs are checked table by table, so that a large Table with many jobs is worked out once.
fn check_jobs(
    manifests: &Manifests,
    engines: &EngineKinds,
    dialects: &Dialects,
    problems: &mut Problems,
) {
    let mut tables = HashMap::new();
    for Manifest { resource: table, .. } in &manifests.tables {
        tables.insert((table.namespace(), table.name_any()), table);
    }
    let mut jobs_by_table: BTreeMap<_, Vec<&Manifest<AlterJob>>> = BTreeMap::new();
    for job in &manifests.jobs {
        let table_key = (job.resource.namespace(), job.resource.spec.table_ref.name.clone());
        jobs_by_table.entry(table_key).or_default().push(job);
    }
    for (table_key, jobs) in jobs_by_table {
        let table = tables.get(&table_key).copied();
        let kind = table.map_or(engines.fallback, |table| engines.kind_for(table));
        let mut definitions = HashMap::new();
        for Manifest { resource: job, source } in jobs {
            problems.add(check_on(kind, source, |kind| {
                let definition = definitions.entry(kind).or_insert_with(|| definition(table, kind));
                let changes = job.changes(dialects.of(kind))?;
                require_quotes(&job.unquoted(), Some(&changes), definition)?;
                job.timeout()?;
                Ok(())
            }));
        }
    }
}

/// Returns an empty definition if the Table is not among the files, or is itself refused.
fn definition(table: Option<&Table>, kind: EngineKind) -> Definition {
    let declared = table.and_then(|table| table.declaration(kind.dialect()).ok());
    declared.unwrap_or_default().definition
}

/// Runs `check` for one kind of engine. If the kind is not known, both engines must accept it.
fn check_on(
    kind: Option<EngineKind>,
    source: &Source,
    mut check: impl FnMut(EngineKind) -> Result<(), Invalid>,
) -> Vec<Problem> {
    if let Some(kind) = kind {
        return Vec::from_iter(check(kind).err().map(|invalid| source.invalid(&invalid)));
    }
    let [on_fluss, on_doris] = [EngineKind::Fluss, EngineKind::Doris].map(|kind| check(kind).err());
    if on_fluss == on_doris {
        return Vec::from_iter(on_fluss.map(|invalid| source.invalid(&invalid)));
    }
    let other = match (&on_fluss, &on_doris) {
        (None, _) => Some(EngineKind::Fluss),
        (_, None) => Some(EngineKind::Doris),
        _ => None,
    };
    let only_on = |(kind, invalid): (EngineKind, Option<Invalid>)| {
        let found = source.invalid(&invalid?);
        let advice = other.map(|it| {
            format!("if it is for {it:?}, pass --dialect {}, or add its Engine", it.name())
        });
        Some(Problem {
            problem: format!("if this is for {kind:?}: {}", found.problem),
            suggestion: advice.or(found.suggestion.clone()),
            ..found
        })
    };
    [(EngineKind::Fluss, on_fluss), (EngineKind::Doris, on_doris)]
        .into_iter()
        .filter_map(only_on)
        .collect()
}

fn kind_of(engine: &Engine) -> EngineKind {
    if engine.spec.fluss.is_some() { EngineKind::Fluss } else { EngineKind::Doris }
}

/// Returns the kind of engine that a Table is for, if it has a field or a property of only that one.
fn evident_kind(table: &Table) -> Option<EngineKind> {
    let is_for_fluss = !table.has_only_fields_of(EngineKind::Doris.dialect())
        || table.spec.properties.keys().any(|key| key.starts_with("table."));
    let is_for_doris = !table.has_only_fields_of(EngineKind::Fluss.dialect());
    (is_for_fluss != is_for_doris).then_some(if is_for_fluss {
        EngineKind::Fluss
    } else {
        EngineKind::Doris
    })
}

/// This index tells the kind of each Engine among the files, without a search for each Table.
struct EngineKinds {
    /// The namespace is empty for an Engine whose manifest names none.
    by_namespace_and_name: HashMap<(String, String), EngineKind>,
    /// This map has the first Engine of each name.
    by_name: HashMap<String, EngineKind>,
    /// This is the kind that `--dialect` gives to any other Engine.
    fallback: Option<EngineKind>,
    /// Failing that, this is the kind that an Engine's Tables show, or `None` if they disagree.
    by_its_tables: HashMap<(String, String), Option<EngineKind>>,
}

impl EngineKinds {
    fn new(manifests: &Manifests, fallback: Option<EngineKind>) -> Self {
        let mut by_namespace_and_name = HashMap::new();
        let mut by_name = HashMap::new();
        for Manifest { resource: engine, .. } in &manifests.engines {
            let kind = kind_of(engine);
            let namespace = engine.namespace().unwrap_or_default();
            by_namespace_and_name.insert((namespace, engine.name_any()), kind);
            by_name.entry(engine.name_any()).or_insert(kind);
        }
        let mut by_its_tables = HashMap::new();
        for Manifest { resource: table, .. } in &manifests.tables {
            if let Some(kind) = evident_kind(table) {
                let known = by_its_tables.entry(engine_of(table)).or_insert(Some(kind));
                known.take_if(|known| *known != kind);
            }
        }
        Self { by_namespace_and_name, by_name, fallback, by_its_tables }
    }

    /// A manifest without a namespace can be applied in any, so it matches every namespace.
    fn kind_for(&self, table: &Table) -> Option<EngineKind> {
        let name = &table.spec.engine_ref.name;
        let within =
            |namespace: &str| self.by_namespace_and_name.get(&(namespace.into(), name.clone()));
        let found = match table.engine_namespace() {
            "" => within("").or(self.by_name.get(name)),
            namespace => within(namespace).or(within("")),
        };
        found.copied().or(self.fallback).or_else(|| *self.by_its_tables.get(&engine_of(table))?)
    }
}

fn engine_of(table: &Table) -> (String, String) {
    (table.engine_namespace().into(), table.spec.engine_ref.name.clone())
}
