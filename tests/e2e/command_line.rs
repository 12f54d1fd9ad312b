//! The `tablekeeper` command.

use std::{net::TcpListener, process::Command};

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
fn run_says_why_it_cannot_start() {
    assert_says(error_of(&mut tablekeeper(&["run"])), "found no Kubernetes cluster");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_says(error_of(&mut tablekeeper(&["run", "--listen", &address])), "cannot listen on");
}

#[test]
fn run_answers_probes_and_ends_on_sigterm() {
    let bed = Bed::lease(PRODUCT);
    let operator = bed.another_operator(&[]);
    let statuses = ["/healthz", "/readyz", "/other"]
        .map(|route| operator.get(route).map(|(status, _)| status));
    assert_eq!(statuses, [Some(200), Some(200), Some(404)]);
    operator.signal("TERM");
    assert!(operator.exit().success());
}
