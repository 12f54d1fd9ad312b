//! From `Pending` to holding the Table: the queue, the checks and the approval.

use kube::ResourceExt;

use super::{Halt, Pass, Stage, table_key};
use crate::{
    api::{
        AlterJobStatus, Grant, JobStep, Management, Phase, StepState, Table, Verdict, annotation,
        require_quotes,
    },
    controller::{kubernetes::Kind, reach::Reach},
    decide::{
        approval,
        ownership::{self, Standing},
        script::{self, Line},
    },
    model::{Change, LiveTable, Note, Reason, TablePath, TableState, text},
};

impl Pass<'_> {
    /// Ties the job to the table that its Table holds now.
    pub(super) fn bind(&mut self, table: &Table) -> Stage<()> {
        if table.spec.management == Management::Observe && !self.stored.is_in_flight() {
            let why =
                Reason::Impossible.because("its Table has management: Observe, which sends no DDL");
            return Err(Halt::end(Phase::Failed, why));
        }
        if let Some(held) = table.status.as_ref().filter(|_| self.stored.table_id.is_none()) {
            let status = self.status();
            (status.table_id, status.origin) = (held.table_id, held.origin);
        }
        let not_yet = || {
            Halt::wait(
                Phase::Pending,
                Reason::TableNotFound.because("its Table holds no table yet"),
            )
        };
        self.status().table_id.map(|_| ()).ok_or_else(not_yet)
    }

    /// Returns once the job has its steps, and holds its Table.
    pub(super) async fn start(
        &mut self,
        reach: &Reach,
        table: &mut Table,
        changes: &[Change],
    ) -> Stage<()> {
        let has_started = self.stored.started_at.is_some();
        if !self.holds(table) {
            let jobs = self.context.jobs_of(&table_key(&self.job));
            let older =
                jobs.first_in_queue(&self.job).filter(|_| !has_started).map(|job| job.name_any());
            if let Some(other) = table.holder().cloned().or(older) {
                let why = Reason::Queued.because(format!("it waits for AlterJob {other}"));
                return Err(Halt {
                    phase: (!has_started).then_some(Phase::Pending),
                    verdict: Verdict::Waiting(why),
                });
            }
        }
        if !has_started {
            self.prepare(reach, table, changes).await?;
        }
        self.take(table).await?;
        let now = self.context.ambient.now();
        self.status().started_at.get_or_insert(now);
        Ok(())
    }

    async fn prepare(&mut self, reach: &Reach, table: &mut Table, changes: &[Change]) -> Stage<()> {
        let (dialect, (path, live)) =
            (reach.driver().dialect(), self.look(reach, table, changes).await?);
        let pending = |why| Halt::wait(Phase::Pending, why);
        if live.state != TableState::Normal {
            return Err(pending(
                Reason::TableBusy.because(format!("the table is in state {:?}", live.state)),
            ));
        }
        let failed = |reason: Reason, why| Halt::end(Phase::Failed, reason.because(why));
        require_quotes(&self.job.unquoted(), Some(changes), &live.definition)?;
        let script = script::write(changes, &path.database, &live, dialect)
            .map_err(|why| failed(Reason::Impossible, why))?;
        let declared = table.declaration(dialect).map_err(|invalid| {
            pending(
                Reason::InvalidSpec
                    .because(format!("it waits for its Table to be fixed: {invalid}")),
            )
        })?;
        let (past, tables) =
            (table.status.clone().unwrap_or_default().past, (&live.definition, &script.result));
        if let Some(why) = script::contradiction(changes, tables, &declared, &past, dialect) {
            return Err(failed(Reason::ContradictsTable, why));
        }

        self.status().steps = script.lines.into_iter().map(job_step).collect();
        let uid = self.job.metadata.uid.as_deref();
        let digest = script.digest.map(|loss| approval::unspent(loss, &past, uid));
        self.status().digest.clone_from(&digest);
        if let Some(why) = self.missing_right(reach, table, &live, digest.is_some()) {
            return Err(Halt { phase: Some(Phase::Pending), verdict: Verdict::Stalled(why) });
        }
        let approvals = [
            self.job.spec.approve.as_deref().map(str::trim),
            table.annotation(annotation::APPROVE),
        ];
        if let Some(digest) = digest.filter(|digest| !approvals.contains(&Some(digest))) {
            let losses = self.status().losses();
            let why =
                format!("to approve, set spec.approve to {digest}; it can lose data by {losses}");
            return Err(Halt::wait(Phase::AwaitingApproval, Reason::AwaitingApproval.because(why)));
        }
        reach.suspension.clone().map_or(Ok(()), |why| Err(pending(why)))
    }

    /// Only the recorded owner may lose a table's data, and only where the Engine lets it.
    pub(super) fn missing_right(
        &self,
        reach: &Reach,
        table: &Table,
        live: &LiveTable,
        destroys: bool,
    ) -> Option<Note> {
        let me = self.context.owner(table);
        match ownership::standing(table, &me, Some(live), reach.driver().dialect()) {
            Standing::Barred(verdict) => Some(verdict.note().clone()),
            Standing::Contested => {
                Some(Reason::Conflict.because("its Table has not taken the table over yet"))
            }
            _ if !destroys => None,
            _ if reach.grant < Grant::UseAndDrop => Some(
                Reason::AccessDenied.because("losing data needs allowDrop in the Engine's access"),
            ),
            _ => ownership::may_drop(table, &me, live).err().map(|why| {
                Reason::Conflict.because(format!("the table's data may not be lost, because {why}"))
            }),
        }
    }

    /// The job's table, under its old name or one that the job gives it.
    pub(super) async fn look(
        &mut self,
        reach: &Reach,
        table: &mut Table,
        changes: &[Change],
    ) -> Stage<(TablePath, LiveTable)> {
        let recorded = ownership::whereabouts(table);
        let renamed = changes.iter().filter_map(|change| match change {
            Change::Rename(name) => Some(TablePath { table: name.clone(), ..recorded.clone() }),
            _ => None,
        });
        for path in [recorded.clone()].into_iter().chain(renamed.collect::<Vec<_>>()) {
            let live = reach.driver().describe(&path).await?;
            let AlterJobStatus { table_id, origin, .. } = self.status();
            let is_its_table =
                |live: &LiveTable| Some(live.id) == *table_id && !origin.contradicts(&live.origin);
            if let Some(live) = live.filter(is_its_table) {
                *origin = live.origin;
                if path != recorded {
                    self.write_table(table, |status| status.table_name = Some(path.table.clone()))
                        .await?;
                }
                self.table_state = Some(live.state);
                return Ok((path, live));
            }
        }
        let why = format!("{recorded} is gone, or is no longer the table that the job was for");
        Err(Halt::end(Phase::Failed, Reason::TableChanged.because(why)))
    }
}

fn job_step(Line { effect, subject, partition_ids }: Line) -> JobStep {
    let Some(effect) = effect else {
        let note = Some(text::one_line(&format!("{subject} needs no change")));
        return JobStep { state: StepState::Skipped, note, ..JobStep::default() };
    };
    JobStep {
        statement: text::one_line(&effect.statement),
        destructive: effect.is_destructive,
        rewrites: effect.rewrites,
        note: effect.note.as_deref().map(text::one_line),
        partition_ids,
        ..JobStep::default()
    }
}
