//! `tablekeeper plan` shows what the operator would do if some manifests were applied.

mod entry;
mod jobs;
mod left_behind;
mod planner;
mod removals;
mod render;
mod settings;
mod successor;
mod tables;

use std::path::PathBuf;

use anyhow::{bail, ensure};
use clap::{Args, ValueEnum};
use kube::ResourceExt;
use serde_json::json;

pub use self::render::write_steps;
use self::{entry::Entry, planner::Planner};
use super::{
    cluster::ClusterFlags,
    exit::Exit,
    manifests::{EngineKind, FileFlags, Manifests, Problems, Setting},
    screen,
    screen::Format,
    target::{AddressFlags, engine_ref, only_engine},
};
use crate::{plan::preview::Action, status::text};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    files: FileFlags,
    /// The same files before the change; shows the Tables that only these have
    #[arg(long, value_name = "PATH", num_args = 1..)]
    base: Vec<PathBuf>,
    /// Show the Tables in the cluster that the files do not have
    #[arg(long, conflicts_with = "address")]
    prune: bool,
    /// With --prune, look only at the Tables with these labels
    #[arg(short = 'l', long, value_name = "LABELS", requires = "prune")]
    selector: Option<String>,
    /// The Engine of the tables in SQL files [default: the only one in the namespace]
    #[arg(long, value_name = "NAME")]
    engine: Option<String>,
    /// Fail unless the Engine of the tables in SQL files is of this kind
    #[arg(long, value_name = "ENGINE")]
    dialect: Option<EngineKind>,
    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    address: AddressFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Markdown,
    Json,
    Yaml,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let mut manifests = Manifests::read(&options.files.filenames)?;
    refuse(&manifests.problems)?;
    // Files with nothing in them make sense only where Tables may have been removed from them.
    let may_be_empty = options.prune || !options.base.is_empty();
    if !may_be_empty && manifests.scripts.is_empty() {
        manifests.require_any()?;
    }
    let mut planner = Planner::connect(&options.address, &options.cluster).await?;
    complete(&mut manifests, &mut planner, &options).await?;
    manifests.refuse_rivals();
    refuse(&manifests.problems)?;
    if !may_be_empty {
        manifests.require_any()?;
    }
    if !options.base.is_empty() {
        let mut base = Manifests::read(&options.base)?;
        complete(&mut base, &mut planner, &options).await?;
        for problem in base.problems.iter() {
            screen::warn(format!(
                "{} is left out of the base: {}",
                problem.place(),
                problem.problem
            ));
        }
        planner.set_base(base);
    }
    planner.set_engines(&manifests);

    let mut entries = Vec::new();
    for table in &manifests.tables {
        entries.extend(tables::plan(&mut planner, table).await?);
    }
    for job in &manifests.jobs {
        entries.extend(jobs::plan(&mut planner, job, &manifests).await?);
    }
    refuse(&planner.problems)?;
    entries.extend(settings::of_engines(&planner).await?);
    let selector = options.prune.then_some(options.selector.as_deref());
    entries.extend(removals::plan(&mut planner, &manifests, selector).await?);
    print(&entries, options.output)?;
    let has = |wanted: fn(Action) -> bool| entries.iter().any(|entry| wanted(entry.preview.action));
    if has(|action| action == Action::Refuse) {
        return Ok(Exit::Error);
    }
    Ok(Exit::finding(has(|action| action != Action::None)))
}

/// Reads the SQL among the files, and gives every Table the name and namespace that it would have.
async fn complete(
    manifests: &mut Manifests,
    planner: &mut Planner,
    options: &Options,
) -> anyhow::Result<()> {
    if !manifests.scripts.is_empty() {
        let key = match (&planner.cluster, &options.engine) {
            (Some(cluster), Some(name)) => cluster.key(name)?,
            (Some(cluster), None) => only_engine(cluster).await?,
            (None, _) => Default::default(),
        };
        let target = planner.target(&key).await?;
        let dialect = &*target.dialect;
        let is_expected =
            options.dialect.is_none_or(|kind| kind.dialect().syntax() == dialect.syntax());
        ensure!(is_expected, "the engine is not of the kind that --dialect names");
        manifests.read_scripts(&Setting {
            dialect,
            database: options.files.database.clone(),
            engine_ref: engine_ref(&options.engine.clone().unwrap_or(target.engine.name_any())),
            namespace: None,
        })?;
    }
    for manifest in &mut manifests.tables {
        planner.identify(manifest).await?;
    }
    Ok(())
}

/// Prints the problems, and fails if there are any.
fn refuse(problems: &Problems) -> anyhow::Result<()> {
    problems.print_aside();
    if !problems.is_empty() {
        bail!(
            "nothing is planned, since the files have {}",
            text::count(problems.len(), "problem")
        );
    }
    Ok(())
}

fn print(entries: &[Entry], output: Output) -> anyhow::Result<()> {
    let format = match output {
        Output::Text => Format::Text,
        Output::Json => Format::Json,
        Output::Yaml => Format::Yaml,
        Output::Markdown => return screen::print(&render::as_markdown(entries)),
    };
    screen::show(format, &json!({"plans": entries}), |text| render::as_text(entries, text))
}
