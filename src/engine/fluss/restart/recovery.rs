//! Asks a server whether it has recovered from a restart, and what it knows before one.

use std::collections::BTreeMap;

use crate::{
    engine::{
        error::{ErrorKind, Result},
        fluss::client::{FlussClient, control::Control, server_reads, server_reads::Offset},
    },
    schema::{BucketId, ServerId},
};

/// Whether the server holds all of `buckets`, which are not listed if it has shown that before. The
/// ISR does not show it: a server that was killed stays in it for a while, and opens its port before
/// it holds any replica.
pub async fn has_recovered<'a>(
    fluss: &FlussClient,
    server: ServerId,
    buckets: impl FnOnce() -> &'a [BucketId],
) -> Result<bool> {
    let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
    if fluss.history.has_recovered(server, &peer) {
        return Ok(true);
    }
    let ends = server_reads::offsets(fluss, &peer, buckets(), Offset::LogEnd).await?;
    let holds_all = ends.values().all(Option::is_some);
    if holds_all {
        fluss.history.record_recovery(server, &peer);
    }
    Ok(holds_all)
}

/// Records the leader epochs of the server's replicas before it is restarted, so that a
/// NotifyLeaderAndIsr that is lost afterwards can be sent again.
pub async fn prepare(fluss: &FlussClient, server: ServerId, buckets: &[BucketId]) -> Result<()> {
    let epochs = match Control::open(&fluss.servers, server).await {
        // This release is never sent a repair, so its epochs are not needed.
        Err(error) if error.kind == ErrorKind::UnknownVersion => BTreeMap::new(),
        control => control?.held(buckets).await?,
    };
    fluss.history.record_epochs_before_restart(server, epochs);
    Ok(())
}
