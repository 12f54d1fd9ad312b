//! A tablet server: what it makes of control calls, and what a restart does to it.

use tokio::time::Instant;

use super::{Bucket, Fluss, Happening, Lead, Log, Mail, Replica, Sender, Server, Tail, label};
use crate::{
    driver::{
        code,
        messages::{Notice, Stop},
    },
    model::BucketId,
    simulation::customs::WINDOW,
};

/// A code, and its text.
pub type Refusal = (i32, String);

const STORAGE_ERROR: i32 = 26;

impl Server {
    pub(super) fn note_seen(&mut self, bucket: BucketId) {
        let seen = |log: &mut Log| {
            (log.seen_open_at, log.seen_length) = (Some(Instant::now()), log.rows.len())
        };
        self.disk.entry(bucket).and_modify(seen);
    }
}

impl Fluss {
    /// It forgets all but its disk.
    pub fn stop_server(&mut self, id: i32) {
        let server = self.server(id);
        server.process.is_down = true;
        server.process.restarts += 1;
        (server.is_expired, server.locked_until, server.last_mail) = (false, None, None);
        server.replicas.clear();
        self.mail.retain(|_, mail| match mail {
            Mail::Notices(to, _) | Mail::Stops(to, _) => *to != id,
            Mail::Ruling(_, record, _) => record.leader != id,
            Mail::Proposal(..) => true,
        });
        self.count_servers();
    }

    /// It goes on running, and the coordinator writes it off.
    pub fn end_session(&mut self, id: i32) {
        self.server(id).is_expired = true;
        self.count_servers();
    }

    /// At its start it removes the logs of tables whose name is not in use.
    pub fn start_server(&mut self, id: i32) {
        let server = &mut self.servers[id as usize];
        server.is_expired = false;
        if std::mem::take(&mut server.process.is_down) {
            server.disk.retain(|_, log| self.tables.contains_key(&log.table));
            let epoch = |(id, bucket): (&BucketId, &Bucket)| {
                Some((*id, bucket.record.as_ref()?.leader_epoch))
            };
            server.epochs_at_start = self.buckets.iter().filter_map(epoch).collect();
        }
        self.count_servers();
    }

    pub(super) fn notify(
        &mut self,
        id: i32,
        notice: &Notice,
        sender: Sender,
    ) -> Result<(), Refusal> {
        let bucket = notice.bucket.clone().into();
        let is_excused = self.has_grown_unseen(id, bucket);
        let server = &mut self.servers[id as usize];
        if !server.replicas.contains_key(&bucket) {
            let table = notice.path.table.clone();
            if !self.tables.contains_key(&table) {
                return Err((STORAGE_ERROR, format!("table {table} does not exist")));
            }
            server.disk.entry(bucket).or_insert(Log {
                rows: Vec::new(),
                table,
                tail: Tail::Sound,
                is_stranded: false,
                seen_open_at: None,
                seen_length: 0,
            });
        }
        if sender == Sender::Operator {
            server.note_seen(bucket);
        }
        let fresh = Replica { leader: -1, leader_epoch: -1, bucket_epoch: 0, lead: None };
        let replica = server.replicas.entry(bucket).or_insert(fresh);
        check_leader_epoch(replica, notice.leader_epoch)?;
        if !notice.replicas.contains(&id) {
            return Err((code::UNKNOWN_BUCKET, "it is not among the replicas".into()));
        } else if notice.bucket_epoch < replica.bucket_epoch {
            let text = format!("it has the newer bucket epoch {}", replica.bucket_epoch);
            return Err((code::STALE_BUCKET_EPOCH, text));
        }

        let is_election = notice.leader_epoch > replica.leader_epoch;
        let has_restarted = replica.leader_epoch < 0;
        let is_news = is_election || notice.bucket_epoch > replica.bucket_epoch;
        (replica.leader, replica.leader_epoch, replica.bucket_epoch) =
            (notice.leader, notice.leader_epoch, notice.bucket_epoch);
        let log = server.disk.get_mut(&bucket).unwrap();
        if notice.leader != id {
            replica.lead = None;
        } else if is_news || sender == Sender::Operator {
            let kept = replica.lead.as_ref().filter(|_| !is_election);
            replica.lead = Some(Lead {
                isr: notice.isr.iter().copied().collect(),
                proposed: None,
                began_at: kept.map_or(log.rows.len(), |lead| lead.began_at),
                followers: notice.replicas.iter().map(|id| (*id, (0, Instant::now()))).collect(),
            });
        }
        if is_election {
            let is_late =
                sender == Sender::Operator && !has_restarted && log.tail != Tail::Unchecked;
            log.tail = match (notice.leader == id, is_late) {
                (true, _) => Tail::Sound,
                (false, true) if is_excused => {
                    self.happenings.push(Happening::Window);
                    Tail::Excused
                }
                (false, true) => Tail::Trusted,
                (false, false) => Tail::Unchecked,
            };
        }
        if sender == Sender::Operator {
            self.note_resend(id, notice, is_election);
        }
        Ok(())
    }

    /// A window of promise 6: since it was just read, it has copied from a leader that is cut off.
    fn has_grown_unseen(&self, id: i32, bucket: BucketId) -> bool {
        let Server { replicas, disk, .. } = &self.servers[id as usize];
        let source = replicas.get(&bucket).and_then(|it| self.servers.get(it.leader as usize));
        let is_just_read = |log: &Log| log.seen_open_at.is_some_and(|at| at.elapsed() <= WINDOW);
        source.is_some_and(|it| it.is_expired)
            && disk
                .get(&bucket)
                .is_some_and(|log| log.rows.len() > log.seen_length && is_just_read(log))
    }

    fn note_resend(&mut self, id: i32, notice: &Notice, is_election: bool) {
        let bucket: BucketId = notice.bucket.clone().into();
        self.server(id).load.notices += 1;
        let (leader, epoch) = (notice.leader, notice.leader_epoch);
        self.tell(format!(
            "server {id} takes leader {leader}, epoch {epoch} for {}",
            label(bucket)
        ));
        let is_same = |late: &Notice| {
            bucket == late.bucket.clone().into() && late.bucket_epoch == notice.bucket_epoch
        };
        let is_on_its_way = |mail: &Mail| matches!(mail, Mail::Notices(to, notices) if *to == id && notices.iter().any(is_same));
        if self.mail.values().any(is_on_its_way) {
            let is_new = self.coordinator_started_at.is_some_and(|at| at.elapsed() <= 2 * WINDOW);
            self.happenings.push(if is_new {
                Happening::Window
            } else {
                Happening::Overtook(id, bucket)
            });
        }
        if self.server(id).epochs_at_start.get(&bucket).is_some_and(|known| epoch < *known) {
            self.happenings.push(Happening::Outdated(id, bucket));
        }
        // Followers that were told in time have been waiting, and check nothing now.
        if is_election && leader == id {
            let own = self.server(id).disk[&bucket].rows.clone();
            let registered =
                self.servers.iter_mut().filter(|it| !it.is_expired && !it.process.is_down);
            for log in registered.filter_map(|server| server.disk.get_mut(&bucket)) {
                let is_ahead = log.rows.len() > own.len() && log.rows.starts_with(&own);
                if is_ahead && log.tail != Tail::Excused {
                    log.tail = Tail::Trusted;
                }
            }
        }
    }

    /// It does not ask whether the table was dropped, and deletes only what it holds.
    pub(super) fn stop_replica(&mut self, id: i32, stop: &Stop) -> Result<(), Refusal> {
        let bucket = stop.bucket.clone().into();
        if let Some(replica) = self.server(id).replicas.get(&bucket) {
            check_leader_epoch(replica, stop.leader_epoch)?;
            self.happenings.push(Happening::Stopped(id, bucket));
            if stop.delete {
                self.delete_replica(id, bucket);
            }
        }
        Ok(())
    }

    pub(super) fn delete_replica(&mut self, id: i32, bucket: BucketId) {
        let server = self.server(id);
        if server.replicas.remove(&bucket).is_some() {
            server.disk.remove(&bucket);
        }
    }
}

fn check_leader_epoch(replica: &Replica, epoch: i32) -> Result<(), Refusal> {
    let text = || format!("the latest known leader epoch is {}", replica.leader_epoch);
    if epoch < replica.leader_epoch { Err((code::STALE_LEADER_EPOCH, text())) } else { Ok(()) }
}
