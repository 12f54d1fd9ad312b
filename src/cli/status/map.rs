//! Draws a map of one table's replicas, with a row for each server and a mark for each bucket.

use std::collections::{BTreeMap, BTreeSet};

use anstyle::Style;
use serde::Serialize;

use crate::{
    cli::screen::{BOLD, DIM, GREEN, PLAIN, RED, Text, YELLOW},
    engine::fluss::{
        client::{Bucket, Leadership, ReplicaStatus},
        leaders::tracker,
    },
    schema::{Deletion, ServerId},
    status::text,
};

const BUCKETS_PER_LINE: usize = 32;
const BLOCKS_SHOWN: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Role {
    Leader,
    Pending,
    InSync,
    /// The replica follows, but without ZooKeeper it is not known whether it is in sync.
    Follower,
    Behind,
    Silent,
    Deleting,
    None,
}

/// One section of the map: as many buckets as fit on a line, or the replicas of one deletion.
#[derive(Serialize)]
pub struct Block {
    title: String,
    servers: BTreeMap<ServerId, Vec<Role>>,
}

impl Role {
    /// Returns the role's colour, its mark on the map, and its name in the legend.
    fn appearance(self) -> (Style, char, &'static str) {
        match self {
            Self::Leader => (GREEN.bold(), 'L', "leader"),
            Self::Pending => (RED.bold(), 'P', "pending leader"),
            Self::InSync => (GREEN, '=', "in sync"),
            Self::Follower => (PLAIN, 'f', "follower"),
            Self::Behind => (YELLOW, '<', "behind"),
            Self::Silent => (RED, '?', "no answer"),
            Self::Deleting => (YELLOW, 'x', "deleting"),
            Self::None => (DIM, '.', "no replica"),
        }
    }

    fn of(bucket: &Bucket, server: ServerId) -> Self {
        let is_elected = bucket.election.is_some_and(|election| election.leader == server);
        match (bucket.replicas.get(&server), &bucket.record) {
            (None, _) => Self::None,
            (Some(Leadership::Silent), _) => Self::Silent,
            _ if tracker::leader(bucket) == Ok(server) => Self::Leader,
            _ if is_elected => Self::Pending,
            (_, None) => Self::Follower,
            (_, Some(znode)) if znode.isr.contains(&server) => Self::InSync,
            _ => Self::Behind,
        }
    }
}

/// Builds the map. Blocks that show a fault or a deletion come first, since only the first few are
/// printed.
pub fn blocks(replica_status: Option<&ReplicaStatus>, ledger: &[Deletion]) -> Vec<Block> {
    let deleting = ledger.iter().filter(|entry| entry.dropped_at.is_some()).map(|entry| {
        let marks = |count: u32| vec![Role::Deleting; (count as usize).min(BUCKETS_PER_LINE)];
        let servers = entry.unproven().map(|row| (row.server, marks(row.replicas))).collect();
        Block { title: format!("Dropped: {}", entry.target), servers }
    });
    let mut blocks: Vec<Block> = deleting.collect();
    if let Some(replica_status) = replica_status {
        let partitions = replica_status.buckets.chunk_by(|a, b| a.id.partition == b.id.partition);
        for partition in partitions {
            for buckets in partition.chunks(BUCKETS_PER_LINE) {
                blocks.extend(block(replica_status, buckets));
            }
        }
    }
    let is_well =
        |role: &Role| matches!(role, Role::Leader | Role::InSync | Role::Follower | Role::None);
    blocks.sort_by_key(|block| block.servers.values().flatten().all(is_well));
    blocks
}

fn block(replica_status: &ReplicaStatus, buckets: &[Bucket]) -> Option<Block> {
    let first = buckets.first()?.id;
    let last = buckets.last()?.id;
    let partition =
        replica_status.partition(first.partition).map(|it| format!(" of partition {}", it.name));
    let servers: BTreeSet<ServerId> =
        buckets.iter().flat_map(|bucket| bucket.replicas.keys().copied()).collect();
    let row = |server| (server, buckets.iter().map(|bucket| Role::of(bucket, server)).collect());
    Some(Block {
        title: format!(
            "Buckets {} to {}{}",
            first.number,
            last.number,
            partition.unwrap_or_default()
        ),
        servers: servers.into_iter().map(row).collect(),
    })
}

pub fn write(blocks: &[Block], text: &mut Text) {
    let mut used = BTreeSet::<Role>::new();
    for Block { title, servers } in blocks.iter().take(BLOCKS_SHOWN) {
        text.blank().line(BOLD, title);
        let width = servers.keys().map(|server| server.to_string().len()).max().unwrap_or_default();
        for (server, roles) in servers {
            used.extend(roles);
            let marks = roles.iter().map(|role| {
                let (style, mark, _) = role.appearance();
                (style, format!(" {mark}"))
            });
            text.spans(
                [(PLAIN, format!("  server {:width$} ", server.0))].into_iter().chain(marks),
            );
        }
    }
    let hidden = blocks.len().saturating_sub(BLOCKS_SHOWN);
    if hidden > 0 {
        text.line(
            DIM,
            format!("  and {} more; -o json has them all", text::count(hidden, "block")),
        );
    }
    if !used.is_empty() {
        let legend = used.iter().map(|role| {
            let (_, mark, name) = role.appearance();
            format!("{mark} {name}")
        });
        text.line(DIM, format!("  {}", Vec::from_iter(legend).join("   ")));
    }
}
