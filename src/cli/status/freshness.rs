//! Finds out whether the statuses that are about to be shown still hold.

use std::{collections::BTreeSet, time::Duration};

use kube::api::ObjectMeta;
use tokio::time::{Instant, sleep};

use crate::{
    api::{Engine, Table},
    cli::{check, cluster::Cluster},
    controller::{engine_key, runtime::Key},
    status::text,
};

const POLL: Duration = Duration::from_millis(100);

/// Has each Engine checked, and one Table of each Engine that is not among `engines`. Returns why
/// the statuses may be old, or `None` if the operator has answered for all within `patience`.
pub async fn doubt(
    cluster: &Cluster,
    engines: &[Engine],
    tables: &[Table],
    patience: Duration,
) -> Option<String> {
    let mut covered = BTreeSet::from_iter(engines.iter().map(|engine| Key::of(&engine.metadata)));
    let engines = Vec::from_iter(engines.iter().map(|engine| &engine.metadata));
    let tables = tables.iter().filter(|table| covered.insert(engine_key(table)));
    let tables = Vec::from_iter(tables.map(|table| &table.metadata));
    let why = match answers(cluster, &engines, &tables, patience).await {
        _ if engines.is_empty() && tables.is_empty() => return None,
        Ok(true) => return None,
        Ok(false) if patience.is_zero() => "no new check was asked for".into(),
        Ok(false) => format!(
            "the operator has not answered a request for a new check in {}; see whether it is running",
            text::duration(patience)
        ),
        Err(why) => format!("no new check can be asked for: {why}"),
    };
    Some(format!("This may be old, since {why}."))
}

async fn answers(
    cluster: &Cluster,
    engines: &[&ObjectMeta],
    tables: &[&ObjectMeta],
    patience: Duration,
) -> anyhow::Result<bool> {
    if patience.is_zero() {
        return Ok(false);
    }
    let began = Instant::now();
    for engine in engines {
        check::ask::<Engine>(cluster, engine).await?;
    }
    for table in tables {
        check::ask::<Table>(cluster, table).await?;
    }
    while began.elapsed() < patience {
        sleep(POLL).await;
        let mut has_all = true;
        for engine in engines {
            let Some(Engine { metadata, status, .. }) = cluster.find(&Key::of(engine)).await?
            else {
                continue;
            };
            has_all &= check::is_answered(&metadata, status.and_then(|it| it.checked).as_ref());
        }
        for table in tables {
            let Some(Table { metadata, status, .. }) = cluster.find(&Key::of(table)).await? else {
                continue;
            };
            has_all &= check::is_answered(&metadata, status.and_then(|it| it.checked).as_ref());
        }
        if has_all {
            return Ok(true);
        }
    }
    Ok(false)
}
