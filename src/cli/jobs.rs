//! `tablekeeper approve` and `tablekeeper cancel`, which each set one field of an AlterJob.

use anyhow::{Context, bail};
use clap::Args;
use kube::ResourceExt;
use serde_json::json;

use super::{
    cluster::{Cluster, ClusterFlags, split_kind},
    exit::Exit,
    plan::write_steps,
    screen,
    screen::{BOLD, PLAIN, Text},
};
use crate::{
    api::{AlterJob, Phase, StepState, Table},
    controller::runtime::Key,
    plan::preview::Statement,
    status::text,
};

#[derive(Args)]
pub struct Job {
    /// An AlterJob, or table/NAME for that Table's one open job
    #[arg(value_name = "JOB")]
    name: String,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Args)]
pub struct ApproveOptions {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Do not ask, and approve only if the job has this digest
    #[arg(long, value_name = "DIGEST")]
    digest: Option<String>,
    #[command(flatten)]
    job: Job,
}

pub async fn approve(options: ApproveOptions) -> anyhow::Result<Exit> {
    let (cluster, job) = options.job.find().await?;
    let name = job.name_any();
    let status = job.status.clone().unwrap_or_default();
    let digest = match status.digest {
        Some(digest) if job.phase() == Phase::AwaitingApproval => digest,
        _ => bail!("AlterJob {name} is {:?}, and awaits no approval", job.phase()),
    };
    let steps =
        status.steps.into_iter().filter(|step| step.state != StepState::Skipped).map(|step| {
            Statement {
                statement: step.statement,
                rewrites: step.rewrites,
                loses_data: step.destructive,
                breaks_views: step.breaks_views,
                note: step.note,
            }
        });
    let mut text = Text::default();
    text.line(
        BOLD,
        format!("AlterJob {name} on Table {}, with digest {digest}:", job.spec.table_ref.name),
    );
    write_steps(&Vec::from_iter(steps), &mut text);
    text.print()?;
    if let Some(expected) = options.digest.as_ref().filter(|expected| **expected != digest) {
        bail!("its digest is not {expected}, so nothing was approved");
    }
    screen::confirm("Approve it?", options.yes || options.digest.is_some())?;
    cluster.patch::<AlterJob>(&job.metadata, "spec", json!({"approve": digest})).await?;
    let wait = cluster.command("wait", "job", &Key::of(&job.metadata));
    Text::default().line(PLAIN, format!("Approved. To follow it: {wait}")).print()?;
    Ok(Exit::Fine)
}

pub async fn cancel(options: Job) -> anyhow::Result<Exit> {
    let (cluster, job) = options.find().await?;
    let name = job.name_any();
    if matches!(job.phase(), Phase::Finished | Phase::Failed) {
        bail!("AlterJob {name} is already {:?}", job.phase());
    }
    cluster.patch::<AlterJob>(&job.metadata, "spec", json!({"cancel": true})).await?;
    Text::default()
        .line(PLAIN, format!("AlterJob {name} is to be cancelled. Changes that it has made stay."))
        .print()?;
    Ok(Exit::Fine)
}

impl Job {
    async fn find(&self) -> anyhow::Result<(Cluster, AlterJob)> {
        let (kind, name) = split_kind(&self.name, "AlterJob")?;
        let cluster = self.cluster.connect().await?;
        let key = cluster.key(name)?;
        let job = match kind {
            "AlterJob" => named(&cluster, &key).await?,
            "Table" => open_job(&cluster, &cluster.get(&key).await?).await?,
            _ => bail!("an Engine has no jobs"),
        };
        Ok((cluster, job))
    }
}

/// Reads the AlterJob with that key. If a Table has the name instead, the error says how to name that.
pub async fn named(cluster: &Cluster, key: &Key) -> anyhow::Result<AlterJob> {
    match cluster.find(key).await? {
        Some(job) => Ok(job),
        None if matches!(cluster.find::<Table>(key).await, Ok(Some(_))) => {
            bail!("AlterJob {key} does not exist; to name the Table, write table/{}", key.name)
        }
        None => bail!("AlterJob {key} does not exist"),
    }
}

async fn open_job(cluster: &Cluster, table: &Table) -> anyhow::Result<AlterJob> {
    let key = Key::of(&table.metadata);
    let mut jobs = cluster.jobs_of(table).await?;
    jobs.retain(|job| !job.phase().is_final());
    if jobs.len() > 1 {
        let names = text::list(jobs.iter().map(AlterJob::name_any));
        bail!("Table {key} has the open jobs {names}; name one");
    }
    jobs.pop().with_context(|| match table.stall() {
        Some(stall) => format!("Table {key} has no open job, and says: {}", stall.message),
        None => format!("Table {key} has no open job"),
    })
}
