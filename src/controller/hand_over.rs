//! Passes open deletions from Tables to their Engine, whose reconciler alone writes its status.
//!
//! A Table keeps an entry in its own ledger until the Engine has stored it. So nothing here needs to
//! outlive the process, and an offer that is lost is simply made again.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

use parking_lot::Mutex;

use super::runtime::Key;
use crate::schema::Deletion;

#[derive(Default)]
pub struct HandOvers {
    /// By Engine, and then by Table.
    offers: Mutex<HashMap<Key, BTreeMap<Key, Offer>>>,
}

struct Offer {
    entries: Vec<Deletion>,
    answer: Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The Engine is yet to see the offer.
    Pending,
    /// The Engine's ledger is full. The offer stands until it has room.
    NoRoom,
    Stored,
}

impl HandOvers {
    /// Offers a Table's entries, and returns the Engine's answer to that offer so far.
    pub fn offer(&self, engine: &Key, table: &Key, entries: &[Deletion]) -> Answer {
        let mut all = self.offers.lock();
        let offers = all.entry(engine.clone()).or_default();
        let answer = match offers.get(table) {
            Some(earlier) if has_same_targets(&earlier.entries, entries) => earlier.answer,
            _ => Answer::Pending,
        };
        if answer == Answer::Stored {
            offers.remove(table);
        } else {
            offers.insert(table.clone(), Offer { entries: entries.to_vec(), answer });
        }
        answer
    }

    pub fn withdraw(&self, engine: &Key, table: &Key) {
        if let Some(offers) = self.offers.lock().get_mut(engine) {
            offers.remove(table);
        }
    }

    /// The offers that the Engine has not stored, each with the key of its Table.
    pub fn open_offers(&self, engine: &Key) -> Vec<(Key, Vec<Deletion>)> {
        let all = self.offers.lock();
        let open =
            all.get(engine).into_iter().flatten().filter(|(_, it)| it.answer != Answer::Stored);
        open.map(|(table, offer)| (table.clone(), offer.entries.clone())).collect()
    }

    /// Answers the offer of those entries, if it still stands. Returns whether that is news to its Table.
    pub fn answer(&self, engine: &Key, table: &Key, entries: &[Deletion], answer: Answer) -> bool {
        match self.offers.lock().get_mut(engine).and_then(|offers| offers.get_mut(table)) {
            Some(offer) if has_same_targets(&offer.entries, entries) => {
                mem::replace(&mut offer.answer, answer) != answer
            }
            _ => false,
        }
    }

    pub fn forget(&self, engine: &Key) {
        self.offers.lock().remove(engine);
    }
}

fn has_same_targets(ours: &[Deletion], theirs: &[Deletion]) -> bool {
    ours.iter().map(|entry| &entry.target).eq(theirs.iter().map(|entry| &entry.target))
}
