//! The programs and jars that the testbed runs. They are fetched once, into a cache.

use std::{
    env,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use anyhow::{Context, Result, anyhow, ensure};
use sha2::{Digest, Sha256};

use crate::process::{output, scratch_directory};

/// The version of the control plane, unless `TABLEKEEPER_TEST_KUBERNETES` names another.
const KUBERNETES: &str = "1.34.3";

const PACKAGES: [&str; 7] = [
    "etcd=3.4.16",
    "kubernetes-client=1.34.3",
    "kubernetes-helm=4.2.0",
    "openjdk=17.0.18",
    "luajit=2.1",
    "maven=3.9",
    "openssl=3",
];

/// Maven coordinates, and the jar's SHA-256.
type Jar = (&'static str, &'static str);

/// The release of Fluss, unless `TABLEKEEPER_TEST_FLUSS` names another version or a folder of jars.
const FLUSS: &str = "0.9.1-incubating";
/// The SHA-256 of each of its jars.
const FLUSS_JARS: [(&str, &str); 4] = [
    ("fluss-server", "fdda82aa7cc936086c420090920836066d48d741cf7e0aadde3c0e6f0832a169"),
    ("fluss-client", "6921994a2067704ac714cb03cc727ff8448453815eda83b792cd6f937fc491d2"),
    ("fluss-lake-paimon", "b14ba33929f3c2e15d7d2220d1f5337217c74971f3c7e59d33625047ca68192b"),
    ("fluss-lake-iceberg", "b9d8aa37a1a1a1eb14c1a365ae40e8114dcff26367cdc08156ae4f6d0d911d93"),
];
/// What Fluss's own distribution puts beside its lake plugins, for 0.9 and for later releases.
const PAIMON: [Jar; 2] = [
    (
        "org.apache.paimon:paimon-bundle:1.3.1",
        "ec0a91c0cf6c1da46c7175b7778e3207395eca10272d891fa49770ec7a780162",
    ),
    (
        "org.apache.paimon:paimon-bundle:1.4.2",
        "85a1587409e6c044b46eb20370a46ecd288576b8bc7aadf6b0432a4f2370f5d1",
    ),
];
const HADOOP: Jar = (
    "org.apache.flink:flink-shaded-hadoop-2-uber:2.8.3-10.0",
    "492b2a559f2a1dad3808b51d9a26a575dbb1202004c9f85f5059c520e0632127",
);
const LOGGING: [Jar; 4] = [
    (
        "org.apache.logging.log4j:log4j-api:2.25.4",
        "c4b642a7f047275215de117e0e3847eb2c7711d84a0aa7433e7b3c096daf341d",
    ),
    (
        "org.apache.logging.log4j:log4j-core:2.25.4",
        "10fee2c0485d54fa44ee75d314f6295508f7b932281873db61a91b88073200e6",
    ),
    (
        "org.apache.logging.log4j:log4j-slf4j-impl:2.25.4",
        "7ac68a0afcc83d54f48d116d79370a43f0a2a6b71b5c1d6dda943bb6a95ddbaa",
    ),
    (
        "org.apache.logging.log4j:log4j-1.2-api:2.25.4",
        "7b1a61507950ea67b3d6b11437ee37fad9db06f855c92c25c08aee074c757395",
    ),
];

/// The SHA-256 of the hashes of all the jars that flink/pom.xml needs, in the order of their names.
const FLINK_JARS: &str = "4dfb3feb6102b0881a72d017f7c1a924351272b20bf647b00399d0ea08e5b02e";

pub struct Tools {
    programs: PathBuf,
    control_plane: PathBuf,
    logging_jars: Vec<PathBuf>,
    pub server_jars: Vec<PathBuf>,
    /// Whether the Fluss under test is of release 0.9.
    pub is_fluss_0_9: bool,
    pub client_jars: Vec<PathBuf>,
}

pub fn tools() -> &'static Tools {
    static TOOLS: LazyLock<Result<Tools>> = LazyLock::new(Tools::install);
    TOOLS.as_ref().unwrap_or_else(|error| panic!("cannot set up the testbed: {error:#}"))
}

/// What Helm prints for a command that needs no cluster.
#[track_caller]
pub fn run_helm(arguments: &[&str]) -> String {
    output(tools().command("helm", &scratch_directory()).args(arguments)).expect("helm")
}

/// What a Lua 5.1 program prints.
#[track_caller]
pub fn run_lua(program: &str) -> String {
    output(tools().command("luajit", &scratch_directory()).args(["-e", program])).expect("Lua")
}

impl Tools {
    pub fn path(&self, program: &str) -> PathBuf {
        let prefix =
            if program.starts_with("kube-") { &self.control_plane } else { &self.programs };
        prefix.join("bin").join(program)
    }

    /// Gets none of our environment, so it can find no kubeconfig, proxy or option of the user's.
    pub fn command(&self, program: &str, home: &Path) -> Command {
        let mut command = Command::new(self.path(program));
        command.env_clear().env("HOME", home).current_dir(home);
        command
    }

    fn install() -> Result<Self> {
        let cache = cache_directory()?;
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;

        let programs = install_programs(&cache, &PACKAGES)?;
        let version = env::var("TABLEKEEPER_TEST_KUBERNETES").unwrap_or(KUBERNETES.into());
        let control_plane = install_programs(&cache, &[&format!("kubernetes-server={version}")])?;
        let jar =
            |(coordinates, hash): &Jar| install_jar(coordinates, Some(hash), &cache, &programs);
        let logging: Vec<PathBuf> = LOGGING.iter().map(jar).collect::<Result<_>>()?;
        let server = fluss_jar("fluss-server", &cache, &programs)?;
        let is_fluss_0_9 = server
            .file_name()
            .is_some_and(|it| it.to_string_lossy().starts_with("fluss-server-0.9"));
        let reporter = build_reporter(&cache, &programs, &server)?;
        let server_jars = [vec![server, reporter], logging.clone()].concat();
        let client_jars =
            [vec![fluss_jar("fluss-client", &cache, &programs)?], logging.clone()].concat();
        Ok(Self {
            programs,
            control_plane,
            logging_jars: logging,
            server_jars,
            is_fluss_0_9,
            client_jars,
        })
    }
}

fn cache_directory() -> Result<PathBuf> {
    let from = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared = from("XDG_CACHE_HOME").or_else(|| Some(from("HOME")?.join(".cache")));
    let cache = from("TABLEKEEPER_TESTBED_CACHE").or(shared.map(|s| s.join("tablekeeper-testbed")));
    Ok(std::path::absolute(cache.context("set HOME or TABLEKEEPER_TESTBED_CACHE")?)?)
}

fn install_programs(cache: &Path, packages: &[&str]) -> Result<PathBuf> {
    let prefix = cache.join(format!("programs-{}", &sha256(packages.join(" "))[..8]));
    let complete = prefix.join("complete");
    if !complete.exists() {
        let installer = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path);
        let installer = installer.context("one of micromamba, mamba and conda must be on PATH")?;
        announce(&format!("Installing {} into {}", packages.join(", "), cache.display()));
        fs::remove_dir_all(&prefix).ok();
        let mut create = Command::new(installer);
        create.args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]);
        output(create.arg("--prefix").arg(&prefix).args(packages)).map_err(|why| anyhow!(why))?;
        File::create(complete)?;
    }
    Ok(prefix)
}

/// Finds one of Fluss's jars in the folder that the environment names, or fetches it.
fn fluss_jar(name: &str, cache: &Path, programs: &Path) -> Result<PathBuf> {
    let source = env::var("TABLEKEEPER_TEST_FLUSS").ok().filter(|it| !it.is_empty());
    let source = source.unwrap_or(FLUSS.into());
    if source.contains('/') {
        let is_it = |file: &PathBuf| {
            let file = file.file_name().unwrap_or_default().to_string_lossy();
            file.starts_with(&format!("{name}-")) && file.ends_with(".jar")
        };
        let files = fs::read_dir(&source).with_context(|| format!("cannot read {source}"))?;
        let jar = files.flatten().map(|file| file.path()).find(is_it);
        return Ok(std::path::absolute(
            jar.with_context(|| format!("{source} has no {name}-*.jar"))?,
        )?);
    }
    let pinned = FLUSS_JARS.iter().find(|(jar, _)| *jar == name && source == FLUSS);
    install_jar(
        &format!("org.apache.fluss:{name}:{source}"),
        pinned.map(|it| it.1),
        cache,
        programs,
    )
}

/// The class path of a lake's catalog, `paimon` or `iceberg`. It is fetched when a test needs it.
pub fn lake_jars(format: &str) -> Vec<PathBuf> {
    let install = || -> Result<Vec<PathBuf>> {
        let (Tools { programs, is_fluss_0_9, .. }, cache) = (tools(), cache_directory()?);
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;
        let mut jars = vec![fluss_jar(&format!("fluss-lake-{format}"), &cache, programs)?];
        let paimon = (format == "paimon").then_some(PAIMON[usize::from(!is_fluss_0_9)]);
        for (coordinates, hash) in paimon.into_iter().chain([HADOOP]) {
            jars.push(install_jar(coordinates, Some(hash), &cache, programs)?);
        }
        Ok(jars)
    };
    install().unwrap_or_else(|error| panic!("cannot set up {format}: {error:#}"))
}

fn install_jar(
    coordinates: &str,
    hash: Option<&str>,
    cache: &Path,
    programs: &Path,
) -> Result<PathBuf> {
    let name = coordinates.split(':').skip(1).collect::<Vec<_>>().join("-");
    let jar = cache.join(format!("{name}.jar"));
    let is_intact =
        || fs::read(&jar).is_ok_and(|bytes| hash.is_none_or(|hash| sha256(bytes) == hash));
    if !is_intact() {
        announce(&format!("Fetching {coordinates}"));
        fs::remove_file(&jar).ok();
        let mut maven = maven(programs);
        maven.current_dir(cache).arg("dependency:copy");
        maven.arg(format!("-Dartifact={coordinates}"));
        maven.arg(format!("-DoutputDirectory={}", cache.display()));
        output(&mut maven).map_err(|why| anyhow!("cannot fetch {coordinates}: {why}"))?;
        ensure!(is_intact(), "{coordinates} does not have its pinned SHA-256");
    }
    Ok(jar)
}

/// The user's Maven comes first: conda's JDK does not read the system's certificates.
fn maven(programs: &Path) -> Command {
    let mut maven = on_path("mvn").map(Command::new).unwrap_or_else(|| {
        let mut ours = Command::new(programs.join("bin/mvn"));
        ours.env("JAVA_HOME", programs.join("lib/jvm"));
        ours
    });
    maven.args(["-q", "-B"]);
    maven
}

/// Flink's class path. It is fetched for the first test that needs it.
pub fn flink_jars() -> &'static [PathBuf] {
    static JARS: LazyLock<Result<Vec<PathBuf>>> = LazyLock::new(install_flink);
    JARS.as_ref().unwrap_or_else(|error| panic!("cannot set up Flink: {error:#}"))
}

fn install_flink() -> Result<Vec<PathBuf>> {
    let Tools { programs, logging_jars, .. } = tools();
    let directory = cache_directory()?.join(format!("flink-{}", &FLINK_JARS[..8]));
    fs::create_dir_all(&directory)?;
    let lock = File::create(directory.join("lock"))?;
    lock.lock()?;
    let found = || -> Result<(Vec<PathBuf>, String)> {
        let files = fs::read_dir(&directory)?.flatten().map(|file| file.path());
        let mut jars =
            Vec::from_iter(files.filter(|it| it.extension().is_some_and(|end| end == "jar")));
        jars.sort();
        let hashes: String =
            jars.iter().map(|jar| fs::read(jar).map(sha256)).collect::<Result<_, _>>()?;
        Ok((jars, sha256(hashes)))
    };
    if found()?.1 != FLINK_JARS {
        announce("Fetching Flink");
        found()?.0.iter().try_for_each(fs::remove_file)?;
        fs::write(directory.join("pom.xml"), include_str!("flink/pom.xml"))?;
        let copy =
            ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=."];
        output(maven(programs).current_dir(&directory).args(copy)).map_err(|why| anyhow!(why))?;
    }
    let (jars, hash) = found()?;
    ensure!(hash == FLINK_JARS, "Flink's jars have the SHA-256 {hash}, and not their pinned one");
    Ok([jars, logging_jars.clone()].concat())
}

/// Gives a directory for the class path.
fn build_reporter(cache: &Path, programs: &Path, server: &Path) -> Result<PathBuf> {
    const SOURCE: &str = include_str!("fluss/Gauges.java");
    let classes = cache.join(format!("reporter-{}", &sha256(SOURCE)[..8]));
    let services = classes.join("META-INF/services");
    let plugins = services.join("org.apache.fluss.metrics.reporter.MetricReporterPlugin");
    if !plugins.exists() {
        fs::create_dir_all(&services)?;
        fs::write(classes.join("Gauges.java"), SOURCE)?;
        let mut javac = Command::new(programs.join("bin/javac"));
        javac.current_dir(&classes).args(["-proc:none", "-cp"]).arg(server).arg("Gauges.java");
        output(&mut javac).map_err(|why| anyhow!(why))?;
        fs::write(plugins, "Gauges")?;
    }
    Ok(classes)
}

fn on_path(program: &str) -> Option<PathBuf> {
    let directories = env::var_os("PATH")?;
    env::split_paths(&directories).map(|directory| directory.join(program)).find(|p| p.is_file())
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// Goes past the test harness's capture, so that a long first run explains itself.
fn announce(message: &str) {
    writeln!(io::stderr(), "{message}").ok();
}
