//! The command line: it parses the arguments, and runs the command that they name.

mod check;
mod cluster;
mod doctor;
mod exit;
mod import;
mod jobs;
mod leader;
mod manifests;
mod moves;
mod plan;
mod progress;
mod release;
mod routes;
mod run;
mod screen;
mod status;
mod target;
mod undo;
mod validate;
mod wait;

use std::{env, ffi::OsString, path::Path, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use tokio::runtime::Builder;

use self::{
    exit::Exit,
    screen::{PLAIN, RED, Text},
};
use crate::{api, manifest::write};

/// A Kubernetes operator for tables on Apache Fluss and Apache Doris.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write Tables for live tables, or for the CREATE TABLE statements in files
    #[command(after_help = "Examples:
  tablekeeper import --fluss localhost:9124 --engine streaming > tables.yaml
  tablekeeper import --engine warehouse 'shop.order*' --output-dir tables
  tablekeeper import -f schema/ --dialect doris --engine warehouse -d tables

It exits with 1 if a table could not be imported, and with 2 on an error.")]
    Import(import::Options),
    /// Check manifests or SQL offline, by the API server's rules and the operator's
    #[command(after_help = "Examples:
  tablekeeper validate -f tables/
  helm template ./shop | tablekeeper validate --dialect fluss -f -

It exits with 1 if there is a problem in them, and with 2 on an error.")]
    Validate(validate::Options),
    /// Show what applying manifests or SQL would do to the live tables
    #[command(after_help = "Examples:
  tablekeeper plan -f tables/ --prune
  tablekeeper plan -f tables/ --base ../main/tables/ -o markdown
  tablekeeper plan -f orders.yaml --doris localhost:9030

It exits with 0 if nothing would change, 1 if something would, and 2 on an error or a refusal.")]
    Plan(plan::Options),
    /// Show Engines and Tables, or one Table's buckets and jobs
    #[command(after_help = "Examples:
  tablekeeper status -A
  tablekeeper status orders")]
    Status(status::Options),
    /// Show a job that can lose data or break a view, and approve it
    #[command(after_help = "Examples:
  tablekeeper approve table/orders
  tablekeeper approve empty-orders --digest d3f9a1c0b7e4")]
    Approve(jobs::ApproveOptions),
    /// Cancel a job
    #[command(after_help = "Example:
  tablekeeper cancel table/orders")]
    Cancel(jobs::Job),
    /// Bring back what a job has dropped or truncated on Doris, or a dropped table
    #[command(after_help = "Examples:
  tablekeeper undo reload-january
  tablekeeper undo table/orders")]
    Undo(undo::Options),
    /// Wait until a Table is Ready, a job has finished, or a cluster is safe to restart
    #[command(after_help = "Examples:
  tablekeeper wait orders --timeout 5m
  tablekeeper wait engine/streaming --for SafeToRestart

It exits with 1 if the resource stalls or the job fails, and with 2 on an error or a time-out.")]
    Wait(wait::Options),
    /// Move every replica off some of Fluss's tablet servers
    #[command(after_help = "Examples:
  tablekeeper drain streaming 2
  tablekeeper drain streaming 2 --cancel

It exits with 1 if the drain needs a person, and with 2 on an error or a time-out.")]
    Drain(moves::DrainOptions),
    /// Spread Fluss's replicas and leaders evenly over its tablet servers
    #[command(after_help = "Example:
  tablekeeper rebalance streaming

It exits with 1 if the rebalance needs a person, and with 2 on an error or a time-out.")]
    Rebalance(moves::Options),
    /// Find the faults that the operator knows, and repair them on request
    #[command(after_help = "Examples:
  tablekeeper doctor --fluss localhost:9124 --zookeeper localhost:2181
  TABLEKEEPER_PASSWORD=... tablekeeper doctor --doris localhost:9030 --fix

It exits with 1 if a finding remains, and with 2 on an error.")]
    Doctor(doctor::Options),
    /// Remove owner markers and finalizers, and drop nothing
    #[command(after_help = "Examples:
  tablekeeper release orders
  tablekeeper release --all-namespaces --yes

It exits with 1 if a marker stays, and with 2 on an error.")]
    Release(release::Options),
    /// Run the operator, with the usual kubeconfig or in-cluster settings
    #[command(after_help = "Example:
  RUST_LOG=tablekeeper=debug tablekeeper run --namespace shop")]
    Run(run::Options),
    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example:
  tablekeeper crds | kubectl apply -f -")]
    Crds,
    /// Print completions for a shell
    #[command(after_help = "Example:
  source <(tablekeeper completion bash)")]
    Completion {
        /// The shell
        shell: Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = parse(env::args_os().collect());
    let on_error = if matches!(command, Command::Run(_)) { 1 } else { Exit::Error as u8 };
    let code = execute(command).map(|outcome| outcome as u8).unwrap_or_else(|error| {
        Text::default()
            .spans([(RED, "error: ".into()), (PLAIN, format!("{error:#}"))])
            .print_aside();
        on_error
    });
    code.into()
}

fn parse(mut arguments: Vec<OsString>) -> Command {
    let program = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let is_plugin = program.is_some_and(|name| name.starts_with("kubectl-"));
    let cli =
        Cli::command().bin_name(if is_plugin { "kubectl tablekeeper" } else { "tablekeeper" });
    // kubectl also accepts its flags before the command. clap does not, so the command is moved in
    // front of them.
    let mut command_index = 1;
    while let Some(argument) = arguments.get(command_index).and_then(|it| it.to_str()) {
        let flags = ["-n", "--namespace", "--context", "--kubeconfig"];
        let Some(flag) = flags.into_iter().find(|flag| argument.starts_with(flag)) else { break };
        let has_separate_value = argument == flag;
        command_index += if has_separate_value { 2 } else { 1 };
    }
    if let Some(leading) = arguments.get_mut(1..=command_index) {
        leading.rotate_right(1);
    }
    let matches = cli.get_matches_from(arguments);
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command
}

/// Runs the command on a runtime that suits it. The operator mostly waits, so a second thread would
/// spend more on wake-ups than it saves. The other commands need more threads, to keep their
/// connections alive while they block on a question to the user.
fn execute(command: Command) -> anyhow::Result<Exit> {
    let mut runtime = match command {
        Command::Run(_) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    runtime.enable_all().build()?.block_on(dispatch(command))
}

async fn dispatch(command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Import(options) => import::run(options).await,
        Command::Validate(options) => validate::run(options),
        Command::Plan(options) => plan::run(options).await,
        Command::Status(options) => status::run(options).await,
        Command::Approve(options) => jobs::approve(options).await,
        Command::Cancel(options) => jobs::cancel(options).await,
        Command::Undo(options) => undo::run(options).await,
        Command::Wait(options) => wait::run(options).await,
        Command::Drain(options) => moves::drain(options).await,
        Command::Rebalance(options) => moves::rebalance(options).await,
        Command::Doctor(options) => doctor::run(options).await,
        Command::Release(options) => release::run(options).await,
        Command::Run(options) => run::run(options).await.map(|()| Exit::Fine),
        Command::Crds => screen::print(&write::documents(&api::crds())?).map(|()| Exit::Fine),
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tablekeeper", &mut script);
            screen::print(&String::from_utf8(script)?).map(|()| Exit::Fine)
        }
    }
}
