//! Simulates the replication of rows: clients write to whoever leads, followers copy, and leaders
//! keep their ISRs.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use super::{Fluss, Happening, Log, Mail, Record, SERVERS, Server, Tail};
use crate::schema::BucketId;

const MAX_LAG: Duration = Duration::from_secs(30);

impl Fluss {
    /// Does one round of replication. Under load, some followers skip it, so that logs differ in
    /// length.
    pub fn replicate(&mut self, mut load: Option<&mut Rng>) {
        let leaders = SERVERS.into_iter().flat_map(|id| {
            let replicas = self.servers[id as usize].replicas.iter();
            replicas.filter(|(_, it)| it.lead.is_some()).map(move |(bucket, _)| (id, *bucket))
        });
        for (leader, bucket) in Vec::from_iter(leaders) {
            let followers = || SERVERS.into_iter().filter(move |id| *id != leader);
            followers().for_each(|follower| self.fetch(follower, leader, bucket, false));
            for _ in 0..load.as_mut().map_or(0, |rng| rng.u8(..3)) {
                let row = self.next_number();
                self.server(leader).disk.get_mut(&bucket).unwrap().rows.push(row);
            }
            for follower in followers() {
                if load.as_mut().is_none_or(|rng| rng.u8(..3) > 0) {
                    self.fetch(follower, leader, bucket, true);
                }
            }
            self.acknowledge(leader, bucket);
        }
    }

    /// Writes to every bucket that the server leads. Nobody has copied the rows yet.
    pub fn take_rows(&mut self, id: i32, count: usize) {
        let rows = Vec::from_iter((0..count).map(|_| self.next_number()));
        let Server { replicas, disk, .. } = self.server(id);
        for (bucket, _) in replicas.iter().filter(|(_, it)| it.lead.is_some()) {
            disk.get_mut(bucket).unwrap().rows.extend(&rows);
        }
    }

    /// Makes one fetch. The follower finds where the logs diverge, if it checks that, and then
    /// copies rows if `copies` is set.
    fn fetch(&mut self, id: i32, leader_id: i32, bucket: BucketId, copies: bool) {
        let [follower, leader] =
            self.servers.get_disjoint_mut([id as usize, leader_id as usize]).unwrap();
        if follower.replicas.get(&bucket).is_none_or(|it| it.leader != leader_id || it.is_halted) {
            return;
        }
        if !leader.replicas[&bucket].lead.as_ref().unwrap().followers.contains_key(&id) {
            return;
        }
        let log = follower.disk.get_mut(&bucket).unwrap();
        let source = &leader.disk[&bucket].rows;
        let known = self.buckets.get(&bucket).or(self.lost.buckets.get(&bucket));
        let acknowledged = known.map_or(&[][..], |it| &it.acknowledged);
        if log.tail != Tail::Trusted
            && log.rows.starts_with(acknowledged)
            && !source.starts_with(acknowledged)
        {
            return;
        } else if source.starts_with(&log.rows) {
            log.tail = Tail::Sound;
        } else if log.tail != Tail::Trusted {
            log.rows.truncate(log.rows.iter().zip(source).take_while(|(a, b)| a == b).count());
        }
        if !copies {
            return;
        }
        log.rows.truncate(source.len());
        log.rows.extend(&source[log.rows.len()..]);
        let lead = leader.replicas.get_mut(&bucket).unwrap().lead.as_mut().unwrap();
        lead.followers.insert(id, (source.len(), Instant::now()));
    }

    /// Acknowledges what the ISR has, and asks for another ISR if one is due.
    fn acknowledge(&mut self, id: i32, bucket: BucketId) {
        let server = &mut self.servers[id as usize];
        let replica = server.replicas.get_mut(&bucket).unwrap();
        let Log { rows, mark: log_mark, .. } = server.disk.get_mut(&bucket).unwrap();
        let lead = replica.lead.as_mut().unwrap();
        lead.followers.insert(id, (rows.len(), Instant::now()));
        let members = lead.isr.iter().chain(lead.proposed.iter().flatten());
        let mark = members.map(|member| lead.followers[member].0).min().unwrap();
        *log_mark = Some(mark).max(*log_mark);
        let known = self.buckets.get_mut(&bucket).or(self.lost.buckets.get_mut(&bucket));
        if let Some(known) = known.filter(|it| it.owed.is_none()) {
            if rows[..mark].starts_with(&known.acknowledged) {
                known.acknowledged.extend(&rows[known.acknowledged.len()..mark]);
            } else if !known.acknowledged.starts_with(&rows[..mark]) {
                self.happenings.push(Happening::Overwrote(id, bucket));
            }
        }

        let in_sync = lead.followers.iter().filter(|(follower, (end, at))| {
            match lead.isr.contains(follower) {
                true => at.elapsed() < MAX_LAG,
                false => *end == rows.len() && at.elapsed().is_zero(),
            }
        });
        let isr: BTreeSet<i32> = in_sync.map(|(follower, _)| *follower).collect();
        if isr != lead.isr && lead.proposed.is_none() {
            lead.proposed = Some(isr.clone());
            let (leader_epoch, bucket_epoch) = (replica.leader_epoch, replica.bucket_epoch);
            let at = self.isr_arrival(id);
            let wanted = Record { leader: id, isr, leader_epoch, bucket_epoch, version: 0 };
            self.post(at, Mail::IsrRequest(bucket, wanted));
        }
    }

    /// Gives a leader the answer to its ISR change. A leader that has had a NotifyLeaderAndIsr
    /// since it asked ignores the answer.
    pub(super) fn apply_isr_reply(&mut self, bucket: BucketId, asked: &Record, is_written: bool) {
        let replica = self.server(asked.leader).replicas.get_mut(&bucket);
        if let Some(replica) = replica.filter(|replica| replica.bucket_epoch == asked.bucket_epoch)
            && let Some(lead) = &mut replica.lead
            && lead.proposed.take_if(|isr| *isr == asked.isr).is_some()
            && is_written
        {
            lead.isr.clone_from(&asked.isr);
            replica.bucket_epoch += 1;
        }
    }
}
