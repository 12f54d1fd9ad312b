//! Plans one Table: by the operator's own rules, and then against what its cluster has.

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::{
    entry::Entry,
    planner::{self, Planner},
    settings, successor,
};
use crate::{
    api::{ConditionType, Grant, Table, annotation},
    cli::{manifests::Manifest, target::Target},
    controller::engine_key,
    engine::Shortage,
    plan::{
        diff,
        next::Situation,
        preview,
        preview::{Action, Preview},
    },
    schema::{Declaration, LiveTable},
    status::{Reason, text},
};

/// Returns `None` if the Table is invalid, which is added to the planner's problems.
pub async fn plan(
    planner: &mut Planner,
    manifest: &Manifest<Table>,
) -> anyhow::Result<Option<Entry>> {
    let stored = planner.stored(&manifest.resource).await?;
    let mut table = planner::as_applied(&manifest.resource, stored.as_ref());
    let kept = stored.as_ref().map_or(Vec::new(), |stored| {
        planner::keep_others_fields(&mut table, &manifest.source.manifest(), stored)
    });
    let previous = stored.clone().or_else(|| planner.in_base(&table).cloned());
    let mut entry = Entry::of_table(&table);
    let is_moved = |old: &Table| {
        old.spec.database != table.spec.database || engine_key(old) != engine_key(&table)
    };
    if previous.as_ref().is_some_and(is_moved) {
        let why = "engineRef and database are immutable; declare a new Table for the new place";
        return Ok(Some(Entry { preview: Preview::refusal(why), ..entry }));
    }
    if stored.as_ref().is_some_and(|stored| stored.metadata.deletion_timestamp.is_some()) {
        let why =
            "the Table is being deleted, and no apply stops that; plan again once it has gone";
        return Ok(Some(Entry { preview: Preview::refusal(why), ..entry }));
    }
    let target = planner.target(&engine_key(&table)).await?;
    let declared = match table.declaration(&*target.dialect) {
        Ok(declared) => declared,
        Err(invalid) => {
            planner.problems.add([manifest.source.invalid(&invalid)]);
            return Ok(None);
        }
    };
    if let (None, Some(base)) = (&planner.cluster, &previous) {
        assume_past(&mut table, base, &target).await?;
    }
    let (mut live, busy) = planner::read(&target, &mut table).await?;
    let grant = planner.grant(&table, &target);
    let mut preview = by_the_operator(&table, &declared, live.as_ref(), &target, grant);
    if let Some(found) = live.as_mut().filter(|_| preview.puts_views_at_risk) {
        found.views = target.driver.views_of(&table.current_path()).await?;
        preview = by_the_operator(&table, &declared, live.as_ref(), &target, grant);
    }
    if let Some(invalid) = preview.invalid.take() {
        planner.problems.add([manifest.source.invalid(&invalid)]);
        return Ok(None);
    }
    if let Some(live) = live.as_ref().filter(|_| preview.needs_successor) {
        entry.successor = successor::route(manifest, &table, &declared, live, &target).await?;
    }
    if matches!(preview.action, Action::Create | Action::Change) {
        let suspension = table.suspension().or(planner.engine(&table, &target).spec.suspension());
        preview.notes.extend(suspension.map(|why| format!("it waits, since {why}")).or(busy));
        let has_given_up = stored.as_ref().and_then(|stored| given_up(stored, &table));
        match has_given_up
            .map(Shortage::Certain)
            .or(shortage(&declared, live.as_ref(), &target).await?)
        {
            Some(Shortage::Certain(why)) => preview = Preview::refusal(why),
            Some(Shortage::Possible(why)) => preview.notes.push(why),
            None => {}
        }
    }
    // A Table that inherits a table puts its own uid into the digest, once it holds that table.
    let is_heir = planner.cluster.is_some()
        && table.status.as_ref().is_none_or(|status| status.table_id.is_none())
        && live.as_ref().is_some_and(|live| live.marker.is_claim());
    if is_heir && preview.digest.take().is_some() {
        preview.notes.push("it needs approval, and has its digest only once it is applied".into());
    }
    if !kept.is_empty() {
        preview.notes.push(format!(
            "the Table keeps its {}, which was set outside this file; to change that, set it in the file",
            text::list(kept)
        ));
    }
    if preview.action != Action::Refuse {
        settings::add_policies(
            &mut preview,
            previous.as_ref(),
            &table,
            planner.cluster.is_some() || planner.base.is_some(),
        );
    }
    entry.approved = preview.digest.is_some()
        && preview.digest.as_deref() == table.annotation(annotation::APPROVE);
    Ok(Some(Entry { preview, ..entry }))
}

fn by_the_operator(
    table: &Table,
    declared: &Declaration,
    live: Option<&LiveTable>,
    target: &Target,
    grant: Grant,
) -> Preview {
    if grant == Grant::Nothing {
        return Preview::refusal(
            "the Engine's access does not let this namespace use this database",
        );
    }
    let situation = Situation {
        table,
        me: &planner::owner(table, live),
        dialect: &*target.dialect,
        grant,
        suspension: None,
        repair_disabled_reason: None,
    };
    let preview = preview::of_table(&situation, declared, live, Timestamp::now());
    if grant < Grant::UseAndDrop && preview.steps.iter().any(|step| step.loses_data) {
        return Preview::refusal("losing data needs allowDrop in the Engine's access");
    }
    preview
}

/// Gives a Table the status that the operator would have from its `base` version. That stands in
/// for Kubernetes, so that a rename or a removal is planned as the operator would make it.
async fn assume_past(table: &mut Table, base: &Table, target: &Target) -> anyhow::Result<()> {
    let dialect = &*target.dialect;
    if let Ok(declared) = base.declaration(dialect)
        && let Some(live) = target.driver.describe(&base.path()).await?
    {
        let status = table.status.get_or_insert_default();
        let spec = (&declared, base.spec.management);
        diff::remember_and_compare(spec, &live, &mut status.past, dialect, Timestamp::now());
        status.table_name = Some(base.path().table);
    }
    Ok(())
}

/// Returns why the operator has stopped trying this very spec, if it has.
fn given_up(stored: &Table, table: &Table) -> Option<String> {
    let status = stored.status.as_ref()?;
    let ready = status.conditions.get(ConditionType::Ready)?;
    let reasons = [Reason::JobFailed, Reason::Cancelled, Reason::PlanRepeats];
    let is_current = Some(status.observed_generation) == stored.metadata.generation
        && json!(stored.spec) == json!(table.spec);
    let has_stopped = reasons.iter().any(|reason| reason.to_string() == ready.reason);
    (is_current && has_stopped).then(|| {
        format!("Table {} has this spec already, and {}", stored.name_any(), ready.message)
    })
}

async fn shortage(
    declared: &Declaration,
    live: Option<&LiveTable>,
    target: &Target,
) -> anyhow::Result<Option<Shortage>> {
    let wanted = &declared.definition;
    let servers = target.cluster.servers.len();
    let is_new = |count: &u32| live.is_none_or(|live| live.definition.replicas != Some(*count));
    if target.cluster.hides_servers {
        return Ok(None);
    } else if let Some(count) =
        wanted.replicas.filter(is_new).filter(|count| *count as usize > servers)
    {
        let servers = text::count(servers, "live server");
        return Ok(Some(Shortage::Certain(format!(
            "it asks for {count} replicas, and the cluster has {servers}"
        ))));
    } else if live.is_some() {
        return Ok(None);
    }
    Ok(target.driver.shortage(wanted, &target.cluster).await?)
}
