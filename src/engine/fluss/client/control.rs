//! The coordinator's two control calls, sent by us. A server checks neither who sends them nor
//! whether the table was dropped, so every safeguard is the caller's.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    server_reads::complete,
    servers::{Servers, TabletServer},
    wire::{
        Peer, code, failure,
        messages::{
            ControlResponse, Notice, NotifyRequest, Path, Request, Stop, StopReplicaRequest,
        },
    },
};
use crate::{
    engine::{
        catalog::RecentRead,
        error::{EngineError, ErrorKind, Result},
    },
    schema::{BucketId, ServerId},
};

/// Fluss 0.9 never raises it. A server adopts any higher one, and then refuses its coordinator.
const COORDINATOR_EPOCH: i32 = 0;
/// That of a replica which has heard of no election.
const NO_EPOCH: i32 = -1;

/// One socket to one server of a known version. If the server restarts every call fails, so what
/// was read before a restart is never sent after it.
pub struct Control {
    pub peer: Arc<Peer>,
    tablet: Arc<TabletServer>,
}

/// The files that a stop removes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    Nothing,
    Local,
    LocalAndRemote,
}

/// The failure for each bucket, if it had one.
pub type BucketResults = BTreeMap<BucketId, Option<EngineError>>;

impl Control {
    pub async fn open(servers: &Servers, server: ServerId) -> Result<Self> {
        let tablet = servers.tablet(server)?;
        let peer = servers.control_socket(&tablet).await?;
        servers.capabilities().await?.require_repairs()?;
        peer.capabilities.require_repairs()?;
        Ok(Self { peer, tablet })
    }

    /// The leader epoch of each replica that the server holds.
    ///
    /// A stop with an impossible epoch changes nothing, and its refusal names the real one. It
    /// waits for the lock that a recovery holds, so an answer also shows that none is under way.
    pub async fn held(&self, buckets: &[BucketId]) -> Result<BTreeMap<BucketId, Option<i32>>> {
        let mut held = BTreeMap::new();
        for (bucket, failure) in self.stop(buckets, |_| NO_EPOCH - 1, Removal::Nothing).await? {
            if let Some(failure) = failure {
                let epoch =
                    epoch_in(failure, code::STALE_LEADER_EPOCH, "latest known leader epoch is ")?;
                held.insert(bucket, (epoch != NO_EPOCH).then_some(epoch));
            }
        }
        Ok(held)
    }

    /// Deletes the replicas with their files. The highest epoch always passes, and is not stored.
    pub async fn delete(&self, buckets: &[BucketId], removal: Removal) -> Result<()> {
        let results = self.stop(buckets, |_| i32::MAX, removal).await?;
        results.into_values().flatten().next().map_or(Ok(()), Err)
    }

    /// Makes each follower stop copying, until a notice of a later election starts it again.
    ///
    /// Each stop carries the epoch that its follower was seen to have, so one that has had such a
    /// notice meanwhile refuses it. Gives those that have stopped.
    pub async fn halt(&self, epochs: &BTreeMap<BucketId, i32>) -> Result<Vec<BucketId>> {
        let buckets = Vec::from_iter(epochs.keys().copied());
        let epoch = |bucket: &BucketId| epochs.get(bucket).copied().unwrap_or(NO_EPOCH - 1);
        let results = self.stop(&buckets, epoch, Removal::Nothing).await?;
        Ok(results.into_iter().filter(|(_, failure)| failure.is_none()).map(|(id, _)| id).collect())
    }

    /// Makes the server open each log and hold it, with no role.
    ///
    /// It does that before it finds that a notice does not list it, and refuses the rest.
    pub async fn attach(&self, buckets: impl IntoIterator<Item = (Path, BucketId)>) -> Result<()> {
        let notice = |(path, bucket): (Path, BucketId)| Notice {
            path,
            bucket: bucket.into(),
            leader: -1,
            leader_epoch: NO_EPOCH,
            ..Notice::default()
        };
        let results = self.notify(buckets.into_iter().map(notice).collect(), None).await?;
        let unexpected =
            results.into_values().flatten().find(|failure| !failure.has_code(code::UNKNOWN_BUCKET));
        unexpected.map_or(Ok(()), Err)
    }

    /// The bucket epoch of each notice's leader, from its refusal of an impossible one.
    ///
    /// Only for a server that has just answered as leader on this socket: a follower would stop
    /// fetching before it refused.
    pub async fn bucket_epochs(&self, mut notices: Vec<Notice>) -> Result<BTreeMap<BucketId, i32>> {
        for notice in &mut notices {
            notice.bucket_epoch = NO_EPOCH;
        }
        let epoch = |(bucket, failure): (BucketId, Option<EngineError>)| {
            Some((
                bucket,
                epoch_in(failure?, code::STALE_BUCKET_EPOCH, "newer bucket epoch ").ok()?,
            ))
        };
        Ok(self.notify(notices, None).await?.into_iter().filter_map(epoch).collect())
    }

    /// Sends nothing if `read` has aged by the time that the server's turn comes.
    pub async fn notify(
        &self,
        notices: Vec<Notice>,
        read: Option<RecentRead>,
    ) -> Result<BucketResults> {
        let buckets: Vec<BucketId> =
            notices.iter().map(|notice| notice.bucket.clone().into()).collect();
        self.call(&NotifyRequest { coordinator_epoch: COORDINATOR_EPOCH, notices }, &buckets, read)
            .await
    }

    async fn stop(
        &self,
        buckets: &[BucketId],
        leader_epoch: impl Fn(&BucketId) -> i32,
        removal: Removal,
    ) -> Result<BucketResults> {
        let stop = |id: &BucketId| Stop {
            bucket: (*id).into(),
            leader_epoch: leader_epoch(id),
            delete: removal != Removal::Nothing,
            delete_remote: removal == Removal::LocalAndRemote,
        };
        let stops = buckets.iter().map(stop).collect();
        self.call(
            &StopReplicaRequest { coordinator_epoch: COORDINATOR_EPOCH, stops },
            buckets,
            None,
        )
        .await
    }

    async fn call<R>(
        &self,
        request: &R,
        buckets: &[BucketId],
        read: Option<RecentRead>,
    ) -> Result<BucketResults>
    where
        R: Request<Reply = ControlResponse>,
    {
        if buckets.is_empty() {
            return Ok(BucketResults::new());
        }
        let _turn = self.tablet.queue.lock().await;
        read.map_or(Ok(()), RecentRead::check)?;
        let results = self.peer.call(request).await?.results.into_iter().map(|result| {
            (
                result.bucket.into(),
                failure::of_bucket(R::NAME, result.code, result.message.as_deref()),
            )
        });
        complete(results.collect(), buckets)
    }
}

/// The number after `phrase` in a refusal with the `expected` code.
fn epoch_in(failure: EngineError, expected: i32, phrase: &str) -> Result<i32> {
    if !failure.has_code(expected) {
        return Err(failure);
    }
    let message = failure.to_string();
    let number =
        message.rsplit_once(phrase).and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    number.ok_or_else(|| ErrorKind::Failed.because(format!("found no epoch in: {message}")))
}
