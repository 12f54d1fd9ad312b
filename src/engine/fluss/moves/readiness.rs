//! Judges whether a cluster can be rebalanced as asked. Fluss checks little of this, and reports a
//! plan that cannot meet its goal as completed.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    api::annotation,
    engine::fluss::{
        client::{
            ReplicaStatus,
            rebalance::{Goal, Plan, Tag, Tags},
        },
        restart::safety::RestartSafety,
        round::MoveFacts,
        snapshot::ClusterSnapshot,
    },
    plan::digest,
    schema::{AssignmentId, ServerId},
    status::{Reason, StatusMessage, text},
};

/// What one scan has shown, as far as a drain depends on it.
pub struct Facts<'a> {
    pub snapshot: &'a ClusterSnapshot,
    pub plan: Option<&'a Plan>,
    pub tags: &'a Tags,
    pub moves: &'a MoveFacts,
    pub safety: &'a RestartSafety,
    pub up: BTreeSet<ServerId>,
    pub racks: BTreeMap<ServerId, String>,
    /// How many replicas are assigned to each server.
    pub replicas: BTreeMap<ServerId, usize>,
}

impl Facts<'_> {
    /// Returns a server that has a replica and is down.
    pub fn first_down(&self) -> Option<ServerId> {
        self.replicas.keys().copied().find(|server| !self.up.contains(server))
    }

    /// Fails unless every table was seen, and every server that has a replica is up.
    pub fn require_all_up(&self) -> Result<(), StatusMessage> {
        if let Some(why) = &self.safety.unknown {
            return Err(why.clone());
        }
        let Some(down) = self.first_down() else {
            return Ok(());
        };
        Err(Reason::ServerDown.because(format!(
            "Fluss starts no rebalance while server {down} is down; its finding ServerDown says how to bring \
             it back or replace it"
        )))
    }

    /// Fails if someone else's tag would defeat the drain, or empty a server unasked.
    pub fn require_fitting_tags(&self, draining: &[ServerId]) -> Result<(), StatusMessage> {
        for (server, tag) in self.tags {
            let fault = match (draining.contains(server), tag) {
                (true, Tag::Temporary) => "has a temporary tag, which keeps no new table off it",
                (false, _) if self.replicas.contains_key(server) => {
                    "is tagged as offline, so a rebalance would empty it too"
                }
                _ => continue,
            };
            let why = format!("server {server} {fault}; in Flink, run {}", tag.removal(*server));
            return Err(Reason::CannotMove.because(why));
        }
        Ok(())
    }

    /// Returns the goals of a plan that leaves out `draining`. It fails unless the other servers, and
    /// their racks, are enough for every table.
    pub fn goals_without(&self, draining: &[ServerId]) -> Result<Vec<Goal>, StatusMessage> {
        let is_usable = |it: &&ServerId| !draining.contains(it) && !self.tags.contains_key(it);
        let rest = BTreeSet::from_iter(self.up.iter().filter(is_usable));
        self.require_room(rest.len(), "server")?;
        // A cluster that has never had a rack for each replica is not held to that now.
        let racks = BTreeSet::from_iter(self.racks.values());
        if racks.len() < 2 || self.require_room(racks.len(), "rack").is_err() {
            return Ok(vec![Goal::Replicas]);
        }
        let racks = BTreeSet::from_iter(rest.iter().filter_map(|server| self.racks.get(server)));
        self.require_room(racks.len(), "rack")
            .map_err(|why| why.reason.because(format!("{why}, beside {}", text::list(&racks))))?;
        Ok(vec![Goal::Racks, Goal::Replicas])
    }

    fn require_room(&self, room: usize, noun: &str) -> Result<(), StatusMessage> {
        // A plan takes the length of a bucket's assignment for its size.
        let width = |status: &ReplicaStatus| {
            let lengths = status.buckets.iter().map(|bucket| bucket.replicas.len());
            lengths.chain(status.replication.factor.map(usize::from)).max().unwrap_or_default()
        };
        let wide = Vec::from_iter(self.snapshot.seen().filter(|(_, status)| width(status) > room));
        let Some(widest) = wide.iter().map(|(_, status)| width(status)).max() else {
            return Ok(());
        };
        Err(Reason::TooFewServers.because(format!(
            "{} would be left, and a bucket has up to {} in {}; add a {noun} first",
            text::count(room, noun),
            text::count(widest, "replica"),
            text::named("table", BTreeSet::from_iter(wide.iter().map(|(path, _)| path)))
        )))
    }

    /// Fails unless every bucket is whole, and no server holds a replica that has moved away. A move
    /// back to such a server would take up its old log.
    pub fn require_settled(&self) -> Result<(), StatusMessage> {
        self.safety.allows_moves()?;
        self.up.iter().try_for_each(|server| self.require_no_strays(*server))
    }

    pub fn require_no_strays(&self, server: ServerId) -> Result<(), StatusMessage> {
        match self.moves.strays.get(&server) {
            Some(0) => Ok(()),
            Some(_) => Err(Reason::ReplicasRemain.because(format!(
                "replicas that have moved away are still held by server {server}"
            ))),
            None => Err(Reason::NotProven
                .because(format!("server {server} has not said which replicas it holds"))),
        }
    }

    /// Fails if a table has its writers acknowledged by the leader alone, unless a person has
    /// approved. Each change of leader then loses the rows that no follower has yet.
    pub fn require_full_acks(&self, approval: Option<&str>) -> Result<(), StatusMessage> {
        let early = self.snapshot.seen().filter(|(_, status)| status.replication.has_early_acks);
        let early = BTreeMap::from_iter(early.map(|(path, it)| (AssignmentId::Table(it.id), path)));
        let digest = digest::of_finding("acknowledge early", early.keys());
        if early.is_empty() || approval == Some(&digest) {
            return Ok(());
        }
        Err(Reason::AwaitingApproval.because(format!(
            "client.writer.acks is 0 or 1 on {}, so a change of leader can lose acknowledged rows; set \
             it to all, or stop those writers and annotate the Engine with {}={digest}",
            text::named("table", early.values()),
            annotation::APPROVE
        )))
    }
}
