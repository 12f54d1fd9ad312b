//! Checks what the simulation assumes about the API server and Fluss. Each contract runs against
//! both the simulated server and the real one, so that they cannot drift apart.

mod fluss;
mod kubernetes;
mod subjects;

use testbed::{Product, TestEnv, scratch_directory};
use tokio::runtime::Runtime;

use self::subjects::Real;
use super::harness::play;

#[test]
fn the_simulated_servers_keep_the_contracts() {
    let run = play(0, async |harness| {
        harness.world().audit.is_off = true;
        let mut link = harness.link(0);
        harness.meanwhile(kubernetes::all(link.client())).await;
        harness.meanwhile(fluss::all(&mut link)).await;
    });
    run.must_pass();
}

#[test]
fn the_real_servers_keep_the_contracts() {
    let logs = scratch_directory().display().to_string().leak();
    let test_env = TestEnv::lease(Product { binary: "", root: env!("CARGO_MANIFEST_DIR"), logs });
    let mut real = Real::new(test_env.fluss());
    Runtime::new().unwrap().block_on(async {
        kubernetes::all(test_env.kubernetes().client()).await;
        fluss::all(&mut real).await;
    });
}
