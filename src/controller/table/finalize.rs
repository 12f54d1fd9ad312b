//! The reconcile of a Table that is being deleted. It needs no valid spec, and creates nothing.

use std::{mem, time::Duration};

use kube::Client;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{deletions, deletions::HandedOver, drop_table, drop_table::Dropped, observe, status};
use crate::{
    api::{DeletionPolicy, Table},
    controller::{
        context::Context,
        engine_access::EngineAccess,
        kinds::engine_key,
        runtime::{Draft, KubeError, client},
        stop::Stop,
    },
    engine::{Observed, fluss::deletion::DeletionRetries, scanner::Subscription},
    plan::ledger,
    schema::{Deletion, LiveTable},
    status::{Outcome, Reason, StatusMessage},
};

/// Each round may reset the table's state, find its logs closed again, or drop it.
const MAX_ROUNDS: usize = 7;
const WATCH_POLL: Duration = Duration::from_millis(200);
const CRD_READ_GOOD_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct FinalizeMemory {
    /// When the operator first saw that the Table is being deleted.
    seen_at: Option<Instant>,
    /// Whether the store is known to have every Table that existed when this one was deleted.
    has_caught_up: bool,
    failing_since: Option<Instant>,
    /// Why the deletion is being given up, while the Engine has yet to take over its ledger. Another
    /// attempt at the drop would withdraw that offer.
    giving_up: Option<StatusMessage>,
}

/// Remembers when a read last found the Table CRD in place, so that a thousand deletions share reads.
#[derive(Default)]
pub struct CrdCheck(Mutex<Option<Instant>>);

pub enum Finalized {
    /// Every server has proven the deletion, or a Warning has said what remains.
    Done,
    /// The drop has just been sent.
    AwaitingServers,
}

pub struct Finalizer<'a> {
    pub context: &'a Context,
    pub crd_check: &'a CrdCheck,
    pub subscription: &'a mut Option<Subscription>,
    pub retries: &'a mut DeletionRetries,
    pub memory: &'a mut FinalizeMemory,
}

impl FinalizeMemory {
    /// When the operator first saw the deletion. The first call sets that time.
    pub fn first_seen(&mut self) -> Instant {
        *self.seen_at.get_or_insert_with(Instant::now)
    }
}

impl CrdCheck {
    /// A CRD is marked for deletion before any of its resources. So any recent read that began after
    /// the Table's mark was `seen_at` speaks for that Table.
    async fn is_being_removed(&self, client: &Client, seen_at: Instant) -> Result<bool, KubeError> {
        let now = Instant::now();
        if self.0.lock().is_some_and(|read| read > seen_at && now - read < CRD_READ_GOOD_FOR) {
            return Ok(false);
        }
        let is_being_removed = client::is_crd_being_removed::<Table>(client).await?;
        *self.0.lock() = (!is_being_removed).then_some(now);
        Ok(is_being_removed)
    }
}

impl Finalizer<'_> {
    pub async fn run(
        mut self,
        table: &mut Draft<'_, Table>,
        engine: Result<&EngineAccess, &Outcome>,
    ) -> Result<Finalized, Stop> {
        let client = &self.context.runtime.client;
        self.memory.has_caught_up |= self.context.tables.has_caught_up_with(&table.key());
        if self.crd_check.is_being_removed(client, self.memory.first_seen()).await? {
            return self
                .give_up(table, &Reason::Retained.because("the Table CRD is being removed"))
                .await;
        }
        if let Some(job) = &table.status().active_job {
            return Err(Stop::waiting(
                Reason::Altering,
                format!("AlterJob {job} is being cancelled"),
            ));
        }
        if let Some(why) = self.memory.giving_up.take() {
            return self.give_up(table, &why).await;
        }
        let failure = match engine {
            Err(failure) => failure.clone(),
            Ok(engine) => match self.drop_and_prove(table, engine).await {
                Err(Stop::Outcome(failure @ (Outcome::Failed(_) | Outcome::Stalled(_))))
                    if failure.message().reason != Reason::RepairFailed =>
                {
                    failure
                }
                result => {
                    self.memory.failing_since = None;
                    return result;
                }
            },
        };

        let key = engine_key(table);
        let is_for_good = match failure.message().reason {
            Reason::AccessDenied => true,
            Reason::EngineNotFound => self.context.engines.refresh(client, &key).await?.is_none(),
            _ => false,
        };
        let failing_for = self.memory.failing_since.get_or_insert_with(Instant::now).elapsed();
        let left = self.context.timing(&key).release_after.saturating_sub(failing_for);
        if is_for_good || left.is_zero() {
            return self.give_up(table, failure.message()).await;
        }
        table.requeue_within(left);
        Err(Outcome::Failed(failure.message().clone()).into())
    }

    async fn drop_and_prove(
        &mut self,
        table: &mut Draft<'_, Table>,
        engine: &EngineAccess,
    ) -> Result<Finalized, Stop> {
        for _ in 0..MAX_ROUNDS {
            let observed = observe::observe(self.context, table, engine, self.subscription, false)
                .await?
                .table;
            if let Some(Observed { live, .. }) = &observed {
                spare_if_restored(table, live).await?;
            }
            let no_room = deletions::advance(self.context, table, engine, self.retries).await?;
            let mut kept_because = None;
            if let Some(observed) = &observed
                && table.spec.deletion_policy == DeletionPolicy::Drop
            {
                // A read past the watch can show this deletion before a successor that came first.
                if !self.memory.has_caught_up {
                    table.requeue_within(WATCH_POLL);
                    let why = "the drop waits until the operator's list of Tables is current";
                    return Err(Stop::waiting(Reason::DropHeld, why));
                }
                let deleted_for = self.memory.first_seen().elapsed();
                match drop_table::drop_table(self.context, table, engine, observed, deleted_for)
                    .await?
                {
                    Dropped::Tracked => {
                        *self.subscription = None;
                        return Ok(Finalized::AwaitingServers);
                    }
                    Dropped::Again => continue,
                    Dropped::Kept(why) => kept_because = Some(why),
                }
            }
            ledger::withdraw(&mut table.status().ledger);
            if let Some(entry) = table.status().ledger.first() {
                if self.retries.has_given_up() {
                    return Err(
                        Outcome::Stalled(Reason::RepairFailed.because(entry.remains())).into()
                    );
                }
                let why =
                    no_room.unwrap_or_else(|| Reason::DeletingReplicas.because(entry.remains()));
                return Err(Outcome::Waiting(why).into());
            }
            if let Some(why) = kept_because {
                let message =
                    format!("table {} is left alone, because {why}", table.current_path());
                table.announce(&Reason::Retained.because(message)).await;
            }
            return Ok(Finalized::Done);
        }
        Err(status::keeps_changing().into())
    }

    /// Leaves the open deletions to the Engine if it can have them, and says what else remains.
    async fn give_up(
        &mut self,
        table: &mut Draft<'_, Table>,
        why: &StatusMessage,
    ) -> Result<Finalized, Stop> {
        let ledger = table.status().ledger.clone();
        if why.reason != Reason::AccessDenied {
            match deletions::hand_over(self.context, table, &ledger).await? {
                HandedOver::Done | HandedOver::NoEngine => {}
                HandedOver::Pending => {
                    self.memory.giving_up = Some(why.clone());
                    return Err(Outcome::Failed(why.clone()).into());
                }
                HandedOver::NoRoom(why) => return Err(Outcome::Waiting(why).into()),
            }
        }
        for entry in mem::take(&mut table.status().ledger) {
            table.announce(&Reason::Abandoned.because(format!("{}: {why}", entry.remains()))).await;
        }
        let has_begun = ledger.iter().any(|entry| entry.target.whole_table);
        if table.spec.deletion_policy == DeletionPolicy::Drop && !has_begun {
            let message = format!("table {} is not dropped: {why}", table.current_path());
            table.announce(&Reason::Retained.because(message)).await;
        }
        Ok(Finalized::Done)
    }
}

/// A table that is back after its drop has been restored by someone who wants it.
async fn spare_if_restored(
    table: &mut Draft<'_, Table>,
    live: &LiveTable,
) -> Result<(), KubeError> {
    let was_dropped = |entry: &Deletion| {
        entry.target.whole_table && entry.dropped_at.is_some() && entry.target.table_id == live.id
    };
    let status = table.status();
    if status.ledger.iter().any(was_dropped) {
        status.spared = Some("it was dropped once, and is in the catalog again".into());
        table.save().await?;
    }
    Ok(())
}
