//! The commands.

mod routes;
mod run;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

use crate::api;

/// A Kubernetes operator for tables on Apache Fluss and Apache Doris.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator, with the usual kubeconfig or in-cluster settings
    #[command(after_help = "RUST_LOG sets the log level, as in RUST_LOG=tablekeeper=debug.")]
    Run(run::Options),
    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example: tablekeeper crds | kubectl apply -f -")]
    Crds,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(options) => run::run(options),
        Command::Crds => api::crds_yaml().and_then(|yaml| print(&yaml)),
    };
    result.map_or_else(
        |error| {
            writeln!(io::stderr(), "error: {error:#}").ok();
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
