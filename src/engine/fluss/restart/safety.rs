//! Whether a server can be restarted without an error for any client.

use std::{collections::BTreeSet, iter};

use crate::{
    engine::fluss::{
        client::{Bucket, Leadership, ReplicaStatus},
        leaders::tracker,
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
    /// Whether NotifyLeaderAndIsr was re-sent within `repairAfter`. If the original was only late,
    /// then those that a restart causes will be late too.
    pub has_resent: bool,
    leaderless: BTreeSet<String>,
    never_led: BTreeSet<String>,
    unreplicated: Sample,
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

impl RestartSafety {
    pub fn unknown(why: StatusMessage) -> Self {
        Self { unknown: Some(why), ..Self::default() }
    }

    /// Adds one table. `awaits_restart` is whether only a restart will refill its short ISRs.
    pub fn add(&mut self, path: &TablePath, status: &ReplicaStatus, awaits_restart: bool) {
        if self.unknown.is_none() {
            self.unknown = status.zookeeper_failure.clone();
        }
        for bucket in &status.buckets {
            if bucket.record.is_none() {
                self.never_led.insert(path.to_string());
            } else if tracker::leader(bucket).is_err() {
                self.leaderless.insert(path.to_string());
            }
            match (&bucket.record, tracker::leader(bucket)) {
                (None, _) => {}
                (Some(record), Ok(_)) => self.needed.extend(&record.isr),
                (Some(_), Err(_)) => self.needed.extend(bucket.replicas.keys()),
            }
            self.absent.extend(bucket.servers_that(Leadership::Silent));
        }
        if status.buckets.iter().any(|bucket| bucket.replicas.len() < 2) {
            self.unreplicated.add(path);
        }
        let lacks: BTreeSet<_> = status.buckets.iter().flat_map(Bucket::out_of_sync).collect();
        if !lacks.is_empty() {
            self.short.push(ShortIsr { table: path.to_string(), lacks, awaits_restart });
        }
    }

    /// Returns the status and message of the condition SafeToRestart. A status of `None` is
    /// Unknown.
    pub fn condition(&self) -> (Option<bool>, StatusMessage) {
        let proven =
            "every bucket has a proven leader and a full ISR, and no deletion is in flight";
        match self.check() {
            Ok(()) => (Some(true), Reason::ProvenSafe.because(proven)),
            Err(why) => (self.unknown.is_none().then_some(false), why),
        }
    }

    /// Checks whether `server` may be restarted. The ISRs that only its own restart will refill do
    /// not hold it up.
    pub fn allows_server(&self, server: ServerId) -> Result<(), StatusMessage> {
        let mut rest = self.clone();
        rest.short.retain(|isr| !isr.awaits_restart || isr.lacks != [server].into());
        rest.check()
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
    /// NotifyLeaderAndIsr again without comparing logs, so no replica may have missed one.
    pub fn allows_coordinator(&self) -> Result<(), StatusMessage> {
        Self { never_led: BTreeSet::new(), unreplicated: Sample::default(), ..self.clone() }.check()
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
            (
                Reason::NotRecovered,
                (!self.absent.is_empty()).then(|| {
                    format!("no proof of recovery from {}", text::named("server", &self.absent))
                }),
            ),
            (
                Reason::NoLeader,
                tables(self.leaderless.union(&self.never_led).collect(), "no proven leader"),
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
                (!self.deletions.is_empty())
                    .then(|| format!("a deletion is open for {}", text::list(&self.deletions))),
            ),
            (
                Reason::LeaderResent,
                self.has_resent.then(|| "NotifyLeaderAndIsr was re-sent within repairAfter".into()),
            ),
            (
                Reason::SingleReplica,
                self.unreplicated.named().map(|them| format!("only one replica in {them}")),
            ),
        ];
        let (reasons, phrases): (Vec<Reason>, Vec<String>) =
            obstacles.into_iter().filter_map(|(reason, phrase)| Some((reason, phrase?))).unzip();
        reasons.first().map_or(Ok(()), |reason| Err(reason.because(phrases.join("; "))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fluss::{
        client::Leadership::{DoesNotLead, Leads},
        fixtures::{bucket, lacking, replica_status, safety_of},
    };

    /// Returns the restart safety of healthy tables `t1`, `t2` and so on, which are added in the
    /// order of `numbers`.
    fn tables_of(replicas: i64, numbers: &[u8]) -> RestartSafety {
        let mut bucket = bucket(0, [Leads, DoesNotLead, DoesNotLead]);
        bucket.replicas.retain(|server, _| server.0 < replicas);
        let status = replica_status(vec![bucket]);
        let mut safety = RestartSafety::default();
        for number in numbers {
            let path = TablePath { database: "d".into(), table: format!("t{number}") };
            safety.add(&path, &status, false);
        }
        safety
    }

    #[test]
    fn a_single_replica_holds_up_every_server_but_not_the_coordinator() {
        let refusal = tables_of(1, &[1]).allows_server(ServerId(0)).unwrap_err();
        assert_eq!(refusal, Reason::SingleReplica.because("only one replica in table d.t1"));
        assert_eq!(tables_of(1, &[1]).allows_coordinator(), Ok(()));
        assert_eq!(tables_of(2, &[1]).allows_server(ServerId(0)), Ok(()));
    }

    #[test]
    fn the_first_such_tables_are_named_and_the_rest_counted() {
        let safety = tables_of(1, &[7, 6, 5, 4, 3, 2, 1, 8]);
        assert_eq!(
            safety.condition().1.message,
            "only one replica in tables d.t1, d.t2, d.t3, d.t4, d.t5 and 3 more"
        );
        assert_eq!(safety.unreplicated.first.len(), text::MAX_LISTED);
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
        let idle = safety_of(|bucket| _ = bucket.replicas.insert(ServerId(0), DoesNotLead), false);
        assert!(idle.allows_coordinator().is_err());
    }
}
