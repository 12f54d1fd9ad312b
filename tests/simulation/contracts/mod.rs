//! What the simulation takes the API server and Fluss to do. Each contract runs against both the
//! simulated server and the real one, so that they cannot drift apart.

mod fluss;
mod kubernetes;
mod subjects;

use kube::{Client, Config, config::Kubeconfig};
use testbed::{Bed, Product, scratch_directory};
use tokio::runtime::Runtime;

use self::subjects::Real;
use super::stage::play;

#[test]
fn the_simulated_servers_keep_them() {
    let run = play(0, async |stage| {
        stage.world().audit.is_off = true;
        let mut line = stage.line(0);
        stage.meanwhile(kubernetes::all(line.client())).await;
        stage.meanwhile(fluss::all(&mut line)).await;
    });
    run.must_pass();
}

#[test]
fn the_real_servers_keep_them() {
    let logs = scratch_directory().display().to_string().leak();
    let bed = Bed::lease(Product { binary: "", root: env!("CARGO_MANIFEST_DIR"), logs });
    let mut real = Real::new(bed.fluss());
    Runtime::new().unwrap().block_on(async {
        let file = Kubeconfig::read_from(bed.kubernetes().kubeconfig()).unwrap();
        let mut config = Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
        config.proxy_url = None;
        kubernetes::all(Client::try_from(config).unwrap()).await;
        fluss::all(&mut real).await;
    });
}
