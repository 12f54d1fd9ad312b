//! Finds a Table's Engine and its connection, and works out what the Table may do there.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{connections::EngineConnection, context::Context, kinds::engine_key, runtime::Key};
use crate::{
    api::{Grant, Table, annotation},
    engine::{Driver, RepairPolicy},
    schema::{Dialect, Owner},
    status::{Outcome, Reason, StatusMessage},
};

/// A time in the forget annotation may be this far in the future, since the clock of the person who
/// wrote it may be ahead of the operator's.
const CLOCKS_AGREE_WITHIN: SignedDuration = SignedDuration::from_secs(10);

pub struct EngineAccess {
    connection: Arc<EngineConnection>,
    dialect: Arc<dyn Dialect>,
    /// This is what the Table writes as its owner marker when it adopts a table.
    pub owner: Owner,
    pub grant: Grant,
    /// This says why nothing may be changed, if the Table or its Engine is suspended.
    pub suspension: Option<StatusMessage>,
    pub policy: RepairPolicy,
    /// The installation from which the Engine's Tables take their tables over.
    pub predecessor: Option<String>,
    /// The Engine's forget annotation accepts every loss that was noticed by this time.
    pub forget_until: Option<Timestamp>,
}

impl EngineAccess {
    pub async fn open(context: &Context, table: &Table) -> Result<Self, Outcome> {
        let key = engine_key(table);
        let Key { namespace, name } = Key::of(&table.metadata);
        let Some(cached) = context.engines.get(&key) else {
            let problem = if context.engines.watches(&key) {
                "does not exist; create it, or wait for it to be applied"
            } else {
                "is in a namespace that is not watched; add that to the chart's namespaces"
            };
            return Err(Outcome::Waiting(
                Reason::EngineNotFound.because(format!("Engine {key} {problem}")),
            ));
        };
        let engine = match cached.summary() {
            Some(engine) => engine,
            None => &cached.decode()?,
        };
        let grant = engine.grant(table);
        if grant == Grant::Nothing {
            return Err(Outcome::Stalled(Reason::AccessDenied.because(format!(
                "Engine {key} does not let namespace {namespace} use database {:?}; add a rule for that to the Engine's access",
                table.spec.database
            ))));
        }

        // A fault of the Engine does not stall the Table, since nothing in the Table needs to change.
        let connection =
            context.connections.get(&context.runtime.client, engine).await.map_err(|outcome| {
                let StatusMessage { reason, message } = outcome.message();
                Outcome::Failed(reason.because(format!("Engine {key}: {message}")))
            })?;
        let clock = &context.runtime.clock;
        let mut policy = RepairPolicy::of(engine, clock);
        policy.disabled_reason = table.suspension().or(policy.disabled_reason);
        // A time in the future is ignored, since it would also accept losses that nobody has seen
        // yet.
        let forget_until = engine.annotation(annotation::FORGET).and_then(|time| time.parse().ok());
        let forget_until = forget_until.filter(|until| *until <= clock.now() + CLOCKS_AGREE_WITHIN);
        let uid = table.metadata.uid.clone().unwrap_or_default();
        Ok(Self {
            dialect: connection.driver.dialect().await,
            connection,
            owner: Owner {
                written_for: None,
                installation: context.installation.clone(),
                namespace: namespace.to_string(),
                name: name.to_string(),
                uid,
                created: false,
            },
            grant,
            suspension: table.suspension().or(engine.spec.suspension()),
            policy,
            predecessor: engine.annotation(annotation::TAKE_OVER).map(String::from),
            forget_until,
        })
    }

    pub fn driver(&self) -> &Driver {
        &self.connection.driver
    }

    pub fn dialect(&self) -> &dyn Dialect {
        &*self.dialect
    }
}
