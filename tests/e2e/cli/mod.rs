//! The commands, run as a person would run them.

mod doctor;
mod habits;
mod import;
mod jobs;
mod kubectl;
mod plan;
mod release;
mod removals;
mod run;
mod sql;
mod status;
mod validate;

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use regex::Regex;
use testbed::{TestEnv, scratch_directory};

pub use self::{
    import::assert_round_trip,
    plan::{manifest, statements},
};
use crate::{
    doris::Warehouse,
    scene::{PRODUCT, Scene, path},
};

/// A shell in an empty folder, with no Kubernetes unless it is given one.
pub struct Shell {
    pub folder: PathBuf,
    variables: Vec<(&'static str, String)>,
    /// Flags that every command gets.
    flags: Vec<String>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Shell {
    pub fn new() -> Self {
        let variables = vec![("KUBECONFIG", "/dev/null/none".into())];
        Self { folder: scratch_directory(), variables, flags: Vec::new() }
    }

    pub fn on(bed: &TestEnv) -> Self {
        Self::new().with("KUBECONFIG", bed.kubernetes().kubeconfig().display())
    }

    pub fn at_fluss(scene: &Scene) -> Self {
        let spec = scene.fluss().spec();
        let [fluss, zookeeper] =
            [&spec["bootstrap"][0], &spec["zookeeper"]["connect"]].map(|it| it.as_str().unwrap());
        Self {
            flags: vec![format!("--fluss={fluss}"), format!("--zookeeper={zookeeper}")],
            ..Self::new()
        }
    }

    pub fn at_doris(warehouse: &Warehouse) -> Self {
        let (user, password) = warehouse.doris.login();
        let flags =
            vec![format!("--doris={}", warehouse.doris.address()), format!("--user={user}")];
        Self { flags, ..Self::new() }.with("TABLEKEEPER_PASSWORD", password)
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        let file = self.folder.join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
    }

    /// The arguments are the words of `line`.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PRODUCT.binary);
        command.env_clear().envs(self.variables.clone()).current_dir(&self.folder);
        command.args(line.split_whitespace()).args(&self.flags);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.feed(line, "")
    }

    pub fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.command(line).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_ref()).ok();
        let output = child.wait_with_output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

/// Ids, digests and the release of Fluss are made the same in every run. `GENERATE=1` writes the file.
#[track_caller]
pub fn assert_snapshot(name: &str, output: &str) {
    let mut text = output.to_owned();
    for (pattern, fixed) in [
        (r"VERSION +SERVERS", "VERSION     SERVERS"),
        (r"Fluss 1\.(x|0-SNAPSHOT)", "Fluss 0.9"),
        (r"\bid \d+", "id 7"),
        (r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "f05710c1-e548-4cb2-a52f-a49ae47bb5ac"),
        (r"\bd[0-9a-f]{11}\b", "d3f9a1c0b7e4"),
        (r"-d[0-9a-f]{6}\b", "-d5c81e2"),
    ] {
        text = Regex::new(pattern).unwrap().replace_all(&text, fixed).into();
    }
    let file = path(&format!("tests/e2e/cli/snapshots/{name}"));
    if env::var_os("GENERATE").is_some() {
        fs::write(&file, &text).unwrap();
    }
    assert_eq!(text, fs::read_to_string(Path::new(&file)).unwrap());
}
