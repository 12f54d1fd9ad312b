//! What a plan is made against: the engines, and the resources in the cluster or in the base files.

use std::{collections::BTreeMap, sync::Arc};

use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use crate::{
    api::{Engine, Grant, Table},
    cli::{
        cluster::{Cluster, ClusterFlags},
        manifests::{Manifest, Manifests, Problems},
        target::{AddressFlags, Target, Targets},
    },
    controller::{engine_key, runtime::Key},
    manifest::Namer,
    plan::{loss, record},
    schema::{LiveTable, Marker, Owner, SchemaState},
};

pub struct Planner {
    pub cluster: Option<Cluster>,
    targets: Targets,
    pub namespace: Option<String>,
    /// These are the Engines among the files. No connection is ever made to their addresses, since
    /// whoever wrote the files could then be sent the Engine's password.
    pub engines: BTreeMap<Key, Engine>,
    pub base: Option<Base>,
    pub problems: Problems,
}

/// The resources in the files as they were before the change.
pub struct Base {
    pub tables: BTreeMap<Key, Table>,
    pub engines: BTreeMap<Key, Engine>,
}

impl Planner {
    pub async fn connect(address: &AddressFlags, flags: &ClusterFlags) -> anyhow::Result<Self> {
        let targets = Targets::new(address).await?;
        let cluster = match targets.given {
            Some(_) => None,
            None => Some(flags.connect().await?),
        };
        let namespace = cluster.as_ref().map(|it| it.namespace.clone()).or(flags.namespace.clone());
        Ok(Self {
            cluster,
            targets,
            namespace,
            engines: BTreeMap::new(),
            base: None,
            problems: Problems::default(),
        })
    }

    pub fn set_engines(&mut self, manifests: &Manifests) {
        self.engines = self.engines_of(manifests);
    }

    pub fn set_base(&mut self, base: Manifests) {
        let engines = self.engines_of(&base);
        let tables =
            base.tables.into_iter().map(|it| (Key::of(&it.resource.metadata), it.resource));
        self.base = Some(Base { tables: tables.collect(), engines });
    }

    fn engines_of(&self, manifests: &Manifests) -> BTreeMap<Key, Engine> {
        let placed = |Manifest { resource, .. }: &Manifest<Engine>| {
            let engine = Engine { metadata: self.placed(&resource.metadata), ..resource.clone() };
            (Key::of(&engine.metadata), engine)
        };
        manifests.engines.iter().map(placed).collect()
    }

    /// Returns the metadata with the namespace that applying it would give it.
    pub fn placed(&self, meta: &ObjectMeta) -> ObjectMeta {
        ObjectMeta { namespace: meta.namespace.clone().or(self.namespace.clone()), ..meta.clone() }
    }

    pub async fn target(&mut self, engine: &Key) -> anyhow::Result<Arc<Target>> {
        self.targets.get(self.cluster.as_ref(), engine).await
    }

    /// Returns the Table's Engine as it would be once the files are applied.
    pub fn engine<'a>(&'a self, table: &Table, target: &'a Target) -> &'a Engine {
        self.engines.get(&engine_key(table)).unwrap_or(&target.engine)
    }

    pub fn grant(&self, table: &Table, target: &Target) -> Grant {
        if self.cluster.is_some() {
            self.engine(table, target).grant(table)
        } else {
            Grant::UseAndDrop
        }
    }

    /// Gives a Table its namespace. A statement names no Table, so it stands for the one that owns
    /// its table, with that Table's policies.
    pub async fn identify(&mut self, manifest: &mut Manifest<Table>) -> anyhow::Result<()> {
        let table = &mut manifest.resource;
        table.metadata = self.placed(&table.metadata);
        if !manifest.source.is_sql() {
            return Ok(());
        }
        let path = table.path();
        table.spec.name = Some(path.table.clone());
        let live = self.target(&engine_key(table)).await?.driver.describe(&path).await?;
        if let Some(Marker::Owner(owner)) = live.map(|live| live.marker) {
            table.spec.engine_ref.namespace = Some(table.engine_namespace().into());
            table.metadata.name = Some(owner.name);
            table.metadata.namespace = Some(owner.namespace);
        }
        match self.stored(table).await? {
            Some(stored) if stored.path() == path => {
                table.spec.engine_ref = stored.spec.engine_ref;
                table.spec.management = stored.spec.management;
                table.spec.deletion_policy = stored.spec.deletion_policy;
                table.spec.suspend = stored.spec.suspend;
            }
            Some(_) => table.metadata.name = Some(Namer::new([]).name(&path, None)),
            None => {}
        }
        Ok(())
    }

    /// Returns the Table of the same name that the cluster has now.
    pub async fn stored(&self, table: &Table) -> anyhow::Result<Option<Table>> {
        let Some(cluster) = &self.cluster else { return Ok(None) };
        cluster.find(&cluster.key(&Key::of(&table.metadata).to_string())?).await
    }

    /// Returns the Table of the same name in the base files.
    pub fn in_base(&self, table: &Table) -> Option<&Table> {
        self.base.as_ref()?.tables.get(&Key::of(&table.metadata))
    }
}

/// Returns the Table as it would be once applied, with the status and annotations of the `stored` one.
pub fn as_applied(table: &Table, stored: Option<&Table>) -> Table {
    let mut table = table.clone();
    if let Some(stored) = stored {
        let given = std::mem::replace(table.annotations_mut(), stored.annotations().clone());
        table.annotations_mut().extend(given);
        table.metadata.uid = stored.uid();
        table.status.clone_from(&stored.status);
        record::restore_table(&mut table);
        loss::forget(&mut table, None);
    }
    table
}

/// Gives `table` the fields that its `manifest` lacks and that an apply would leave in place, since
/// someone has set them in another way, as by `kubectl patch`. Returns their names.
pub fn keep_others_fields(table: &mut Table, manifest: &Value, stored: &Table) -> Vec<String> {
    let managers = stored.managed_fields().iter().filter_map(|entry| entry.fields_v1.as_ref());
    let owned = managers.filter_map(|fields| fields.0.get("f:spec")?.as_object());
    let of_others =
        owned.filter(|fields| !fields.contains_key("f:database")).flat_map(|it| it.keys());
    let mut spec = json!(table.spec);
    let stored = json!(stored.spec);
    let mut kept = Vec::new();
    for name in of_others.filter_map(|field| field.strip_prefix("f:")) {
        if manifest.pointer(&format!("/spec/{name}")).is_none()
            && spec.get(name) != stored.get(name)
        {
            json_patch::merge(&mut spec, &json!({name: stored.get(name)}));
            kept.push(name.to_owned());
        }
    }
    if !kept.is_empty()
        && let Ok(spec) = serde_json::from_value(spec)
    {
        table.spec = spec;
    }
    kept
}

/// Reads the live table. A busy table is returned as if it were idle, so that it can be planned
/// for, together with a note that the change must wait.
pub async fn read(
    target: &Target,
    table: &mut Table,
) -> anyhow::Result<(Option<LiveTable>, Option<String>)> {
    let name = target.driver.stored_name(&table.current_path()).await?;
    table.status.get_or_insert_default().table_name = Some(name);
    let mut live = target.driver.describe(&table.current_path()).await?;
    let state = live.as_mut().map(|live| std::mem::replace(&mut live.state, SchemaState::Normal));
    let busy = state.filter(|state| *state != SchemaState::Normal);
    Ok((live, busy.map(|state| format!("it waits, since the table is in state {state:?}"))))
}

/// Returns the owner that the operator would write for this Table. Only the operator knows its
/// installation, so that is taken from the live marker. So is the namespace, if the Table has none.
pub fn owner(table: &Table, live: Option<&LiveTable>) -> Owner {
    let marked = live.and_then(|live| live.marker.writer()).cloned().unwrap_or_default();
    Owner {
        name: table.name_any(),
        namespace: table.namespace().unwrap_or(marked.namespace.clone()),
        uid: table.uid().unwrap_or_default(),
        ..marked
    }
}
