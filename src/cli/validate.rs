//! `tablekeeper validate` applies the API server's rules and the operator's, with neither at hand.

use std::collections::{BTreeMap, HashMap};

use clap::{Args, ValueEnum};
use kube::ResourceExt;
use serde_json::json;

use super::{
    exit::Exit,
    manifests::{FileFlags, Manifest, Manifests, Problem, Problems, Source},
    screen,
    screen::{Format, GREEN, RED},
};
use crate::{
    api::{AlterJob, Table, require_quotes},
    engine::{doris::DorisDialect, fluss::FlussDialect},
    schema::{Definition, Dialect, Invalid},
    status::text,
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    files: FileFlags,
    /// Whose rules hold for a Table whose Engine is not among the files [default: either's]
    #[arg(long, value_name = "ENGINE")]
    dialect: Option<Kind>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
enum Kind {
    Fluss,
    Doris,
}

impl Kind {
    fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Fluss => &FlussDialect,
            Self::Doris => &DorisDialect,
        }
    }
}

pub fn run(options: Options) -> anyhow::Result<Exit> {
    let manifests = options.files.read()?;
    let engines = EngineKinds::new(&manifests, options.dialect);
    let mut problems = manifests.problems.clone();
    check_engines(&manifests, &mut problems);
    check_tables(&manifests, &engines, &mut problems);
    check_jobs(&manifests, &engines, &mut problems);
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

fn check_engines(manifests: &Manifests, problems: &mut Problems) {
    for engine in &manifests.engines {
        let spec = &engine.resource.spec;
        let refusals = [spec.timing().err(), spec.coordinator_interval().err()];
        problems.add(refusals.iter().flatten().map(|invalid| engine.source.invalid(invalid)));
    }
}

fn check_tables(manifests: &Manifests, engines: &EngineKinds, problems: &mut Problems) {
    for Manifest { resource: table, source } in &manifests.tables {
        problems.add(check_on(engines.kind_for(table), source, |kind| {
            let declared = table.declaration(kind.dialect())?;
            require_quotes(&table.unquoted(), None, &declared.definition)
        }));
    }
}

/// The jobs are checked table by table, so that a large Table with many jobs is worked out once.
fn check_jobs(manifests: &Manifests, engines: &EngineKinds, problems: &mut Problems) {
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
                let changes = job.changes(kind.dialect())?;
                require_quotes(&job.unquoted(), Some(&changes), definition)?;
                job.timeout()?;
                Ok(())
            }));
        }
    }
}

/// Returns an empty definition if the Table is not among the files, or is itself refused.
fn definition(table: Option<&Table>, kind: Kind) -> Definition {
    let declared = table.and_then(|table| table.declaration(kind.dialect()).ok());
    declared.unwrap_or_default().definition
}

/// Runs `check` for one kind of engine. If the kind is not known, either engine may accept it.
fn check_on(
    kind: Option<Kind>,
    source: &Source,
    mut check: impl FnMut(Kind) -> Result<(), Invalid>,
) -> Vec<Problem> {
    if let Some(kind) = kind {
        return Vec::from_iter(check(kind).err().map(|invalid| source.invalid(&invalid)));
    }
    let Err(on_fluss) = check(Kind::Fluss) else { return Vec::new() };
    let Err(on_doris) = check(Kind::Doris) else { return Vec::new() };
    let on_fluss = source.invalid(&on_fluss);
    let on_doris = source.invalid(&on_doris);
    if on_fluss == on_doris {
        return vec![on_fluss];
    }
    let only_on = |kind: Kind, found: Problem| Problem {
        problem: format!("if this is for {kind:?}: {}", found.problem),
        ..found
    };
    vec![only_on(Kind::Fluss, on_fluss), only_on(Kind::Doris, on_doris)]
}

/// This index tells the kind of each Engine among the files, without a search for each Table.
struct EngineKinds {
    /// The namespace is empty for an Engine whose manifest names none.
    by_namespace_and_name: HashMap<(String, String), Kind>,
    /// This map has the first Engine of each name.
    by_name: HashMap<String, Kind>,
    /// This is the kind that `--dialect` gives to any other Engine.
    fallback: Option<Kind>,
}

impl EngineKinds {
    fn new(manifests: &Manifests, fallback: Option<Kind>) -> Self {
        let mut by_namespace_and_name = HashMap::new();
        let mut by_name = HashMap::new();
        for Manifest { resource: engine, .. } in &manifests.engines {
            let kind = if engine.spec.fluss.is_some() { Kind::Fluss } else { Kind::Doris };
            let namespace = engine.namespace().unwrap_or_default();
            by_namespace_and_name.insert((namespace, engine.name_any()), kind);
            by_name.entry(engine.name_any()).or_insert(kind);
        }
        Self { by_namespace_and_name, by_name, fallback }
    }

    /// A manifest without a namespace can be applied in any, so it matches every namespace.
    fn kind_for(&self, table: &Table) -> Option<Kind> {
        let name = &table.spec.engine_ref.name;
        let within =
            |namespace: &str| self.by_namespace_and_name.get(&(namespace.into(), name.clone()));
        let found = match table.engine_namespace() {
            "" => within("").or(self.by_name.get(name)),
            namespace => within(namespace).or(within("")),
        };
        found.copied().or(self.fallback)
    }
}
