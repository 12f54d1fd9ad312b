//! Child processes that cannot outlive this one, and the directories and ports that they use.

use std::{
    collections::HashSet,
    env,
    fs::{self, DirBuilder, File},
    net::{TcpListener, TcpStream},
    os::unix::{fs::DirBuilderExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::LazyLock,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{eventually, until};

/// Every child joins one process group. A shell outside it waits on a pipe from us, which closes
/// however we end, and then kills the group and removes the scratch directory.
struct Reaper {
    /// Keeps the group's id ours while no server runs.
    anchor: Child,
    _shell: Child,
    scratch: PathBuf,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    const SCRIPT: &str = r#"read -r _; kill -s KILL -- "-$1"; for _ in 1 2 3; do rm -rf "$2" && break; sleep 1; done"#;
    let start = |command: &mut Command| {
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.process_group(0).spawn().expect("a POSIX shell and cat")
    };
    let scratch = env::temp_dir().join(format!("tablekeeper-{:08x}", fastrand::u32(..)));
    DirBuilder::new().mode(0o700).create(&scratch).expect("a scratch directory");
    let anchor = start(&mut Command::new("cat"));
    let group = anchor.id().to_string();
    let _shell = start(Command::new("sh").args(["-c", SCRIPT, "reaper", &group]).arg(&scratch));
    Reaper { anchor, _shell, scratch }
});

/// A new directory that goes when this process does.
pub fn scratch_directory() -> PathBuf {
    let directory = REAPER.scratch.join(format!("{:08x}", fastrand::u32(..)));
    fs::create_dir(&directory).expect("a scratch directory");
    directory
}

/// A free loopback port. It lies below the ephemeral range, so that no outgoing connection takes
/// it while its server restarts.
pub fn free_port() -> u16 {
    static GIVEN: LazyLock<Mutex<HashSet<u16>>> = LazyLock::new(Mutex::default);
    eventually("a port is free", || {
        let port = fastrand::u16(20_000..32_000);
        let is_free = GIVEN.lock().insert(port) && TcpStream::connect(("127.0.0.1", port)).is_err();
        is_free.then_some(port)
    })
}

/// Listens on any free loopback port.
pub fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
    let port = listener.local_addr().expect("a bound listener").port();
    (listener, port)
}

pub fn write(path: PathBuf, content: impl AsRef<[u8]>) -> PathBuf {
    fs::write(&path, content).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    path
}

/// Runs a command to its end, and gives what it printed or why it failed.
pub fn output(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|out| String::from_utf8_lossy(out));
    if output.status.success() { Ok(stdout.into()) } else { Err(format!("{stdout}{stderr}")) }
}

/// Killed when dropped.
pub struct Process {
    pub child: Child,
    log: PathBuf,
}

/// What a process has used, as Linux counts it.
#[derive(Clone, Copy)]
pub struct Usage {
    /// In the kernel and outside it.
    pub cpu: Duration,
    /// The most that was ever resident, with the pages of the binary, in MiB.
    pub peak_memory: f64,
}

impl Usage {
    /// What the process with that id has used since it started.
    pub fn of(id: u32) -> Self {
        const TICK: Duration = Duration::from_millis(10);
        let number = |file: &str, label: &str, skip: usize| {
            let text = fs::read_to_string(format!("/proc/{id}/{file}")).ok()?;
            text.rsplit_once(label)?.1.split_whitespace().nth(skip)?.parse::<u32>().ok()
        };
        let [user, kernel, peak] = [("stat", ")", 11), ("stat", ")", 12), ("status", "VmHWM:", 0)]
            .map(|(file, label, skip)| number(file, label, skip).expect("Linux's /proc"));
        Self { cpu: TICK * (user + kernel), peak_memory: f64::from(peak) / 1024.0 }
    }
}

impl Process {
    pub fn usage(&self) -> Usage {
        Usage::of(self.child.id())
    }

    /// Appends all that it prints to `log`.
    pub fn start(command: &mut Command, log: PathBuf) -> Self {
        Self::spawn(command.stdin(Stdio::null()).stdout(append_to(&log)), log)
    }

    /// With pipes to its standard input and output.
    pub fn converse(command: &mut Command, log: PathBuf) -> Self {
        Self::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()), log)
    }

    fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let group = REAPER.anchor.id().cast_signed();
        let child = command.stderr(append_to(&log)).process_group(group).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), log }
    }

    /// Fails at once, with the end of the log, if the process exits first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut() -> bool) {
        until(what, || {
            if let Ok(Some(status)) = self.child.try_wait() {
                panic!("{status} before {what}:\n{}", tail(&self.log, 20));
            }
            holds()
        });
    }

    /// Sends SIGTERM, and waits for the exit.
    pub fn terminate(self) -> ExitStatus {
        self.signal("TERM");
        self.exit()
    }

    pub fn signal(&self, name: &str) {
        let id = self.child.id().to_string();
        output(Command::new("sh").args(["-c", r#"kill -s "$1" "$2""#, "kill", name, &id]))
            .expect("kill");
    }

    pub fn exit(mut self) -> ExitStatus {
        eventually("the process exits", || self.child.try_wait().ok()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// A server that can be started again as it was.
pub struct Daemon {
    state: Mutex<(Command, Option<Process>)>,
    log: PathBuf,
}

impl Daemon {
    /// It does not run yet.
    pub fn new(command: Command, log: PathBuf) -> Self {
        Self { state: Mutex::new((command, None)), log }
    }

    #[track_caller]
    pub fn start(&self, what: &str, is_up: impl FnMut() -> bool) {
        let (command, process) = &mut *self.state.lock();
        process.insert(Process::start(command, self.log.clone())).wait_until(what, is_up);
    }

    pub fn usage(&self) -> Option<Usage> {
        self.state.lock().1.as_ref().map(Process::usage)
    }

    pub fn kill(&self) {
        self.state.lock().1 = None;
    }
}

fn append_to(log: &Path) -> File {
    File::options().create(true).append(true).open(log).expect("a log file")
}

pub fn tail(log: &Path, count: usize) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
