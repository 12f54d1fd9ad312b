//! Presents the simulated cluster as the znodes that ZooKeeper would have.

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Bucket, Fluss, standby};
use crate::{
    net::Node,
    schema::{AssignmentId, BucketId, PartitionId, TableId},
    simulation::world::EPOCH,
};

impl Fluss {
    pub fn znode(&self, path: &str) -> Option<Node> {
        let node = |data: Value| {
            Some(Node {
                data: data.to_string().into_bytes(),
                version: 1,
                first_version: 1,
                created_at: Default::default(),
            })
        };
        match parts(path)[..] {
            ["coordinators", "active"] if self.coordinator.is_down => None,
            ["coordinators", "active"] => {
                let (host, port) = self.address(super::Node::Coordinator);
                let node = node(json!({"listeners": format!("CLIENT://{host}:{port}")}))?;
                Some(Node { created_at: self.time_of(self.coordinator_started_at), ..node })
            }
            ["metadata", "databases", _, "tables", name] => {
                let table = self.tables.get(name)?;
                let data =
                    json!({"table_id": table.id, "bucket_count_epoch": table.bucket_count_epoch});
                let (first_version, version) = (table.created_time, table.registered_in);
                Some(Node { first_version, version, ..node(data)? })
            }
            ["metadata", "databases", _, "tables", table, "partitions", name] => {
                let table = self.tables.get(table)?;
                node(json!({"table_id": table.id, "partition_id": table.partitions.get(name)?}))
            }
            ["tabletservers", "server_tags"] if self.tags.is_empty() => None,
            ["tabletservers", "server_tags"] => {
                let tags = Value::from_iter(self.tags.iter().map(|id| (id.to_string(), 0)));
                node(json!({"server_tags": tags}))
            }
            ["tabletservers", "ids", id] => {
                let id = id.parse().ok().filter(|id| self.live_servers().contains(id))?;
                let created_at = self.time_of(self.servers[id as usize].registered_at);
                Some(Node { created_at, ..node(json!({}))? })
            }
            ["tabletservers", kind, id] => {
                let buckets = self.assigned(kind, id);
                let replicas =
                    buckets.iter().map(|(id, it)| (id.number.to_string(), json!(it.replicas)));
                node(
                    json!({"table_id": buckets.first()?.0.table, "buckets": Value::from_iter(replicas)}),
                )
            }
            ["tabletservers", kind, id, "buckets"] => self
                .assigned(kind, id)
                .iter()
                .find_map(|(_, it)| it.record.as_ref())
                .and(node(json!({}))),
            ["tabletservers", kind, id, "buckets", number, "leader_isr"] => {
                let bucket = self.assigned(kind, id).get(number.parse::<usize>().ok()?)?.1;
                let record = bucket.record.as_ref()?;
                let mut data = json!({
                    "leader": record.leader,
                    "leader_epoch": record.leader_epoch,
                    "isr": record.isr,
                    "bucket_epoch": record.bucket_epoch,
                });
                if self.is_1_0 {
                    data["standby_replicas"] = json!(standby(&bucket.replicas, record.leader));
                }
                Some(Node { version: record.version, ..node(data)? })
            }
            _ => panic!("the simulated ZooKeeper does not know {path}"),
        }
    }

    /// Returns what ZooKeeper's clock showed at that moment. `None` is long before the run began.
    fn time_of(&self, moment: Option<Instant>) -> Timestamp {
        moment.zip(self.clock_start).map(|(at, start)| EPOCH + (at - start)).unwrap_or_default()
    }

    pub fn znode_children(&self, path: &str) -> Vec<String> {
        let firsts = self.buckets.keys().filter(|id| id.number == 0);
        match parts(path)[..] {
            ["tabletservers", "tables"] => {
                firsts.filter(|id| id.partition.is_none()).map(|id| id.table.to_string()).collect()
            }
            ["tabletservers", "partitions"] => {
                firsts.filter_map(|id| Some(id.partition?.to_string())).collect()
            }
            ["metadata", "databases"] => vec!["shop".into()],
            ["metadata", "databases", _, "tables"] => self.tables.keys().cloned().collect(),
            ["metadata", "databases", _, "tables", name, "partitions"] => {
                self.tables.get(name).iter().flat_map(|it| it.partitions.keys().cloned()).collect()
            }
            _ => panic!("the simulated ZooKeeper does not list {path}"),
        }
    }

    fn assigned(&self, kind: &str, id: &str) -> Vec<(&BucketId, &Bucket)> {
        let id = id.parse().unwrap();
        if kind == "tables" {
            return self.buckets_of(id, None).collect();
        }
        let wanted = AssignmentId::Partition(PartitionId(id));
        self.buckets.iter().filter(|(id, _)| wanted == (**id).into()).collect()
    }

    pub fn buckets_of(
        &self,
        table: i64,
        partition: Option<i64>,
    ) -> impl Iterator<Item = (&BucketId, &Bucket)> {
        let id = |number| BucketId {
            table: TableId(table),
            partition: partition.map(PartitionId),
            number,
        };
        self.buckets.range(id(0)..id(i32::MAX))
    }
}

/// Splits a znode's path, and leaves out the root.
fn parts(path: &str) -> Vec<&str> {
    path.split('/').skip(2).collect()
}
