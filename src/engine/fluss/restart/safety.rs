//! Whether a server can be restarted without an error for any client.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    time::Duration,
};

use crate::{
    engine::{
        fluss::{
            client::{Bucket, Leadership, ReplicaStatus, settings::MIN_IN_SYNC},
            leaders::tracker,
        },
        policy::ALLOW_DOWNTIME,
    },
    schema::{ServerId, TablePath},
    status::{Reason, StatusMessage, text},
};

/// Everything that one scan found in the way of a restart.
#[derive(Clone, Debug, Default)]
pub struct RestartSafety {
    /// Why the scan may have missed something.
    pub unknown: Option<StatusMessage>,
    /// The tables and partitions whose deletion is still open.
    pub deletions: BTreeSet<String>,
    /// Assigned servers that do not answer, or have not taken up their replicas.
    pub absent: BTreeSet<ServerId>,
    /// Those of the absent servers that a person has declared gone for good.
    pub retired: BTreeSet<ServerId>,
    /// The servers that hold replicas which have moved away. A restart would hide those logs.
    pub with_strays: BTreeSet<ServerId>,
    pub is_rebalancing: bool,
    /// Why that could not be read.
    pub rebalance_unknown: Option<String>,
    /// The time within which NotifyLeaderAndIsr was re-sent, if that is recent. If the original was
    /// only late, then those that a restart causes will be late too.
    pub resent_within: Option<Duration>,
    /// Why the coordinator may not elect new leaders in place of a server that stops.
    pub elections: Option<StatusMessage>,
    /// The servers that refuse to lead, since their disks are over the write limit.
    pub full_disks: BTreeSet<ServerId>,
    /// Why that could not be asked of some server.
    pub disks_unknown: Option<String>,
    /// Whether a tablet server is of a later release than the coordinator, and so may refuse to lead.
    pub is_ahead_of_coordinator: bool,
    leaderless: BTreeSet<String>,
    /// The tables in which a bucket waits for the coordinator to elect a leader.
    unelected: BTreeSet<String>,
    unreplicated: Exposure,
    /// The servers that have the only replica of some bucket, even if its downtime is allowed.
    sole_holders: BTreeSet<ServerId>,
    /// The tables that have several replicas, and need all of them to take writes.
    without_spare: Exposure,
    /// Whether a server would not tell how many in-sync replicas a write needs.
    lacks_min_in_sync: bool,
    /// The servers that have a replica which is not proven to be dispensable.
    needed: BTreeSet<ServerId>,
    short: Vec<ShortIsr>,
}

#[derive(Clone, Debug)]
struct ShortIsr {
    table: String,
    lacks: BTreeSet<ServerId>,
    awaits_restart: bool,
}

impl ShortIsr {
    fn awaits(&self, server: ServerId) -> bool {
        self.awaits_restart && self.lacks == [server].into()
    }
}

/// Counts tables, and keeps only those that a message will name, since every table of a cluster may
/// be among them.
#[derive(Clone, Debug, Default)]
struct Sample {
    first: BTreeSet<TablePath>,
    count: usize,
}

impl Sample {
    fn add(&mut self, path: &TablePath) {
        self.count += 1;
        if self.count <= text::MAX_LISTED {
            self.first.insert(path.clone());
        } else if self.first.last().is_some_and(|last| path < last) {
            self.first.pop_last();
            self.first.insert(path.clone());
        }
    }

    fn named(&self) -> Option<String> {
        // `text::named` counts the tables that it does not list, so any name can stand in for them.
        let unnamed = iter::repeat_n(self.first.first()?, self.count - self.first.len());
        Some(text::named("table", self.first.iter().chain(unnamed)))
    }
}

/// The tables that would not serve during the restart of some server, in all and for each server.
#[derive(Clone, Debug, Default)]
struct Exposure {
    all: Sample,
    by_server: BTreeMap<ServerId, Sample>,
}

impl Exposure {
    fn add(&mut self, path: &TablePath, servers: &BTreeSet<ServerId>) {
        if !servers.is_empty() {
            self.all.add(path);
        }
        for server in servers {
            self.by_server.entry(*server).or_default().add(path);
        }
    }

    fn keep_only(&mut self, server: ServerId) {
        self.by_server.retain(|id, _| *id == server);
        self.all = self.by_server.get(&server).cloned().unwrap_or_default();
    }

    /// Returns the words that name the tables, and those that name the servers.
    fn named(&self) -> Option<(String, String)> {
        Some((self.all.named()?, text::named("server", self.by_server.keys())))
    }
}

impl RestartSafety {
    /// Names the deletions that are not proven yet, if there are any.
    pub fn open_deletions(&self) -> Option<String> {
        (!self.deletions.is_empty()).then(|| {
            let open = text::list(&self.deletions);
            format!("a deletion is open for {open}; if that lasts, a finding or a ledger says why")
        })
    }

    pub fn unknown(why: StatusMessage) -> Self {
        Self { unknown: Some(why), ..Self::default() }
    }

    /// Adds one table. `awaits_restart` is whether only a restart will refill its short ISRs.
    pub fn add(&mut self, path: &TablePath, status: &ReplicaStatus, awaits_restart: bool) {
        if self.unknown.is_none() {
            self.unknown = status.zookeeper_failure.as_ref().or(status.denial()).cloned();
        }
        for bucket in &status.buckets {
            if status.is_unnoticed || bucket.record.as_ref().is_none_or(|it| it.election.is_none())
            {
                self.unelected.insert(path.to_string());
            } else if tracker::leader(bucket).is_err() {
                self.leaderless.insert(path.to_string());
            }
            match (&bucket.record, tracker::leader(bucket)) {
                (None, _) => {}
                (Some(record), Ok(_)) => self.needed.extend(&*record.isr),
                (Some(_), Err(_)) => self.needed.extend(bucket.replicas.keys()),
            }
            self.absent.extend(bucket.servers_that(Leadership::Silent));
        }
        let lacks: BTreeSet<_> = status.buckets.iter().flat_map(Bucket::out_of_sync).collect();
        if !lacks.is_empty() {
            self.short.push(ShortIsr { table: path.to_string(), lacks, awaits_restart });
        }
    }

    /// Adds the servers without which the table does not serve, unless that `is_allowed`.
    pub fn add_exposure(&mut self, path: &TablePath, status: &ReplicaStatus, is_allowed: bool) {
        let (mut sole, mut needed) = (BTreeSet::new(), BTreeSet::new());
        for Bucket { replicas, .. } in &status.buckets {
            match replicas.len() {
                0 | 1 => sole.extend(replicas.keys()),
                count if Some(count) <= status.min_in_sync => needed.extend(replicas.keys()),
                _ => self.lacks_min_in_sync |= status.min_in_sync.is_none(),
            }
        }
        self.sole_holders.extend(&sole);
        if !is_allowed {
            self.unreplicated.add(path, &sole);
            self.without_spare.add(path, &needed);
        }
    }

    /// Returns the status and message of the condition SafeToRestart. A status of `None` is
    /// Unknown.
    pub fn condition(&self) -> (Option<bool>, StatusMessage) {
        let proven = "every bucket has a proven leader, a full ISR and a replica to spare, the \
                      coordinator has elected every leader that is due, and no deletion is in flight";
        match self.check() {
            Ok(()) => (Some(true), Reason::ProvenSafe.because(proven)),
            Err(why) if self.unknown.is_some() || why.reason == Reason::NotProven => (None, why),
            Err(why) => (Some(false), why),
        }
    }

    /// Checks whether `server` may be restarted. Its own full disk does not hold it up, and nor do the
    /// ISRs that only its restart will refill, or the tables that need only other servers.
    pub fn allows_server(&self, server: ServerId) -> Result<(), StatusMessage> {
        let mut rest = self.clone();
        rest.short.retain(|isr| !isr.awaits(server));
        rest.full_disks.remove(&server);
        rest.with_strays.retain(|id| *id == server);
        rest.unreplicated.keep_only(server);
        rest.without_spare.keep_only(server);
        rest.check()
    }

    /// Checks whether `server` may be restarted if that also erases its disk.
    pub fn allows_server_without_disk(&self, server: ServerId) -> Result<(), StatusMessage> {
        if self.sole_holders.contains(&server) {
            return Err(Reason::SingleReplica.because(format!(
                "server {server} has the only replica of a bucket, and no volume claim of its own, so an \
                 eviction would erase those rows; drain it first, or delete its pod yourself"
            )));
        }
        self.allows_server(server)
    }

    /// Whether the server has a fault that may hold up the others until it is restarted.
    pub fn needs_restart(&self, server: ServerId) -> bool {
        self.full_disks.contains(&server) || self.short.iter().any(|isr| isr.awaits(server))
    }

    /// Checks whether a rebalance may start. A move adds a replica before it removes one, so a
    /// table needs none to spare.
    pub fn allows_moves(&self) -> Result<(), StatusMessage> {
        let (unreplicated, without_spare) = Default::default();
        Self { unreplicated, without_spare, ..self.clone() }.check()
    }

    /// Checks whether a server that is down may lose its data. Each of its buckets must have a
    /// proven leader and an ISR without that server.
    pub fn allows_erasing(&self, server: ServerId) -> Result<(), StatusMessage> {
        Self {
            unknown: self.unknown.clone(),
            deletions: self.deletions.clone(),
            ..Self::default()
        }
        .check()?;
        if self.needed.contains(&server) {
            let why =
                format!("not every replica of server {server} is proven to be in sync elsewhere");
            return Err(Reason::NotProven.because(why));
        }
        Ok(())
    }

    /// Checks whether the coordinator may be restarted. A new coordinator sends every
    /// NotifyLeaderAndIsr again without comparing logs, so no replica may have missed one. It also
    /// begins a running rebalance again.
    pub fn allows_coordinator(&self) -> Result<(), StatusMessage> {
        Self {
            elections: None,
            full_disks: BTreeSet::new(),
            disks_unknown: None,
            is_ahead_of_coordinator: false,
            unelected: BTreeSet::new(),
            lacks_min_in_sync: false,
            with_strays: BTreeSet::new(),
            ..self.clone()
        }
        .allows_moves()
    }

    fn check(&self) -> Result<(), StatusMessage> {
        if let Some(unknown) = &self.unknown {
            return Err(unknown.clone());
        }
        let tables = |names: Vec<&String>, fault: &str| {
            (!names.is_empty()).then(|| format!("{fault} in {}", text::named("table", names)))
        };
        let lacking: BTreeSet<_> = self.short.iter().flat_map(|isr| &isr.lacks).collect();
        let short: BTreeSet<_> = self.short.iter().map(|isr| &isr.table).collect();
        let obstacles = [
            (Reason::Rebalancing, self.is_rebalancing.then(|| "a rebalance is running".into())),
            (Reason::ElectionsStopped, self.elections.as_ref().map(|why| why.message.clone())),
            (
                Reason::DiskFull,
                (!self.full_disks.is_empty()).then(|| {
                    format!("{} would take over no bucket with a primary key, since the disk is over the write limit", text::named("server", &self.full_disks))
                }),
            ),
            (
                Reason::CoordinatorOutdated,
                self.is_ahead_of_coordinator.then(|| {
                    "a tablet server of Fluss 1.0 may refuse to lead under a coordinator of 0.9; upgrade the coordinator first".into()
                }),
            ),
            (
                Reason::NotRecovered,
                (!self.absent.is_empty()).then(|| {
                    format!("it waits for {} to be up and to load every replica", text::named("server", &self.absent))
                }),
            ),
            (
                Reason::NotRecovered,
                (!self.retired.is_empty()).then(|| {
                    format!("Fluss keeps replicas assigned to the retired {}; the finding ServerDown says how to replace it, and what that would lose", text::named("server", &self.retired))
                }),
            ),
            (
                Reason::NoLeader,
                tables(self.leaderless.union(&self.unelected).collect(), "a bucket has no proven leader"),
            ),
            (
                Reason::IsrShort,
                tables(
                    short.into_iter().collect(),
                    &format!("the ISR lacks {}", text::named("server", lacking)),
                ),
            ),
            (
                Reason::DeletingReplicas,
                self.open_deletions(),
            ),
            (
                Reason::ReplicasRemain,
                (!self.with_strays.is_empty()).then(|| {
                    format!("replicas that have moved away are still held by {}", text::named("server", &self.with_strays))
                }),
            ),
            (
                Reason::LeaderResent,
                self.resent_within.map(|span| format!("a lost NotifyLeaderAndIsr was re-sent in the last {}", text::duration(span))),
            ),
            (
                Reason::SingleReplica,
                self.unreplicated.named().map(|(tables, servers)| format!(
                    "there is only one replica in {tables}, so a restart of {servers} makes some \
                     rows unavailable; {ALLOW_DOWNTIME}"
                )),
            ),
            (
                Reason::NoSpareReplica,
                self.without_spare.named().map(|(tables, servers)| format!(
                    "a write needs every replica in {tables}, so a restart of {servers} blocks \
                     writes; use more replicas, or lower {MIN_IN_SYNC} on the servers, or {ALLOW_DOWNTIME}"
                )),
            ),
            (
                Reason::NotProven,
                self.lacks_min_in_sync.then(|| {
                    "the servers do not tell how many in-sync replicas a write needs; grant the \
                     Engine's user DESCRIBE on the cluster".into()
                }),
            ),
            (Reason::NotProven, self.disks_unknown.clone()),
            (Reason::NotProven, self.rebalance_unknown.clone()),
        ];
        let (reasons, phrases): (Vec<Reason>, Vec<String>) =
            obstacles.into_iter().filter_map(|(reason, phrase)| Some((reason, phrase?))).unzip();
        reasons.first().map_or(Ok(()), |reason| Err(reason.because(phrases.join("; "))))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::engine::fluss::{
        client::Leadership::{DoesNotLead, Leads},
        fixtures::{bucket, lacking, replica_status, safety_of},
    };

    /// Returns the restart safety of healthy tables `t1`, `t2` and so on, which are added in the
    /// order of `numbers`. The downtime of `t0` is allowed.
    fn tables_of(replicas: i64, numbers: &[u8]) -> RestartSafety {
        let mut bucket = bucket(0, [Leads, DoesNotLead, DoesNotLead]);
        Arc::make_mut(&mut bucket.replicas).retain(|server, _| server.0 < replicas);
        let status = replica_status(vec![bucket]);
        let mut safety = RestartSafety::default();
        for number in numbers {
            let path = TablePath { database: "d".into(), table: format!("t{number}") };
            safety.add(&path, &status, false);
            safety.add_exposure(&path, &status, *number == 0);
        }
        safety
    }

    #[test]
    fn a_single_replica_holds_up_only_its_server_and_is_never_erased() {
        let refusal = tables_of(1, &[1]).allows_server(ServerId(0)).unwrap_err();
        let why = "there is only one replica in table d.t1, so a restart of server 0 makes some rows \
                   unavailable; to accept that, name each table in the Engine's spec.allowDowntime";
        assert_eq!(refusal, Reason::SingleReplica.because(why));
        assert_eq!(tables_of(1, &[1]).allows_server_without_disk(ServerId(1)), Ok(()));
        assert_eq!(tables_of(1, &[0]).allows_server(ServerId(0)), Ok(()));
        assert!(tables_of(1, &[0]).allows_server_without_disk(ServerId(0)).is_err());
        assert_eq!(tables_of(1, &[1]).allows_moves(), Ok(()));
        assert_eq!(tables_of(1, &[1]).allows_coordinator(), Ok(()));
        assert_eq!(tables_of(2, &[1]).allows_server(ServerId(0)), Ok(()));
    }

    #[test]
    fn the_first_such_tables_are_named_and_the_rest_counted() {
        let safety = tables_of(1, &[7, 6, 5, 4, 3, 2, 1, 8]);
        assert_eq!(
            safety.condition().1.message,
            "there is only one replica in tables d.t1, d.t2, d.t3, d.t4, d.t5 and 3 more, so a \
             restart of server 0 makes some rows unavailable; to accept that, name each table in \
             the Engine's spec.allowDowntime"
        );
        assert_eq!(safety.unreplicated.all.first.len(), text::MAX_LISTED);
    }

    #[test]
    fn nothing_is_restarted_during_a_rebalance() {
        let safety = RestartSafety { is_rebalancing: true, ..tables_of(3, &[1]) };
        for refusal in [safety.allows_coordinator(), safety.allows_server(ServerId(0))] {
            assert_eq!(refusal.unwrap_err().reason, Reason::Rebalancing);
        }
    }

    #[test]
    fn only_the_one_server_that_a_stuck_isr_lacks_may_go() {
        let allowed =
            |safety: RestartSafety| [1, 2].map(|id| safety.allows_server(ServerId(id)).is_ok());
        assert_eq!(allowed(lacking(&[], false)), [true, true]);
        assert_eq!(allowed(lacking(&[2], true)), [false, true]);
        assert_eq!(allowed(lacking(&[2], false)), [false, false]);
        assert_eq!(allowed(lacking(&[1, 2], true)), [false, false]);
        assert_eq!(lacking(&[2], true).condition().0, Some(false));
    }

    #[test]
    fn the_coordinator_may_go_for_a_table_that_it_never_noticed_but_not_after_a_missed_election() {
        let unnoticed = safety_of(|bucket| (bucket.election, bucket.record) = (None, None), false);
        assert_eq!(unnoticed.condition().1.reason, Reason::NoLeader);
        assert_eq!(unnoticed.allows_coordinator(), Ok(()));
        assert!(lacking(&[2], true).allows_coordinator().is_err());
        let idle = safety_of(|bucket| bucket.set_answer(ServerId(0), DoesNotLead), false);
        assert!(idle.allows_coordinator().is_err());
    }
}
