//! The operator, as its own process.

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use crate::process::{Process, free_port};

/// Killed when dropped.
pub struct Operator {
    process: Process,
    port: u16,
}

impl Operator {
    pub(crate) fn start(binary: &Path, kubeconfig: &Path, log: PathBuf, flags: &[&str]) -> Self {
        let port = free_port();
        let mut command = Command::new(binary);
        command.env_clear().env("KUBECONFIG", kubeconfig).env("RUST_LOG", "tablekeeper=debug");
        command.args(["run", "--listen", &format!("127.0.0.1:{port}")]).args(flags);
        let mut process = Process::start(&mut command, log);
        process.wait_until("the operator is ready", || status(port, "/readyz") == Some(200));
        Self { process, port }
    }

    /// The HTTP status of a GET.
    pub fn status(&self, route: &str) -> Option<u16> {
        status(self.port, route)
    }

    /// Sends SIGTERM, and waits for the exit.
    pub fn terminate(self) -> ExitStatus {
        self.process.terminate()
    }
}

fn status(port: u16, route: &str) -> Option<u16> {
    let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    write!(stream, "GET {route} HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut reply).ok()?;
    reply.split(' ').nth(1)?.parse().ok()
}
