//! One coordinator or tablet server, behind its proxies.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use super::{Fluss, Node, Sender, faults::Switchboard, proxy::Proxy};
use crate::{
    process::{self, Process, free_port},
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
    secure_port: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tuning {
    /// JVMs that start fast and stay small, and short waits.
    ForTests,
    /// The same, and [`Fluss::LOGIN`] has only the rights that it is granted.
    WithAcls,
    /// The full JIT, heaps of 1 GB, and Fluss's own waits.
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
        let [internal, client] =
            [Sender::Fluss, Sender::Application].map(|sender| Proxy::start(node, sender, board));
        let (secure_port, (user, password)) = (free_port(), Fluss::LOGIN);
        let listeners = |internal: u16, client: u16| {
            let host = "127.0.0.1";
            format!(
                "INTERNAL://{host}:{internal},CLIENT://{host}:{client},SECURE://{host}:{secure_port}"
            )
        };
        let login = "org.apache.fluss.security.auth.sasl.plain.PlainLoginModule required";
        let data = data_directory(directory, node);
        let mut settings = vec![
            ("zookeeper.address", zookeeper.into()),
            ("data.dir", data.display().to_string()),
            ("remote.data.dir", directory.join("remote").display().to_string()),
            ("bind.listeners", listeners(internal.target, client.target)),
            ("advertised.listeners", listeners(internal.port, client.port)),
            ("internal.listener.name", "INTERNAL".into()),
            ("security.protocol.map", "SECURE:SASL".into()),
            ("security.sasl.enabled.mechanisms", "PLAIN".into()),
            ("security.sasl.plain.jaas.config", format!("{login} user_{user}=\"{password}\";")),
            ("server.buffer.memory-size", "32mb".into()),
        ];
        if tuning == Tuning::WithAcls {
            settings.push(("authorizer.enabled", "true".into()));
            settings.push(("super.users", "User:ANONYMOUS".into()));
        }
        if tuning != Tuning::ForLoad {
            // From 30 s, so that a follower that is left behind leaves the ISR soon.
            settings.push(("log.replica.max-lag-time", "6s".into()));
        }
        settings.push(match node {
            Node::Coordinator => ("metrics.reporters", "files".into()),
            Node::Tablet(id) => ("tablet-server.id", id.to_string()),
        });
        fs::create_dir_all(&data).expect("a data directory");
        let lines: Vec<String> =
            settings.iter().map(|(key, value)| format!("{key}: {value}")).collect();
        process::write(data.with_file_name("server.yaml"), lines.join("\n"));
        let directory = directory.into();
        Self { node, directory, tuning, process: None, client, _internal: internal, secure_port }
    }

    pub fn client_address(&self) -> String {
        format!("127.0.0.1:{}", self.client.port)
    }

    pub fn secure_address(&self) -> String {
        format!("127.0.0.1:{}", self.secure_port)
    }

    /// The client listener itself, past the proxy.
    pub fn direct_port(&self) -> u16 {
        self.client.target
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Does nothing if it runs.
    pub fn start(&mut self) {
        let main = match self.node {
            Node::Coordinator => "org.apache.fluss.server.coordinator.CoordinatorServer",
            Node::Tablet(_) => "org.apache.fluss.server.tablet.TabletServer",
        };
        self.process.get_or_insert_with(|| {
            let mut command = java(&self.directory, self.tuning, &tools().server_jars);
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
