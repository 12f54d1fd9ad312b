//! `tablekeeper wait` waits until a resource is Ready, a job has finished, or a Fluss cluster is
//! safe to restart.

use std::time::Duration;

use anyhow::bail;
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    cluster::{Cluster, ClusterFlags, split_kind},
    exit::Exit,
    screen::{GREEN, PLAIN, RED, Text},
    status::readiness,
};
use crate::{
    api::{AlterJob, ConditionType, Conditions, Engine, StepState, Table, annotation},
    controller::runtime::Key,
    status::text::escape_controls,
};

const POLL: Duration = Duration::from_millis(250);
/// Failed reads are tolerated for this long, because the API server may be restarted during a long
/// wait.
const OUTAGE: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Options {
    /// table/NAME, job/NAME or engine/NAME; a bare name is a Table
    #[arg(value_name = "RESOURCE")]
    resource: String,
    /// What to wait for; a job is ready once it has finished
    #[arg(long = "for", value_name = "CONDITION", default_value = "Ready", ignore_case = true)]
    condition: Condition,
    /// When to give up
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
enum Condition {
    #[value(alias = "condition=Ready")]
    Ready,
    #[value(alias = "condition=SafeToRestart")]
    SafeToRestart,
}

#[derive(PartialEq, Eq)]
struct Progress {
    /// This is `None` while the wait goes on, and then says whether it ended in success.
    end: Option<bool>,
    /// These are the buckets that are active or the steps that are done, and their total.
    count: Option<(usize, usize)>,
    message: String,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let wants_safety = options.condition == Condition::SafeToRestart;
    let (kind, name) =
        split_kind(&options.resource, if wants_safety { "Engine" } else { "Table" })?;
    if wants_safety && kind != "Engine" {
        bail!("only an Engine is safe to restart");
    }
    let cluster = options.cluster.connect().await?;
    let key = cluster.key(name)?;
    let token = if wants_safety { Some(ask_for_check(&cluster, &key).await?) } else { None };
    let bar = ProgressBar::new_spinner();
    let began = Instant::now();
    let mut last: Option<(Progress, Instant)> = None;
    loop {
        let progress = match read_progress(&cluster, kind, &key, token.as_deref()).await {
            Ok(Some(progress)) => Some(progress),
            Ok(None) => bail!("{kind} {key} does not exist"),
            Err(_) if last.as_ref().is_some_and(|(_, at)| at.elapsed() < OUTAGE) => None,
            Err(why) => return Err(why),
        };
        if let Some(progress) = progress {
            if let Some(has_succeeded) = progress.end {
                bar.finish_and_clear();
                let style = if has_succeeded { GREEN } else { RED };
                Text::default()
                    .line(style, format!("{kind} {name}: {}", progress.message))
                    .print()?;
                return Ok(Exit::finding(!has_succeeded));
            } else if last.as_ref().is_none_or(|(known, _)| *known != progress) {
                progress.show(&bar)?;
            }
            last = Some((progress, Instant::now()));
        }
        if began.elapsed() >= options.timeout {
            bar.finish_and_clear();
            let why = last.map(|(last, _)| last.message).unwrap_or_default();
            bail!(
                "gave up on {kind} {key} after {}: {why}",
                humantime::format_duration(options.timeout)
            );
        }
        bar.tick();
        sleep(POLL).await;
    }
}

/// Asks the operator for a new scan, and returns the token that will appear in `status.checked`.
/// Without it, a status that an operator left before it died could pass for proof that a restart is
/// safe.
async fn ask_for_check(cluster: &Cluster, key: &Key) -> anyhow::Result<String> {
    let engine: Engine = cluster.get(key).await?;
    if engine.spec.fluss.is_none() {
        bail!("only a Fluss Engine has SafeToRestart");
    }
    let token = format!("t{:016x}", fastrand::u64(..));
    let annotations = json!({"annotations": {annotation::CHECK: token}});
    cluster.patch::<Engine>(&engine.metadata, "metadata", annotations).await?;
    Ok(token)
}

async fn read_progress(
    cluster: &Cluster,
    kind: &str,
    key: &Key,
    token: Option<&str>,
) -> anyhow::Result<Option<Progress>> {
    Ok(match kind {
        "Table" => cluster.find::<Table>(key).await?.map(|table| {
            let status = table.status.unwrap_or_default();
            Progress::of(
                &table.metadata,
                &status.conditions,
                status.buckets.map(|it| (it.active, it.total)),
            )
        }),
        "AlterJob" => cluster.find::<AlterJob>(key).await?.map(|job| {
            let is_over = job.phase().is_final();
            let status = job.status.unwrap_or_default();
            let done = status
                .steps
                .iter()
                .filter(|it| matches!(it.state, StepState::Done | StepState::Skipped));
            // The operator does not update a job that has ended, so its status counts even if its
            // spec was edited later.
            let generation =
                if is_over { Some(status.observed_generation) } else { job.metadata.generation };
            let meta = kube::api::ObjectMeta { generation, ..job.metadata };
            Progress::of(&meta, &status.conditions, Some((done.count(), status.steps.len())))
        }),
        _ => cluster.find::<Engine>(key).await?.map(|engine| match token {
            Some(token) => safety(&engine, token),
            None => {
                Progress::of(&engine.metadata, &engine.status.unwrap_or_default().conditions, None)
            }
        }),
    })
}

fn safety(engine: &Engine, token: &str) -> Progress {
    let status = engine.status.clone().unwrap_or_default();
    // If another client has replaced our token, it asked later, so its scan is recent enough for us
    // too.
    let asked = engine.annotation(annotation::CHECK).unwrap_or(token);
    let is_fresh = status.checked.as_deref() == Some(asked);
    let (end, message) = match status.conditions.get(ConditionType::SafeToRestart) {
        Some(it) if is_fresh || it.status == "Unknown" => {
            ((it.status == "True").then_some(true), it.message.clone())
        }
        _ => (None, "waiting for the operator to scan the cluster".into()),
    };
    Progress { end, count: None, message }
}

impl Progress {
    fn of(
        meta: &kube::api::ObjectMeta,
        conditions: &Conditions,
        count: Option<(usize, usize)>,
    ) -> Self {
        let (style, _, message) = readiness(meta, Some(conditions));
        let end = match style {
            GREEN => Some(true),
            RED => Some(false),
            _ => None,
        };
        Self { end, count: count.filter(|(_, total)| *total > 0), message }
    }

    fn show(&self, bar: &ProgressBar) -> anyhow::Result<()> {
        if bar.is_hidden() {
            let count =
                self.count.map(|(done, total)| format!("[{done}/{total}] ")).unwrap_or_default();
            return Text::default().line(PLAIN, count + &self.message).print();
        }
        let gauge = if self.count.is_some() { "[{bar:20}] {pos}/{len} " } else { "" };
        let style =
            ProgressStyle::with_template(&format!("{{spinner}} {{elapsed}} {gauge}{{wide_msg}}"))?;
        bar.set_style(style.progress_chars("=> "));
        let (done, total) = self.count.unwrap_or_default();
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.set_message(escape_controls(&self.message));
        Ok(())
    }
}
