//! A Fluss 0.9 cluster of three servers, at the level of frames. Its logs are empty, and server
//! `n` is elected for bucket `n` of every table.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};
use tokio::{io::DuplexStream, time::sleep};
use tokio_util::codec::LengthDelimitedCodec;

use crate::driver::{Network, Node, Sql, SqlError, SqlTarget, Stream, ZooKeeper, messages::*};

const SERVERS: [i32; 3] = [0, 1, 2];
const COORDINATOR: &str = "coordinator";

/// What becomes of the coordinator's notices to one server.
#[derive(Clone, Copy, Default)]
pub enum Delivery {
    #[default]
    Prompt,
    Lost,
    /// It takes that long to recover its logs, and holds the lock that control calls need.
    Recovery(Duration),
}

/// What the operator has asked of one server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub connections: usize,
    pub probes: usize,
    pub control_calls: usize,
    pub notices: usize,
}

#[derive(Clone, Default)]
pub struct Fluss {
    /// A table's id is its place.
    tables: Arc<Mutex<Vec<CreateTableRequest>>>,
    servers: Arc<[Server; 3]>,
}

#[derive(Default)]
struct Server {
    delivery: Mutex<Delivery>,
    load: Mutex<Load>,
    /// The leader epoch of each replica that it holds.
    replicas: Mutex<BTreeMap<(i64, i32), i32>>,
    lock: tokio::sync::Mutex<()>,
}

type Reply = Result<Vec<u8>, i32>;

fn read<M: Message + Default>(body: Bytes) -> M {
    M::decode(body).unwrap()
}

impl Fluss {
    pub fn spec() -> Value {
        json!({"bootstrap": [format!("{COORDINATOR}:9124")], "zookeeper": {"connect": "zookeeper:2181"}})
    }

    pub fn deliver(&self, server: usize, delivery: Delivery) {
        *self.servers[server].delivery.lock() = delivery;
    }

    pub fn load(&self, server: usize) -> Load {
        *self.servers[server].load.lock()
    }

    /// Answers one connection's calls in order, as a worker thread does.
    async fn serve(self, server: Option<usize>, stream: DuplexStream) {
        let mut frames = LengthDelimitedCodec::builder().new_framed(stream);
        while let Some(Ok(frame)) = frames.next().await {
            let mut frame = frame.freeze();
            let (key, _version, id) = (frame.get_i16(), frame.get_i16(), frame.get_i32());
            let reply = match (key, server) {
                (ApiVersionsRequest::API_KEY, _) => {
                    let apis = (1000..=1059).map(|key| ApiRange { key, min: 0, max: 0 }).collect();
                    let server_type = Some(if server.is_none() { 1 } else { 2 });
                    Ok(ApiVersionsResponse { apis, server_type }.encode_to_vec())
                }
                (_, None) => self.coordinate(key, frame),
                (_, Some(id)) => Ok(self.servers[id].answer(id as i32, key, frame).await),
            };
            let (kind, body) = match reply {
                Ok(body) => (0, body),
                Err(code) => (1, ErrorResponse { code, message: None }.encode_to_vec()),
            };
            frames.send(Bytes::from([&[kind], &id.to_be_bytes()[..], &body].concat())).await.ok();
        }
    }

    fn find(&self, table: &str) -> Result<(i64, Vec<u8>), i32> {
        const TABLE_MISSING: i32 = 7;
        let tables = self.tables.lock();
        let id =
            tables.iter().position(|created| created.path.table == table).ok_or(TABLE_MISSING)?;
        Ok((id as i64, tables[id].json.clone()))
    }

    fn coordinate(&self, key: i16, body: Bytes) -> Reply {
        Ok(match key {
            TableInfoRequest::API_KEY => {
                let (table_id, json) = self.find(&read::<TableInfoRequest>(body).path.table)?;
                TableInfoResponse { table_id, schema_id: 1, json }.encode_to_vec()
            }
            CreateTableRequest::API_KEY => {
                let mut tables = self.tables.lock();
                for server in 0..SERVERS.len() {
                    tokio::spawn(self.clone().notify(server, tables.len() as i64));
                }
                tables.push(read(body));
                Vec::new()
            }
            ListDatabasesRequest::API_KEY => Names { names: vec!["shop".into()] }.encode_to_vec(),
            ListTablesRequest::API_KEY => {
                let names = self.tables.lock().iter().map(|it| it.path.table.clone()).collect();
                Names { names }.encode_to_vec()
            }
            MetadataRequest::API_KEY => self.metadata(read(body))?.encode_to_vec(),
            _ => panic!("the stand-in coordinator does not answer {key}"),
        })
    }

    fn metadata(&self, request: MetadataRequest) -> Result<MetadataResponse, i32> {
        let bucket = |bucket| BucketMetadata {
            bucket,
            leader: Some(bucket),
            replicas: SERVERS.into(),
            leader_epoch: Some(0),
        };
        let table = |path: Path| {
            let (table_id, json) = self.find(&path.table)?;
            Ok(TableMetadata { path, table_id, json, buckets: SERVERS.map(bucket).into() })
        };
        Ok(MetadataResponse {
            coordinator: Some(ServerNode { id: 0, host: COORDINATOR.into(), port: 9124 }),
            servers: SERVERS.map(|id| ServerNode { id, host: id.to_string(), port: 9124 }).into(),
            tables: request.tables.into_iter().map(table).collect::<Result<_, i32>>()?,
            partitions: Vec::new(),
        })
    }

    async fn notify(self, server: usize, table: i64) {
        let server = &self.servers[server];
        let delivery = *server.delivery.lock();
        let _lock = server.lock.lock().await;
        match delivery {
            Delivery::Prompt => {}
            Delivery::Lost => return,
            Delivery::Recovery(time) => sleep(time).await,
        }
        server.replicas.lock().extend(SERVERS.map(|bucket| ((table, bucket), 0)));
    }

    fn node(&self, path: &str) -> Option<Value> {
        Some(match path.split('/').skip(2).collect::<Vec<_>>()[..] {
            ["coordinators", "active"] => {
                json!({"listeners": format!("CLIENT://{COORDINATOR}:9124")})
            }
            ["metadata", "databases", _, "tables", name] => {
                json!({"table_id": self.find(name).ok()?.0})
            }
            ["tabletservers", "tables", _] => {
                json!({"buckets": {"0": SERVERS, "1": SERVERS, "2": SERVERS}})
            }
            ["tabletservers", "tables", _, "buckets", bucket, "leader_isr"] => {
                let leader: i32 = bucket.parse().ok()?;
                json!({"leader": leader, "leader_epoch": 0, "isr": SERVERS, "bucket_epoch": 0})
            }
            _ => panic!("the stand-in ZooKeeper does not know {path}"),
        })
    }
}

impl Server {
    async fn answer(&self, id: i32, key: i16, body: Bytes) -> Vec<u8> {
        match key {
            FetchLogRequest::API_KEY => self.fetch(id, read(body)).encode_to_vec(),
            ListOffsetsRequest::API_KEY => {
                let empty = |bucket| BucketOffset { bucket, offset: Some(0), ..Default::default() };
                let buckets = read::<ListOffsetsRequest>(body).buckets.into_iter().map(empty);
                ListOffsetsResponse { buckets: buckets.collect() }.encode_to_vec()
            }
            _ => {
                self.load.lock().control_calls += 1;
                let _lock = self.lock.lock().await;
                let results = match key {
                    StopReplicaRequest::API_KEY => read::<StopReplicaRequest>(body)
                        .stops
                        .into_iter()
                        .map(|stop| self.probe(stop))
                        .collect(),
                    NotifyRequest::API_KEY => read::<NotifyRequest>(body)
                        .notices
                        .into_iter()
                        .map(|notice| self.take(notice))
                        .collect(),
                    _ => panic!("the stand-in server does not answer {key}"),
                };
                ControlResponse { results }.encode_to_vec()
            }
        }
    }

    fn fetch(&self, id: i32, request: FetchLogRequest) -> FetchLogResponse {
        const NOT_LEADER: i32 = 12;
        const OUT_OF_RANGE: i32 = 19;
        self.load.lock().probes += 1;
        let table = |FetchTable { table_id, buckets, .. }| {
            let answer = |FetchBucket { bucket, .. }| {
                let leads =
                    bucket == id && self.replicas.lock().get(&(table_id, bucket)) == Some(&0);
                let code = Some(if leads { OUT_OF_RANGE } else { NOT_LEADER });
                FetchedBucket { bucket, code, ..Default::default() }
            };
            FetchedTable { table_id, buckets: buckets.into_iter().map(answer).collect() }
        };
        FetchLogResponse { tables: request.tables.into_iter().map(table).collect() }
    }

    fn probe(&self, Stop { bucket, leader_epoch, .. }: Stop) -> BucketResult {
        assert!(leader_epoch < -1, "a live replica was stopped");
        let held = self.replicas.lock().get(&(bucket.table_id, bucket.bucket)).copied();
        let message = held.map(|epoch| format!("the latest known leader epoch is {epoch}"));
        BucketResult { bucket, code: held.map(|_| 24), message }
    }

    fn take(
        &self,
        Notice { bucket, leader_epoch, replicas, bucket_epoch, .. }: Notice,
    ) -> BucketResult {
        let mut held = self.replicas.lock();
        let epoch = held.entry((bucket.table_id, bucket.bucket)).or_insert(-1);
        let (code, message) = if replicas.is_empty() {
            (Some(21), None)
        } else if bucket_epoch < 0 {
            (Some(22), Some("it has the newer bucket epoch 0".into()))
        } else {
            *epoch = leader_epoch;
            self.load.lock().notices += 1;
            (None, None)
        };
        BucketResult { bucket, code, message }
    }
}

#[async_trait]
impl Network for Fluss {
    async fn connect(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let server: Option<usize> = address.split(':').next().unwrap().parse().ok();
        server.inspect(|id| self.servers[*id].load.lock().connections += 1);
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        tokio::spawn(self.clone().serve(server, ours));
        Ok(Box::new(theirs))
    }

    async fn zookeeper(&self, _: &str) -> io::Result<Arc<dyn ZooKeeper>> {
        Ok(Arc::new(self.clone()))
    }

    async fn mysql(&self, _: SqlTarget<'_>) -> Result<Box<dyn Sql>, SqlError> {
        Err(SqlError::Connection("there is no Doris here".into()))
    }
}

#[async_trait]
impl ZooKeeper for Fluss {
    async fn read(&self, paths: &[String]) -> io::Result<Vec<Option<Node>>> {
        let node = |data: Value| Node { data: data.to_string().into_bytes(), version: 1 };
        Ok(paths.iter().map(|path| self.node(path).map(node)).collect())
    }

    async fn children(&self, path: &str) -> io::Result<Vec<String>> {
        let count =
            if path.ends_with("/tabletservers/tables") { self.tables.lock().len() } else { 0 };
        Ok((0..count).map(|id| id.to_string()).collect())
    }
}
