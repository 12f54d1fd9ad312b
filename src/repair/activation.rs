//! Runs leader activation for one table.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{Observer, Rules};
use crate::{
    decide::{
        activation::{Marks, Patience},
        resend::{Outcome, Resend},
    },
    driver::Result,
    model::{Note, Reason, ServerId, Sighting, TablePath, text},
};

#[derive(Debug, Default)]
pub struct Healing {
    /// What was sent, for an Event.
    pub resent: Option<Note>,
    /// The coordinator never noticed the table, and no bucket has ever had a leader.
    pub never_activated: bool,
    /// Whether some buckets were due, and their servers were asked in depth.
    pub has_looked: bool,
    /// When to call again if the observer reports no change.
    pub next: Option<Instant>,
}

/// Updates `marks`, and re-sends what is overdue and safe. After a send, `sighting` is taken
/// again: an acknowledgement is no proof.
pub async fn heal(
    observer: &Observer,
    path: &TablePath,
    sighting: &mut Sighting,
    marks: &mut Marks,
    rules: &Rules,
) -> Result<Healing> {
    let (driver, repair_after, now) = (&observer.driver, rules.timing.repair_after, Instant::now());
    let Some(replicas) = driver.replicas() else { return Ok(Healing::default()) };
    if rules.ban.is_none() {
        marks.lift_ban(now);
    }
    let (suspects, is_leaderless) = {
        let mut backlog = observer.backlog.lock();
        for admission in marks.observe(&sighting.buckets, now) {
            backlog.record(admission, now, repair_after);
        }
        let patience = Patience { repair_after, backlog: &backlog };
        let mut due = marks.due(patience, now);
        if let Some(why) = &sighting.records_unread {
            std::mem::take(&mut due).into_iter().for_each(|bucket| marks.explain(bucket, why));
        }
        (marks.suspects(&sighting.buckets, &due, patience, now), marks.is_leaderless(patience, now))
    };

    let mut healing = Healing::default();
    if is_leaderless {
        match replicas.never_led(path, sighting).await {
            Ok(never_led) => healing.never_activated = never_led,
            Err(note) => sighting.buckets.iter().for_each(|bucket| marks.explain(bucket.id, &note)),
        }
    }
    healing.has_looked = !suspects.is_empty();
    match &rules.ban {
        _ if suspects.is_empty() => {}
        Some(ban) => {
            for outcome in replicas.examine(path, sighting, &suspects, repair_after).await {
                marks.examined(&outcome, ban, Instant::now(), |attempts| doubled(attempts, rules));
            }
        }
        None => {
            let outcomes = replicas.resend(path, sighting, &suspects, repair_after).await;
            for outcome in &outcomes {
                marks.settle(outcome, Instant::now(), |attempts| wait(outcome, attempts, rules));
            }
            healing.resent = summary(&outcomes);
        }
    }
    if healing.resent.is_some() {
        *observer.last_resend.lock() = Some(Instant::now());
        let again = observer.survey(path).await?;
        if again.id == sighting.id {
            // The caller has not read the definition again, so a change to it must stay news.
            *sighting = Sighting { revision: sighting.revision, ..again };
            marks.observe(&sighting.buckets, Instant::now());
        }
    }
    healing.next =
        marks.next_due(Patience { repair_after, backlog: &observer.backlog.lock() }, now);
    Ok(healing)
}

fn doubled(attempts: u32, rules: &Rules) -> Duration {
    const MOST_DOUBLINGS: u32 = 4;
    rules.timing.repair_after * 2_u32.pow(attempts.min(MOST_DOUBLINGS))
}

fn wait(outcome: &Outcome, attempts: u32, rules: &Rules) -> Duration {
    if outcome.is_conclusive() {
        doubled(attempts, rules)
    } else if outcome.note.is_none() {
        rules.timing.repair_after
    } else {
        rules.ambient.backoff(attempts)
    }
}

fn summary(outcomes: &[Outcome]) -> Option<Note> {
    let sends: Vec<&(ServerId, Resend)> =
        outcomes.iter().flat_map(|outcome| &outcome.sends).collect();
    let servers: BTreeSet<ServerId> = sends.iter().map(|(server, _)| *server).collect();
    let roles = [
        (Resend::IdleLeader, "idle leader"),
        (Resend::StaleLeader, "stale leader"),
        (Resend::Follower, "follower"),
    ];
    let counts = roles.into_iter().filter_map(|(role, noun)| {
        let count = sends.iter().filter(|(_, why)| *why == role).count();
        (count > 0).then(|| text::count(count, noun))
    });
    let (roles, servers) = (text::list(counts), text::named("server", servers));
    let message = format!("re-sent NotifyLeaderAndIsr to {roles} on {servers}");
    (!sends.is_empty()).then(|| Reason::LeaderResent.because(message))
}
