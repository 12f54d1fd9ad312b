//! `run` itself.

use std::net::TcpListener;

use testbed::TestEnv;

use super::Shell;
use crate::scene::{PRODUCT, assert_says};

#[test]
fn run_says_why_it_cannot_start() {
    assert_says(Shell::new().run("run").exits(1).err, "found no Kubernetes cluster");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_says(
        Shell::new().run(&format!("run --listen {address}")).exits(1).err,
        "cannot listen on",
    );
}

#[test]
fn run_answers_probes_and_ends_on_sigterm() {
    let bed = TestEnv::lease(PRODUCT);
    let operator = bed.another_operator(&[]);
    let statuses = ["/healthz", "/readyz", "/other"]
        .map(|route| operator.get(route).map(|(status, _)| status));
    assert_eq!(statuses, [Some(200), Some(200), Some(404)]);
    operator.signal("TERM");
    assert!(operator.exit().success());
}
