//! Runs a job's steps: gather the facts, let `decide::job` choose, and do as it says.

use std::time::Duration;

use super::{Halt, Pass, Stage};
use crate::{
    api::{JobStep, Phase, StepState, Table},
    controller::{events, reach::Reach},
    decide::{
        activation,
        job::{self, Facts, Move},
        ownership, script,
    },
    driver::ReadAt,
    model::{
        Change, EngineJob, EngineJobState, LiveTable, Note, Reason, Sighting, TablePath,
        TableState, text,
    },
    repair::orphan::{self, Finding},
};

/// A step is sent, cancelled, reset and completed in fewer.
const MAX_MOVES: usize = 8;

/// The step in hand.
struct Turn<'a> {
    reach: &'a Reach,
    change: Change,
    step: JobStep,
    path: TablePath,
    live: LiveTable,
    sighting: Option<Sighting>,
}

impl Pass<'_> {
    /// Ends after one step, so that the next begins with the Table and the Engine as they are then.
    pub(super) async fn run_step(
        &mut self,
        reach: &Reach,
        table: &mut Table,
        changes: &[Change],
        stop: Option<&Note>,
    ) -> Stage<Halt> {
        let (steps, mut has_cancelled) = (self.steps(reach, table, changes).await?, false);
        for _ in 0..MAX_MOVES {
            let current =
                self.status().current().map(|(index, step)| (steps.get(index), step.clone()));
            let Some((Some(change), step)) = current else { break };
            // An index that was added must also be built.
            let is_new =
                step.state == StepState::Pending && !matches!(change, Change::BuildIndex(_));
            if let Some(why) = self.superseded(table).filter(|_| is_new) {
                return Ok(Halt::end(Phase::Cancelled, why));
            }
            let (turn, facts) =
                self.gather(reach, table, changes, (change.clone(), step), stop).await?;
            let Some(facts) = facts else { continue };
            let own_job = facts
                .engine_job
                .as_ref()
                .filter(|job| facts.is_acknowledged && job.state == EngineJobState::Finished)
                .map(|job| job.id);
            self.edit_step(|step| step.engine_job_id = step.engine_job_id.or(own_job));
            match job::next(&turn.step, facts) {
                Move::Send if self.context.shutdown.is_cancelled() => {
                    return Ok(Halt::wait(
                        Phase::Running,
                        Reason::Altering.because("the operator is handing over"),
                    ));
                }
                Move::Send => self.send(&turn, table).await?,
                Move::Wait(why) if turn.step.state == StepState::Pending => {
                    return Ok(Halt::wait(Phase::WaitingStable, why));
                }
                Move::Wait(why) => {
                    return Ok(Halt::wait(stop.map_or(Phase::Running, |_| Phase::Cancelling), why));
                }
                Move::Follow(job) => return Ok(self.follow(&job)),
                Move::Cancel(job) if std::mem::replace(&mut has_cancelled, true) => {
                    return Ok(Halt { phase: Some(Phase::Cancelling), ..self.follow(&job) });
                }
                Move::Cancel(job) => self.cancel(&turn, &job).await?,
                Move::Complete(state) => return Ok(self.complete(state).await),
                Move::Retry(why) => {
                    self.edit_step(|step| {
                        (step.state, step.engine_job_id) = (StepState::Pending, None)
                    });
                    self.announce(&why).await;
                }
                Move::End(phase, why) => return Ok(Halt::end(phase, why)),
            }
        }
        match self.status().current() {
            None => Ok(self.finished()),
            Some(_) => Err(Reason::EngineError
                .because("the table keeps changing, or changes do not take")
                .into()),
        }
    }

    async fn steps(
        &mut self,
        reach: &Reach,
        table: &mut Table,
        changes: &[Change],
    ) -> Stage<Vec<Change>> {
        let steps = match self.memo.steps.take() {
            Some(steps) => steps,
            None => script::steps(
                changes,
                &self.look(reach, table, changes).await?.1.definition,
                reach.driver().dialect(),
            ),
        };
        if steps.len() != self.status().steps.len() {
            let why =
                Reason::OutcomeUnknown.because("the steps in the status are not those of the spec");
            return Err(Halt::end(Phase::Failed, why));
        }
        Ok(self.memo.steps.insert(steps).clone())
    }

    /// No facts if the table was reset meanwhile, and must be read again.
    async fn gather<'a>(
        &mut self,
        reach: &'a Reach,
        table: &mut Table,
        changes: &[Change],
        (change, step): (Change, JobStep),
        stop: Option<&'a Note>,
    ) -> Stage<(Turn<'a>, Option<Facts<'a>>)> {
        let (driver, path) = (reach.driver(), ownership::whereabouts(table));
        let is_acknowledged =
            step.state != StepState::Pending && step.sent_at == self.memo.acknowledged;
        let is_unanswered = step.state == StepState::Sent && !is_acknowledged;
        let age = step.sent_at.map(|at| self.context.ambient.elapsed_since(at)).unwrap_or_default();
        let (mut may_be_running, mut engine_job) =
            (is_unanswered && age < self.timing.repair_after, None);
        if let Some(jobs) = driver.jobs().filter(|_| step.state != StepState::Pending) {
            may_be_running |= is_unanswered && jobs.is_changing(&path).await?;
            engine_job = jobs.find(&path, &change, step.after_job_id.unwrap_or_default()).await?;
        }
        let (path, live) = self.look(reach, table, changes).await?;
        let mut turn = Turn { reach, change, step, path, live, sighting: None };

        let is_live = |job: &EngineJob| {
            matches!(job.state, EngineJobState::WaitingStable | EngineJobState::Running)
        };
        let mut obstacle = None;
        if !engine_job.as_ref().is_some_and(is_live) && self.holds(table) {
            match self.reset_if_orphaned(&turn, table).await {
                Ok(true) => return Ok((turn, None)),
                Ok(false) => {}
                Err(why) if why.reason == Reason::Outdated => return Err(why.into()),
                Err(why) => obstacle = Some(why),
            }
        }
        if turn.step.state == StepState::Pending && stop.is_none() && obstacle.is_none() {
            obstacle = self.obstacle(&mut turn, table).await?;
        }
        let is_made =
            job::is_made(&turn.step, &turn.change, &turn.live.definition, driver.dialect());
        let facts = Facts {
            is_acknowledged,
            may_be_running,
            engine_job,
            table: turn.live.state,
            is_made,
            obstacle,
            stop,
        };
        Ok((turn, Some(facts)))
    }

    /// The error says why a table that waits is not reset.
    async fn reset_if_orphaned(&mut self, turn: &Turn<'_>, table: &Table) -> Result<bool, Note> {
        match orphan::examine(
            turn.reach.driver(),
            &turn.path,
            (turn.live.id, turn.live.state),
            &turn.reach.rules,
        )
        .await?
        {
            Finding::Nothing => Ok(false),
            Finding::Owned(why) | Finding::Banned(why) => Err(why),
            Finding::Orphan(orphan) => {
                self.claim(None, orphan.evidence.clone()).await?;
                let note = orphan.reset(turn.reach.driver()).await?;
                events::action::<Table>(self.context, &table.metadata, &note).await;
                self.announce(&note).await;
                Ok(true)
            }
        }
    }

    async fn obstacle(&mut self, turn: &mut Turn<'_>, table: &Table) -> Result<Option<Note>, Note> {
        let Turn { reach, step, path, live, .. } = &*turn;
        if let Some(why) =
            reach.suspension.clone().or(self.missing_right(reach, table, live, step.destructive))
        {
            return Ok(Some(why));
        } else if live.state != TableState::Normal {
            return Ok(Some(
                Reason::TableBusy.because(format!("the table is in state {:?}", live.state)),
            ));
        } else if reach.driver().replicas().is_none() {
            return Ok(None);
        }
        let sighting = reach.link.observer.survey(path).await?;
        let behind = || {
            Reason::EngineBusy
                .because(format!("the coordinator has not caught up with table {path}"))
        };
        let sighting = turn
            .sighting
            .insert(Some(sighting).filter(|seen| seen.id == live.id).ok_or_else(behind)?);
        let pending =
            sighting.buckets.iter().filter(|bucket| activation::leader(bucket).is_err()).count();
        let why = || format!("it waits for a proven leader of {}", text::count(pending, "bucket"));
        Ok((pending > 0).then(|| Reason::TableBusy.because(why())))
    }

    async fn send(&mut self, turn: &Turn<'_>, table: &mut Table) -> Stage<()> {
        let (driver, Turn { change, step, path, live, .. }) = (turn.reach.driver(), turn);
        let changed = |why: &str| Halt::end(Phase::Failed, Reason::TableChanged.because(why));
        let effect =
            driver.dialect().assess(path, change, &live.definition).map_err(|why| changed(&why))?;
        if effect.is_destructive && !step.destructive {
            return Err(changed("the table has changed, so that the step would now lose data"));
        }
        let partition_ids = script::doomed_partitions(change, &live.definition);
        let earlier = self.memo.steps.iter().flatten().zip(&self.stored.steps);
        if job::exceeds_approval((change, step), &live.definition, earlier) {
            return Err(changed("the table has partitions that were made after the approval"));
        }
        if let (Change::DropPartition(name), Some(sighting)) = (change, &turn.sighting) {
            self.enter_in_ledger(table, (path, live, sighting), name, turn.reach).await?;
        }
        let after_job_id = match driver.jobs() {
            Some(jobs) => Some(jobs.newest(path, change).await?),
            None => None,
        };
        let (statement, sent_at) =
            (text::one_line(&effect.statement), Some(self.context.ambient.now()));
        let sent = JobStep {
            statement,
            state: StepState::Sent,
            partition_ids,
            sent_at,
            after_job_id,
            ..step.clone()
        };
        self.edit_step(|step| step.clone_from(&sent));
        let claimed = ReadAt::now();
        self.claim(Some(Phase::Running), Reason::Altering.because(&sent.statement)).await?;
        // Meanwhile another operator may have taken the step for lost, and made it.
        if let Err(late) = claimed.check() {
            self.edit_step(|unsent| unsent.clone_from(step));
            return Err(late.into());
        }

        let Err(failure) = driver.alter(path, live, change).await else {
            (self.memo.acknowledged, self.memo.polls) = (sent_at, 0);
            self.edit_step(|step| step.attempts += 1);
            return Ok(());
        };
        match failure.reason {
            // A server may come back for a new partition, but too many replicas is a mistake.
            Reason::TooFewServers if !matches!(change, Change::AddPartition(_)) => {
                Err(Halt::end(Phase::Failed, failure))
            }
            // Another client, or an earlier attempt, may have got there first.
            Reason::EngineRefused => {
                let now = driver
                    .describe(path)
                    .await?
                    .filter(|now| now.id == live.id && now.state == TableState::Normal);
                let is_made = now.is_some_and(|now| {
                    job::is_made(&sent, change, &now.definition, driver.dialect()) == Ok(true)
                });
                if is_made { Ok(()) } else { Err(Halt::end(Phase::Failed, failure)) }
            }
            Reason::TableBusy | Reason::NotAuthorized | Reason::TooFewServers => {
                self.edit_step(|unsent| unsent.clone_from(step));
                Err(failure.into())
            }
            _ => Err(failure.into()),
        }
    }

    fn follow(&mut self, job: &EngineJob) -> Halt {
        self.edit_step(|step| {
            (step.state, step.engine_job_id) = (StepState::Running, Some(job.id))
        });
        self.engine_progress.clone_from(&job.progress);
        let (phase, doing) = match job.state {
            EngineJobState::WaitingStable => {
                (Phase::WaitingStable, "waits until every replica is healthy")
            }
            _ => (Phase::Running, "is running"),
        };
        Halt::wait(phase, Reason::Altering.because(format!("engine job {} {doing}", job.id)))
    }

    async fn cancel(&mut self, turn: &Turn<'_>, job: &EngineJob) -> Stage<()> {
        self.follow(job);
        self.claim(
            Some(Phase::Cancelling),
            Reason::Altering.because(format!("cancelling engine job {}", job.id)),
        )
        .await?;
        let Some(jobs) = turn.reach.driver().jobs() else { return Ok(()) };
        Ok(jobs
            .cancel(&turn.path, &turn.change, turn.step.after_job_id.unwrap_or_default(), job.id)
            .await?)
    }

    async fn complete(&mut self, state: StepState) -> Halt {
        let statement = self.status().current().map(|(_, step)| step.statement.clone());
        self.edit_step(|step| step.state = state);
        if let Some(statement) = statement.filter(|_| state == StepState::Done) {
            self.announce(&Reason::Altered.because(statement)).await;
        }
        if self.status().current().is_none() {
            return self.finished();
        }
        self.wake_within = Some(Duration::ZERO);
        Halt::wait(Phase::Running, Reason::Altering.because("a step is done"))
    }

    pub(super) fn edit_step(&mut self, edit: impl FnOnce(&mut JobStep)) {
        let index = self.status().current().map(|(index, _)| index);
        index.and_then(|index| self.status().steps.get_mut(index)).map(edit);
    }
}
