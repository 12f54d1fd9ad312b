//! How much is done at once. Each Engine has its own queues, so a dead or busy one holds up no other.

use futures::FutureExt;
use tokio::sync::oneshot::{self, Receiver};
use tokio_util::task::AbortOnDropHandle;

use super::kubernetes::Key;
use crate::driver::Turns;

pub struct Lanes {
    /// Passes over Tables. Those that run together share their surveys.
    pub tables: Turns<Key>,
    /// Until the engine has followed. More would only queue in the coordinator, ahead of its
    /// elections and of our own reads.
    pub chores: Turns<(Key, Chore)>,
    pub jobs: Turns<Key>,
}

/// Each kind waits apart, so that a thousand of one hold up no other, and no repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Chore {
    Creation,
    Edit,
    Drop,
}

impl Default for Lanes {
    fn default() -> Self {
        Self { tables: Turns::new(64), chores: Turns::new(8), jobs: Turns::new(16) }
    }
}

/// An object's place in a queue. kube polls every running reconcile at each event, so a thousand
/// that waited inside theirs would cost a million polls.
pub struct Ticket<T>(Option<(Receiver<T>, AbortOnDropHandle<()>)>);

impl<T> Default for Ticket<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> Ticket<T> {
    /// The turn, if it has come. If not, the place is kept, and `wake` is called when it has.
    pub fn redeem(
        &mut self,
        turn: impl Future<Output = T> + Send + 'static,
        wake: impl FnOnce() + Send + 'static,
    ) -> Option<T> {
        if let Some((waiting, _)) = &mut self.0 {
            return waiting.try_recv().ok().inspect(|_| self.0 = None);
        }
        let mut turn = Box::pin(turn);
        (&mut turn).now_or_never().or_else(|| {
            let (sender, waiting) = oneshot::channel();
            let task = tokio::spawn(async move {
                sender.send(turn.await).ok();
                wake();
            });
            self.0 = Some((waiting, AbortOnDropHandle::new(task)));
            None
        })
    }
}
