//! The simulated coordinator's rebalance. It moves one bucket at a time, and ends a move only when
//! the bucket's ISR is written.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{Bucket, Fluss, Mail, SERVERS, label};
use crate::{
    engine::fluss::client::wire::{
        code,
        messages::{BucketPlan, BucketProgress, ProgressResponse, TableProgress},
    },
    schema::BucketId,
};

const LEADER_GOAL: i32 = 1;
const NO_SUCH_SERVER: i32 = 58;
const NOT_THE_LATEST: i32 = 62;

pub struct Plan {
    id: String,
    moves: Vec<Move>,
    is_cancelled: bool,
    pub began: Instant,
}

#[derive(Clone)]
struct Move {
    bucket: BucketId,
    from: Vec<i32>,
    /// The first of these is to lead, if `leader` is not among them or they are all that it has.
    to: Vec<i32>,
    leader: i32,
    is_over: bool,
}

impl Move {
    fn new_leader(&self) -> i32 {
        let is_election_only = self.to.iter().all(|it| self.from.contains(it));
        if is_election_only || !self.to.contains(&self.leader) { self.to[0] } else { self.leader }
    }
}

impl Fluss {
    pub fn is_rebalancing(&self) -> bool {
        self.move_in_hand().is_some()
    }

    fn move_in_hand(&self) -> Option<Move> {
        self.plan.as_ref()?.moves.iter().find(|it| !it.is_over).cloned()
    }

    pub fn add_tags(&mut self, servers: &[i32]) -> Result<(), i32> {
        if !servers.iter().all(|id| self.live_servers().contains(id)) {
            return Err(NO_SUCH_SERVER);
        }
        self.tags.extend(servers);
        Ok(())
    }

    /// Plans and starts a rebalance. It empties the tagged servers as far as there is room. With the
    /// goal for leaders, it also gives each bucket to the next servers in turn.
    pub fn rebalance(&mut self, goals: &[i32]) -> Result<(), i32> {
        let live = self.live_servers();
        let led = self.buckets.iter().filter(|(_, it)| it.owed.is_none());
        let led =
            Vec::from_iter(led.filter_map(|(id, it)| Some((*id, it, it.record.as_ref()?.leader))));
        let has_dead = |it: &Bucket| it.replicas.iter().any(|id| !live.contains(id));
        if self.is_rebalancing() || led.iter().any(|(_, it, leader)| *leader >= 0 && has_dead(it)) {
            return Err(code::REBALANCE_FAILED);
        }
        let mut moves = Vec::new();
        for (bucket, Bucket { replicas: from, .. }, leader) in
            led.into_iter().filter(|it| it.2 >= 0)
        {
            let mut to = from.clone();
            if goals.contains(&LEADER_GOAL) && self.tags.is_empty() && live.len() == SERVERS.len() {
                to = from.iter().map(|id| (id + 1) % 3).collect();
            }
            for place in 0..to.len() {
                let spare = live.iter().find(|id| !self.tags.contains(id) && !to.contains(id));
                if let Some(spare) = spare.filter(|_| self.tags.contains(&to[place])) {
                    to[place] = *spare;
                }
            }
            if to != *from {
                moves.push(Move { bucket, from: from.clone(), to, leader, is_over: false });
            }
        }
        let id = format!("plan-{}", self.next_number());
        self.trace(format!("{id} begins, with {} moves", moves.len()));
        self.plan = Some(Plan { id, moves, is_cancelled: false, began: Instant::now() });
        self.begin_move();
        Ok(())
    }

    pub fn cancel_rebalance(&mut self, id: Option<&str>) -> Result<(), i32> {
        let is_running = self.is_rebalancing();
        let plan = self.plan.as_mut().filter(|it| id.is_none_or(|id| id == it.id));
        let plan = plan.ok_or(NOT_THE_LATEST)?;
        plan.is_cancelled |= is_running;
        plan.moves.retain(|it| it.is_over);
        Ok(())
    }

    /// A new coordinator knows only the plan, and begins it again.
    pub(super) fn restart_rebalance(&mut self) {
        if self.is_rebalancing() {
            self.plan.iter_mut().flat_map(|it| &mut it.moves).for_each(|it| it.is_over = false);
            self.begin_move();
        }
    }

    fn begin_move(&mut self) {
        let Some(next) = self.move_in_hand() else { return };
        let id = next.bucket;
        let Some(bucket) =
            self.buckets.get_mut(&id).filter(|it| it.owed.is_none() && it.record.is_some())
        else {
            return self.end_move(id);
        };
        let has_new_replicas =
            BTreeSet::from_iter(&bucket.replicas) == BTreeSet::from_iter(&next.to);
        if has_new_replicas && next.new_leader() != next.leader {
            self.elect_among(id, &next.to);
            return self.end_move(id);
        }
        let old = bucket.replicas.iter().filter(|it| !next.to.contains(it));
        bucket.replicas = next.to.iter().chain(old).copied().collect();
        self.announce_record(id);
    }

    /// Ends the bucket's move, if it has one and its new replicas are in sync.
    pub(super) fn complete_move(&mut self, id: BucketId) {
        let mut open = self.plan.iter().flat_map(|it| &it.moves).filter(|it| !it.is_over);
        let Some(planned) = open.find(|it| it.bucket == id).cloned() else { return };
        let changes_leader = planned.new_leader() != planned.leader;
        let Move { from, to, .. } = planned;
        let is_election_only = changes_leader && to.iter().all(|it| from.contains(it));
        let record = self.buckets[&id].record.clone().unwrap();
        if is_election_only || !to.iter().all(|it| record.isr.contains(it)) {
            return;
        } else if !to.contains(&record.leader) {
            self.elect_among(id, &to);
        }
        let bucket = self.buckets.get_mut(&id).unwrap();
        let old = std::mem::replace(&mut bucket.replicas, to.clone());
        bucket.record.as_mut().unwrap().isr.retain(|it| to.contains(it));
        self.announce_record(id);
        let epoch = self.buckets[&id].record.as_ref().unwrap().leader_epoch;
        for server in old.into_iter().filter(|it| !to.contains(it)) {
            if self.is_registered(server) {
                self.send(server, "StopReplica", || Mail::StopMovedReplica(server, id, epoch));
            }
            let server = self.server(server);
            if let Some(log) = server.disk.get_mut(&id) {
                log.is_stranded |= !server.replicas.contains_key(&id);
            }
        }
        self.end_move(id);
    }

    fn end_move(&mut self, id: BucketId) {
        self.trace(format!("the move of {} is over", label(id)));
        let moves = self.plan.iter_mut().flat_map(|it| &mut it.moves);
        moves.filter(|it| it.bucket == id).for_each(|it| it.is_over = true);
        self.begin_move();
    }

    fn elect_among(&mut self, id: BucketId, candidates: &[i32]) {
        let live = self.live_servers();
        let record = self.buckets.get_mut(&id).unwrap().record.as_mut().unwrap();
        if let Some(leader) =
            candidates.iter().find(|it| live.contains(it) && record.isr.contains(it))
        {
            record.leader = *leader;
            record.leader_epoch += 1;
            self.announce_record(id);
        }
    }

    /// Raises the bucket's epoch, and sends its record to its replicas.
    fn announce_record(&mut self, id: BucketId) {
        let version = self.next_number();
        let bucket = self.buckets.get_mut(&id).unwrap();
        let record = bucket.record.as_mut().unwrap();
        record.bucket_epoch += 1;
        record.version = version;
        let what = format!("{} is on {:?}, led by {}", label(id), bucket.replicas, record.leader);
        self.trace(what);
        self.coordinate(id..=id, &SERVERS);
    }

    pub(super) fn progress(&self) -> ProgressResponse {
        let Some(plan) = &self.plan else { return ProgressResponse::default() };
        let table = |it: &Move| {
            let plan = BucketPlan {
                partition_id: it.bucket.partition.map(|id| id.0),
                bucket: it.bucket.number,
                old_leader: Some(it.leader),
                new_leader: Some(it.new_leader()),
                old_replicas: it.from.clone(),
                new_replicas: it.to.clone(),
            };
            let buckets = vec![BucketProgress { plan, state: if it.is_over { 3 } else { 0 } }];
            TableProgress { table_id: it.bucket.table.0, buckets }
        };
        let state = if self.is_rebalancing() { 1 } else { 3 + i32::from(plan.is_cancelled) };
        let tables = plan.moves.iter().map(table).collect();
        ProgressResponse { id: Some(plan.id.clone()), state: Some(state), tables }
    }
}
