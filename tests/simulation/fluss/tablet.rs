//! The simulated tablet server: how it handles control calls, and what a restart does to it.

use tokio::time::Instant;

use super::{
    Bucket, Fluss, Happening, Lead, Log, Mail, Replica, Sender, Server, Tail, label, standby,
};
use crate::{
    engine::fluss::client::wire::{
        code,
        messages::{NotifyEntry, Stop},
    },
    schema::BucketId,
    simulation::destructive_checks::WINDOW,
};

/// A Fluss error code, and its message.
pub type Refusal = (i32, String);

const STORAGE_ERROR: i32 = 26;

impl Server {
    pub(super) fn note_seen(&mut self, bucket: BucketId) {
        self.disk.entry(bucket).and_modify(|log| log.seen_open_at = Some(Instant::now()));
    }
}

impl Fluss {
    /// Stops the server, which forgets all but its disk.
    pub fn stop_server(&mut self, id: i32) {
        let server = self.server(id);
        server.process.is_down = true;
        server.process.restarts += 1;
        server.is_expired = false;
        server.coordinator_epoch = 0;
        server.locked_until = None;
        server.last_mail = None;
        server.replicas.clear();
        for (bucket, log) in &mut self.servers[id as usize].disk {
            let assigned = self.buckets.get(bucket).map(|it| &it.replicas);
            log.is_stranded |= assigned.is_some_and(|replicas| !replicas.contains(&id));
        }
        self.mail.retain(|_, mail| match mail {
            Mail::NotifyLeaderAndIsr(to, _)
            | Mail::StopReplica(to, _)
            | Mail::StopMovedReplica(to, ..) => *to != id,
            // The real coordinator would take a request from before the restart, and could so lose
            // rows by itself.
            Mail::IsrRequest(_, record) | Mail::IsrReply(_, record, _) => record.leader != id,
            Mail::DropTimeout(_) => true,
        });
        self.count_servers();
    }

    /// Ends the server's ZooKeeper session. The server goes on running, but the coordinator takes
    /// it to be down.
    pub fn end_session(&mut self, id: i32) {
        self.server(id).is_expired = true;
        self.count_servers();
    }

    /// Starts the server, which removes the logs of tables whose name is not in use.
    pub fn start_server(&mut self, id: i32) {
        if !self.is_registered(id) {
            self.server(id).registered_at = Some(Instant::now());
        }
        let server = &mut self.servers[id as usize];
        server.is_expired = false;
        if std::mem::take(&mut server.process.is_down) {
            let is_lost =
                |id: &BucketId| self.lost.buckets.get(id).is_some_and(|it| it.owed.is_none());
            server.disk.retain(|id, log| self.tables.contains_key(&log.table) || is_lost(id));
            let epoch = |(id, bucket): (&BucketId, &Bucket)| {
                Some((*id, bucket.record.as_ref()?.leader_epoch))
            };
            server.epochs_at_start = self.buckets.iter().filter_map(epoch).collect();
        }
        self.count_servers();
    }

    /// A server adopts any higher epoch, and would then refuse its coordinator.
    pub(super) fn check_coordinator_epoch(&mut self, id: i32, epoch: i32) -> Result<(), Refusal> {
        assert!(epoch <= self.coordinator_epoch, "the operator has locked the coordinator out");
        let known = &mut self.server(id).coordinator_epoch;
        if epoch < *known {
            let text = format!("The latest known coordinator epoch is {known}.");
            return Err((code::STALE_COORDINATOR_EPOCH, text));
        }
        *known = epoch;
        Ok(())
    }

    pub(super) fn notify(
        &mut self,
        id: i32,
        entry: &NotifyEntry,
        sender: Sender,
    ) -> Result<(), Refusal> {
        let bucket = entry.bucket.clone().into();
        let server = &mut self.servers[id as usize];
        if !server.replicas.contains_key(&bucket) {
            let table = entry.path.table.clone();
            if !self.tables.contains_key(&table) {
                return Err((STORAGE_ERROR, format!("table {table} does not exist")));
            }
            server.disk.entry(bucket).or_insert(Log {
                rows: Vec::new(),
                table,
                tail: Tail::Sound,
                mark: None,
                is_stranded: false,
                seen_open_at: None,
                made_by_operator_at: (sender == Sender::Operator).then(Instant::now),
            });
        }
        if sender == Sender::Operator {
            server.note_seen(bucket);
        }
        let fresh = Replica {
            leader: -1,
            leader_epoch: -1,
            bucket_epoch: 0,
            lead: None,
            is_halted: false,
            resent_at: None,
        };
        let replica = server.replicas.entry(bucket).or_insert(fresh);
        check_leader_epoch(replica, entry.leader_epoch)?;
        if !entry.replicas.contains(&id) {
            return Err((code::UNKNOWN_BUCKET, "it is not among the replicas".into()));
        } else if entry.bucket_epoch < replica.bucket_epoch {
            let text = format!("it has the newer bucket epoch {}", replica.bucket_epoch);
            return Err((code::STALE_BUCKET_EPOCH, text));
        }

        let is_election = entry.leader_epoch > replica.leader_epoch;
        replica.is_halted &= !is_election;
        let is_news = is_election || entry.bucket_epoch > replica.bucket_epoch;
        let is_copy = sender == Sender::Operator
            && !is_news
            && replica.resent_at.is_some_and(|at| at.elapsed() <= WINDOW);
        if is_copy && replica.lead.as_ref().is_some_and(|lead| lead.proposed.is_some()) {
            self.happenings.push(Happening::Doubled);
            return Ok(());
        }
        replica.resent_at = (sender == Sender::Operator).then(Instant::now);
        replica.leader = entry.leader;
        replica.leader_epoch = entry.leader_epoch;
        replica.bucket_epoch = entry.bucket_epoch;
        let log = server.disk.get_mut(&bucket).unwrap();
        if entry.leader != id {
            replica.lead = None;
            log.rows.truncate(log.mark.take().unwrap_or(usize::MAX));
        } else if is_news || sender == Sender::Operator {
            log.mark.get_or_insert(log.rows.len());
            let kept = replica.lead.as_ref().filter(|_| !is_election);
            replica.lead = Some(Lead {
                isr: entry.isr.iter().copied().collect(),
                proposed: None,
                began_at: kept.map_or(log.rows.len(), |lead| lead.began_at),
                followers: entry.replicas.iter().map(|id| (*id, (0, Instant::now()))).collect(),
            });
        }
        if is_election {
            log.tail = match sender {
                _ if entry.leader == id => Tail::Sound,
                Sender::Operator => Tail::Trusted,
                Sender::Coordinator => Tail::Unchecked,
            };
        }
        if sender == Sender::Operator {
            self.note_resend(id, entry, is_election);
        }
        Ok(())
    }

    fn note_resend(&mut self, id: i32, entry: &NotifyEntry, is_election: bool) {
        let bucket: BucketId = entry.bucket.clone().into();
        self.server(id).load.notify_resends += 1;
        if self.is_1_0 && self.is_live(bucket) {
            assert_eq!(
                entry.standby,
                standby(&entry.replicas, entry.leader),
                "a standby is erased"
            );
            let count = self.buckets_of(bucket.table.0, bucket.partition.map(|it| it.0)).count();
            assert_eq!(entry.bucket_count, Some(count as i32), "a leader routes by a wrong count");
        }
        let (leader, epoch) = (entry.leader, entry.leader_epoch);
        self.trace(format!(
            "server {id} takes leader {leader}, epoch {epoch} for {}",
            label(bucket)
        ));
        let is_same = |late: &NotifyEntry| {
            bucket == late.bucket.clone().into() && late.bucket_epoch == entry.bucket_epoch
        };
        let is_on_its_way = |mail: &Mail| matches!(mail, Mail::NotifyLeaderAndIsr(to, entries) if *to == id && entries.iter().any(is_same));
        if self.mail.values().any(is_on_its_way) {
            let is_new = self.coordinator_started_at.is_some_and(|at| at.elapsed() <= 2 * WINDOW);
            self.happenings.push(if is_new {
                Happening::Crossed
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
            let running = self.servers.iter_mut().filter(|it| !it.process.is_down);
            let waiting =
                running.filter(|it| it.replicas.get(&bucket).is_some_and(|it| it.leader == id));
            for log in waiting.filter_map(|server| server.disk.get_mut(&bucket)) {
                if log.rows.len() > own.len() && log.rows.starts_with(&own) {
                    log.tail = Tail::Trusted;
                }
            }
        }
    }

    /// Handles a StopReplica. The server does not ask whether the table was dropped, and before
    /// 1.0 deletes only what it holds.
    pub(super) fn stop_replica(&mut self, id: i32, request: &Stop) -> Result<(), Refusal> {
        let bucket = request.bucket.clone().into();
        let sweeps = self.is_1_0 && request.delete;
        let server = self.server(id);
        if server.replicas.contains_key(&bucket) {
            server.note_seen(bucket);
        }
        match server.replicas.get_mut(&bucket) {
            Some(replica) => {
                check_leader_epoch(replica, request.leader_epoch)?;
                replica.is_halted = true;
            }
            None if sweeps && server.disk.contains_key(&bucket) => {}
            None => return Ok(()),
        }
        if request.delete {
            let had_rows = !server.disk[&bucket].rows.is_empty();
            let with_remote_files = request.delete_remote;
            self.happenings.push(Happening::Deleted {
                server: id,
                bucket,
                had_rows,
                with_remote_files,
            });
            self.delete_replica(id, bucket);
        } else {
            self.trace(format!("server {id} stops copying {}", label(bucket)));
        }
        Ok(())
    }

    pub(super) fn delete_replica(&mut self, id: i32, bucket: BucketId) {
        let server = &mut self.servers[id as usize];
        if server.replicas.remove(&bucket).is_some() || self.is_1_0 {
            server.disk.remove(&bucket);
        }
    }
}

fn check_leader_epoch(replica: &Replica, epoch: i32) -> Result<(), Refusal> {
    let text = || format!("the latest known leader epoch is {}", replica.leader_epoch);
    if epoch < replica.leader_epoch { Err((code::STALE_LEADER_EPOCH, text())) } else { Ok(()) }
}
