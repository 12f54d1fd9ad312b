//! One coordinator or tablet server, behind its proxies.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use super::{Fluss, Node, Sender, faults::Switchboard, proxy::Proxy, zookeeper_relay};
use crate::{
    process::{self, Process},
    tools::tools,
};

const LOGGING: &str = "\
rootLogger.level = INFO
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{HH:mm:ss.SSS} %p %c{1} %m%ex{3}%n
";

pub struct Server {
    node: Node,
    directory: PathBuf,
    tuning: Tuning,
    process: Option<Process>,
    client: Proxy,
    _internal: Proxy,
    secure: Proxy,
    /// The jars of a lake, if the server has one.
    pub lake_jars: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tuning {
    /// JVMs that start fast and stay small, and short waits.
    ForTests,
    /// The same, and [`Fluss::LOGIN`] has only the rights that it is granted.
    WithAcls,
    /// The full JIT, heaps of 1 GB, Fluss's own waits, and the tables that it misses by itself.
    ForLoad,
}

pub fn java(directory: &Path, tuning: Tuning, jars: &[PathBuf]) -> Command {
    let logging = directory.join("log4j2.properties");
    if !logging.exists() {
        process::write(logging.clone(), LOGGING);
    }
    let mut command = tools().command("java", directory);
    match tuning {
        // Verifying the jars, whose hashes are pinned, would take much of each start.
        Tuning::ForTests | Tuning::WithAcls => command.args([
            "-Xms96m",
            "-Xmx512m",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UnlockDiagnosticVMOptions",
            "-XX:-BytecodeVerificationRemote",
        ]),
        Tuning::ForLoad => command.arg("-Xmx1g"),
    };
    command.args(["-XX:+UseSerialGC", "-XX:-UsePerfData"]);
    command.args(["--add-opens=java.base/java.nio=ALL-UNNAMED", "-Dlog4j2.disableJmx=true"]);
    command.arg(format!("-Dlog4j.configurationFile={}", logging.display()));
    command.arg(format!("-Djava.io.tmpdir={}", directory.display()));
    command.arg("-cp").arg(env::join_paths(jars).expect("a class path"));
    command
}

pub fn data_directory(directory: &Path, node: Node) -> PathBuf {
    directory.join(node.to_string()).join("data")
}

impl Server {
    pub fn new(
        node: Node,
        directory: &Path,
        tuning: Tuning,
        zookeeper: &str,
        board: &Arc<Switchboard>,
    ) -> Self {
        let [internal, client, secure] = [Sender::Fluss, Sender::Application, Sender::Application]
            .map(|sender| Proxy::start(node, sender, board));
        let (user, password) = Fluss::LOGIN;
        let listeners = |host: &str, port: fn(&Proxy) -> u16| {
            let [internal, client, secure] = [&internal, &client, &secure].map(port);
            format!(
                "INTERNAL://{host}:{internal},CLIENT://{host}:{client},SECURE://{host}:{secure}"
            )
        };
        let login = "org.apache.fluss.security.auth.sasl.plain.PlainLoginModule required";
        let data = data_directory(directory, node);
        let can_miss_tables = tools().is_fluss_0_9 && !matches!(node, Node::Tablet(_));
        let is_relayed = can_miss_tables && tuning != Tuning::ForLoad;
        let zookeeper =
            if is_relayed { zookeeper_relay::start(zookeeper) } else { zookeeper.into() };
        let mut settings = vec![
            ("zookeeper.address", zookeeper),
            ("data.dir", data.display().to_string()),
            ("remote.data.dir", directory.join("remote").display().to_string()),
            ("bind.listeners", listeners("127.0.0.1", |proxy| proxy.target)),
            ("advertised.listeners", listeners(node.host(), |proxy| proxy.port)),
            ("internal.listener.name", "INTERNAL".into()),
            ("security.protocol.map", "SECURE:SASL".into()),
            ("security.sasl.enabled.mechanisms", "PLAIN".into()),
            ("security.sasl.plain.jaas.config", format!("{login} user_{user}=\"{password}\";")),
            ("server.buffer.memory-size", "32mb".into()),
        ];
        if !tools().is_fluss_0_9 {
            // The disk of the machine that runs the tests may be nearly full.
            settings.push(("server.data-disk.write-limit-ratio", "1.0".into()));
            settings.push(("server.data-disk.check-interval", "1s".into()));
        }
        if tuning == Tuning::WithAcls || Fluss::is_secured() {
            settings.push(("authorizer.enabled", "true".into()));
            settings.push(("super.users", "User:ANONYMOUS".into()));
        }
        if tuning != Tuning::ForLoad {
            // From 30 s, so that a follower that is left behind leaves the ISR soon.
            settings.push(("log.replica.max-lag-time", "6s".into()));
        }
        settings.push(match node {
            Node::Coordinator | Node::Standby => ("metrics.reporters", "files".into()),
            Node::Tablet(id) => ("tablet-server.id", id.to_string()),
        });
        fs::create_dir_all(&data).expect("a data directory");
        let lines: Vec<String> =
            settings.iter().map(|(key, value)| format!("{key}: {value}")).collect();
        process::write(data.with_file_name("server.yaml"), lines.join("\n"));
        let directory = directory.into();
        Self {
            node,
            directory,
            tuning,
            process: None,
            client,
            _internal: internal,
            secure,
            lake_jars: Vec::new(),
        }
    }

    pub fn client_address(&self) -> String {
        format!("{}:{}", self.node.host(), self.client.port)
    }

    pub fn secure_address(&self) -> String {
        format!("{}:{}", self.node.host(), self.secure.port)
    }

    /// The client listener itself, past the proxy.
    pub fn direct_port(&self) -> u16 {
        self.client.target
    }

    /// The setting holds from the next start, in place of any earlier value.
    pub fn set(&self, key: &str, value: &str) {
        let file = data_directory(&self.directory, self.node).with_file_name("server.yaml");
        let settings = fs::read_to_string(&file).expect("the settings");
        let others = settings.lines().filter(|line| !line.starts_with(&format!("{key}:")));
        process::write(file, format!("{}\n{key}: {value}", Vec::from_iter(others).join("\n")));
    }

    pub fn usage(&self) -> Option<crate::Usage> {
        self.process.as_ref().map(Process::usage)
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Does nothing if it runs.
    pub fn start(&mut self) {
        let main = match self.node {
            Node::Coordinator | Node::Standby => {
                "org.apache.fluss.server.coordinator.CoordinatorServer"
            }
            Node::Tablet(_) => "org.apache.fluss.server.tablet.TabletServer",
        };
        self.process.get_or_insert_with(|| {
            let mut command = java(
                &self.directory,
                self.tuning,
                &[&tools().server_jars[..], &self.lake_jars].concat(),
            );
            command.args([main, "--configDir", &self.node.to_string()]);
            Process::start(&mut command, self.directory.join(format!("{}.log", self.node)))
        });
    }

    /// Returns at once if it was not started.
    pub fn wait_until_up(&mut self, is_up: impl FnMut() -> bool) {
        if let Some(process) = &mut self.process {
            process.wait_until(&format!("{} is up", self.node), is_up);
        }
    }

    pub fn stop(&mut self) {
        self.process.take().map(Process::terminate);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }
}
