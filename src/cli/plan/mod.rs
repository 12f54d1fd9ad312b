//! `tablekeeper plan` shows what the operator would do if some manifests were applied.

mod render;

use anyhow::bail;
use clap::{Args, ValueEnum};
use kube::ResourceExt;
use serde_json::json;

use self::render::Entry;
pub use self::render::write_steps;
use super::{
    cluster::{Cluster, ClusterFlags},
    exit::Exit,
    manifests::{FileFlags, Manifest, Manifests, Problem},
    screen,
    screen::{Format, Text},
    target::{AddressFlags, Target, Targets},
};
use crate::{
    api::{AlterJob, Grant, Table, annotation, require_quotes},
    controller::{engine_key, runtime::Key},
    plan::{
        loss,
        next::Situation,
        preview,
        preview::{Action, Preview},
        record, statements,
    },
    schema::{LiveTable, Marker, Owner, SchemaState},
    status::text,
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    files: FileFlags,
    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    address: AddressFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Markdown,
    Json,
    Yaml,
}

struct Planner {
    cluster: Option<Cluster>,
    targets: Targets,
    namespace: Option<String>,
    problems: Vec<Problem>,
}

pub async fn run(options: Options) -> anyhow::Result<Exit> {
    let manifests = options.files.read()?;
    refuse(&manifests.problems)?;
    let targets = Targets::new(&options.address).await?;
    let cluster = match targets.given {
        Some(_) => None,
        None => Some(options.cluster.connect().await?),
    };
    let namespace = cluster.as_ref().map(|it| it.namespace.clone()).or(options.cluster.namespace);
    let mut planner = Planner { cluster, targets, namespace, problems: Vec::new() };
    let mut entries = Vec::new();
    for table in &manifests.tables {
        entries.extend(planner.table(table).await?);
    }
    for job in &manifests.jobs {
        entries.extend(planner.job(job, &manifests).await?);
    }
    refuse(&planner.problems)?;
    let show = |format| {
        screen::show(format, &json!({"plans": entries}), |text| render::as_text(&entries, text))
    };
    match options.output {
        Output::Text => show(Format::Text)?,
        Output::Json => show(Format::Json)?,
        Output::Yaml => show(Format::Yaml)?,
        Output::Markdown => screen::print(&render::as_markdown(&entries))?,
    }
    let has = |action| entries.iter().any(|entry| entry.preview.action == action);
    Ok(if has(Action::Refuse) {
        Exit::Error
    } else {
        Exit::finding(has(Action::Create) || has(Action::Change))
    })
}

/// Prints the problems, and fails if there are any.
fn refuse(problems: &[Problem]) -> anyhow::Result<()> {
    let mut text = Text::default();
    problems.iter().for_each(|problem| problem.write(&mut text));
    text.print_aside();
    if !problems.is_empty() {
        bail!(
            "nothing is planned, since the files have {}",
            text::count(problems.len(), "problem")
        );
    }
    Ok(())
}

impl Planner {
    async fn table(&mut self, manifest: &Manifest<Table>) -> anyhow::Result<Option<Entry>> {
        let (table, stored) = self.as_applied(&manifest.resource).await?;
        let target = self.targets.get(self.cluster.as_ref(), &engine_key(&table)).await?;
        let dialect = target.driver.dialect();
        let declared = match table.declaration(dialect) {
            Ok(declared) => declared,
            Err(invalid) => {
                self.problems.push(manifest.source.invalid(&invalid));
                return Ok(None);
            }
        };
        let (live, busy) = read(&target, &table).await?;
        let grant =
            if self.cluster.is_some() { target.engine.grant(&table) } else { Grant::UseAndDrop };
        let me = owner(&table, live.as_ref());
        let situation = Situation {
            table: &table,
            me: &me,
            dialect,
            grant,
            suspension: None,
            repair_disabled_reason: None,
        };
        let is_moved = |old: Table| {
            old.spec.database != table.spec.database || engine_key(&old) != engine_key(&table)
        };
        let mut preview = if stored.is_some_and(is_moved) {
            Preview::refusal("engineRef and database are immutable")
        } else if grant == Grant::Nothing {
            Preview::refusal("the Engine's access does not let this namespace use this database")
        } else {
            preview::of_table(&situation, &declared, live.as_ref(), jiff::Timestamp::now())
        };
        if preview.digest.is_some() && grant < Grant::UseAndDrop {
            preview = Preview::refusal("losing data needs allowDrop in the Engine's access");
        } else if matches!(preview.action, Action::Create | Action::Change) {
            let suspension = table.suspension().or(target.engine.spec.suspension());
            preview.notes.extend(suspension.map(|why| format!("it waits, since {why}")).or(busy));
        }
        let approved = preview.digest.is_some()
            && preview.digest.as_deref() == table.annotation(annotation::APPROVE);
        Ok(Some(Entry {
            kind: "Table",
            name: table.name_any(),
            table: table.path().to_string(),
            preview,
            approved,
        }))
    }

    /// Previews an AlterJob. Returns `None` if the job has already started in the cluster, or is
    /// invalid.
    async fn job(
        &mut self,
        manifest: &Manifest<AlterJob>,
        all: &Manifests,
    ) -> anyhow::Result<Option<Entry>> {
        let job = &manifest.resource;
        let key = |name: String| Key {
            name,
            namespace: job.namespace().or(self.namespace.clone()).unwrap_or_default(),
        };
        let mut tables = all.tables.iter().map(|it| &it.resource);
        let declared = tables.find(|it| {
            it.name_any() == job.spec.table_ref.name && it.namespace() == job.namespace()
        });
        if let Some(cluster) = &self.cluster {
            let stored = cluster.find::<AlterJob>(&key(job.name_any())).await?;
            if stored.is_some_and(|stored| stored.phase().has_started()) {
                return Ok(None);
            }
        }
        let table = match (declared, &self.cluster) {
            (Some(table), _) => self.as_applied(table).await?.0,
            (None, Some(cluster)) => cluster.get(&key(job.spec.table_ref.name.clone())).await?,
            (None, None) => {
                bail!("the Table of AlterJob {} is not among the files", job.name_any())
            }
        };
        let target = self.targets.get(self.cluster.as_ref(), &engine_key(&table)).await?;
        let dialect = target.driver.dialect();
        let changes = match job.changes(dialect) {
            Ok(changes) => changes,
            Err(invalid) => {
                self.problems.push(manifest.source.invalid(&invalid));
                return Ok(None);
            }
        };
        let preview = match read(&target, &table).await?.0 {
            _ if job.spec.cancel => Preview::default(),
            None => Preview {
                action: Action::Change,
                notes: vec!["it runs once its table exists".into()],
                ..Preview::default()
            },
            Some(live) => {
                let database = &table.spec.database;
                let past = table.status.clone().unwrap_or_default().past;
                let after = statements::plan(&changes, database, &live, dialect)
                    .ok()
                    .zip(table.declaration(dialect).ok());
                let contradiction = after.and_then(|(after, declared)| {
                    statements::contradiction(
                        &changes,
                        (&live.definition, &after.result),
                        &declared,
                        &past,
                        dialect,
                    )
                });
                let unquoted = require_quotes(&job.unquoted(), Some(&changes), &live.definition);
                if let Err(invalid) = unquoted {
                    Preview::refusal(invalid)
                } else if let Some(why) = contradiction {
                    Preview::refusal(why)
                } else {
                    preview::of_changes(&changes, database, &live, &past, dialect)
                }
            }
        };
        let approved = preview.digest.is_some() && preview.digest == job.spec.approve;
        Ok(Some(Entry {
            kind: "AlterJob",
            name: job.name_any(),
            table: table.path().to_string(),
            preview,
            approved,
        }))
    }

    /// Returns the Table as it would be once applied, with the status and annotations that it has
    /// in the cluster. The second value is the Table that the cluster has now.
    async fn as_applied(&self, table: &Table) -> anyhow::Result<(Table, Option<Table>)> {
        let mut table = table.clone();
        table.metadata.namespace = table.namespace().or(self.namespace.clone());
        let stored: Option<Table> = match &self.cluster {
            Some(cluster) => {
                cluster.find(&cluster.key(&Key::of(&table.metadata).to_string())?).await?
            }
            None => None,
        };
        if let Some(stored) = stored.clone() {
            let given = std::mem::replace(table.annotations_mut(), stored.annotations().clone());
            table.annotations_mut().extend(given);
            table.metadata.uid = stored.metadata.uid;
            table.status = stored.status;
            record::restore_table(&mut table);
            loss::forget(&mut table, None);
        }
        Ok((table, stored))
    }
}

/// Reads the live table. A busy table is returned as if it were idle, so that it can be planned
/// for, together with a note that the change must wait.
async fn read(
    target: &Target,
    table: &Table,
) -> anyhow::Result<(Option<LiveTable>, Option<String>)> {
    let mut live = target.driver.describe(&table.current_path()).await?;
    let state = live.as_mut().map(|live| std::mem::replace(&mut live.state, SchemaState::Normal));
    let busy = state.filter(|state| *state != SchemaState::Normal);
    Ok((live, busy.map(|state| format!("it waits, since the table is in state {state:?}"))))
}

/// Returns the owner that the operator would write for this Table. Only the operator knows its
/// installation, so that is taken from the live marker. So is the namespace, if the Table has none.
fn owner(table: &Table, live: Option<&LiveTable>) -> Owner {
    let name = table.name_any();
    let namespace = table.namespace();
    match live.map(|live| live.marker.clone()) {
        Some(Marker::Owner(marked)) => Owner {
            name,
            namespace: namespace.unwrap_or(marked.namespace),
            uid: String::new(),
            ..marked
        },
        _ => Owner { name, namespace: namespace.unwrap_or_default(), ..Owner::default() },
    }
}
