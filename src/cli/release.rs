//! `tablekeeper release` removes owner markers and finalizers, and drops nothing.

use std::time::Duration;

use anyhow::bail;
use clap::Args;
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    cluster::{Cluster, ClusterFlags},
    exit::Exit,
    screen,
    screen::{PLAIN, Text},
    target::{AddressFlags, Targets},
};
use crate::{
    api::{AlterJob, Engine, Table, annotation},
    controller::{
        engine_key,
        runtime::{Key, Kind, client, has_finalizer},
    },
    plan::ownership,
    schema::Deletion,
    status::text,
};

/// The command waits this long for the operator to see the edited Tables. It then goes on, since
/// the operator may no longer be running.
const OPERATOR_FOLLOWS_WITHIN: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Options {
    /// The Tables to release
    #[arg(value_name = "TABLE", required_unless_present_any = ["all", "all_namespaces"], conflicts_with_all = ["all", "all_namespaces"])]
    tables: Vec<String>,
    /// Every Table and Engine in the namespace
    #[arg(long)]
    all: bool,
    /// Every Table and Engine in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Leave the owner markers, and do without the engines
    #[arg(long)]
    keep_markers: bool,
    /// Go on although a job or a deletion is unfinished
    #[arg(long)]
    force: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    address: AddressFlags,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let cluster = options.cluster.connect().await?;
    let (tables, jobs, engines) = choose(&cluster, &options).await?;
    let mut targets = Targets::new(&options.address).await?;
    let unfinished = unfinished(&tables, &jobs, &engines);
    unfinished.iter().for_each(screen::warn);
    if !unfinished.is_empty() && !options.force {
        bail!("nothing was released; let that finish, or pass --force");
    }
    let count = text::count(tables.len(), "Table");
    screen::confirm(
        &format!("Set {count} to Observe and Retain, and let go of their tables?"),
        options.yes,
    )?;

    // With this spec, the operator neither marks the table again nor adds a finalizer.
    let released_spec = json!({"management": "Observe", "deletionPolicy": "Retain"});
    let mut edited = Vec::new();
    for table in &tables {
        edited.push(cluster.patch::<Table>(&table.metadata, "spec", released_spec.clone()).await?);
    }
    let deadline = Instant::now() + OPERATOR_FOLLOWS_WITHIN;
    let mut has_failed = false;
    for table in &edited {
        let key = Key::of(&table.metadata);
        let is_behind = |table: Table| {
            table.status.map(|status| status.observed_generation) < table.metadata.generation
        };
        while Instant::now() < deadline && cluster.find(&key).await?.is_some_and(is_behind) {
            sleep(POLL).await;
        }
        if !options.keep_markers
            && let Err(why) = unmark(&cluster, &mut targets, table).await
        {
            screen::warn(format!("the marker of Table {key} stays: {why:#}"));
            has_failed = true;
        }
        remove_finalizer::<Table>(&cluster, &table.metadata).await?;
        Text::default().line(PLAIN, format!("released Table {key}")).print()?;
    }
    for job in jobs.iter().filter(|job| has_finalizer(&job.metadata)) {
        remove_finalizer::<AlterJob>(&cluster, &job.metadata).await?;
    }
    for engine in &engines {
        remove_finalizer::<Engine>(&cluster, &engine.metadata).await?;
    }
    Ok(Exit::finding(has_failed))
}

async fn choose(
    cluster: &Cluster,
    options: &Options,
) -> anyhow::Result<(Vec<Table>, Vec<AlterJob>, Vec<Engine>)> {
    if options.tables.is_empty() {
        let scope = cluster.scope(options.all_namespaces);
        return Ok((
            cluster.list(scope).await?,
            cluster.list(scope).await?,
            cluster.list(scope).await?,
        ));
    }
    let mut tables = Vec::new();
    let mut jobs = Vec::new();
    for name in &options.tables {
        let table = cluster.get(&cluster.key(name.trim_start_matches("table/"))?).await?;
        jobs.extend(cluster.jobs_of(&table).await?);
        tables.push(table);
    }
    Ok((tables, jobs, Vec::new()))
}

/// Describes each open deletion and each running job that a release would abandon.
fn unfinished(tables: &[Table], jobs: &[AlterJob], engines: &[Engine]) -> Vec<String> {
    let of_tables = tables.iter().flat_map(|table| &table.status).flat_map(|status| &status.ledger);
    let of_engines =
        engines.iter().flat_map(|engine| &engine.status).flat_map(|status| &status.deletions);
    let running = jobs.iter().filter(|job| job.phase().has_started() && !job.phase().is_final());
    let running =
        running.map(|job| format!("AlterJob {} is {:?}", Key::of(&job.metadata), job.phase()));
    of_tables.chain(of_engines).map(Deletion::remains).chain(running).collect()
}

/// Removes the owner marker, but only if it names this Table, and either the Table recorded this
/// table or wrote the marker itself.
async fn unmark(cluster: &Cluster, targets: &mut Targets, table: &Table) -> anyhow::Result<()> {
    let key = Key::of(&table.metadata);
    let path = table.current_path();
    let target = targets.get(Some(cluster), &engine_key(table)).await?;
    let Some(live) = target.driver.describe(&path).await? else { return Ok(()) };
    let Some(owner) = live.marker.writer() else { return Ok(()) };
    let is_held = table.status.as_ref().is_some_and(|status| ownership::is_recorded(status, &live));
    if Key::new(&owner.namespace, &owner.name) == key
        && (is_held || Some(&owner.uid) == table.metadata.uid.as_ref())
    {
        target.driver.mark(&path, &live, None).await?;
    }
    Ok(())
}

/// Removes Tablekeeper's finalizer and leaves any others. It tries again after a conflict.
async fn remove_finalizer<K: Kind>(cluster: &Cluster, meta: &ObjectMeta) -> anyhow::Result<()> {
    const ATTEMPTS: usize = 10;
    let key = Key::of(meta);
    for _ in 0..ATTEMPTS {
        let Some(object) = cluster.find::<K>(&key).await?.filter(|it| it.meta().uid == meta.uid)
        else {
            return Ok(());
        };
        if !has_finalizer(object.meta()) {
            return Ok(());
        }
        let record = object.annotations().get(annotation::RECORD).map(String::as_str);
        match client::write_metadata::<K>(&cluster.client, object.meta(), false, record).await {
            Err(error) if error.is_conflict() => sleep(POLL).await,
            Err(_) if cluster.find::<K>(&key).await?.is_none() => return Ok(()),
            result => return Ok(result.map(|_| ())?),
        }
    }
    bail!("{} {key} keeps changing, and keeps its finalizer", K::kind(&()))
}
