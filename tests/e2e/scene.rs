//! What most tests start from: a running operator, and an Engine named `fluss`.

use std::ops::Deref;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testbed::{DATABASE, Fluss, JavaClient, Product, Resource, TestEnv};

pub const PRODUCT: Product = testbed::product!();

pub struct Scene {
    pub bed: TestEnv,
    pub engine: Resource,
}

impl Scene {
    /// The Engine only reports, so no repair races what the test stages.
    pub fn reporting() -> Self {
        Self::with(json!({"repair": "Report"}))
    }

    pub fn managed() -> Self {
        Self::with(json!({}))
    }

    pub fn with(changes: Value) -> Self {
        let bed = TestEnv::lease(PRODUCT);
        if Fluss::is_secured() { Self::logged_in(bed, changes) } else { Self::on(bed, changes) }
    }

    /// The Engine logs in, as a user with the rights that the manual asks for.
    pub fn logged_in(bed: TestEnv, changes: Value) -> Self {
        bed.fluss().grant_documented_rights();
        let login = login(&bed);
        bed.start_operator();
        let engine = bed.apply("Engine", "fluss", &merged(engine(&bed, login), changes));
        Self { bed, engine }
    }

    pub fn on(bed: TestEnv, changes: Value) -> Self {
        bed.start_operator();
        let engine = bed.apply("Engine", "fluss", &engine(&bed, changes));
        Self { bed, engine }
    }

    pub fn start_repairing(&self) {
        self.engine.edit(json!({"repair": "Managed"}));
    }

    pub fn client(&self) -> &JavaClient {
        &self.fluss().client
    }

    pub fn table(&self, name: &str, changes: Value) -> Resource {
        self.apply("Table", name, &table(changes))
    }

    /// The Table `orders` and its id, once rows 0..60 are on every replica.
    pub fn filled_orders(&self, changes: Value) -> (Resource, i64) {
        let orders = self.table("orders", changes);
        let mut id = orders.wait_ready().table_id();
        loop {
            self.client().write("orders", 0..60);
            if self.fluss().comes_in_sync(id) {
                return (orders, id);
            }
            self.client().drop_table("orders");
            orders.annotate("forget", id);
            id = orders.wait("is made anew", |it| it.is("Ready") && it.table_id() != id).table_id();
        }
    }

    /// The owner marker of the table `model`, as it would be for the Table and the table `name`.
    pub fn marker_for(&self, model: &str, name: &str) -> Value {
        let table = format!("{:.8x}", Sha256::digest(format!("{DATABASE}.{name}")));
        merged(self.client().table(model).marker().unwrap(), json!({"name": name, "table": table}))
    }

    #[track_caller]
    pub fn assert_fluss_untouched(&self) {
        assert_eq!(self.fluss().operator_changes(), []);
    }
}

impl Deref for Scene {
    type Target = TestEnv;

    fn deref(&self) -> &TestEnv {
        &self.bed
    }
}

/// An Engine's spec with short waits.
pub fn engine(bed: &TestEnv, changes: Value) -> Value {
    let timing = json!({"checkInterval": "500ms", "repairAfter": "3s"});
    merged(json!({"fluss": bed.fluss().spec(), "timing": timing}), changes)
}

/// Makes the Secret for [`Fluss::LOGIN`], and gives the part of an Engine's spec that uses it.
pub fn login(bed: &TestEnv) -> Value {
    let (username, password) = Fluss::LOGIN;
    bed.kubernetes()
        .apply_secret("fluss-login", json!({"username": username, "password": password}));
    json!({"credentialsSecret": "fluss-login", "fluss": {"bootstrap": [bed.fluss().secure_address()]}})
}

/// A primary-key Table's spec with a replica of each bucket on every server.
pub fn table(changes: Value) -> Value {
    let spec = json!({
        "engineRef": {"name": "fluss"},
        "database": DATABASE,
        "columns": [{"name": "id", "type": "BIGINT"}, {"name": "note", "type": "STRING"}],
        "primaryKey": ["id"],
        "buckets": 3,
        "replicas": 3,
    });
    merged(spec, changes)
}

/// The same table as [`table`], in Fluss's JSON.
pub fn descriptor() -> Value {
    json!({
        "version": 1,
        "schema": {
            "version": 1,
            "columns": [
                {"name": "id", "data_type": {"type": "BIGINT", "nullable": false}},
                {"name": "note", "data_type": {"type": "STRING"}},
            ],
            "primary_key": ["id"],
        },
        "partition_key": [],
        "bucket_key": ["id"],
        "bucket_count": 3,
        "properties": {"table.replication.factor": "3"},
        "custom_properties": {},
    })
}

/// Of a file in the checkout.
pub fn path(file: &str) -> String {
    format!("{}/{file}", PRODUCT.root)
}

/// A JSON merge patch: null removes a field.
pub fn merged(mut base: Value, changes: Value) -> Value {
    json_patch::merge(&mut base, &changes);
    base
}

/// Approves the change that the Table waits with, and gives what it said of it.
#[track_caller]
pub fn approve(table: &Resource) -> String {
    let message = table.wait_for("Reconciling", "AwaitingApproval");
    table.annotate("approve", asked_for(&message, "approve"));
    table.wait_ready();
    message
}

/// The value that a message asks to be put into an annotation.
#[track_caller]
pub fn asked_for(message: &str, annotation: &str) -> String {
    let (_, rest) = message.split_once(&format!("tablekeeper.dev/{annotation}=")).expect(message);
    rest.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect()
}

#[track_caller]
pub fn assert_says(text: impl AsRef<str>, phrase: &str) {
    let text = text.as_ref();
    assert!(text.contains(phrase), "{text:?} does not say {phrase:?}");
}
