//! Runs the operator only while it holds the Lease.
//!
//! The Lease is renewed on a thread of its own, with its own connections. So no amount of work in a
//! reconcile can make a healthy operator lose it.

use std::thread;

use anyhow::{Context, bail};
use kube::Client;
use tokio::{runtime::Builder, sync::oneshot};
use tokio_util::sync::CancellationToken;

use super::cluster::ClusterFlags;
use crate::controller::runtime::Lease;

/// Waits for the Lease, runs `work`, and then releases the Lease. If the Lease is lost, `work` is
/// dropped at once and this fails.
pub async fn while_holding(
    lease: impl FnOnce(Client) -> Lease + Send + 'static,
    shutdown: &CancellationToken,
    work: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    // These two tokens serve as one-time signals: cancelling one means that it has become true.
    let is_held = CancellationToken::new();
    let is_done = CancellationToken::new();
    let (sender, mut ended) = oneshot::channel();
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let holder = hold(lease, is_held.clone(), is_done.clone());
    thread::Builder::new()
        .name("lease".into())
        .spawn(move || sender.send(runtime.block_on(holder)))?;

    let work_once_held = async {
        if shutdown.run_until_cancelled(is_held.cancelled()).await.is_some() {
            work.await;
        }
    };
    let stopped = "the thread that keeps the lease has stopped";
    tokio::select! {
        biased;
        lost = &mut ended => return lost.context(stopped)?,
        () = work_once_held => is_done.cancel(),
    }
    ended.await.context(stopped)?
}

async fn hold(
    lease: impl FnOnce(Client) -> Lease,
    is_held: CancellationToken,
    is_done: CancellationToken,
) -> anyhow::Result<()> {
    let mut lease = lease(ClusterFlags::default().connect().await?.client);
    if is_done.run_until_cancelled(lease.acquire()).await.is_some() {
        is_held.cancel();
        if let Some(why) = is_done.run_until_cancelled(lease.keep()).await {
            bail!("stopped, since the lease could not be renewed: {why}");
        }
    }
    Ok(lease.release().await?)
}
