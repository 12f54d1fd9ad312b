//! Tables on Doris. They run against the stand-in, or against a real frontend if one is named.

mod bad_input;
mod connection;
mod crashes;
mod creation;
mod edits;
mod findings;
mod jobs;
mod losses;
mod orphans;
mod restarts;
mod successors;
mod undo;
mod views;

use std::ops::Deref;

use serde_json::{Value, json};
use testbed::{DATABASE, Doris, Resource, TestEnv};

use crate::scene::{PRODUCT, merged};

/// A running operator, and an Engine named `doris`.
pub struct Warehouse {
    pub bed: TestEnv,
    pub engine: Resource,
    pub doris: Doris,
}

impl Warehouse {
    pub fn new() -> Self {
        Self::on(Doris::start(), json!({}))
    }

    pub fn for_faults() -> Self {
        Self::on(Doris::start_for_faults(), json!({}))
    }

    pub fn on(doris: Doris, changes: Value) -> Self {
        let bed = TestEnv::lease(PRODUCT);
        let (username, password) = doris.login();
        bed.kubernetes().apply_secret("doris", json!({"username": username, "password": password}));
        bed.start_operator();
        let spec = json!({
            "doris": {"endpoints": [doris.address()]},
            "credentialsSecret": "doris",
            "timing": {"checkInterval": "300ms", "repairAfter": "1s"},
        });
        Self { engine: bed.apply("Engine", "doris", &merged(spec, changes)), bed, doris }
    }

    pub fn table(&self, name: &str, changes: Value) -> Resource {
        self.apply("Table", name, &table(changes))
    }

    /// The Table `orders`, once it is Ready.
    pub fn orders(&self) -> Resource {
        let orders = self.table("orders", json!({}));
        orders.wait_ready();
        orders
    }

    /// The same table, made by someone else.
    pub fn create_orders(&self) {
        self.doris.sql("CREATE DATABASE IF NOT EXISTS shop");
        self.doris.sql(
            r#"CREATE TABLE shop.orders (day DATE NOT NULL, id BIGINT NOT NULL, note VARCHAR(32), n INT)
               DUPLICATE KEY (day, id)
               PARTITION BY RANGE (day) (
                   PARTITION old VALUES LESS THAN ("2026-01-01"), PARTITION new VALUES LESS THAN ("2027-01-01"))
               DISTRIBUTED BY HASH (id) BUCKETS 1"#,
        );
    }

    /// One cell of each row.
    pub fn cells(&self, statement: &str, column: &str) -> Vec<String> {
        self.doris
            .sql(statement)
            .into_iter()
            .map(|row| row[column].clone().unwrap_or_default())
            .collect()
    }

    pub fn show_create(&self, table: &str) -> String {
        self.cells(&format!("SHOW CREATE TABLE shop.`{table}`"), "Create Table").concat()
    }

    pub fn partition_ids(&self) -> Vec<String> {
        self.cells("SHOW PARTITIONS FROM shop.orders", "PartitionId")
    }

    /// How many of the operator's statements with that text took effect.
    pub fn ran(&self, text: &str) -> usize {
        self.doris.changes().iter().filter(|statement| statement.contains(text)).count()
    }

    /// Waits until the operator has sent `count` more statements with that text.
    pub fn wait_for_more(&self, text: &str, count: usize) {
        let sent =
            || self.doris.statements().iter().filter(|sent| sent.text.contains(text)).count();
        let wanted = sent() + count;
        testbed::until(&format!("the operator has sent {text} again"), || sent() >= wanted);
    }
}

impl Deref for Warehouse {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.bed
    }
}

/// The columns of [`table`], with `extra` after them or in place of the one with its name.
pub fn columns(extra: Value) -> Value {
    let mut columns = vec![
        json!({"name": "day", "type": "DATE", "nullable": false}),
        json!({"name": "id", "type": "BIGINT", "nullable": false}),
        json!({"name": "note", "type": "VARCHAR(32)"}),
        json!({"name": "n", "type": "INT"}),
    ];
    for column in extra.as_array().unwrap() {
        let is_same =
            |old: &&mut Value| [&column["name"], &column["previousName"]].contains(&&old["name"]);
        match columns.iter_mut().find(is_same) {
            Some(old) => *old = column.clone(),
            None => columns.push(column.clone()),
        }
    }
    json!(columns)
}

pub fn table(changes: Value) -> Value {
    let spec = json!({
        "engineRef": {"name": "doris"},
        "database": DATABASE,
        "columns": columns(json!([])),
        "duplicateKey": ["day", "id"],
        "partitioning": {
            "columns": ["day"],
            "partitions": [{"name": "old", "to": "2026-01-01"}, {"name": "new", "to": "2027-01-01"}],
        },
        "bucketKey": ["id"],
        "buckets": 1,
        "replicas": 3,
    });
    merged(spec, changes)
}

/// A change that Doris runs as a job, and that waits while a replica is unhealthy.
pub fn heavy_change() -> Value {
    json!([{"modifyColumn": {"name": "n", "type": "BIGINT"}}])
}
