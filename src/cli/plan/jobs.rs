//! Plans one AlterJob.

use anyhow::bail;
use kube::ResourceExt;

use super::{
    entry::Entry,
    planner::{self, Planner},
};
use crate::{
    api::{AlterJob, Table, require_quotes},
    cli::manifests::{Manifest, Manifests},
    controller::{engine_key, runtime::Key},
    plan::{
        preview,
        preview::{Action, Preview, Statement},
        statements,
    },
    schema::{Change, Definition, Dialect, Effect, LiveTable, View},
};

/// Returns `None` if the job has already started in the cluster, or is invalid.
pub async fn plan(
    planner: &mut Planner,
    manifest: &Manifest<AlterJob>,
    all: &Manifests,
) -> anyhow::Result<Option<Entry>> {
    let job = &manifest.resource;
    let key = Key::of(&planner.placed(&job.metadata));
    if let Some(cluster) = &planner.cluster
        && cluster.find::<AlterJob>(&key).await?.is_some_and(|stored| stored.phase().has_started())
    {
        return Ok(None);
    }
    let table_key = key.with_name(&job.spec.table_ref.name);
    let declared =
        all.tables.iter().map(|it| &it.resource).find(|it| Key::of(&it.metadata) == table_key);
    let mut table = match (declared, &planner.cluster) {
        (Some(table), _) => planner::as_applied(table, planner.stored(table).await?.as_ref()),
        (None, Some(cluster)) => cluster.get(&table_key).await?,
        (None, None) => bail!("the Table of AlterJob {} is not among the files", job.name_any()),
    };
    let target = planner.target(&engine_key(&table)).await?;
    let dialect = &*target.dialect;
    let changes = match job.changes(dialect) {
        Ok(changes) => changes,
        Err(invalid) => {
            planner.problems.add([manifest.source.invalid(&invalid)]);
            return Ok(None);
        }
    };
    let preview = match planner::read(&target, &mut table).await?.0 {
        _ if job.spec.cancel => Preview::default(),
        live if let [recovery @ Change::RecoverTable(id)] = &changes[..] => match live {
            Some(live) if live.id == *id => Preview::default(),
            Some(live) => Preview::refusal(format!("table {} has the name now", live.id)),
            None => match dialect.assess(&table.current_path(), recovery, &Definition::default()) {
                Ok(Effect { statement, .. }) => {
                    let steps = vec![Statement { statement, ..Statement::default() }];
                    Preview { action: Action::Change, steps, ..Preview::default() }
                }
                Err(why) => Preview::refusal(why),
            },
        },
        None => Preview {
            action: Action::Change,
            notes: vec!["it runs once its table exists".into()],
            ..Preview::default()
        },
        Some(mut live) => {
            if changes.iter().any(View::is_at_risk_from) {
                live.views = target.driver.views_of(&table.current_path()).await?;
            }
            on_live_table(job, &changes, &table, &live, dialect)
        }
    };
    let approved = preview.digest.is_some() && preview.digest == job.spec.approve;
    Ok(Some(Entry {
        kind: "AlterJob",
        name: job.name_any(),
        preview,
        approved,
        ..Entry::of_table(&table)
    }))
}

fn on_live_table(
    job: &AlterJob,
    changes: &[Change],
    table: &Table,
    live: &LiveTable,
    dialect: &dyn Dialect,
) -> Preview {
    if let Err(invalid) = require_quotes(&job.unquoted(), Some(changes), &live.definition) {
        return Preview::refusal(invalid);
    }
    let database = &table.spec.database;
    let past = table.status.clone().unwrap_or_default().past;
    if let Ok(after) = statements::plan(changes, database, live, dialect)
        && let Ok(declared) = table.declaration(dialect)
        && let Some(why) = statements::contradiction(
            changes,
            (&live.definition, &after.result),
            &declared,
            &past,
            dialect,
        )
    {
        return Preview::refusal(why);
    }
    preview::of_changes(changes, database, live, &past, dialect)
}
