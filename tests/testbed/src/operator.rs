//! The operator, as its own process.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
    process::{Command, ExitStatus},
    time::Duration,
};

use crate::process::{Process, free_port};

/// Killed when dropped.
pub struct Operator {
    process: Process,
    port: u16,
}

/// What a process has used, as Linux counts it.
#[derive(Clone, Copy)]
pub struct Usage {
    /// In the kernel and outside it.
    pub cpu: Duration,
    /// The most that was ever resident, with the pages of the binary, in MiB.
    pub peak_memory: f64,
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
        const TICK: Duration = Duration::from_millis(10);
        let number = |file: &str, label: &str, skip: usize| {
            let text =
                fs::read_to_string(format!("/proc/{}/{file}", self.process.child.id())).ok()?;
            text.rsplit_once(label)?.1.split_whitespace().nth(skip)?.parse::<u32>().ok()
        };
        let [user, kernel, peak] = [("stat", ")", 11), ("stat", ")", 12), ("status", "VmHWM:", 0)]
            .map(|(file, label, skip)| number(file, label, skip).expect("Linux's /proc"));
        Usage { cpu: TICK * (user + kernel), peak_memory: f64::from(peak) / 1024.0 }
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
