//! The cluster's ZooKeeper, which ships inside the Fluss server's jar.

use std::{fs, net::TcpStream, path::Path, process::Command, time::Duration};

use serde_json::{Value, json};
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Error, Permission};

use super::{
    Node,
    server::{Tuning, java},
};
use crate::{
    DATABASE,
    certificates::CERTIFICATES,
    process::{self, Daemon, free_port},
    tools::tools,
    wait::RUNTIME,
};

const PACKAGE: &str = "org.apache.fluss.shaded.zookeeper3.org.apache.zookeeper";

/// How to reach ZooKeeper with TLS, which needs a client's certificate, and with a login.
pub struct SecureZooKeeper {
    /// The address of the listener with TLS. Its certificate is for `localhost`.
    pub address: String,
    /// The keys `ca.crt`, `tls.crt` and `tls.key`, for a Secret.
    pub certificates: Value,
    /// The keys `username` and `password`, for a Secret.
    pub login: Value,
}

pub struct ZooKeeper {
    pub address: String,
    tls_port: u16,
    client: Client,
    server: Daemon,
}

/// What the coordinator has written down of one bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The assigned servers, in the order in which they would be elected.
    pub replicas: Vec<usize>,
    /// The elected server.
    pub leader: Option<usize>,
    /// The in-sync servers.
    pub isr: Vec<usize>,
    /// The follower that the next election prefers, from Fluss 1.0.
    pub standby: Vec<usize>,
}

/// Paths and data, each parent before its children.
pub struct Backup(Vec<(String, Vec<u8>)>);

impl Record {
    pub(super) fn is_full(&self) -> bool {
        self.leader.is_some() && self.isr.len() == self.replicas.len()
    }
}

impl ZooKeeper {
    pub fn usage(&self) -> Option<crate::Usage> {
        self.server.usage()
    }

    pub fn start(directory: &Path, tuning: Tuning) -> Self {
        let (port, tls_port) = (free_port(), free_port());
        let settings = format!(
            "dataDir={}\nclientPortAddress=127.0.0.1\nclientPort={port}\ntickTime=3000\n\
             admin.enableServer=false\nforceSync=no\n",
            directory.join("zookeeper").display()
        );
        let mut command = java(directory, tuning, &tools().server_jars);
        let settings = match tuning {
            Tuning::WithAcls => settings + &secure(directory, tls_port, &mut command),
            _ => settings,
        };
        command
            .arg(format!("{PACKAGE}.server.quorum.QuorumPeerMain"))
            .arg(process::write(directory.join("zoo.cfg"), settings));
        let server = Daemon::new(command, directory.join("zookeeper.log"));
        let address = format!("127.0.0.1:{port}");
        server.start("ZooKeeper listens", || TcpStream::connect(&address).is_ok());
        let connector = Client::connector().with_session_timeout(Duration::from_secs(60));
        let client = RUNTIME.block_on(connector.connect(&format!("{address}/fluss")));
        Self { address, tls_port, client: client.expect("a ZooKeeper session"), server }
    }

    /// From then on, only that login may read which coordinator leads.
    pub fn secured(&self) -> SecureZooKeeper {
        let read = |file: &str| fs::read_to_string(CERTIFICATES.join(file)).expect("a PEM file");
        let [authority, chain, key] = ["ca.crt", "tls.crt", "tls.key"].map(read);
        let reader = Acl::new(Permission::READ, AuthId::new("sasl", "reader"));
        RUNTIME
            .block_on(self.client.set_acl("/coordinators/active", &[reader], None))
            .expect("an ACL");
        SecureZooKeeper {
            address: format!("127.0.0.1:{}", self.tls_port),
            certificates: json!({"ca.crt": authority, "tls.crt": chain, "tls.key": key}),
            login: json!({"username": "reader", "password": "reader-password"}),
        }
    }

    pub fn coordinator_epoch(&self) -> i32 {
        self.read("/coordinators/epoch").and_then(|epoch| epoch.as_i64()).unwrap_or(0) as i32
    }

    /// Whether the coordinator with that address leads.
    pub fn is_led_from(&self, address: &str) -> bool {
        self.read("/coordinators/active").is_some_and(|leader| leader.to_string().contains(address))
    }

    pub fn has_coordinator_at(&self, address: &str) -> bool {
        let ids =
            RUNTIME.block_on(self.client.list_children("/coordinators/ids")).unwrap_or_default();
        let has_it = |id: &String| {
            self.read(&format!("/coordinators/ids/{id}"))
                .is_some_and(|it| it.to_string().contains(address))
        };
        self.is_led_from(address) || ids.iter().any(has_it)
    }

    /// Adds a key to a bucket's record, as a later release might.
    pub fn add_to_record(&self, table_id: i64, bucket: usize, key: &str) {
        let path = format!("/tabletservers/tables/{table_id}/buckets/{bucket}/leader_isr");
        let mut record = self.read(&path).expect("a record");
        record[key] = 1.into();
        RUNTIME
            .block_on(self.client.set_data(&path, record.to_string().as_bytes(), None))
            .expect("a write");
    }

    pub fn without_server(&self, meanwhile: impl FnOnce()) {
        self.server.kill();
        meanwhile();
        self.server.start("ZooKeeper is back", || RUNTIME.block_on(self.client.sync("/")).is_ok());
    }

    /// Removes every table, database and assignment, and the counters that give ids.
    pub fn empty(&self) -> Backup {
        let roots = ["/metadata", "/tabletservers/tables", "/tabletservers/partitions"];
        let (mut paths, mut nodes) = (Vec::from(roots.map(String::from)), Vec::new());
        while let Some(path) = paths.pop() {
            let Ok((data, _)) = RUNTIME.block_on(self.client.get_data(&path)) else { continue };
            let children = RUNTIME.block_on(self.client.list_children(&path)).expect("children");
            paths.extend(children.iter().map(|child| format!("{path}/{child}")));
            nodes.push((path, data));
        }
        for (path, _) in nodes.iter().rev() {
            RUNTIME.block_on(self.client.delete(path, None)).expect("a node");
        }
        Backup(nodes)
    }

    /// The counters that give ids go back with the rest.
    pub fn restore(&self, Backup(nodes): &Backup) {
        self.empty();
        let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
        for (path, data) in nodes {
            RUNTIME.block_on(self.client.create(path, data, &options)).expect("a node");
        }
    }

    fn read(&self, path: &str) -> Option<Value> {
        match RUNTIME.block_on(self.client.get_data(path)) {
            Err(Error::NoNode) => None,
            read => serde_json::from_slice(&read.expect("a ZooKeeper read").0).ok(),
        }
    }

    pub fn is_registered(&self, server: usize) -> bool {
        self.read(&format!("/tabletservers/ids/{server}")).is_some()
    }

    /// Removes the znodes that would last until the server's session times out.
    pub fn deregister(&self, node: Node) {
        let delete =
            |path: &str| RUNTIME.block_on(self.client.delete(path, None)).expect("a registration");
        if let Node::Tablet(id) = node {
            return delete(&format!("/tabletservers/ids/{id}"));
        }
        delete("/coordinators/active");
        for parent in ["/coordinators/ids", "/coordinators/election"] {
            for child in RUNTIME.block_on(self.client.list_children(parent)).unwrap_or_default() {
                delete(&format!("{parent}/{child}"));
            }
        }
    }

    pub fn has_tags(&self) -> bool {
        self.read("/tabletservers/server_tags").is_some()
    }

    pub fn has_no_assignments(&self) -> bool {
        ["/tabletservers/tables", "/tabletservers/partitions"].iter().all(|path| {
            RUNTIME.block_on(self.client.list_children(path)).unwrap_or_default().is_empty()
        })
    }

    /// Takes an id from the coordinator's counter, as a creation does.
    pub fn take_table_id(&self) -> i64 {
        let path = "/metadata/table_seqid";
        let (data, stat) = RUNTIME.block_on(self.client.get_data(path)).expect("a counter");
        let id = i64::from_be_bytes(data.try_into().expect("a number"));
        let next = (id + 1).to_be_bytes();
        RUNTIME.block_on(self.client.set_data(path, &next, Some(stat.version))).expect("a write");
        id
    }

    pub fn copy_assignment(&self, model_id: i64, id: i64) {
        let model = self.read(&format!("/tabletservers/tables/{model_id}")).expect("the model");
        let (path, data) = (format!("/tabletservers/tables/{id}"), model.to_string());
        let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
        RUNTIME.block_on(self.client.create(&path, data.as_bytes(), &options)).expect("a node");
    }

    pub fn records(&self, table_id: i64) -> Vec<Record> {
        let table = format!("/tabletservers/tables/{table_id}");
        let assignment = self.read(&table).expect("an assignment");
        let servers = |list: &Value| serde_json::from_value(list.clone()).unwrap_or_default();
        let record = |bucket: usize| {
            let replicas = servers(assignment["buckets"].get(bucket.to_string())?);
            let state =
                self.read(&format!("{table}/buckets/{bucket}/leader_isr")).unwrap_or_default();
            let leader = state["leader"].as_u64().map(|id| id as usize);
            Some(Record {
                replicas,
                leader,
                isr: servers(&state["isr"]),
                standby: servers(&state["standby_replicas"]),
            })
        };
        (0..).map_while(record).collect()
    }

    /// Leaves what a creation does that ends after it has written the schema.
    pub fn half_create(&self, model: &str, name: &str) {
        let [model, table] = [model, name].map(table_node);
        let schema = self.read(&format!("{model}/schemas/1")).expect("the model table").to_string();
        let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
        for (path, data) in [("", ""), ("/schemas", ""), ("/schemas/1", &schema)] {
            let path = format!("{table}{path}");
            RUNTIME.block_on(self.client.create(&path, data.as_bytes(), &options)).expect("a node");
        }
    }

    pub fn set_property(&self, table: &str, key: &str, value: &str) {
        let path = table_node(table);
        let mut table = self.read(&path).expect("a table");
        table["properties"][key] = value.into();
        RUNTIME
            .block_on(self.client.set_data(&path, table.to_string().as_bytes(), None))
            .expect("a write");
    }

    pub fn delete_all(&self, path: &str) {
        for child in RUNTIME.block_on(self.client.list_children(path)).expect("a node") {
            self.delete_all(&format!("{path}/{child}"));
        }
        RUNTIME.block_on(self.client.delete(path, None)).expect("a deletion");
    }

    /// The coordinator acts on a table's node when its data changes, so it misses one that is
    /// created with data. Under concurrent creation that happens by itself.
    pub fn register_copy(&self, model: &str, name: &str, marker: Option<&Value>) -> i64 {
        let [model, copy] = [model, name].map(table_node);
        let read = |path: &str| self.read(path).expect("the model table");
        let mut table = read(&model);
        let id = self.take_table_id();
        if table["partition_key"].as_array().is_none_or(Vec::is_empty) {
            self.copy_assignment(table["table_id"].as_i64().expect("an id"), id);
        }
        table["table_id"] = json!(id);
        table["custom_properties"] =
            marker.map_or(json!({}), |marker| json!({"tablekeeper.dev/owner": marker.to_string()}));

        let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
        let mut transaction = self.client.new_multi_writer();
        for (path, data) in [
            (copy.clone(), table.to_string()),
            (format!("{copy}/schemas"), String::new()),
            (format!("{copy}/schemas/1"), read(&format!("{model}/schemas/1")).to_string()),
        ] {
            transaction.add_create(&path, data.as_bytes(), &options).expect("a valid path");
        }
        RUNTIME.block_on(transaction.commit()).expect("the table is registered");
        id
    }
}

fn table_node(name: &str) -> String {
    format!("/metadata/databases/{DATABASE}/tables/{name}")
}

/// Gives the server a login, and returns the settings for that and for a listener with TLS.
fn secure(directory: &Path, port: u16, command: &mut Command) -> String {
    let users = format!(
        "Server {{ {PACKAGE}.server.auth.DigestLoginModule required user_reader=\"reader-password\"; }};"
    );
    let users = process::write(directory.join("jaas.conf"), users);
    command.arg(format!("-Djava.security.auth.login.config={}", users.display()));
    let identity =
        ["tls.key", "tls.crt"].map(|file| fs::read(CERTIFICATES.join(file)).expect("a file"));
    format!(
        "authProvider.1={PACKAGE}.server.auth.SASLAuthenticationProvider\n\
         serverCnxnFactory={PACKAGE}.server.NettyServerCnxnFactory\n\
         secureClientPortAddress=127.0.0.1\nsecureClientPort={port}\n\
         ssl.keyStore.type=PEM\nssl.keyStore.location={}\n\
         ssl.trustStore.type=PEM\nssl.trustStore.location={}\nssl.hostnameVerification=false\n",
        process::write(directory.join("zookeeper.pem"), identity.concat()).display(),
        CERTIFICATES.join("ca.crt").display()
    )
}
