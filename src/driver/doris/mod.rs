//! The driver for Apache Doris.

mod alter;
mod catalog;
mod create;
mod dialect;
mod frontends;
mod jobs;
mod marker;
mod properties;
mod quote;
mod restate;
mod retention;
mod show_create;
mod survey;
mod types;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::dialect::DorisDialect;
use self::{catalog::Listed, frontends::Frontends, survey::Revisions};
use super::{Driver, Jobs, Network, ReadAt, Replicas, Result, Secrets, Together, has_changed};
use crate::{
    api,
    decide::script::doomed_partitions,
    model::{
        Change, Cluster, Definition, DeletionTarget, Dialect, Inventory, LiveTable, Marker, Note,
        Owner, Reason, ServerId, Sighting, TablePath,
    },
};

pub struct Doris {
    frontends: Frontends,
    revisions: Revisions,
    listings: Together<Option<Listed>>,
}

impl Doris {
    pub fn new(spec: &api::Doris, secrets: Secrets, network: Arc<dyn Network>) -> Self {
        Self {
            frontends: Frontends::new(spec.clone(), secrets, network),
            revisions: Revisions::default(),
            listings: Together::default(),
        }
    }

    /// Sends a statement that goes by name, if a read just before it shows the table as `is_same`.
    async fn change(
        &self,
        path: &TablePath,
        statement: &str,
        is_same: impl FnOnce(&LiveTable) -> bool,
    ) -> Result<()> {
        let mut session = self.frontends.session().await?;
        let listed = catalog::find(&mut session, path).await?.ok_or_else(has_changed)?;
        let read = ReadAt::now();
        let table = catalog::describe(&mut session, path, listed).await?;
        if !is_same(&table) || !catalog::has_id(&mut session, path, table.id).await? {
            return Err(has_changed());
        }
        read.check()?;
        session.run(statement).await
    }
}

fn refused(why: String) -> Note {
    Reason::EngineRefused.because(why)
}

#[async_trait]
impl Driver for Doris {
    fn dialect(&self) -> &'static dyn Dialect {
        &DorisDialect
    }

    fn replicas(&self) -> Option<&dyn Replicas> {
        None
    }

    fn jobs(&self) -> Option<&dyn Jobs> {
        Some(self)
    }

    async fn cluster(&self) -> Result<Cluster> {
        let mut session = self.frontends.session().await?;
        // Nothing works without the right to this, so the Engine is the one to say so.
        catalog::databases(&mut session).await?;
        let version = session.read(r#"SHOW VARIABLES LIKE "version_comment""#).await?;
        let version = version.first().map_or("", |row| row.text("Value"));
        let version = version.rsplit_once("doris-").map_or(version, |(_, number)| number);
        let backends = session.read("SHOW BACKENDS").await?;
        let alive = backends.iter().filter(|row| row.text("Alive") == "true");
        let servers = alive.map(|row| {
            let address = format!("{}:{}", row.text("Host"), row.text("HeartbeatPort"));
            Ok((ServerId(row.number("BackendId")?), address))
        });
        Ok(Cluster {
            version: format!("Doris {version:.200}"),
            servers: servers.collect::<Result<_>>()?,
            repair_ban: None,
        })
    }

    async fn inventory(&self) -> Result<Inventory> {
        catalog::inventory(&mut self.frontends.session().await?).await
    }

    async fn describe(&self, path: &TablePath) -> Result<Option<LiveTable>> {
        let find_all = |paths: Vec<TablePath>| async move {
            let all =
                async { catalog::find_all(&mut self.frontends.session().await?, &paths).await };
            all.await.unwrap_or_else(|why| vec![Err(why); paths.len()])
        };
        let Some(listed) = self.listings.ask(path, find_all).await? else { return Ok(None) };
        catalog::describe(&mut self.frontends.session().await?, path, listed).await.map(Some)
    }

    async fn survey(&self, paths: &[TablePath]) -> Vec<Result<Sighting>> {
        survey::survey(self, paths).await
    }

    async fn create(&self, path: &TablePath, table: &Definition, owner: &Owner) -> Result<()> {
        let comment = Some(marker::attach(table.comment.as_deref(), &Marker::Owner(owner.clone())));
        let statement =
            create::statement(path, &Definition { comment, ..table.clone() }).map_err(refused)?;
        let mut session = self.frontends.session().await?;
        if !catalog::databases(&mut session).await?.contains_key(&path.database) {
            let database = quote::name(&path.database).map_err(refused)?;
            session.run(&format!("CREATE DATABASE IF NOT EXISTS {database}")).await?;
        }
        match session.run(&statement).await {
            Err(refusal)
                if refusal.message.contains(&format!("Table '{}' already exists", path.table)) =>
            {
                Ok(())
            }
            created => created,
        }
    }

    async fn mark(&self, path: &TablePath, seen: &LiveTable, owner: Option<&Owner>) -> Result<()> {
        let comment = marker::attach(
            seen.definition.comment.as_deref(),
            &owner.cloned().map_or(Marker::None, Marker::Owner),
        );
        let statement = alter::effect(path, &Change::SetComment(comment), &seen.definition)
            .map_err(|why| refused(format!("its comment cannot be written back: {why}")))?
            .statement;
        self.change(path, &statement, |live| {
            (live.id, live.origin, &live.marker, &live.definition.comment)
                == (seen.id, seen.origin, &seen.marker, &seen.definition.comment)
        })
        .await
    }

    async fn alter(&self, path: &TablePath, seen: &LiveTable, step: &Change) -> Result<()> {
        let step = &match step {
            Change::SetComment(text) => {
                Change::SetComment(marker::attach(Some(text), &seen.marker))
            }
            other => other.clone(),
        };
        let statement = alter::effect(path, step, &seen.definition).map_err(refused)?.statement;
        self.change(path, &statement, |live| {
            (live.id, live.origin, &live.marker, &live.schema_version)
                == (seen.id, seen.origin, &seen.marker, &seen.schema_version)
                && doomed_partitions(step, &live.definition)
                    == doomed_partitions(step, &seen.definition)
        })
        .await
    }

    /// Never with FORCE, so that the table can be recovered.
    async fn drop(&self, target: &DeletionTarget, owner: &Owner) -> Result<()> {
        let (path, id) = (&target.path, target.table_id);
        let statement = format!("DROP TABLE {}", quote::table(path).map_err(refused)?);
        self.change(path, &statement, |live| live.id == id && live.marker.naming(owner).is_some())
            .await
    }
}
