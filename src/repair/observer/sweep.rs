//! The observer's own task: when to sweep, and whom to wake.

use std::{cell::LazyCell, collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Board, Watched,
    memory::{self, Memory, has_pending_leader},
};
use crate::{
    driver::Driver,
    model::{Overview, TablePath},
};

/// No server announces that it has begun to lead, so tables with a pending leader are asked
/// between sweeps: soon at first, as most serve within milliseconds, then less often.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

struct Watcher {
    id: u64,
    /// Of its table, among those swept.
    place: usize,
    digest: Option<u64>,
}

pub async fn forever(driver: Arc<dyn Driver>, board: Arc<Board>) {
    let (mut last_full, mut pause, mut memory) =
        (Instant::now(), SHORTEST_PAUSE, Memory::default());
    loop {
        let (next_full, any_pending) = {
            let state = board.state.lock();
            (last_full + state.interval, !state.pending.is_empty())
        };
        let next = if any_pending { next_full.min(Instant::now() + pause) } else { next_full };
        tokio::select! {
            biased;
            () = board.nudge.notified() => {
                pause = SHORTEST_PAUSE;
                sleep(pause).await;
            }
            () = sleep_until(next) => pause = LONGEST_PAUSE.min(pause * 2),
        }
        let started = Instant::now();
        let is_full = std::mem::take(&mut board.state.lock().is_sweep_due) || started >= next_full;
        if is_full {
            last_full = started;
        }
        sweep(&*driver, &board, &mut memory, is_full).await;
        // A slow engine gets as much rest as it gave work.
        sleep(started.elapsed().min(LONGEST_PAUSE)).await;
    }
}

async fn sweep(driver: &dyn Driver, board: &Board, memory: &mut Memory, is_full: bool) {
    let began = Instant::now();
    let is_whole = is_full && board.state.lock().subscriber.is_some();
    let inventory = if is_whole { Some(driver.inventory().await) } else { None };
    let whole = inventory.as_ref().and_then(|it| it.as_ref().ok());
    let whole = whole.filter(|_| driver.replicas().is_some());
    let listed = whole.map_or(&[][..], |it| &it.tables);
    let (unlisted, watchers) = agenda(board, listed, is_full);
    let (listed, last_seen) = (listed.len(), watchers.iter().map(|it| (it.place, it.digest)));
    let results = match whole {
        Some(inventory) => memory.survey(driver, inventory, &unlisted, last_seen).await,
        None => memory::survey(driver, &unlisted).await,
    };

    let mut state = board.state.lock();
    for Watcher { id, place, .. } in watchers {
        let Some(table) = state.watched.get_mut(&id) else { continue };
        let known = results.get(place).and_then(|known| known.as_ref().ok());
        let digest = known.map(|known| known.digest);
        table.last_place = place;
        if table.digest != digest
            && !(table.is_patient && known.is_none_or(|known| has_pending_leader(&known.sighting)))
        {
            table.digest = digest;
            (table.wake)();
        }
    }
    if let Some(inventory) = inventory {
        let sightings = results.into_iter().map(|known| known.map(|known| known.sighting));
        let sightings = sightings.take(listed).collect();
        state.overview = Some(Overview { began, ended: Instant::now(), inventory, sightings });
        state.subscriber.iter().for_each(|wake| wake());
        board.swept.notify_one();
    }
}

/// Also gives the tables that are not `listed`, and are swept after those for their watchers.
fn agenda(board: &Board, listed: &[TablePath], is_full: bool) -> (Vec<TablePath>, Vec<Watcher>) {
    let (state, mut unlisted) = (board.state.lock(), Vec::new());
    let mut places = LazyCell::new(|| listed.iter().zip(0..).collect::<HashMap<_, usize>>());
    let tables: Vec<(&u64, &Watched)> = if is_full {
        state.watched.iter().collect()
    } else {
        state.pending.iter().filter_map(|id| state.watched.get_key_value(id)).collect()
    };
    let mut watchers = Vec::with_capacity(tables.len());
    for (&id, Watched { path, last_place, digest, .. }) in tables {
        let place = if listed.get(*last_place) == Some(path) {
            *last_place
        } else {
            *places.entry(path).or_insert_with(|| {
                unlisted.push(path.clone());
                listed.len() + unlisted.len() - 1
            })
        };
        watchers.push(Watcher { id, place, digest: *digest });
    }
    (unlisted, watchers)
}
