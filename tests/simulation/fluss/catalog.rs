//! The simulated catalog of tables and partitions. An error is one of Fluss's error codes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Bucket, Fluss, SERVERS, Server};
use crate::{
    engine::fluss::client::wire::{code, messages::Path},
    schema::{AssignmentId, BucketId, PartitionId, TableId},
};

#[derive(Clone)]
pub struct Table {
    pub id: i64,
    pub created_time: i64,
    /// The ZooKeeper transaction that ended the creation, which began with `created_time`.
    pub registered_in: i64,
    pub descriptor: Value,
    pub schema_id: i32,
    pub partitions: BTreeMap<String, i64>,
    pub has_been_led: bool,
    pub bucket_count_epoch: i64,
}

pub const MARKER: &str = "tablekeeper.dev/owner";

/// The operator's user has no rights on the table of this name.
pub const HIDDEN: &str = "hidden";

const TABLE_EXISTS: i32 = 8;

impl Table {
    pub fn has_column(&self, name: &str) -> bool {
        self.descriptor["schema"]["columns"].as_array().unwrap().iter().any(|it| it["name"] == name)
    }

    /// Returns the names of the table's columns and partitions.
    pub fn parts(&self) -> Vec<String> {
        let columns = self.descriptor["schema"]["columns"].as_array().unwrap().iter();
        columns
            .map(|it| it["name"].as_str().unwrap().into())
            .chain(self.partitions.keys().cloned())
            .collect()
    }

    pub fn marker(&self) -> Option<Value> {
        let text = self.descriptor["custom_properties"][MARKER].as_str()?;
        serde_json::from_str(text).ok()
    }
}

impl Fluss {
    pub fn table(&mut self, name: &str) -> Result<&mut Table, i32> {
        self.tables.get_mut(name).ok_or(code::TABLE_MISSING)
    }

    pub fn create_database(&mut self) {
        self.database = self.database.or(Some(self.next_number()));
    }

    pub fn create_table(
        &mut self,
        name: &str,
        descriptor: Value,
        is_lenient: bool,
    ) -> Result<(), i32> {
        self.require_servers(&descriptor)?;
        if self.database.is_none() {
            return Err(code::DATABASE_MISSING);
        } else if self.tables.contains_key(name) {
            return if is_lenient { Ok(()) } else { Err(TABLE_EXISTS) };
        }
        let id = self.issue_id(|id| AssignmentId::Table(TableId(id)));
        let is_whole = descriptor["partition_key"] == json!([]);
        let partitions = BTreeMap::new();
        let created_time = self.next_number();
        let table = Table {
            id,
            created_time,
            registered_in: created_time,
            descriptor,
            schema_id: 1,
            partitions,
            has_been_led: false,
            bucket_count_epoch: 0,
        };
        self.tables.insert(name.into(), table);
        self.trace(format!("table {name} is created with id {id}"));
        let is_noticed = self.tables_to_overlook == 0 || self.is_1_0;
        self.tables_to_overlook = self.tables_to_overlook.saturating_sub(1);
        self.overlooked.remove(&id);
        if is_whole {
            self.assign(name, None, is_noticed);
        } else if !is_noticed {
            self.overlooked.insert(id);
        }
        Ok(())
    }

    pub fn create_partition(&mut self, table: &str, name: &str) -> Result<(), i32> {
        let Table { descriptor, partitions, .. } = self.table(table)?.clone();
        self.require_servers(&descriptor)?;
        if descriptor["partition_key"] == json!([]) {
            return Err(code::NOT_PARTITIONED);
        } else if !partitions.contains_key(name) {
            // The real coordinator would stop electing. This one notices the table after all.
            let table_id = self.table(table)?.id;
            self.overlooked.remove(&table_id);
            let id = self.issue_id(|id| AssignmentId::Partition(PartitionId(id)));
            self.table(table)?.partitions.insert(name.into(), id);
            self.trace(format!("partition {name} of {table} is created with id {id}"));
            self.assign(table, Some(name), true);
        }
        Ok(())
    }

    pub fn add_column(&mut self, table: &str, name: &str, data_type: Value) -> Result<(), i32> {
        let table = self.table(table)?;
        if table.has_column(name) {
            return Err(code::INVALID_ALTER);
        }
        let columns = table.descriptor["schema"]["columns"].as_array_mut().unwrap();
        columns.push(json!({"name": name, "data_type": data_type}));
        table.schema_id += 1;
        Ok(())
    }

    pub fn set_property(
        &mut self,
        table: &str,
        key: &str,
        value: Option<String>,
    ) -> Result<(), i32> {
        let kind = if key.starts_with("table.") { "properties" } else { "custom_properties" };
        let patch = json!({kind: {key: value}});
        json_patch::merge(&mut self.table(table)?.descriptor, &patch);
        Ok(())
    }

    /// Drops the table, and returns its buckets.
    pub fn drop_table(&mut self, name: &str) -> Vec<BucketId> {
        let Some(Table { id, .. }) = self.tables.remove(name) else { return Vec::new() };
        self.trace(format!("table {name} (id {id}) is dropped"));
        self.strand_closed_logs(name, id);
        self.begin_deletion(|bucket| bucket.table.0 == id)
    }

    /// Marks the closed logs of earlier tables of this name, which no call opens once the table `id`
    /// has left it.
    pub(super) fn strand_closed_logs(&mut self, name: &str, id: i64) {
        for Server { disk, replicas, .. } in
            self.servers.iter_mut().filter(|it| !it.process.is_down)
        {
            for (bucket, log) in disk.iter_mut().filter(|(it, _)| !replicas.contains_key(it)) {
                log.is_stranded |= log.table == name && bucket.table.0 != id;
            }
        }
    }

    pub fn drop_partition(&mut self, table: &str, name: &str) -> Result<Vec<BucketId>, i32> {
        let Some(id) = self.table(table)?.partitions.remove(name) else { return Ok(Vec::new()) };
        self.trace(format!("partition {name} of {table} (id {id}) is dropped"));
        Ok(self.begin_deletion(|bucket| bucket.partition == Some(PartitionId(id))))
    }

    fn require_servers(&self, descriptor: &Value) -> Result<(), i32> {
        let is_enough = replication_factor(descriptor) <= self.usable_servers().len();
        is_enough.then_some(()).ok_or(code::INVALID_REPLICATION_FACTOR)
    }

    pub(super) fn live_servers(&self) -> Vec<i32> {
        SERVERS.into_iter().filter(|id| self.is_registered(*id)).collect()
    }

    fn usable_servers(&self) -> Vec<i32> {
        self.live_servers().into_iter().filter(|id| !self.tags.contains(id)).collect()
    }

    /// Assigns replicas to servers. Bucket `n` starts on the `n`th live server.
    fn assign(&mut self, name: &str, partition: Option<&str>, is_noticed: bool) {
        let table = &self.tables[name];
        let live = self.usable_servers();
        let path = Path {
            database: "shop".into(),
            table: name.into(),
            partition: partition.map(Into::into),
        };
        for number in 0..table.descriptor["bucket_count"].as_u64().unwrap_or(1) as usize {
            let places = number..number + replication_factor(&table.descriptor);
            let id = BucketId {
                table: TableId(table.id),
                partition: partition.map(|name| PartitionId(table.partitions[name])),
                number: number as i32,
            };
            let path = path.clone();
            let replicas = places.map(|at| live[at % live.len()]).collect();
            let acknowledged = Vec::new();
            let bucket =
                Bucket { path, replicas, record: None, acknowledged, owed: None, is_noticed };
            self.buckets.insert(id, bucket);
        }
        let first_of = |id| BucketId { table: TableId(id), partition: None, number: 0 };
        self.coordinate(first_of(table.id)..first_of(table.id + 1), &[]);
    }
}

fn replication_factor(descriptor: &Value) -> usize {
    let factor = descriptor["properties"]["table.replication.factor"].as_str();
    factor.map_or(1, |text| text.parse().unwrap())
}
