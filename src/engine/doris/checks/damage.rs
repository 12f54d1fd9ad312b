//! Finds the tables that have a replica on a dead backend, and reports each such backend once.

use std::collections::{BTreeMap, BTreeSet};

use super::round::{Effects, Round};
use crate::{
    engine::{
        doris::client::{
            backends::Backend,
            catalog::Database,
            health::{Tablets, UnhealthyTablets},
        },
        error::Result,
        findings::Outage,
    },
    status::text,
};

pub const WHAT: &str = "tables on a dead backend";

#[derive(Default)]
pub struct Damage {
    /// The database's unhealthy tablets. Its tables are read again only when these change, or the
    /// list of tables does. That list is older than the tablets, and may lack some of their tables.
    unhealthy: Option<UnhealthyTablets>,
    listed: Vec<String>,
    unread: BTreeSet<String>,
    tables: BTreeMap<String, Tablets>,
}

impl Damage {
    pub async fn check(&mut self, round: &mut Round<'_>, database: &Database) -> Result<()> {
        if round.dead_backends.is_empty() {
            *self = Self::default();
            return Ok(());
        }
        let is_other_outage =
            self.unhealthy.as_ref().is_none_or(|it| it.dead_backends != round.dead_backends);
        if is_other_outage || (round.is_full && self.unread.is_empty()) {
            self.find_suspects(round, database).await?;
        }
        self.unread.retain(|name| database.tables.contains_key(name));
        self.tables.retain(|name, _| database.tables.contains_key(name));
        self.read_suspects(round, database).await?;

        for (name, tablets) in &self.tables {
            for backend in &tablets.dead_backends {
                let effects = round.effects_of(backend);
                effects.tables += 1;
                if tablets.without_majority > 0 {
                    effects.without_writes.insert(database.path(name));
                }
            }
        }
        Ok(())
    }

    async fn find_suspects(&mut self, round: &mut Round<'_>, database: &Database) -> Result<()> {
        let mut unhealthy = UnhealthyTablets::read(&mut round.session, database.id).await?;
        unhealthy.dead_backends.clone_from(&round.dead_backends);
        let listed = Vec::from_iter(database.stored().map(|(name, _)| name.clone()));
        if self.unhealthy.as_ref() != Some(&unhealthy) || self.listed != listed {
            let owners = unhealthy.owners(&mut round.session, database.tables.len()).await?;
            let names = listed.iter().cloned();
            self.unread =
                names.filter(|name| owners.as_ref().is_none_or(|it| it.contains(name))).collect();
            self.tables.retain(|name, _| self.unread.contains(name));
            self.unhealthy = Some(unhealthy);
            self.listed = listed;
        }
        Ok(())
    }

    async fn read_suspects(&mut self, round: &mut Round<'_>, database: &Database) -> Result<()> {
        let Some(unhealthy) = &self.unhealthy else { return Ok(()) };
        for name in self.unread.clone() {
            if !round.has_time() {
                break;
            }
            let path = database.path(&name);
            let read = unhealthy.of_table(&mut round.session, &path).await;
            if let Some(tablets) = round.tolerate(WHAT, &path, read)? {
                self.unread.remove(&name);
                self.tables.insert(name, tablets);
            }
        }
        Ok(())
    }
}

/// Returns one outage for each dead backend, with what the watches have put down to it.
pub fn outages(round: &Round<'_>) -> Vec<Outage> {
    let none = Effects::default();
    let outage = |backend: &Backend| {
        let effects = round.effects.get(&backend.id).unwrap_or(&none);
        let mut advice = vec![backend.cure()];
        if !effects.without_writes.is_empty() {
            let tables = text::named("table", &effects.without_writes);
            advice.push(format!("until then, writes to {tables} fail"));
        }
        if !effects.with_parked_job.is_empty() {
            let tables = text::named("table", &effects.with_parked_job);
            advice.push(format!("a job on {tables} waits for it"));
        }
        Outage {
            server: backend.id,
            name: format!("backend {backend}"),
            since: backend.last_heartbeat,
            tables: effects.tables,
            advice: advice.join("; "),
        }
    };
    round.dead_backends.iter().map(outage).collect()
}
