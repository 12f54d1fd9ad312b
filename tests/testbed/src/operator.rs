//! The operator, as its own process.

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Command, ExitStatus},
    thread,
    time::Duration,
};

use crate::process::{Process, Usage, free_port};

/// Killed when dropped.
pub struct Operator {
    process: Process,
    port: u16,
}

impl Operator {
    pub(crate) fn start(mut command: Command, log: PathBuf) -> Self {
        let port = free_port();
        // The last one counts, so the pod's own address is never bound.
        command.args(["--listen", &format!("127.0.0.1:{port}")]);
        Self { process: Process::start(&mut command, log), port }
    }

    /// Waits until /readyz says `text`, which is "ok" once it is ready.
    #[track_caller]
    pub fn wait_saying(&mut self, text: &str) {
        let says = || get(self.port, "/readyz").is_some_and(|(_, body)| body.starts_with(text));
        self.process.wait_until(&format!("the operator says {text:?}"), says);
    }

    /// The HTTP status and the body of a GET.
    pub fn get(&self, route: &str) -> Option<(u16, String)> {
        get(self.port, route)
    }

    /// The value of one series, such as `tablekeeper_jobs{engine="a/b",phase="Running"}`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let (_, text) = self.get("/metrics")?;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// Since it started.
    pub fn usage(&self) -> Usage {
        self.process.usage()
    }

    /// Leaves it alone for that long. Returns its share of a core in per cent, and the mean time of
    /// its scans in seconds.
    pub fn rest(&self, time: Duration) -> (f64, f64) {
        let scans = |part| self.metric(&format!("tablekeeper_scan_seconds_{part}")).expect("scans");
        let (seconds, count, cpu) = (scans("sum"), scans("count"), self.usage().cpu);
        thread::sleep(time);
        let share = 100.0 * (self.usage().cpu - cpu).div_duration_f64(time);
        (share, (scans("sum") - seconds) / (scans("count") - count))
    }

    /// Sends a signal, such as STOP.
    pub fn signal(&self, name: &str) {
        self.process.signal(name);
    }

    /// Whether it has exited by itself.
    pub fn has_exited(&mut self) -> bool {
        !matches!(self.process.child.try_wait(), Ok(None))
    }

    /// Waits for it to exit by itself.
    pub fn exit(self) -> ExitStatus {
        self.process.exit()
    }
}

fn get(port: u16, route: &str) -> Option<(u16, String)> {
    let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    write!(stream, "GET {route} HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut reply).ok()?;
    Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.into()))
}
