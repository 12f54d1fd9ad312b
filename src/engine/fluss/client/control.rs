//! Sends NotifyLeaderAndIsr and StopReplica, which normally only the coordinator sends.
//!
//! A server checks neither who sends these requests nor whether the table was dropped, so every
//! safeguard is up to the caller.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering::Relaxed},
    },
};

use super::{
    fluss_client::FlussClient,
    server_reads,
    server_reads::{Offset, complete},
    servers::{Servers, TabletServer},
    wire::{
        Peer, code, failure,
        messages::{
            ControlResponse, NotifyEntry, NotifyRequest, Path, Request, Stop, StopReplicaRequest,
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

/// The leader epoch of a replica that has heard of no election.
const NO_EPOCH: i32 = -1;
const BUCKETS_PER_CALL: usize = 5000;
/// A server opens or deletes this many logs well within a call's deadline.
pub const LOGS_PER_CALL: usize = 128;

/// One socket to one server whose release is known. If the server restarts, every later call fails,
/// so what was read before a restart is never sent after it.
///
/// Each request carries the coordinator epoch that the server itself has named. A server would adopt
/// any higher one, and then refuse its real coordinator. Only [`Self::held`] moves on to a later
/// epoch, so what was read under one coordinator is refused once the server has heard from the next.
pub struct Control {
    pub peer: Arc<Peer>,
    coordinator_epoch: AtomicI32,
    tablet: Arc<TabletServer>,
}

/// The files that a StopReplica request removes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removal {
    Nothing,
    Local,
    LocalAndRemote,
}

/// The replicas that a server holds, each with its leader epoch if it has heard of an election.
pub type Held = BTreeMap<BucketId, Option<i32>>;

/// The failure for each bucket, if it had one.
pub type BucketResults = BTreeMap<BucketId, Option<EngineError>>;

impl Control {
    /// Connects to `server`. It fails unless both that server and the coordinator are of a release
    /// that may be sent repairs.
    pub async fn open(servers: &Servers, server: ServerId) -> Result<Self> {
        let tablet = servers.tablet(server)?;
        let peer = servers.control_socket(&tablet).await?;
        servers.capabilities().await?.require_repairs()?;
        peer.capabilities.require_repairs()?;
        Ok(Self { coordinator_epoch: peer.coordinator_epoch.load(Relaxed).into(), peer, tablet })
    }

    /// Returns the replicas among `buckets` that the server holds.
    ///
    /// A StopReplica request with an impossible epoch changes nothing, and its refusal names the
    /// real epoch. The request waits for the lock that a log recovery holds, so an answer also
    /// shows that no recovery is under way.
    pub async fn held(&self, buckets: &[BucketId]) -> Result<Held> {
        let ask = || self.stop_replicas(buckets, |_| NO_EPOCH - 1, Removal::Nothing, None);
        let mut answers = ask().await;
        let known = self.peer.coordinator_epoch.load(Relaxed);
        if answers.is_err() && self.coordinator_epoch.swap(known, Relaxed) < known {
            answers = ask().await;
        }
        let mut held = BTreeMap::new();
        for (bucket, failure) in answers? {
            if let Some(failure) = failure {
                let epoch =
                    epoch_in(failure, code::STALE_LEADER_EPOCH, "latest known leader epoch is ")?;
                held.insert(bucket, (epoch != NO_EPOCH).then_some(epoch));
            }
        }
        Ok(held)
    }

    /// Deletes the replicas with their files. It sends the highest leader epoch, which a server
    /// always accepts and does not store.
    pub async fn delete(&self, buckets: &[BucketId], removal: Removal) -> Result<()> {
        let results = self.stop_replicas(buckets, |_| i32::MAX, removal, None).await?;
        results.into_values().flatten().next().map_or(Ok(()), Err)
    }

    /// Deletes replicas of a live table from this server, and never their remote files.
    ///
    /// Each StopReplica carries the epoch that its replica was seen to have, so a replica that has
    /// been elected since refuses it. Nothing is sent if `read` is too old.
    pub async fn delete_moved(&self, epochs: &Held, read: RecentRead) -> Result<()> {
        let buckets = Vec::from_iter(epochs.keys().copied());
        let epoch = |bucket: &BucketId| epochs.get(bucket).copied().flatten().unwrap_or(NO_EPOCH);
        let results = self.stop_replicas(&buckets, epoch, Removal::Local, Some(read)).await?;
        results.into_values().flatten().next().map_or(Ok(()), Err)
    }

    /// Makes each follower stop fetching, until the NotifyLeaderAndIsr of a later election starts
    /// it again. Returns the buckets whose followers have stopped.
    ///
    /// Each StopReplica carries the epoch that its follower was seen to have, so a follower that
    /// has heard of a later election meanwhile refuses it.
    pub async fn stop_fetching(&self, epochs: &BTreeMap<BucketId, i32>) -> Result<Vec<BucketId>> {
        let buckets = Vec::from_iter(epochs.keys().copied());
        let epoch = |bucket: &BucketId| epochs.get(bucket).copied().unwrap_or(NO_EPOCH - 1);
        let results = self.stop_replicas(&buckets, epoch, Removal::Nothing, None).await?;
        Ok(results.into_iter().filter(|(_, failure)| failure.is_none()).map(|(id, _)| id).collect())
    }

    /// Makes the server open each log and hold it, with no role.
    ///
    /// It sends a NotifyLeaderAndIsr that lists no replicas. The server opens the log before it
    /// finds that it is not listed, and then refuses the rest.
    pub async fn attach(&self, buckets: impl IntoIterator<Item = (Path, BucketId)>) -> Result<()> {
        let entry = |(path, bucket): (Path, BucketId)| NotifyEntry {
            path,
            bucket: bucket.into(),
            leader: -1,
            leader_epoch: NO_EPOCH,
            ..NotifyEntry::default()
        };
        let results = self.notify(buckets.into_iter().map(entry).collect(), None).await?;
        let unexpected =
            results.into_values().flatten().find(|failure| !failure.has_code(code::UNKNOWN_BUCKET));
        unexpected.map_or(Ok(()), Err)
    }

    /// Reads the leader's bucket epoch for each bucket, from its refusal of a NotifyLeaderAndIsr
    /// with an impossible one.
    ///
    /// The server must have just answered as leader on this socket, because a follower would stop
    /// fetching before it refused.
    pub async fn bucket_epochs(
        &self,
        mut entries: Vec<NotifyEntry>,
    ) -> Result<BTreeMap<BucketId, i32>> {
        for entry in &mut entries {
            entry.bucket_epoch = NO_EPOCH;
        }
        let epoch = |(bucket, failure): (BucketId, Option<EngineError>)| {
            let epoch = epoch_in(failure?, code::STALE_BUCKET_EPOCH, "newer bucket epoch ").ok()?;
            Some((bucket, epoch))
        };
        Ok(self.notify(entries, None).await?.into_iter().filter_map(epoch).collect())
    }

    /// Sends NotifyLeaderAndIsr. The call waits for any other control call to this server, and
    /// sends nothing if `read` is too old by then.
    pub async fn notify(
        &self,
        entries: Vec<NotifyEntry>,
        read: Option<RecentRead>,
    ) -> Result<BucketResults> {
        let buckets: Vec<BucketId> =
            entries.iter().map(|entry| entry.bucket.clone().into()).collect();
        let coordinator_epoch = self.coordinator_epoch.load(Relaxed);
        self.call(&NotifyRequest { coordinator_epoch, notices: entries }, &buckets, read).await
    }

    async fn stop_replicas(
        &self,
        buckets: &[BucketId],
        leader_epoch: impl Fn(&BucketId) -> i32,
        removal: Removal,
        read: Option<RecentRead>,
    ) -> Result<BucketResults> {
        let entry = |id: &BucketId| Stop {
            bucket: (*id).into(),
            leader_epoch: leader_epoch(id),
            delete: removal != Removal::Nothing,
            delete_remote: removal == Removal::LocalAndRemote,
        };
        let stops = buckets.iter().map(entry).collect();
        let coordinator_epoch = self.coordinator_epoch.load(Relaxed);
        self.call(&StopReplicaRequest { coordinator_epoch, stops }, buckets, read).await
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
        let _only_call = self.tablet.queue.lock().await;
        if let Some(read) = read {
            read.check()?;
        }
        let reply = match self.peer.call(request).await {
            Ok(reply) => reply,
            Err(failure) => {
                let phrase = "latest known coordinator epoch is ";
                let epoch = epoch_in(failure, code::STALE_COORDINATOR_EPOCH, phrase)?;
                self.peer.coordinator_epoch.store(epoch, Relaxed);
                return Err(ErrorKind::Busy.because("another coordinator has just taken over"));
            }
        };
        let results = reply.results.into_iter().map(|result| {
            let failure = failure::of_bucket(R::NAME, result.code, result.message.as_deref());
            (result.bucket.into(), failure)
        });
        complete(results.collect(), buckets)
    }
}

/// Returns the replicas among `buckets` that the server holds, on any release and for any number of
/// buckets.
pub async fn held_by(
    fluss: &FlussClient,
    server: ServerId,
    buckets: &[BucketId],
) -> Result<BTreeSet<BucketId>> {
    let control = match Control::open(&fluss.servers, server).await {
        // ListOffsets takes a call for each table, and logs a stack trace for each replica that is
        // not held.
        Err(error) if error.kind == ErrorKind::UnknownVersion => {
            let mut ends = server_reads::offsets_on(fluss, server, buckets, Offset::LogEnd).await?;
            ends.retain(|_, end| end.is_some());
            return Ok(ends.into_keys().collect());
        }
        control => control?,
    };
    let mut held = BTreeSet::new();
    for chunk in buckets.chunks(BUCKETS_PER_CALL) {
        held.extend(control.held(chunk).await?.into_keys());
    }
    Ok(held)
}

/// Returns the number after `phrase` in a refusal with the `expected` code. Any other failure is
/// passed on.
fn epoch_in(failure: EngineError, expected: i32, phrase: &str) -> Result<i32> {
    if !failure.has_code(expected) {
        return Err(failure);
    }
    let message = failure.to_string();
    let number = message
        .rsplit_once(phrase)
        .and_then(|(_, rest)| rest.split([' ', '.']).next()?.parse().ok());
    number.ok_or_else(|| ErrorKind::Failed.because(format!("found no epoch in: {message}")))
}
