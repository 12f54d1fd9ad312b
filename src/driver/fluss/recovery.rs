//! What a server knew before a restart, and whether it has taken up its replicas since.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    Fluss,
    control::Control,
    probes::{self, Offset},
    wire::Peer,
};
use crate::{
    driver::Result,
    model::{BucketId, Reason, ServerId},
};

#[derive(Default)]
pub struct Recoveries {
    /// The socket on which each server has shown its replicas. A restart closes it.
    proven: Mutex<HashMap<ServerId, Weak<Peer>>>,
    epochs: Mutex<HashMap<ServerId, BTreeMap<BucketId, Option<i32>>>>,
}

impl Recoveries {
    /// The leader epoch that an in-sync replica had before we restarted its server.
    pub fn epoch_before(&self, server: ServerId, bucket: BucketId) -> Option<i32> {
        *self.epochs.lock().get(&server)?.get(&bucket)?
    }
}

/// A server that was killed stays in the ISR for a while, and opens its port holding nothing.
pub async fn has_recovered(fluss: &Fluss, server: ServerId, buckets: &[BucketId]) -> Result<bool> {
    let peer = fluss.servers.probe_socket(&*fluss.servers.tablet(server)?).await?;
    let socket = Arc::downgrade(&peer);
    if fluss.recoveries.proven.lock().get(&server).is_some_and(|known| known.ptr_eq(&socket)) {
        return Ok(true);
    }
    let ends = probes::offsets(&peer, buckets, Offset::LogEnd).await?;
    let holds_all = ends.values().all(Option::is_some);
    if holds_all {
        fluss.recoveries.proven.lock().insert(server, socket);
    }
    Ok(holds_all)
}

pub async fn prepare(fluss: &Fluss, server: ServerId, buckets: &[BucketId]) -> Result<()> {
    let epochs = match Control::open(&fluss.servers, server).await {
        // Nothing will be re-sent to it.
        Err(ban) if ban.reason == Reason::UnknownVersion => BTreeMap::new(),
        control => control?.held(buckets).await?,
    };
    fluss.recoveries.epochs.lock().insert(server, epochs);
    Ok(())
}
