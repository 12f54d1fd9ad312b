//! Checks what is promised of moves: which replicas of a live table may be deleted, and what the
//! condition Drained means.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;

use super::{
    destructive_checks::WINDOW,
    faulty_link::LONGEST_DELAY,
    fluss::{HIDDEN, SERVERS, label},
    store::{condition, items, text},
    world::World,
};
use crate::schema::BucketId;

/// A request may arrive this long after the reads that it depends on.
const LATEST_ARRIVAL: Duration = LONGEST_DELAY.saturating_add(WINDOW).saturating_add(WINDOW);

/// How the buckets have been laid out.
#[derive(Default)]
pub struct Layout {
    /// When each bucket last had all of its assigned replicas in its ISR, with no rebalance running.
    whole_at: BTreeMap<BucketId, Instant>,
    drained: BTreeSet<i64>,
}

impl World {
    pub fn note_layout(&mut self) {
        if self.fluss.plan.is_none() || self.fluss.is_rebalancing() {
            return;
        }
        for (id, bucket) in &self.fluss.buckets {
            if bucket.record.as_ref().is_some_and(|it| it.isr.len() == bucket.replicas.len()) {
                self.audit.layout.whole_at.insert(*id, Instant::now());
            }
        }
    }

    pub fn check_deletion_after_move(
        &mut self,
        server: i32,
        id: BucketId,
        is_remote: bool,
        what: &str,
    ) {
        let is_assigned = self.fluss.buckets[&id].replicas.contains(&server);
        let is_plan_new =
            self.fluss.plan.as_ref().is_some_and(|it| it.began.elapsed() <= self.flight_time());
        let whole_at = self.audit.layout.whole_at.get(&id);
        if is_remote {
            self.break_promise(1, format!("the remote files of {what} go while it is alive"));
        } else if is_plan_new && (is_assigned || self.fluss.is_rebalancing()) {
            self.count_window(1);
        } else if is_assigned {
            self.break_promise(1, format!("{what} is deleted alive"));
        } else if self.fluss.is_rebalancing() {
            self.break_promise(1, format!("{what} is deleted during a rebalance"));
        } else if whole_at.is_none_or(|at| at.elapsed() > LATEST_ARRIVAL) {
            self.break_promise(
                1,
                format!("{what} is deleted while an assigned one is out of sync"),
            );
        } else {
            self.count("(a moved replica is deleted)");
        }
    }

    pub fn flight_time(&self) -> Duration {
        if self.fault_rate > 0.0 { LATEST_ARRIVAL } else { WINDOW }
    }

    /// A server that is newly said to be empty must have no replica of any live bucket.
    pub fn check_drained(&mut self, engine: &Value) {
        let empty = items(&engine["status"]["drains"]).filter(|it| it["isEmpty"] == true);
        let empty = BTreeSet::from_iter(empty.filter_map(|it| it["server"].as_i64()));
        let before = std::mem::replace(&mut self.audit.layout.drained, empty.clone());
        for server in empty.difference(&before).map(|id| *id as i32) {
            let held = &self.fluss.servers[server as usize].replicas;
            let mut live = self.fluss.buckets.iter().filter(|(_, it)| it.owed.is_none());
            match live.find(|(id, it)| it.replicas.contains(&server) || held.contains_key(id)) {
                Some((id, it))
                    if !it.replicas.contains(&server) && self.is_just_made(server, *id) =>
                {
                    self.count_window(9)
                }
                Some((id, _)) => {
                    let how =
                        format!("server {server} is said to be drained, but has {}", label(*id));
                    self.break_promise(9, how);
                }
                None => self.count("(a server is drained)"),
            }
        }
    }

    /// Whether an operator has only just had the server open a log that it did not have, which makes
    /// an empty one.
    fn is_just_made(&self, server: i32, id: BucketId) -> bool {
        let log = self.fluss.servers[server as usize].disk.get(&id);
        let made_at = log.filter(|log| log.rows.is_empty()).and_then(|log| log.made_by_operator_at);
        made_at.is_some_and(|at| at.elapsed() <= self.flight_time())
    }

    /// Says what is still open of the moves that were asked for, or what they have left behind
    /// without a finding.
    pub fn unfinished_move(&self) -> Option<String> {
        let engine = self.object("Engine", "engine");
        let status = &engine["status"];
        let is_open = |kind: &&str| {
            let condition = condition(&engine, kind);
            condition["status"] == "False" && condition["reason"] != "Cancelled"
        };
        if ["Drained", "Rebalanced"].iter().any(is_open) {
            return Some(format!("the Engine is left as {status}"));
        }
        let has = |kind: &str| items(&status["findings"]).any(|it| text(&it["kind"]) == kind);
        let wanted =
            BTreeSet::from_iter(items(&engine["spec"]["drainServers"]).filter_map(Value::as_i64));
        if self.fluss.tags.iter().any(|id| !wanted.contains(&(*id).into())) && !has("StaleTag") {
            return Some("a tag is left".into());
        }
        let is_stray = |server: i32, id: &BucketId| {
            self.fluss.is_live(*id)
                && !self.fluss.buckets[id].replicas.contains(&server)
                && self.fluss.buckets[id].path.table != HIDDEN
        };
        let stray = SERVERS.into_iter().find_map(|server| {
            let mut held = self.fluss.servers[server as usize].replicas.keys();
            Some((server, *held.find(|id| is_stray(server, id))?))
        });
        let (server, id) =
            stray.filter(|_| !has("ReplicasRemain") && !self.fluss.is_rebalancing())?;
        Some(format!("server {server} is left with {}", label(id)))
    }
}
