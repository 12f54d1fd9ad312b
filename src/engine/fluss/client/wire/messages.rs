//! The Fluss protocol messages that Tablekeeper uses, with only the fields that it uses.

use std::time::Duration;

use prost::Message;

use crate::schema::{BucketId, PartitionId, ServerId, TableId, TablePath};

/// One kind of call, with its API key, its deadline and the type of its reply.
pub trait Request: Message {
    const API_KEY: i16;
    const NAME: &str;
    const DEADLINE: Duration;
    /// The version of the call, which is the first unless a later one is needed.
    const VERSION: i16;
    type Reply: Message + Default;
}

macro_rules! calls {
    ($($key:literal $name:literal $(version $version:literal)? within $seconds:literal: $request:ty => $reply:ty;)*) => {$(
        impl Request for $request {
            const API_KEY: i16 = $key;
            const NAME: &str = $name;
            const DEADLINE: Duration = Duration::from_secs($seconds);
            const VERSION: i16 = 0 $(+ $version)?;
            type Reply = $reply;
        }
    )*};
}

// Deadlines are in seconds. Calls to the coordinator get longer, because it answers Metadata only
// after the events that it has queued.
calls! {
    1000 "ApiVersions" within 5: ApiVersionsRequest => ApiVersionsResponse;
    1038 "Authenticate" within 5: AuthenticateRequest => Empty;
    1001 "CreateDatabase" within 20: CreateDatabaseRequest => Empty;
    1035 "GetDatabaseInfo" within 20: DatabaseInfoRequest => DatabaseInfoResponse;
    1003 "ListDatabases" within 20: ListDatabasesRequest => Names;
    1005 "CreateTable" within 20: CreateTableRequest => Empty;
    1006 "DropTable" within 20: DropTableRequest => Empty;
    1007 "GetTableInfo" within 20: TableInfoRequest => TableInfoResponse;
    1008 "ListTables" within 20: ListTablesRequest => Names;
    1009 "ListPartitionInfos" within 20: ListPartitionsRequest => ListPartitionsResponse;
    1012 "Metadata" within 20: MetadataRequest => MetadataResponse;
    1036 "CreatePartition" within 20: CreatePartitionRequest => Empty;
    1037 "DropPartition" within 20: DropPartitionRequest => Empty;
    1044 "AlterTable" within 20: AlterTableRequest => Empty;
    1044 "AlterTable" version 1 within 20: SetBucketsRequest => Empty;
    1032 "GetLakeSnapshot" within 20: LakeSnapshotRequest => LakeSnapshotResponse;
    1020 "AdjustIsr" within 20: AdjustIsrRequest => AdjustIsrResponse;
    1047 "AddServerTag" within 20: AddTagRequest => Empty;
    1048 "RemoveServerTag" within 20: RemoveTagRequest => Empty;
    1049 "Rebalance" within 20: RebalanceRequest => Empty;
    1050 "ListRebalanceProgress" within 20: ProgressRequest => ProgressResponse;
    1051 "CancelRebalance" within 20: CancelRebalanceRequest => Empty;
    1045 "DescribeClusterConfigs" within 5: SettingsRequest => SettingsResponse;
    1014 "ProduceLog" within 5: EmptyWriteRequest => Empty;
    1015 "FetchLog" within 5: FetchLogRequest => FetchLogResponse;
    1018 "NotifyLeaderAndIsr" within 5: NotifyRequest => ControlResponse;
    1019 "StopReplica" within 5: StopReplicaRequest => ControlResponse;
    1021 "ListOffsets" within 5: ListOffsetsRequest => ListOffsetsResponse;
}

#[derive(Clone, Message)]
pub struct Empty {}

#[derive(Clone, Message)]
pub struct ErrorResponse {
    #[prost(int32, required, tag = "1")]
    pub code: i32,
    #[prost(string, optional, tag = "2")]
    pub message: Option<String>,
}

#[derive(Clone, Message)]
pub struct ApiVersionsRequest {
    #[prost(string, required, tag = "1")]
    pub software: String,
    #[prost(string, required, tag = "2")]
    pub version: String,
}

#[derive(Clone, Message)]
pub struct ApiVersionsResponse {
    #[prost(message, repeated, tag = "1")]
    pub apis: Vec<ApiRange>,
    #[prost(int32, optional, tag = "2")]
    pub server_type: Option<i32>,
}

#[derive(Clone, Message)]
pub struct ApiRange {
    #[prost(int32, required, tag = "1")]
    pub key: i32,
    #[prost(int32, required, tag = "2")]
    pub min: i32,
    #[prost(int32, required, tag = "3")]
    pub max: i32,
}

#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct AuthenticateRequest {
    #[prost(string, required, tag = "1")]
    pub protocol: String,
    #[prost(bytes, required, tag = "2")]
    pub token: Vec<u8>,
}

#[derive(Clone, Message)]
pub struct Path {
    #[prost(string, required, tag = "1")]
    pub database: String,
    #[prost(string, required, tag = "2")]
    pub table: String,
    #[prost(string, optional, tag = "3")]
    pub partition: Option<String>,
}

#[derive(Clone, Message)]
pub struct BucketRef {
    #[prost(int64, required, tag = "1")]
    pub table_id: i64,
    #[prost(int64, optional, tag = "2")]
    pub partition_id: Option<i64>,
    #[prost(int32, required, tag = "3")]
    pub bucket: i32,
}

#[derive(Clone, Message)]
pub struct KeyValue {
    #[prost(string, required, tag = "1")]
    pub key: String,
    #[prost(string, required, tag = "2")]
    pub value: String,
}

#[derive(Clone, Message)]
pub struct PartitionSpec {
    #[prost(message, repeated, tag = "1")]
    pub values: Vec<KeyValue>,
}

#[derive(Clone, Message)]
pub struct Names {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
}

#[derive(Clone, Message)]
pub struct CreateDatabaseRequest {
    #[prost(string, required, tag = "1")]
    pub database: String,
    #[prost(bool, required, tag = "2")]
    pub ignore_if_exists: bool,
}

#[derive(Clone, Message)]
pub struct ListDatabasesRequest {}

#[derive(Clone, Message)]
pub struct DatabaseInfoRequest {
    #[prost(string, required, tag = "1")]
    pub database: String,
}

#[derive(Clone, Message)]
pub struct DatabaseInfoResponse {
    #[prost(int64, required, tag = "4")]
    pub created_time: i64,
}

#[derive(Clone, Message)]
pub struct ListTablesRequest {
    #[prost(string, required, tag = "1")]
    pub database: String,
}

#[derive(Clone, Message)]
pub struct CreateTableRequest {
    #[prost(message, required, tag = "1")]
    pub path: Path,
    #[prost(bytes, required, tag = "2")]
    pub json: Vec<u8>,
    #[prost(bool, required, tag = "3")]
    pub ignore_if_exists: bool,
}

#[derive(Clone, Message)]
pub struct DropTableRequest {
    #[prost(message, required, tag = "1")]
    pub path: Path,
    #[prost(bool, required, tag = "2")]
    pub ignore_if_missing: bool,
}

#[derive(Clone, Message)]
pub struct AlterTableRequest {
    #[prost(message, required, tag = "1")]
    pub path: Path,
    #[prost(bool, required, tag = "2")]
    pub ignore_if_missing: bool,
    #[prost(message, repeated, tag = "3")]
    pub properties: Vec<PropertyChange>,
    #[prost(message, repeated, tag = "4")]
    pub columns: Vec<NewColumn>,
}

/// An AlterTable that changes the bucket count. Version 0 would report success and ignore it.
#[derive(Clone, Message)]
pub struct SetBucketsRequest {
    #[prost(message, required, tag = "1")]
    pub path: Path,
    #[prost(bool, required, tag = "2")]
    pub ignore_if_missing: bool,
    #[prost(message, required, tag = "8")]
    pub buckets: NewBucketCount,
}

#[derive(Clone, Message)]
pub struct NewBucketCount {
    #[prost(uint32, required, tag = "1")]
    pub count: u32,
}

#[derive(Clone, Message)]
pub struct NewColumn {
    #[prost(string, required, tag = "1")]
    pub name: String,
    #[prost(bytes, required, tag = "2")]
    pub type_json: Vec<u8>,
    #[prost(string, optional, tag = "3")]
    pub comment: Option<String>,
    /// Zero puts the column last.
    #[prost(int32, required, tag = "4")]
    pub position: i32,
    #[prost(string, optional, tag = "5")]
    pub aggregate: Option<String>,
    #[prost(message, repeated, tag = "6")]
    pub aggregate_parameters: Vec<KeyValue>,
}

#[derive(Clone, Message)]
pub struct PropertyChange {
    #[prost(string, required, tag = "1")]
    pub key: String,
    #[prost(string, optional, tag = "2")]
    pub value: Option<String>,
    #[prost(bool, required, tag = "3")]
    pub is_reset: bool,
}

#[derive(Clone, Message)]
pub struct TableInfoRequest {
    #[prost(message, required, tag = "1")]
    pub path: Path,
}

#[derive(Clone, Message)]
pub struct TableInfoResponse {
    #[prost(int64, required, tag = "1")]
    pub table_id: i64,
    #[prost(int32, required, tag = "2")]
    pub schema_id: i32,
    #[prost(bytes, required, tag = "3")]
    pub json: Vec<u8>,
    #[prost(int64, required, tag = "4")]
    pub created_time: i64,
}

#[derive(Clone, Message)]
pub struct ListPartitionsRequest {
    #[prost(message, required, tag = "1")]
    pub path: Path,
}

#[derive(Clone, Message)]
pub struct ListPartitionsResponse {
    #[prost(message, repeated, tag = "1")]
    pub partitions: Vec<PartitionInfo>,
}

#[derive(Clone, Message)]
pub struct PartitionInfo {
    #[prost(int64, required, tag = "1")]
    pub id: i64,
    #[prost(message, required, tag = "2")]
    pub spec: PartitionSpec,
}

#[derive(Clone, Message)]
pub struct CreatePartitionRequest {
    #[prost(message, required, tag = "1")]
    pub path: Path,
    #[prost(message, required, tag = "2")]
    pub spec: PartitionSpec,
    #[prost(bool, required, tag = "3")]
    pub ignore_if_exists: bool,
}

#[derive(Clone, Message)]
pub struct DropPartitionRequest {
    #[prost(message, required, tag = "1")]
    pub path: Path,
    #[prost(message, required, tag = "2")]
    pub spec: PartitionSpec,
    #[prost(bool, required, tag = "3")]
    pub ignore_if_missing: bool,
}

#[derive(Clone, Message)]
pub struct MetadataRequest {
    #[prost(message, repeated, tag = "1")]
    pub tables: Vec<Path>,
    #[prost(message, repeated, tag = "2")]
    pub partitions: Vec<Path>,
}

#[derive(Clone, Message)]
pub struct MetadataResponse {
    #[prost(message, optional, tag = "1")]
    pub coordinator: Option<ServerNode>,
    #[prost(message, repeated, tag = "2")]
    pub servers: Vec<ServerNode>,
    #[prost(message, repeated, tag = "3")]
    pub tables: Vec<TableMetadata>,
    #[prost(message, repeated, tag = "4")]
    pub partitions: Vec<PartitionMetadata>,
}

#[derive(Clone, Message)]
pub struct ServerNode {
    #[prost(int32, required, tag = "1")]
    pub id: i32,
    #[prost(string, required, tag = "2")]
    pub host: String,
    #[prost(int32, required, tag = "3")]
    pub port: i32,
    #[prost(string, optional, tag = "5")]
    pub rack: Option<String>,
}

#[derive(Clone, Message)]
pub struct TableMetadata {
    #[prost(message, required, tag = "1")]
    pub path: Path,
    #[prost(int64, required, tag = "2")]
    pub table_id: i64,
    #[prost(int32, required, tag = "3")]
    pub schema_id: i32,
    #[prost(bytes = "bytes", required, tag = "4")]
    pub json: bytes::Bytes,
    #[prost(message, repeated, tag = "5")]
    pub buckets: Vec<BucketMetadata>,
    #[prost(int64, required, tag = "6")]
    pub created_time: i64,
    #[prost(int64, required, tag = "7")]
    pub modified_time: i64,
    /// How often the bucket count has been changed.
    #[prost(int64, optional, tag = "9")]
    pub bucket_count_epoch: Option<i64>,
}

#[derive(Clone, Message)]
pub struct PartitionMetadata {
    #[prost(int64, required, tag = "1")]
    pub table_id: i64,
    #[prost(string, required, tag = "2")]
    pub name: String,
    #[prost(int64, required, tag = "3")]
    pub partition_id: i64,
    #[prost(message, repeated, tag = "4")]
    pub buckets: Vec<BucketMetadata>,
}

#[derive(Clone, Message)]
pub struct BucketMetadata {
    #[prost(int32, required, tag = "1")]
    pub bucket: i32,
    #[prost(int32, optional, tag = "2")]
    pub leader: Option<i32>,
    #[prost(int32, repeated, tag = "3")]
    pub replicas: Vec<i32>,
    #[prost(int32, optional, tag = "4")]
    pub leader_epoch: Option<i32>,
}

/// A ProduceLog that names no bucket, and so writes nothing.
#[derive(Clone, Message)]
pub struct EmptyWriteRequest {
    #[prost(int32, required, tag = "1")]
    pub acks: i32,
    #[prost(int64, required, tag = "2")]
    pub table_id: i64,
    #[prost(int32, required, tag = "3")]
    pub timeout_ms: i32,
}

#[derive(Clone, Message)]
pub struct FetchLogRequest {
    #[prost(int32, required, tag = "1")]
    pub follower: i32,
    #[prost(int32, required, tag = "2")]
    pub max_bytes: i32,
    #[prost(message, repeated, tag = "3")]
    pub tables: Vec<FetchTable>,
}

#[derive(Clone, Message)]
pub struct FetchTable {
    #[prost(int64, required, tag = "1")]
    pub table_id: i64,
    #[prost(bool, required, tag = "2")]
    pub projection: bool,
    #[prost(message, repeated, tag = "4")]
    pub buckets: Vec<FetchBucket>,
}

#[derive(Clone, Message)]
pub struct FetchBucket {
    #[prost(int64, optional, tag = "1")]
    pub partition_id: Option<i64>,
    #[prost(int32, required, tag = "2")]
    pub bucket: i32,
    #[prost(int64, required, tag = "3")]
    pub offset: i64,
    #[prost(int32, required, tag = "4")]
    pub max_bytes: i32,
    #[prost(int32, optional, tag = "5")]
    pub bucket_count: Option<i32>,
}

#[derive(Clone, Message)]
pub struct FetchLogResponse {
    #[prost(message, repeated, tag = "1")]
    pub tables: Vec<FetchedTable>,
}

#[derive(Clone, Message)]
pub struct FetchedTable {
    #[prost(int64, required, tag = "1")]
    pub table_id: i64,
    #[prost(message, repeated, tag = "2")]
    pub buckets: Vec<FetchedBucket>,
}

#[derive(Clone, Message)]
pub struct FetchedBucket {
    #[prost(int64, optional, tag = "1")]
    pub partition_id: Option<i64>,
    #[prost(int32, required, tag = "2")]
    pub bucket: i32,
    #[prost(int32, optional, tag = "3")]
    pub code: Option<i32>,
    #[prost(string, optional, tag = "4")]
    pub message: Option<String>,
}

#[derive(Clone, Message)]
pub struct ListOffsetsRequest {
    #[prost(int32, required, tag = "1")]
    pub follower: i32,
    #[prost(int32, required, tag = "2")]
    pub offset_type: i32,
    #[prost(int64, required, tag = "3")]
    pub table_id: i64,
    #[prost(int64, optional, tag = "4")]
    pub partition_id: Option<i64>,
    #[prost(int32, repeated, tag = "5")]
    pub buckets: Vec<i32>,
    #[prost(int64, optional, tag = "6")]
    pub timestamp: Option<i64>,
    #[prost(int32, optional, tag = "7")]
    pub bucket_count: Option<i32>,
}

#[derive(Clone, Message)]
pub struct ListOffsetsResponse {
    #[prost(message, repeated, tag = "1")]
    pub buckets: Vec<BucketOffset>,
}

#[derive(Clone, Message)]
pub struct BucketOffset {
    #[prost(int32, required, tag = "1")]
    pub bucket: i32,
    #[prost(int32, optional, tag = "2")]
    pub code: Option<i32>,
    #[prost(string, optional, tag = "3")]
    pub message: Option<String>,
    #[prost(int64, optional, tag = "4")]
    pub offset: Option<i64>,
}

#[derive(Clone, Message)]
pub struct NotifyRequest {
    #[prost(int32, required, tag = "1")]
    pub coordinator_epoch: i32,
    #[prost(message, repeated, tag = "2")]
    pub notices: Vec<NotifyEntry>,
}

/// One bucket's entry in a NotifyLeaderAndIsr request.
#[derive(Clone, Message)]
pub struct NotifyEntry {
    #[prost(message, required, tag = "1")]
    pub path: Path,
    #[prost(message, required, tag = "2")]
    pub bucket: BucketRef,
    #[prost(int32, required, tag = "3")]
    pub leader: i32,
    #[prost(int32, required, tag = "4")]
    pub leader_epoch: i32,
    #[prost(int32, repeated, tag = "5")]
    pub replicas: Vec<i32>,
    #[prost(int32, repeated, tag = "6")]
    pub isr: Vec<i32>,
    #[prost(int32, required, tag = "7")]
    pub bucket_epoch: i32,
    /// Fluss 0.9 ignores this field and those below. From 1.0, a leader that is not given its
    /// standby erases it from ZooKeeper, and a server that is not given the count does not lead.
    #[prost(int32, repeated, tag = "8")]
    pub standby: Vec<i32>,
    #[prost(int32, optional, tag = "9")]
    pub bucket_count: Option<i32>,
    #[prost(int64, optional, tag = "10")]
    pub bucket_count_epoch: Option<i64>,
}

#[derive(Clone, Message)]
pub struct StopReplicaRequest {
    #[prost(int32, required, tag = "1")]
    pub coordinator_epoch: i32,
    #[prost(message, repeated, tag = "2")]
    pub stops: Vec<Stop>,
}

/// One bucket's entry in a StopReplica request.
#[derive(Clone, Message)]
pub struct Stop {
    #[prost(message, required, tag = "1")]
    pub bucket: BucketRef,
    #[prost(int32, required, tag = "2")]
    pub leader_epoch: i32,
    #[prost(bool, required, tag = "3")]
    pub delete: bool,
    #[prost(bool, required, tag = "4")]
    pub delete_remote: bool,
}

#[derive(Clone, Message)]
pub struct ControlResponse {
    #[prost(message, repeated, tag = "1")]
    pub results: Vec<BucketResult>,
}

#[derive(Clone, Message)]
pub struct BucketResult {
    #[prost(message, required, tag = "1")]
    pub bucket: BucketRef,
    #[prost(int32, optional, tag = "2")]
    pub code: Option<i32>,
    #[prost(string, optional, tag = "3")]
    pub message: Option<String>,
}

#[derive(Clone, Message)]
pub struct LakeSnapshotRequest {
    #[prost(message, required, tag = "1")]
    pub path: Path,
}

#[derive(Clone, Message)]
pub struct LakeSnapshotResponse {
    #[prost(int64, required, tag = "1")]
    pub table_id: i64,
    #[prost(message, repeated, tag = "3")]
    pub buckets: Vec<LakeOffset>,
}

#[derive(Clone, Message)]
pub struct LakeOffset {
    #[prost(int64, optional, tag = "1")]
    pub partition_id: Option<i64>,
    #[prost(int32, required, tag = "2")]
    pub bucket: i32,
    #[prost(int64, optional, tag = "3")]
    pub offset: Option<i64>,
}

#[derive(Clone, Message)]
pub struct AdjustIsrRequest {
    #[prost(int32, required, tag = "1")]
    pub server: i32,
    #[prost(message, repeated, tag = "2")]
    pub tables: Vec<IsrChanges>,
}

#[derive(Clone, Message)]
pub struct IsrChanges {
    #[prost(int64, required, tag = "1")]
    pub table_id: i64,
    #[prost(message, repeated, tag = "2")]
    pub buckets: Vec<IsrChange>,
}

#[derive(Clone, Message)]
pub struct IsrChange {
    #[prost(int64, optional, tag = "1")]
    pub partition_id: Option<i64>,
    #[prost(int32, required, tag = "2")]
    pub bucket: i32,
    #[prost(int32, required, tag = "3")]
    pub leader_epoch: i32,
    #[prost(int32, repeated, tag = "4")]
    pub isr: Vec<i32>,
    #[prost(int32, required, tag = "5")]
    pub coordinator_epoch: i32,
    #[prost(int32, required, tag = "6")]
    pub bucket_epoch: i32,
    #[prost(int32, repeated, tag = "7")]
    pub standby: Vec<i32>,
}

/// The tables in this reply have the same first fields as those of a fetch.
#[derive(Clone, Message)]
pub struct AdjustIsrResponse {
    #[prost(message, repeated, tag = "1")]
    pub tables: Vec<FetchedTable>,
}

#[derive(Clone, Message)]
pub struct AddTagRequest {
    #[prost(int32, repeated, tag = "1")]
    pub servers: Vec<i32>,
    #[prost(int32, required, tag = "2")]
    pub tag: i32,
}

#[derive(Clone, Message)]
pub struct RemoveTagRequest {
    #[prost(int32, repeated, tag = "1")]
    pub servers: Vec<i32>,
    #[prost(int32, required, tag = "2")]
    pub tag: i32,
}

#[derive(Clone, Message)]
pub struct RebalanceRequest {
    #[prost(int32, repeated, tag = "1")]
    pub goals: Vec<i32>,
}

#[derive(Clone, Message)]
pub struct CancelRebalanceRequest {
    #[prost(string, optional, tag = "1")]
    pub id: Option<String>,
}

#[derive(Clone, Message)]
pub struct ProgressRequest {}

#[derive(Clone, Message)]
pub struct ProgressResponse {
    #[prost(string, optional, tag = "1")]
    pub id: Option<String>,
    #[prost(int32, optional, tag = "2")]
    pub state: Option<i32>,
    #[prost(message, repeated, tag = "3")]
    pub tables: Vec<TableProgress>,
}

#[derive(Clone, Message)]
pub struct TableProgress {
    #[prost(int64, required, tag = "1")]
    pub table_id: i64,
    #[prost(message, repeated, tag = "2")]
    pub buckets: Vec<BucketProgress>,
}

#[derive(Clone, Message)]
pub struct BucketProgress {
    #[prost(message, required, tag = "1")]
    pub plan: BucketPlan,
    #[prost(int32, required, tag = "2")]
    pub state: i32,
}

#[derive(Clone, Message)]
pub struct BucketPlan {
    #[prost(int64, optional, tag = "1")]
    pub partition_id: Option<i64>,
    #[prost(int32, required, tag = "2")]
    pub bucket: i32,
    #[prost(int32, optional, tag = "3")]
    pub old_leader: Option<i32>,
    #[prost(int32, optional, tag = "4")]
    pub new_leader: Option<i32>,
    #[prost(int32, repeated, tag = "5")]
    pub old_replicas: Vec<i32>,
    #[prost(int32, repeated, tag = "6")]
    pub new_replicas: Vec<i32>,
}

#[derive(Clone, Message)]
pub struct SettingsRequest {}

/// This reply holds the server's passwords, so it cannot be printed.
#[derive(Clone, Message)]
#[prost(skip_debug)]
pub struct SettingsResponse {
    #[prost(message, repeated, tag = "1")]
    pub settings: Vec<KeyValue>,
}

impl From<&TablePath> for Path {
    fn from(path: &TablePath) -> Self {
        Self { database: path.database.clone(), table: path.table.clone(), partition: None }
    }
}

impl From<BucketId> for BucketRef {
    fn from(id: BucketId) -> Self {
        Self { table_id: id.table.0, partition_id: id.partition.map(|id| id.0), bucket: id.number }
    }
}

impl From<BucketRef> for BucketId {
    fn from(bucket: BucketRef) -> Self {
        Self {
            table: TableId(bucket.table_id),
            partition: bucket.partition_id.map(PartitionId),
            number: bucket.bucket,
        }
    }
}

/// Converts server ids for a request. An id that does not fit is no server of Fluss, and is left out.
pub fn wire_ids<'a>(servers: impl IntoIterator<Item = &'a ServerId>) -> Vec<i32> {
    servers.into_iter().filter_map(|server| server.0.try_into().ok()).collect()
}

impl StopReplicaRequest {
    /// A request that every server refuses, but only after the control calls before it.
    pub fn ping() -> Self {
        Self { coordinator_epoch: -1, stops: Vec::new() }
    }
}

impl ApiVersionsRequest {
    pub fn ours() -> Self {
        Self { software: env!("CARGO_PKG_NAME").into(), version: env!("CARGO_PKG_VERSION").into() }
    }
}
