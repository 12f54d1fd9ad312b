//! One ZooKeeper, one coordinator and three tablet servers.

mod bare;
mod client;
mod faults;
mod frames;
mod proxy;
mod server;
mod zookeeper;
mod zookeeper_relay;

use std::{
    collections::BTreeMap,
    env, fs,
    net::TcpStream,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

pub(crate) use self::server::{Tuning, java};
pub use self::{
    bare::BareClient,
    client::{Acks, JavaClient, LiveTable, Traffic},
    faults::{Action, Fault, When},
    frames::{Call, Node, Request, Sender},
    zookeeper::{Backup, Record, SecureZooKeeper},
};
use self::{faults::Switchboard, server::Server, zookeeper::ZooKeeper};
use crate::{DATABASE, Flink, eventually, tools, until, wait::soon};

/// A running cluster. Tablet servers are numbered from 0.
pub struct Fluss {
    /// Fluss's own client, which reaches the cluster as any application would.
    pub client: JavaClient,
    directory: PathBuf,
    tuning: Tuning,
    switchboard: Arc<Switchboard>,
    servers: Mutex<BTreeMap<Node, Server>>,
    zookeeper: ZooKeeper,
}

impl Fluss {
    /// What each of its running processes has used.
    pub fn usage(&self) -> Vec<(String, crate::Usage)> {
        let servers = self.servers.lock();
        let servers = servers.iter().map(|(node, server)| (format!("{node:?}"), server.usage()));
        let all = [("ZooKeeper".into(), self.zookeeper.usage())].into_iter().chain(servers);
        all.filter_map(|(name, usage)| Some((name, usage?))).collect()
    }

    /// The tablet servers' ids.
    pub const SERVERS: [usize; 3] = [0, 1, 2];
    /// The user and password that [`Self::secure_address`] accepts.
    pub const LOGIN: (&str, &str) = ("admin", "testbed-password");

    /// Whether the Fluss under test is of release 0.9, and not a later one.
    pub fn is_0_9() -> bool {
        tools::tools().is_fluss_0_9
    }

    /// Whether every cluster checks ACLs, because `TABLEKEEPER_TEST_ACLS` is set.
    pub fn is_secured() -> bool {
        env::var_os("TABLEKEEPER_TEST_ACLS").is_some_and(|value| !value.is_empty())
    }

    pub(crate) fn start(directory: &Path, tuning: Tuning) -> Self {
        let (zookeeper, switchboard) = (ZooKeeper::start(directory, tuning), Arc::default());
        let nodes = [Node::Coordinator].into_iter().chain(Self::SERVERS.map(Node::Tablet));
        let server =
            |node| (node, Server::new(node, directory, tuning, &zookeeper.address, &switchboard));
        let mut servers: BTreeMap<Node, Server> = nodes.map(server).collect();
        servers.values_mut().for_each(Server::start);
        let bootstrap = servers[&Node::Coordinator].client_address();
        let fluss = Self {
            client: JavaClient::start(directory, bootstrap),
            directory: directory.into(),
            tuning,
            switchboard,
            servers: Mutex::new(servers),
            zookeeper,
        };
        // The coordinator epoch is 0 until the first failover, which would hide a wrong one.
        if !Self::is_0_9() {
            fluss.wait_for_servers();
            fluss.stop_server(Node::Coordinator);
            fluss.start_server(Node::Coordinator);
        }
        fluss
    }

    /// Gives [`Self::LOGIN`] the rights that the manual asks for, and no others.
    pub fn grant_documented_rights(&self) {
        self.client.allow(Self::LOGIN.0, "", &["DESCRIBE", "CREATE"]);
        self.client.allow(Self::LOGIN.0, DATABASE, &["READ", "WRITE", "ALTER", "DROP"]);
    }

    /// Whether any server is tagged as offline.
    pub fn has_tags(&self) -> bool {
        self.zookeeper.has_tags()
    }

    /// The epoch in ZooKeeper, which Fluss 0.9 leaves at 0.
    pub fn coordinator_epoch(&self) -> i32 {
        self.zookeeper.coordinator_epoch()
    }

    /// Starts [`Node::Standby`]. It stays until the next test.
    pub fn add_standby(&self) {
        let (node, zookeeper) = (Node::Standby, &self.zookeeper.address);
        let standby = Server::new(node, &self.directory, self.tuning, zookeeper, &self.switchboard);
        self.servers.lock().insert(node, standby);
        self.start_server(node);
    }

    pub(crate) fn has_standby(&self) -> bool {
        self.servers.lock().contains_key(&Node::Standby)
    }

    /// Whether that coordinator leads.
    pub fn is_led_by(&self, node: Node) -> bool {
        self.zookeeper.is_led_from(&self.address(node))
    }

    /// Restarts the coordinator with a lake, `paimon` or `iceberg`, and gives its directory.
    pub fn add_lake(&self, format: &str) -> PathBuf {
        let warehouse = self.directory.join("lake");
        self.stop_server(Node::Coordinator);
        self.servers.lock().entry(Node::Coordinator).and_modify(|coordinator| {
            let (key, catalog) =
                if format == "paimon" { ("metastore", "filesystem") } else { ("type", "hadoop") };
            coordinator.lake_jars = tools::lake_jars(format);
            coordinator.set("datalake.format", format);
            coordinator.set(&format!("datalake.{format}.{key}"), catalog);
            coordinator
                .set(&format!("datalake.{format}.warehouse"), &warehouse.display().to_string());
        });
        self.start_server(Node::Coordinator);
        warehouse
    }

    /// Only a cluster with ACLs has this.
    pub fn secure_zookeeper(&self) -> SecureZooKeeper {
        self.zookeeper.secured()
    }

    /// Adds a key to a bucket's record, as a later release might.
    pub fn add_to_record(&self, table_id: i64, bucket: usize, key: &str) {
        self.zookeeper.add_to_record(table_id, bucket, key);
    }

    /// Leaves every server running, with no tables and no record of requests.
    pub(crate) fn reset(&self) {
        self.switchboard.reset();
        self.servers.lock().remove(&Node::Standby).iter_mut().for_each(Server::stop);
        self.servers.lock().values_mut().for_each(Server::start);
        self.wait_for_servers();
        self.client.reset(self.has_tags());
        // An earlier test's unfinished deletions would be findings in this one.
        if !soon(|| self.zookeeper.has_no_assignments()) {
            self.stop_server(Node::Coordinator);
            self.start_server(Node::Coordinator);
            until("the deletions are finished", || self.zookeeper.has_no_assignments());
        }
        self.switchboard.reset();
    }

    /// An Engine's `spec.fluss` for this cluster.
    pub fn spec(&self) -> Value {
        let bootstrap = [self.address(Node::Coordinator)];
        json!({"bootstrap": bootstrap, "zookeeper": {"connect": self.zookeeper.address}})
    }

    /// Starts Flink, with a catalog for this cluster.
    pub fn flink(&self) -> Flink {
        Flink::start(&self.directory, &self.address(Node::Coordinator))
    }

    /// The advertised client listener.
    pub fn address(&self, node: Node) -> String {
        self.servers.lock()[&node].client_address()
    }

    /// The coordinator's listener for SASL/PLAIN.
    pub fn secure_address(&self) -> String {
        self.servers.lock()[&Node::Coordinator].secure_address()
    }

    /// Starts a server that was stopped, and waits until the coordinator lists it.
    pub fn start_server(&self, node: Node) {
        self.servers.lock().entry(node).and_modify(Server::start);
        self.wait_for_servers();
    }

    /// Starts a server unless it runs, and waits only until its port is open.
    pub(crate) fn open_server(&self, node: Node) {
        self.servers.lock().entry(node).and_modify(|server| {
            server.start();
            let port = server.direct_port();
            server.wait_until_up(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        });
    }

    /// Sends SIGTERM, so that a tablet server hands over its leaderships first.
    pub fn stop_server(&self, node: Node) {
        self.servers.lock().entry(node).and_modify(Server::stop);
        self.wait_for_servers();
    }

    /// Sends SIGKILL. It ends the ZooKeeper session too, which would take its whole timeout.
    pub fn kill_server(&self, node: Node) {
        self.servers.lock().entry(node).and_modify(Server::kill);
        self.zookeeper.deregister(node);
        self.wait_for_servers();
    }

    /// Kills ZooKeeper, and starts it again after `meanwhile`, which must take less than a session.
    pub fn without_zookeeper(&self, meanwhile: impl FnOnce()) {
        self.zookeeper.without_server(meanwhile);
    }

    /// ZooKeeper loses its metadata, and the coordinator restarts. The tablet servers run on.
    pub fn empty_zookeeper(&self) -> Backup {
        self.stop_server(Node::Coordinator);
        let backup = self.zookeeper.empty();
        self.start_server(Node::Coordinator);
        backup
    }

    /// Puts back what [`Self::empty_zookeeper`] took.
    pub fn restore_zookeeper(&self, backup: &Backup) {
        self.stop_server(Node::Coordinator);
        self.zookeeper.restore(backup);
        self.start_server(Node::Coordinator);
    }

    /// Starts a cluster with no data and no metadata at the same addresses. It keeps the ACLs.
    pub fn rebuild(&self) {
        self.servers.lock().values_mut().rev().for_each(Server::stop);
        self.zookeeper.empty();
        Self::SERVERS.into_iter().for_each(|server| self.empty_disk(server));
        self.servers.lock().values_mut().for_each(Server::start);
        self.wait_for_servers();
    }

    /// Removes all the data of a server that is stopped.
    pub fn empty_disk(&self, server: usize) {
        let data = server::data_directory(&self.directory, Node::Tablet(server));
        fs::remove_dir_all(&data).and_then(|()| fs::create_dir(&data)).expect("a data directory");
    }

    /// Restarts the tablet servers with one more setting, which stays.
    pub fn restart_with(&self, key: &str, value: &str) {
        for node in Self::SERVERS.map(Node::Tablet) {
            self.servers.lock()[&node].set(key, value);
            self.stop_server(node);
        }
        self.servers.lock().values_mut().for_each(Server::start);
        self.wait_for_servers();
    }

    /// The coordinator writes a tablet server off, although it goes on running.
    pub fn end_session(&self, server: usize) {
        self.zookeeper.deregister(Node::Tablet(server));
    }

    /// Stops the coordinator, and starts one on other ports.
    pub fn move_coordinator(&self) {
        let (node, zookeeper) = (Node::Coordinator, &self.zookeeper.address);
        self.stop_server(node);
        let moved = Server::new(node, &self.directory, self.tuning, zookeeper, &self.switchboard);
        self.client.bootstrap_from(moved.client_address());
        self.servers.lock().insert(node, moved);
        self.start_server(node);
    }

    fn wait_for_servers(&self) {
        let mut servers = self.servers.lock();
        for (node, server) in servers.iter_mut() {
            let address = server.client_address();
            server.wait_until_up(|| match node {
                Node::Tablet(id) => self.zookeeper.is_registered(*id),
                Node::Coordinator | Node::Standby => self.zookeeper.has_coordinator_at(&address),
            });
        }
        let is_running = |id: &usize| servers[&Node::Tablet(*id)].is_running();
        let running: Vec<usize> = Self::SERVERS.into_iter().filter(is_running).collect();
        let coordinators = [Node::Coordinator, Node::Standby].map(|node| servers.get(&node));
        let coordinators =
            Vec::from_iter(coordinators.into_iter().flatten().filter(|it| it.is_running()));
        let lists_them =
            |it: &&Server| frames::listed_servers(it.direct_port()).as_ref() == Some(&running);
        if !coordinators.is_empty() {
            until("the coordinator lists the running servers", || {
                coordinators.iter().any(lists_them)
            });
        }
    }

    /// Applies `action` to the requests that match, until the result is dropped.
    pub fn fault(&self, when: When, action: Action) -> Fault {
        self.switchboard.add(when, action)
    }

    /// The matching requests that reached a proxy during this test, but for replication.
    pub fn requests(&self, when: When) -> Vec<Request> {
        self.switchboard.requests(&when)
    }

    /// How many writes and lookups a server has answered with an error during this test.
    pub fn refusals(&self) -> usize {
        self.switchboard.refusals()
    }

    /// One of the coordinator's, by its name in Prometheus. It may be some seconds old.
    pub fn gauge(&self, name: &str) -> Option<i64> {
        // They are brought up to date only when it handles an event.
        frames::listed_servers(self.servers.lock()[&Node::Coordinator].direct_port())?;
        fs::read_to_string(self.directory.join(name)).ok()?.parse().ok()
    }

    /// The operator's requests that can change something in Fluss.
    pub fn operator_changes(&self) -> Vec<Request> {
        let mut requests = self.requests(When::operator());
        requests.retain(|request| request.call.changes_something());
        requests
    }

    /// Waits until the operator has asked `count` more times where the tables are. A test that
    /// expects nothing to happen waits for this.
    pub fn wait_for_looks(&self, count: usize) {
        let looks = || self.requests(When::operator().calls(Call::Metadata)).len();
        let wanted = looks() + count;
        until("the operator has looked again", || looks() >= wanted);
    }

    /// Makes every server list a version of a control call that no release has.
    pub fn pose_as_newer_release(&self) {
        self.switchboard.pose_as_newer_release();
    }

    /// The coordinator's record of each bucket of an unpartitioned table.
    pub fn records(&self, table_id: i64) -> Vec<Record> {
        self.zookeeper.records(table_id)
    }

    /// Where a server's log of one bucket ends, if it holds that replica.
    pub fn log_end(&self, server: usize, table_id: i64, bucket: i32) -> Option<i64> {
        let port = self.servers.lock()[&Node::Tablet(server)].direct_port();
        frames::log_end(port, table_id, bucket)
    }

    /// Waits until every bucket has a leader and all of its replicas in sync.
    #[track_caller]
    pub fn wait_in_sync(&self, table_id: i64) {
        until("every ISR is full", || self.records(table_id).iter().all(Record::is_full));
    }

    /// Waits as [`Self::wait_in_sync`] does, unless a leader has left its own ISR, which is for good.
    /// Fluss does that by itself if its check for laggards falls within an election.
    #[track_caller]
    pub fn comes_in_sync(&self, table_id: i64) -> bool {
        eventually("every ISR is full, or never will be", || {
            let records = self.records(table_id);
            let is_lost = |it: &Record| it.leader.is_some_and(|leader| !it.isr.contains(&leader));
            if records.iter().any(is_lost) {
                Some(false)
            } else {
                records.iter().all(Record::is_full).then_some(true)
            }
        })
    }

    /// Registers a copy of `model` that the coordinator does not notice, and gives its id.
    /// `marker` replaces the model's owner marker.
    pub fn create_unnoticed(&self, model: &str, name: &str, marker: Option<&Value>) -> i64 {
        self.zookeeper.register_copy(model, name, marker)
    }

    /// Writes an assignment like that table's, as a creation does before it registers its table.
    pub fn begin_creation(&self, model_id: i64) {
        self.zookeeper.copy_assignment(model_id, self.zookeeper.take_table_id());
    }

    /// Leaves a table with `model`'s schema and no registration, as a coordinator that dies does.
    pub fn half_create(&self, model: &str, name: &str) {
        self.zookeeper.half_create(model, name);
    }

    /// Does what ZooKeeper's own shell would for a command `zkCli.sh -server ADDRESS deleteall PATH`.
    #[track_caller]
    pub fn run_zookeeper_shell(&self, command: &str) {
        let start = format!("zkCli.sh -server {} deleteall /fluss", self.zookeeper.address);
        self.zookeeper
            .delete_all(command.strip_prefix(&start).expect("a command for this cluster"));
    }

    /// Marks a table as one with a copy in a lake, although the cluster has no lake and no tiering.
    pub fn put_in_lake(&self, table: &str, freshness: &str) {
        self.zookeeper.set_property(table, "table.datalake.freshness", freshness);
        self.zookeeper.set_property(table, "table.datalake.enabled", "true");
    }

    /// Records that the lake has all of an unpartitioned table's rows, as the tiering service does.
    pub fn tier(&self, table_id: i64) {
        let end = |(bucket, record): (i32, Record)| self.log_end(record.leader?, table_id, bucket);
        let ends: Option<Vec<i64>> = (0..).zip(self.records(table_id)).map(end).collect();
        let port = self.servers.lock()[&Node::Coordinator].direct_port();
        frames::commit_to_lake(port, table_id, &ends.expect("leaders")).expect("a commit");
    }

    /// The `log-N` and `kv-N` directories that a server has for a table id, sorted. Those of a
    /// partition are given as "name-pID/log-N".
    pub fn files(&self, server: usize, table_id: i64) -> Vec<String> {
        let database = server::data_directory(&self.directory, Node::Tablet(server)).join(DATABASE);
        let table = entries(&database).find(|name| name.ends_with(&format!("-{table_id}")));
        let Some(table) = table.map(|name| database.join(name)) else { return Vec::new() };
        let replicas = |name: String| -> Vec<String> {
            if name.starts_with("log-") || name.starts_with("kv-") {
                return vec![name];
            }
            entries(&table.join(&name)).map(|replica| format!("{name}/{replica}")).collect()
        };
        let mut files: Vec<String> = entries(&table).flat_map(replicas).collect();
        files.sort();
        files
    }

    /// Whether no server has a file for that table id.
    pub fn is_clean_of(&self, table_id: i64) -> bool {
        Self::SERVERS.iter().all(|server| self.files(*server, table_id).is_empty())
    }

    /// Removes one of the directories that [`Self::files`] lists, as a person would.
    pub fn remove_file(&self, server: usize, table: &str, table_id: i64, file: &str) {
        let data = server::data_directory(&self.directory, Node::Tablet(server));
        fs::remove_dir_all(data.join(format!("{DATABASE}/{table}-{table_id}/{file}")))
            .expect("the directory is removed");
    }
}

fn entries(directory: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
}
