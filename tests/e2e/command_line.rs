//! The `tablekeeper` command.

use std::{fs, net::TcpListener, process::Command};

use testbed::Bed;

use crate::scene::{PRODUCT, assert_says};

fn tablekeeper(arguments: &[&str]) -> Command {
    let mut command = Command::new(PRODUCT.binary);
    command.env_clear().env("KUBECONFIG", "/dev/null/none").args(arguments);
    command
}

#[track_caller]
fn error_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_committed_crds_are_those_that_it_prints() {
    let printed = tablekeeper(&["crds"]).output().unwrap().stdout;
    let committed = fs::read(format!("{}/crds/tablekeeper.yaml", PRODUCT.root)).unwrap();
    assert!(printed == committed, "run: cargo run -- crds > crds/tablekeeper.yaml");
}

#[test]
fn run_says_why_it_cannot_start() {
    assert_says(error_of(&mut tablekeeper(&["run"])), "found no Kubernetes cluster");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_says(error_of(&mut tablekeeper(&["run", "--listen", &address])), "cannot listen on");

    let mut bed = Bed::lease(PRODUCT);
    bed.will_change_crds();
    bed.kubernetes().kubectl(&["delete", "crd", "tables.tablekeeper.dev"]);
    let error = error_of(tablekeeper(&["run"]).env("KUBECONFIG", bed.kubernetes().kubeconfig()));
    assert_says(error, "CRD tables.tablekeeper.dev is not installed");
}

#[test]
fn run_answers_probes_and_ends_on_sigterm() {
    let bed = Bed::lease(PRODUCT);
    let operator = bed.another_operator(&[]);
    let statuses = ["/healthz", "/readyz", "/other"].map(|route| operator.status(route));
    assert_eq!(statuses, [Some(200), Some(200), Some(404)]);
    assert!(operator.terminate().success());
}
