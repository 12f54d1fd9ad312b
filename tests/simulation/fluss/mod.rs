//! A Fluss cluster of three servers, with logs, as a state machine. It is of release 0.9 or 1.0.
//!
//! Fluss can lose rows by itself. Here it cannot: a replica that the coordinator has told of an
//! election finds where its log parts from the leader's, and gives up no acknowledged row. One that
//! the operator has told does what a real one does, and keeps a log that has diverged. So every lost
//! row is the operator's doing.

mod catalog;
mod coordinator;
mod lives;
mod rebalance;
mod replication;
mod tablet;
mod wire;
mod zookeeper;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use serde_json::{Value, json};
use tokio::time::Instant;

pub use self::{
    catalog::{HIDDEN, MARKER, Table},
    wire::{Node, reply_frame},
};
use crate::{
    engine::fluss::client::wire::messages::{NotifyEntry, Path},
    schema::{AssignmentId, BucketId},
};

pub const SERVERS: [i32; 3] = [0, 1, 2];

#[derive(Default)]
pub struct Fluss {
    /// Whether it is release 1.0.0, with a coordinator epoch, standbys, a queue of drops, and
    /// bucket counts that can change.
    pub is_1_0: bool,
    /// The moment at which ZooKeeper's clock showed `EPOCH`.
    clock_start: Option<Instant>,
    coordinator_epoch: i32,
    /// The drops that wait for their turn, and before them the one that has it.
    drops: VecDeque<Vec<BucketId>>,
    pub tables: BTreeMap<String, Table>,
    /// The buckets whose assignment is in ZooKeeper.
    pub buckets: BTreeMap<BucketId, Bucket>,
    pub servers: [Server; 3],
    pub coordinator: Process,
    /// How many of the next tables the coordinator will overlook.
    pub tables_to_overlook: usize,
    /// The partitioned tables that the coordinator has overlooked.
    overlooked: BTreeSet<i64>,
    /// Whether the coordinator answers every call about tables with its catch-all error.
    pub is_failing: bool,
    /// What has happened since the promises were last checked.
    pub happenings: Vec<Happening>,
    /// When the one database was created.
    database: Option<i64>,
    coordinator_started_at: Option<Instant>,
    /// The servers that the coordinator believes to be down.
    written_off: BTreeSet<i32>,
    mail: BTreeMap<(Instant, i64), Mail>,
    /// This counter supplies rows, versions and times.
    counter: i64,
    /// The last id that was issued. It goes back when ZooKeeper does.
    pub last_id: i64,
    /// No id above this one has ever been issued.
    highest_id: i64,
    pub lost: lives::Lost,
    /// The servers that are tagged as offline for good.
    pub tags: BTreeSet<i32>,
    pub plan: Option<rebalance::Plan>,
    /// The port of each node that is served on loopback, to an operator in another process.
    pub ports: BTreeMap<Node, u16>,
}

#[derive(Clone, Copy, Default)]
pub struct Process {
    pub is_down: bool,
    /// How often the process has restarted. A connection does not outlast a restart.
    pub restarts: u32,
}

#[derive(Default)]
pub struct Server {
    pub process: Process,
    /// The server runs, but its ZooKeeper session has ended.
    is_expired: bool,
    /// When the server registered with ZooKeeper again, if it has.
    registered_at: Option<Instant>,
    /// The highest coordinator epoch that the server has been sent since it started.
    coordinator_epoch: i32,
    pub delivery: Delivery,
    pub load: Load,
    /// The server acknowledges the operator's repairs, and does nothing.
    pub feigns: bool,
    pub replicas: BTreeMap<BucketId, Replica>,
    pub disk: BTreeMap<BucketId, Log>,
    /// Control calls wait until this time, when a recovery ends.
    pub locked_until: Option<Instant>,
    last_mail: Option<Instant>,
    /// The leader epochs that ZooKeeper had when the server last started.
    epochs_at_start: BTreeMap<BucketId, i32>,
}

/// What becomes of the coordinator's control calls to one server.
#[derive(Clone, Copy, Debug, Default)]
pub enum Delivery {
    #[default]
    Prompt,
    Lost,
    Late(Duration),
    Twice,
    /// The server takes that long to recover its logs, and holds the lock that control calls need.
    Recovery(Duration),
}

/// What the operator has asked of one server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub connections: usize,
    pub probes: usize,
    pub control_calls: usize,
    pub notify_resends: usize,
}

pub struct Bucket {
    pub path: Path,
    pub replicas: Vec<i32>,
    pub record: Option<Record>,
    /// The rows that a leader has acknowledged.
    pub acknowledged: Vec<i64>,
    /// Once the bucket is dropped, these are the servers whose reply the coordinator awaits.
    pub owed: Option<BTreeSet<i32>>,
    is_noticed: bool,
}

#[derive(Clone)]
pub struct Record {
    pub leader: i32,
    pub isr: BTreeSet<i32>,
    leader_epoch: i32,
    bucket_epoch: i32,
    version: i64,
}

pub struct Log {
    pub rows: Vec<i64>,
    table: String,
    tail: Tail,
    /// A leader's high watermark, where the log is cut when it next follows. A follower's high
    /// watermark is the end of its log.
    mark: Option<usize>,
    /// No call can reach this log: it was not open when a later table of its name was dropped or
    /// lost, or it was closed between the operator's last check and its own table's drop, or a restart
    /// closed it after its bucket had moved away.
    pub is_stranded: bool,
    /// When the operator last found the log open, or opened it.
    pub seen_open_at: Option<Instant>,
    pub made_by_operator_at: Option<Instant>,
}

/// How a follower's last rows relate to its leader's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tail {
    Sound,
    /// The follower's next fetch finds where the two logs diverge.
    Unchecked,
    /// The follower keeps its last rows, whatever they are.
    Trusted,
}

pub struct Replica {
    leader: i32,
    leader_epoch: i32,
    bucket_epoch: i32,
    pub lead: Option<Lead>,
    /// The replica copies nothing until it hears of a later election.
    pub is_halted: bool,
    /// When the replica took its last NotifyLeaderAndIsr, if an operator sent that.
    resent_at: Option<Instant>,
}

pub struct Lead {
    isr: BTreeSet<i32>,
    /// The ISR that the leader has asked the coordinator for.
    proposed: Option<BTreeSet<i32>>,
    began_at: usize,
    /// How far each follower has come, and when it last caught up.
    followers: BTreeMap<i32, (usize, Instant)>,
}

enum Mail {
    NotifyLeaderAndIsr(i32, Vec<NotifyEntry>),
    StopReplica(i32, Vec<BucketId>),
    /// The StopReplica that ends a move, with the bucket's leader epoch at that time.
    StopMovedReplica(i32, BucketId, i32),
    /// The coordinator stops waiting for this drop, and goes on with the next.
    DropTimeout(Vec<BucketId>),
    /// A leader's request, with the record that it wants.
    IsrRequest(BucketId, Record),
    /// The coordinator's answer to a proposal, which says whether the record was written.
    IsrReply(BucketId, Record, bool),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    Coordinator,
    Operator,
}

pub enum Happening {
    AnsweredAsLeader(i32, BucketId),
    /// The operator has deleted a replica.
    Deleted {
        server: i32,
        bucket: BucketId,
        had_rows: bool,
        with_remote_files: bool,
    },
    /// The id is another table's or partition's from now on.
    IdIssued(AssignmentId),
    /// The coordinator has elected the table's first leader.
    FirstLed(String),
    /// The operator's NotifyLeaderAndIsr came before the coordinator's, which was only late.
    Overtook(i32, BucketId),
    /// As in `Overtook`, the operator's request came first, but the coordinator had started after
    /// the operator last checked it.
    Crossed,
    /// A second copy of a re-send has reached a leader whose first change of the ISR was on its way.
    /// A real leader would forget that change.
    Doubled,
    /// The operator's NotifyLeaderAndIsr was of an election that had been superseded before the
    /// server started.
    Outdated(i32, BucketId),
    Overwrote(i32, BucketId),
    /// The operator has added a partition to a table that the coordinator never noticed.
    ElectionsStopped,
    Other(String),
}

impl Fluss {
    pub fn new() -> Self {
        Self { clock_start: Some(Instant::now()), ..Self::default() }
    }

    pub fn spec() -> Value {
        json!({"bootstrap": ["coordinator:9124"], "zookeeper": {"connect": "zookeeper:2181"}})
    }

    pub fn server(&mut self, id: i32) -> &mut Server {
        &mut self.servers[id as usize]
    }

    pub fn is_registered(&self, id: i32) -> bool {
        let server = &self.servers[id as usize];
        !server.process.is_down && !server.is_expired
    }

    pub fn is_live(&self, id: BucketId) -> bool {
        self.buckets.get(&id).is_some_and(|bucket| bucket.owed.is_none())
    }

    pub fn next_mail(&self) -> Option<Instant> {
        self.mail.keys().next().map(|(at, _)| *at)
    }

    pub fn deliver_mail(&mut self) {
        while let Some(mail) = self.mail.first_entry().filter(|it| it.key().0 <= Instant::now()) {
            match mail.remove() {
                Mail::NotifyLeaderAndIsr(server, entries) => {
                    self.server(server).coordinator_epoch = self.coordinator_epoch;
                    for entry in entries {
                        if self.is_live(entry.bucket.clone().into()) {
                            self.notify(server, &entry, Sender::Coordinator).ok();
                        }
                    }
                }
                Mail::StopReplica(server, buckets) => self.finish_deletion(server, &buckets),
                Mail::StopMovedReplica(server, bucket, epoch) => {
                    let replica = self.server(server).replicas.get(&bucket);
                    if replica.is_none_or(|replica| replica.leader_epoch <= epoch) {
                        self.finish_deletion(server, &[bucket]);
                    }
                }
                Mail::DropTimeout(buckets) => self.next_drop_after(&buckets),
                Mail::IsrRequest(bucket, record) => self.decide_isr_change(bucket, record),
                Mail::IsrReply(bucket, record, is_written) => {
                    self.apply_isr_reply(bucket, &record, is_written)
                }
            }
        }
    }

    fn post(&mut self, at: Instant, mail: Mail) {
        let number = self.next_number();
        self.mail.insert((at, number), mail);
    }

    fn next_number(&mut self) -> i64 {
        self.counter += 1;
        self.counter
    }

    fn trace(&mut self, what: String) {
        self.happenings.push(Happening::Other(what));
    }
}

/// Returns the bucket's name in the trace.
pub fn label(BucketId { table, partition, number }: BucketId) -> String {
    match partition {
        Some(partition) => format!("{table}/{partition}#{number}"),
        None => format!("{table}#{number}"),
    }
}

/// Returns the follower that the record of a bucket on Fluss 1.0 names as its standby.
fn standby(replicas: &[i32], leader: i32) -> Vec<i32> {
    Vec::from_iter(replicas.iter().copied().find(|id| *id != leader))
}
