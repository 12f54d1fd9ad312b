//! `tablekeeper status` lists Engines and Tables, or shows one Table in detail.

mod freshness;
mod map;

use std::{slice, time::Duration};

use anstyle::Style;
use clap::Args;
use jiff::Timestamp;
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;

use super::{
    cluster::{Cluster, ClusterFlags, split_kind},
    exit::Exit,
    screen,
    screen::{BOLD, DIM, Format, GREEN, PLAIN, RED, Span, Text, YELLOW},
    target::{AddressFlags, Targets},
};
use crate::{
    api::{AlterJob, ConditionType, Conditions, Engine, Finding, Table},
    controller::{engine_key, runtime::Key},
    engine::{Observed, Replicas, fluss::client::ReplicaStatus},
    status::text,
};

#[derive(Args)]
pub struct Options {
    /// One Table, to see its buckets and jobs
    #[arg(value_name = "TABLE")]
    table: Option<String>,
    /// List every namespace
    #[arg(short = 'A', long, conflicts_with = "table")]
    all_namespaces: bool,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    /// How long to wait for the operator to check again; with 0s it is not asked
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    address: AddressFlags,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let cluster = options.cluster.connect().await?;
    match options.table.as_deref().map(|name| split_kind(name, "Table")).transpose()? {
        Some(("Table", name)) => show_table(&cluster, &cluster.key(name)?, &options).await?,
        Some(_) => anyhow::bail!("status takes a Table, or nothing"),
        None => show_all(&cluster, &options).await?,
    }
    Ok(Exit::Fine)
}

/// Sums up a resource's conditions as a colour, one word and a message. Green means Ready, red
/// means Stalled, and yellow means anything else.
pub fn readiness(meta: &ObjectMeta, conditions: Option<&Conditions>) -> (Style, String, String) {
    let ready = conditions.and_then(|conditions| conditions.get(ConditionType::Ready));
    match ready.filter(|ready| ready.observed_generation == meta.generation) {
        None => (
            YELLOW,
            "Unseen".into(),
            "the operator has not seen this spec yet; if that lasts, it is not running".into(),
        ),
        Some(ready) if ready.status == "True" => (GREEN, "Ready".into(), ready.message.clone()),
        Some(ready) => {
            let is_stalled = conditions.is_some_and(|it| it.is_true(ConditionType::Stalled));
            (if is_stalled { RED } else { YELLOW }, ready.reason.clone(), ready.message.clone())
        }
    }
}

fn cell(text: impl ToString) -> Span {
    (PLAIN, text.to_string())
}

/// Returns the cells for a resource's status and message. The message is empty if the resource is
/// Ready.
fn readiness_cells(meta: &ObjectMeta, conditions: Option<&Conditions>, is_old: bool) -> [Span; 2] {
    match readiness(meta, conditions) {
        (GREEN, _, _) if is_old => [(YELLOW, "Was ready".into()), cell("")],
        (GREEN, word, _) => [(GREEN, word), cell("")],
        (style, word, why) => [(style, word), cell(why)],
    }
}

/// Says how long a finding has lasted, as in " (for 3m)".
pub fn age(finding: &Finding) -> String {
    let Some(since) = finding.since else { return String::new() };
    let age = Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default();
    let seconds = age.as_secs().max(1);
    let rounded = if seconds < 60 { seconds } else { seconds / 60 * 60 };
    format!(" (for {})", text::duration(Duration::from_secs(rounded)))
}

async fn show_all(cluster: &Cluster, options: &Options) -> anyhow::Result<()> {
    let scope = cluster.scope(options.all_namespaces);
    let engines = cluster.list::<Engine>(scope).await?;
    let tables = cluster.list::<Table>(scope).await?;
    let doubt = freshness::doubt(cluster, &engines, &tables, options.timeout).await;
    let is_old = doubt.is_some();
    let engines = cluster.list::<Engine>(scope).await?;
    let tables = cluster.list::<Table>(scope).await?;
    let name = |meta: &ObjectMeta| {
        if scope.is_some() { Key::of(meta).name.to_string() } else { Key::of(meta).to_string() }
    };
    let engine_row = |engine: &Engine| {
        let status = engine.status.clone().unwrap_or_default();
        let safe = status.conditions.get(ConditionType::SafeToRestart).map_or("-", |it| &it.status);
        let row = [
            cell(name(&engine.metadata)),
            cell(status.version.as_deref().unwrap_or("-")),
            cell(status.servers.len()),
            cell(if is_old && safe == "True" { "Unknown" } else { safe }),
            cell(status.finding_counts.values().sum::<usize>()),
        ];
        Vec::from_iter(row.into_iter().chain(readiness_cells(
            &engine.metadata,
            Some(&status.conditions),
            is_old,
        )))
    };
    let table_row = |table: &Table| {
        let status = table.status.clone().unwrap_or_default();
        let row = [
            cell(name(&table.metadata)),
            cell(&table.spec.engine_ref.name),
            cell(table.path()),
            cell(status.buckets.map_or("-".into(), |it| format!("{}/{}", it.active, it.total))),
        ];
        Vec::from_iter(row.into_iter().chain(readiness_cells(
            &table.metadata,
            Some(&status.conditions),
            is_old,
        )))
    };
    screen::show(
        options.output,
        &json!({"engines": engines, "tables": tables, "isFresh": !is_old}),
        |text| {
            warn_of_age(doubt.as_deref(), text);
            if !engines.is_empty() {
                let heading =
                    ["ENGINE", "VERSION", "SERVERS", "SAFE TO RESTART", "FINDINGS", "STATUS", ""];
                text.table(&heading, engines.iter().map(engine_row).collect());
                for engine in &engines {
                    list_findings(
                        engine,
                        (engines.len() > 1).then(|| name(&engine.metadata)),
                        text,
                    );
                }
                text.blank();
            }
            match &tables[..] {
                [] => text.line(
                    PLAIN,
                    format!(
                        "No Tables in {}.",
                        scope.map_or("any namespace".into(), |it| format!("namespace {it}"))
                    ),
                ),
                _ => text.table(
                    &["TABLE", "ENGINE", "NAME", "BUCKETS", "STATUS", ""],
                    tables.iter().map(table_row).collect(),
                ),
            };
        },
    )
}

/// `name` is given if the findings could be taken for those of another Engine.
fn list_findings(engine: &Engine, name: Option<String>, text: &mut Text) {
    let findings = engine.status.as_ref().map_or(&[][..], |status| &status.findings);
    if let Some(name) = name.filter(|_| !findings.is_empty()) {
        text.blank().line(BOLD, format!("Findings of Engine {name}"));
    }
    for finding in findings {
        text.spans([
            (YELLOW, format!("  {}{} ", finding.kind, age(finding))),
            cell(format!("{} {}", finding.table, finding.detail).trim()),
        ]);
    }
}

fn warn_of_age(doubt: Option<&str>, text: &mut Text) {
    if let Some(doubt) = doubt {
        text.line(YELLOW, doubt).blank();
    }
}

async fn show_table(cluster: &Cluster, key: &Key, options: &Options) -> anyhow::Result<()> {
    let table: Table = cluster.get(key).await?;
    let doubt = freshness::doubt(cluster, &[], slice::from_ref(&table), options.timeout).await;
    let table: Table = cluster.get(key).await?;
    let jobs = cluster.jobs_of(&table).await?;
    let status = table.status.clone().unwrap_or_default();
    let replica_status = match status.table_id {
        Some(_) => read_replica_status(cluster, &table, &options.address).await,
        None => Ok(None),
    };
    let blocks = map::blocks(replica_status.as_ref().ok().and_then(Option::as_ref), &status.ledger);
    screen::show(
        options.output,
        &json!({"table": table, "jobs": jobs, "map": blocks, "isFresh": doubt.is_none()}),
        |text| {
            warn_of_age(doubt.as_deref(), text);
            let id = status.table_id.map(|id| format!(", id {id}")).unwrap_or_default();
            let place = format!(" ({}{id}) on Engine {}", table.current_path(), engine_key(&table));
            text.spans([(BOLD, format!("Table {}", table.name_any())), cell(place)]);
            explain(cluster, &table, doubt.is_some(), text);
            map::write(&blocks, text);
            if let Err(why) = &replica_status {
                text.blank().line(
                    DIM,
                    format!("There is no map, since the engine cannot be asked from here: {why:#}"),
                );
                for leader in &status.leaders {
                    text.line(PLAIN, format!("  server {} leads {}", leader.server, leader.count));
                }
            }
            if !jobs.is_empty() {
                text.blank().table(
                    &["JOB", "PHASE", "PROGRESS", "DIGEST", ""],
                    jobs.iter().map(job_row).collect(),
                );
            }
        },
    )
}

/// Asks Fluss for the status of the table's replicas. Returns `None` on Doris, and if the table is
/// gone or has another id than the Table recorded.
async fn read_replica_status(
    cluster: &Cluster,
    table: &Table,
    address: &AddressFlags,
) -> anyhow::Result<Option<ReplicaStatus>> {
    let target = Targets::new(address).await?.get(Some(cluster), &engine_key(table)).await?;
    let path = table.current_path();
    let id = table.status.as_ref().and_then(|status| status.table_id);
    Ok(match target.driver.observe(&path).await? {
        Some(Observed { live, replicas: Replicas::Fluss(_, status) }) if Some(live.id) == id => {
            Some(status)
        }
        _ => None,
    })
}

fn explain(cluster: &Cluster, table: &Table, is_old: bool, text: &mut Text) {
    let status = table.status.clone().unwrap_or_default();
    let (style, _, why) = readiness(&table.metadata, Some(&status.conditions));
    let (style, word) = match style {
        GREEN if is_old => (YELLOW, "Was ready: "),
        GREEN => (GREEN, "Ready: "),
        RED => (RED, "Not Ready, and it needs a person: "),
        _ => (style, "Not Ready yet: "),
    };
    text.spans([(style, word.into()), cell(&why)]);
    let others = [
        (ConditionType::ReplicasInSync, "False", "Out of sync: "),
        (ConditionType::Drifted, "True", "Left alone: "),
    ];
    for (kind, amiss, title) in others {
        if let Some(condition) =
            status.conditions.get(kind).filter(|it| it.status == amiss && it.message != why)
        {
            text.spans([(YELLOW, title.into()), cell(&condition.message)]);
        }
    }
    if let Some(digest) = status.digest {
        let approve = cluster.command("approve", "table", &Key::of(&table.metadata));
        text.line(PLAIN, format!("To see the plan and approve {digest}: {approve}"));
    }
}

fn job_row(job: &AlterJob) -> Vec<Span> {
    let status = job.status.clone().unwrap_or_default();
    let [(style, _), why] = readiness_cells(&job.metadata, Some(&status.conditions), false);
    let or_dash = |text: Option<String>| cell(text.unwrap_or("-".into()));
    vec![
        cell(job.name_any()),
        (style, format!("{:?}", job.phase())),
        or_dash(status.progress),
        or_dash(status.digest),
        why,
    ]
}
