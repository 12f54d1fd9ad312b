//! `tablekeeper wait` waits until a resource is Ready, a job has finished, or a cluster is safe
//! to restart.

use std::time::Duration;

use anyhow::bail;
use clap::{Args, ValueEnum};

use super::{
    check,
    cluster::{Cluster, ClusterFlags, split_kind},
    exit::Exit,
    progress,
    progress::Progress,
    screen,
    screen::{GREEN, RED},
    status::readiness,
};
use crate::{
    api::{AlterJob, ConditionType, Conditions, Engine, StepState, Table},
    controller::runtime::Key,
};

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

#[derive(Clone, Copy)]
struct Goal {
    wants_safety: bool,
    /// Whether a status counts only once it shows the check that was asked for.
    needs_check: bool,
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
    let goal = Goal {
        wants_safety,
        needs_check: ask_for_check(&cluster, kind, &key, wants_safety).await?,
    };
    let read = async || read_progress(&cluster, kind, &key, goal).await;
    progress::follow(kind, &key, options.timeout, read).await
}

/// Asks the operator for a new check, and returns whether an answer is to be waited for. The end of
/// a job is a fact that does not age.
async fn ask_for_check(
    cluster: &Cluster,
    kind: &str,
    key: &Key,
    wants_safety: bool,
) -> anyhow::Result<bool> {
    let asked = match kind {
        "AlterJob" => return Ok(false),
        "Table" => check::ask::<Table>(cluster, &cluster.get::<Table>(key).await?.metadata).await,
        _ => check::ask::<Engine>(cluster, &cluster.get::<Engine>(key).await?.metadata).await,
    };
    match asked {
        Err(why) if !wants_safety && Cluster::is_forbidden(&why) => {
            screen::warn(format!(
                "the status may be old, since no new check can be asked for: {why}"
            ));
            Ok(false)
        }
        asked => asked.map(|()| true),
    }
}

async fn read_progress(
    cluster: &Cluster,
    kind: &str,
    key: &Key,
    goal: Goal,
) -> anyhow::Result<Option<Progress>> {
    Ok(match kind {
        "Table" => cluster.find::<Table>(key).await?.map(|table| {
            let status = table.status.unwrap_or_default();
            let count = status.buckets.map(|it| (it.active, it.total));
            let progress = Progress::of(&table.metadata, &status.conditions, count);
            progress.unless_old(goal, &table.metadata, status.checked.as_ref())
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
        _ => cluster.find::<Engine>(key).await?.map(|engine| {
            let status = engine.status.unwrap_or_default();
            let progress = if goal.wants_safety {
                safety(&status.conditions)
            } else {
                Progress::of(&engine.metadata, &status.conditions, None)
            };
            progress.unless_old(goal, &engine.metadata, status.checked.as_ref())
        }),
    })
}

fn safety(conditions: &Conditions) -> Progress {
    let condition = conditions.get(ConditionType::SafeToRestart);
    Progress {
        end: condition.is_some_and(|it| it.status == "True").then_some(true),
        count: None,
        message: condition
            .map_or("the cluster has not been scanned yet".into(), |it| it.message.clone()),
    }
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

    /// Holds back whatever the status says until it shows the check that was asked for.
    fn unless_old(
        self,
        goal: Goal,
        meta: &kube::api::ObjectMeta,
        checked: Option<&String>,
    ) -> Self {
        if !goal.needs_check || check::is_answered(meta, checked) {
            return self;
        }
        Self::unanswered()
    }
}
