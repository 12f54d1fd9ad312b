//! Heal: finish what earlier passes and the engine left undone, before anything new is planned.

use super::{Pass, Stage, observe::Seen};
use crate::{
    api::{Engine, MAX_DELETIONS, Table, Verdict},
    controller::{
        events,
        kubernetes::{self, Kind},
        reach::Reach,
    },
    decide::{
        health,
        ownership::{self, Standing},
    },
    model::{Deletion, LiveTable, Note, Reason, TableState},
    repair::{
        activation, deletion,
        orphan::{self, Finding},
    },
};

pub enum Healed {
    /// With whether the coordinator never noticed the table.
    Done { never_activated: bool },
    /// The table must be read again.
    Reset,
    /// The table takes no DDL, and may not be mended.
    Stuck(Verdict),
}

impl Pass<'_> {
    pub(super) async fn heal(
        &mut self,
        reach: &Reach,
        standing: &Standing,
        seen: Option<&mut Seen>,
    ) -> Stage<Healed> {
        self.heal_deletions(reach).await?;
        let (mut findings, mut healed) = (Vec::new(), Healed::Done { never_activated: false });
        // A stuck table takes no marker, so it is freed before it is adopted or taken over.
        if let Some(seen) = seen.filter(|_| !matches!(standing, Standing::Barred(_))) {
            if *standing == Standing::Held {
                healed = Healed::Done { never_activated: self.heal_leaders(reach, seen).await? };
                findings.extend(self.health.iter().flat_map(|health| health.findings.clone()));
            }
            healed = self.heal_state(reach, &seen.live).await?.unwrap_or(healed);
        }
        if let Healed::Stuck(verdict) = &healed {
            findings.push(verdict.note().clone());
        }
        self.publish_findings(findings).await;
        Ok(healed)
    }

    /// Returns whether the coordinator never noticed the table.
    async fn heal_leaders(
        &mut self,
        reach: &Reach,
        Seen { live, sighting, .. }: &mut Seen,
    ) -> Stage<bool> {
        let (observer, path) = (&reach.link.observer, ownership::whereabouts(&self.table));
        let healing =
            activation::heal(observer, &path, sighting, &mut self.memo.marks, &reach.rules).await?;
        self.wake_by(healing.next);
        if let Some(note) = healing.resent {
            self.announce(note).await;
        }
        if let Some(watch) = &self.memo.watch {
            watch.saw(Some(sighting));
        }
        self.health = Some(health::assess(
            &live.definition,
            sighting,
            &self.memo.marks,
            healing.never_activated,
        ));
        Ok(healing.never_activated)
    }

    /// Ends a state that no job owns, in the engine or only in the status. While a job holds the
    /// Table, that is the job's to do.
    pub(super) async fn heal_state(
        &mut self,
        reach: &Reach,
        live: &LiveTable,
    ) -> Stage<Option<Healed>> {
        use TableState::{Normal, Rollup, SchemaChange, WaitingStable};
        if self.table.holder().is_some() {
            return Ok(None);
        }
        if let (Some(stale @ (WaitingStable | SchemaChange | Rollup)), Normal) =
            (self.status().state, live.state)
        {
            self.status().state = Some(Normal);
            self.write().await?;
            let evidence = format!(
                "state {stale:?} is cleared, since no job holds the Table and the table is normal"
            );
            self.announce(Reason::StateCleared.because(evidence)).await;
        }
        let path = ownership::whereabouts(&self.table);
        Ok(
            match orphan::examine(reach.driver(), &path, (live.id, live.state), &reach.rules)
                .await?
            {
                Finding::Nothing => None,
                // No survey shows when its owner ends, since the state stays as it is.
                Finding::Owned(_) => {
                    self.wake_within(self.timing.check_interval);
                    None
                }
                Finding::Banned(why) => Some(Healed::Stuck(Verdict::Stalled(why))),
                Finding::Orphan(orphan) => {
                    self.claim(orphan.evidence.clone()).await?;
                    self.announce(orphan.reset(reach.driver()).await?).await;
                    self.status().state.take_if(|state| *state == WaitingStable);
                    Some(Healed::Reset)
                }
            },
        )
    }

    /// Passes findings on to the Engine, and warns of each once while it lasts.
    async fn publish_findings(&mut self, findings: Vec<Note>) {
        for finding in findings.iter().filter(|note| !self.memo.announced.contains(&note.reason)) {
            events::publish::<Table>(self.context, &self.table.metadata, finding, true).await;
        }
        self.memo.announced = findings.iter().map(|note| note.reason).collect();
        if let Some(watch) = &self.memo.watch {
            watch.found(findings, self.health.as_ref().is_some_and(|health| health.awaits_restart));
        }
    }

    /// Returns why overdue entries are still here, if the Engine had no room for them.
    pub(super) async fn heal_deletions(&mut self, reach: &Reach) -> Stage<Option<Verdict>> {
        let mut no_room = None;
        if self.status().ledger.iter().any(|entry| entry.dropped_at.is_some()) {
            let cluster = reach.driver().cluster().await?;
            let ledger = &mut self.table.status.get_or_insert_default().ledger;
            let progress = deletion::advance(
                reach.driver(),
                &cluster,
                ledger,
                &mut self.memo.pacing,
                &reach.rules,
            )
            .await;
            self.wake_by(progress.next);
            for note in progress.notes {
                self.announce(note).await;
            }
            no_room = self.hand_over_overdue().await?;
        }
        let dropped_table = self.status().ledger.iter().find(|entry| entry.target.whole_table);
        self.memo.reservation =
            dropped_table.map(|entry| reach.link.observer.reserve(&entry.target.path));
        Ok(no_room)
    }

    async fn hand_over_overdue(&mut self) -> Stage<Option<Verdict>> {
        let (ambient, release_after) = (self.context.ambient.clone(), self.timing.release_after);
        let time_left = |entry: &Deletion| {
            entry
                .dropped_at
                .map(|_| release_after.saturating_sub(ambient.elapsed_since(entry.since)))
        };
        if let Some(wait) =
            self.status().ledger.iter().filter_map(time_left).filter(|left| !left.is_zero()).min()
        {
            self.wake_within(wait);
        }
        match self.hand_over(|entry| time_left(entry).is_some_and(|left| left.is_zero())).await {
            Err(verdict) if verdict.note().reason == Reason::LedgerFull => Ok(Some(verdict)),
            result => result.map(|()| None),
        }
    }

    /// Moves entries to the Engine's ledger. They leave ours only once the Engine's holds them.
    pub(super) async fn hand_over(&mut self, is_chosen: impl Fn(&Deletion) -> bool) -> Stage<()> {
        let chosen: Vec<Deletion> =
            self.status().ledger.iter().filter(|entry| is_chosen(entry)).cloned().collect();
        if chosen.is_empty() {
            return Ok(());
        }
        let (client, key) = (&self.context.client, self.engine_key());
        let missing = || Reason::EngineNotFound.because(format!("Engine {key} does not exist"));
        let mut engine = self.context.fetch_engine(&key).await?.ok_or_else(missing)??;
        let mut status = engine.status.take().unwrap_or_default();
        status.deletions.retain(|kept| chosen.iter().all(|entry| entry.target != kept.target));
        status.deletions.extend(chosen.iter().cloned());
        if status.deletions.len() > MAX_DELETIONS {
            let message =
                format!("Engine {key} has no room for more than {MAX_DELETIONS} deletions");
            return Err(Verdict::Waiting(Reason::LedgerFull.because(message)));
        }
        if engine.metadata.deletion_timestamp.is_none() {
            kubernetes::set_finalizer::<Engine>(client, &mut engine.metadata, true).await?;
        }
        kubernetes::write_status::<Engine>(client, &mut engine.metadata, &status).await?;
        self.context.engines.wake(&key);
        self.status().ledger.retain(|entry| !chosen.contains(entry));
        for entry in chosen {
            self.announce(
                Reason::HandedOver
                    .because(format!("Engine {key} goes on from here: {}", entry.remains())),
            )
            .await;
        }
        Ok(())
    }
}
