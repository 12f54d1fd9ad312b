//! Calls the coordinator about rebalances and server tags.
//!
//! The coordinator makes the plan of a rebalance itself, for the whole cluster, and starts it at
//! once. It keeps only the latest.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::{
    fluss_client::FlussClient,
    metadata_store::Assigned,
    replica_status::Bucket,
    servers::Servers,
    wire::{
        failure,
        messages::{
            AddTagRequest, AdjustIsrRequest, BucketProgress, BucketRef, CancelRebalanceRequest,
            IsrChange, IsrChanges, ProgressRequest, RebalanceRequest, RemoveTagRequest, Request,
            wire_ids,
        },
    },
    znodes::parse,
};
use crate::{
    engine::error::{EngineError, ErrorKind, Result},
    schema::{BucketId, ServerId},
};

const TAGS: &str = "/tabletservers/server_tags";
const PERMANENT_TAG: i32 = 0;
/// The states in which a rebalance, or one bucket's part of it, is over. Any other state counts as
/// running, also one that a later release may add.
const FAILED: i32 = 2;
const COMPLETED: i32 = 3;
const CANCELLED: i32 = 4;
const TIMED_OUT: i32 = 5;

/// The coordinator's latest rebalance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub id: String,
    pub is_running: bool,
    pub is_cancelled: bool,
    pub moves: Vec<Move>,
}

/// One bucket's part of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub bucket: BucketId,
    pub from: BTreeSet<ServerId>,
    pub to: BTreeSet<ServerId>,
    pub changes_leader: bool,
    /// A move that has failed or timed out is over too.
    pub is_over: bool,
    pub has_failed: bool,
}

/// A rebalance empties a server with either tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// The server also gets no replicas of new tables and partitions.
    Permanent,
    Temporary,
}

pub type Tags = BTreeMap<ServerId, Tag>;

/// What a plan is to spread evenly. The numbers are Fluss's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Replicas = 0,
    Leaders = 1,
    Racks = 2,
}

impl Move {
    /// Returns the servers that are to get the bucket, and are not in its ISR yet.
    pub fn copying<'a>(&'a self, bucket: &'a Bucket) -> impl Iterator<Item = ServerId> + 'a {
        bucket.out_of_sync().filter(|server| !self.from.contains(server))
    }
}

impl Plan {
    pub fn move_of(&self, bucket: BucketId) -> Option<&Move> {
        self.moves.get(self.moves.binary_search_by_key(&bucket, |it| it.bucket).ok()?)
    }
}

impl Tag {
    /// Returns the Flink statement with which a person takes this tag off `server`.
    pub fn removal(self, server: ServerId) -> String {
        let name = match self {
            Self::Permanent => "PERMANENT_OFFLINE",
            Self::Temporary => "TEMPORARY_OFFLINE",
        };
        format!("CALL sys.remove_server_tag('{server}', '{name}')")
    }
}

/// Returns `None` if the cluster has never had a rebalance.
pub async fn latest(servers: &Servers) -> Result<Option<Plan>> {
    let reply = servers.call(&ProgressRequest {}).await?;
    let Some(id) = reply.id else { return Ok(None) };
    let mut moves = Vec::new();
    for table in reply.tables {
        for BucketProgress { plan, state } in table.buckets {
            let bucket = BucketRef {
                table_id: table.table_id,
                partition_id: plan.partition_id,
                bucket: plan.bucket,
            };
            moves.push(Move {
                bucket: bucket.into(),
                from: plan.old_replicas.into_iter().map(ServerId::from).collect(),
                to: plan.new_replicas.into_iter().map(ServerId::from).collect(),
                changes_leader: plan.old_leader != plan.new_leader,
                is_over: is_over(state),
                has_failed: [FAILED, TIMED_OUT].contains(&state),
            });
        }
    }
    moves.sort_by_key(|it| it.bucket);
    let is_running = !reply.state.is_some_and(is_over);
    Ok(Some(Plan { id, is_running, is_cancelled: reply.state == Some(CANCELLED), moves }))
}

fn is_over(state: i32) -> bool {
    [FAILED, COMPLETED, CANCELLED, TIMED_OUT].contains(&state)
}

/// Reads the tags from ZooKeeper, since no call returns them.
pub async fn tags(fluss: &FlussClient) -> Result<Tags> {
    #[derive(Deserialize)]
    struct Znode {
        server_tags: BTreeMap<i64, i32>,
    }
    let mut nodes = fluss.zookeeper.read(&fluss.servers, vec![TAGS.into()]).await?;
    let Some(node) = nodes.pop().flatten() else { return Ok(Tags::new()) };
    let tag = |(server, tag)| {
        (ServerId(server), if tag == PERMANENT_TAG { Tag::Permanent } else { Tag::Temporary })
    };
    Ok(parse::<Znode>(&node)?.server_tags.into_iter().map(tag).collect())
}

/// Gives the servers, which must be up, the permanent tag. It is safe to repeat.
pub async fn add_tag(servers: &Servers, ids: &[ServerId]) -> Result<()> {
    servers.change(&AddTagRequest { servers: wire_ids(ids), tag: PERMANENT_TAG }).await
}

pub async fn remove_tag(servers: &Servers, ids: &[ServerId]) -> Result<()> {
    servers.change(&RemoveTagRequest { servers: wire_ids(ids), tag: PERMANENT_TAG }).await
}

/// Has the coordinator plan and start a rebalance. It refuses while another is running.
pub async fn start(servers: &Servers, goals: &[Goal]) -> Result<()> {
    let goals = goals.iter().map(|goal| *goal as i32).collect();
    servers.change(&RebalanceRequest { goals }).await
}

/// Cancels that rebalance, and no later one. The bucket that is being moved keeps both its old
/// replicas and its new ones.
pub async fn cancel(servers: &Servers, id: &str) -> Result<()> {
    servers.change(&CancelRebalanceRequest { id: Some(id.into()) }).await
}

/// Sends the AdjustIsr that the bucket's leader would send, with the ISR that ZooKeeper already
/// has. The request carries the epochs that were read, so the coordinator refuses it if anything
/// has changed since.
pub async fn repeat_isr(servers: &Servers, bucket: BucketId, assigned: &Assigned) -> Result<()> {
    servers.capabilities().await?.require_repairs()?;
    let Assigned { znode, standby, .. } = assigned;
    let election = znode.election.ok_or_else(EngineError::table_changed)?;
    let change = IsrChange {
        partition_id: bucket.partition.map(|id| id.0),
        bucket: bucket.number,
        leader_epoch: election.epoch,
        isr: wire_ids(&*znode.isr),
        // The coordinator refuses only an epoch that is later than its own.
        coordinator_epoch: 0,
        bucket_epoch: znode.bucket_epoch,
        standby: standby.clone(),
    };
    let server = election.leader.0.try_into().or(Err(EngineError::table_changed()))?;
    let tables = vec![IsrChanges { table_id: bucket.table.0, buckets: vec![change] }];
    let reply = servers.call(&AdjustIsrRequest { server, tables }).await?;
    let result = reply.tables.first().and_then(|table| table.buckets.first());
    let result = result.ok_or_else(|| ErrorKind::Failed.because("the reply is empty"))?;
    failure::of_bucket(AdjustIsrRequest::NAME, result.code, result.message.as_deref())
        .map_or(Ok(()), Err)
}
