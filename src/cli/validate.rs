//! `tablekeeper validate`: the API server's rules and the operator's, with neither at hand.

use clap::{Args, ValueEnum};
use kube::ResourceExt;
use serde_json::json;

use super::{
    exit::Exit,
    manifests::{FileFlags, Manifests, Problem, Source},
    screen,
    screen::{Format, GREEN, RED},
};
use crate::{
    api::{AlterJob, Table, require_quotes},
    engine::{doris::DorisDialect, fluss::FlussDialect},
    schema::{Dialect, Invalid},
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

#[derive(Clone, Copy, Debug, ValueEnum)]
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
    let mut problems = manifests.problems.clone();
    for engine in &manifests.engines {
        let spec = &engine.resource.spec;
        let invalid =
            [spec.timing().err(), spec.coordinator_interval().err()].into_iter().flatten();
        problems.extend(invalid.map(|invalid| engine.source.invalid(&invalid)));
    }
    for table in &manifests.tables {
        let kind = kind_of(&manifests, &table.resource).or(options.dialect);
        problems.extend(check(kind, &table.source, |dialect| {
            let unquoted = table.resource.unquoted();
            let declared = table.resource.declaration(dialect);
            declared.and_then(|it| require_quotes(&unquoted, None, &it.definition)).err()
        }));
    }
    for job in &manifests.jobs {
        let (source, job) = (&job.source, &job.resource);
        let table = table_of(&manifests, job);
        let kind = table.and_then(|table| kind_of(&manifests, table));
        let invalid = |dialect: &dyn Dialect| {
            let declared = table.and_then(|table| table.declaration(dialect).ok());
            let table = declared.unwrap_or_default().definition;
            let is_quoted =
                |changes: Vec<_>| require_quotes(&job.unquoted(), Some(&changes), &table);
            job.changes(dialect).and_then(is_quoted).err().or(job.timeout().err())
        };
        problems.extend(check(kind.or(options.dialect), source, invalid));
    }
    problems.sort();
    screen::show(
        options.output,
        &json!({"valid": problems.is_empty(), "problems": problems}),
        |text| {
            problems.iter().for_each(|problem| problem.write(text));
            match problems.len() {
                0 => text.line(
                    GREEN,
                    format!("No problems in {}.", text::count(manifests.count(), "resource")),
                ),
                count => text.line(RED, format!("{}.", text::count(count, "problem"))),
            };
        },
    )?;
    Ok(Exit::finding(!problems.is_empty()))
}

/// Without a kind, it is enough for one engine to accept it.
fn check(
    kind: Option<Kind>,
    source: &Source,
    invalid: impl Fn(&dyn Dialect) -> Option<Invalid>,
) -> Vec<Problem> {
    let problem = |kind: Kind| invalid(kind.dialect()).map(|invalid| source.invalid(&invalid));
    if let Some(kind) = kind {
        return Vec::from_iter(problem(kind));
    }
    match (problem(Kind::Fluss), problem(Kind::Doris)) {
        (Some(fluss), Some(doris)) if fluss == doris => vec![fluss],
        (Some(fluss), Some(doris)) => {
            let on = |kind: Kind, it: Problem| Problem {
                problem: format!("if this is for {kind:?}: {}", it.problem),
                ..it
            };
            vec![on(Kind::Fluss, fluss), on(Kind::Doris, doris)]
        }
        _ => Vec::new(),
    }
}

fn kind_of(manifests: &Manifests, table: &Table) -> Option<Kind> {
    let mut engines = manifests.engines.iter().map(|manifest| &manifest.resource);
    let engine = engines.find(|engine| {
        let namespaces =
            [engine.metadata.namespace.as_deref().unwrap_or_default(), table.engine_namespace()];
        engine.name_any() == table.spec.engine_ref.name
            && (namespaces.contains(&"") || namespaces[0] == namespaces[1])
    })?;
    Some(if engine.spec.fluss.is_some() { Kind::Fluss } else { Kind::Doris })
}

fn table_of<'a>(manifests: &'a Manifests, job: &AlterJob) -> Option<&'a Table> {
    let mut tables = manifests.tables.iter().map(|manifest| &manifest.resource);
    tables.find(|table| {
        table.name_any() == job.spec.table_ref.name && table.namespace() == job.namespace()
    })
}
