//! The simulated coordinator. It elects leaders, and sends each request only once.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeBounds,
    time::Duration,
};

use tokio::time::Instant;

use super::{Delivery, Fluss, Happening, Mail, Record, SERVERS, label};
use crate::{
    engine::fluss::client::wire::messages::NotifyEntry,
    schema::{AssignmentId, BucketId},
};

const LATENCY: Duration = Duration::from_millis(2);
const DROP_TIMEOUT: Duration = Duration::from_secs(200);

impl Fluss {
    pub fn stop_coordinator(&mut self) {
        self.coordinator.is_down = true;
        self.coordinator.restarts += 1;
        self.drops.clear();
        self.mail.retain(|_, mail| {
            !matches!(
                mail,
                Mail::NotifyLeaderAndIsr(..)
                    | Mail::StopReplica(..)
                    | Mail::StopMovedReplica(..)
                    | Mail::DropTimeout(_)
            )
        });
    }

    /// Starts the coordinator, which repeats every NotifyLeaderAndIsr, and every deletion whose
    /// assignment is left.
    pub fn start_coordinator(&mut self) {
        if std::mem::take(&mut self.coordinator.is_down) {
            self.coordinator_epoch += i32::from(self.is_1_0);
            self.coordinator_started_at = Some(Instant::now());
            self.buckets.values_mut().for_each(|bucket| bucket.is_noticed = true);
            self.overlooked.clear();
            self.written_off = SERVERS.into_iter().filter(|id| !self.is_registered(*id)).collect();
            self.coordinate(.., &SERVERS);
            let dead = Vec::from_iter(self.buckets.keys().copied().filter(|id| !self.is_live(*id)));
            self.send_stop_replica(&dead);
            self.restart_rebalance();
        }
    }

    /// Lets the coordinator react to servers that have registered or gone.
    pub fn count_servers(&mut self) {
        if !self.coordinator.is_down {
            let absent = SERVERS.into_iter().filter(|id| !self.is_registered(*id)).collect();
            let before = std::mem::replace(&mut self.written_off, absent);
            let back = Vec::from_iter(before.difference(&self.written_off).copied());
            self.coordinate(.., &back);
        }
    }

    /// Brings the LeaderAndIsr records in line with the live servers. Changed records go to every
    /// replica, and all go to `newcomers`.
    pub(super) fn coordinate(&mut self, chosen: impl RangeBounds<BucketId>, newcomers: &[i32]) {
        let live = self.live_servers();
        let version = self.next_number();
        let mut entries = BTreeMap::<i32, Vec<NotifyEntry>>::new();
        let mut news = Vec::new();
        for (id, bucket) in self.buckets.range_mut(chosen) {
            if !bucket.is_noticed || bucket.owed.is_some() {
                continue;
            }
            let changed = elect(&bucket.replicas, bucket.record.as_ref(), &live, version);
            if let Some(Record { leader, isr, leader_epoch, .. }) = &changed {
                news.push(format!(
                    "{} has leader {leader}, epoch {leader_epoch}, ISR {isr:?}",
                    label(*id)
                ));
                let table = self.tables.get_mut(&bucket.path.table).unwrap();
                if !std::mem::replace(&mut table.has_been_led, true) {
                    self.happenings.push(Happening::FirstLed(bucket.path.table.clone()));
                }
                bucket.record.clone_from(&changed);
            }
            let Some(record) = bucket.record.as_ref().filter(|it| it.leader >= 0) else { continue };
            let is_told =
                |id: &&i32| live.contains(id) && (changed.is_some() || newcomers.contains(id));
            for server in bucket.replicas.iter().filter(is_told) {
                entries.entry(*server).or_default().push(NotifyEntry {
                    path: bucket.path.clone(),
                    bucket: (*id).into(),
                    leader: record.leader,
                    leader_epoch: record.leader_epoch,
                    replicas: bucket.replicas.clone(),
                    isr: record.isr.iter().copied().collect(),
                    bucket_epoch: record.bucket_epoch,
                    ..NotifyEntry::default()
                });
            }
        }
        news.into_iter().for_each(|what| self.trace(what));
        for (server, entries) in entries {
            self.send(server, "NotifyLeaderAndIsr", || {
                Mail::NotifyLeaderAndIsr(server, entries.clone())
            });
        }
    }

    pub(super) fn begin_deletion(
        &mut self,
        is_dropped: impl Fn(&BucketId) -> bool,
    ) -> Vec<BucketId> {
        let dropped = self.buckets.keys().copied().filter(|id| is_dropped(id) && self.is_live(*id));
        let dropped = Vec::from_iter(dropped);
        if !self.is_1_0 {
            self.send_stop_replica(&dropped);
        } else if !dropped.is_empty() {
            for id in &dropped {
                let bucket = self.buckets.get_mut(id).unwrap();
                bucket.owed = Some(bucket.replicas.iter().copied().collect());
            }
            self.drops.push_back(dropped.clone());
            if self.drops.len() == 1 {
                self.admit_drop();
            }
        }
        dropped
    }

    fn admit_drop(&mut self) {
        let Some(mut dropped) = self.drops.front().cloned() else { return };
        self.post(Instant::now() + DROP_TIMEOUT, Mail::DropTimeout(dropped.clone()));
        dropped.retain(|id| self.buckets.get(id).is_some_and(|it| it.owed.is_some()));
        self.send_stop_replica(&dropped);
    }

    pub(super) fn next_drop_after(&mut self, ended: &[BucketId]) {
        if self.drops.pop_front_if(|first| first == ended).is_some() {
            self.mail.retain(|_, mail| !matches!(mail, Mail::DropTimeout(_)));
            self.admit_drop();
        }
    }

    fn send_stop_replica(&mut self, dropped: &[BucketId]) {
        let mut by_server = BTreeMap::<i32, Vec<BucketId>>::new();
        for id in dropped {
            let bucket = self.buckets.get_mut(id).unwrap();
            bucket.owed = Some(bucket.replicas.iter().copied().collect());
            for server in bucket.replicas.iter().filter(|_| bucket.is_noticed) {
                by_server.entry(*server).or_default().push(*id);
            }
        }
        for (server, buckets) in by_server {
            if self.is_registered(server) {
                self.send(server, "StopReplica", || Mail::StopReplica(server, buckets.clone()));
            }
        }
    }

    /// Deletes one server's replicas. An assignment is removed once every server has replied for
    /// all of it.
    pub(super) fn finish_deletion(&mut self, server: i32, buckets: &[BucketId]) {
        self.server(server).coordinator_epoch = self.coordinator_epoch;
        for id in buckets {
            self.delete_replica(server, *id);
            let owed = self.buckets.get_mut(id).and_then(|bucket| bucket.owed.as_mut());
            owed.map(|owed| owed.remove(&server));
        }
        let open = self.buckets.iter().filter(|(_, it)| it.owed != Some(BTreeSet::new()));
        let open: BTreeSet<AssignmentId> = open.map(|(id, _)| (*id).into()).collect();
        self.buckets.retain(|id, _| open.contains(&(*id).into()));
        let is_over = |first: &Vec<BucketId>| !first.iter().any(|id| self.buckets.contains_key(id));
        if let Some(first) = self.drops.front().cloned().filter(is_over) {
            self.next_drop_after(&first);
        }
    }

    /// Sends a control call. The calls to one server arrive in order.
    pub(super) fn send(&mut self, id: i32, call: &str, mail: impl Fn() -> Mail) {
        let delivery = self.server(id).delivery;
        let (copies, delay) = match delivery {
            Delivery::Prompt => (1, LATENCY),
            Delivery::Lost => (0, Duration::ZERO),
            Delivery::Twice => (2, LATENCY),
            Delivery::Late(time) | Delivery::Recovery(time) => (1, time),
        };
        if !matches!(delivery, Delivery::Prompt) {
            self.trace(format!("the coordinator's {call} to server {id} is {delivery:?}"));
        }
        let server = self.server(id);
        let at = *server
            .last_mail
            .insert(server.last_mail.into_iter().fold(Instant::now() + delay, Ord::max));
        if let Delivery::Recovery(_) = delivery {
            server.locked_until = Some(at);
        }
        (0..copies).for_each(|_| self.post(at, mail()));
    }

    /// Decides on a leader's request to change its ISR. The request must start from the current
    /// LeaderAndIsr record.
    pub(super) fn decide_isr_change(&mut self, id: BucketId, wanted: Record) {
        let is_written = self.write_isr(id, &wanted);
        let at = self.isr_arrival(wanted.leader);
        self.post(at, Mail::IsrReply(id, wanted, is_written));
    }

    pub(super) fn write_isr(&mut self, id: BucketId, wanted: &Record) -> bool {
        let version = self.next_number();
        let may_write = !self.coordinator.is_down
            && self.is_live(id)
            && wanted.isr.iter().all(|server| self.is_registered(*server));
        let epochs = |it: &Record| (it.leader, it.leader_epoch, it.bucket_epoch);
        let record = self.buckets.get_mut(&id).and_then(|bucket| bucket.record.as_mut());
        let record = record.filter(|record| may_write && epochs(record) == epochs(wanted));
        let is_written = record.is_some();
        if let Some(record) = record {
            *record = Record { bucket_epoch: wanted.bucket_epoch + 1, version, ..wanted.clone() };
            self.trace(format!("{} has ISR {:?}", label(id), wanted.isr));
            self.complete_move(id);
        }
        is_written
    }

    /// Returns when a message about an ISR will arrive, to or from that leader.
    pub(super) fn isr_arrival(&mut self, leader: i32) -> Instant {
        match self.server(leader).delivery {
            Delivery::Late(time) => Instant::now() + time,
            _ => Instant::now() + LATENCY,
        }
    }
}

/// Returns the new LeaderAndIsr record, if one is needed. Only a member of the ISR is elected, and
/// its last member stays in it.
fn elect(replicas: &[i32], old: Option<&Record>, live: &[i32], version: i64) -> Option<Record> {
    let is_fit = |id: &i32| live.contains(id) && old.is_none_or(|old| old.isr.contains(id));
    let first = replicas.iter().copied().find(is_fit);
    let isr = replicas.iter().copied().filter(is_fit).collect();
    let Some(old) = old else {
        return Some(Record { leader: first?, isr, leader_epoch: 0, bucket_epoch: 0, version });
    };
    let leader = Some(old.leader).filter(is_fit).or(first).unwrap_or(-1);
    let isr = if first.is_some() { isr } else { old.isr.clone() };
    (leader != old.leader || isr != old.isr).then(|| Record {
        leader,
        isr,
        leader_epoch: old.leader_epoch + i32::from(leader != old.leader),
        bucket_epoch: old.bucket_epoch + 1,
        version,
    })
}
