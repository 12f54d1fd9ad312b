//! The way from a Table to its engine, and what the Table may do there.

use std::{borrow::Cow, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    context::Context,
    kubernetes::Key,
    links::{Freshness, Link},
};
use crate::{
    api::{Grant, Table, Verdict, annotation},
    driver::Driver,
    model::{Note, Owner, Reason, Timing},
    repair::Rules,
};

/// That of the person who writes a time, and the operator's.
const CLOCKS_AGREE_WITHIN: SignedDuration = SignedDuration::from_secs(10);

pub struct Reach {
    pub link: Arc<Link>,
    pub grant: Grant,
    pub suspension: Option<Note>,
    pub rules: Rules,
    /// The installation whose tables the Engine's Tables take over.
    pub predecessor: Option<String>,
    /// Losses that were noticed by then are forgotten.
    pub forget_until: Option<Timestamp>,
}

impl Reach {
    pub fn driver(&self) -> &dyn Driver {
        &*self.link.observer.driver
    }
}

pub fn engine_key(table: &Table) -> Key {
    Key { namespace: table.engine_namespace().into(), name: table.spec.engine_ref.name.clone() }
}

impl Context {
    /// What the Table's marker says, if it did not create its table.
    pub fn owner(&self, table: &Table) -> Owner {
        let Key { namespace, name } = Key::of(&table.metadata);
        let (installation, uid) =
            (self.installation.clone(), table.metadata.uid.clone().unwrap_or_default());
        Owner { installation, namespace, name, uid, created: false }
    }

    /// The Engine's waits, which hold even while it cannot be reached.
    pub fn timing(&self, table: &Table) -> Timing {
        let engine = self.engines.get(&engine_key(table));
        engine.and_then(|engine| engine.brief()?.spec.timing().ok()).unwrap_or_default()
    }

    pub async fn reach(&self, table: &Table) -> Result<Reach, Verdict> {
        let key = engine_key(table);
        let problem = if self.engines.watches(&key) {
            "does not exist"
        } else {
            "is in a namespace that is not watched"
        };
        let missing =
            || Verdict::Waiting(Reason::EngineNotFound.because(format!("Engine {key} {problem}")));
        let engine = self.engines.get(&key).ok_or_else(missing)?;
        let engine = &match engine.brief() {
            Some(engine) => Cow::Borrowed(engine),
            None => Cow::Owned(engine.decode()?),
        };
        let grant = engine.grant(table);
        if grant == Grant::Nothing {
            let (namespace, database) = (Key::of(&table.metadata).namespace, &table.spec.database);
            let message = format!(
                "Engine {key} does not let namespace {namespace} use database {database:?}"
            );
            return Err(Verdict::Stalled(Reason::AccessDenied.because(message)));
        }

        // Whatever is wrong with the Engine, nothing is wrong with this Table.
        let blame_engine = |verdict: Verdict| {
            let Note { reason, message } = verdict.note();
            Verdict::Failed(reason.because(format!("Engine {key}: {message}")))
        };
        let link =
            self.links.get(&self.client, engine, Freshness::Cached).await.map_err(blame_engine)?;
        let (own, rules) = (table.suspension(), Rules::of(engine, &self.ambient));
        let rules = Rules { ban: own.clone().or(rules.ban), ..rules };
        // A time that is yet to come would also release what nobody has looked at.
        let until = engine.annotation(annotation::FORGET).and_then(|time| time.parse().ok());
        Ok(Reach {
            link,
            grant,
            suspension: own.or(engine.spec.suspension()),
            rules,
            predecessor: engine.annotation(annotation::TAKE_OVER).map(String::from),
            forget_until: until.filter(|until| *until <= self.ambient.now() + CLOCKS_AGREE_WITHIN),
        })
    }
}
