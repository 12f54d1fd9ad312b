//! As much of Fluss's wire protocol as the proxy needs. It shares no code with the operator's.

use std::{
    fmt,
    io::{self, Read, Write},
    net::TcpStream,
    time::Duration,
};

use prost::Message;

/// A Fluss server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    /// The coordinator.
    Coordinator,
    /// A second coordinator, which a test may add from Fluss 1.0.
    Standby,
    /// The tablet server with that id.
    Tablet(usize),
}

/// Who made a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    /// The coordinator or a tablet server.
    Fluss,
    /// Tablekeeper.
    Operator,
    /// Any other client.
    Application,
}

/// What a request does. One API key serves several purposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// CreateTable.
    CreateTable,
    /// DropTable.
    DropTable,
    /// The other calls that change the catalog.
    OtherDdl,
    /// Metadata.
    Metadata,
    /// FetchLog by the follower with that id.
    Replicate(usize),
    /// NotifyLeaderAndIsr with a record.
    Notify,
    /// NotifyLeaderAndIsr that only makes a server open a log.
    Attach,
    /// StopReplica that can take effect.
    StopReplica,
    /// StopReplica that deletes nothing, and only makes a follower stop copying.
    Halt,
    /// UpdateMetadata.
    UpdateMetadata,
    /// A control call with an impossible epoch, which only draws a refusal.
    EpochProbe,
    /// A leader's request to change its ISR.
    AdjustIsr,
    /// Rebalance.
    Rebalance,
    /// AddServerTag, RemoveServerTag and CancelRebalance.
    OtherMove,
    /// A write or a lookup by key.
    Rows,
    /// Any other, by API key.
    Other(i16),
}

/// A request that reached a proxy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Who made it.
    pub from: Sender,
    /// Whom it was for.
    pub to: Node,
    /// What it does.
    pub call: Call,
    /// The table ids and bucket numbers in a control call.
    pub buckets: Vec<(i64, i32)>,
}

const API_VERSIONS: i16 = 1000;
const METADATA: i16 = 1012;
const NOTIFY: i16 = 1018;
const STOP_REPLICA: i16 = 1019;
const ADJUST_ISR: i16 = 1020;
const LIST_OFFSETS: i16 = 1021;
const COMMIT_LAKE_SNAPSHOT: i16 = 1030;

/// A request without its length.
pub struct Frame(pub Vec<u8>);

impl Call {
    pub(super) fn changes_something(self) -> bool {
        !matches!(self, Self::Metadata | Self::EpochProbe | Self::Other(_))
    }
}

impl Frame {
    fn key(&self) -> i16 {
        i16::from_be_bytes([self.0[0], self.0[1]])
    }

    fn body<M: Message + Default>(&self) -> M {
        M::decode(&self.0[8..]).expect("a request that decodes")
    }

    /// Its reply has the same.
    pub fn id(&self) -> Vec<u8> {
        self.0[4..8].into()
    }

    /// Whether it opens a connection of the operator's.
    pub fn is_operators_greeting(&self) -> bool {
        self.key() == API_VERSIONS && self.body::<Greeting>().software == "tablekeeper"
    }

    pub fn describe(&self, from: Sender, to: Node) -> Request {
        let call = match self.key() {
            1005 => Call::CreateTable,
            1006 => Call::DropTable,
            1001 | 1002 | 1036 | 1037 | 1044 => Call::OtherDdl,
            METADATA => Call::Metadata,
            key @ 1015 => usize::try_from(self.body::<Fetch>().follower)
                .map_or(Call::Other(key), Call::Replicate),
            NOTIFY => match self.body::<Notify>().notices.first() {
                Some(notice) if notice.replicas.is_empty() => Call::Attach,
                Some(notice) if notice.bucket_epoch < 0 => Call::EpochProbe,
                _ => Call::Notify,
            },
            STOP_REPLICA => match self.body::<StopReplica>().stops.first() {
                None => Call::EpochProbe,
                Some(stop) if stop.leader_epoch < -1 => Call::EpochProbe,
                Some(stop) if from == Sender::Operator && !stop.delete => Call::Halt,
                _ => Call::StopReplica,
            },
            1049 => Call::Rebalance,
            1047 | 1048 | 1051 => Call::OtherMove,
            1013 => Call::UpdateMetadata,
            1016 | 1017 => Call::Rows,
            ADJUST_ISR if from == Sender::Operator => Call::EpochProbe,
            ADJUST_ISR => Call::AdjustIsr,
            key => Call::Other(key),
        };
        let buckets =
            self.buckets().iter().map(|bucket| (bucket.table_id, bucket.number)).collect();
        Request { from, to, call, buckets }
    }

    fn buckets(&self) -> Vec<Bucket> {
        match self.key() {
            NOTIFY => self.body::<Notify>().notices.into_iter().map(|n| n.bucket).collect(),
            STOP_REPLICA => {
                self.body::<StopReplica>().stops.into_iter().map(|s| s.bucket).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The reply that fails the whole request.
    pub fn refusal(&self, code: i32) -> Vec<u8> {
        self.reply(1, &Failure { code, message: "injected fault".into() })
    }

    /// The reply to a control call that gives each of its buckets `code`. Zero is success.
    pub fn bucket_results(&self, code: i32) -> Vec<u8> {
        let message = (code != 0).then(|| "injected fault".into());
        let result = |bucket| BucketResult { bucket, code, message: message.clone() };
        self.reply(0, &BucketResults { results: self.buckets().into_iter().map(result).collect() })
    }

    fn reply(&self, kind: u8, body: &impl Message) -> Vec<u8> {
        [&[kind], &self.0[4..8], &body.encode_to_vec()[..]].concat()
    }
}

/// Whether a reply to [`Call::Rows`] fails it for any bucket.
pub fn refuses_rows(reply: &[u8]) -> bool {
    let has_error = |rows: RowResults| rows.buckets.iter().any(|bucket| bucket.code != 0);
    reply[0] != 0 || RowResults::decode(&reply[5..]).is_ok_and(has_error)
}

/// Appended to an ApiVersions reply, it lists a version of NotifyLeaderAndIsr that no release has.
pub fn newer_call() -> Vec<u8> {
    Versions { apis: vec![Api { key: NOTIFY.into(), min: 0, max: 1 }] }.encode_to_vec()
}

/// The ids of the tablet servers that the coordinator on `port` counts as alive, sorted.
pub fn listed_servers(port: u16) -> Option<Vec<usize>> {
    let cluster: Cluster = ask(port, METADATA, &())?;
    let mut ids: Vec<usize> = cluster.servers.iter().map(|server| server.id as usize).collect();
    ids.sort();
    Some(ids)
}

/// The ids of those tables of which the server holds any of the first `buckets`.
pub fn held(
    server: &mut TcpStream,
    coordinator_epoch: i32,
    tables: &[i64],
    buckets: i32,
) -> Option<Vec<i64>> {
    const IMPOSSIBLE: i32 = -2;
    let stop = |table_id, number| Stop {
        bucket: Bucket { table_id, partition_id: None, number },
        leader_epoch: IMPOSSIBLE,
        ..Stop::default()
    };
    let stops = tables.iter().flat_map(|id| (0..buckets).map(|number| stop(*id, number)));
    let request = StopReplica { coordinator_epoch, stops: stops.collect() };
    let results = call::<BucketResults>(server, STOP_REPLICA, &request)?.results.into_iter();
    Some(results.filter(|result| result.code != 0).map(|result| result.bucket.table_id).collect())
}

/// Where a replica's log ends on the tablet server on `port`.
pub fn log_end(port: u16, table_id: i64, bucket: i32) -> Option<i64> {
    const LATEST: i32 = 1;
    let request = ListOffsets { follower: 0, which: LATEST, table_id, buckets: vec![bucket] };
    ask::<Offsets>(port, LIST_OFFSETS, &request)?.buckets.first()?.offset
}

/// Whether the coordinator on `port` knows of the table. It says so when it refuses an ISR change.
pub fn has_noticed(port: u16, table_id: i64) -> bool {
    let table =
        IsrTable { table_id, buckets: vec![IsrBucket { number: -1, ..IsrBucket::default() }] };
    let reply = ask::<IsrResults>(port, ADJUST_ISR, &AdjustIsr { server: -1, tables: vec![table] });
    reply.is_some_and(|reply| !reply.tables[0].buckets[0].message.contains("Unknown table id"))
}

/// Tells the coordinator on `port` how far the lake has each bucket, as the tiering service does.
pub fn commit_to_lake(port: u16, table_id: i64, ends: &[i64]) -> Option<()> {
    let buckets = (0..).zip(ends).map(|(number, end)| LakeBucket { number, end: *end }).collect();
    ask(
        port,
        COMMIT_LAKE_SNAPSHOT,
        &LakeCommit { tables: vec![LakeTable { table_id, snapshot: 1, buckets }] },
    )
}

fn ask<Reply: Message + Default>(port: u16, key: i16, request: &impl Message) -> Option<Reply> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
    call(&mut stream, key, request)
}

/// `None` for any failure.
pub fn call<Reply: Message + Default>(
    stream: &mut TcpStream,
    key: i16,
    request: &impl Message,
) -> Option<Reply> {
    let frame = [&key.to_be_bytes()[..], &[0; 6], &request.encode_to_vec()].concat();
    write_frame(stream, &frame).ok()?;
    Reply::decode(read_frame(stream).ok()?.strip_prefix(&[0; 5])?).ok()
}

pub fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

pub fn write_frame(stream: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Coordinator => f.write_str("coordinator"),
            Self::Standby => f.write_str("standby"),
            Self::Tablet(id) => write!(f, "server-{id}"),
        }
    }
}

macro_rules! messages {
    ($($name:ident { $(#[$wire:meta] $field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Message)]
        struct $name { $(#[$wire] $field: $type),* }
    )*};
}
pub(super) use messages;

messages! {
    AdjustIsr {
        #[prost(int32, required, tag = "1")] server: i32,
        #[prost(message, repeated, tag = "2")] tables: Vec<IsrTable>,
    }
    IsrTable {
        #[prost(int64, required, tag = "1")] table_id: i64,
        #[prost(message, repeated, tag = "2")] buckets: Vec<IsrBucket>,
    }
    IsrBucket {
        #[prost(int32, required, tag = "2")] number: i32,
        #[prost(int32, required, tag = "3")] leader_epoch: i32,
        #[prost(int32, required, tag = "5")] coordinator_epoch: i32,
        #[prost(int32, required, tag = "6")] bucket_epoch: i32,
    }
    IsrResults { #[prost(message, repeated, tag = "1")] tables: Vec<IsrTableResult> }
    IsrTableResult { #[prost(message, repeated, tag = "2")] buckets: Vec<IsrResult> }
    IsrResult { #[prost(string, tag = "4")] message: String }
    LakeCommit { #[prost(message, repeated, tag = "1")] tables: Vec<LakeTable> }
    LakeTable {
        #[prost(int64, required, tag = "1")] table_id: i64,
        #[prost(int64, required, tag = "2")] snapshot: i64,
        #[prost(message, repeated, tag = "3")] buckets: Vec<LakeBucket>,
    }
    LakeBucket {
        #[prost(int32, required, tag = "2")] number: i32,
        #[prost(int64, required, tag = "4")] end: i64,
    }
    Greeting { #[prost(string, required, tag = "1")] software: String }
    Versions { #[prost(message, repeated, tag = "1")] apis: Vec<Api> }
    Api {
        #[prost(int32, required, tag = "1")] key: i32,
        #[prost(int32, required, tag = "2")] min: i32,
        #[prost(int32, required, tag = "3")] max: i32,
    }
    Cluster { #[prost(message, repeated, tag = "2")] servers: Vec<Listed> }
    Listed { #[prost(int32, required, tag = "1")] id: i32 }
    ListOffsets {
        #[prost(int32, required, tag = "1")] follower: i32,
        #[prost(int32, required, tag = "2")] which: i32,
        #[prost(int64, required, tag = "3")] table_id: i64,
        #[prost(int32, repeated, tag = "5")] buckets: Vec<i32>,
    }
    Offsets { #[prost(message, repeated, tag = "1")] buckets: Vec<Offset> }
    Offset { #[prost(int64, optional, tag = "4")] offset: Option<i64> }
    Fetch { #[prost(int32, required, tag = "1")] follower: i32 }
    Bucket {
        #[prost(int64, required, tag = "1")] table_id: i64,
        #[prost(int64, optional, tag = "2")] partition_id: Option<i64>,
        #[prost(int32, required, tag = "3")] number: i32,
    }
    Notify { #[prost(message, repeated, tag = "2")] notices: Vec<NotifyEntry> }
    NotifyEntry {
        #[prost(message, required, tag = "2")] bucket: Bucket,
        #[prost(int32, repeated, tag = "5")] replicas: Vec<i32>,
        #[prost(int32, required, tag = "7")] bucket_epoch: i32,
    }
    StopReplica {
        #[prost(int32, required, tag = "1")] coordinator_epoch: i32,
        #[prost(message, repeated, tag = "2")] stops: Vec<Stop>,
    }
    Stop {
        #[prost(message, required, tag = "1")] bucket: Bucket,
        #[prost(int32, required, tag = "2")] leader_epoch: i32,
        #[prost(bool, required, tag = "3")] delete: bool,
        #[prost(bool, required, tag = "4")] delete_remote: bool,
    }
    BucketResults { #[prost(message, repeated, tag = "1")] results: Vec<BucketResult> }
    BucketResult {
        #[prost(message, required, tag = "1")] bucket: Bucket,
        #[prost(int32, tag = "2")] code: i32,
        #[prost(string, optional, tag = "3")] message: Option<String>,
    }
    RowResults { #[prost(message, repeated, tag = "1")] buckets: Vec<RowResult> }
    RowResult { #[prost(int32, tag = "3")] code: i32 }
    Failure {
        #[prost(int32, required, tag = "1")] code: i32,
        #[prost(string, required, tag = "2")] message: String,
    }
}
