//! What a job writes to its Table. `status.activeJob` is the lock, and every write is conditional.

use kube::ResourceExt;

use super::{Halt, Pass, Stage, table_key};
use crate::{
    api::{AlterJob, MAX_LEDGER_ENTRIES, Phase, Table, TableStatus, Verdict},
    controller::{
        context::Context,
        events,
        kubernetes::{self, Kind},
        reach::{Reach, engine_key},
    },
    decide::deletion,
    model::{LiveTable, Note, Reason, Sighting, TablePath},
    repair::deletion::{Preparation, prepare},
};

/// The Table mirrors the job, so the two often write at once, and an outcome is worth keeping.
const WRITES_TO_RELEASE: usize = 3;

/// `None` also for a name that no Table can have, since it goes into a URL.
pub async fn read_table(context: &Context, job: &AlterJob) -> Result<Option<Table>, Note> {
    let key = table_key(job);
    if !key.is_valid() {
        return Ok(None);
    }
    kubernetes::fetch::<Table>(&context.client, &key).await?.transpose()
}

impl Pass<'_> {
    pub(super) fn holds(&self, table: &Table) -> bool {
        table.holder() == self.job.metadata.name.as_ref()
    }

    pub(super) async fn write_table(
        &mut self,
        table: &mut Table,
        edit: impl FnOnce(&mut TableStatus),
    ) -> Result<(), Note> {
        let mut status = table.status.clone().unwrap_or_default();
        edit(&mut status);
        if table.status.as_ref() != Some(&status) {
            kubernetes::write_status::<Table>(&self.context.client, &mut table.metadata, &status)
                .await?;
            table.status = Some(status);
        }
        Ok(())
    }

    /// The write that takes the Table also spends the job's approval.
    pub(super) async fn take(&mut self, table: &mut Table) -> Result<(), Note> {
        kubernetes::set_finalizer::<Table>(&self.context.client, &mut table.metadata, true).await?;
        self.context.table_finalizer_changed(&engine_key(table));
        let (name, uid, approved) =
            (self.job.name_any(), self.job.uid(), self.status().digest.clone());
        let take = |status: &mut TableStatus| {
            status.active_job = Some(name);
            approved.iter().for_each(|digest| status.past.spend(digest, uid.as_deref()));
        };
        self.write_table(table, take).await
    }

    /// Comes before the job's own last write, so that the Table is free by the time that is seen.
    pub(super) async fn release_unless_needed(
        &mut self,
        halt: &Halt,
        table: &mut Table,
    ) -> Result<(), Note> {
        let is_idle = self.status().started_at.is_none() || halt.phase.is_some_and(Phase::is_final);
        let mut tries = 0..WRITES_TO_RELEASE;
        while is_idle && self.holds(table) {
            let state = self.table_state.filter(|_| table.metadata.deletion_timestamp.is_none());
            let release = |status: &mut TableStatus| {
                (status.active_job, status.state) = (None, state.or(status.state))
            };
            match self.write_table(table, release).await {
                Err(lost) if lost.reason == Reason::Outdated && tries.next().is_some() => {
                    let Some(newer) = read_table(self.context, &self.job).await? else { break };
                    *table = newer;
                }
                written => written?,
            }
        }
        Ok(())
    }

    /// Writes a partition's replicas into the Table's ledger before they are dropped. The Table
    /// takes it from there.
    pub(super) async fn enter_in_ledger(
        &mut self,
        table: &mut Table,
        (path, live, sighting): (&TablePath, &LiveTable, &Sighting),
        partition: &str,
        reach: &Reach,
    ) -> Stage<()> {
        let doomed =
            sighting.partitions.iter().filter(|known| known.name == partition).cloned().collect();
        let target = deletion::target(path, sighting, Some(doomed));
        if !deletion::has_replicas(&target, sighting) {
            return Ok(());
        }
        let (ambient, mut ledger) =
            (&self.context.ambient, table.status.clone().unwrap_or_default().ledger);
        // An earlier step's drop is not to be taken for an intent that this one replaces.
        deletion::confirm(&mut ledger, path, Some(sighting), ambient.now());
        if ledger.iter().filter(|entry| entry.dropped_at.is_some()).count() + 1
            >= MAX_LEDGER_ENTRIES
        {
            let why = Reason::LedgerFull
                .because(format!("dropping {target} waits for earlier deletions"));
            return Err(Verdict::Waiting(why).into());
        }
        let Preparation { notes, hold } =
            prepare(reach.driver(), &target, (live, sighting), &mut ledger, &reach.rules).await?;
        for note in notes {
            events::action::<Table>(self.context, &table.metadata, &note).await;
        }
        self.write_table(table, |status| status.ledger = ledger).await?;
        hold.map_or(Ok(()), |(why, _)| Err(Halt::wait(Phase::WaitingStable, why)))
    }
}
