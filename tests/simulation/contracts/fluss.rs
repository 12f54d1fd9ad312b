//! The contract with Fluss. It covers the catalog, the probes, replication, and what lost calls and
//! restarts leave. Each table has one bucket.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::subjects::Subject;
use crate::{
    engine::fluss::client::wire::{Peer, code::*, messages::*},
    net::{Target, ZooKeeper},
    simulation::{fluss::SERVERS, store::text},
};

const TABLE_EXISTS: i32 = 8;
const STORAGE_ERROR: i32 = 26;
const LOG_END: i32 = 1;
const LEADER_START: i32 = 3;

pub async fn all(subject: &mut impl Subject) {
    let spec = subject.spec();
    let network = subject.network();
    let coordinator = Peer::open(network, text(&spec["bootstrap"][0]), None).await.unwrap();
    let address = text(&spec["zookeeper"]["connect"]);
    let zookeeper = network.zookeeper(Target { address, credentials: None, tls: None });
    let zookeeper = zookeeper.await.unwrap();
    let mut fluss = Client { subject, coordinator, zookeeper };
    fluss.the_catalog_refuses_with_these_codes().await;
    fluss.a_lost_notify_leader_and_isr_stays_lost_and_anyone_may_send_it().await;
    fluss.a_lost_stop_replica_leaves_the_log_and_anyone_may_send_it().await;
    let entry = fluss.rows_reach_every_replica().await;
    fluss.a_restart_moves_the_lead_and_hides_a_log_until_it_is_attached(entry).await;
}

struct Client<'a, S> {
    subject: &'a mut S,
    coordinator: Peer,
    zookeeper: Arc<dyn ZooKeeper>,
}

impl<S: Subject> Client<'_, S> {
    async fn the_catalog_refuses_with_these_codes(&mut self) {
        assert_eq!(self.create("a", 3).await, Err(DATABASE_MISSING));
        self.call(CreateDatabaseRequest { database: "shop".into(), ignore_if_exists: true })
            .await
            .unwrap();
        assert_eq!(self.create("a", 4).await, Err(INVALID_REPLICATION_FACTOR));
        let first = self.serving("a").await.bucket.table_id;
        assert_eq!(self.create("a", 3).await, Err(TABLE_EXISTS));
        assert!(!self.has_noticed(first + 1000).await);

        let column = NewColumn {
            name: "n".into(),
            type_json: br#"{"type":"INTEGER"}"#.into(),
            ..Default::default()
        };
        let add =
            AlterTableRequest { path: path("a"), columns: vec![column], ..Default::default() };
        assert!(self.call(add.clone()).await.is_ok());
        assert!(self.call(add).await.is_err());
        assert_eq!(self.call(TableInfoRequest { path: path("a") }).await.unwrap().schema_id, 2);
        let spec = PartitionSpec { values: vec![KeyValue { key: "n".into(), value: "1".into() }] };
        let partition = CreatePartitionRequest { path: path("a"), spec, ignore_if_exists: true };
        assert_eq!(self.call(partition).await.err(), Some(NOT_PARTITIONED));
        let with_missing =
            MetadataRequest { tables: vec![path("a"), path("none")], partitions: Vec::new() };
        assert!(self.call(with_missing).await.is_err());

        self.drop("a").await;
        assert_eq!(
            self.call(TableInfoRequest { path: path("a") }).await.err(),
            Some(TABLE_MISSING)
        );
        until(async || SERVERS.iter().all(|id| !self.subject.has_log(*id, first))).await;
        assert!(self.serving("a").await.bucket.table_id > first);
    }

    async fn a_lost_notify_leader_and_isr_stays_lost_and_anyone_may_send_it(&mut self) {
        self.subject.lose_control_calls(true);
        self.create("b", 3).await.unwrap();
        let entry = self.elected("b").await;
        self.subject.await_loss();
        assert_eq!((entry.leader_epoch, entry.bucket_epoch, entry.isr.len()), (0, 0, 3));
        for id in SERVERS {
            let server = self.server(id, &entry).await;
            assert_eq!((server.leads().await, server.epoch().await), (false, None));
            assert_eq!(server.notify(entry.clone()).await, None);
            assert_eq!((server.leads().await, server.epoch().await), (id == entry.leader, Some(0)));
        }
        let leader = self.server(entry.leader, &entry).await;
        assert_eq!(
            leader.notify(NotifyEntry { leader_epoch: -1, ..entry.clone() }).await,
            Some(STALE_LEADER_EPOCH)
        );
        assert_eq!(
            leader.notify(NotifyEntry { bucket_epoch: -1, ..entry.clone() }).await,
            Some(STALE_BUCKET_EPOCH)
        );
        assert!(leader.leads().await);
        self.subject.lose_control_calls(false);
    }

    async fn a_lost_stop_replica_leaves_the_log_and_anyone_may_send_it(&mut self) {
        let entry = self.serving("c").await;
        let table = entry.bucket.table_id;
        let server = self.server(0, &entry).await;
        self.subject.lose_control_calls(true);
        self.drop("c").await;
        self.subject.await_loss();
        assert!(server.epoch().await.is_some() && self.subject.has_log(0, table));
        for _ in 0..2 {
            assert_eq!(server.stop(i32::MAX, true).await.code, None);
            assert!(server.epoch().await.is_none() && !self.subject.has_log(0, table));
        }
        assert!(self.znode(&format!("/tabletservers/tables/{table}")).await.is_some());
        self.subject.lose_control_calls(false);
    }

    async fn rows_reach_every_replica(&mut self) -> NotifyEntry {
        let entry = self.serving("d").await;
        self.subject.write("d", 5);
        for id in SERVERS {
            let server = self.server(id, &entry).await;
            until(async || server.offset(LOG_END).await == Some(5)).await;
        }
        assert_eq!(self.server(entry.leader, &entry).await.offset(LEADER_START).await, Some(0));
        entry
    }

    async fn a_restart_moves_the_lead_and_hides_a_log_until_it_is_attached(
        &mut self,
        entry: NotifyEntry,
    ) {
        let id = entry.leader;
        let table = entry.bucket.table_id;
        self.subject.stop_server(id);
        until(async || self.elected("d").await.leader != id).await;
        let next = self.elected("d").await;
        assert!(next.leader_epoch == 1 && !next.isr.contains(&id), "{next:?}");
        let leader = self.server(next.leader, &next).await;
        until(async || leader.leads().await).await;
        self.subject.write("d", 2);
        assert_eq!(
            (leader.offset(LEADER_START).await, leader.offset(LOG_END).await),
            (Some(5), Some(7))
        );

        self.subject.lose_control_calls(true);
        self.subject.start_server(id);
        self.subject.await_loss();
        let server = self.server(id, &entry).await;
        assert_eq!((server.epoch().await, server.offset(LOG_END).await), (None, None));
        server.stop(i32::MAX, true).await;
        assert!(self.subject.has_log(id, table));
        let attach = NotifyEntry {
            leader: -1,
            leader_epoch: -1,
            replicas: Vec::new(),
            isr: Vec::new(),
            ..entry.clone()
        };
        assert_eq!(server.notify(attach.clone()).await, Some(UNKNOWN_BUCKET));
        assert_eq!((server.epoch().await, server.offset(LOG_END).await), (Some(-1), Some(5)));

        // Once the table's name is gone, only a server's start removes a log that is not open.
        self.restart(id);
        self.drop("d").await;
        assert_eq!(self.server(id, &entry).await.notify(attach).await, Some(STORAGE_ERROR));
        assert!(self.subject.has_log(id, table));
        self.restart(id);
        assert!(!self.subject.has_log(id, table));
    }

    fn restart(&self, id: i32) {
        self.subject.stop_server(id);
        self.subject.start_server(id);
    }

    async fn call<R: Request>(&self, request: R) -> Result<R::Reply, i32> {
        self.coordinator.call(&request).await.map_err(|failure| failure.code.expect("an answer"))
    }

    async fn create(&self, name: &str, replicas: u8) -> Result<(), i32> {
        self.register(name, replicas).await?;
        let id = self.call(TableInfoRequest { path: path(name) }).await?.table_id;
        until(async || self.has_noticed(id).await).await;
        Ok(())
    }

    async fn has_noticed(&self, table_id: i64) -> bool {
        let buckets = vec![IsrChange { bucket: -1, ..Default::default() }];
        let request =
            AdjustIsrRequest { server: -1, tables: vec![IsrChanges { table_id, buckets }] };
        let refusal = self.call(request).await.unwrap().tables.remove(0).buckets.remove(0);
        assert_eq!(refusal.code, Some(UNKNOWN_BUCKET));
        !refusal.message.unwrap().contains("Unknown table id")
    }

    async fn register(&self, name: &str, replicas: u8) -> Result<(), i32> {
        let descriptor = json!({
            "version": 1,
            "schema": {"version": 1, "columns": [{"name": "id", "data_type": {"type": "BIGINT"}}]},
            "partition_key": [],
            "bucket_key": [],
            "bucket_count": 1,
            "properties": {"table.replication.factor": replicas.to_string()},
            "custom_properties": {},
        });
        let json = descriptor.to_string().into();
        self.call(CreateTableRequest { path: path(name), json, ignore_if_exists: false })
            .await
            .map(|_| ())
    }

    async fn drop(&self, name: &str) {
        self.call(DropTableRequest { path: path(name), ignore_if_missing: false }).await.unwrap();
    }

    /// Creates a table, and waits until every server has its NotifyLeaderAndIsr.
    async fn serving(&self, name: &str) -> NotifyEntry {
        self.create(name, 3).await.unwrap();
        let entry = self.elected(name).await;
        for id in SERVERS {
            let server = self.server(id, &entry).await;
            until(async || server.epoch().await == Some(0)).await;
        }
        entry
    }

    async fn znode(&self, path: &str) -> Option<Value> {
        let node = self.zookeeper.read(&[format!("/fluss{path}")]).await.unwrap().remove(0)?;
        serde_json::from_slice(&node.data).ok()
    }

    /// Waits for the bucket's LeaderAndIsr znode, and returns it as a NotifyLeaderAndIsr entry.
    async fn elected(&self, name: &str) -> NotifyEntry {
        let table_id = self.call(TableInfoRequest { path: path(name) }).await.unwrap().table_id;
        let assignment = format!("/tabletservers/tables/{table_id}");
        let record = format!("{assignment}/buckets/0/leader_isr");
        until(async || self.znode(&record).await.is_some()).await;
        let assignment = self.znode(&assignment).await.unwrap();
        let record = self.znode(&record).await.unwrap();
        let number = |field: &str| record[field].as_i64().unwrap() as i32;
        let servers = |list: &Value| serde_json::from_value(list.clone()).unwrap();
        NotifyEntry {
            path: path(name),
            bucket: BucketRef { table_id, partition_id: None, bucket: 0 },
            leader: number("leader"),
            leader_epoch: number("leader_epoch"),
            replicas: servers(&assignment["buckets"]["0"]),
            isr: servers(&record["isr"]),
            bucket_epoch: number("bucket_epoch"),
            ..Default::default()
        }
    }

    async fn server(&self, id: i32, NotifyEntry { bucket, .. }: &NotifyEntry) -> Replica {
        let servers = self.call(MetadataRequest::default()).await.unwrap().servers;
        let ServerNode { host, port, .. } = servers.iter().find(|it| it.id == id).unwrap();
        let peer = Peer::open(self.subject.network(), &format!("{host}:{port}"), None).await;
        Replica { peer: peer.unwrap(), bucket: bucket.clone() }
    }
}

/// One bucket on one server, which may not hold it.
struct Replica {
    peer: Peer,
    bucket: BucketRef,
}

impl Replica {
    async fn leads(&self) -> bool {
        let buckets = vec![FetchBucket { offset: i64::MAX, max_bytes: 1, ..Default::default() }];
        let tables =
            vec![FetchTable { table_id: self.bucket.table_id, projection: false, buckets }];
        let reply = self.peer.call(&FetchLogRequest { follower: -1, max_bytes: 1, tables }).await;
        match reply.unwrap().tables[0].buckets[0].code {
            Some(OFFSET_OUT_OF_RANGE) => true,
            Some(NOT_LEADER_OR_FOLLOWER | UNKNOWN_BUCKET) => false,
            other => panic!("{other:?}"),
        }
    }

    async fn epoch(&self) -> Option<i32> {
        let BucketResult { code, message, .. } = self.stop(-2, false).await;
        assert_eq!(code?, STALE_LEADER_EPOCH);
        let message = message.unwrap();
        let (_, rest) = message.rsplit_once("latest known leader epoch is ").unwrap();
        Some(rest.split([' ', '\n']).next().unwrap().parse().unwrap())
    }

    async fn offset(&self, offset_type: i32) -> Option<i64> {
        let table_id = self.bucket.table_id;
        let request =
            ListOffsetsRequest { offset_type, table_id, buckets: vec![0], ..Default::default() };
        let reply = self.peer.call(&request).await.unwrap().buckets.remove(0);
        reply.offset.filter(|_| reply.code.is_none())
    }

    async fn notify(&self, entry: NotifyEntry) -> Option<i32> {
        let request = NotifyRequest { coordinator_epoch: 0, notices: vec![entry] };
        self.peer.call(&request).await.unwrap().results[0].code
    }

    async fn stop(&self, leader_epoch: i32, delete: bool) -> BucketResult {
        let stops =
            vec![Stop { bucket: self.bucket.clone(), leader_epoch, delete, delete_remote: delete }];
        self.peer
            .call(&StopReplicaRequest { coordinator_epoch: 0, stops })
            .await
            .unwrap()
            .results
            .remove(0)
    }
}

fn path(table: &str) -> Path {
    Path { database: "shop".into(), table: table.into(), partition: None }
}

async fn until(holds: impl AsyncFn() -> bool) {
    let polling = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(120), polling).await.expect("the condition comes");
}
