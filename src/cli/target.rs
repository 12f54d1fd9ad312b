//! Connects a command to an engine, either through an Engine resource or, without Kubernetes, by
//! its address.

use std::{env, fs, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use serde_json::{Value, json};

use super::cluster::{Cluster, ClusterFlags};
use crate::{
    api::Engine,
    controller::{runtime::Key, secrets},
    engine,
    engine::Driver,
    liveness::Liveness,
    net::{Certificates, Credentials, Secrets, Sockets},
    schema::Dialect,
    status::text,
};

const PASSWORD: &str = "TABLEKEEPER_PASSWORD";
const ZOOKEEPER_PASSWORD: &str = "TABLEKEEPER_ZOOKEEPER_PASSWORD";

#[derive(Args)]
#[command(next_help_heading = "An engine's address, for use without Kubernetes")]
pub struct AddressFlags {
    /// A Fluss coordinator or tablet server
    #[arg(long, value_name = "HOST:PORT", value_parser = address, group = "address")]
    fluss: Option<String>,
    /// Fluss's ZooKeeper, and its root if that is not /fluss
    #[arg(long, value_name = "HOST:PORT[/ROOT]", requires = "fluss", conflicts_with = "doris")]
    zookeeper: Option<String>,
    /// Who to log in to ZooKeeper as, with the password in TABLEKEEPER_ZOOKEEPER_PASSWORD
    #[arg(long, value_name = "NAME", requires = "zookeeper")]
    zookeeper_user: Option<String>,
    /// A Doris frontend's MySQL port
    #[arg(long, value_name = "HOST:PORT", value_parser = address, group = "address")]
    doris: Option<String>,
    /// Who to log in as, with the password in TABLEKEEPER_PASSWORD [Doris's default: root]
    #[arg(long, value_name = "NAME", env = "TABLEKEEPER_USER")]
    user: Option<String>,
    /// Read the password from this file instead
    #[arg(long, value_name = "FILE", requires = "address")]
    password_file: Option<PathBuf>,
    /// Use TLS to Doris or to ZooKeeper, trusting the public authorities or those in this file
    #[arg(long, value_name = "CA_FILE", requires = "address", num_args = 0..=1, require_equals = true)]
    tls: Option<Option<PathBuf>>,
}

/// The flags of a command that works on one engine.
#[derive(Args)]
pub struct TargetFlags {
    /// The Engine, as NAME or NAMESPACE/NAME [default: the only one in the namespace]
    #[arg(long, value_name = "NAME")]
    pub engine: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterFlags,
    #[command(flatten)]
    address: AddressFlags,
}

/// A command scans its engine only if it listens to the scans, as `doctor` does.
pub const SCAN_INTERVAL: Duration = Duration::from_secs(1);

/// An engine that has answered.
pub struct Target {
    /// If an address was given, this Engine is made up from the flags and has no UID.
    pub engine: Engine,
    pub driver: Driver,
    pub cluster: engine::Cluster,
    pub dialect: Arc<dyn Dialect>,
}

fn address(text: &str) -> Result<String, &'static str> {
    let is_whole = text.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && !host.contains(['/', '@']) && port.parse::<u16>().is_ok()
    });
    is_whole.then(|| text.into()).ok_or("must be HOST:PORT")
}

impl AddressFlags {
    /// Connects to the address in the flags. Returns `None` if no address was given.
    pub async fn open(&self) -> anyhow::Result<Option<Target>> {
        let tls = self.tls.as_ref().map(|_| json!({}));
        let (name, spec) = match (&self.fluss, &self.doris) {
            (Some(_), _) if tls.is_some() && self.zookeeper.is_none() => {
                bail!("Fluss has no TLS, so --tls needs --zookeeper")
            }
            (Some(address), _) => {
                let zookeeper = self.zookeeper.as_deref().map(|given| {
                    let (connect, root) = given.split_at(given.find('/').unwrap_or(given.len()));
                    json!({"connect": connect, "root": Some(root).filter(|root| !root.is_empty()), "tls": tls})
                });
                ("fluss", json!({"bootstrap": [address], "zookeeper": zookeeper}))
            }
            (_, Some(address)) => ("doris", json!({"endpoints": [address], "tls": tls})),
            _ => return Ok(None),
        };
        let engine = Engine::new(name, serde_json::from_value(json!({name: spec}))?);
        let authority = self.tls.clone().flatten().map(read).transpose()?;
        let certificates =
            authority.map(|pem| Certificates { authority: Some(pem.into()), client: None });
        let zookeeper_credentials = match self.zookeeper_user.clone() {
            Some(username) => {
                let password = env::var(ZOOKEEPER_PASSWORD).map_err(|_| {
                    anyhow!("--zookeeper-user needs a password in {ZOOKEEPER_PASSWORD}")
                })?;
                Some(Credentials { username, password })
            }
            None => None,
        };
        let secrets =
            Secrets { credentials: self.credentials()?, zookeeper_credentials, certificates };
        Ok(Some(Target::open(engine, secrets).await?))
    }

    fn credentials(&self) -> anyhow::Result<Option<Credentials>> {
        let password = match self.password_file.clone().map(read).transpose()? {
            Some(text) => {
                Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
            }
            None => env::var(PASSWORD).ok(),
        };
        let username = match (self.user.clone(), &password) {
            (None, None) => return Ok(None),
            (None, Some(_)) if self.fluss.is_some() => bail!("a password was given, but no --user"),
            (user, _) => user.unwrap_or("root".into()),
        };
        Ok(Some(Credentials { username, password: password.unwrap_or_default() }))
    }
}

fn read(file: PathBuf) -> anyhow::Result<String> {
    fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))
}

impl TargetFlags {
    /// Connects to the engine. It also returns the connection to Kubernetes, if the Engine was read
    /// from there.
    pub async fn open(&self) -> anyhow::Result<(Target, Option<Cluster>)> {
        if let Some(target) = self.address.open().await? {
            return Ok((target, None));
        }
        let cluster = self.cluster.connect().await;
        let cluster =
            cluster.map_err(|why| anyhow!("{why}; to do without, pass --fluss or --doris"))?;
        let key = match &self.engine {
            Some(name) => cluster.key(name)?,
            None => only_engine(&cluster).await?,
        };
        Ok((Target::of(&cluster, &key).await?, Some(cluster)))
    }
}

/// Returns a Table's `engineRef` for an Engine that is given as NAME or NAMESPACE/NAME.
pub fn engine_ref(engine: &str) -> Value {
    match engine.split_once('/') {
        Some((namespace, name)) => json!({"name": name, "namespace": namespace}),
        None => json!({"name": engine}),
    }
}

pub async fn only_engine(cluster: &Cluster) -> anyhow::Result<Key> {
    let namespace = &cluster.namespace;
    match &cluster.list::<Engine>(Some(namespace)).await?[..] {
        [only] => Ok(Key::of(&only.metadata)),
        [] => bail!("namespace {namespace} has no Engine; pass --engine, --fluss or --doris"),
        all => {
            let names = text::list(all.iter().map(|engine| Key::of(&engine.metadata).name));
            bail!("namespace {namespace} has the Engines {names}; choose one with --engine")
        }
    }
}

impl Target {
    pub async fn of(cluster: &Cluster, key: &Key) -> anyhow::Result<Self> {
        let engine: Engine = cluster.find(key).await?.with_context(|| {
            format!("Engine {key} does not exist; apply it first, or pass --fluss or --doris")
        })?;
        let secrets = secrets::read(&cluster.client, &engine).await?;
        Self::open(engine, secrets).await.with_context(|| format!("Engine {key}"))
    }

    async fn open(engine: Engine, secrets: Secrets) -> anyhow::Result<Self> {
        let driver = Driver::open(
            &engine.spec.endpoint()?,
            secrets,
            Arc::new(Sockets),
            SCAN_INTERVAL,
            &Liveness::default(),
        );
        Ok(Self { cluster: driver.reach().await?, dialect: driver.dialect().await, engine, driver })
    }
}

/// The engines of many Tables. Each is tried only once, and a failure is remembered too.
#[derive(Default)]
pub struct Targets {
    /// The engine whose address was given in the flags. It stands in for every Engine.
    pub given: Option<Arc<Target>>,
    known: Vec<(Key, Result<Arc<Target>, String>)>,
}

impl Targets {
    pub async fn new(flags: &AddressFlags) -> anyhow::Result<Self> {
        Ok(Self { given: flags.open().await?.map(Arc::new), known: Vec::new() })
    }

    pub async fn get(
        &mut self,
        cluster: Option<&Cluster>,
        key: &Key,
    ) -> anyhow::Result<Arc<Target>> {
        if let Some(target) = &self.given {
            return Ok(target.clone());
        }
        let opened = match self.known.iter().find(|(known, _)| known == key) {
            Some((_, opened)) => opened.clone(),
            None => {
                let opened = Target::of(cluster.context("there is no cluster")?, key).await;
                let opened = opened.map(Arc::new).map_err(|why| format!("{why:#}"));
                self.known.push((key.clone(), opened.clone()));
                opened
            }
        };
        opened.map_err(|why| anyhow!(why))
    }
}
