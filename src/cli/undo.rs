//! `tablekeeper undo`, which makes the AlterJob that brings back what was dropped or truncated.

use anyhow::bail;
use clap::Args;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, ClusterFlags, split_kind},
    exit::Exit,
    jobs, screen,
    screen::{PLAIN, Text},
};
use crate::{
    api::{API_VERSION, AlterJob, Phase, StepState, Table},
    controller::runtime::{Key, client},
    manifest::write,
    schema::TableId,
    status::text,
};

#[derive(Args)]
pub struct Options {
    /// The AlterJob that dropped or truncated partitions, or table/NAME for a Table whose table is gone
    #[arg(value_name = "JOB")]
    name: String,
    /// The id of that table [default: the one in the Table's status]
    #[arg(long, value_name = "ID")]
    table_id: Option<i64>,
    /// Print the new AlterJob, and do not create it
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let (kind, name) = split_kind(&options.name, "AlterJob")?;
    let cluster = options.cluster.connect().await?;
    let key = cluster.key(name)?;
    let (table, changes) = match kind {
        "AlterJob" if options.table_id.is_none() => of_job(&cluster, &key).await?,
        "Table" => of_table(cluster.get(&key).await?, options.table_id.map(TableId))?,
        _ => bail!("name an AlterJob, or table/NAME with or without --table-id"),
    };
    let name = format!("{}-{:06x}", name_stem(&key), fastrand::u32(..1 << 24));
    let manifest = json!({
        "apiVersion": API_VERSION,
        "kind": "AlterJob",
        "metadata": {"name": name, "namespace": *key.namespace},
        "spec": {"tableRef": {"name": table.name_any()}, "changes": changes},
    });
    if options.dry_run {
        return screen::print(&write::by_hand(&manifest)).map(|()| Exit::Fine);
    }
    client::create::<AlterJob>(&cluster.client, &key.namespace, &manifest).await?;
    let (why, verb) = if changes.iter().any(|it| it.pointer("/recover/replace").is_some()) {
        ("It drops what was written since the truncate, so it waits for", "approve")
    } else {
        ("To follow it", "wait")
    };
    let next = cluster.command(verb, "job", &key.with_name(&name));
    Text::default().line(PLAIN, format!("Created AlterJob {name}. {why}: {next}")).print()?;
    Ok(Exit::Fine)
}

/// The name of an undo, without its random end.
fn name_stem(undone: &Key) -> String {
    format!("undo-{:.200}", undone.name)
}

fn of_table(table: Table, id: Option<TableId>) -> anyhow::Result<(Table, Vec<Value>)> {
    let status = table.status.as_ref();
    let is_lost = status.and_then(|it| it.vanished.as_ref()).is_some_and(|it| it.parts.is_empty());
    let recorded =
        status.and_then(|it| it.table_id).filter(|id| is_lost && *id != TableId::UNKNOWN);
    let Some(id) = id.or(recorded) else {
        let name = table.name_any();
        match table.stall().map(|stall| &stall.message) {
            _ if is_lost => bail!(
                "Table {name} was restored without the id of its table; pass --table-id, with the \
                 id that SHOW CATALOG RECYCLE BIN gives in Doris"
            ),
            Some(why) => {
                bail!("Table {name} knows of no whole table that it has lost, and says: {why}")
            }
            None => bail!(
                "Table {name} knows of no table that it has lost; name a job, or pass --table-id"
            ),
        }
    };
    Ok((table, vec![json!({"recover": {"tableId": id}})]))
}

async fn of_job(cluster: &Cluster, key: &Key) -> anyhow::Result<(Table, Vec<Value>)> {
    let job = jobs::named(cluster, key).await?;
    let table: Table = cluster.get(&key.with_name(&job.spec.table_ref.name)).await?;
    let undoes_it = |other: &AlterJob| {
        other.name_any().rsplit_once('-').is_some_and(|(stem, _)| stem == name_stem(key))
            && other.creation_timestamp() >= job.creation_timestamp()
            && !matches!(other.phase(), Phase::Failed | Phase::Cancelled)
    };
    if let Some(earlier) = cluster.jobs_of(&table).await?.into_iter().find(undoes_it) {
        bail!("AlterJob {} undoes it already, and is {:?}", earlier.name_any(), earlier.phase());
    }
    let steps = job.status.iter().flat_map(|status| &status.steps);
    let losses = steps.filter(|step| step.destructive && step.state == StepState::Done);
    let (for_good, recoverable): (Vec<_>, Vec<_>) =
        losses.partition(|it| it.recoverable.is_empty());
    for step in for_good {
        screen::warn(format!("{} is not undone", step.statement));
    }
    if recoverable.is_empty() {
        bail!("AlterJob {} has removed nothing that can be brought back", key.name);
    }
    let declared = table.spec.partitioning.iter().flat_map(|it| &it.partitions);
    let is_recovered = |name: &&String| {
        recoverable.iter().flat_map(|step| &step.recoverable).any(|it| it.name == **name)
    };
    let unwanted =
        Vec::from_iter(declared.filter(|it| it.absent).map(|it| &it.name).filter(is_recovered));
    if !unwanted.is_empty() {
        bail!(
            "Table {} has {} as absent, and would drop it again; revert that edit first",
            table.name_any(),
            text::named("partition", unwanted)
        );
    }
    let changes = recoverable.iter().rev().map(|step| {
        let mut change = json!({"recover": {"partitions": step.recoverable}});
        if step.statement.starts_with("TRUNCATE") {
            json_patch::merge(&mut change, &json!({"recover": {"replace": true}}));
        }
        change
    });
    Ok((table, changes.collect()))
}
