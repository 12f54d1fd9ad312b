//! Asks one server about one drop, and sends it StopReplica again if that is due.

use std::time::Duration;

use super::{
    purge,
    purge::{Purge, Purged},
    retries::DeletionRetries,
    rules,
    rules::{CatalogState, DropEvidence, ServerAction, ServerResult},
    tracker::DeletionTracker,
};
use crate::{
    api::annotation,
    engine::{
        error::{ErrorKind, Result},
        fluss::client::{FlussClient, control::Control},
        policy::MOST_ATTEMPTS,
    },
    schema::{DeletionTarget, ServerDeletion, ServerId},
    status::{Reason, StatusMessage, text},
};

/// One attempt at one entry of a ledger.
pub struct Attempt<'a> {
    pub fluss: &'a FlussClient,
    pub tracker: &'a DeletionTracker,
    pub retries: &'a DeletionRetries,
    pub target: &'a DeletionTarget,
    pub catalog_state: Result<CatalogState>,
    pub disabled_reason: Option<&'a StatusMessage>,
    pub evidence: DropEvidence,
    /// The value that approves the deletion, if it lacks evidence.
    pub digest: String,
    pub coordinator_had_time: bool,
    /// The time since the drop was first intended.
    pub age: Duration,
    pub queues_drops: bool,
}

#[derive(Default)]
pub struct Attempted {
    pub events: Vec<StatusMessage>,
    /// Why the entry does not apply to the cluster as it is now, if that is so.
    pub obsolete: Option<&'static str>,
    /// The server, if it refused or ignored a StopReplica.
    pub futile_on: Option<ServerId>,
}

impl Attempt<'_> {
    pub async fn on_server(&self, row: &mut ServerDeletion) -> Attempted {
        let mut attempted = Attempted::default();
        let result = self.delete(row, &mut attempted).await;
        if attempted.obsolete.is_none() {
            let result = result.unwrap_or_else(|error| ServerResult::Failed(error.to_string()));
            rules::apply(row, result);
        }
        attempted
    }

    async fn delete(
        &self,
        row: &mut ServerDeletion,
        attempted: &mut Attempted,
    ) -> Result<ServerResult> {
        let catalog_state = self.catalog_state.clone()?;
        attempted.obsolete = match catalog_state {
            CatalogState::Alive => Some("what was dropped is in the catalog again"),
            CatalogState::OtherCluster => {
                Some("the cluster or its database is not the one of that drop")
            }
            CatalogState::Gone | CatalogState::GoneUnderLiveName => None,
        };
        if attempted.obsolete.is_some() {
            return Ok(ServerResult::Holds(row.replicas));
        }
        let held = match self.count(row.server).await? {
            ServerResult::Holds(held) => held,
            away => return Ok(away),
        };
        if held == 0 && rules::may_have_restarted(row) && self.hides_nothing(row).await {
            return Ok(ServerResult::Holds(0));
        }
        match rules::next_action(
            row,
            held,
            catalog_state,
            self.coordinator_had_time,
            self.disabled_reason,
        ) {
            ServerAction::Proven | ServerAction::Wait => Ok(ServerResult::Holds(held)),
            ServerAction::Report(why) => {
                if held > 0 {
                    row.replicas = held;
                }
                let queue =
                    "the coordinator takes drops in turn, so this one may only be waiting, but ";
                let queue = if held > 0 && self.queues_drops { queue } else { "" };
                Ok(ServerResult::Failed(format!("{queue}{why}")))
            }
            ServerAction::Purge if held > 0 && self.retries.attempts_left(row.server) == 0 => {
                Ok(given_up())
            }
            ServerAction::Purge => {
                let result = self.purge(row, held, attempted).await;
                if result.as_ref().is_err_and(|error| error.code.is_some()) {
                    attempted.futile_on = Some(row.server);
                }
                let was_last = self.retries.attempts_left(row.server) <= 1;
                if was_last && attempted.futile_on.is_some() { Ok(given_up()) } else { result }
            }
        }
    }

    /// Whether a server that holds nothing can have no log on its disk either, although it has
    /// failed an attempt. That matters only while repairs are off, since a purge settles it.
    async fn hides_nothing(&self, row: &ServerDeletion) -> bool {
        let fluss = self.fluss;
        if self.disabled_reason.is_none() {
            return false;
        }
        let Ok(Control { peer, .. }) = Control::open(&fluss.servers, row.server).await else {
            return false;
        };
        if !row.was_away && peer.opened_at.elapsed() >= self.age {
            return true;
        } else if !peer.capabilities.release.deletes_closed_logs() {
            return false;
        }
        // The coordinator removes an assignment once every server has answered its StopReplica.
        let assigned = fluss.zookeeper.assignment_ids(&fluss.servers).await;
        assigned.is_ok_and(|ids| self.target.assignments().all(|id| !ids.contains(&id)))
    }

    async fn purge(
        &self,
        row: &ServerDeletion,
        held: u32,
        attempted: &mut Attempted,
    ) -> Result<ServerResult> {
        match purge::purge(self.fluss, row.server, self.target, self.evidence).await? {
            Purge::Done(purged) => attempted.events.extend(self.describe(row.server, purged)),
            Purge::IdInUse => {
                attempted.obsolete = Some("a live table has that id now");
                return Ok(ServerResult::Holds(held));
            }
            // The server holds nothing, and shows no sign of a restart that could hide files. So
            // the coordinator has finished the deletion itself.
            Purge::Unproven if held == 0 && !rules::may_have_restarted(row) => {}
            Purge::Unproven => {
                return Ok(ServerResult::Failed(format!(
                    "nothing shows that it was dropped, and ZooKeeper may have lost it; to delete \
                     these for good, annotate the Engine with {}={}",
                    annotation::APPROVE,
                    self.digest
                )));
            }
        }
        Ok(match self.count(row.server).await? {
            ServerResult::Holds(1..) => {
                attempted.futile_on = Some(row.server);
                ServerResult::Failed("it acknowledged StopReplica, and still holds replicas".into())
            }
            result => result,
        })
    }

    async fn count(&self, server: ServerId) -> Result<ServerResult> {
        match self.tracker.count(server, self.target).await {
            Err(error) if error.kind == ErrorKind::Unreachable => Ok(ServerResult::Away(format!(
                "{error}; start it, or add it to the Engine's retiredServers if it is gone for good"
            ))),
            counted => counted.map(ServerResult::Holds),
        }
    }

    fn describe(&self, server: ServerId, Purged { held, hidden }: Purged) -> Vec<StatusMessage> {
        let target = self.target;
        let mut events = Vec::new();
        if held + hidden > 0 {
            let replicas = text::count(held + hidden, "replica");
            let own = if self.queues_drops {
                "; the coordinator's own is lost or still queued"
            } else {
                ""
            };
            events.push(Reason::StopReplicaResent.because(format!(
                "re-sent StopReplica to server {server} for {replicas} of {target}{own}"
            )));
        }
        if hidden > 0 {
            events.push(Reason::FilesMayRemain.because(format!(
                "server {server} restarted with logs of {target}; they are deleted, but its kv-* \
                 directories for that id, and remote files, may remain"
            )));
        }
        events
    }
}

fn given_up() -> ServerResult {
    ServerResult::Failed(format!(
        "StopReplica was sent {MOST_ATTEMPTS} times without effect, and is not sent again; read \
         that server's log, and restart it"
    ))
}
