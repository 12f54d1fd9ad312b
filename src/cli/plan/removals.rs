//! Shows the Tables that the files no longer have, and what deleting each would do to its table.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    entry::Entry,
    planner::{self, Planner},
};
use crate::{
    api::{DeletionPolicy, Grant, Table},
    cli::manifests::Manifests,
    controller::{engine_key, runtime::Key},
    plan::{
        ownership,
        preview::{Action, Preview, Statement},
    },
    schema::{Marker, View},
};

/// `prune` is `Some` if the cluster's Tables count too, and then holds the selector for them.
pub async fn plan(
    planner: &mut Planner,
    manifests: &Manifests,
    prune: Option<Option<&str>>,
) -> anyhow::Result<Vec<Entry>> {
    let kept: BTreeMap<Key, &Table> =
        manifests.tables.iter().map(|it| (Key::of(&it.resource.metadata), &it.resource)).collect();
    let mut removed = BTreeMap::new();
    for (key, table) in planner.base.iter().flat_map(|base| &base.tables) {
        if !kept.contains_key(key) {
            // What the cluster has decides, whatever the base files say.
            let current = if planner.cluster.is_some() {
                planner.stored(table).await?
            } else {
                Some(table.clone())
            };
            removed.extend(current.map(|table| (key.clone(), table)));
        }
    }
    if let Some((cluster, selector)) = planner.cluster.as_ref().zip(prune) {
        let mut namespaces = BTreeSet::from_iter(kept.keys().map(|key| &*key.namespace));
        if namespaces.is_empty() {
            namespaces.insert(&cluster.namespace);
        }
        for namespace in namespaces {
            let listed: Vec<Table> = cluster.list_selected(Some(namespace), selector).await?;
            let listed = listed.into_iter().map(|table| (Key::of(&table.metadata), table));
            removed.extend(listed.filter(|(key, _)| !kept.contains_key(key)));
        }
    }
    let mut entries = Vec::new();
    for table in removed.values().filter(|table| table.metadata.deletion_timestamp.is_none()) {
        let is_heir = |other: &Table| {
            other.path() == table.current_path() && engine_key(other) == engine_key(table)
        };
        let heir = kept.iter().find(|(_, other)| is_heir(other)).map(|(key, _)| key);
        let preview = Preview { action: Action::Delete, ..deletion(planner, table, heir).await? };
        entries.push(Entry { preview, ..Entry::of_table(table) });
    }
    Ok(entries)
}

async fn deletion(
    planner: &mut Planner,
    table: &Table,
    heir: Option<&Key>,
) -> anyhow::Result<Preview> {
    let path = table.current_path();
    let noting = |note: String| Ok(Preview { notes: vec![note], ..Preview::default() });
    let stays = |why: &str| noting(format!("table {path} stays, since {why}"));
    if table.spec.deletion_policy == DeletionPolicy::Retain {
        return stays("its deletionPolicy is Retain");
    }
    let target = planner.target(&engine_key(table)).await?;
    let Some(live) = target.driver.describe(&path).await? else {
        return noting(format!("table {path} does not exist"));
    };
    let me = planner::owner(table, Some(&live));
    let right = match &live.marker {
        _ if planner.cluster.is_some() => ownership::may_drop(table, &me, &live),
        Marker::Owner(owner) if owner.is(&me) => Ok(()),
        _ => Err("it does not carry this Table's owner marker".into()),
    };
    if let Some(why) =
        right.err().or(table.status.as_ref().and_then(|status| status.spared.clone()))
    {
        return stays(&why);
    } else if planner.grant(table, &target) < Grant::UseAndDrop {
        return stays("the Engine's access has no allowDrop for this namespace");
    } else if let Some(heir) = heir {
        return stays(&format!(
            "Table {} names it, but only if that is applied first; to be safe, first apply deletionPolicy: Retain",
            heir.name
        ));
    }
    let views = View::list(&target.driver.views_of(&path).await?);
    let broken = views.as_ref().map(|views| format!("; it breaks {views}")).unwrap_or_default();
    let undo = target.dialect.recovery(&path, live.id).unwrap_or("this cannot be undone".into());
    let left = target.dialect.left_by_drop(&live.definition).map(|what| format!("; {what}"));
    let drop = Statement {
        statement: format!("DROP TABLE {}", path.quoted()),
        loses_data: true,
        breaks_views: views.is_some(),
        note: Some(format!(
            "the table goes with all its rows, and no approval is asked{broken}; {undo}{}",
            left.unwrap_or_default()
        )),
        ..Statement::default()
    };
    Ok(Preview { diff: vec![format!("- table {path}")], steps: vec![drop], ..Preview::default() })
}
